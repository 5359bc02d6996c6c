import h5py
import numpy as np
import pytest
from files import Trap, painted, painted_number

from vislab.datasets import load_dataset
from vislab.datasets.labelled.arrays import Arrays
from vislab.datasets.registry import Data
from vislab.errors import VislabError
from vislab.io import array_files
from vislab.splits import FactorSpace, Split

COUNT = 48
IMAGES = np.stack([painted(row, 20, 20) for row in range(COUNT)])
SHAPE = np.array(["Cube", "ball"])[np.arange(COUNT) % 2]
SIZE = np.array([0.1, 2, 10])[np.arange(COUNT) // 2 % 3]
RADIUS = np.arange(COUNT) / 8
COLUMNS = {"shape": SHAPE, "size": SIZE, "size.radius": RADIUS}
SPACE = FactorSpace({"shape": ["ball", "cube"], "size": ["0.1", "2", "10"]})
LABELS = [[1 - row % 2, row // 2 % 3] for row in range(COUNT)]


def write(folder, suffix="npz", **arrays):
    path = folder / f"mine.{suffix}"
    if suffix == "npz":
        np.savez_compressed(path, **arrays)
        return path
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array.astype(object) if array.dtype.kind == "U" else array
    return path


def numbers(source):
    return list(map(painted_number, source.images(np.arange(COUNT))))


@pytest.mark.parametrize(
    "images",
    [
        IMAGES,
        IMAGES[..., 0],
        IMAGES[:, None, :, :, 0] > 0,
        np.moveaxis(IMAGES, 3, 1) / np.float32(255),
        IMAGES.astype(">i4"),
        np.concatenate([0 * IMAGES, 255 - IMAGES[..., :1]], axis=3),  # black ink on transparency
    ],
    ids=["rgb", "grey", "bool", "floats", "int", "alpha"],
)
@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_every_form_of_images_gives_the_same_pixels(tmp_path, monkeypatch, images, suffix):
    monkeypatch.setattr(array_files, "SLAB_BYTES", 9000)
    assert (Arrays(write(tmp_path, suffix, x=images, y=SIZE), image_size=20).pixels == IMAGES).all()


@pytest.mark.parametrize(
    ("suffix", "labels", "options"),
    [
        ("npz", COLUMNS, {}),
        ("h5", {f"labels/{name}": column for name, column in COLUMNS.items()}, {}),
        (
            "h5",
            {"t": np.rec.fromarrays([SHAPE.astype("S"), SIZE.astype("f4"), RADIUS], names=[*COLUMNS])},
            {},
        ),
        ("npz", {"Shape": SHAPE, "y": np.array([SIZE, RADIUS]).T}, {"names": "size, size.radius"}),
        (
            "npz",
            {"y": np.stack([SHAPE, SIZE, RADIUS], axis=1), "z": np.zeros((COUNT, 2)), "masks": IMAGES},
            {"images": "x", "labels": "y", "names": [*COLUMNS]},
        ),
        ("npz", {"id": np.arange(COUNT), **COLUMNS}, {"factors": ["shape", "size"]}),
    ],
    ids=["vectors", "group", "records", "matrix", "chosen arrays", "chosen columns"],
)
def test_every_form_of_labels_gives_the_same_table(tmp_path, suffix, labels, options):
    source = Arrays(write(tmp_path, suffix, x=IMAGES, **labels), **options)
    assert (source.table.space, source.table.labels.tolist()) == (SPACE, LABELS)
    assert source.table.exact["size"]["radius"].tolist() == RADIUS.tolist()
    assert numbers(source) == list(range(COUNT))


def test_a_fraction_is_rounded_as_a_class_and_whole_as_an_exact_value(tmp_path):
    path = write(tmp_path, x=IMAGES, shape=SHAPE, **{"shape.tilt": SIZE / 3})
    table = Arrays(path, factors=["shape", "shape.tilt"]).table
    assert table.space.factors["shape.tilt"] == ["0.0333333", "0.666667", "3.33333"]
    assert table.exact["shape"]["tilt"].tolist() == (SIZE / 3).astype("f4").tolist()


def test_a_held_out_cell_has_its_own_images(tmp_path):
    write(tmp_path, x=IMAGES, **COLUMNS)
    items = load_dataset("arrays", root=tmp_path, hold_out=["shape=cube,size=2"], levels=[1])
    assert [painted_number(image) for image, _ in items] == list(range(2, COUNT, 6))


def test_the_fingerprint_and_the_cache_follow_every_choice(tmp_path):
    path = write(tmp_path, x=IMAGES, z=IMAGES[::-1], y=np.stack([SIZE, RADIUS, -RADIUS], axis=1))
    chosen = {"images": "x", "names": "size,size.radius,other", "factors": ["size"]}
    changes = [{}, {"images": "z"}, {"image_size": 20}, {"photographs": True}]
    sources = [Arrays(path, **chosen | change) for change in [*changes, {"names": "size,other,size.radius"}]]
    assert len({source.fingerprint for source in sources}) == 5
    assert numbers(sources[0]) == numbers(sources[1])[::-1] == numbers(sources[2])


def test_pickled_labels_are_refused_unread(tmp_path, refused, vislab):
    path = write(tmp_path, x=IMAGES, shape=SHAPE, notes=np.full(COUNT, Trap(tmp_path / "trace")))
    assert "`notes` holds pickled objects" in refused("data", "inspect", "arrays", "--root", path)
    vislab("data", "inspect", "arrays", "--root", path, "--columns", "shape")
    assert not (tmp_path / "trace").exists()


def test_an_array_of_another_length_is_not_left_out_in_silence(tmp_path, capsys):
    Arrays(write(tmp_path, x=IMAGES, shape=SHAPE, size=SIZE[1:]))
    assert "`size` is left out, since it has 47 rows for 48 images" in capsys.readouterr().err


def spoilt(column, value):
    return np.where(np.arange(COUNT) == 5, value, column)


@pytest.mark.parametrize(
    ("arrays", "option", "message"),
    [
        ({"x": IMAGES.reshape(COUNT, -1)}, None, "needs one array of images"),
        ({"masks": IMAGES}, None, "name one with the dataset option `images`"),
        ({}, "images=pictures", "no array `pictures`. It holds `x` (48, 20, 20, 3)"),
        ({"x": IMAGES[..., :2]}, None, "uint8 of shape (48, 20, 20, 2)"),
        ({"x": IMAGES.reshape(COUNT, -1, 3)}, None, "uint8 of shape (48, 400, 3)"),
        ({"x": IMAGES[:0]}, None, "holds no images"),
        ({"x": IMAGES / 127.5 - 1}, None, "values from -1 to 1"),
        ({"x": IMAGES.astype("u2") * 257}, None, "values from 0 to 65535"),
        ({"x": IMAGES * np.nan}, None, "values from nan"),
        ({"x": np.asfortranarray(IMAGES)}, None, "Fortran order"),
        ({"size": SIZE[1:]}, None, "needs labels of the shape (48,) or (48, columns)"),
        ({"size": spoilt(SIZE, np.nan)}, None, "row 5: size is 'nan', which marks a missing value"),
        ({"shape": spoilt(SHAPE, " ")}, None, "row 5: shape is empty"),
        ({"shape": np.full(COUNT, "grün".encode("latin-1"))}, None, "not UTF-8"),
        ({"shape": spoilt("1", "01")}, None, "row 5: shape is 01 here and 1 on"),
        ({"shape": SIZE * 1j}, "factors=shape", "one number or text"),
        ({"size.radius": spoilt(RADIUS, np.inf)}, None, "row 5: size.radius holds exact values, and 'inf'"),
        ({"size.radius": SHAPE}, None, "'Cube' is not a finite number"),
        ({"Size": SIZE}, None, "2 columns named 'size'"),
        ({"y": np.zeros((COUNT, 2)), "z": np.zeros((COUNT, 2))}, None, "several matrices of labels: y, z"),
        ({"y": np.zeros((COUNT, 3))}, "names=a,b", "3 columns, but 2 names"),
        ({"y": np.zeros((COUNT, 2))}, "names=a,", "an empty name"),
        ({}, "names=a", "no matrix of labels"),
        ({}, "factors=sise", "Did you mean 'size'"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, refused, arrays, option, message):
    path = write(tmp_path, **{"x": IMAGES, "size": SIZE} | arrays)
    assert message in refused(
        "data", "inspect", "arrays", "--root", path, *["--option", option] * bool(option)
    )


@pytest.mark.parametrize("option", [{"images": ["x"]}, {"labels": 0}, {"names": [1, 2]}, {"names": 3}])
def test_an_option_of_another_type_is_refused(tmp_path, option):
    with pytest.raises(ValueError, match=f"arrays: {next(iter(option))} must be"):
        Arrays(tmp_path, **option)


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_a_file_cut_anywhere_is_refused(tmp_path, suffix):
    path = write(tmp_path, suffix, x=IMAGES, **COLUMNS)
    content = path.read_bytes()
    for length in np.linspace(0, len(content) - 1, 25).astype(int):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=f"mine.{suffix} is truncated"):
            Arrays(path)


@pytest.mark.parametrize(("suffix", "name"), [("npz", "{1}_{0}"), ("h5", "{0}/{1}")])
def test_the_labels_of_another_part_are_left_out(tmp_path, capsys, suffix, name):
    train = {name.format("train", "x"): IMAGES, name.format("train", "y"): SIZE}
    test = {name.format("test", "x"): IMAGES[::-1], name.format("test", "y"): SIZE[::-1]}
    source = Arrays(write(tmp_path, suffix, **train, **test, shape=SHAPE), images=name.format("train", "x"))
    columns = dict(zip(source.table.space.names, source.table.labels.T.tolist(), strict=True))
    assert columns.pop("shape") == [shape for shape, _ in LABELS]
    assert list(columns.values()) == [[size for _, size in LABELS]]
    assert f"`{name.format('test', 'y')}` is left out" in capsys.readouterr().err


def test_a_records_fields_may_have_names_in_any_script(tmp_path):
    with pytest.warns(UserWarning, match="format 3.0"):
        path = write(tmp_path, x=IMAGES, y=np.rec.fromarrays([SHAPE, SIZE], names=["форма", "größe"]))
    table = Arrays(path).table
    assert (table.space.names, table.labels.tolist()) == (["форма", "größe"], LABELS)


def test_columns_must_agree_with_the_split(tmp_path):
    path = write(tmp_path, x=IMAGES, **COLUMNS)
    assert Arrays(path, factors=["Size", "shape"], space=SPACE).table.space == SPACE
    with pytest.raises(ValueError, match="The split is over shape, size, not size"):
        Arrays(path, factors=["size"], space=SPACE)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (COLUMNS | {"at": np.zeros((COUNT, 2)), "box": np.zeros((COUNT, 4))}, {"factors": ["shape", "size"]}),
        ({name: column[:, None] for name, column in COLUMNS.items()}, {}),
        (
            {"y": np.stack([SHAPE, [f"{size:g}" for size in SIZE]], 1), "size.radius": RADIUS, "a.b": RADIUS},
            {"labels": "y", "names": ["shape", "size"]},
        ),
    ],
    ids=["unused matrices", "single columns", "exact values beside a named matrix"],
)
def test_vectors_are_found_beside_matrices(tmp_path, labels, options):
    table = Arrays(write(tmp_path, x=IMAGES, **labels), **options).table
    assert table.space == SPACE and table.labels.tolist() == LABELS
    assert table.exact["size"]["radius"].tolist() == RADIUS.tolist()


def test_a_lone_array_is_refused(tmp_path, refused):
    np.save(tmp_path / "mine.npy", IMAGES)
    assert "np.savez" in refused("data", "inspect", "arrays", "--root", tmp_path / "mine.npy")


@pytest.mark.parametrize("seed", range(4))
def test_coverage_refuses_an_empty_cell_whatever_the_seed(tmp_path, seed):
    kept = (SHAPE != "ball") | (SIZE != 10)
    source = Arrays(write(tmp_path, x=IMAGES[kept], shape=SHAPE[kept], size=SIZE[kept]))
    with pytest.raises(VislabError, match="shape=ball,size=10 has no image"):
        Data(source, Split.explicit(SPACE, [])).with_random_split(0.5, seed)
