"""Images that show no object, as untrained generators draw them. A judge learns to read them as no cell.

Each kind takes real images (n, 3, size, size) on the CPU, for their colours and textures, and gives as many.
"""

import torch
from einops import rearrange, repeat
from torch import Tensor
from torch.nn import functional as F

from vislab.metrics.judges.changes import border_color
from vislab.metrics.judges.corruptions import gaussian_blur

GRIDS = (2, 4, 8)
POOL = 12  # real images that garbage is made from


def _tiles(images: Tensor) -> tuple[Tensor, int]:
    """All tiles of all images under a random grid, shuffled, and the tiles along a side."""
    grid = GRIDS[int(torch.randint(len(GRIDS), ()))]
    spare = -images.shape[-1] % grid
    padded = F.pad(images, (0, spare, 0, spare), mode="replicate")
    tiles = rearrange(padded, "n c (y h) (x w) -> (n y x) c h w", y=grid, x=grid)
    return tiles[torch.randperm(len(tiles))], grid


def _field(count: int, channels: int, size: int, coarsest: int) -> Tensor:
    """Gaussian noise whose grain is anything from a pixel to `1 / coarsest` of the side."""
    side = round(coarsest * (size / coarsest) ** float(torch.rand(())))
    return F.interpolate(torch.randn(count, channels, side, side), size, mode="bilinear")


def mosaic(images: Tensor) -> Tensor:
    """Tiles of any image in any place, as random tokens decode."""
    tiles, grid = _tiles(images)
    return rearrange(tiles, "(n y x) c h w -> n c (y h) (x w)", y=grid, x=grid)


def wallpaper(images: Tensor) -> Tensor:
    """A blend of two tiles in every place, as one repeated token decodes."""
    tiles, grid = _tiles(images)
    blends = tiles[: len(images)].lerp(tiles[-len(images) :], torch.rand(len(images), 1, 1, 1))
    return repeat(blends, "n c h w -> n c (y h) (x w)", y=grid, x=grid)


def clouds(images: Tensor) -> Tensor:
    """Noise of any strength and grain, about a colour between the image's mean and a random one."""
    count, _, size, _ = images.shape
    tint, strength, colorful = torch.rand(3, count, 1, 1, 1)
    color = images.mean((2, 3), keepdim=True).lerp(torch.rand(count, 3, 1, 1), tint**2)
    field = _field(count, 3, size, 2)
    return color + 0.7 * strength**2 * field[:, :1].lerp(field, colorful)


def specks(images: Tensor) -> Tensor:
    """Scattered blots in the object's colour, on the background."""
    count, _, size, _ = images.shape
    background = border_color(images)[..., None, None]
    ink = images - background
    weight = ink.square().sum(1, keepdim=True) + 1e-6
    color = (ink * weight).sum((2, 3), keepdim=True) / weight.sum((2, 3), keepdim=True)
    covered = 2 * (_field(count, 1, size, 6) - torch.rand(count, 1, 1, 1))
    return background + covered.clamp(0, 1) * color


def average(images: Tensor) -> Tensor:
    """A mean of all the images, often faded and smudged, as a model that predicts the mean draws it."""
    count = len(images)
    weights = (0.5 * torch.randn(count, count)).softmax(1)
    mean = (weights @ images.flatten(1)).view_as(images)
    fade, smudge = torch.rand(2, count, 1, 1, 1) ** 2
    faded = mean.lerp(images, 0.3 * fade).lerp(border_color(mean)[..., None, None], 0.8 * fade)
    return faded.lerp(specks(images), 0.3 * smudge)


GARBAGE = (mosaic, wallpaper, clouds, specks, average)


def garbage(images: Tensor, each: int) -> Tensor:
    """`each` images of every kind. Some are blurred, so that blur is no sign of garbage."""
    size, pool = images.shape[-1], images[:POOL].cpu()
    made = torch.cat([kind(pool)[:each, :, :size, :size] for kind in GARBAGE]).clamp(0, 1)
    return made.lerp(gaussian_blur(made, size / 24), torch.rand(len(made), 1, 1, 1)).to(images.device)


def rough(images: Tensor) -> Tensor:
    """Images as a weak generator draws them: bent, blurred, faded and blotchy, but still of an object."""
    count, _, size, _ = images.shape
    bend, blur, fade, blotch = torch.rand(4, count, 1, 1, 1)
    grid = F.affine_grid(torch.eye(2, 3).expand(count, 2, 3), list(images.shape), align_corners=False)
    flow = 0.08 * bend * F.interpolate(torch.randn(count, 2, 6, 6), size, mode="bilinear")
    made = F.grid_sample(images.cpu(), grid + flow.movedim(1, 3), padding_mode="border", align_corners=False)
    made = made.lerp(gaussian_blur(made, size / 20), blur)
    made = made.lerp(made.mean((2, 3), keepdim=True), 0.3 * fade)
    return (made + 0.2 * blotch**2 * _field(count, 3, size, 4)).clamp(0, 1).to(images.device)
