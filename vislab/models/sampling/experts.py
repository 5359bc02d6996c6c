"""Several models that sample together. Each mixes its own terms, and their results are added."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from vislab.models.backbone import Backbone
from vislab.models.sampling.composition import Terms, added


class Expert(NamedTuple):
    """One model's part of a composition. Its objective is of the same class as the others'."""

    objective: Any
    backbone: Backbone
    terms: Terms

    def hidden(self, inputs: Tensor, **keywords: Any) -> Tensor:
        """The backbone's output for one batch of embedded tokens, under each of the terms' conditions."""
        return self.backbone(self.terms.spread(inputs), self.terms.conditions, **keywords)


def composed(experts: Sequence[Expert], method: str) -> Callable[..., Tensor]:
    """A function of `inputs` that composes the experts' `objective.method(backbone, condition, *inputs)`."""
    parts = [
        partial(terms.predict, partial(getattr(objective, method), backbone), terms.conditions)
        for objective, backbone, terms in experts
    ]
    return added(parts)
