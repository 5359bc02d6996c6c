"""Reading and drawing tokens that consist of several codes, one for each group of their dimensions."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.models.backbone import gelu
from vislab.models.heads.base import Composable
from vislab.models.noise import Noise
from vislab.tokenizers.base import Tokens, TokenSpace

Reads = Literal["ids", "vectors"]


def look_up(tables: Tensor, ids: Tensor) -> Tensor:
    """Tables (groups, codes, width) and ids (..., first groups) to vectors (..., first groups, width)."""
    first_rows = tables.shape[1] * torch.arange(ids.shape[-1], device=ids.device)
    return F.embedding(ids + first_rows, tables.flatten(0, 1))


class SummedEmbedding(nn.Module):
    """Ids (..., groups) to the sum (..., width) of their embeddings."""

    def __init__(self, space: TokenSpace, width: int) -> None:
        super().__init__()
        groups = space.groups("A model that reads ids")
        self.weight = nn.Parameter(0.02 * torch.randn(len(groups), len(groups[0].codes("")), width))

    def forward(self, ids: Tensor) -> Tensor:
        return look_up(self.weight, ids).sum(-2)


class Chain(Composable):
    """The chain rule within a token: p(token | h) = prod_g p(code g | h, codes before g).

    Each group has a copy of the head. It sees the hidden vector after an MLP that is told the earlier codes,
    as ids or as vectors, just as the objective reads whole tokens.
    """

    heads: Any
    codes: Tensor

    def __init__(self, head: Composable, reads: Reads) -> None:
        super().__init__()
        self.heads, self.reads = nn.ModuleList([head]), reads
        self.has_confidence, self.composes = head.has_confidence, head.composes

    @property
    def name(self) -> str:
        return self.heads[0].name

    def build(self, space: TokenSpace, width: int) -> None:
        groups = space.groups(f"The head {self.name}")
        self.group_dims = [group.dim for group in groups]
        self.heads.extend([copy.deepcopy(self.heads[0]) for _ in groups[1:]])
        for head, group in zip(self.heads, groups, strict=True):
            head.build(group, width)
        codebooks = [group.codes(self.name) for group in groups]
        if self.reads == "ids":
            self.embedding = nn.Parameter(0.02 * torch.randn(len(groups), len(codebooks[0]), width))
        else:
            padded = torch.block_diag(*codebooks).unflatten(0, (len(groups), -1))
            self.register_buffer("codes", padded, persistent=False)
            self.project = nn.Linear(space.dim, width, bias=False)
        self.up, self.down = nn.Linear(width, width), nn.Linear(width, width)

    def told(self, ids: Tensor) -> Tensor:
        """(..., groups, width): what the MLP is told of each of these ids (..., groups)."""
        return look_up(self.embedding if self.reads == "ids" else self.project(self.codes), ids)

    def given(self, hidden: Tensor, earlier: Tensor) -> Tensor:
        """The hidden vector for a group, from the sum of what is told of the earlier ones."""
        return hidden + self.down(gelu(self.up(hidden) + earlier))

    def loss(self, hidden: Tensor, target: Tokens) -> Tensor:
        """The mean over groups, so that an added loss weighs the same whatever their number."""
        assert target.ids is not None
        told = self.told(target.ids[:, :-1]).unbind(1)
        earlier = torch.stack(list(accumulate(told, initial=torch.zeros_like(hidden))))
        inputs = self.given(hidden, earlier).unbind(0)
        pieces = map(Tokens, target.vectors.split(self.group_dims, dim=1), target.ids.unbind(1))
        losses = [head.loss(x, piece) for head, x, piece in zip(self.heads, inputs, pieces, strict=True)]
        return torch.stack(losses).mean()

    def predict(self, hidden: Tensor, *inputs: Tensor) -> Tensor:
        """For the next group. The first input holds the ids (batch, n, earlier groups) drawn so far."""
        ids, *own_inputs = inputs
        return self.heads[ids.shape[-1]].predict(self.given(hidden, self.told(ids).sum(-2)), *own_inputs)

    def draw(
        self, predict: Callable[..., Tensor], n: int, noise: Noise, temperature: float
    ) -> tuple[Tensor, Tensor | None]:
        ids = torch.empty(len(noise), n, 0, dtype=torch.long, device=noise.device)
        log_ps = []
        for head in self.heads:
            drawn, log_p = head.draw(partial(predict, ids), n, noise, temperature)
            ids = torch.cat([ids, drawn[..., None]], dim=-1)
            log_ps.append(log_p)
        return ids, torch.stack(log_ps).sum(0) if self.has_confidence else None
