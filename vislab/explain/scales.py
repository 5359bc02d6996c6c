"""One axis for each factor's exact values, and how well they can be measured."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from vislab.datasets.registry import Data
from vislab.errors import require
from vislab.explain.files import Record, rounded
from vislab.metrics.gauge import Gauge
from vislab.metrics.scores import source_batches
from vislab.runs.run import Run

Floats = NDArray[np.float64]
TEST_IMAGES = 128
LEAST_R2 = 0.8  # a measurement that explains less of the variance is not used


@dataclass
class Scale:
    """A single number is its own axis. Several, such as RGB, are projected on a path through the classes.

    On that path, position i is the mean of class i.
    """

    factor: str
    labels: list[str]
    """Of its numbers, such as `size.radius`."""
    classes: list[str]
    training: list[Floats]
    """For each class, the values (images, numbers) that the generator trained on."""
    r2: float = 1.0
    rmse: float = 0.0
    """Of the measurement, on the tokenizer's reconstructions of test images."""

    def __post_init__(self) -> None:
        self.means = np.stack([values.mean(0) for values in self.training])
        self.span = float(np.linalg.norm(self.means[:, None] - self.means, axis=2).max())

    @property
    def is_scalar(self) -> bool:
        return len(self.labels) == 1

    def order(self) -> list[int]:
        """The classes along the axis."""
        return np.argsort(self.means[:, 0]).tolist() if self.is_scalar else list(range(len(self.classes)))

    def points(self, measured: Mapping[str, Tensor]) -> Floats:
        """This factor's numbers (n, numbers) among all that were measured."""
        return torch.column_stack([measured[label] for label in self.labels]).double().numpy()

    def position(self, points: Floats) -> Floats:
        """From values (n, numbers) to the axis (n,). The path goes on straight past both of its ends."""
        if self.is_scalar:
            return points[:, 0]
        starts, directions = self.means[:-1], np.diff(self.means, axis=0)
        offsets = points[:, None] - starts
        along = (offsets * directions).sum(2) / np.square(directions).sum(1).clip(1e-12)
        along[:, 1:] = along[:, 1:].clip(min=0)
        along[:, :-1] = along[:, :-1].clip(max=1)
        segment = np.linalg.norm(offsets - along[..., None] * directions, axis=2).argmin(1)
        return segment + along[np.arange(len(points)), segment]

    def describe(self) -> Record:
        positions = self.position(self.means)
        classes = [
            {
                "name": name,
                "mean": rounded(self.means[code]),
                "position": rounded(positions[code]),
                "range": rounded(np.percentile(self.position(self.training[code]), [1, 99])),
            }
            for code, name in enumerate(self.classes)
        ]
        return {"labels": self.labels, "classes": classes, "r2": rounded(self.r2), "rmse": rounded(self.rmse)}


def quantile(values: Floats, share: float = 0.5) -> Floats:
    """Over the first axis of (samples, columns), without the samples in which nothing was measured."""
    return pd.DataFrame(values).quantile(share).to_numpy()


def measure_reconstructions(
    run: Run, data: Data, gauge: Gauge
) -> tuple[NDArray[np.int64], dict[str, Tensor]]:
    """Some test rows of every cell, and what the gauge measures in their reconstructions."""
    rows = data.source.table.some_per_cell("test", max(TEST_IMAGES // len(run.split.space), 1))
    batches = source_batches(data.source, rows, "Checking the measurements")
    return rows, gauge.measure(torch.cat([run.tokenizer.reconstruct(images).cpu() for images, _ in batches]))


def scale_of(factor: str, data: Data, test_rows: NDArray[np.int64], measured: Mapping[str, Tensor]) -> Scale:
    """Refuses a factor whose values are missing, constant or badly measured."""
    table = data.source.table
    columns = table.exact.get(factor, {})
    labels = [f"{factor}.{name}" for name in columns]
    require(labels, "The dataset has no exact values for it.")
    require(set(labels) <= set(measured), "The judge does not measure it.")
    values = np.column_stack(list(columns.values())).astype(np.float64)
    rows = data.rows("train", [0])
    codes = table.labels[rows, table.space.names.index(factor)]
    classes = table.space.factors[factor]
    require(len(np.unique(codes)) == len(classes), "One of its classes has no training image.")
    scale = Scale(factor, labels, classes, [values[rows[codes == code]] for code in range(len(classes))])
    truth = values[test_rows]
    variance = truth.var(0).sum()
    require(scale.span > 0 and variance > 0, "Its classes do not differ in their exact values.")
    points = scale.points(measured)
    guesses = np.where(np.isnan(points), truth.mean(0), points)
    squared_error = np.square(guesses - truth).sum(1).mean()
    scale.r2, scale.rmse = 1 - squared_error / variance, squared_error**0.5
    require(
        scale.r2 >= LEAST_R2,
        f"It is measured too poorly in reconstructions (R² {scale.r2:.2f}, below {LEAST_R2}).",
    )
    return scale
