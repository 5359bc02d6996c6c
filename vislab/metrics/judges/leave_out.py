"""How well a judge reads cells without real images, estimated by leaving other cells out of its training.

A cell that was left out tests a factor only if the remaining cells could teach it: some have the cell's
value, and two differ in that factor alone. So a value that only one cell has is never tested, and a cell
that needs such a value gets no estimate.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.source import Source, Table
from vislab.metrics.judges.base import Judge
from vislab.metrics.scores import source_batches
from vislab.splits.table import PARTS

FOLDS = 4  # further judges that are trained
LEFT_OUT = 1 / 6  # the most that one fold leaves out, as a share of the cells with images
IMAGES = 128  # that are read of each cell that was left out
Mask = NDArray[np.bool_]


def has_images(table: Table, part: str) -> Mask:
    """For each cell, in the shape of the space."""
    cells = table.cells[table.parts == PARTS.index(part)]
    return (np.bincount(cells, minlength=len(table.space)) > 0).reshape(table.space.shape)


def tested_factors(remaining: Mask, cell: int) -> list[int]:
    """The axes of the factors that a judge of the `remaining` cells should be able to read in this one."""
    tested = []
    for axis, code in enumerate(np.unravel_index(cell, remaining.shape)):
        knows_value = remaining.take(code, axis).any()
        varies_alone = (remaining.sum(axis) > 1).any()
        if knows_value and varies_alone:
            tested.append(axis)
    return tested


def estimated_cells(table: Table) -> list[int]:
    """The cells without test images, if each of their values is in two cells, so that one can be left out."""
    present = has_images(table, "train")
    needs_estimate = ~has_images(table, "test")
    for axis in range(present.ndim):
        other_axes = tuple(other for other in range(present.ndim) if other != axis)
        needs_estimate &= present.sum(other_axes, keepdims=True) > 1
    return np.flatnonzero(needs_estimate).tolist()


def without(present: Mask, cells: Sequence[int]) -> Mask:
    remaining = present.copy()
    remaining.flat[cells] = False
    return remaining


def folds(present: Mask) -> list[list[int]]:
    """The cells that each fold leaves out. Those that test the most factors come first."""
    cells = np.random.RandomState(0).permutation(np.flatnonzero(present)).tolist()
    tests = {cell: len(tested_factors(without(present, [cell]), cell)) for cell in cells}
    useful = sorted(filter(tests.get, cells), key=tests.__getitem__, reverse=True)
    per_fold = max(int(LEFT_OUT * len(cells)), 1)
    return [useful[fold::FOLDS][:per_fold] for fold in range(min(FOLDS, len(useful)))]


def estimate_accuracy(source: Source, train: Callable[[Source, int], Judge]) -> dict[str, float] | None:
    """By factor, the accuracy on cells that a judge never saw, or None if some factor cannot be tested.

    `train` gives the judge of a source, and is told the fold's number.
    """
    table = source.table
    present = has_images(table, "train")
    plans = [{cell: tested_factors(without(present, fold), cell) for cell in fold} for fold in folds(present)]
    tested = {axis for plan in plans for axes in plan.values() for axis in axes}
    if any(size > 1 and axis not in tested for axis, size in enumerate(table.space.shape)):
        return None

    accuracies: list[list[float]] = [[] for _ in table.space.names]
    for number, plan in enumerate(plans):
        others = copy.copy(source)
        parts = np.where(np.isin(table.cells, list(plan)), PARTS.index("valid"), table.parts)
        others.table = replace(table, partition=parts)
        judge = train(others, number)
        for cell, axes in plan.items():
            rows = table.shuffled[table.cells[table.shuffled] == cell][:IMAGES]
            batches = source_batches(source, rows, "Testing the judge")
            read = np.concatenate([judge.read(images).classes for images, _ in batches])
            for axis in axes:
                accuracies[axis].append(float((read[:, axis] == table.labels[rows, axis]).mean()))
    return {
        name: float(np.mean(rates or 1)) for name, rates in zip(table.space.names, accuracies, strict=True)
    }
