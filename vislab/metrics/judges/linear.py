"""A judge for photographs: linear probes on a frozen pretrained encoder."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vislab.datasets.source import Source
from vislab.io.digests import fingerprint
from vislab.metrics.features.encoders import Encoder
from vislab.metrics.judges.base import Judge, Reading
from vislab.metrics.judges.corruptions import CORRUPTIONS, partners
from vislab.metrics.judges.garbage import garbage, rough
from vislab.metrics.judges.learned import PASS_RATE, READ_RATE, augment
from vislab.progress import slices
from vislab.runtime import full_precision, seeded, weights_fingerprint

IMAGES = 4096  # at most, shared evenly among the cells
ROUGH = 3  # of each 32 are also roughened
BLURRED = list(CORRUPTIONS).index("blurred")
REGULARISATION = 0.003  # scikit-learn's C, on standardised features


@dataclass
class LinearJudge(Judge):
    encoder: Encoder
    shape: list[int]
    weight: Tensor
    """(1 + values of all factors, features). The first row is above 0 for a well-formed image."""
    bias: Tensor
    presence_weight: Tensor
    """(features,). The output is above 0 for an image that shows an object."""
    presence_bias: Tensor

    def features(self, images: Tensor) -> Tensor:
        return torch.cat(self.encoder(images), dim=1)

    def read(self, images: Tensor) -> Reading:
        with full_precision(images.device):
            features = self.features(images)
            outputs = features @ self.weight.T + self.bias
            present = features @ self.presence_weight + self.presence_bias > 0
        score, *logits = outputs.split([1, *self.shape], dim=1)
        classes = torch.stack([part.argmax(1) for part in logits], dim=1)
        return Reading(classes.where(present[:, None], -1), present & (score[:, 0] > 0))

    @property
    def fingerprint(self) -> str:
        weights = {"weight": self.weight, "bias": self.bias}
        if self.presence_bias.isfinite():
            weights |= {"presence_weight": self.presence_weight, "presence_bias": self.presence_bias}
        return fingerprint(self.encoder.fingerprint, weights_fingerprint(weights))


def train_linear_judge(source: Source, encoder: Encoder) -> LinearJudge:
    """Fit on the training part, in which every cell weighs the same. Half of the images are augmented.

    The factors are also learned on rough and blurred images, or blur would be read as a value of each.
    """
    table = source.table
    rows = table.some_per_cell("train", max(IMAGES // len(table.space), 4))
    encoded, spoilt_features, spoilt_rows = [], [], []
    with seeded(0):
        rows = rows[torch.randperm(len(rows)).numpy()]
        for batch in slices(len(rows), 32, "Training the linear judge"):
            part = rows[batch]
            images = source.images(part)
            images[::2] = augment(images[::2])
            others = images[partners(torch.from_numpy(table.cells[part]))]
            corrupted = [corrupt(images[:1], others[:1]) for corrupt in CORRUPTIONS.values()]
            groups = [images, torch.cat(corrupted), rough(images[:ROUGH]), garbage(images, 1)]
            features = torch.cat(encoder(torch.cat(groups)), dim=1)
            encoded.append(features.split(list(map(len, groups))))
            _, fake, roughened, _ = encoded[-1]
            spoilt_features += [roughened, fake[BLURRED, None]]
            spoilt_rows += [part[:ROUGH], part[:1]]
    real, fake, roughened, no_objects = map(torch.cat, zip(*encoded, strict=True))
    calibration, fitted = real.tensor_split([max(len(real) // 8, 1)])
    well_formed = _gate([fitted], fake, calibration, PASS_RATE)
    presence_weight, presence_bias = _gate([fitted, roughened], no_objects, calibration, READ_RATE)
    features, rows = torch.cat([real, *spoilt_features]), np.concatenate([rows, *spoilt_rows])
    factors = [_probe(features, labels, table.cells[rows]) for labels in table.labels[rows].T]
    weight, bias = map(torch.cat, zip(well_formed, *factors, strict=True))
    return LinearJudge(encoder, list(table.space.shape), weight, bias, presence_weight[0], presence_bias[0])


def _gate(passing: list[Tensor], failing: Tensor, calibration: Tensor, rate: float) -> tuple[Tensor, Tensor]:
    """One row of weights and a bias, whose output is above 0 for at least `rate` of the calibration set."""
    groups = np.repeat(np.arange(1 + len(passing)), [len(failing), *map(len, passing)])
    weight, bias = _probe(torch.cat([failing, *passing]), groups > 0, groups)
    weight, bias = weight[1:], bias[1:]  # of the class that passes
    threshold = (calibration @ weight.T + bias).quantile(1 - rate).clamp_max(0)
    return weight, bias - threshold


def _probe(features: Tensor, labels: NDArray[np.generic], groups: NDArray[np.int64]) -> tuple[Tensor, Tensor]:
    """A row of weights and a bias for each class. All groups count equally."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.utils.class_weight import compute_sample_weight

    if len(np.unique(labels)) == 1:
        return features.new_zeros(1, features.shape[1]), features.new_zeros(1)
    std, mean = torch.std_mean(features, dim=0)
    std = std + 0.1 * std.mean() + 1e-12  # so that a nearly constant feature is not blown up
    model = LogisticRegression(C=REGULARISATION, max_iter=1000)
    model.fit(((features - mean) / std).numpy(), labels, compute_sample_weight("balanced", groups))
    weight = torch.from_numpy(model.coef_).float() / std
    bias = torch.from_numpy(model.intercept_).float() - weight @ mean
    return (torch.cat([-weight, weight]), torch.cat([-bias, bias])) if len(weight) == 1 else (weight, bias)
