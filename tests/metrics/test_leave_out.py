"""The estimate of a judge's accuracy on cells that have no real images."""

import numpy as np
import pytest
import torch

from vislab.datasets.builtin.shapes2d import Shapes2D, coverage, paint
from vislab.datasets.labelled.folder import Folder, write_folder
from vislab.metrics import Judge, Reading, load_scorer
from vislab.metrics.judges import learned
from vislab.metrics.judges.factorwise import FactorwiseJudge, palette, silhouette
from vislab.metrics.judges.leave_out import estimate_accuracy, folds, has_images
from vislab.metrics.judges.shapes.geometric import GeometricJudge
from vislab.metrics.judges.store import cached_judges, load_jury
from vislab.splits import Split
from vislab.studies import add_results
from vislab.studies.report.claims import Claim, judge_claim
from vislab.studies.report.shown_results import ShownResults

CORNER = [0, 1, 2, 4]


def only(cells, per_cell=30):
    """Shapes2D as if the other cells had no images."""
    source, whole = Shapes2D(per_cell), Shapes2D(per_cell)
    rows = np.flatnonzero(np.isin(whole.table.cells, cells))
    source.table = whole.table.take(rows)
    source.images = lambda chosen: whole.images(rows[chosen])
    return source


class Memoriser(Judge):
    """It reads the cells that it trained on, and gets the size of any other wrong."""

    def __init__(self, source):
        self.known = torch.from_numpy(has_images(source.table, "train"))

    def read(self, images):
        classes, well_formed, *_ = GeometricJudge().read(images)
        classes[:, 2] ^= ~self.known[tuple(classes.T)]
        return Reading(classes, well_formed)


def test_it_finds_the_factor_that_a_judge_cannot_read_in_a_new_cell():
    source = only(CORNER)
    assert estimate_accuracy(source, lambda *_: GeometricJudge()) == {"shape": 1, "color": 1, "size": 1}
    assert estimate_accuracy(source, lambda others, _: Memoriser(others)) == {
        "shape": 1,
        "color": 1,
        "size": 0,
    }


@pytest.mark.parametrize("cells", [[0, 7], [0, 3, 5, 6], [0, 1, 7]])
def test_it_cannot_tell_if_factors_only_change_together(cells):
    assert estimate_accuracy(only(cells), None) is None


def test_folds_leave_out_few_cells_and_none_twice():
    present = np.random.default_rng(0).random((6, 5, 4)) < 0.6
    left_out = [cell for fold in folds(present) for cell in fold]
    assert len(left_out) == len(set(left_out)) == 4 * (present.sum() // 6) and present.flat[left_out].all()


def test_each_view_hides_the_other_factors():
    def disc(radius, color):
        covered = coverage(torch.tensor([False]), torch.tensor([[0.5, 0.5]]), torch.tensor([radius]), 32)
        return paint(covered, torch.tensor([color]))

    red, blue, small_red = disc(0.3, [0.9, 0.1, 0.1]), disc(0.3, [0.1, 0.1, 0.9]), disc(0.15, [0.9, 0.1, 0.1])
    torch.testing.assert_close(silhouette(red), silhouette(blue))
    assert (silhouette(red) - silhouette(small_red)).abs().max() == 1
    assert (
        (palette(red) - palette(small_red)).abs().sum()
        < 0.2
        < 1.8
        < (palette(red) - palette(blue)).abs().sum()
    )


def test_the_stored_judge_reads_a_colour_in_a_shape_that_never_had_it(tmp_path):
    source, whole = only(CORNER), Shapes2D(8, seed=1)
    write_folder(tmp_path, source.table, source.images(np.arange(len(source.table.ids))))
    jury = load_jury(cached_judges(Folder(tmp_path, space=whole.table.space), steps=100))
    classes = jury.judges["learned"].read(whole.images(np.arange(64))).classes.numpy()
    has_object = classes[:, 1] >= 0
    assert has_object.mean() > 0.8 and (classes == whole.table.labels)[has_object, 1].all()


@pytest.mark.parametrize(
    ("cells", "outcome"),
    [(list(range(7)), "agrees"), *((few, "inconclusive (unchecked judge)") for few in (CORNER, [0, 7]))],
    ids=["one cell is missing", "a value is in one cell", "two cells"],
)
def test_a_perfect_sampler_wins_only_if_the_estimate_is_good(tmp_path, monkeypatch, cells, outcome):
    """The geometric judge stands in for the learned ones, which a benchmark measures."""
    monkeypatch.setattr("vislab.studies.outside.write_report", lambda *_: None)
    stand_in = type("StandIn", (GeometricJudge,), {"arguments": None, "state_dict": lambda _: None})
    monkeypatch.setattr("vislab.metrics.judges.store._train_learned", lambda *_: stand_in())
    monkeypatch.setattr(
        "vislab.metrics.judges.store._built_in_judges", lambda _: {"geometric": GeometricJudge()}
    )
    source, whole = only(cells, per_cell=31), Shapes2D(1).table.space
    write_folder(tmp_path / "data", source.table, source.images(np.arange(len(source.table.ids))))
    split = Split(whole, np.isin(range(8), cells))
    scorer = load_scorer("folder", root=tmp_path / "data", split=split)

    rows = np.arange(64)
    nearest = np.array([min(cells, key=lambda seen: (seen ^ cell).bit_count()) for cell in range(8)])
    for seed in range(3):
        for arm, shown in (("perfect", rows % 8), ("memoriser", nearest[rows % 8])):
            fresh = Shapes2D(64, seed=seed + 1)
            scores = scorer.score(fresh.images(8 * rows + shown), torch.from_numpy(fresh.table.labels[rows]))
            add_results(tmp_path / "study", scores, arm=arm, seed=seed)
    shown = ShownResults(tmp_path / "study", None, {})
    assert judge_claim(shown.seeds, Claim("perfect", ">", "memoriser"), 1).worded() == outcome
    assert scores["levels"]["1"].get("estimated_accuracy") == (1 if outcome == "agrees" else None)


def test_both_networks_are_on_their_device_before_a_checkpoint_is_read(monkeypatch, tmp_path):
    judge, moved = FactorwiseJudge([2, 2, 2], 32), []

    def resume(*_):
        assert judge.body in moved and judge.by_silhouette.body in moved
        raise InterruptedError

    monkeypatch.setattr(learned, "to_best_device", moved.append)
    monkeypatch.setattr(learned, "_resume", resume)
    with pytest.raises(InterruptedError):
        learned.train_judge(only(CORNER, 5), 1, lambda: judge, checkpoint=tmp_path)
