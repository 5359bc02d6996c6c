"""Labelled folders as people have them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vislab.datasets import Table
from vislab.datasets.images import read_image
from vislab.datasets.labelled.folder import Folder, write_folder
from vislab.datasets.registry import open_data
from vislab.errors import VislabError
from vislab.splits import FactorSpace

CLEAN = """file_name,kind,tone,tone.grey
img/a.png,café,dark,0.25
img/b.png,café,light,0.5
img/c.png,tea,dark,0.75
img/d.png,tea,light,1.5
"""
SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace("0.", "0,").replace("1.", "1,"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "My drinks, 2026\n\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "upper case": CLEAN.upper(),
    "mixed case": CLEAN.replace("b.png,café", "b.png,Café").replace("file_name", "File Name"),
    "decomposed accents": CLEAN.replace("a.png,café", "a.png,cafe\u0301"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "quoted": "\n".join('"' + line.replace(",", '", "') + '"' for line in CLEAN.splitlines()),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "index column": "\n".join(f"{n or ''},{line}" for n, line in enumerate(CLEAN.splitlines())),
    "backslashes": CLEAN.replace("img/", ".\\img\\"),
    "windows paths": CLEAN.replace("img/", "C:\\Users\\me\\drinks\\img\\"),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "img").mkdir()
    for number, name in enumerate("abcd"):
        Image.new("L", (8 + number, 12), 10 * number).save(tmp_path / "img" / f"{name}.png")

    def write(text):
        (tmp_path / "metadata.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path

    return write


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_clean_result(folder, form):
    clean = Folder(folder(CLEAN)).fingerprint
    source = Folder(folder(SAVED_AS[form]))
    assert source.table.space.factors == {"kind": ["café", "tea"], "tone": ["dark", "light"]}
    assert source.table.labels.tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert source.table.exact["tone"]["grey"].tolist() == [0.25, 0.5, 0.75, 1.5]
    assert (source.images(np.arange(4)).mean((1, 2, 3)) * 255).round().tolist() == [0, 10, 20, 30]
    assert source.fingerprint == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("c.png", "x.png", "line 4: the image img/x.png is not in"),
        ("img/c.png", "../c.png", "line 4: the image ../c.png is not in"),
        ("c.png", "a.png", "line 4: img/a.png is also on line 2"),
        ("tea,dark", ",dark", "line 4: kind is empty"),
        ("0.75", "n/a", "line 4: tone.grey .* 'n/a' is not a finite number"),
        ("0.75", "nan", "line 4: .* not a finite number"),
        ("0.75", '"1,250"', "line 4: the comma .* may mark decimals or thousands"),
        ("0.75", "0,75", "line 4: more fields"),
        ("0.5", '"0.5', "line 3: a quote is not closed"),
        ("file_name", "picture", "no header row with a column file_name"),
        ("kind", "Tone", "2 columns named 'tone'"),
        (CLEAN[CLEAN.index("img/a") :], "", "lists no images"),
    ],
)
def test_mistakes_are_named_with_their_line(folder, old, new, message):
    with pytest.raises(VislabError, match=message):
        Folder(folder(CLEAN.replace(old, new)))


def test_a_value_that_the_split_lacks_is_named(folder):
    space = FactorSpace({"tone": ["light", "dark"]})
    assert Folder(folder(CLEAN), space=space).table.labels.ravel().tolist() == [1, 0, 1, 0]
    with pytest.raises(VislabError, match=r"line 3: Unknown tone 'lihgt'\. Did you mean 'light'"):
        Folder(folder(CLEAN.replace("light", "lihgt")), space=space)


def test_a_cell_without_images_is_not_counted_as_seen(folder):
    data = open_data("folder", folder(CLEAN.replace("img/d.png,tea,light,1.5\n", "")))
    assert data.split.cells(level=1) == [{"kind": "tea", "tone": "light"}]
    with pytest.raises(VislabError, match="kind=café has too few images"):
        data.check_trainable()


def test_a_changed_or_damaged_image_is_noticed(folder, refused):
    root = folder(CLEAN)
    before = Folder(root).images(np.arange(4))
    Image.new("L", (8, 8), 255).save(root / "img" / "a.png")
    assert Folder(root).images(np.arange(4))[0].min() == 1 != before[0].min()
    (root / "img" / "b.png").write_text("<html>")
    assert "b.png cannot be read as an image" in refused("data", "inspect", "folder", "--root", root)


@given(st.text(alphabet='file_name,;\t"\r\n\\/.abimgpn01 \0', max_size=60))
def test_no_text_crashes_the_reader(tmp_path_factory, text):
    root = tmp_path_factory.getbasetemp() / "no images"
    root.mkdir(exist_ok=True)
    (root / "metadata.csv").write_text("file_name,a\n" + text)
    with pytest.raises(VislabError):
        Folder(root)


def test_awkward_names_stay_text(tmp_path):
    space = FactorSpace({"<b>&": ["-1", "=1+1", "../x", "a,b"]})
    write_folder(tmp_path, Table(space, list("wxyz"), np.arange(4)[:, None]), torch.zeros(4, 3, 8, 8))
    assert ",'=1+1\n" in (tmp_path / "metadata.csv").read_text()
    assert Folder(tmp_path, space=space).table.labels.ravel().tolist() == [0, 1, 2, 3]


PATTERN = np.kron([[0, 85], [170, 255]], np.ones((4, 4))).astype(np.uint8)


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PATTERN)).save(path, exif=exif)


def see_through(path):
    alpha = np.where(PATTERN == 255, 0, 255).astype(np.uint8)
    Image.fromarray(np.dstack([PATTERN & alpha] * 3 + [alpha])).save(path)


@pytest.mark.parametrize(
    "save",
    [
        Image.fromarray(PATTERN).save,
        Image.fromarray(PATTERN).convert("RGB").quantize(4).save,
        Image.fromarray(PATTERN.astype(np.uint16) * 257).save,
        see_through,
        rotated,
    ],
    ids=["grey", "palette", "16-bit", "rgba", "exif"],
)
def test_every_kind_of_image_gives_the_same_pixels(tmp_path, save):
    save(tmp_path / "image.png")
    assert np.array_equal(read_image(tmp_path / "image.png", 8), np.dstack([PATTERN] * 3))
