"""The one rule behind guidance and composition: base + sum(w * (expert - base)), for scores and for logits.

It is computed as (1 - sum(w)) * base + sum(w * expert), so that a zero coefficient costs nothing.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

Model = TypeVar("Model", bound=Hashable)
Weight = float | Tensor
"""A tensor differs from place to place. Its axes are the first ones of a prediction, such as (1, tokens)."""
NEVER = -1e4  # the logit of a zero probability; finite, so that terms can be subtracted


def coefficients(weights: Sequence[Weight]) -> dict[int, Weight]:
    """The non-zero coefficients by index: 0 is the base, and the experts count from 1."""
    indexed = enumerate([1 - sum(weights), *weights])
    return {index: weight for index, weight in indexed if torch.as_tensor(weight).abs().max() > 1e-7}


def mix(coefficients: Sequence[Weight], predictions: Sequence[Tensor]) -> Tensor:
    """The sum of each prediction times its coefficient, in float32."""
    first, *others = coefficients
    if not others and not isinstance(first, Tensor) and first == 1:
        return predictions[0].float()
    parts = []
    for weight, part in zip(coefficients, predictions, strict=True):
        if isinstance(weight, Tensor):
            weight = weight[(..., *[None] * (part.ndim - weight.ndim))]
        parts.append(weight * part.float().nan_to_num(torch.nan, torch.inf, NEVER))
    return torch.stack(parts).sum(0)


class Terms(NamedTuple):
    """Conditions of one model whose predictions are added up. They go through it as one batch."""

    coefficients: tuple[Weight, ...]
    conditions: Tensor
    """(terms * batch, factors, width), term by term."""

    @classmethod
    def compose(cls, base: Tensor, experts: Sequence[tuple[Weight, Tensor]]) -> "Terms":
        conditions = [(None, base), *((None, condition) for _, condition in experts)]
        return cls.by_model(conditions, [weight for weight, _ in experts])[None]

    @classmethod
    def by_model(
        cls, conditions: Sequence[tuple[Model, Tensor]], weights: Sequence[Weight]
    ) -> dict[Model, "Terms"]:
        """The terms, grouped by model. The first condition is the base's. The groups' predictions add up."""
        grouped: dict[Model, list[tuple[Weight, Tensor]]] = {}
        for index, coefficient in coefficients(weights).items():
            model, condition = conditions[index]
            grouped.setdefault(model, []).append((coefficient, condition))
        terms = {}
        for model, pairs in grouped.items():
            model_coefficients, model_conditions = zip(*pairs, strict=True)
            terms[model] = cls(model_coefficients, torch.cat(model_conditions))
        return terms

    def at(self, positions: Tensor) -> "Terms":
        """The terms for predictions at these token positions (batch, n) only."""
        cut = [weight[0, positions] if isinstance(weight, Tensor) else weight for weight in self.coefficients]
        return self._replace(coefficients=tuple(cut))

    def spread(self, x: Tensor) -> Tensor:
        """A copy of the batch for each term."""
        return x if len(self.coefficients) == 1 else torch.cat([x] * len(self.coefficients))

    def mix(self, predictions: Tensor) -> Tensor:
        """One batch from the predictions of all terms."""
        return mix(self.coefficients, predictions.chunk(len(self.coefficients)))

    def predict(self, function: Callable[..., Tensor], given: Tensor, *inputs: Tensor) -> Tensor:
        """Mix `function(given, *inputs)`, where only `given` differs from term to term."""
        return self.mix(function(given, *map(self.spread, inputs)))


def added(parts: Sequence[Callable[..., Tensor]]) -> Callable[..., Tensor]:
    """One prediction from the parts that several models give."""
    return lambda *inputs: sum((part(*inputs) for part in parts[1:]), parts[0](*inputs))
