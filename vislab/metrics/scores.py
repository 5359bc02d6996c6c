"""From a judge's readings to accuracies per cell and level."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from vislab.datasets.registry import Data
from vislab.datasets.scenes import SceneFormat
from vislab.datasets.source import Rows, Source
from vislab.errors import require
from vislab.io.cache import cached
from vislab.io.digests import fingerprint
from vislab.io.json_files import read_json, write_json
from vislab.metrics.judges.base import Judge
from vislab.progress import slices
from vislab.runtime import CPU, batch_scale, best_device
from vislab.splits import Split
from vislab.splits.space import CellLike

CORE = ("accuracy", "well_formed_accuracy")
PIXEL_PROBE = "pixel_probe_accuracy"
"""The score of Farid et al.: the product over factors of the pixel probe's accuracy on each."""
ESTIMATED = "estimated_accuracy"
"""What stands in for `real_accuracy` in a held-out cell that has no test image."""
CEILING_IMAGES = 512  # a cell, at most
Batch = tuple[Tensor, Tensor]
"""Images, and the number of the cell that each is meant to show."""
Judged = tuple[Tensor, ...]
"""A `Batch`. Scenes also come with the layout that each is meant to have."""


class Score(TypedDict):
    cell: str
    level: int
    metric: str
    value: float
    n: int


def cell_score(split: Split, cell: CellLike, metric: str, value: float, n: int) -> Score:
    return Score(cell=split.space.format(cell), level=split.level(cell), metric=metric, value=value, n=n)


def classes_of(cells: Tensor, split: Split) -> Tensor:
    """Cell numbers (n,) to the position of each factor's value (n, factors)."""
    return torch.stack(torch.unravel_index(cells, split.space.shape), dim=1)


class Jury:
    """A dataset's judges by name. The first gives the headline figures, and the others stand beside it."""

    def __init__(self, judges: Mapping[str, Judge], estimate: Mapping[str, float] | None = None) -> None:
        """`estimate` is the first judge's accuracy for each factor, one factor away from the cells it saw."""
        self.judges, self.estimate = dict(judges), estimate
        self.main = next(iter(judges.values()))
        self.pixel_probe = judges.get("pixel_probe")
        self.by_prefix = {
            "" if judge is self.main else f"{name}_": judge
            for name, judge in judges.items()
            if name != "pixel_probe"
        }

    @property
    def reads_layouts(self) -> bool:
        """Whether the dataset is of scenes."""
        return "detector" in self.judges

    @property
    def scenes(self) -> SceneFormat | None:
        """How the layouts are held, if the dataset is of scenes."""
        return getattr(self.judges.get("detector"), "scenes", None)

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: judge.fingerprint for name, judge in self.judges.items()}

    def metrics(self, split: Split) -> list[str]:
        overall = [prefix + name for prefix in self.by_prefix for name in CORE]
        by_factor = ["accuracy", PIXEL_PROBE] if self.pixel_probe else ["accuracy"]
        return overall + [f"{name}.{factor}" for name in by_factor for factor in split.space.names]

    def tally(self, split: Split, batches: Iterable[Judged]) -> Tensor:
        """(cells, 1 + metrics): images judged, then the hits of each metric. Tallies can be added."""
        counts = torch.zeros(len(split.space), 1 + len(self.metrics(split)), dtype=torch.int64)
        for images, cells, *layouts in batches:
            wanted = classes_of(cells, split)
            readings = [judge.read(images.cpu()) for judge in self.by_prefix.values()]
            hits = [torch.ones_like(cells)]
            for judge, reading in zip(self.by_prefix.values(), readings, strict=True):
                require(
                    reading.classes.shape == wanted.shape and reading.well_formed.shape == cells.shape,
                    f"A judge must give classes of shape {tuple(wanted.shape)}, and well_formed of shape "
                    f"{tuple(cells.shape)}.",
                )
                right = (reading.classes == wanted).all(1)
                if reading.layout is not None:
                    right &= judge.same_layout(reading.layout, layouts[0])
                hits += [right, right & reading.well_formed]
            hits.append(readings[0].classes == wanted)
            if self.pixel_probe:
                hits.append(self.pixel_probe.read(images.cpu()).classes == wanted)
            counts.index_add_(0, cells, torch.column_stack(hits))
        return counts

    def scores(self, split: Split, tally: Tensor) -> list[Score]:
        scores = []
        for cell, (n, *hits) in zip(split.cells(), tally.tolist(), strict=True):
            if not n:
                continue
            rates = {metric: hit / n for metric, hit in zip(self.metrics(split), hits, strict=True)}
            if self.pixel_probe:
                rates[PIXEL_PROBE] = math.prod(
                    rates.pop(f"{PIXEL_PROBE}.{name}") for name in split.space.names
                )
            scores += [cell_score(split, cell, metric, rate, n) for metric, rate in rates.items()]
        return scores

    def ceiling(self, name: str, split: Split, batches: Iterable[Judged]) -> list[Score]:
        """The scores of real, reconstructed or untrained images, as metrics that start with `name`."""
        scores = self.scores(split, self.tally(split, batches))
        return [{**score, "metric": f"{name}_{score['metric']}"} for score in scores]


def batch_size(image_size: int, frames: int = 1, *, device: torch.device = CPU) -> int:
    """How many images or clips to handle at once outside training."""
    return max(1, batch_scale(device) * 2**17 // (frames * image_size**2))


def source_batches(source: Source, rows: Rows, label: str) -> Iterator[Batch]:
    size = batch_size(source.image_size, source.frames, device=best_device())
    for batch in slices(len(rows), size, label):
        yield source.images(rows[batch]), torch.from_numpy(source.table.cells[rows[batch]])


def judged_batches(source: Source, rows: Rows, label: str) -> Iterable[Judged]:
    batches = source_batches(source, rows, label)
    if source.layouts is None:
        return batches
    layouts = source.layouts[rows].split(batch_size(source.image_size, source.frames, device=best_device()))
    return ((*batch, batch_layouts) for batch, batch_layouts in zip(batches, layouts, strict=True))


def real_ceiling(jury: Jury, data: Data) -> list[Score]:
    """How the judges score real images that nothing trained on. It is computed once."""
    rows = data.source.table.some_per_cell("test", CEILING_IMAGES)

    def build(folder: Path) -> None:
        batches = judged_batches(data.source, rows, "Judging real images")
        write_json(folder / "real.json", jury.ceiling("real", data.split, batches))

    key = fingerprint(jury.fingerprints, data.source.fingerprint, data.split.fingerprint, rows.tolist())
    return read_json(cached("ceilings", key, build) / "real.json") + estimated_ceiling(jury, data)


def estimated_ceiling(jury: Jury, data: Data) -> list[Score]:
    """For the held-out cells without test images. Each level is taken to cost as much as the first."""
    if jury.estimate is None:
        return []
    split, scores = data.split, []
    for number in np.flatnonzero((data.counts("test") == 0) & (split.levels.ravel() > 0)):
        cell = split.space.cell_at(int(number))
        rates = {f"{ESTIMATED}.{name}": rate ** split.level(cell) for name, rate in jury.estimate.items()}
        rates[ESTIMATED] = math.prod(rates.values())
        scores += [cell_score(split, cell, metric, rate, 0) for metric, rate in rates.items()]
    return scores


def summarise(split: Split, scores: Iterable[Score]) -> dict[str, Any]:
    """What `vislab evaluate --json` prints. A level's value is the mean over its cells."""
    cells: dict[str, dict[str, Any]] = {}
    levels: dict[int, dict[str, list[float]]] = {}
    for score in scores:
        factors = split.space.cell(split.space.codes(score["cell"]))
        entry = cells.setdefault(score["cell"], {"factors": factors, "level": score["level"], "n": 0})
        entry[score["metric"]] = score["value"]
        if score["metric"] == "accuracy":
            entry["n"] = score["n"]
        levels.setdefault(score["level"], {}).setdefault(score["metric"], []).append(score["value"])
    return {
        "levels": {str(level): _means(levels[level]) for level in sorted(levels)},
        "cells": list(cells.values()),
    }


def _means(values: Mapping[str, list[float]]) -> dict[str, float]:
    return {metric: sum(cell_values) / len(cell_values) for metric, cell_values in values.items()}
