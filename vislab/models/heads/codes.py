"""Heads that draw ids from one softmax over the codebook, and know where the codes lie."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.errors import require
from vislab.models.backbone import zero_linear
from vislab.models.heads.base import Categorical
from vislab.runtime import autocast
from vislab.tokenizers.base import Tokens, TokenSpace

LEAST_SCALE = 0.1  # as in `Mixture`


def squared_distances(vectors: Tensor, codebook: Tensor, weights: Tensor) -> Tensor:
    """sum(weights * (vector - code) ** 2) for every code, less a term that no softmax over codes sees."""
    with autocast(vectors.device, bf16=False):
        return torch.cat([weights, -2 * weights * vectors], -1) @ torch.cat([codebook**2, codebook], -1).T


class SoftCategorical(Categorical):
    """Free logits as in `Categorical`, under a loss that knows which codes are near each other.

    Args:
        regression: Weight of an added loss: the mean squared error of a predicted vector of the token.
        soft_labels: The label is spread over the codes by a Gaussian of this standard deviation around the
            right one, on vectors whose own is 1. At 0 it is that code alone.
    """

    codebook: Tensor

    def __init__(self, *, regression: float = 0.0, soft_labels: float = 0.0) -> None:
        super().__init__()
        for name, value in (("regression", regression), ("soft_labels", soft_labels)):
            require(0 <= value < math.inf, f"{type(self).__name__}: {name} starts at 0, but is {value}.")
        self.regression, self.soft_labels = regression, soft_labels

    def build(self, space: TokenSpace, width: int) -> None:
        self.register_buffer("codebook", space.codes(f"The head {type(self).__name__}"), persistent=False)
        self.make_layers(space, width)

    def make_layers(self, space: TokenSpace, width: int) -> None:
        self.logits = zero_linear(width, len(self.codebook))
        if self.regression:
            self.vector = zero_linear(width, space.dim)

    def labels(self, target: Tokens) -> Tensor:
        """Ids, or a probability for each code."""
        assert target.ids is not None
        if not self.soft_labels:
            return target.ids
        precision = torch.full_like(target.vectors, 0.5 / self.soft_labels**2)
        return (-squared_distances(target.vectors, self.codebook, precision)).softmax(-1)

    def loss(self, hidden: Tensor, target: Tokens) -> Tensor:
        loss = F.cross_entropy(self.predict(hidden).float(), self.labels(target))
        if self.regression:
            loss = loss + self.regression * F.mse_loss(self.vector(hidden).float(), target.vectors)
        return loss


class Distance(SoftCategorical):
    """It predicts a vector and a scale, and a code's logit is -|code - vector|² / (2 scale²).

    Args:
        regression: Weight of an added loss: the mean squared error of that vector.
        soft_labels: As in `SoftCategorical`.
        diagonal: Predict a scale for each dimension, and not one for all.
    """

    def __init__(self, *, regression: float = 0.0, soft_labels: float = 0.0, diagonal: bool = False) -> None:
        super().__init__(regression=regression, soft_labels=soft_labels)
        self.diagonal = diagonal

    def make_layers(self, space: TokenSpace, width: int) -> None:
        self.vector = zero_linear(width, space.dim)
        self.scale: nn.Linear = zero_linear(width, space.dim if self.diagonal else 1)

    def predict(self, hidden: Tensor, *inputs: Tensor) -> Tensor:
        with autocast(hidden.device, bf16=False):
            vector = self.vector(hidden.float())
            scale = LEAST_SCALE + F.softplus(self.scale(hidden.float()))
        return -squared_distances(vector, self.codebook, (0.5 / scale**2).expand_as(vector))
