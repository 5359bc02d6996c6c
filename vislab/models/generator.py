"""A conditioner, a backbone and an objective, put together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vislab.models.backbone import Backbone, Transformer
from vislab.models.composition import Terms
from vislab.models.conditioning import Condition, Conditioner, Conditioning
from vislab.models.objective import Objective
from vislab.models.sampling import Noise, Sampling
from vislab.splits import FactorSpace
from vislab.tokenizers.base import Tokens, TokenSpace


class Generator(nn.Module):
    def __init__(
        self,
        objective: Objective,
        backbone: Backbone,
        conditioning: Conditioning,
        tokens: TokenSpace,
        space: FactorSpace,
        numbers: Sequence[int],
    ) -> None:
        """`numbers` says how many exact values the dataset has for each factor."""
        super().__init__()
        self.space = space
        # First, so that arms start from equal weights.
        self.backbone = Transformer(backbone, tokens.length, conditioning.entry)
        places = tokens.length if conditioning.entry == "grid" else 1
        self.conditioner = Conditioner(conditioning, space, numbers, backbone.width, places)
        self.objective = objective
        objective.build(tokens, self.backbone)

    def loss(self, tokens: Tokens, condition: Condition, average: "Generator") -> dict[str, Tensor]:
        """`average` holds the moving average of this generator's weights."""
        known = self.conditioner.drop(condition)

        def teacher() -> tuple[Objective, Transformer, Tensor]:
            return average.objective, average.backbone, average.conditioner(condition, known)

        return self.objective.loss(self.backbone, tokens, self.conditioner(condition, known), teacher)

    def check(self, sampling: Sampling) -> None:
        self.conditioner.settings.check(self.space, 1 if sampling.compose else sampling.guidance)
        self.objective.check(sampling)

    def guided(self, condition: Condition, guidance: float) -> Terms:
        return Terms.compose(self.conditioner(condition, False), [(guidance, self.conditioner(condition))])

    @torch.no_grad()
    def sample(self, classes: Tensor, noise: Noise, sampling: Sampling) -> Tensor:
        """Tokens for the cells `classes` (batch, factors)."""
        self.check(sampling)
        terms = self.guided(self.conditioner.draw(classes, noise), sampling.guidance)
        return self.objective.sample(self.backbone, terms, noise, sampling)
