"""Exact values read off images: by a judge that measures them, or by a ridge regression beside a learned one.

The regression reads the judge's frozen features, so the judge keeps its weights, fingerprint and scores.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vislab.datasets.source import Source
from vislab.errors import require
from vislab.io.cache import cached
from vislab.io.digests import fingerprint
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.learned import LearnedJudge, augment
from vislab.metrics.judges.linear import LinearJudge
from vislab.metrics.scores import batch_size, source_batches
from vislab.runtime import full_precision, load_tensors, save_tensors, seeded
from vislab.user_code import code_of

IMAGES = 2048  # at most, shared evenly among the cells
PENALTIES = (1, 10, 100, 1_000, 10_000)  # on standardised features; leave-one-out errors choose among them


@dataclass
class Gauge:
    """What measures a dataset's exact values."""

    description: str
    read_values: Callable[[Tensor], dict[str, Tensor]]

    def measure(self, images: Tensor) -> dict[str, Tensor]:
        """`read_values` for any number of images or clips, a batch at a time."""
        size = batch_size(images.shape[-1], images.shape[1] if images.ndim == 5 else 1)
        parts = [self.read_values(batch.float().cpu()) for batch in images.split(size)]
        values = {label: torch.cat([part[label] for part in parts]) for label in parts[0]}
        require(
            all(column.shape == (len(images),) for column in values.values()),
            "A judge's read_values must give one number of each name for each image.",
        )
        return values


@dataclass
class Regression:
    judge: LearnedJudge | LinearJudge
    labels: list[str]
    weight: Tensor
    """(labels, features)."""
    bias: Tensor

    def read_values(self, images: Tensor) -> dict[str, Tensor]:
        with full_precision(images.device):
            values = self.judge.features(images) @ self.weight.T + self.bias
        return dict(zip(self.labels, values.T, strict=True))


def gauge_for(jury: Jury, item_shape: tuple[int, ...], open_source: Callable[[], Source]) -> Gauge:
    """The first judge that measures values itself. Only a regression needs the dataset."""
    require(not jury.reads_layouts, "A scene has a layout, and no exact values.")
    for name, judge in jury.judges.items():
        if judge.read_values(torch.zeros(1, *item_shape)):
            return Gauge(f"the {name} judge", judge.read_values)
    source = open_source()
    require(any(source.table.exact.values()), "The dataset has no exact values.")
    learned = {
        name: judge for name, judge in jury.judges.items() if isinstance(judge, LearnedJudge | LinearJudge)
    }
    require(learned, "None of this run's judges measures values, or has features to regress them on.")
    name, network = next(iter(learned.items()))
    regression = cached_regression(network, source)
    return Gauge(f"a ridge regression on the {name} judge's features", regression.read_values)


def cached_regression(judge: LearnedJudge | LinearJudge, source: Source) -> Regression:
    """Fitted on the training part of all cells, of which every other image is augmented."""
    table = source.table
    rows = table.some_per_cell("train", max(IMAGES // len(table.space), 4))
    targets = {
        f"{factor}.{name}": values[rows]
        for factor, columns in table.exact.items()
        for name, values in columns.items()
    }
    stacked = np.column_stack(list(targets.values())).astype(np.float64)

    def build(folder: Path) -> None:
        features = []
        with seeded(0):
            for images, _ in source_batches(source, rows, "Fitting the regression"):
                images = images.clone()
                images[::2] = augment(images[::2].flatten(0, -4)).view(images[::2].shape)
                features.append(judge.features(images))
        save_tensors(folder / "ridge.pt", _ridge(torch.cat(features), stacked))

    key = fingerprint(judge.fingerprint, source.fingerprint, stacked.tolist(), *code_of(source))
    stored = load_tensors(cached("regressions", key, build) / "ridge.pt")
    return Regression(judge, list(targets), stored["weight"], stored["bias"])


def _ridge(features: Tensor, targets: np.ndarray) -> dict[str, Tensor]:
    from sklearn.linear_model import RidgeCV

    std, mean = torch.std_mean(features, dim=0, correction=0)
    std = std + 0.1 * std.mean() + 1e-12  # so that a nearly constant feature is not blown up
    model = RidgeCV(PENALTIES, alpha_per_target=True)
    model.fit(((features - mean) / std).double().numpy(), targets)
    weight = torch.from_numpy(model.coef_).float().reshape(-1, len(std)) / std
    return {"weight": weight, "bias": torch.as_tensor(model.intercept_).float() - weight @ mean}
