"""A linear map from an encoder's features to a space in which images differ by their factors alone.

In the features themselves, the nearest image mostly shares the query's background, pose or face.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.datasets.source import Source
from vislab.io.cache import cached
from vislab.io.digests import fingerprint
from vislab.metrics.features.encoders import Encoder
from vislab.metrics.judges.garbage import garbage, rough
from vislab.metrics.judges.learned import augment
from vislab.progress import slices
from vislab.runtime import CPU, full_precision, load_tensors, save_tensors, seeded

FRAMES = 4096  # of real images or clips to fit on, shared evenly among the cells
BATCH = 64
SPOILT = 6  # of each batch are also softened, and as many roughened
PENALTY = 1.0  # of the ridge regression, for each standardised feature
SHRINKAGE = 0.01  # of the mean variance, added to each variance before whitening


class Projection(NamedTuple):
    weight: Tensor
    """(features, values of all factors + 1)."""
    bias: Tensor
    decoys: Tensor
    """Projected images that show no object. A query that is nearest to one retrieves no cell."""

    def __call__(self, features: Tensor) -> Tensor:
        with full_precision(CPU):
            return features @ self.weight + self.bias


def cached_projection(encoder: Encoder, source: Source) -> Projection:
    """Fit on the training part of all cells, once. The split plays no role."""

    def build(folder: Path) -> None:
        with seeded(0):
            projection = fit_projection(*_examples(encoder, source))
        save_tensors(folder / "projection.pt", {"projection": list(projection)})

    key = fingerprint(encoder.fingerprint, source.fingerprint, source.table.rows("train").tolist())
    return Projection(*load_tensors(cached("projections", key, build) / "projection.pt")["projection"])


def _examples(encoder: Encoder, source: Source) -> tuple[Tensor, Tensor, Tensor]:
    """Return the features and labels of real and slightly spoilt images, and the features of garbage."""
    table, count = source.table, FRAMES // source.frames
    rows = table.some_per_cell("train", max(count // len(table.space), 1))
    rows = rows[torch.randperm(len(rows))[:count].numpy()]
    objects, labels, no_objects = [], [], []
    for batch in slices(len(rows), BATCH, "Learning the projection for retrieval"):
        images, classes = source.images(rows[batch]), torch.from_numpy(table.labels[rows[batch]])
        softened = _by_frame(augment, images[:SPOILT])
        roughened = _by_frame(rough, images[-SPOILT:])
        objects.append(torch.cat(encoder(torch.cat([images, softened, roughened])), dim=1))
        labels += [classes, classes[:SPOILT], classes[-SPOILT:]]
        no_objects.append(torch.cat(encoder(_by_frame(lambda frames: garbage(frames, 1), images)), dim=1))
    return torch.cat(objects), torch.cat(labels), torch.cat(no_objects)


def _by_frame(change: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    if images.ndim == 4:
        return change(images)
    return torch.stack([change(frames) for frames in images.unbind(1)], dim=1)


def fit_projection(objects: Tensor, labels: Tensor, no_objects: Tensor) -> Projection:
    """Regress the one-hot `labels` (n, factors) on the features `objects`, and whiten the errors.

    This is a penalised linear discriminant analysis (Hastie, Buja and Tibshirani, 1995), in which every cell
    weighs the same. One more target tells the features `no_objects` from all others.
    """
    features = torch.cat([objects, no_objects])
    _, cells, counts = labels.unique(dim=0, return_inverse=True, return_counts=True)
    weights = F.pad(counts.float().mean() / counts[cells], (0, len(no_objects)), value=1)[:, None]

    values = torch.cat([F.one_hot(column) for column in labels.T], dim=1).float()
    values -= (weights[: len(objects)] * values).mean(0)
    targets = torch.block_diag(values, torch.ones(len(no_objects), 1))
    targets -= (weights * targets).mean(0)

    mean, std = (weights * features).mean(0), features.std(0)
    std = std + 0.1 * std.mean() + 1e-12  # so that a nearly constant feature is not blown up
    scale = std * len(std) ** 0.5
    x, y = weights.sqrt() * (features - mean) / scale, weights.sqrt() * targets

    with full_precision(CPU):
        # Ridge regression in its dual form, which also gives each row's prediction by all the others.
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(x @ x.T + PENALTY * torch.eye(len(x))))
        dual = inverse @ y
        left_out = (y - dual / inverse.diag()[:, None]).double()

        errors = left_out - y.double() @ (torch.linalg.pinv(y.double(), rtol=1e-4) @ left_out)
        variances, axes = torch.linalg.eigh(errors.T @ errors / len(errors))
        whitening = axes / (variances + SHRINKAGE * variances.mean() + 1e-12).sqrt()

        weight = x.T @ dual @ whitening.float() / scale[:, None]
        return Projection(weight, -mean @ weight, (no_objects - mean) @ weight)
