"""The one rule behind guidance and composition, for scores and for logits:

    composed = base + sum_i w_i * (expert_i - base)
             = (1 - sum_i w_i) * base + sum_i w_i * expert_i

It is computed in the second form, in which a term whose coefficient is zero needs no pass.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

Model = TypeVar("Model", bound=Hashable)
Weight = float | Tensor
"""A tensor differs from place to place. Its axes are the first ones of a prediction, such as (1, tokens)."""
NEVER = -1e4  # the logit of a zero probability; finite, so that terms can be subtracted


def coefficients(weights: Sequence[Weight]) -> dict[int, Weight]:
    """Return the non-zero coefficients by index: 0 is the base, and the experts count from 1."""
    indexed = enumerate([1 - sum(weights), *weights])
    return {index: weight for index, weight in indexed if torch.as_tensor(weight).abs().max() > 1e-7}


def mix(coefficients: Sequence[Weight], predictions: Sequence[Tensor]) -> Tensor:
    """Return sum_i c_i * prediction_i, in float32."""
    first, *others = coefficients
    if not others and not isinstance(first, Tensor) and first == 1:
        return predictions[0].float()
    parts = []
    for c, prediction in zip(coefficients, predictions, strict=True):
        if isinstance(c, Tensor):  # it broadcasts over the prediction's last axes
            c = c[(..., *[None] * (prediction.ndim - c.ndim))]
        parts.append(c * prediction.float().nan_to_num(nan=torch.nan, posinf=torch.inf, neginf=NEVER))
    return torch.stack(parts).sum(0)


def add_up(predictions: Iterable[Tensor]) -> Tensor:
    """Sum the predictions of separate models, each of which has mixed its own terms."""
    return reduce(torch.add, predictions)


def _one_batch(conditions: Sequence[Tensor]) -> Tensor:
    """Captions (batch, tokens, width) of unlike lengths are padded with zeros, to which nothing attends."""
    if conditions[0].ndim == 3:
        longest = max(condition.shape[1] for condition in conditions)
        conditions = [F.pad(condition, (0, 0, 0, longest - condition.shape[1])) for condition in conditions]
    return torch.cat(list(conditions))


class Terms(NamedTuple):
    """Conditions of one model whose predictions are added up. They go through it as one batch."""

    coefficients: tuple[Weight, ...]
    conditions: Tensor
    """(terms * batch, factors, width), term by term."""

    @classmethod
    def compose(cls, base: Tensor, experts: Sequence[tuple[Weight, Tensor]]) -> "Terms":
        """Make the terms of one model from its base's condition, and each expert's weight and condition."""
        conditions = [(None, base), *((None, condition) for _, condition in experts)]
        return cls.by_model(conditions, [weight for weight, _ in experts])[None]

    @classmethod
    def by_model(
        cls, conditions: Sequence[tuple[Model, Tensor]], weights: Sequence[Weight]
    ) -> dict[Model, "Terms"]:
        """Group the terms by model. The first condition is the base's, and each other one has a weight."""
        grouped: dict[Model, list[tuple[Weight, Tensor]]] = {}
        for index, coefficient in coefficients(weights).items():
            model, condition = conditions[index]
            grouped.setdefault(model, []).append((coefficient, condition))
        terms = {}
        for model, pairs in grouped.items():
            model_coefficients, model_conditions = zip(*pairs, strict=True)
            terms[model] = cls(model_coefficients, _one_batch(model_conditions))
        return terms

    def at(self, positions: Tensor) -> "Terms":
        """Return the terms for predictions at these token positions (batch, n) only."""
        cut = [weight[0, positions] if isinstance(weight, Tensor) else weight for weight in self.coefficients]
        return self._replace(coefficients=tuple(cut))

    def spread(self, x: Tensor) -> Tensor:
        """Repeat a batch, once for each term."""
        return x if len(self.coefficients) == 1 else torch.cat([x] * len(self.coefficients))

    def mix(self, predictions: Tensor) -> Tensor:
        """Mix the predictions of all terms, (terms * batch, ...), into one batch."""
        return mix(self.coefficients, predictions.chunk(len(self.coefficients)))

    def predict(self, function: Callable[..., Tensor], given: Tensor, *inputs: Tensor) -> Tensor:
        """Mix `function(given, *inputs)`, where only `given` differs from term to term."""
        return self.mix(function(given, *map(self.spread, inputs)))
