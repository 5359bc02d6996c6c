"""One set of rules for every format of labels, by which no held-out or test image trains."""

import io
import json

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vislab.datasets import load_dataset
from vislab.datasets.labelled.spelling import misspelling
from vislab.datasets.registry import open_data
from vislab.errors import VislabError
from vislab.splits import FactorSpace, Split

ROWS = 80
PIXELS = np.random.default_rng(0).integers(256, size=(ROWS, 8, 8, 3), dtype=np.uint8)
LABELS = {"form": ["bar", "dot"] * (ROWS // 2), "tint": ["green", "green", "orange", "orange"] * (ROWS // 4)}
HELD_OUT = ["form=bar,tint=green"]  # the rows 0, 4, 8 and so on
IS_TEST = np.arange(ROWS) >= 60
FORMATS = ["csv", "jsonl", "parquet", "shard", "npz", "h5"]


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def write(root, kind, columns, pixels=PIXELS):
    """The name of the dataset that reads it."""
    table = pd.DataFrame(LABELS | columns)
    if kind == "npz":
        np.savez(root / "data.npz", images=pixels, **{name: np.array(table[name].tolist()) for name in table})
    elif kind == "h5":
        with h5py.File(root / "data.h5", "w") as file:
            file.update({name: table[name].tolist() for name in table} | {"images": pixels})
    elif kind == "shard":
        table["image"] = [{"bytes": png(image), "path": f"{row}.png"} for row, image in enumerate(pixels)]
        table.to_parquet(root / "data.parquet")
    else:
        table["file_name"] = [f"{row}.png" for row in range(ROWS)]
        for name, image in zip(table.file_name, pixels, strict=True):
            (root / name).write_bytes(png(image))
        if kind == "jsonl":
            table.to_json(root / "metadata.jsonl", orient="records", lines=True)
        else:
            getattr(table, f"to_{kind}")(root / f"metadata.{kind}", index=False)
    return "arrays" if kind in ("npz", "h5") else "folder"


@pytest.fixture(params=FORMATS)
def opened(request, tmp_path):
    def open_written(columns=None, pixels=PIXELS, split=None, **options):
        dataset = write(tmp_path, request.param, columns or {}, pixels)
        return open_data(dataset, tmp_path, split, () if split else HELD_OUT, {"image_size": 8} | options)

    return open_written


def changed(column, value, rows=(0, 4)):
    return [value if row in rows else label for row, label in enumerate(column)]


@pytest.mark.parametrize(
    "columns",
    [
        {"split": np.where(IS_TEST, "Test", "train")},
        {"use": np.where(IS_TEST, "\uff54est", "training")},
        {"is_training_img": ~IS_TEST},
        {"test": IS_TEST.astype(int)},
    ],
    ids=["split", "any name", "is_train", "test"],
)
def test_a_column_of_parts_is_the_partition(opened, columns):
    for options in ({}, {"factors": ["form", "tint"]}):
        data = opened(columns, **options)
        assert data.split.space.names == ["form", "tint"]
        assert data.rows("test").tolist() == np.flatnonzero(IS_TEST).tolist()
    assert IS_TEST[opened(columns, ignore_parts=True).rows("train")].any()


def test_parts_that_are_unclear_or_absent_are_refused(opened):
    numbered = {"split": IS_TEST.astype(int)}
    with pytest.raises(VislabError, match=r"'split' seems to say.*'0', '1'.*part_column=none"):
        opened(numbered)
    assert opened(numbered, part_column="none").source.table.partition is None
    assert opened(numbered, factors=["form", "tint", "split"]).split.space.shape == (2, 2, 2)
    with pytest.raises(VislabError, match=r"'set' seems to say.*'holdout'"):
        opened({"set": changed(np.where(IS_TEST, "test", "train"), "holdout")}, factors=["form", "tint"])
    assert opened({"valid": np.arange(ROWS) > 7}).source.table.partition is None
    with pytest.raises(VislabError, match="no parts of its own"):
        opened(ignore_parts=True)


def test_folders_named_for_parts_are_the_partition(tmp_path):
    write(tmp_path, "csv", {})
    table = pd.read_csv(tmp_path / "metadata.csv")
    moved = np.where(IS_TEST, "test_images/", "train2017/") + table.file_name
    for old, new in zip(table.file_name, moved, strict=True):
        (tmp_path / new).parent.mkdir(exist_ok=True)
        (tmp_path / old).rename(tmp_path / new)
    table.assign(file_name=moved).to_csv(tmp_path / "metadata.csv", index=False)
    assert open_data("folder", tmp_path).rows("test").tolist() == np.flatnonzero(IS_TEST).tolist()


def test_captions_and_ids_are_no_factors(opened):
    columns = {"caption": ["a bar", "a dot"] * (ROWS // 2), "serial": list(range(ROWS))}
    assert opened(columns).split.space.names == ["form", "tint"]


@pytest.mark.parametrize("spelling", ["gren", "green.", "grene", "gr een", "gréen"])
def test_a_misspelt_value_is_refused_unless_a_manifest_lists_it(opened, spelling):
    columns = {"tint": changed(LABELS["tint"], spelling)}
    with pytest.raises(VislabError, match=f"{spelling!r} in 2 rows, and 'green' in 38"):
        opened(columns)
    space = FactorSpace({"form": ["bar", "dot"], "tint": ["green", spelling, "orange"]})
    assert opened(columns, split=Split.explicit(space, HELD_OUT)).source.table.counts.tolist()[1] == 2


@pytest.mark.parametrize(
    "counts",
    [
        {"male": 10, "female": 100},
        {"skirt": 25, "shirt": 100},
        {"asymmetric": 5, "symmetric": 100},
        {"a": 100, "ä": 100},
        {"class1": 5, "class2": 100},
        {"type_a": 5, "type_b": 100},
        {"1.5x": 100, "15x": 100},
        {"b": 5, "b-": 100, "b+": 100},
        {"赤": 5, "青": 100},
    ],
)
def test_values_that_only_look_alike_are_two(counts):
    assert misspelling(counts) is None


@given(st.sampled_from(["green", "triangle", "medium-dark", "large"]), st.data())
def test_any_one_slip_of_the_hand_is_found(word, data):
    at = data.draw(st.integers(0, len(word) - 2))
    slips = [word[:at] + rest for rest in (word[at + 1 :], word[at] + word[at:], "q" + word[at + 1 :])]
    slip = data.draw(st.sampled_from(slips))
    assert misspelling({word: 95, "other": 100, slip: 5}) == (slip, word)


@pytest.mark.parametrize("spelling", ["grn", "greene", "gr?n"])
def test_a_spelling_of_the_held_out_rows_alone_is_refused_however_common(opened, spelling):
    columns = {"tint": changed(LABELS["tint"], spelling, range(0, 60, 4))}
    with pytest.raises(VislabError, match="occurs only where tint=green is held out"):
        opened(columns)
    assert opened(columns, check_labels=False).split.space.shape == (2, 3)
    assert opened({"tint": changed(LABELS["tint"], spelling, range(16))}).split.space.shape == (2, 3)


def test_a_plural_is_found_however_common_it_is():
    assert misspelling({"oval": 50, "ovals": 100}) == ("ovals", "oval")


def test_two_encodings_in_one_file_are_refused(tmp_path):
    write(tmp_path, "csv", {"tint": [tint.replace("green", "grün") for tint in LABELS["tint"]]})
    lines = (tmp_path / "metadata.csv").read_text(encoding="utf-8").splitlines(keepends=True)
    mixed = [line.encode("utf-8" if number % 2 else "cp1252") for number, line in enumerate(lines)]
    (tmp_path / "metadata.csv").write_bytes(b"".join(mixed))
    with pytest.raises(VislabError, match="one encoding"):
        open_data("folder", tmp_path)


def test_marks_of_a_missing_value_are_refused(opened):
    with pytest.raises(VislabError, match="2 rows have size=-1, which marks a missing value"):
        opened({"size": changed([0, 1] * (ROWS // 2), -1)})
    with pytest.raises(VislabError, match=r"tint=\?, which marks a missing value"):
        opened({"tint": changed(LABELS["tint"], "?")})
    assert opened({"smiles": [-1] * 40 + [1] * 40}).split.space.factors["smiles"] == ["-1", "1"]


def test_declared_classes_keep_their_case(tmp_path):
    write(tmp_path, "parquet", {"letter": np.arange(ROWS) // 20})
    features = {"letter": {"_type": "ClassLabel", "names": ["A", "a", "B", "b"]}}
    table = pq.read_table(tmp_path / "metadata.parquet")
    schema = table.schema.with_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(pa.table(table.columns, schema=schema), tmp_path / "metadata.parquet")
    data = open_data("folder", tmp_path, hold_out=["letter=a,form=bar"])
    assert data.split.space.factors["letter"] == ["A", "B", "a", "b"]
    assert {cell["letter"] for cell in data.split.cells(1)} == {"a"}


def test_copies_of_held_out_images_do_not_train(opened):
    pixels, copies = PIXELS.copy(), list(range(1, 40, 4))
    pixels[copies] = PIXELS[0:40:4]
    data = opened(pixels=pixels)
    assert set(data.rows("all", [0])) == {row for row in range(ROWS) if row % 4} - set(copies)
    assert any("10 images of seen cells are left out" in warning for warning in data.warnings())


@pytest.mark.parametrize("has_parts", [True, False])
def test_no_image_is_in_both_parts(opened, has_parts):
    pixels = PIXELS.copy()
    pixels[60:] = PIXELS[:20]
    data = opened({"is_test": IS_TEST} if has_parts else {}, pixels)
    train, test = ({image.tobytes() for image in pixels[data.rows(part)]} for part in ("train", "test"))
    assert test and not train & test
    assert len(train | test) == 60


def test_masks_of_zeros_and_ones_are_white(opened):
    masks = (PIXELS[..., 0] > 128).astype(np.uint8)
    rows = np.arange(ROWS)
    read = opened(pixels=masks, image_size=12).source.images(rows)
    assert read.equal(opened(pixels=255 * masks, image_size=12).source.images(rows)) and read.max() == 1


def test_an_hdf5_file_gives_the_labels_of_the_images_group_and_no_wide_array(tmp_path, capsys):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.update({"a/images": PIXELS, "a/form": LABELS["form"], "b/tint": LABELS["tint"]})
        file["a/features"] = np.zeros((ROWS, 2048))
    assert load_dataset("arrays", root=tmp_path, images="a/images").split.space.names == ["form"]
    notes = capsys.readouterr().err
    assert "`b/tint` is left out" in notes and "`a/features` is left out, since it has 2,048 columns" in notes


def test_a_huge_factor_is_refused_before_its_values_are_made():
    with pytest.raises(VislabError, match="limit"):
        FactorSpace({"a": range(10**12)})
