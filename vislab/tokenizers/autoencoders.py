"""One small convolutional autoencoder with three bottlenecks: Gaussian, a learned codebook, a lattice."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import torch
from einops.layers.torch import Rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.errors import require, require_positive
from vislab.limits import check_limit
from vislab.runtime import autocast
from vislab.tokenizers.base import MAX_CODES, Tokenizer, require_whole_patches


def _channels_last(x: Tensor) -> Tensor:
    """The layout in which a CPU convolves fastest."""
    return x.contiguous(memory_format=torch.channels_last) if x.is_cpu else x.contiguous()


class Autoencoder(Tokenizer):
    """Strided convolutions on either side of a bottleneck, so that a token depends on nearby pixels only."""

    def __init__(self, encoded: int, dim: int, patch: int, width: int) -> None:
        super().__init__()
        require_positive(type(self).__name__, dim=dim, width=width)
        require(patch in (2, 4, 8, 16, 32), f"{type(self).__name__}: patch must be 2, 4, 8, 16 or 32.")
        check_limit("weights", 16 * width * (width + dim), type(self).__name__)
        self.encoded = encoded  # features of a token before the bottleneck
        self.dim, self.patch, self.width = dim, patch, width

    def build(self, image_size: int) -> None:
        require_whole_patches(image_size, self.patch)
        self.make_layers()
        super().build(image_size)

    def make_layers(self) -> None:
        halvings = self.patch.bit_length() - 1
        channels = [3, *(max(self.width >> level, 8) for level in reversed(range(halvings)))]
        self.encoder = nn.Sequential()
        self.decoder = nn.Sequential(nn.Conv2d(self.dim, channels[-1], 3, padding=1))
        for fine, coarse in pairwise(channels):
            self.encoder.extend([nn.Conv2d(fine, coarse, 4, 2, 1), nn.SiLU()])
        self.encoder.extend([Rearrange("b c h w -> b (h w) c"), nn.Linear(channels[-1], self.encoded)])
        for coarse, fine in pairwise(reversed(channels)):
            self.decoder.extend([nn.SiLU(), nn.ConvTranspose2d(coarse, fine, 4, 2, 1)])

    @abstractmethod
    def bottleneck(self, features: Tensor) -> tuple[Tensor, Tensor | float]:
        """Features (batch, tokens, encoded) to latents (batch, tokens, dim) and a penalty."""

    def squeeze(self, images: Tensor) -> tuple[Tensor, Tensor | float]:
        features = self.encoder(_channels_last(images * 2 - 1)).float()
        with autocast(images.device, bf16=False):
            latents, penalty = self.bottleneck(features)
        return latents.mT.unflatten(2, (images.shape[2] // self.patch, -1)), penalty

    def to_latents(self, images: Tensor) -> Tensor:
        return self.squeeze(images)[0]

    def from_latents(self, latents: Tensor) -> Tensor:
        return (self.decoder(_channels_last(latents)).float() + 1) / 2

    def loss(self, images: Tensor) -> Tensor:
        latents, penalty = self.squeeze(images)
        return F.mse_loss(self.from_latents(latents), images).sqrt() + penalty


class VAE(Autoencoder):
    """Continuous tokens: the mean of a Gaussian posterior.

    Args:
        dim: Length of a token's vector.
        kl: Weight of the KL divergence per latent number, against the pixels' root mean squared error.
        patch: Side of the square of pixels that one token stands for.
        width: Channels on the grid of tokens. Each finer layer has half as many.
    """

    def __init__(self, dim: int = 5, kl: float = 0.01, patch: int = 8, width: int = 64) -> None:
        super().__init__(2 * dim, dim, patch, width)
        self.kl = kl

    def bottleneck(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = features.chunk(2, dim=-1)
        log_variance = log_variance.clamp(-20, 10)
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).mean() / 2
        latents = mean + (log_variance / 2).exp() * torch.randn_like(mean) if self.training else mean
        return latents, self.kl * divergence


class VQ(Autoencoder):
    """Discrete tokens from a learned codebook of unit vectors. Codes that fall out of use are replaced.

    Args:
        codes: Size of the codebook.
        dim: Length of a code's vector.
        patch: Side of the square of pixels that one token stands for.
        width: Channels on the grid of tokens. Each finer layer has half as many.
    """

    def __init__(self, codes: int = 1024, dim: int = 5, patch: int = 8, width: int = 64) -> None:
        super().__init__(dim, dim, patch, width)
        require(2 <= codes <= MAX_CODES, f"VQ: codes must be 2 to {MAX_CODES}, but is {codes}.")
        self.codes = codes

    def build(self, image_size: int) -> None:
        from vector_quantize_pytorch import VectorQuantize

        self.quantiser = VectorQuantize(
            self.dim,
            self.codes,
            use_cosine_sim=True,
            decay=0.98,
            dead_code_threshold_ratio=0.04,
            sync_codebook=torch.distributed.is_available() and torch.distributed.is_initialized(),
        )
        super().build(image_size)

    def bottleneck(self, features: Tensor) -> tuple[Tensor, Tensor]:
        latents, _, commitment = self.quantiser(features)
        return latents, 0.25 * commitment.sum()

    def codebook(self) -> Tensor:
        return self.quantiser.codebook


class FSQ(Autoencoder):
    """Discrete tokens by finite scalar quantisation: each dimension is rounded to a few levels.

    Args:
        levels: The number of levels in each dimension. Their product is the size of the codebook.
        patch: Side of the square of pixels that one token stands for.
        width: Channels on the grid of tokens. Each finer layer has half as many.
    """

    def __init__(self, levels: Sequence[int] = (4, 4, 4, 4, 4), patch: int = 8, width: int = 64) -> None:
        super().__init__(len(levels), len(levels), patch, width)
        require(
            min(levels) >= 3 and math.prod(levels) <= MAX_CODES,
            f"FSQ: each of the levels must be at least 3, and their product at most {MAX_CODES}.",
        )
        self.levels = tuple(levels)

    def build(self, image_size: int) -> None:
        import vector_quantize_pytorch

        self.quantiser = vector_quantize_pytorch.FSQ(list(self.levels or ()))
        super().build(image_size)

    def bottleneck(self, features: Tensor) -> tuple[Tensor, float]:
        return self.quantiser(features)[0], 0.0

    def codebook(self) -> Tensor:
        return self.quantiser.implicit_codebook


class LocalFSQ(FSQ):
    """FSQ with an MLP on each patch alone, so that a token neither sees nor draws its neighbours' pixels.

    Args:
        levels: The number of levels in each dimension. Their product is the size of the codebook.
        patch: Side of the square of pixels that one token stands for.
        width: Neurons in each hidden layer.
    """

    def __init__(self, levels: Sequence[int] = (4, 4, 4, 4, 4), patch: int = 16, width: int = 64) -> None:
        super().__init__(levels, patch, width)

    def make_layers(self) -> None:
        pixels = 3 * self.patch**2
        sides = {"p": self.patch, "q": self.patch}
        self.encoder = nn.Sequential(
            Rearrange("b c (h p) (w q) -> b (h w) (p q c)", **sides),
            nn.Linear(pixels, self.width),
            _Standardise(self.width),
            nn.SiLU(),
            nn.Linear(self.width, self.encoded),
        )
        self.decoder = nn.Sequential(
            Rearrange("b d h w -> b h w d"),
            nn.Linear(self.dim, self.width),
            nn.SiLU(),
            nn.Linear(self.width, self.width),
            nn.SiLU(),
            nn.Linear(self.width, pixels),
            Rearrange("b h w (p q c) -> b c (h p) (w q)", **sides),
        )


class _Standardise(nn.BatchNorm1d):
    """Batch norm over tokens. Without it, a plain background collapses the codebook in the first steps."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, 1)).view_as(x)
