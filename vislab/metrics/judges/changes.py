"""Changes of size, position and background, which a learned judge should read through.

Any of them may be a factor of a dataset, or may hide one. So the judge trains one output layer, or head, for
each set of changes, and each factor then takes the most tolerant head that still reads it in real images.
"""

import math
from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

ZOOM = (0.6, 1.25)
SHIFT = 0.12  # of the side, either way
SHARE = 0.35  # of the training images get each change
LOST = 0.04  # accuracy that a change may cost, for a head to count as standing it


def _warp(images: Tensor, zoom: Tensor, shift: Tensor, mode: str) -> Tensor:
    matrix = torch.cat([torch.eye(2) / zoom[:, None, None], 2 * shift[:, :, None]], dim=2)
    grid = F.affine_grid(matrix, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, mode, padding_mode="border", align_corners=False).clamp(0, 1)


def resized(images: Tensor) -> Tensor:
    """Zoomed about the centre."""
    zoom = torch.empty(len(images)).uniform_(*map(math.log, ZOOM)).exp()
    return _warp(images, zoom, torch.zeros(len(images), 2), "bicubic")


def moved(images: Tensor) -> Tensor:
    """Shifted by whole pixels, so that fine textures stay sharp."""
    shift = torch.empty(len(images), 2).uniform_(-SHIFT, SHIFT)
    return _warp(images, torch.ones(len(images)), shift, "nearest")


def border_color(images: Tensor) -> Tensor:
    """(n, 3): the median colour of each image's outermost pixels."""
    sides = [images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1]]
    return torch.cat(sides, dim=-1).median(-1).values


def repainted(images: Tensor) -> Tensor:
    """With another colour, often a grey, in place of the border's."""
    count = len(images)
    old = border_color(images)[..., None, None]
    new = torch.rand(count, 1, 1, 1).lerp(torch.rand(count, 3, 1, 1), torch.rand(count, 1, 1, 1).round())
    reach = torch.empty(count, 1, 1, 1).uniform_(0.05, 0.5)
    background = (1 - (images - old).abs().amax(1, keepdim=True) / reach).clamp_min(0)
    is_object = (background[::2] == 0).float()
    between = is_object.cummax(3).values * is_object.flip(3).cummax(3).values.flip(3)
    background[::2] *= 1 - between  # in every other image, the object's inside keeps its colour
    return (images + 0.8 * background * (new - old)).clamp(0, 1)


CHANGES: dict[str, Callable[[Tensor], Tensor]] = {"size": resized, "position": moved, "background": repainted}
HEADS = torch.tensor(list(product([False, True], repeat=len(CHANGES))))
"""(heads, changes): the changes that each head trains on. The first head has none."""


def change_some(images: Tensor) -> tuple[Tensor, Tensor]:
    """The images with random changes, and (n, heads): which heads may train on each."""
    images = images.clone()
    applied = torch.rand(len(images), len(CHANGES)) < SHARE
    for change, chosen in zip(CHANGES.values(), applied.T, strict=True):
        if chosen.any():
            images[chosen] = change(images[chosen])
    return images, (applied[:, None] <= HEADS).all(2)


def most_tolerant(plain: Tensor, changed: Tensor) -> int:
    """The head for a factor, from its accuracy on real images (heads,) and changed ones (heads, changes)."""
    best = plain.max()
    stands_its_changes = ((changed >= best - LOST) | ~HEADS).all(1)
    eligible = stands_its_changes & (plain >= best - LOST / 2)
    return int((eligible * (HEADS.sum(1) + plain / 2)).argmax())
