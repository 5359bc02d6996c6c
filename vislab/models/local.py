"""Backbones with convolutions, which treat nearby tokens in the same way everywhere."""

from typing import Literal

from torch import Tensor, nn

from vislab.errors import require, require_known
from vislab.models.attention import KVCache, Site
from vislab.models.backbone import Backbone, Block, gelu, modulate, zero_linear
from vislab.models.conditioning import Conditioning


class GridConvolution(nn.Conv2d):
    """From tokens (batch, tokens, inputs) that lie on a grid to (batch, tokens, outputs)."""

    def __init__(
        self, inputs: int, outputs: int, grid: tuple[int, int], kernel: int, groups: int = 1
    ) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2, groups=groups)
        self.grid = grid

    def forward(self, x: Tensor) -> Tensor:
        channels = x.unflatten(1, self.grid).movedim(3, 1)
        return super().forward(channels).movedim(1, 3).flatten(1, 2)


def require_plain_grid(backbone: Backbone, conditioning: Conditioning) -> None:
    name = type(backbone).__name__
    require(backbone.grid[0] == 1, f"{name} takes images, and no clips.")
    require(conditioning.entry != "prefix", f"{name} has no place for a prefix. Use the entry adaln.")


class LocalBlock(nn.Module):
    """The transformer's block, with a depthwise convolution and a linear layer in place of attention."""

    def __init__(self, width: int, neurons: int, grid: tuple[int, int], kernel: int) -> None:
        super().__init__()
        self.modulation = zero_linear(width, 6 * width)
        self.convolution = GridConvolution(width, width, grid, kernel, groups=width)
        self.out = nn.Linear(width, width)
        self.up = nn.Linear(width, neurons)
        self.down = nn.Linear(neurons, width)
        self.neurons = Site()  # (batch, tokens, neurons)
        self.residual = Site()  # (batch, tokens, width), after the block

    def forward(self, x: Tensor, adaln_input: Tensor, cache: KVCache | None) -> Tensor:
        shift1, scale1, gate1, shift2, scale2, gate2 = self.modulation(adaln_input).chunk(6, dim=-1)
        x = x + gate1 * self.out(self.convolution(modulate(x, shift1, scale1)))
        neurons = self.neurons(gelu(self.up(modulate(x, shift2, scale2))))
        x = x + gate2 * self.down(neurons)
        return self.residual(x)


class LocalBackbone(Backbone):
    """Convolutions for attention, and no position embedding. Only the image's border tells where a token is.

    Args:
        width: Length of the residual stream's vectors.
        depth: Number of blocks.
        kernel: Side of a convolution, in tokens. A token sees `depth * (kernel // 2)` tokens each way.
        mlp_ratio: Neurons in a block's MLP, as a multiple of the width.
    """

    embeds_positions = False
    can_be_causal = False

    def __init__(self, *, width: int = 64, depth: int = 3, kernel: int = 5, mlp_ratio: int = 2) -> None:
        super().__init__(width, depth, 1, mlp_ratio)
        require(
            1 <= kernel <= 255 and kernel % 2, f"backbone: kernel must be odd, from 1 to 255, not {kernel}."
        )
        self.kernel = kernel

    def build(self, conditioning: Conditioning, factors: int) -> None:
        require_plain_grid(self, conditioning)
        super().build(conditioning, factors)

    def make_block(self) -> nn.Module:
        return LocalBlock(self.width, self.mlp_width, self.grid[1:], self.kernel)


class DepthwiseBlock(Block):
    """The transformer's block, after each token has taken in its eight neighbours."""

    def __init__(self, width: int, heads: int, neurons: int, grid: tuple[int, int]) -> None:
        super().__init__(width, heads, neurons)
        self.convolution = GridConvolution(width, width, grid, 3, groups=width)

    def forward(self, x: Tensor, adaln_input: Tensor, cache: KVCache | None) -> Tensor:
        return super().forward(x + self.convolution(x), adaln_input, cache)


class HybridBackbone(Backbone):
    """The transformer with a 3 × 3 convolution in each block, so that it knows which tokens are neighbours.

    Args:
        width: Length of the residual stream's vectors.
        depth: Number of blocks.
        heads: Attention heads in a block.
        mlp_ratio: Neurons in a block's MLP, as a multiple of the width.
        convolution: A `depthwise` one stands before the block, as in Chu et al. (arXiv 2102.10882). A `full`
            one is the MLP's first layer, with nine times its weights. It learns outlines that span tokens.
    """

    can_be_causal = False

    def __init__(
        self,
        *,
        width: int = 64,
        depth: int = 3,
        heads: int = 2,
        mlp_ratio: int = 2,
        convolution: Literal["depthwise", "full"] = "depthwise",
    ) -> None:
        super().__init__(width, depth, heads, mlp_ratio)
        require_known("backbone.convolution", [convolution], ("depthwise", "full"))
        self.convolution = convolution

    def build(self, conditioning: Conditioning, factors: int) -> None:
        require_plain_grid(self, conditioning)
        super().build(conditioning, factors)

    def make_block(self) -> nn.Module:
        if self.convolution == "depthwise":
            return DepthwiseBlock(self.width, self.heads, self.mlp_width, self.grid[1:])
        block = super().make_block()
        block.up = GridConvolution(self.width, self.mlp_width, self.grid[1:], 3)
        return block
