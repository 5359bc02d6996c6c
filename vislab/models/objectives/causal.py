"""Autoregression: predict each token from those before it, in raster order."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vislab.errors import require
from vislab.models.attention import KVCache
from vislab.models.backbone import Backbone
from vislab.models.heads.base import Head
from vislab.models.noise import Noise
from vislab.models.objectives.base import Teacher
from vislab.models.objectives.sequence import Reads, TokenObjective
from vislab.models.sampling.experts import Expert
from vislab.models.sampling.settings import Sampling
from vislab.runtime import true_positions
from vislab.tokenizers.base import Tokens, TokenSpace


class Causal(TokenObjective):
    """Next-token prediction with any head.

    Args:
        head: The distribution of a token. Categorical by default.
        reads: Whether earlier tokens enter as ids, each with its own embedding, or as vectors.
    """

    def __init__(self, head: Head | None = None, reads: Reads = "ids") -> None:
        super().__init__(head, reads)

    def build(self, space: TokenSpace, backbone: Backbone) -> None:
        can_be_causal = getattr(backbone, "can_be_causal", True)
        require(can_be_causal, f"{type(backbone).__name__} looks ahead, so it cannot be causal.")
        super().build(space, backbone)
        self.start = nn.Parameter(torch.zeros(1, 1, backbone.width))

    def hidden(self, backbone: Backbone, tokens: Tokens, condition: Tensor) -> Tensor:
        """Return the hidden vectors, of which that at position i has seen only the tokens before i."""
        shifted = torch.cat([self.start.expand(len(condition), 1, -1), self.read(tokens)[:, :-1]], dim=1)
        return backbone(shifted, condition, cache=KVCache())

    def loss(
        self, backbone: Backbone, tokens: Tokens, condition: Tensor, teacher: Teacher
    ) -> dict[str, Tensor]:
        return {"loss": self.loss_at(backbone, tokens, condition, 1)}

    def loss_at(
        self,
        backbone: Backbone,
        tokens: Tokens,
        condition: Tensor,
        level: float,
        noise: Noise | None = None,
    ) -> Tensor:
        """Return the loss on the last tokens, whose share is `level`. Nothing is corrupted."""
        is_scored = torch.zeros(tokens.vectors.shape[:2], dtype=torch.bool)
        is_scored[:, -max(1, round(level * self.space.length)) :] = True
        scored = true_positions(is_scored, condition.device)
        return self.head.loss(self.hidden(backbone, tokens, condition)[scored], tokens.at(scored))

    def sample_together(self, experts: Sequence[Expert], noise: Noise, sampling: Sampling) -> Tensor:
        caches = [KVCache() for _ in experts]
        inputs = [expert.objective.start.expand(len(noise), 1, -1) for expert in experts]
        sequence = []
        for position in torch.arange(self.space.length, device=noise.device).view(-1, 1, 1):
            hidden = [
                expert.hidden(x, cache=cache)
                for expert, x, cache in zip(experts, inputs, caches, strict=True)
            ]
            sampled, _ = self.sample_head(experts, hidden, position, noise, sampling.temperature)
            sequence.append(sampled)
            token = self.space.complete(sampled)
            inputs = [expert.objective.read(token) for expert in experts]
        return torch.cat(sequence, dim=1)

    def check(self, sampling: Sampling) -> None:
        require(
            (sampling.steps, sampling.order) == (None, "random"),
            "A causal model draws token by token in raster order, so it takes no sampling steps or order.",
        )
        super().check(sampling)
