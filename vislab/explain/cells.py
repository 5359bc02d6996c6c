"""Which factor fails in each cell, and which cell is drawn in its place."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from vislab.explain.files import Record, rounded
from vislab.metrics.scores import classes_of
from vislab.runs.run import Run

PASSES = 0.8  # a cell or a factor with a lower accuracy fails
SUBSTITUTES = 3  # listed for a cell


class Readings(NamedTuple):
    """What the run's main judge reads in n samples of every cell."""

    asked: NDArray[np.int64]
    """(cells, 1, factors)."""
    drawn: NDArray[np.int64]
    """(cells, n, factors), with -1 where no value can be read."""
    well_formed: NDArray[np.bool_]
    """(cells, n)."""
    layout_right: NDArray[np.bool_] | None
    """(cells, n), for scenes with layouts."""
    errors: dict[str, NDArray[np.bool_]] | None = None
    """(cells, n) for each kind of error, if the judge tells any apart."""

    @property
    def right(self) -> NDArray[np.bool_]:
        classes_right = (self.drawn == self.asked).all(2)
        return classes_right if self.layout_right is None else classes_right & self.layout_right


def read_cells(run: Run, n: int) -> Readings:
    """The samples are the first n of the run's final evaluation."""
    judge = run.jury.main
    drawn, well_formed, layout_right, errors = [], [], [], []
    for images, asked_cells, *layouts in run.draw_with_targets(run.all_numbers(n), n, run.seed):
        reading = judge.read(images)
        errors.append(judge.errors(reading, classes_of(asked_cells, run.split)))
        drawn.append(reading.classes)
        well_formed.append(reading.well_formed)
        if reading.layout is not None:
            layout_right.append(judge.same_layout(reading.layout, layouts[0]))
    cells = len(run.split.space)
    return Readings(
        classes_of(torch.arange(cells), run.split)[:, None].numpy(),
        torch.cat(drawn).unflatten(0, (cells, n)).numpy(),
        torch.cat(well_formed).view(cells, n).numpy(),
        torch.cat(layout_right).view(cells, n).numpy() if layout_right else None,
        dict(zip(judge.error_kinds, torch.cat(errors).T.unflatten(1, (cells, n)).numpy(), strict=True)),
    )


def ceilings(run: Run, metric: str) -> dict[str, float]:
    """By cell, the judge's score on the tokenizer's reconstructions of real images."""
    name = f"reconstruction_{metric}"
    return {score["cell"]: score["value"] for score in run.evaluator.ceilings if score["metric"] == name}


def describe_cells(run: Run, readings: Readings) -> list[Record]:
    split, space = run.split, run.split.space
    accuracy, ceiling = readings.right.mean(1), ceilings(run, "accuracy")
    factor_accuracy = (readings.drawn == readings.asked).mean(1)
    records = []
    for number, cell in enumerate(split.cells()):
        by_factor = dict(zip(space.names, rounded(factor_accuracy[number]), strict=True))
        if readings.layout_right is not None:
            by_factor["layout"] = rounded(readings.layout_right[number].mean())
        fails = bool(accuracy[number] < PASSES)
        records.append(
            {
                "factors": cell,
                "level": split.level(cell),
                "accuracy": rounded(accuracy[number]),
                "well_formed": rounded(readings.well_formed[number].mean()),
                "ceiling": ceiling.get(space.format(cell)),
                "by_factor": by_factor,
                "failing_factor": min(by_factor, key=by_factor.__getitem__) if fails else None,
                "drawn_instead": _substitutes(run, readings.asked[number, 0], readings.drawn[number]),
                "errors": _error_shares(readings, number),
            }
        )
    return records


def _error_shares(readings: Readings, cells: int | NDArray[np.bool_]) -> dict[str, float]:
    """The kinds of error in these cells, the most common first, with their shares of all samples."""
    counts = Counter({kind: int(marks[cells].sum()) for kind, marks in (readings.errors or {}).items()})
    return {
        kind: rounded(count / readings.right[cells].size) for kind, count in counts.most_common() if count
    }


def _substitutes(run: Run, asked: NDArray[np.int64], drawn: NDArray[np.int64]) -> list[Record]:
    """The most common wrong readings, and their shares of all samples. `factors` is None for unreadable."""
    wrong = drawn[(drawn != asked).any(1)].tolist()
    counts = Counter(tuple(codes) if min(codes) >= 0 else None for codes in wrong)
    return [
        {
            "factors": codes and run.split.space.cell(codes),
            "level": codes and int(run.split.levels[codes]),
            "share": rounded(count / len(drawn)),
        }
        for codes, count in counts.most_common(SUBSTITUTES)
    ]


def summarise_cells(run: Run, readings: Readings) -> Record:
    """Accuracy on seen and held-out cells, and what the wrong samples of the latter show."""
    held_out = run.split.levels.ravel() > 0
    is_wrong = held_out[:, None] & ~readings.right
    wrong = readings.drawn[is_wrong]
    readable = wrong[(wrong >= 0).all(1)]
    fallbacks = int((run.split.levels[tuple(readable.T)] == 0).sum())
    return {
        "seen": rounded(readings.right[~held_out].mean()),
        "held_out": rounded(readings.right[held_out].mean()) if held_out.any() else None,
        "wrong_as_seen": rounded(fallbacks / len(wrong)) if len(wrong) else None,
        "wrong_well_formed": rounded(readings.well_formed[is_wrong].mean()) if len(wrong) else None,
        "seen_errors": _error_shares(readings, ~held_out),
        "held_out_errors": _error_shares(readings, held_out),
    }
