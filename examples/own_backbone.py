"""A backbone whose blocks mix tokens with a convolution, and a conditioner with Fourier features.

vislab fit --config dit --model.backbone own_backbone.ConvBackbone
"""

import torch
from torch import Tensor, nn

from vislab.models import Backbone, Conditioning, Site


class ConvBlock(nn.Module):
    def __init__(self, width: int, grid: tuple[int, int, int], kernel: int) -> None:
        super().__init__()
        self.grid = grid
        self.modulation = nn.Linear(width, 2 * width)
        self.mix = nn.Conv3d(width, width, (1, kernel, kernel), padding="same", groups=width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.residual = Site()  # probes and hooks find it as blocks.<layer>.residual

    def forward(self, x: Tensor, adaln_input: Tensor, cache: object) -> Tensor:
        if cache is not None:
            raise ValueError("A convolution looks ahead, so it cannot serve a causal objective.")
        shift, scale = self.modulation(adaln_input).chunk(2, dim=-1)
        mixed = self.mix(x.mT.unflatten(2, self.grid)).flatten(2).mT
        normalised = nn.functional.layer_norm(mixed, mixed.shape[-1:])
        return self.residual(x + self.mlp(normalised * (1 + scale) + shift))


class ConvBackbone(Backbone):
    def __init__(self, width: int = 64, depth: int = 3, kernel: int = 3) -> None:
        super().__init__(width, depth, heads=1)
        self.kernel = kernel

    def make_block(self) -> nn.Module:
        return ConvBlock(self.width, self.grid, self.kernel)


class Sine(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.sin(x)


class FourierConditioning(Conditioning):
    def make_embedding(self, inputs: int, width: int) -> nn.Module:
        return nn.Sequential(nn.Linear(inputs, width), Sine(), nn.Linear(width, width))
