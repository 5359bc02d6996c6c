"""The network under every objective: by default a transformer with adaLN-Zero, as in DiT."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.config.specs import Configurable
from vislab.errors import require, require_positive
from vislab.limits import check_limit
from vislab.models.attention import Attention, CrossAttention, KVCache, Site
from vislab.models.conditioning import Conditioning


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def gelu(x: Tensor) -> Tensor:
    """`F.gelu`. On a CPU, a transposed tensor gets torch's own kernel, which is faster than oneDNN's."""
    return F.gelu(x.mT).mT if x.is_cpu else F.gelu(x)


def modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    ones = x.new_ones(x.shape[-1])  # on a CPU, the norm is vectorised only with a weight and a bias
    normalised = F.layer_norm(x, ones.shape, ones, 0 * ones, 1e-6)
    return torch.addcmul(shift, normalised.to(shift.dtype), 1 + scale)


class Block(nn.Module):
    """Attention and an MLP, each shifted, scaled and gated by the condition (adaLN-Zero)."""

    def __init__(self, width: int, heads: int, neurons: int) -> None:
        super().__init__()
        self.modulation = zero_linear(width, 6 * width)
        self.attention = Attention(width, heads)
        self.up = nn.Linear(width, neurons)
        self.down = nn.Linear(neurons, width)
        self.neurons = Site()  # (batch, tokens, neurons)
        self.residual = Site()  # (batch, tokens, width), after the block

    def forward(self, x: Tensor, adaln_input: Tensor, cache: KVCache | None) -> Tensor:
        shift1, scale1, gate1, shift2, scale2, gate2 = self.modulation(adaln_input).chunk(6, dim=-1)
        x = x + gate1 * self.attention(modulate(x, shift1, scale1), cache)
        neurons = self.neurons(gelu(self.up(modulate(x, shift2, scale2))))
        x = x + gate2 * self.down(neurons)
        return self.residual(x)


class Backbone(Configurable, nn.Module):
    """A transformer. A subclass overrides `make_block`, or `build` and `forward` for a whole other network.

    Args:
        width: Length of the residual stream's vectors.
        depth: Number of blocks.
        heads: Attention heads in a block.
        mlp_ratio: Neurons in a block's MLP, as a multiple of the width.
    """

    grid: tuple[int, int, int]
    """(frames, height, width) in tokens. It is set before `build`."""
    embeds_positions = True
    """Whether a learned vector for its position is added to each token."""
    can_be_causal = True
    """Whether the blocks take a KV cache, which a causal objective needs."""

    def __init__(self, width: int = 64, depth: int = 3, heads: int = 2, mlp_ratio: int = 2) -> None:
        super().__init__()
        require_positive("backbone", width=width, depth=depth, heads=heads, mlp_ratio=mlp_ratio)
        require(width % heads == 0, f"backbone: width {width} is not a multiple of heads.")
        check_limit("weights", depth * (10 + 2 * mlp_ratio) * width**2, "The backbone")
        self.width, self.depth, self.heads, self.mlp_ratio = width, depth, heads, mlp_ratio

    @property
    def tokens(self) -> int:
        return math.prod(self.grid)

    @property
    def mlp_width(self) -> int:
        return self.width * self.mlp_ratio

    def make_block(self) -> nn.Module:
        """A module that is called as `block(x, adaln_input, cache)`, and gives the new `x`.

        `x` is (batch, tokens, width), and `adaln_input` (batch, 1, width) holds the condition and the time.
        `cache` is None unless the objective is causal.
        """
        return Block(self.width, self.heads, self.mlp_width)

    def build(self, conditioning: Conditioning, factors: int) -> None:
        """Make the layers, for so many factors and the tokens of `self.grid`."""
        frames, height, width = self.grid
        self.entry = conditioning.entry
        self.linear = conditioning.embedding == "linear"
        self.factor_count = factors if conditioning.context else None
        if self.embeds_positions:
            self.position = nn.Parameter(torch.randn(height * width, self.width) * 0.5)
        self.blocks = nn.ModuleList(self.make_block() for _ in range(self.depth))
        self.modulation = zero_linear(self.width, 2 * self.width)
        self.moment = nn.Parameter(torch.randn(frames, 1, self.width) * 0.5) if frames > 1 else None
        if self.entry == "cross-attention":
            layers = (CrossAttention(self.width, self.heads, conditioning.is_text) for _ in range(self.depth))
            self.cross = nn.ModuleList(layers)

    def adaln_input(self, condition: Tensor, time: Tensor | None) -> Tensor:
        """The vector (batch, width) from which every shift, scale and gate is a linear map."""
        if self.linear and self.entry == "adaln":
            return condition.sum(1) + F.silu(torch.ones_like(condition[:, 0]) if time is None else time)
        summary = condition.sum(1) if self.entry == "adaln" else torch.ones_like(condition[:, 0])
        return F.silu(summary if time is None else summary + time)

    def forward(
        self, x: Tensor, condition: Tensor, time: Tensor | None = None, cache: KVCache | None = None
    ) -> Tensor:
        """From embedded tokens `x` (batch, tokens, width) to hidden vectors of the same shape.

        `condition` is (batch, factors, width), and `time` (batch, width) an embedded noise level.
        With a `cache`, attention is causal, and `x` follows the tokens that the cache holds.
        """
        first = 0 if cache is None else cache.tokens
        count = x.shape[1]
        span = slice(first, first + count)
        if self.embeds_positions:
            position = self.position if self.moment is None else (self.moment + self.position).flatten(0, 1)
            x = x + position[span]
        if self.factor_count:  # a clip's context frames follow the factors, if it has any
            condition, context = condition.tensor_split([self.factor_count], dim=1)
            x = x + F.pad(context, (0, 0, 0, self.tokens - context.shape[1]))[:, span]
        if self.entry == "grid":
            x = x + condition[:, span]
        adaln_input = self.adaln_input(condition, time)[:, None]
        if self.entry == "prefix" and not first:
            x = torch.cat([condition, x], dim=1)
        for layer, block in enumerate(self.blocks):
            if self.entry == "cross-attention":
                x = x + self.cross[layer](x, condition)
            x = block(x, adaln_input, cache)
        if cache is not None:
            cache.tokens += count
        shift, scale = self.modulation(adaln_input).chunk(2, dim=-1)
        return modulate(x[:, -count:], shift, scale)

    @contextmanager
    def residuals(self, layers: Iterable[int]) -> Iterator[list[Tensor]]:
        """Collect the outputs of these blocks at the image's tokens, in the order in which they run."""
        states: list[Tensor] = []

        def collect(block: nn.Module, inputs: object, output: Tensor) -> None:
            states.append(output[:, -self.tokens :])

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(self.blocks[layer].register_forward_hook(collect))
            yield states
