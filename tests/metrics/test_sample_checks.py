"""`evaluate --samples` names what is wrong with a folder, and nothing else."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from vislab.datasets import Table
from vislab.datasets.builtin.shapes2d import Shapes2D
from vislab.datasets.image_checks import cached_hashes
from vislab.datasets.labelled.folder import Folder, write_folder
from vislab.datasets.registry import open_data
from vislab.faults import Fault
from vislab.metrics import load_scorer
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.shapes.geometric import GeometricJudge
from vislab.metrics.sample_checks import RealImages, sample_faults
from vislab.metrics.samples import score_samples

PER_CELL = 100  # of the dataset, which then has no warnings of its own
FRESH = Shapes2D(per_cell=8, seed=1)  # what a perfect model draws; row r is of cell r % 8
IMAGES, LABELS = FRESH.images(np.arange(64)), FRESH.table.labels
NOISE = torch.randn(IMAGES.shape, generator=torch.Generator().manual_seed(0))
CELLS = np.arange(64) % 8


def judged_by(monkeypatch, judge):
    monkeypatch.setattr("vislab.metrics.scorer.cached_judges", lambda *_, **__: None)
    monkeypatch.setattr("vislab.metrics.scorer.with_own_judge", lambda *_: None)
    monkeypatch.setattr("vislab.metrics.scorer.load_tensors", lambda _: {})
    monkeypatch.setattr("vislab.metrics.scorer.jury_from", lambda *_, **__: Jury({"geometric": judge}))


@pytest.fixture
def warnings_of(tmp_path, vislab, monkeypatch):
    judged_by(monkeypatch, GeometricJudge())

    def run(images=IMAGES, labels=LABELS, change=id):
        table = Table(FRESH.table.space, list(map(str, range(len(labels)))), labels)
        write_folder(tmp_path, table, images.clamp(0, 1))
        change(tmp_path)
        data = ("--dataset", "shapes2d", "--option", f"per_cell={PER_CELL}")
        return json.loads(vislab("evaluate", "--samples", tmp_path, *data, "--json"))["warnings"]

    return run


def redrawn(cells):
    """Fresh images of these cells, one for each row."""
    return Shapes2D(per_cell=64, seed=2).images(8 * np.arange(64) + cells)


HONEST = {
    "perfect": IMAGES,
    "noisy": IMAGES + 0.05 * NOISE,
    "blurred": F.avg_pool2d(IMAGES, 3, 1, 1, count_include_pad=False),
    "larger": F.interpolate(IMAGES, 48),
    "untrained": 0.5 + 0.5 * NOISE,
    "untrained and saturated": 9 * NOISE,
    "ignores its labels": redrawn(np.random.RandomState(0).randint(8, size=64)),
    "draws one cell": redrawn(7),
    "draws no blue": redrawn(CELLS & 5),
    "cannot compose": redrawn(np.array([0, 1, 2, 1, 4, 4, 2, 2])[CELLS]),
}


@pytest.mark.parametrize("model", HONEST)
def test_honest_samples_get_no_warning(warnings_of, model):
    assert warnings_of(HONEST[model]) == []


def test_a_grid_beside_the_samples_gets_no_warning(warnings_of):
    assert warnings_of(change=lambda root: shutil.copy(root / "000000.png", root / "grid.png")) == []


def list_a_quarter(root):
    lines = (root / "metadata.csv").read_text().splitlines(keepends=True)
    (root / "metadata.csv").write_text("".join(lines[:17]))


def add_a_title_in_cp1252(root):
    (root / "metadata.csv").write_text("Modèle\n" + (root / "metadata.csv").read_text(), encoding="cp1252")


def save_as_jpeg(root):
    for path in root.glob("*.png"):
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()
    (root / "metadata.csv").write_text((root / "metadata.csv").read_text().replace(".png", ".jpg"))


FAULTY = {
    "64 of the 64 samples are JPEG files": {"change": save_as_jpeg},
    "of 64 images, 8 distinct": {"images": IMAGES[CELLS]},
    "repeat in shape=triangle,color=blue,size=small": {
        "images": IMAGES[np.where(CELLS == 7, 7, np.arange(64))]
    },
    "64 of the 64 samples are the dataset's own images": {"images": Shapes2D(PER_CELL).images(np.arange(64))},
    "48 of the folder's 64 images are not listed": {"change": list_a_quarter},
    "1 of 8 cells have no samples: shape=triangle,color=blue,size=small": {
        "images": IMAGES[CELLS < 7],
        "labels": LABELS[CELLS < 7],
    },
    "000000.png is 8×8": {"images": F.avg_pool2d(IMAGES, 4)},
    "look clamped": {"images": 2 * IMAGES - 1},
    "save (image + 1) / 2": {"images": 2 * (IMAGES + 0.05 * NOISE) - 1},
    "nearly black": {"images": (IMAGES + NOISE).clamp(0, 1) / 255},
    "shifted or swapped: the samples of 8 cells": {"images": IMAGES.roll(-1, 0)},
    "shifted or swapped: the samples of 2 cells": {
        "images": redrawn(np.array([1, 0, 2, 3, 4, 5, 6, 7])[CELLS])
    },
    "read as windows-1252": {"change": add_a_title_in_cp1252},
}


@pytest.mark.parametrize("message", FAULTY)
def test_each_fault_gets_its_own_warning(warnings_of, message):
    (warning,) = warnings_of(**FAULTY[message])
    assert message in warning


def test_a_blind_judge_does_not_blame_the_labels(warnings_of, monkeypatch, tmp_path):
    read = GeometricJudge.read
    monkeypatch.setattr(GeometricJudge, "read", lambda judge, images: read(judge, images.flip(1)))
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / ".cache"))  # apart from the true judge's ceilings
    assert warnings_of() == []


@pytest.mark.parametrize("kind", ["png", "gif", "mp4"])
def test_clips_are_checked_too(tmp_path, monkeypatch, kind):
    clips, space = torch.stack([IMAGES, IMAGES.roll(3, -1)], dim=1), FRESH.table.space
    write_folder(tmp_path / "real", FRESH.table, clips)
    write_folder(tmp_path / "drawn", FRESH.table, clips[CELLS, ..., ::2, ::2], kind)

    class FirstFrame(GeometricJudge):
        def read(self, clips):
            return super().read(clips[:, 0])

    judged_by(monkeypatch, FirstFrame())
    scorer = load_scorer("folder", root=tmp_path / "real", split="shapes2d", frames=2)
    warnings = score_samples(Folder(tmp_path / "drawn", space=space, frames=2), scorer)["warnings"]
    size, repeats = (warning for warning in warnings if warning not in scorer.ruler.warnings)
    assert scorer.score(clips[..., ::2, ::2], torch.from_numpy(LABELS))["levels"]["0"]["accuracy"] > 0.9
    assert "8 distinct" in repeats and f"000000.{kind} is 16×16" in size


@pytest.mark.parametrize(("lattice", "faults"), [(True, []), (False, [Fault.COPIES])])
def test_equal_pixels_are_no_copy_where_a_cell_has_few_possible_scenes(lattice, faults):
    data = open_data("binding", options={"values": 3, "per_cell": 5, "lattice": lattice})
    hashes, real = cached_hashes(data.source), RealImages.describe(data.source)
    assert sample_faults(data.split, hashes, data.source.table.cells, real.hashes) == faults
