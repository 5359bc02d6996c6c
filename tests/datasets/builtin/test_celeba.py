import json
import shutil

import files
import numpy as np
import pytest
import torch
from files import LAYOUTS, faces, painted_number, parts
from PIL import Image
from torch.utils.data import DataLoader

from vislab.datasets import load_dataset
from vislab.datasets.builtin.celeba import NO_PARTITION
from vislab.datasets.registry import open_data
from vislab.errors import VislabError
from vislab.metrics.requests import fitted_value_bank
from vislab.splits import load_split

HTML = "<html><head><title>Google Drive - Quota exceeded</title>"


def kept():
    return faces()[faces().Black_Hair != faces().Blond_Hair]


def classes(name):
    face = faces().loc[name]
    return [int(face.Male == 1), int(face.Blond_Hair == 1), int(face.Smiling == -1)]


@pytest.fixture
def flat(tmp_path):
    files.torchvision(tmp_path)
    return tmp_path / "celeba"


@pytest.fixture
def inspect(vislab):
    return lambda root, *more: json.loads(
        vislab("data", "inspect", "celeba", "--root", root, "--json", *more)
    )


def test_the_paper_holds_out_blond_men_who_do_not_smile():
    assert load_split("celeba").cells(2) == [{"gender": "male", "hair": "blond", "smiling": "no"}]
    assert load_split("celeba-dev").cells(2) == [{"gender": "female", "hair": "blond", "smiling": "yes"}]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_all_layouts_give_the_same_items(layout, tmp_path, monkeypatch, inspect):
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "cache"))  # or one layout's pixels would serve all
    layout(tmp_path / "this")
    items = load_dataset("celeba", root=tmp_path / "this", image_size=40)
    assert items.ids == list(kept().index)
    for name, (image, labels) in zip(items.ids, items, strict=True):
        assert (painted_number(image), labels.tolist()) == (int(name[:6]), classes(name))
    for code, part in enumerate(["train", "valid", "test"]):
        wanted = [name for name in kept().index if parts()[name] == code]
        assert load_split("celeba").ids("celeba", tmp_path / "this", part=part) == wanted
    files.official(tmp_path / "official")
    assert inspect(tmp_path / "this") == inspect(tmp_path / "official")


@pytest.mark.parametrize("first", [0, 1])
def test_hq_has_the_same_faces_and_no_partition(tmp_path, inspect, first):
    files.hq(tmp_path, first, first)
    shown = [(painted_number(x), y.tolist()) for x, y in load_dataset("celeba", root=tmp_path, image_size=40)]
    assert shown == [(int(name[:6]), classes(name)) for name in kept().index]
    assert NO_PARTITION in inspect(tmp_path)["warnings"]


@pytest.mark.parametrize(("row", "image"), [(0, 1), (1, 0)])
def test_different_starts_are_refused(tmp_path, refused, row, image):
    files.hq(tmp_path, row, image)
    told = refused("data", "inspect", "celeba", "--root", tmp_path, "--option", "skip_missing=true")
    assert "different starts" in told


def test_inspect_says_what_was_dropped_and_which_cells_are_small(flat, inspect):
    about = inspect(flat)
    assert about["dropped"] == {"hair is neither black nor blond": 24, "hair is both black and blond": 1}
    assert sum(cell["count"] for cell in about["cells"]) == 95
    (warning,) = about["warnings"]
    assert "too small to measure" in warning


def test_any_attributes_can_be_factors(flat):
    items = load_dataset(
        "celeba",
        root=flat,
        factors=["Eyeglasses", "gender"],
        hold_out=["eyeglasses=yes,gender=male"],
        levels=[1],
    )
    assert items.ids == list(faces().query("Eyeglasses == 1 and Male == 1").index)


def test_ids_need_no_images(flat):
    shutil.rmtree(flat / "img_align_celeba")
    wanted = kept().query("Male == 1 and Blond_Hair == 1 and Smiling == -1")
    assert load_split("celeba").ids("celeba", flat, levels=[2]) == list(wanted.index)


@pytest.mark.parametrize(
    "change",
    [
        lambda raw: raw.replace(b"\r\n", b"\n"),
        lambda raw: raw.replace(b"\r\n", b"\r\r\n"),
        lambda raw: b"202599" + raw[3:],
        lambda raw: raw.partition(b"\n")[2],
        lambda raw: raw.decode().encode("utf-16"),
        lambda raw: b"\xef\xbb\xbf" + raw.rstrip(),
    ],
)
def test_copies_of_the_attribute_file_give_the_same_data(flat, inspect, change):
    before, path = inspect(flat), flat / "list_attr_celeba.txt"
    path.write_bytes(change(path.read_bytes()))
    assert inspect(flat) == before


def test_missing_images_can_be_dropped(flat, inspect):
    (flat / "img_align_celeba" / "000002.jpg").unlink()
    assert inspect(flat, "--option", "skip_missing=true")["dropped"]["no image"] == 1
    items = load_dataset("celeba", root=flat, skip_missing=True, image_size=40)
    assert [painted_number(image) for image, _ in items] == [int(name[:6]) for name in items.ids]


def test_a_zip_serves_where_unpacking_stopped_midway(tmp_path, inspect):
    files.official(tmp_path)
    before = inspect(tmp_path)
    files.write_images(tmp_path / "Img" / "img_align_celeba", faces().index[:10])
    assert inspect(tmp_path) == before


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 10])


def one_name_more(path):
    path.write_text(path.read_text().replace("Eyeglasses", "Eye glasses"))


def page(path):
    path.write_text(HTML)


@pytest.mark.parametrize(
    ("layout", "name", "harm", "message"),
    [
        (files.official, "list_attr_celeba.txt", page, "HTML page"),
        (files.official, "list_eval_partition.txt", page, "HTML page"),
        (files.official, "img_align_celeba.zip", page, "HTML page"),
        (files.official, "img_align_celeba.zip", cut, "truncated"),
        (files.official, "list_attr_celeba.txt", cut, "truncated"),
        (files.official, "list_eval_partition.txt", cut, "truncated"),
        (files.official, "list_attr_celeba.txt", one_name_more, "one attribute more"),
        (files.kaggle, "000002.jpg", lambda path: path.unlink(), "missing"),
        (files.kaggle, "000002.jpg", cut, "cannot be read"),
        (files.parquet, "test-00000-of-00002.parquet", cut, "truncated"),
        (files.parquet, "test-00000-of-00002.parquet", page, "HTML page"),
    ],
)
def test_bad_files_are_named(tmp_path, refused, layout, name, harm, message):
    layout(tmp_path)
    harm(next(tmp_path.rglob(name)))
    told = refused("data", "inspect", "celeba", "--root", tmp_path)
    assert message in told and name in told


def test_a_missing_shard_is_noticed(tmp_path, refused):
    files.parquet(tmp_path)
    (tmp_path / "data" / "train-00001-of-00002.parquet").unlink()
    assert "1 of 2 train-* shards" in refused("data", "inspect", "celeba", "--root", tmp_path)


def test_mistakes_are_named(flat, tmp_path, refused):
    inspect = ("data", "inspect", "celeba", "--root")
    assert "Did you mean 'eyeglasses'" in refused(*inspect, flat, "--option", "factors=gender,Eyeglases")
    assert "no CelebA attributes" in refused(*inspect, flat / "img_align_celeba")
    table = faces()
    table.iloc[4, 4] = 2
    files.write_attributes(flat / "list_attr_celeba.txt", table)
    assert "line 7: Male is '2'" in refused(*inspect, flat)
    files.write_attributes(flat / "list_attr_celeba.txt", faces().iloc[np.r_[0:120, 5]])
    assert "'000006.jpg' is listed twice" in refused(*inspect, flat)


def test_an_empty_held_out_cell_gives_a_warning(flat, inspect):
    files.write_attributes(flat / "list_attr_celeba.txt", faces().query("Male + Blond_Hair - Smiling < 3"))
    assert "Empty cells" in inspect(flat)["warnings"][0]
    assert "gender=male,hair=blond,smiling=no" in inspect(flat)["warnings"][0]


def test_spawned_workers_read_from_a_zip(tmp_path):
    files.official(tmp_path)
    items = load_dataset("celeba", root=tmp_path, levels=[0], part="train", image_size=40)
    images = torch.cat([x for x, _ in DataLoader(items, 16, num_workers=1, multiprocessing_context="spawn")])
    assert list(map(painted_number, images)) == [int(name[:6]) for name in items.ids]


def test_editions_are_not_joined_to_each_other(tmp_path, refused):
    files.hq(tmp_path, 1, 1)
    shutil.rmtree(tmp_path / "CelebA-HQ-img")
    files.write_images(tmp_path / "img_align_celeba", faces().index)
    assert "different editions" in refused("data", "inspect", "celeba", "--root", tmp_path)


def test_a_second_attribute_file_must_agree(flat, tmp_path, inspect, refused):
    files.write_attributes(tmp_path / "backup" / "list_attr_celeba.txt", faces())
    assert inspect(tmp_path) == inspect(flat)
    files.write_attributes(tmp_path / "backup" / "list_attr_celeba.txt", -faces())
    assert "which differ" in refused("data", "inspect", "celeba", "--root", tmp_path)


def test_row_numbers_are_not_taken_for_names(tmp_path, refused):
    files.pandas_export(tmp_path)
    faces().reset_index(drop=True)[1:].to_csv(tmp_path / "attributes.csv")
    assert "no column of file names" in refused("data", "inspect", "celeba", "--root", tmp_path)


def test_shards_without_names_give_positions(tmp_path):
    files.parquet(tmp_path, named=False)
    items = load_dataset("celeba", root=tmp_path, image_size=40)
    assert items.ids == [str(painted_number(image)) for image, _ in items]


def test_naming_the_default_factors_keeps_the_split(flat, refused):
    named = load_dataset("celeba", root=flat, factors=["hair", "Gender", "smiling"], levels=[0])
    assert named.ids == load_dataset("celeba", root=flat, levels=[0]).ids
    told = refused("data", "inspect", "celeba", "--root", flat, "--split", "celeba", "--columns", "hair")
    assert "The split is over" in told


def test_a_copy_that_ends_before_the_test_part_is_named(flat):
    files.write_attributes(flat / "list_attr_celeba.txt", faces()[:72])
    with pytest.raises(VislabError, match="official test part has no image"):
        open_data("celeba", flat).check_trainable()


def test_hair_colour_is_measured_and_no_held_out_face_enters_a_request(flat):
    split = load_split("celeba")
    for name in kept().index:  # green hair marks the held-out faces
        is_held_out = split.levels[tuple(classes(name))] > 0
        picture = Image.new("RGB", (32, 32), "blue")
        picture.paste((200 * classes(name)[1], 255 * int(is_held_out), 0), (4, 0, 28, 8))
        picture.save(flat / "img_align_celeba" / name, "png")
    plain, data = (
        open_data("celeba", flat, options={"image_size": 32, "hair_color": measured})
        for measured in (False, True)
    )
    table = data.source.table
    assert table.exact_names == ["hair.r", "hair.g", "hair.b"] and not plain.source.table.exact_names
    assert data.source.fingerprint != plain.source.fingerprint
    assert table.exact["hair"]["g"].tolist() == (split.levels.ravel()[table.cells] > 0).tolist()
    requested = fitted_value_bank(data).factors[1].bank
    torch.testing.assert_close(
        requested, torch.tensor([[[0, 0, 0]], [[200 / 255, 0, 0]]]).expand_as(requested)
    )
    with pytest.raises(VislabError, match="needs hair among the factors"):
        open_data("celeba", flat, options={"factors": ["gender", "smiling"], "hair_color": True})
