"""The fixed set of corruptions that no judge may call well formed.

Each takes images (n, 3, size, size) and as many images of other cells. Strengths scale with the size.
"""

from collections.abc import Callable

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F


def gaussian_blur(images: Tensor, sigma: float) -> Tensor:
    axis = torch.arange(images.shape[-1], device=images.device)
    kernel = (-((axis[:, None] - axis) ** 2) / (2 * sigma**2)).softmax(1)
    return kernel @ images @ kernel.T


def noise(images: Tensor, others: Tensor) -> Tensor:
    """Gaussian noise of standard deviation 0.25."""
    normal = torch.randn_like(images, device="cpu").to(images.device)  # so that every device draws the same
    return (images + 0.25 * normal).clamp(0, 1)


def blank(images: Tensor, others: Tensor) -> Tensor:
    """The image's median colour everywhere."""
    return images.flatten(2).median(2).values[..., None, None].expand_as(images)


def scrambled(images: Tensor, others: Tensor) -> Tensor:
    """The tiles of a 4 × 4 grid, shuffled."""
    size = images.shape[-1]
    padded = F.pad(images, (0, -size % 4, 0, -size % 4), mode="replicate")
    tiles = rearrange(padded, "n c (y h) (x w) -> n (y x) c h w", y=4, x=4)
    tiles = tiles[torch.arange(len(tiles))[:, None], torch.rand(len(tiles), 16).argsort(1)]
    return rearrange(tiles, "n (y x) c h w -> n c (y h) (x w)", y=4)[..., :size, :size]


def blurred(images: Tensor, others: Tensor) -> Tensor:
    """A Gaussian blur whose standard deviation is a sixteenth of the side."""
    return gaussian_blur(images, images.shape[-1] / 16)


def blended(images: Tensor, others: Tensor) -> Tensor:
    """The mean of two images from different cells."""
    return (images + others) / 2


CORRUPTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    corruption.__name__: corruption for corruption in (noise, blank, scrambled, blurred, blended)
}


def partners(cells: Tensor) -> Tensor:
    """For each item, the position of a random item of another cell."""
    return (torch.rand(len(cells), len(cells)) + (cells[:, None] != cells)).argmax(1)
