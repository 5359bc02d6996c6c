"""The kind of judge that Farid et al. use on Shapes2D: one linear layer for each factor, on raw pixels."""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor

from vislab.datasets.source import Source
from vislab.metrics.judges.base import Judge, Reading
from vislab.runtime import full_precision, weights_fingerprint

IMAGES = 512  # of each cell
ITERATIONS = 200


@dataclass
class PixelProbe(Judge):
    """For factors of two values each. It has no notion of a well-formed image."""

    weight: Tensor
    """(factors, pixels). A factor has its second value where the output is above 0."""
    bias: Tensor

    def read(self, images: Tensor) -> Reading:
        with full_precision(images.device):
            outputs = images.flatten(1) @ self.weight.T + self.bias
        return Reading((outputs > 0).long(), torch.ones(len(images), dtype=torch.bool))

    @property
    def fingerprint(self) -> str:
        return weights_fingerprint({"weight": self.weight, "bias": self.bias})


def train_pixel_probe(source: Source) -> PixelProbe:
    """Logistic regression on real training images of all cells."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    rows = source.table.some_per_cell("train", IMAGES)
    pixels = source.images(rows).flatten(1)
    mean = pixels.mean(0)
    centred = (pixels - mean).numpy()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        models = [
            LogisticRegression(max_iter=ITERATIONS).fit(centred, labels)
            for labels in source.table.labels[rows].T
        ]
    weight = torch.cat([torch.from_numpy(model.coef_).float() for model in models])
    bias = torch.cat([torch.from_numpy(model.intercept_).float() for model in models])
    return PixelProbe(weight, bias - weight @ mean)
