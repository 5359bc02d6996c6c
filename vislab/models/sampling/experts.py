"""Several models that sample together. Each mixes its own terms, and their results are added."""

from typing import Any, NamedTuple

from torch import Tensor

from vislab.models.backbone import Backbone
from vislab.models.sampling.composition import Terms


class Expert(NamedTuple):
    """One model's part of a composition. Its objective is of the same class as the others'."""

    objective: Any
    backbone: Backbone
    terms: Terms

    def hidden(self, inputs: Tensor, **keywords: Any) -> Tensor:
        """Return the backbone's output for a batch of embedded tokens, under each term's condition."""
        return self.backbone(self.terms.spread(inputs), self.terms.conditions, **keywords)

    def denoise(self, x_t: Tensor, timestep: Tensor) -> Tensor:
        """Return a denoising model's prediction, mixed over its terms."""
        x_t, timestep = self.terms.spread(x_t), self.terms.spread(timestep)
        return self.terms.mix(self.objective.denoise(self.backbone, self.terms.conditions, x_t, timestep))

    def predict(self, hidden: Tensor, positions: Tensor, *inputs: Tensor) -> Tensor:
        """Return a token head's prediction from the hidden vectors at these positions, mixed likewise."""
        return self.terms.at(positions).predict(self.objective.head.predict, hidden, *inputs)
