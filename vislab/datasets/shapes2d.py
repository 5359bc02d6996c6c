"""Shapes2D: one anti-aliased shape on white, generated from a seed."""

import math

import numpy as np
import torch
from torch import Tensor

from vislab.datasets.source import Rows, Source, Table
from vislab.errors import require, require_positive, require_seed
from vislab.limits import within
from vislab.splits.named import SHAPES2D
from vislab.storage import fingerprint

# Lengths are shares of the image's side. Each jitter is uniform, up to that much either way.
COLORS = ((0.9, 0.1, 0.1), (0.1, 0.1, 0.9))
RADII = (0.32, 0.17)
COLOR_JITTER, RADIUS_JITTER, POSITION_JITTER = 0.1, 0.03, 0.08


def coverage(triangle: Tensor, centre: Tensor, radius: Tensor, size: int) -> Tensor:
    """How much of each pixel a shape covers, as (n, size, size).

    `triangle` (n,) picks an upright equilateral triangle over a circle. `centre` (n, 2) is the centroid
    as (x, y), and `radius` (n,) the circumradius. Coverage falls linearly over one pixel at the edge.
    """
    axis = (torch.arange(size) + 0.5) / size
    x, y = axis - centre[:, 0, None, None], axis[:, None] - centre[:, 1, None, None]
    radius = radius[:, None, None]
    to_circle = (x**2 + y**2).sqrt() - radius
    to_triangle = torch.maximum(y, (math.sqrt(3) * x.abs() - y) / 2) - radius / 2
    return (0.5 - size * torch.where(triangle[:, None, None], to_triangle, to_circle)).clamp(0, 1)


def paint(covered: Tensor, color: Tensor) -> Tensor:
    """Lay a colour (n, 3) over white, as (n, 3, size, size)."""
    return 1 - covered[:, None] * (1 - color[:, :, None, None])


class Shapes2D(Source):
    """Circles and triangles, red and blue, large and small.

    Args:
        per_cell: Images in each of the eight cells.
        image_size: Side of an image in pixels.
        seed: Seed of the jitter in colour, size and position.
    """

    default_split = "shapes2d"

    def __init__(self, per_cell: int = 1250, image_size: int = 32, seed: int = 0) -> None:
        require_positive("shapes2d", per_cell=per_cell)
        require(16 <= image_size <= 1024, f"shapes2d: image_size must be 16 to 1024, but is {image_size}.")
        require_seed("shapes2d", seed)
        count = per_cell * len(SHAPES2D)
        within("generated images", count, "shapes2d")
        labels = np.stack(np.unravel_index(np.arange(count) % len(SHAPES2D), SHAPES2D.shape), axis=1)
        jitter = np.random.RandomState(seed).uniform(-1, 1, (count, 6))
        self.color = (np.array(COLORS)[labels[:, 1]] + COLOR_JITTER * jitter[:, :3]).astype(np.float32)
        self.radius = (np.array(RADII)[labels[:, 2]] + RADIUS_JITTER * jitter[:, 3]).astype(np.float32)
        self.centre = (0.5 + POSITION_JITTER * jitter[:, 4:]).astype(np.float32)
        exact = {"color": dict(zip("rgb", self.color.T, strict=True)), "size": {"radius": self.radius}}
        self.table = Table(SHAPES2D, [f"{row:06d}" for row in range(count)], labels, exact)
        self.image_size = image_size
        self.fingerprint = fingerprint("shapes2d", per_cell, image_size, seed)

    def images(self, rows: Rows) -> Tensor:
        triangle, centre, radius, color = (
            torch.from_numpy(column[rows])
            for column in (self.table.labels[:, 0], self.centre, self.radius, self.color)
        )
        images = paint(coverage(triangle.bool(), centre, radius, self.image_size), color)
        return images.mul_(255).round_().div_(255)  # eight bits, so that an exported file is the same image
