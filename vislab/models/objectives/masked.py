"""MaskGIT's objective: predict masked tokens from visible ones, and sample a few at a time."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from vislab.errors import require_known
from vislab.models.backbone import Backbone
from vislab.models.heads.base import Head
from vislab.models.noise import Noise
from vislab.models.objectives.base import Teacher
from vislab.models.objectives.jepa import Jepa
from vislab.models.objectives.sequence import Reads, TokenObjective
from vislab.models.sampling.experts import Expert
from vislab.models.sampling.settings import Sampling
from vislab.runtime import send, true_positions
from vislab.tokenizers.base import Tokens, TokenSpace

DEFAULT_STEPS = 8


def commit_counts(tokens: int, steps: int) -> list[int]:
    """Return how many tokens each step commits. It is at least one, and otherwise follows MaskGIT:

    masked after step i = floor(tokens * cos(pi / 2 * i / steps))
    """
    steps = min(steps, tokens)
    left = tokens
    counts = []
    for step in range(1, steps + 1):
        scheduled = math.floor(tokens * math.cos(math.pi / 2 * step / steps))
        stay = max(min(scheduled, left - 1), steps - step)
        counts.append(left - stay)
        left = stay
    return counts


class Masked(TokenObjective):
    """Masked token modelling with any head.

    Args:
        head: The distribution of a token. Categorical by default.
        reads: Whether visible tokens enter as ids, each with its own embedding, or as vectors.
        masks: Whether training hides scattered tokens, or one block around a random point.
        jepa: An added loss on the hidden states of masked tokens.
        mask_ratios: The share of tokens that training hides. MaskGIT's `cosine` mostly hides nearly all.
            `log-uniform` often hides few, from which rules such as a count of objects are learned sooner.
    """

    def __init__(
        self,
        head: Head | None = None,
        reads: Reads = "ids",
        masks: Literal["random", "block"] = "random",
        jepa: Jepa | None = None,
        *,
        mask_ratios: Literal["cosine", "log-uniform"] = "cosine",
    ) -> None:
        super().__init__(head, reads)
        require_known("objective.mask_ratios", [mask_ratios], ("cosine", "log-uniform"))
        self.masks, self.jepa, self.mask_ratios = masks, jepa, mask_ratios

    @property
    def teacher_decay(self) -> float | None:
        return self.jepa.teacher_decay if self.jepa else None

    def build(self, space: TokenSpace, backbone: Backbone) -> None:
        super().build(space, backbone)
        self.mask = nn.Parameter(torch.zeros(backbone.width))  # a vector, so no head can offer it as a class
        if self.jepa:
            self.jepa.build(backbone)

    def inputs(self, tokens: Tokens, masked: Tensor) -> Tensor:
        return torch.where(masked[..., None], self.mask, self.read(tokens))

    def training_mask(self, batch: int) -> Tensor:
        """Draw a mask (batch, tokens) on the CPU. For uniform u, the number of hidden tokens is:

        cosine        ceil(tokens * cos(u * pi / 2))
        log-uniform   floor((tokens + 1) ** u)
        """
        u = torch.rand(batch, 1)
        if self.mask_ratios == "cosine":
            count = ((u * math.pi / 2).cos() * self.space.length).ceil().clamp_min(1)
        else:
            count = ((self.space.length + 1) ** u).floor()
        priority = torch.rand(batch, self.space.length)
        if self.masks == "block":  # the tokens nearest to a point, by a distance whose balls are boxes
            places = torch.cartesian_prod(*((torch.arange(n) + 0.5) / n for n in self.space.grid))
            offsets = (places - torch.rand(batch, 1, 3)).abs() * (torch.tensor(self.space.grid) > 1)
            priority = offsets.amax(2) + 1e-3 * priority
        rank = priority.argsort(1).argsort(1)
        return rank < count

    def loss(
        self, backbone: Backbone, tokens: Tokens, condition: Tensor, teacher: Teacher
    ) -> dict[str, Tensor]:
        mask = self.training_mask(len(condition))
        masked = true_positions(mask, condition.device)
        with backbone.residuals(self.jepa.layers if self.jepa else ()) as states:
            hidden = backbone(self.inputs(tokens, send(mask, condition.device)), condition)
        loss = self.head.loss(hidden[masked], tokens.at(masked))
        if self.jepa is None:
            return {"loss": loss}
        with torch.no_grad():
            ema_objective, ema_backbone, ema_condition = teacher()
            assert isinstance(ema_objective, Masked)
            with ema_backbone.residuals(self.jepa.layers) as targets:
                ema_backbone(ema_objective.read(tokens), ema_condition)
        extra = self.jepa(states, targets, masked)
        return {"loss": loss + self.jepa.weight * extra["jepa"], "token": loss, **extra}

    def loss_at(
        self, backbone: Backbone, tokens: Tokens, condition: Tensor, level: float, noise: Noise
    ) -> Tensor:
        count = round(level * self.space.length)
        masked = noise.uniform(self.space.length).argsort(1) < count
        scored = masked if count else ~masked
        hidden = backbone(self.inputs(tokens, masked), condition)
        return self.head.loss(hidden[scored], tokens.at(scored))

    def sample_together(self, experts: Sequence[Expert], noise: Noise, sampling: Sampling) -> Tensor:
        batch, length = len(noise), self.space.length
        by_confidence = sampling.order == "confidence"
        rows = torch.arange(batch, device=noise.device)[:, None]
        tokens = self.space.complete(self.mask.new_zeros(batch, length, self.space.dim))
        remaining = noise.uniform(length).argsort(1)  # the positions still masked, in random order
        counts = commit_counts(length, sampling.steps or DEFAULT_STEPS)
        for step, count in enumerate(counts, start=1):
            # Predict the tokens that this step may commit.
            masked = torch.zeros(batch, length, dtype=torch.bool, device=noise.device)
            masked.scatter_(1, remaining, True)
            candidates = remaining if by_confidence else remaining[:, :count]
            hidden = [_hidden_at(candidates, expert, tokens, masked) for expert in experts]
            sampled, log_p = self.sample_head(experts, hidden, candidates, noise, sampling.temperature)

            # Put the most confident first: by log p + order_noise * (1 - progress) * Gumbel noise.
            if by_confidence:
                assert log_p is not None
                jitter = sampling.order_noise * (1 - step / len(counts)) * noise.gumbel(remaining.shape[1])
                rank = (log_p + jitter).argsort(dim=1, descending=True, stable=True)  # by rank, for ties
                remaining = remaining[rows, rank]
                sampled = sampled[rows, rank[:, :count]]

            # Commit the first `count` of them.
            committed, remaining = remaining[:, :count], remaining[:, count:]
            new = self.space.complete(sampled)
            tokens.vectors[rows, committed] = new.vectors
            if tokens.ids is not None and new.ids is not None:
                tokens.ids[rows, committed] = new.ids
        return tokens.vectors if tokens.ids is None else tokens.ids


def _hidden_at(positions: Tensor, expert: Expert, tokens: Tokens, masked: Tensor) -> Tensor:
    hidden = expert.hidden(expert.objective.inputs(tokens, masked))
    return hidden.take_along_dim(expert.terms.spread(positions)[..., None], dim=1)
