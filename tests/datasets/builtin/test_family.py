"""The Shapes2D family, and its two frozen judges."""

import pytest
import torch

from vislab.datasets.builtin.shapes2d import MEMBERS, SHAPES, shape_coverage
from vislab.datasets.registry import open_data
from vislab.metrics.judges.base import Judge, Reading
from vislab.metrics.judges.corruptions import CORRUPTIONS, partners
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.shapes.geometric import GeometricJudge
from vislab.metrics.judges.shapes.pixel_probe import train_pixel_probe
from vislab.metrics.scores import PIXEL_PROBE, classes_of
from vislab.runtime import seeded
from vislab.splits import load_split


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_has_the_area_and_outline_that_the_judge_assumes(name):
    covered = shape_coverage(name, torch.full((1, 2), 0.5), torch.tensor([0.4]), 512)[0]
    edge = torch.stack(torch.gradient(covered)).norm(dim=0).sum() / 512
    assert covered.mean() == pytest.approx(SHAPES[name].area * 0.4**2, rel=0.01)
    assert edge == pytest.approx(SHAPES[name].outline * 0.4, rel=0.03)


@pytest.mark.parametrize("member", MEMBERS)
def test_the_geometric_judge_reads_real_images_and_passes_no_corruption(member):
    data, judge = open_data(member, options={"per_cell": 25}), GeometricJudge(member=member)
    table = data.source.table
    images = data.source.images(data.rows())
    reading = judge.read(images)
    assert reading.classes.tolist() == table.labels.tolist()
    assert reading.well_formed.all()
    assert data.split.level(table.space.cell([1, 1, 1])) == 2
    with seeded(0):
        others = images[partners(torch.from_numpy(table.cells))]
        passed = {
            name: judge.read(corrupt(images, others)).well_formed.float().mean().item()
            for name, corrupt in CORRUPTIONS.items()
        }
    assert passed == pytest.approx(dict.fromkeys(CORRUPTIONS, 0), abs=0.1)


def test_members_share_neither_data_nor_judge():
    assert len({kind(per_cell=1).fingerprint for kind in MEMBERS.values()}) == len(MEMBERS)
    assert len({GeometricJudge(member=member).fingerprint for member in MEMBERS}) == len(MEMBERS)


def test_the_pixel_probe_reads_test_images_that_it_never_saw():
    source, read = MEMBERS["shapes2d"](per_cell=150), set()
    images, test = source.images, source.table.rows("test")
    source.images = lambda rows: read.update(rows) or images(rows)
    classes = train_pixel_probe(source).read(images(test)).classes.numpy()
    assert not read & set(test)
    assert (classes == source.table.labels[test]).mean(0).min() > 0.9


def test_the_authors_score_multiplies_the_factors_accuracies():
    """Shape and colour are each right in half of the images, and never in the same one."""

    class Planted(Judge):
        fingerprint = "planted"

        def read(self, images):
            return Reading(torch.tensor([[0, 1, 0], [1, 0, 0]]), torch.ones(2, dtype=torch.bool))

    split, cells = load_split("shapes2d"), torch.zeros(2, dtype=torch.long)
    assert not classes_of(cells, split).any()
    jury = Jury({"geometric": Planted(), "pixel_probe": Planted()})
    scores = jury.scores(split, jury.tally(split, [(torch.zeros(2, 3, 4, 4), cells)]))
    by_metric = {score["metric"]: score["value"] for score in scores}
    assert (by_metric["accuracy"], by_metric[PIXEL_PROBE]) == (0, 0.25)
