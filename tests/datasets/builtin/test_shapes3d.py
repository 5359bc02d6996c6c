import colorsys
import hashlib
import json
import math
import pickle
import threading
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import h5py
import numpy as np
import pytest
import torch
from files import painted_number, scene_codes, write_h5
from torch.utils.data import DataLoader
from torchvision import transforms

from vislab.datasets import load_dataset
from vislab.datasets.builtin import shapes3d
from vislab.datasets.render import shapes3d as render_shapes3d
from vislab.errors import VislabError
from vislab.io import array_files
from vislab.splits import load_split
from vislab.splits.builtin.shapes3d import COLUMNS, GRID


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def file(tmp_path):
    return write_h5(tmp_path / "3dshapes.h5")


@pytest.mark.parametrize("name", ["shapes3d", "shapes3d-dev"])
def test_the_splits_have_the_papers_sizes(name):
    assert [len(load_split(name).cells(level)) for level in range(3)] == [180, 52, 8]


def test_the_development_split_shares_no_held_out_cell_with_the_papers():
    assert not ((load_split("shapes3d").levels > 0) & (load_split("shapes3d-dev").levels == 2)).any()
    assert not ((load_split("shapes3d").levels == 2) & (load_split("shapes3d-dev").levels > 0)).any()


def test_ids_without_a_file_are_the_originals_rows():
    rows = np.array(load_split("shapes3d").ids("shapes3d", levels=[2]), dtype=int)
    shape, scale, hue = rows // 15 % 4, rows // 60 % 8, rows // 480 % 10
    assert len(set(rows)) == 8 * 1500
    assert (set(shape), set(scale), set(hue)) == ({2}, {6, 7}, {6, 7, 8, 9})


@pytest.mark.parametrize(
    ("labels", "chunks"), [("f8", (150, 4, 4, 1)), ("f4", (1, 20, 20, 3)), ("f8", None)], ids=str
)
def test_each_image_keeps_its_labels(tmp_path, labels, chunks):
    write_h5(tmp_path / "mine.h5", labels=labels, chunks=chunks)
    items = load_dataset("shapes3d", root=tmp_path, image_size=20, levels=[1])
    assert len(items) == 52 * 2
    assert items.ids == load_split("shapes3d").ids("shapes3d", tmp_path, levels=[1])
    for item, (image, classes) in zip(items.ids, items, strict=True):
        assert painted_number(image) == int(item)
        assert classes.tolist() == scene_codes()[int(item), [2, 4, 3]].tolist()


def test_inspect_says_what_was_dropped(vislab, file):
    about = json.loads(vislab("data", "inspect", "shapes3d", "--root", file, "--json"))
    assert about["dropped"] == {"shape is capsule": 160}
    assert Counter(cell["level"] for cell in about["cells"]) == {0: 180, 1: 52, 2: 8}
    assert not any("rendered" in warning for warning in about["warnings"])


def test_any_columns_can_be_factors(file):
    items = load_dataset(
        "shapes3d", root=file, factors=["scale", "shape"], hold_out=["scale=1,shape=capsule"], levels=[0]
    )
    assert len(items) == 640 - 20


def test_conversion_reads_each_chunk_once(file, monkeypatch):
    monkeypatch.setattr(array_files, "SLAB_BYTES", 200 * 20 * 20 * 3)
    reads, read = Counter(), h5py.Dataset.__getitem__

    def counting(dataset, where):
        if dataset.name == "/images":
            rows = range(len(dataset))[where]
            reads.update({row // dataset.chunks[0] for row in rows})
        return read(dataset, where)

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counting)
    for _ in range(2):
        items = load_dataset("shapes3d", root=file, image_size=20)
        assert [painted_number(image) for image, _ in items] == list(map(int, items.ids))
    assert (len(reads), set(reads.values())) == (5, {1})


def test_a_huge_chunk_is_not_held_whole(file, monkeypatch):
    monkeypatch.setattr(array_files, "CHUNKED_SLAB_BYTES", 100 * 20 * 20 * 3)
    assert [len(slab) for slab in array_files.Hdf5(file).slabs("images")] == [100] * 6 + [40]


def test_an_interrupted_conversion_is_not_trusted(file, monkeypatch):
    def stopping(arrays, name):
        yield arrays.read(name)[:150]
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(array_files.Hdf5, "slabs", stopping)
        with pytest.raises(KeyboardInterrupt):
            load_dataset("shapes3d", root=file)
    items = load_dataset("shapes3d", root=file, image_size=20)
    assert painted_number(items[len(items) - 1][0]) == int(items.ids[-1]) > 600


def test_a_changed_file_is_converted_again(file):
    before = load_dataset("shapes3d", root=file, image_size=20)
    assert painted_number(before[1][0]) == 1
    with h5py.File(file, "r+") as opened:
        opened["images"][1] = opened["images"][77]
    assert painted_number(load_dataset("shapes3d", root=file, image_size=20)[1][0]) == 77


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_read_the_same_images(file, start):
    steps = transforms.Compose([transforms.Resize(40), transforms.ToTensor()])
    items = load_dataset("shapes3d", root=file, levels=[2], transform=steps)
    assert len(pickle.dumps(items)) < 480 * 20 * 20 * 3 / 4  # the pixels do not travel
    batches = DataLoader(items, 5, num_workers=1, multiprocessing_context=start)
    images = torch.cat([images for images, _ in batches])
    assert list(map(painted_number, images)) == list(map(int, items.ids))


def class_numbers(path):
    with h5py.File(path, "r+") as file:
        file["labels"][:] = scene_codes()


def no_labels(path):
    with h5py.File(path, "r+") as file:
        del file["labels"]


def damaged_chunk(path):
    with h5py.File(path) as file:
        offset = file["images"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as raw:
        raw.seek(offset)
        raw.write(b"\xff" * 8)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.write_text("\n<!DOCTYPE html><title>Quota exceeded</title>"), "HTML page"),
        (lambda path: path.write_bytes(path.read_bytes()[:50_000]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.unlink(), "vislab data download shapes3d"),
        (class_numbers, "not class numbers"),
        (no_labels, "no array `labels`"),
        (damaged_chunk, "damaged"),
    ],
)
def test_bad_files_are_named(file, refused, harm, message):
    harm(file)
    told = refused("data", "inspect", "shapes3d", "--root", file.parent)
    assert message in told and "3dshapes.h5" in told


def test_an_empty_seen_cell_stops_a_study(tmp_path, refused):
    write_h5(tmp_path / "part.h5", scene_codes()[2:])
    told = refused(
        "study", "demo", "--root", tmp_path, "--set", "data.dataset=shapes3d", "--out", tmp_path / "o"
    )
    assert "object_hue=0,shape=cube,scale=0 as seen, but that cell is empty" in told


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    (tmp_path / "served").mkdir()
    (tmp_path / "served" / "good").write_bytes(b"scenes")
    (tmp_path / "served" / "short").write_bytes(b"sce")
    monkeypatch.setattr(shapes3d, "SHA256", hashlib.sha256(b"scenes").hexdigest())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def test_a_download_exists_only_with_the_right_checksum(tmp_path, mirror, vislab, refused):
    out = tmp_path / "data"
    download = ("data", "download", "shapes3d", "--out", out, "--url")
    assert "fails its checksum" in refused(*download, f"{mirror}/short")
    assert "404" in refused(*download, f"{mirror}/absent")
    assert not list(out.glob("*h5*"))
    vislab(*download, f"{mirror}/good")
    assert (out / "3dshapes.h5").read_bytes() == b"scenes"
    (out / "3dshapes.h5").write_bytes(b"mine")
    assert "another file" in refused(*download, f"{mirror}/good")
    assert (out / "3dshapes.h5").read_bytes() == b"mine"


@pytest.mark.parametrize("count", [1, 240, 700, 3200])
def test_rendered_scenes_are_distinct_and_even(count):
    codes = render_shapes3d.choose(count, seed=0)
    assert (np.diff(np.ravel_multi_index(tuple(codes.T), GRID)) > 0).all()
    objects = np.bincount(np.ravel_multi_index(tuple(codes[:, 2:5].T), GRID[2:5]), minlength=320)
    assert objects.sum() == count and np.ptp(objects) <= 1


def test_rendered_scenes_show_their_labels_and_say_that_they_are_rendered(tmp_path, vislab, refused):
    out = tmp_path / "scenes"
    vislab("data", "render", "shapes3d", "-n", 12, "--out", out)
    with h5py.File(out / "3dshapes.h5") as file:
        images, labels = file["images"][:], file["labels"][:]
    assert (images.shape, images.dtype, labels.dtype) == ((12, 64, 64, 3), np.uint8, np.float64)
    for image, hues in zip(images, labels[:, :3], strict=True):
        found = [colorsys.rgb_to_hsv(*image[at] / 255)[0] for at in [(62, 2), (13, 2), (36, 32)]]
        assert np.abs((found - hues + 0.5) % 1 - 0.5).max() < 0.03
    assert shapes3d.RENDERED in vislab("data", "inspect", "shapes3d", "--root", out)
    assert "empty folder" in refused("data", "render", "shapes3d", "-n", 1, "--out", out)


def test_rendered_objects_grow_with_their_scale_and_differ_by_shape():
    import mitsuba as mi

    mi.set_variant("scalar_rgb")

    def outline(scale, shape):
        return np.array(mi.render(mi.load_dict(render_shapes3d.scene(mi, scale, shape, 0))))[..., 2] > 0.05

    areas = [outline(scale, 2).sum() for scale in COLUMNS["scale"].tolist()]
    assert areas == sorted(set(areas))
    filled = [(at := outline(1, shape)).sum() / at.any(0).sum() / at.any(1).sum() for shape in (0, 2)]
    assert filled[0] > 0.9 and filled[1] == pytest.approx(math.pi / 4, abs=0.05)


def test_too_many_scenes_are_refused():
    with pytest.raises(VislabError, match="480,000"):
        render_shapes3d.choose(480_001, 0)
