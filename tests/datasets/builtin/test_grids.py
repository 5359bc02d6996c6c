"""dSprites, MPI3D and Cars3D: their splits against the papers' rules, and their readers."""

import io
import itertools
import json
import pickle
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from files import Trap, painted, painted_number
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from vislab.datasets import load_dataset
from vislab.datasets.builtin.cars3d import ARCHIVE, Cars3D, read_views
from vislab.datasets.builtin.dsprites import FILE, SYMMETRIC, DSprites
from vislab.datasets.builtin.mpi3d import EARLY, Mpi3D, Mpi3DComplex
from vislab.errors import VislabError
from vislab.io import array_files
from vislab.splits import FactorSpace, load_split
from vislab.splits.builtin.grids import CARS3D, DSPRITES, MPI3D

BYTES = 256 ** np.arange(3)


def past(*conditions):
    return sum(condition.astype(int) for condition in conditions)


# Over the makers' class numbers, with the number of images that the rule holds out.
DSPRITES_RULES = {
    "dsprites": (lambda s, c, o, x, y: past(s >= 2, c >= 3, x >= 14, y >= 14) > 1, 498_720),
    "dsprites-element": (
        lambda s, c, o, x, y: (
            (s == 1) & (c > 1) & (o * 360 > 120 * 39) & (o * 360 < 240 * 39) & (np.minimum(x, y) / 31 > 0.66)
        ),
        5808,
    ),
    "dsprites-range": (lambda s, c, o, x, y: (s == 0) & (x / 31 > 0.5), 122_880),
    "dsprites-blank-side": (lambda s, c, o, x, y: x / 31 > 0.5, 368_640),
    "dsprites-composition": (lambda s, c, o, x, y: past(o < 4, x < 3, y < 3) == 0, 544_968),
    "dsprites-extrapolation": (lambda s, c, o, x, y: past(c >= 4, o >= 32, x >= 25, y >= 25) > 0, 497_280),
}
MPI3D_RULES = {
    "mpi3d-element": (
        lambda c, s, z, k, b, h, v: past(c == 5, s == 2, z == 1, k == 1, b == 1, h > 35, v > 35) == 7,
        16,
    ),
    "mpi3d-range": (lambda c, s, z, k, b, h, v: (s == 2) & (h < 20), 86_400),
    "mpi3d-blank-side": (lambda c, s, z, k, b, h, v: h >= 20, 518_400),
    "mpi3d-composition": (lambda c, s, z, k, b, h, v: past(h < 6, v < 6) == 0, 749_088),
    "mpi3d-orthotopic": (
        lambda c, s, z, k, b, h, v: past(c >= 5, s >= 4, k >= 2, b >= 2, h >= 34, v >= 34) > 1,
        472_128,
    ),
}
CARS3D_RULES = {"cars3d-orthotopic": (lambda c, a, e: past(c >= 113, a >= 15, e >= 2) > 1, 6654)}


@pytest.mark.parametrize("name", DSPRITES_RULES | MPI3D_RULES | CARS3D_RULES)
def test_a_split_holds_out_the_images_that_its_paper_does(name):
    grid = {"dsprites": DSPRITES, "mpi3d": MPI3D, "cars3d": CARS3D}[name.partition("-")[0]]
    rule, count = (DSPRITES_RULES | MPI3D_RULES | CARS3D_RULES)[name]
    split = load_split(name)
    table, _ = grid.table(split.space, np.arange(max(grid.shape))[:, None] % grid.shape)  # every class
    classes = dict(zip(grid.columns, np.indices(grid.shape, sparse=True), strict=True))
    labels = tuple(table.labels[classes[factor], axis] for axis, factor in enumerate(split.space.names))
    held_out = np.broadcast_to(split.levels[labels] > 0, grid.shape)
    assert (held_out == rule(*classes.values())).all() and held_out.sum() == count


@given(st.sets(st.integers(1, 31), min_size=1, max_size=6).map(sorted))
def test_a_class_lies_in_its_range_and_keeps_its_exact_value(cuts):
    codes = np.zeros((32, 5), int)
    codes[:, 3] = range(32)
    table, _ = DSPRITES.table(DSPRITES.space(x=cuts), codes)
    assert table.labels[:, 0].tolist() == [sum(x >= cut for cut in cuts) for x in range(32)]
    assert table.exact["x"]["value"] * 31 == pytest.approx(range(32), abs=1e-5)


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ({"azimuth": ["0..12", "12..23"]}, "0..12 and 12..23 of azimuth overlap"),
        ({"azimuth": ["0..12", 3]}, "overlap"),
        ({"azimuth": ["9..2"]}, "lower end first"),
        ({"azimuth": ["0..24"]}, "Unknown azimuth of cars3d '24'"),
        ({"colour": [0]}, "Unknown factor of cars3d"),
    ],
)
def test_bad_ranges_are_refused(factors, message):
    with pytest.raises(VislabError, match=message):
        CARS3D.table(FactorSpace(factors))


def sprites():
    """Four images of each default cell, in no order."""
    shape, scale, x, y, turn = np.indices((3, 6, 2, 2, 4)).reshape(5, -1)
    classes = np.stack([0 * shape, shape, scale, 13 * turn, 13 + x, 31 * y], axis=1)
    images = np.stack([painted(row, 16, 16)[..., 0] // 255 for row in range(len(classes))])
    return {"imgs": images, "latents_classes": np.random.default_rng(0).permutation(classes)}


def write_sprites(folder, **changes):
    arrays = {name: array for name, array in (sprites() | changes).items() if array is not None}
    np.savez_compressed(folder / FILE, **arrays)
    return folder / FILE


@pytest.mark.parametrize("form", ["npz", "hdf5", "0 and 255"])
def test_each_sprite_keeps_its_labels(tmp_path, monkeypatch, form):
    monkeypatch.setattr(array_files, "SLAB_BYTES", 50 * 16 * 16)
    images, classes = sprites().values()
    if form == "hdf5":
        with h5py.File(tmp_path / "sprites.hdf5", "w") as file:
            file.create_dataset("imgs", data=images, chunks=(36, 2, 4), compression="gzip")
            file["latents/classes"] = classes
    else:
        write_sprites(tmp_path, imgs=images * (1 if form == "npz" else 255))
    items = load_dataset("dsprites", root=tmp_path, image_size=16, levels=[2, 3], exact=True)
    assert len(items) == 18 * 4 and items.exact_names == ["scale.value", "x.value", "y.value"]
    for item, (image, labels, exact) in zip(items.ids, items, strict=True):
        _, shape, scale, _, x, y = classes[int(item)]
        assert (painted_number(image), image.max(), len(image)) == (int(item), 1, 3)
        assert labels.tolist() == [shape, scale, x >= 14, y >= 14]
        assert exact.tolist() == pytest.approx([0.5 + scale / 10, x / 31, y / 31])


def test_orientation_is_an_angle_and_comes_with_a_warning(tmp_path):
    path = write_sprites(tmp_path)
    source = DSprites(path, factors=["orientation"])
    turns = sprites()["latents_classes"][:, 3] / 39
    angle = source.table.exact["orientation"]
    assert angle["cos"] + 1j * angle["sin"] == pytest.approx(np.exp(2j * np.pi * turns), abs=1e-6)
    assert (source.caveats, DSprites(path).caveats) == ([SYMMETRIC], [])
    assert painted_number(source.images(np.array([77]))[0]) == 77  # resized from one stored channel
    assert len(pickle.dumps(source)) < 288 * 16 * 16  # the pixels do not travel to a worker


def test_the_pickle_in_dsprites_is_never_loaded(tmp_path, vislab, refused):
    trace = tmp_path / "trace"
    path = write_sprites(tmp_path, metadata=np.array(Trap(trace)))
    assert len(json.loads(vislab("data", "inspect", "dsprites", "--root", path, "--json"))["cells"]) == 72
    vislab("data", "inspect", "arrays", "--root", path, "--columns", "latents_classes_1")
    for key in sprites():
        write_sprites(tmp_path, **{key: np.full(sprites()[key].shape, Trap(trace))})
        assert "object" in refused("data", "inspect", "dsprites", "--root", path)
    assert not trace.exists()
    np.load(path, allow_pickle=True)["latents_classes"]
    assert trace.exists()


def flip_a_pixel(path):
    np.savez(path, **sprites())
    content = bytearray(path.read_bytes())
    content[50_000] ^= 1
    path.write_bytes(content)


def shorten_the_array(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content[:-1000])


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_text("<!DOCTYPE html><title>GitHub</title>"), "HTML page"),
        (lambda path: path.unlink(), "vislab data download dsprites"),
        (flip_a_pixel, "Bad CRC"),
        (shorten_the_array, "imgs.npy lacks 1,000 bytes"),
        ({"imgs": np.zeros((288, 256), "u1")}, "but is uint8 of shape (288, 256)"),
        ({"imgs": np.full((288, 8, 8), 7, "u1")}, "shades of grey"),
        ({"latents_classes": None}, "no array `latents_classes`. It holds `imgs`"),
        ({"latents_classes": np.zeros((287, 6))}, "of shape (288, 6)"),
        ({"latents_classes": np.tile([1, 1, 0.5, 0, 0, 0], (288, 1))}, "scale is 0.5"),
    ],
)
def test_a_bad_dsprites_file_is_named(tmp_path, refused, harm, message):
    write_sprites(tmp_path, **harm) if isinstance(harm, dict) else harm(write_sprites(tmp_path))
    told = refused("data", "inspect", "dsprites", "--root", tmp_path)
    assert message in told and str(tmp_path) in told


def write_robot(path, count):
    """Images of one pixel, which holds their row."""
    np.savez(path, images=(np.arange(count)[:, None, None, None] // BYTES % 256).astype(np.uint8))
    return path


@pytest.mark.parametrize(
    ("kind", "sizes", "cell", "classes", "caveats"),
    [
        (Mpi3D, (6, 6), ("red", "sphere"), (2, 5), []),
        (Mpi3D, (4, 4), ("red", "sphere"), (1, 3), [EARLY]),
        (Mpi3DComplex, (4, 4), ("red", "croissant"), (3, 2), []),
    ],
)
def test_an_mpi3d_images_row_gives_its_labels(tmp_path, monkeypatch, kind, sizes, cell, classes, caveats):
    monkeypatch.setattr(array_files, "SLAB_BYTES", 10_000)
    shape = (*sizes, 2, 3, 3, 40, 40)
    factors = {"color": cell[:1], "shape": cell[1:], "camera": ["bottom", "top"], "vertical": [7, "30..39"]}
    source = kind(write_robot(tmp_path / "robot.npz", np.prod(shape)), space=FactorSpace(factors))
    rows = source.pixels[:, 0, 0] @ BYTES
    color, form, _, camera, _, _, vertical = np.unravel_index(rows, shape)
    assert source.table.ids == list(map(str, rows)) and len(rows) == 2 * 2 * 3 * 40 * 11
    assert set(zip(color, form, strict=True)) == {classes} and source.caveats == caveats
    assert (source.table.labels[:, 2:] == np.stack([camera == 0, vertical != 7], axis=1)).all()
    assert source.table.exact["vertical"]["value"] * 39 == pytest.approx(vertical, abs=1e-4)


def test_mpi3d_refuses_what_it_cannot_label(tmp_path, refused):
    inspect = ("data", "inspect", "mpi3d", "--root", tmp_path)
    write_robot(tmp_path / "toy.npz", 1000)
    assert "has 1,000 images, but mpi3d has 1,036,800 or 460,800" in refused(*inspect)
    np.savez(tmp_path / "toy.npz", images=np.zeros((10, 3, 64, 64), "u1"))
    assert "but is uint8 of shape (10, 3, 64, 64)" in refused(*inspect)
    write_robot(tmp_path / "toy.npz", 460_800)
    assert "Unknown color of the early mpi3d" in refused(*inspect, "--split", "mpi3d-range")
    write_robot(tmp_path / "real.npz", 1)
    assert "holds real.npz, toy.npz. Name one" in refused(*inspect)


def car(number):
    """Each view is filled with its car, azimuth and elevation."""
    colors = np.stack(np.broadcast_arrays(number, *np.indices((24, 4)))).astype(np.uint8)
    buffer = io.BytesIO()
    savemat(buffer, {"im": np.broadcast_to(colors, (8, 8, 3, 24, 4)), "mask": np.ones((8, 8, 24, 4))[:1]})
    return buffer.getvalue()


def test_no_damaged_byte_of_a_cars_header_crashes_scipy():
    content, refusals = car(0), 0
    for at, value in itertools.product(range(128, 208), (0, 8, 14, 99, 255)):
        try:
            read_views(Path("car.mat"), content[:at] + bytes([value]) + content[at + 1 :])
        except VislabError:
            refusals += 1
    assert refusals > 100


@pytest.fixture
def cars(tmp_path):
    """The numbers in the names have gaps, as the real ones do."""
    folder = tmp_path / "data" / "cars"
    folder.mkdir(parents=True)
    for number in range(183):
        (folder / f"car_{1 + number + number // 11:03d}_mesh.mat").write_bytes(car(number))
    (folder / "._car_001_mesh.mat").write_bytes(b"left by macOS")
    return folder


def test_each_car_keeps_its_labels_in_the_folder_and_the_archive(tmp_path, cars, monkeypatch, refused):
    with tarfile.open(tmp_path / ARCHIVE, "w:gz", compresslevel=1) as archive:
        for path in sorted(cars.iterdir(), reverse=True):
            archive.add(path, f"data/cars/{path.name}")
    space = FactorSpace({"elevation": range(4), "car": range(3, 183), "azimuth": [0, 5, 23]})
    fingerprints = set()
    for root in (tmp_path, tmp_path / ARCHIVE):
        monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / f"cache{len(root.parts)}"))
        source = Cars3D(root, image_size=8, space=space)
        elevation, number, azimuth = source.table.labels.T
        expected = np.stack([number + 3, np.array([0, 5, 23])[azimuth], elevation], axis=1)
        assert len(expected) == 4 * 180 * 3 and (source.pixels[:, 4, 4] == expected).all()
        fingerprints.add(source.fingerprint)
    assert len(fingerprints) == 1
    content = root.read_bytes()
    for damaged in (content[:-5000], content[:-8] + bytes(8)):
        root.write_bytes(damaged)
        assert f"{ARCHIVE} is truncated, damaged" in refused("data", "inspect", "cars3d", "--root", root)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "car_002_mesh.mat is truncated"),
        (lambda path: path.write_bytes(b""), "car_002_mesh.mat is truncated"),
        (lambda path: savemat(path, {"im": np.zeros((8, 8, 3, 4, 24), "u1")}), "of shape (8, 8, 3, 4, 24)"),
        (lambda path: savemat(path, {"mask": 0}), "no array `im`"),
        (lambda path: path.unlink(), "holds 182 files"),
    ],
)
def test_a_bad_car_is_named(cars, refused, harm, message):
    harm(cars / "car_002_mesh.mat")
    assert message in refused("data", "inspect", "cars3d", "--root", cars, "--image-size", 8)


def test_the_studies_are_valid(tmp_path, cars, vislab):
    roots = {"dsprites": write_sprites(tmp_path), "cars3d": cars}
    roots["mpi3d"] = write_robot(tmp_path / "robot.npz", 460_800)
    for name, root in roots.items():
        plan = ("--dry-run", "--seeds", 0, "--arms", "dit", "--image-size", 8, "--out", tmp_path / name)
        assert "to run" in vislab("study", name, "--root", root, *plan)


def test_a_split_gives_the_ids_that_the_reader_does(cars):
    split = load_split("cars3d")
    items = load_dataset("cars3d", root=cars, image_size=8, levels=[0], part="train")
    assert split.ids("cars3d", levels=[0], part="train") == items.ids
    with pytest.raises(VislabError, match="take no root"):
        split.ids("cars3d", cars)
