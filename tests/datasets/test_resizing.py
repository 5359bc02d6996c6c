"""Images that are not square keep all that they show, in every reader and in the scorer."""

import io
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image, ImageDraw

from vislab.datasets.images import square
from vislab.datasets.labelled.folder import Folder
from vislab.datasets.registry import open_data
from vislab.errors import VislabError
from vislab.metrics import load_scorer
from vislab.metrics.judges.store import cached_judges

MARKS = {"blue": (0, 0, 255), "red": (255, 0, 0)}
GREY = (90, 90, 90)
NAMES = ["blue", "red"] * 5


def marked(mark, width=57, height=89):
    """Grey, with a mark in the top eighth. A tall image's central square does not reach it."""
    pixels = np.full((height, width, 3), GREY, np.uint8)
    pixels[1 : height // 8, width // 4 : -width // 4] = MARKS[mark]
    return pixels


def mark_of(image):
    redness = image[0] - image[2]
    return "red" if redness.max() > 0.5 else "blue" if redness.min() < -0.5 else None


def write_files(root, images):
    root.mkdir(exist_ok=True)
    for row, image in enumerate(images):
        Image.fromarray(image).save(root / f"{row}.bmp")
    rows = [f"{row}.bmp,{name}" for row, name in enumerate(NAMES)]
    (root / "metadata.csv").write_text("\n".join(["file_name,mark", *rows]))
    return "folder", root


def write_shard(root, images):
    files = [io.BytesIO() for _ in images]
    for file, image in zip(files, images, strict=True):
        Image.fromarray(image).save(file, "bmp")
    stored = [{"bytes": file.getvalue(), "path": f"{row}.bmp"} for row, file in enumerate(files)]
    pq.write_table(pa.table({"image": stored, "mark": NAMES}), root / "data.parquet")
    return "folder", root


def write_arrays(root, images):
    np.savez(root / "data.npz", images=np.stack(images), mark=NAMES)
    return "arrays", root / "data.npz"


WRITERS = [write_files, write_shard, write_arrays]
TALL = [marked(name) for name in NAMES]


@pytest.mark.parametrize("write", WRITERS)
def test_a_mark_near_one_end_is_lost_only_if_a_crop_is_asked_for(tmp_path, write):
    dataset = write(tmp_path, TALL)

    def marks(**options):
        return [mark_of(image) for image in open_data(*dataset, options=options).source.images(np.arange(10))]

    assert marks(resize="crop") == [None] * 10
    assert marks() == marks(resize="stretch") == NAMES


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(("width", "distinct"), [(89, 1), (57, 3)])
def test_the_fingerprint_tells_the_resizing_only_where_it_matters(tmp_path, write, width, distinct):
    dataset = write(tmp_path, [marked(name, width) for name in NAMES])
    sources = [open_data(*dataset, options={"resize": how}).source for how in ("pad", "stretch", "crop")]
    assert len({source.fingerprint for source in sources}) == distinct
    assert len({source.pixels.tobytes() for source in sources}) == distinct


def test_cropped_images_keep_the_fingerprint_that_stored_runs_have(tmp_path):
    write_files(tmp_path, TALL)
    assert Folder(tmp_path, resize="crop").fingerprint == "9e4b6eff73c30332"


def test_one_tall_image_among_square_ones_is_noticed(tmp_path):
    write_files(tmp_path, [marked(name, 89) for name in NAMES[:-1]] + TALL[-1:])
    assert Folder(tmp_path).fingerprint != Folder(tmp_path, resize="crop").fingerprint


@pytest.mark.parametrize("size", [(128, 64), (64, 128), (128, 100), (128, 127)])
def test_a_circle_stays_round_on_its_background_at_any_aspect_ratio(size):
    image = Image.new("RGB", size, GREY)
    ImageDraw.Draw(image).circle((size[0] / 2 - 0.5, size[1] / 2 - 0.5), 24, "red")
    pixels = square(image, 32, "pad")
    red = pixels[..., 0] > 170
    assert [red.any(0).sum(), red.any(1).sum()] == pytest.approx([12, 12], abs=1)
    assert (pixels[[0, -1]] == GREY).all() and (pixels[:, [0, -1]] == GREY).all()


def test_a_sliver_is_read():
    assert (square(Image.new("RGB", (500, 1), GREY), 8, "pad") == GREY).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"resize": "fit"}, "pad, stretch or crop"), ({"resize": "pad", "frames": 2}, "clips are stretched")],
)
def test_a_resizing_that_would_not_act_is_refused(tmp_path, options, message):
    with pytest.raises(VislabError, match=message):
        open_data(*write_files(tmp_path, TALL), options=options)


@pytest.mark.parametrize(
    "how", ["stretch", *(pytest.param(how, marks=pytest.mark.slow) for how in ("pad", "crop"))]
)
def test_samples_reach_the_judge_as_the_dataset_does(tmp_path, vislab, monkeypatch, how):
    monkeypatch.setattr("vislab.metrics.scorer.cached_judges", partial(cached_judges, steps=1))
    _, root = write_files(tmp_path / "data", TALL)
    real = Folder(root, 16, resize=how).images(np.arange(10))
    load_scorer("folder", root=root, image_size=16, resize=how).save(tmp_path / "ruler")
    judged = []
    monkeypatch.setattr("vislab.metrics.scorer.Mistakes.add", lambda _, images, *__: judged.append(images))

    tensors = torch.from_numpy(np.stack(TALL)).permute(0, 3, 1, 2)
    load_scorer(ruler=tmp_path / "ruler").score(tensors, [{"mark": name} for name in NAMES])
    vislab("evaluate", "--samples", root, "--ruler", tmp_path / "ruler")
    options = ["--image-size", 16, "--option", f"resize={how}"]
    vislab("evaluate", "--samples", root, "--dataset", "folder", "--root", root, *options)
    assert len(judged) == 3 and all(torch.equal(images, real) for images in judged)


def test_a_ruler_of_version_1_still_crops(tmp_path, monkeypatch):
    monkeypatch.setattr("vislab.metrics.scorer.cached_judges", partial(cached_judges, steps=1))
    _, root = write_files(tmp_path / "data", TALL)
    load_scorer("folder", root=root, image_size=16, resize="stretch").save(tmp_path / "ruler")
    stored = torch.load(tmp_path / "ruler") | {"ruler_version": 1}
    del stored["resize"]
    torch.save(stored, tmp_path / "ruler")
    assert load_scorer(ruler=tmp_path / "ruler").ruler.resize == "crop"
