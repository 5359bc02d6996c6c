"""Each cell's path over training, from the samples that the run's evaluations kept."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from vislab.errors import require
from vislab.explain.files import Record, rounded
from vislab.explain.scales import Scale, quantile
from vislab.metrics.gauge import Gauge
from vislab.runs.run import Run
from vislab.runs.snapshots import read_snapshot
from vislab.runs.store.folder import RunFolder


class Paths(NamedTuple):
    record: Record
    images: list[list[Tensor]]
    """By cell and then by step, the samples."""


def trace_paths(run: Run, folder: RunFolder, gauge: Gauge | None, scales: Sequence[Scale]) -> Paths:
    evaluations = [step for step in folder.measured_steps() if step <= (run.step or 0)]
    steps = [step for step in folder.snapshot_steps() if step in evaluations]
    require(
        steps,
        "This run kept no samples of its evaluations. Those that an earlier vislab or a Trainer of your own "
        "trained have none, and nor has an export.",
    )
    snapshots = [read_snapshot(folder.snapshot(step)) for step in steps]
    shared = set.intersection(*(set(cells.tolist()) for _, cells in snapshots))
    require(shared, "The samples that this run kept have no cell in common.")
    numbers = sorted(shared, key=lambda number: (run.split.levels.ravel()[number], number))
    measured = [gauge.measure(images) for images, _ in snapshots] if gauge and scales else []
    records = []
    for number in numbers:
        cell = run.split.space.cell_at(number)
        record: Record = {"factors": cell, "level": run.split.level(cell), "drawn": {}, "position": {}}
        for scale in scales:
            by_step = [
                scale.points(values)[(cells == number).numpy()]
                for values, (_, cells) in zip(measured, snapshots, strict=True)
            ]
            record["drawn"][scale.factor] = rounded([quantile(points) for points in by_step])
            positions = [quantile(scale.position(points))[0] for points in by_step]
            record["position"][scale.factor] = rounded(positions)
        records.append(record)
    images = [[images[cells == number] for images, cells in snapshots] for number in numbers]
    return Paths({"steps": steps, "evaluations": len(evaluations), "cells": records}, images)
