"""Heads that draw an id digit by digit: by the dimensions of FSQ's lattice, or by its bits."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.errors import VislabError, require, require_positive
from vislab.models.backbone import zero_linear
from vislab.models.heads.base import Composable
from vislab.models.noise import Noise
from vislab.models.sampling.composition import NEVER
from vislab.tokenizers.base import Tokens, TokenSpace


class PerDimension(Composable):
    """A softmax over the levels of each dimension. Given the hidden vector, dimensions are independent."""

    draws_ids = True
    levels: Tensor
    place_values: Tensor

    def digits(self, space: TokenSpace) -> Sequence[int]:
        """How many values each digit of an id has, from the lowest."""
        if space.levels is None:
            raise VislabError(
                f"The head {type(self).__name__} needs a lattice of codes. Use the tokenizer fsq."
            )
        return space.levels

    def build(self, space: TokenSpace, width: int) -> None:
        levels = self.digits(space)
        self.most = max(levels)
        self.register_buffer("levels", torch.tensor(levels), persistent=False)
        self.register_buffer("place_values", self.levels.cumprod(0) // self.levels, persistent=False)
        self.out = zero_linear(width, len(levels) * self.outputs())

    def outputs(self) -> int:
        return self.most

    def scores(self, outputs: Tensor) -> Tensor:
        """(..., dim, outputs) to logits (..., dim, levels)."""
        return outputs

    def predict(self, hidden: Tensor, *inputs: Tensor) -> Tensor:
        outputs = self.out(hidden).float().unflatten(-1, (len(self.levels), -1))
        exists = torch.arange(self.most, device=hidden.device) < self.levels[:, None]
        return self.scores(outputs).where(exists, NEVER)

    def loss(self, hidden: Tensor, target: Tokens) -> Tensor:
        assert target.ids is not None
        digits = target.ids[:, None] // self.place_values % self.levels
        return F.cross_entropy(self.predict(hidden).mT, digits) * len(self.levels)

    def draw(
        self, predict: Callable[..., Tensor], n: int, noise: Noise, temperature: float
    ) -> tuple[Tensor, Tensor]:
        log_p = (predict() / temperature).log_softmax(-1)
        digits = noise.choice(log_p)
        ids = (digits * self.place_values).sum(-1)
        return ids, log_p.gather(-1, digits[..., None]).sum((-1, -2))


class Ordinal(PerDimension):
    """A logistic density on each dimension, cut into its levels. The outer ones take the tails."""

    def outputs(self) -> int:
        return 2

    def scores(self, outputs: Tensor) -> Tensor:
        centre, log_scale = outputs.split(1, dim=-1)
        level = torch.arange(self.most, device=outputs.device)  # FSQ's quantisation levels
        last = self.levels[:, None] - 1
        sharpness = (-log_scale.clamp(-4, 4)).exp()
        offset = level - last / 2 - centre
        # sigmoid(b) - sigmoid(a) = sigmoid(b) * sigmoid(-a) * (1 - exp(a - b)), which is safe in logs
        below = F.logsigmoid((offset + 0.5) * sharpness) * (level < last)
        above = F.logsigmoid((0.5 - offset) * sharpness) * (level > 0)
        return below + above + (-(-sharpness).expm1()).log() * ((level > 0) & (level < last))


class Bitwise(PerDimension):
    """A softmax for each group of an id's bits, as in MaskBit. Given the hidden vector, they are independent.

    Args:
        bits: In a group. The highest group takes what is left.
    """

    def __init__(self, *, bits: int = 1) -> None:
        super().__init__()
        require_positive("Bitwise", bits=bits)
        self.bits = bits

    def digits(self, space: TokenSpace) -> Sequence[int]:
        codes = len(space.codes("The head Bitwise"))
        require(codes.bit_count() == 1, f"The head Bitwise needs a power of two of codes, and not {codes}.")
        total = codes.bit_length() - 1
        return [2 ** min(self.bits, total - first) for first in range(0, total, self.bits)]
