"""Labelled folders in Hugging Face's layouts. Each image shows its own number."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from files import painted, painted_number
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vislab.config.old_values import OLD_VALUES
from vislab.datasets.labelled.folder import Folder
from vislab.datasets.registry import open_data
from vislab.errors import VislabError
from vislab.io.parquet_files import stored_images
from vislab.metrics.samples import enlarged, open_samples, unlisted
from vislab.splits import FactorSpace, Split

SHAPES, COLORS = ["cube", "ball"], ["red", "blue"]
SPACE = FactorSpace({"shape": sorted(SHAPES), "color": sorted(COLORS)})
PARTS = {"train": range(16), "validation": range(16, 20), "test": range(20, 28)}
IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def png(number):
    buffer = io.BytesIO()
    Image.fromarray(painted(number, 20, 20)).save(buffer, "png")
    return buffer.getvalue()


def labelled(numbers, **more):
    """File names start from 0 in every part."""
    return [
        {"file_name": f"{row}.png", "shape": SHAPES[n % 2], "color": COLORS[n // 2 % 2], "color.hue": n / 64}
        | {column: value(n) for column, value in more.items()}
        for row, n in enumerate(numbers)
    ]


def write_table(path, numbers, rows=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    for row, number in enumerate(numbers):
        (path.parent / f"{row}.png").write_bytes(png(number))
    rows = rows or labelled(numbers)
    if path.suffix == ".csv":
        pd.DataFrame(rows).to_csv(path, index=False)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        pq.write_table(pa.Table.from_pylist(rows), path)


def write_shard(path, numbers, rows=None, *, classes=SHAPES, column="image", embed=True):
    """As `push_to_hub` writes one, or without `embed` as `to_parquet` does for images on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [dict(row) for row in rows or labelled(numbers)]
    names = [row.pop("file_name") for row in rows]
    content = dict(zip(names[::-1], map(png, numbers[::-1]), strict=True))  # a name has one content
    images = [{"bytes": content[name] if embed and name else None, "path": name} for name in names]
    for row in rows:
        if classes and row["shape"] in classes:
            row["shape"] = classes.index(row["shape"])
    features = {column: {"_type": "Image"}}
    if classes:
        features["shape"] = {"names": classes, "_type": "ClassLabel"}
    table = pa.Table.from_pylist(rows).add_column(0, column, pa.array(images, IMAGE))
    described = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(described, path, row_group_size=3)


def write(root, name, numbers=range(4), rows=None):
    (write_table if "metadata" in name else write_shard)(root / name, numbers, rows)


def write_parts(root, pattern, parts=PARTS, **more):
    for part, numbers in parts.items():
        write(root, pattern.format(part), numbers, labelled(numbers, **more))
    return root


def shown(source):
    """The number in each image, whose labels are checked on the way."""
    numbers = [painted_number(image) for image in source.images(np.arange(len(source.table.ids)))]
    for row, truth in enumerate(labelled(numbers)):
        cell = source.table.space.cell(source.table.labels[row])
        assert cell == {"shape": truth["shape"], "color": truth["color"]}
        assert source.table.exact["color"]["hue"][row] == truth["color.hue"]
    return numbers


SHARDS = "data/{}-00000-of-00001.parquet"
FORMATS = ["{}/metadata.csv", "data/{}/metadata.jsonl", "{}/metadata.parquet", SHARDS]


@pytest.mark.parametrize(
    "pattern", [*FORMATS, "{}.parquet", "default/{}/0000.parquet", "my_{}2/a/metadata.csv"]
)
def test_every_layout_gives_the_images_labels_and_parts(tmp_path, pattern):
    source = pickle.loads(pickle.dumps(Folder(write_parts(tmp_path, pattern), 20)))  # as a worker gets it
    assert shown(source) == list(range(28))
    assert source.table.space == SPACE and not source.caveats
    assert source.table.partition.tolist() == [0] * 16 + [1] * 4 + [2] * 8


def test_the_other_names_of_parts(tmp_path):
    names = ["Training", "dev", "val", "valid", "eval", "evaluation", "testing"]
    write_parts(tmp_path, "{}.parquet", {name: range(4 * n, 4 * n + 4) for n, name in enumerate(names)})
    assert Folder(tmp_path).table.partition[::4].tolist() == [0, 1, 1, 1, 2, 2, 2]


def test_the_format_of_a_table_does_not_change_the_fingerprint(tmp_path):
    names = ["csv/metadata.csv", "jsonl/metadata.jsonl", "parquet/metadata.parquet"]
    for name in names:
        write(tmp_path, name, rows=labelled(range(4), big=lambda n: n > 1, size=lambda n: n / 2))
    assert len({Folder((tmp_path / name).parent).fingerprint for name in names}) == 1


def test_any_arrow_type_of_single_values_is_a_factor(tmp_path):
    write(tmp_path, "metadata.parquet")
    table = pq.read_table(tmp_path / "metadata.parquet")
    columns = {
        "kind": pa.array(["b", "a", "a", "c"]).dictionary_encode(),  # as a data frame's categories are
        "size": pa.array([0.1, 0.1, 2, 2], pa.float32()),
        "day": pa.array([0, 0, 1, 1], pa.date32()),
    }
    table = pa.table({"file_name": table["file_name"], **columns})
    pq.write_table(table, tmp_path / "metadata.parquet", row_group_size=2)
    read = Folder(tmp_path).table
    assert read.space.factors == {"kind": [*"abc"], "size": ["0.1", "2"], "day": ["1970-01-01", "1970-01-02"]}
    assert read.labels.tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 1], [2, 1, 1]]


def test_half_an_emoji_in_a_caption_does_no_harm(tmp_path):
    write(tmp_path, "metadata.jsonl", rows=labelled(range(4), caption=lambda n: "cut off \ud83d"))
    assert Folder(tmp_path).table.space == SPACE


def test_unlabelled_rows_count_only_in_a_column_that_is_used(tmp_path):
    write_shard(tmp_path / "set.parquet", range(4), [row | {"shape": -1} for row in labelled(range(4))])
    assert Folder(tmp_path, factors=["color"]).table.space.names == ["color"]


def test_a_released_folder_is_read_as_before(tmp_path, capsys):
    write_parts(tmp_path, "{}/metadata.jsonl")
    for part in ("train", "test"):
        (tmp_path / part / "0.png").write_text(f"P2 1 1 255 {len(part)} ")  # no encoder can change it
    (tmp_path / "metadata.csv").write_text("file_name,caption\ntrain/0.png,a cube\ntest/0.png,a ball\n")
    source = Folder(tmp_path, factors=["caption"], **OLD_VALUES["folder"])
    assert source.fingerprint == "69f303631982ee68"  # of 0.1.0
    assert source.table.space.names == ["caption"] and source.table.partition is None
    notes = capsys.readouterr().err
    assert "not read: test/metadata.jsonl" in notes


def test_missing_parts(tmp_path):
    write_parts(tmp_path, SHARDS, {"train": range(20)})
    alone = Folder(tmp_path)
    assert len(alone.table.rows("test")) == 4 and "only part is train" in alone.caveats[0]
    write_parts(tmp_path, SHARDS, {"validation": range(20, 28)})
    both = Folder(tmp_path)
    assert both.table.rows("test").tolist() == list(range(20, 28))
    assert "validation part is used as one" in both.caveats[0]
    pooled = open_data("folder", tmp_path, options={"ignore_parts": True}).source
    assert pooled.table.partition is None and pooled.fingerprint != both.fingerprint


def test_parts_that_divide_the_cells_are_pointed_out(tmp_path):
    write_parts(tmp_path, SHARDS, {"train": [0, 1, 2], "test": [4, 3]})
    assert (
        "only the test part has, and no judge learns from: shape=ball,color=blue"
        in Folder(tmp_path).caveats[0]
    )
    write_parts(tmp_path, SHARDS, {"test": [3]})
    with pytest.raises(VislabError, match=r"share no cell.*ignore_parts=true"):
        Folder(tmp_path)


@pytest.mark.parametrize("pattern", FORMATS)
def test_captions_are_left_out_unless_named(tmp_path, capsys, pattern):
    extra = {"text": lambda n: f"a {SHAPES[n % 2]}", "score": lambda n: f"{n}.5" if n else None}
    write_parts(tmp_path, pattern, **extra)
    assert Folder(tmp_path).table.space == SPACE
    assert "left out: text (by its name), score (too many values)." in capsys.readouterr().err
    assert Folder(tmp_path, factors=["Text"]).table.space.factors == {"text": ["a ball", "a cube"]}


def test_many_classes_are_a_factor_if_they_repeat_or_are_declared(tmp_path):
    rows = [{"file_name": f"{n}.png", "shape": n % 250} for n in range(500)]
    write_shard(tmp_path / "set.parquet", [0] * 500, rows, classes=None)
    assert Folder(tmp_path).table.space.shape == (250,)
    write_shard(tmp_path / "set.parquet", [0] * 30, rows[:30], classes=[f"kind {n}" for n in range(30)])
    assert Folder(tmp_path).table.space.shape == (30,)


@pytest.mark.parametrize("pattern", FORMATS[1:])
def test_nested_columns_are_no_factors(tmp_path, capsys, pattern):
    write_parts(tmp_path, pattern, boxes=lambda n: [[0, n]])
    assert Folder(tmp_path).table.space == SPACE and "boxes (not one value a row)" in capsys.readouterr().err
    with pytest.raises(VislabError, match="'boxes' holds lists"):
        Folder(tmp_path, factors=["boxes"])


@pytest.mark.parametrize("pattern", FORMATS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"color": None}, "color is empty"),
        ({"color": "NA"}, "color is 'NA', which marks a missing value"),
        ({"size": "01"}, r"size is 01 here and 1 on \w+ \d of .*train.*, which is the same number"),
        ({"color.hue": float("inf")}, "color.hue holds exact values, and .* is not a finite number"),
        ({"file_name": "0.png"}, r"0.png is also on \w+ \d\. Keep one row"),
        ({"file_name": None}, "(file_name|image) is empty"),
    ],
)
def test_every_format_gets_the_same_checks(tmp_path, pattern, change, message):
    rows = labelled(range(4), size=lambda n: "1")
    write(tmp_path, pattern.format("train"), rows=rows)
    write(tmp_path, pattern.format("test"), rows=[*rows[:2], rows[2] | change, rows[3]])
    place = "line 4" if "csv" in pattern else "line 3" if "jsonl" in pattern else "row 2"
    with pytest.raises(VislabError, match=rf"test[^ ]*, {place}: {message}"):
        Folder(tmp_path)


@pytest.mark.parametrize("name", ["metadata.jsonl", "train/metadata.csv", "metadata.parquet", "set.parquet"])
@pytest.mark.parametrize("absolute", [False, True])
def test_a_file_outside_the_root_is_refused(tmp_path, name, absolute):
    (tmp_path / "outside.png").write_bytes(png(0))
    path = str(tmp_path / "outside.png") if absolute else "../" * (name.count("/") + 1) + "outside.png"
    rows = [labelled([0])[0] | {"file_name": path}]
    if "metadata" in name:
        write_table(tmp_path / "root" / name, [0], rows)
    else:
        write_shard(tmp_path / "root" / name, [0], rows, embed=False)
    with pytest.raises(VislabError, match=r"outside\.png is not in"):
        Folder(tmp_path / "root")


def test_shards_differ_in_their_classes_order_and_in_holding_their_images(tmp_path):
    write_shard(tmp_path / "train-00000-of-00003.parquet", range(4), column="img")
    write_shard(tmp_path / "train-00002-of-00003.parquet", range(8, 12), classes=SHAPES[::-1])
    rows = [row | {"file_name": f"/home/me/{row['file_name']}"} for row in labelled(range(4, 8))]
    write_shard(tmp_path / "train-00001-of-00003.parquet", range(4, 8), rows, embed=False)
    for row in range(4):
        (tmp_path / f"{row}.png").write_bytes(png(4 + row))
    assert shown(Folder(tmp_path, 20)) == list(range(12))
    write_shard(tmp_path / "train-00002-of-00003.parquet", [9, 8], labelled([9, 8]))
    assert shown(Folder(tmp_path, 20))[8:] == [9, 8]  # not the cache's


@pytest.mark.parametrize(
    ("shape", "classes", "message"),
    [
        (-1, SHAPES, "row 0: shape is -1, which marks a missing value"),
        (2, SHAPES, "row 0: shape is 2, but the file names only 2 classes"),
        (0, None, "test.parquet does not name the classes of 'shape'"),
    ],
)
def test_a_number_without_a_class_is_refused(tmp_path, shape, classes, message):
    write(tmp_path, "train.parquet")
    write_shard(tmp_path / "test.parquet", [0], [labelled([0])[0] | {"shape": shape}], classes=classes)
    with pytest.raises(VislabError, match=message):
        Folder(tmp_path)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["metadata.jsonl", "metadata.parquet"], "several tables"),
        (["train/metadata.csv", "data/test.parquet"], "both train/metadata.csv and shards"),
        (["metadata.jsonl", "train/metadata.jsonl"], "unclear which part metadata.jsonl"),
        (["data/train.parquet", "data/extra.parquet"], "unclear which part data/extra.parquet"),
        (["train/test.parquet"], "names the parts train and test"),
        (["small/train.parquet", "large/train.parquet"], "several datasets, in the folders large, small"),
        (["samples/metadata.csv"], "If you mean samples/metadata.csv"),
        (["train-00001-of-00002.parquet"], r"1 of 2 train-\* shards"),
        (["test-00000-of-00001.parquet", "test_hard-00000-of-00001.parquet"], "several series"),
        (["train-00000-of-00002.parquet", "train-00000-of-00002 (1).parquet"], "copies of one shard"),
        (["dev.parquet", "test.parquet"], "no training part"),
        (["train/data-00000-of-00001.arrow"], "save_to_disk"),
        ([".cache/train.parquet", "._train.parquet"], "has no metadata.csv, metadata.jsonl"),
    ],
)
def test_an_unclear_layout_is_refused_with_the_cause(tmp_path, names, message):
    for name in names:
        write(tmp_path, name)
    with pytest.raises(VislabError, match=message):
        Folder(tmp_path)


def test_bad_shards_are_named(tmp_path, refused):
    path = tmp_path / "train.parquet"
    inspect = ("data", "inspect", "folder", "--root", tmp_path)
    image = [{"bytes": b"<html>", "path": None}]
    for columns, message in [
        ({"image": image, "a": [1]}, "train.parquet#0 cannot be read as an image"),
        ({"image": image, "caption": ["a cube"]}, "no column that can be a factor: caption"),
        ({"photo": image, "mask": image, "a": [1]}, "several columns of images: photo, mask"),
        ({"file_name": ["0.png"], "a": [1]}, "name it metadata.parquet"),
    ]:
        pq.write_table(pa.table(columns), path)
        assert message in refused(*inspect)
    write(tmp_path, path.name)
    assert "clips cannot be read" in refused(*inspect, "--option", "frames=2")
    assert "holds the images" in refused(*inspect, "--columns", "image")
    path.write_bytes(path.read_bytes()[:-20])
    assert "train.parquet is truncated" in refused(*inspect)
    path.write_text("version https://git-lfs.github.com/spec/v1")
    assert "Git LFS pointer" in refused(*inspect)


def test_json_lines_as_people_save_them(tmp_path):
    write(tmp_path, "metadata.jsonl")
    path = tmp_path / "metadata.jsonl"
    clean, text = Folder(tmp_path).fingerprint, path.read_text()
    for saved in (
        text.replace("\n", "\r\n\r\n").encode("utf-16"),
        text.replace("file_", "image_file_").encode(),
    ):
        path.write_bytes(saved)
        assert Folder(tmp_path).fingerprint == clean
    for saved, message in [
        (text[:-9], "line 4: not readable as JSON Lines"),
        (f"[{text.splitlines()[0]}]", "line 1: .*no object"),
        (text.replace('"ball"', '"ball", "shape": "cube"'), "line 2: .*duplicate key"),
        (text.replace('"ball"', '"ball", "size": 1'), "line 1: size is empty"),
    ]:
        path.write_text(saved)
        with pytest.raises(VislabError, match=message):
            Folder(tmp_path)


VALUES = st.recursive(st.none() | st.booleans() | st.floats() | st.text(max_size=3), st.lists, max_leaves=2)


@given(
    st.lists(
        st.dictionaries(st.sampled_from(["file_name", "a_file_name", "a", "A", "a.x", ""]), VALUES),
        max_size=3,
    )
)
def test_no_json_crashes_the_reader(tmp_path_factory, rows):
    root = tmp_path_factory.getbasetemp() / "json without images"
    root.mkdir(exist_ok=True)
    (root / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(VislabError):
        Folder(root)


def test_a_row_group_is_not_loaded_whole(tmp_path):
    images = [{"bytes": np.random.default_rng(n).bytes(2**14), "path": None} for n in range(2048)]
    pq.write_table(pa.table({"image": images}), tmp_path / "a.parquet", write_batch_size=32)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in stored_images(tmp_path / "a.parquet", "image")]
    assert len(held) == 2048 and max(held) < 2**24  # half of the file


@pytest.mark.parametrize("pattern", FORMATS[1::2])
def test_samples_of_all_parts_are_opened_and_checked(tmp_path, pattern):
    write_parts(tmp_path, pattern, {"dev": range(3), "test": [3]})
    samples = open_samples(tmp_path, Split.explicit(SPACE, []), 40, 1, False, "pad")
    assert shown(samples) == [0, 1, 2, 3] and not samples.caveats and not unlisted(samples)
    assert f"{samples.table.ids[0]} is 20×20" in enlarged(samples)[0]


def test_columns_that_the_split_would_override_are_refused(tmp_path):
    write(tmp_path, "train.parquet")
    with pytest.raises(VislabError, match="The split is over shape, color, not shape"):
        Folder(tmp_path, factors=["shape"], space=SPACE)


def test_two_classes_of_one_name_are_refused(tmp_path):
    rows = [{"file_name": f"{number}.png", "shape": number % 3} for number in range(4)]
    write_shard(tmp_path / "train.parquet", range(4), rows, classes=["crane", "crane", "ball"])
    with pytest.raises(VislabError, match="2 classes of shape are named 'crane'"):
        Folder(tmp_path)
