"""Asked against drawn value: one factor is swept from the same noise, for each setting of the others."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vislab.explain.files import Record, rounded
from vislab.explain.scales import Floats, Scale, quantile
from vislab.metrics.gauge import Gauge
from vislab.runs.exact import Requests
from vislab.runs.run import Run
from vislab.splits import Split

SETTINGS, CLASSES = 6, 10  # of a factor, at most
INTERVALS = 6  # between the first class and the last, unless there are more classes


class Sweep(NamedTuple):
    record: Record
    images: Tensor
    """(settings, points, ...): the first sample of each."""


def direct_sampling(run: Run) -> dict[str, Any]:
    """The changes with which a run asks for just the cell and the values that it is given."""
    if run.sampling.compose:
        return {"compose": None, "guidance": 1}
    return {name: None for name in ("contrast", "overprompt") if getattr(run.sampling, name)}


def spread(items: list[Any], most: int) -> list[Any]:
    """Up to so many of the items, evenly spaced, with the first and the last."""
    positions = np.linspace(0, len(items) - 1, min(len(items), most)).round().astype(int)
    return [items[position] for position in positions]


def _asked_values(scale: Scale, codes: list[int]) -> tuple[Floats, list[int]]:
    """Values (points, numbers) through these classes' means, and the place of each mean among them.

    A single number also goes one step past both ends.
    """
    means = scale.means[codes]
    steps = max(INTERVALS // (len(codes) - 1), 1)
    lines = [np.linspace(start, end, steps, endpoint=False) for start, end in pairwise(means)]
    asked = np.concatenate([*lines, means[-1:]])
    if scale.is_scalar:
        asked = np.pad(asked, ((1, 1), (0, 0)), "reflect", reflect_type="odd")
    return asked, [scale.is_scalar + steps * index for index in range(len(codes))]


def _settings(split: Split, axis: int) -> list[list[int]]:
    """Cells that differ in the other factors, from the best seen to the farthest held out."""
    distance = split.levels.sum(axis, keepdims=True)
    by_distance = np.argsort(distance.ravel(), kind="stable")
    return spread(np.transpose(np.unravel_index(by_distance, distance.shape)).tolist(), SETTINGS)


def sweep_factor(run: Run, gauge: Gauge, scale: Scale, n: int) -> Sweep:
    """n samples at each value and setting."""
    space, factor = run.split.space, scale.factor
    run.exact.require_given(factor)
    axis = space.names.index(factor)
    codes = spread(scale.order(), CLASSES)
    asked, at_means = _asked_values(scale, codes)
    values = torch.full((len(asked), sum(run.generator.conditioner.numbers)), torch.nan)
    values[:, run.exact.columns(factor)] = torch.from_numpy(asked).float()
    curves, first_samples = [], []
    for setting in _settings(run.split, axis):
        requests = Requests(torch.tensor([setting] * len(asked)), values)
        images = torch.cat(list(run.draw_requests(requests, n, run.seed, direct_sampling(run))))
        first_samples.append(images[::n].clone())
        points = scale.points(gauge.measure(images))
        positions = scale.position(points).reshape(len(asked), n).T
        cell = space.cell(setting)
        curves.append(
            {
                "others": {name: value for name, value in cell.items() if name != factor},
                "levels": [run.split.level(cell | {factor: scale.classes[code]}) for code in codes],
                "drawn": rounded([quantile(samples) for samples in points.reshape(len(asked), n, -1)]),
                "position": rounded(quantile(positions)),
                "quartiles": rounded([quantile(positions, 0.25), quantile(positions, 0.75)]),
            }
        )
    record = {
        "factor": factor,
        "samples": n,
        "asked": rounded(asked),
        "position": rounded(scale.position(asked)),
        "classes": [scale.classes[code] for code in codes],
        "at_class_means": at_means,
        "all_settings": len(space) // space.shape[axis],
        "curves": curves,
    }
    return Sweep(record, torch.stack(first_samples))
