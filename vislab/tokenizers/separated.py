"""Tokenizers whose latents keep colour apart from geometry.

Both learn geometry with one autoencoder of grey images. So a change of colour moves the latents of every
shape in the same way, which a generator that saw one blue shape can carry over to another.
"""

from typing import Literal

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.errors import require, require_positive
from vislab.limits import check_limit
from vislab.runtime import send
from vislab.tokenizers.base import median_color, require_whole_patches
from vislab.tokenizers.clustered import Clustered, equal_groups, kmeans
from vislab.tokenizers.outlines import random_outlines

INK_FALLOFF = 3.0  # in nats for each token of distance


class GreyAutoencoder(nn.Module):
    """Grey images (batch, 1, size, size) to latents of unit variance, and those to logits of grey values."""

    def __init__(self, dim: int, patch: int, width: int, overlap: int, noise: float) -> None:
        super().__init__()
        self.noise = noise
        self.encoder = nn.Sequential(
            nn.Conv2d(1, width // 2, patch + 2 * overlap, patch, overlap),
            nn.SiLU(),
            nn.Conv2d(width // 2, dim, 1),
            nn.BatchNorm2d(dim, affine=False),
        )
        self.decoder = nn.Sequential(
            nn.Conv2d(dim, width, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(width, width, 1),
            nn.SiLU(),
            nn.Conv2d(width, patch**2, 1),
            nn.PixelShuffle(patch),
        )

    def encode(self, grey: Tensor) -> Tensor:
        latents = self.encoder(grey).float()
        return latents + self.noise * torch.randn_like(latents) if self.training else latents

    def decode(self, latents: Tensor) -> Tensor:
        return self.decoder(latents.contiguous(memory_format=torch.channels_last)).float()


class Separated(Clustered):
    """A grey autoencoder, and the colour of the background."""

    background: Tensor

    def __init__(
        self, dim: int, codes: int | None, noise: float, patch: int | None, width: int, overlap: int
    ) -> None:
        super().__init__(codes)
        name = type(self).__name__
        require_positive(name, dim=dim, patch=patch)
        require(width >= 2, f"{name}: width must be at least 2, but is {width}.")
        require(noise >= 0 and overlap >= 0, f"{name}: noise and overlap start at 0.")
        self.dim, self.noise = dim, noise
        self.given_patch, self.width, self.overlap = patch, width, overlap

    def build(self, image_size: int) -> None:
        require(self.given_patch or image_size % 2 == 0, f"image_size must be even, but is {image_size}.")
        self.patch = self.given_patch or image_size // 2
        window = self.patch + 2 * self.overlap
        check_limit("weights", self.width * (self.width + 9 * self.dim + 2 * window**2), type(self).__name__)
        require_whole_patches(image_size, self.patch)
        self.grey = GreyAutoencoder(self.dim, self.patch, self.width, self.overlap, self.noise)
        self.register_buffer("background", torch.ones(3, 1, 1))
        super().build(image_size)

    def fit_statistics(self, images: Tensor) -> None:
        self.background.copy_(median_color(images))

    def loss(self, images: Tensor) -> Tensor:
        return F.mse_loss(self.from_latents(self.unquantised(images)), images).sqrt()


class PerChannel(Separated):
    """Red, green and blue each pass through the grey autoencoder, as their difference from the background.

    Args:
        dim: Numbers of a token for each of the three channels.
        codes: Size of the codebook, or null for continuous tokens.
        noise: Standard deviation of the noise on the latents in training, whose own is 1.
        patch: Side of the square of pixels that one token stands for.
        width: Neurons in each hidden layer of the decoder. The encoder has half as many.
        overlap: Pixels that the encoder sees beyond its patch, on each side.
    """

    builds_in = "It assumes a plain background, and codes red, green and blue apart, with the same weights."

    def __init__(
        self,
        *,
        dim: int = 3,
        codes: int | None = 1024,
        noise: float = 0.2,
        patch: int = 8,
        width: int = 128,
        overlap: int = 4,
    ) -> None:
        super().__init__(dim, codes, noise, patch, width, overlap)

    def unquantised(self, images: Tensor) -> Tensor:
        channels = rearrange(images - self.background, "b c h w -> (b c) 1 h w")
        return rearrange(self.grey.encode(channels), "(b c) d h w -> b (c d) h w", c=3)

    def from_latents(self, latents: Tensor) -> Tensor:
        channels = self.grey.decode(rearrange(latents, "b (c d) h w -> (b c) d h w", c=3))
        return self.background + rearrange(channels, "(b c) 1 h w -> b c h w", c=3)


class Matte(Separated):
    """An image as ink over a plain background. A token holds the ink's colour, and a code of where it lies.

    It suits flat objects on one background colour, and not photographs.

    Args:
        dim: Numbers of a token that code the ink's coverage. Three more hold its colour.
        codes: Size of the codebook, or null for continuous tokens.
        noise: Standard deviation of the noise on the coverage's code in training, whose own is 1.
        patch: Side of the square of pixels that one token stands for. By default half the image's side.
        width: Neurons in each hidden layer of the decoder. The encoder has half as many.
        overlap: Pixels that the encoder sees beyond its patch, on each side.
        criterion: The squared error of the pixels, or the cross-entropy of the coverage. The latter counts
            for each image by the length of its outline, so that small shapes weigh as much as large ones.
        color_scale: Multiplies the three numbers of colour, and so their weight in a generator's loss and
            in the choice of a code.
        colors: The number of colours to which a token's colour snaps, apart from its coverage. With null,
            k-means clusters whole tokens, or with `groups` finds as many colours as `codes`.
        groups: Product codes: the coverage is cut into so many pieces, each with `codes` codes of its own,
            and the colour is one more. With null, a token is one code.
        made_up: The share of its training images that are replaced by random blobs and polygons, so that it
            can code outlines that no seen cell has.
    """

    builds_in = "It assumes flat ink on a plain background, and keeps colour apart from outline."

    def __init__(
        self,
        *,
        dim: int = 16,
        codes: int | None = 64,
        noise: float = 0.15,
        patch: int | None = None,
        width: int = 128,
        overlap: int = 0,
        criterion: Literal["squared-error", "cross-entropy"] = "cross-entropy",
        color_scale: float = 1.0,
        colors: int | None = 16,
        groups: int | None = 8,
        made_up: float = 0.75,
    ) -> None:
        super().__init__(dim, codes, noise, patch, width, overlap)
        require_positive("Matte", color_scale=color_scale, colors=colors)
        require((codes or 0) % (colors or 1) == 0, f"Matte: codes must be a multiple of colors, {colors}.")
        require(0 <= made_up <= 1, f"Matte: made_up must be 0 to 1, but is {made_up}.")
        require(
            not made_up or criterion == "cross-entropy",
            "Matte: the criterion squared-error trains on the dataset's images alone, so set made_up to 0.",
        )
        if coverage_dims := equal_groups("Matte", dim, groups, codes):
            self.group_dims = (*coverage_dims, 3)
        self.colors, self.made_up = colors, made_up
        self.criterion, self.color_scale = criterion, color_scale

    def cluster(self, vectors: Tensor) -> Tensor:
        if self.colors is None:
            return super().cluster(vectors)
        if self.group_dims:
            centres = super().cluster(vectors)
            centres[:, -3:] = kmeans(vectors[:, -3:], self.colors).repeat(len(centres) // self.colors, 1)
            return centres
        coverages = kmeans(vectors[:, :-3], len(self.centres) // self.colors)
        colors = kmeans(vectors[:, -3:], self.colors)
        return torch.cat(
            [coverages.repeat_interleave(len(colors), 0), colors.repeat(len(coverages), 1)], dim=1
        )

    def codebook_sample(self, images: Tensor) -> Tensor:
        coverage, colors = self.matte(images)
        return self.latents_of(self.with_made_up(coverage), colors)

    def with_made_up(self, coverage: Tensor) -> Tensor:
        """A batch of coverages, of which the first are replaced by random outlines."""
        count = round(self.made_up * len(coverage))
        if not count:
            return coverage
        outlines = random_outlines(count, coverage.shape[-1])
        return torch.cat([send(outlines, coverage.device), coverage[count:]])

    def ink_colors(self, ink: Tensor) -> Tensor:
        """The colour of the strongest ink in each patch. An empty patch takes that of the nearest ink."""
        strength = ink.square().sum(1, keepdim=True).square()  # so that soft edges count for little
        sums = F.avg_pool2d(torch.cat([ink * strength, strength], dim=1), self.patch)
        places = torch.arange(sums.shape[-1], device=ink.device)
        nearness = torch.exp(-INK_FALLOFF * (places[:, None] - places).abs())
        spread = nearness @ sums @ nearness
        return spread[:, :3] / spread[:, 3:].clamp_min(1e-30)

    def per_pixel(self, colors: Tensor) -> Tensor:
        return F.interpolate(colors, scale_factor=self.patch, mode="bilinear")

    def matte(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The ink's coverage of each pixel, and its colour at each token."""
        ink = images - self.background
        colors = self.ink_colors(ink).float()
        full = self.per_pixel(colors)
        coverage = (ink * full).sum(1, keepdim=True) / (full.square().sum(1, keepdim=True) + 1e-3)
        return coverage, colors

    def unquantised(self, images: Tensor) -> Tensor:
        return self.latents_of(*self.matte(images))

    def latents_of(self, coverage: Tensor, colors: Tensor) -> Tensor:
        return torch.cat([self.grey.encode(coverage), colors * self.color_scale], dim=1)

    def from_latents(self, latents: Tensor) -> Tensor:
        coverage = self.grey.decode(latents[:, :-3]).sigmoid()
        return self.background + coverage * self.per_pixel(latents[:, -3:] / self.color_scale)

    def loss(self, images: Tensor) -> Tensor:
        if self.criterion == "squared-error":
            return super().loss(images)
        coverage = self.with_made_up(self.matte(images)[0])
        logits = self.grey.decode(self.grey.encode(coverage))
        target = coverage.float().clamp(0, 1)
        errors = F.binary_cross_entropy_with_logits(logits, target, reduction="none").mean((1, 2, 3))
        outlines = target.mean((1, 2, 3)).clamp_min(0.01).sqrt()  # they grow as the root of the area
        return (errors / outlines).mean()
