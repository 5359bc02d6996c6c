"""Scores of cells, their means by level, and the batches in which images are judged."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, islice
from typing import Any, TypedDict

import torch
from torch import Tensor

from vislab.datasets.images import read_whole_image
from vislab.datasets.labelled.folder import Folder
from vislab.datasets.source import Rows, Source
from vislab.progress import slices
from vislab.runtime import CPU, batch_scale, best_device
from vislab.splits import Split
from vislab.splits.space import CellLike

CORE = ("accuracy", "well_formed_accuracy")
PIXEL_PROBE = "pixel_probe_accuracy"
"""The score of Farid et al.: the product over factors of the pixel probe's accuracy on each."""
RETRIEVAL = "retrieval_accuracy"
NEW_WORDING = "new_wording_accuracy"
"""The accuracy of a captioned run that is asked in wordings which it never trained on."""
ESTIMATED = "estimated_accuracy"
"""What stands in for `real_accuracy` in a held-out cell that has no test image."""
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


def batch_size(image_size: int, frames: int = 1, *, device: torch.device = CPU) -> int:
    """How many images or clips to handle at once outside training."""
    return max(1, batch_scale(device) * 2**17 // (frames * image_size**2))


def source_batches(source: Source, rows: Rows, label: str) -> Iterator[Batch]:
    size = batch_size(source.image_size, source.frames, device=best_device())
    for batch in slices(len(rows), size, label):
        yield source.images(rows[batch]), torch.from_numpy(source.table.cells[rows[batch]])


def full_size_batches(source: Source, rows: Rows, label: str) -> Iterator[Batch]:
    """A folder's images as their files have them, in batches of one size. Other datasets have one size."""
    if not isinstance(source, Folder):
        yield from source_batches(source, rows, label)
        return
    wanted, table, scale = set(rows.tolist()), source.table, 255 if source.is_mask else 1
    items = (
        (scale * read_whole_image(file, str(source.root / table.ids[row])), table.cells[row])
        for row, file in source.files(label)
        if row in wanted
    )
    for shape, alike in groupby(items, key=lambda item: item[0].shape):
        size = batch_size(max(*shape, 128), device=best_device())
        while batch := list(islice(alike, size)):
            yield torch.stack([image for image, _ in batch]), torch.tensor([cell for _, cell in batch])


def judged_batches(source: Source, rows: Rows, label: str) -> Iterable[Judged]:
    batches = source_batches(source, rows, label)
    if source.layouts is None:
        return batches
    layouts = source.layouts[rows].split(batch_size(source.image_size, source.frames, device=best_device()))
    return ((*batch, batch_layouts) for batch, batch_layouts in zip(batches, layouts, strict=True))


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
