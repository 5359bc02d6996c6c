"""A conditioner, a backbone and an objective, put together."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from vislab.errors import require
from vislab.limits import check_limit
from vislab.models.backbone import Backbone
from vislab.models.conditioning import Condition, Conditioning
from vislab.models.objectives.base import Objective
from vislab.models.sampling.composition import Terms
from vislab.models.sampling.settings import Sampling
from vislab.runtime import send
from vislab.splits import FactorSpace
from vislab.tokenizers.base import Tokens, TokenSpace

CONTEXT_SHARE = 0.5  # of the training clips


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
        """Builds the three parts. `numbers` says how many exact values the dataset has for each factor."""
        super().__init__()
        frames = tokens.grid[0]
        context_frames = conditioning.context or 0
        require(
            context_frames < frames,
            f"conditioning.context must be below the data's number of frames, {frames}.",
        )
        check_limit("tokens of an image or clip", tokens.length, "The tokenizer")
        objective.check_conditioning(conditioning, space)
        self.space = space
        self.backbone, self.conditioner, self.objective = backbone, conditioning, objective
        backbone.grid = tokens.grid
        backbone.build(conditioning, len(space.names))  # first, so that arms start from equal weights
        places = tokens.length if conditioning.entry == "grid" else 1
        conditioning.build(space, numbers, backbone.width, places)
        objective.build(tokens, backbone)
        self.context_tokens = context_frames * tokens.length // frames
        self.context = nn.Linear(tokens.dim, backbone.width, bias=False) if context_frames else None
        self.given = nn.Parameter(torch.randn(backbone.width) * 0.5) if context_frames else None

    def embed(
        self,
        condition: Condition,
        known: Tensor | bool = True,
        context: Tensor | None = None,
        has_context: Tensor | int = 1,
    ) -> Tensor:
        """The `known` factors, and then the context (batch, tokens, dim) of the clips that have one."""
        factors = self.conditioner(condition, known)
        if context is None or self.context is None:
            return factors
        return torch.cat([factors, (self.context(context) + self.given) * has_context], dim=1)

    def loss(self, tokens: Tokens, condition: Condition, ema: "Generator") -> dict[str, Tensor]:
        """`ema` is the EMA of this generator, for an objective that needs a teacher."""
        known = self.conditioner.drop(condition)
        context = tokens.vectors[:, : self.context_tokens]
        has_context = send(torch.rand(len(known), 1, 1) < CONTEXT_SHARE, known.device) if self.context else 0

        def teacher() -> tuple[Objective, Backbone, Tensor]:
            return ema.objective, ema.backbone, ema.embed(condition, known, context, has_context)

        embedded = self.embed(condition, known, context, has_context)
        losses = self.objective.loss(self.backbone, tokens, embedded, teacher)
        return self.objective.regularise(losses, self.backbone, tokens, partial(self.embed, condition))

    def check(self, sampling: Sampling) -> None:
        self.conditioner.check_guidance(1 if sampling.compose else sampling.guidance)
        self.objective.check(sampling)
        require(
            not (self.context and (sampling.contrast or sampling.overprompt)),
            "A model with conditioning.context takes neither sampling.contrast nor sampling.overprompt.",
        )
        require(
            not sampling.overprompt or self.conditioner.has_exact_values,
            "sampling.overprompt moves exact values, and this model is given none.",
        )

    def guided(self, condition: Condition, guidance: float, context: Tensor | None = None) -> Terms:
        """The terms of classifier-free guidance. At a weight of 1, the null condition drops out."""
        requested = self.embed(condition, True, context)
        null = requested if guidance == 1 else self.embed(condition, False, context)
        return Terms.compose(null, [(guidance, requested)])
