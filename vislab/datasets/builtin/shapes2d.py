"""Shapes2D and its family: one anti-aliased shape on a plain background, generated from a seed."""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vislab.datasets.source import Rows, Source, Table
from vislab.errors import require, require_positive, require_seed
from vislab.io.digests import fingerprint
from vislab.limits import check_limit
from vislab.splits.builtin.shapes2d import FAMILY, RADII, RGB

ROOT2, ROOT3 = math.sqrt(2), math.sqrt(3)


class Shape(NamedTuple):
    distance: Callable[[Tensor, Tensor, Tensor], Tensor]
    """From x and y, relative to the centroid, and the radius: how far a point lies outside the outline."""
    area: float
    outline: float
    """Its length. This and the area are for a radius of 1."""


def _triangle(x: Tensor, y: Tensor, radius: Tensor) -> Tensor:
    return torch.maximum(y, (ROOT3 * x.abs() - y) / 2) - radius / 2


def _cross(x: Tensor, y: Tensor, radius: Tensor) -> Tensor:
    along, across = torch.maximum(x.abs(), y.abs()), torch.minimum(x.abs(), y.abs())
    return torch.maximum(along - radius, across - radius / 3)


def _hexagon(x: Tensor, y: Tensor, radius: Tensor) -> Tensor:
    return torch.maximum(y.abs(), (ROOT3 * x.abs() + y.abs()) / 2) - radius * ROOT3 / 2


def _frame(x: Tensor, y: Tensor, radius: Tensor) -> Tensor:
    """A square whose hole has three sevenths of its side."""
    half_side = radius / ROOT2
    return (torch.maximum(x.abs(), y.abs()) - 5 / 7 * half_side).abs() - 2 / 7 * half_side


SHAPES = {
    "circle": Shape(lambda x, y, radius: (x**2 + y**2).sqrt() - radius, math.pi, 2 * math.pi),
    "triangle": Shape(_triangle, 3 * ROOT3 / 4, 3 * ROOT3),
    "wedge": Shape(lambda x, y, radius: _triangle(y, -x, radius), 3 * ROOT3 / 4, 3 * ROOT3),
    "square": Shape(lambda x, y, radius: torch.maximum(x.abs(), y.abs()) - radius / ROOT2, 2, 4 * ROOT2),
    "frame": Shape(_frame, 80 / 49, 40 / 7 * ROOT2),
    "diamond": Shape(lambda x, y, radius: (x.abs() + y.abs() - radius) / ROOT2, 2, 4 * ROOT2),
    "cross": Shape(_cross, 20 / 9, 8),
    "hexagon": Shape(_hexagon, 3 * ROOT3 / 2, 6),
    "star": Shape(lambda x, y, r: torch.minimum(_triangle(x, y, r), _triangle(x, -y, r)), ROOT3, 4 * ROOT3),
}


def shape_coverage(shape: str, centre: Tensor, radius: Tensor, size: int) -> Tensor:
    """How much of each pixel a shape covers, as (n, size, size).

    `centre` (n, 2) is the centroid as (x, y), and `radius` (n,) the distance to the farthest corner or the
    end of an arm. Coverage falls linearly over one pixel at the edge.
    """
    axis = (torch.arange(size) + 0.5) / size
    x, y = axis - centre[:, 0, None, None], axis[:, None] - centre[:, 1, None, None]
    return (0.5 - size * SHAPES[shape].distance(x, y, radius[:, None, None])).clamp(0, 1)


def coverage(
    second: Tensor,
    centre: Tensor,
    radius: Tensor,
    size: int,
    shapes: tuple[str, str] = ("circle", "triangle"),
) -> Tensor:
    """The same for a batch in which `second` (n,) picks the second of two shapes over the first."""
    first_shape, second_shape = (shape_coverage(shape, centre, radius, size) for shape in shapes)
    return torch.where(second[:, None, None], second_shape, first_shape)


def paint(covered: Tensor, color: Tensor, background: RGB = (1, 1, 1)) -> Tensor:
    """Lay a colour (n, 3) over the background, as (n, 3, size, size)."""
    behind = color.new_tensor(background)[:, None, None]
    return behind - covered[:, None] * (behind - color[:, :, None, None])


class Shapes2D(Source):
    """Circles and triangles, red and blue, large and small, on white.

    Args:
        per_cell: Images in each of the eight cells.
        image_size: Side of an image in pixels.
        seed: Seed of the jitter in colour, size and position.
    """

    member: ClassVar[str] = "shapes2d"
    default_split = member

    def __init__(self, per_cell: int = 1250, image_size: int = 32, seed: int = 0) -> None:
        name, style = self.member, FAMILY[self.member]
        require_positive(name, per_cell=per_cell)
        require(16 <= image_size <= 1024, f"{name}: image_size must be 16 to 1024, but is {image_size}.")
        require_seed(name, seed)
        space = style.space
        count = per_cell * len(space)
        check_limit("generated images", count, name)
        labels = np.stack(np.unravel_index(np.arange(count) % len(space), space.shape), axis=1)
        jitter = np.random.RandomState(seed).uniform(-1, 1, (count, 6))
        colors, radii = np.array(list(style.colors.values())), np.array(list(RADII.values()))
        self.color = (colors[labels[:, 1]] + style.color_jitter * jitter[:, :3]).astype(np.float32)
        self.radius = (radii[labels[:, 2]] + style.radius_jitter * jitter[:, 3]).astype(np.float32)
        self.centre = (0.5 + style.position_jitter * jitter[:, 4:]).astype(np.float32)
        exact = {"color": dict(zip("rgb", self.color.T, strict=True)), "size": {"radius": self.radius}}
        self.table = Table(space, [f"{row:06d}" for row in range(count)], labels, exact)
        self.image_size = image_size
        self.fingerprint = fingerprint(name, per_cell, image_size, seed)

    def images(self, rows: Rows) -> Tensor:
        style = FAMILY[self.member]
        shape, centre, radius, color = (
            torch.from_numpy(column[rows])
            for column in (self.table.labels[:, 0], self.centre, self.radius, self.color)
        )
        covered = coverage(shape.bool(), centre, radius, self.image_size, style.shapes)
        images = paint(covered, color, style.background)
        return images.mul_(255).round_().div_(255)  # eight bits, so that an exported file is the same image


class Night(Shapes2D):
    """Squares and crosses, yellow and cyan, on near black."""

    default_split = member = "shapes2d-night"


class Fog(Shapes2D):
    """Circles and diamonds, green and purple, on grey, with wider jitter."""

    default_split = member = "shapes2d-fog"


class Sand(Shapes2D):
    """Hexagons and stars, orange and teal, on beige."""

    default_split = member = "shapes2d-sand"


class Slate(Shapes2D):
    """Squares and wedges, pink and lime, on dark blue, with wider jitter."""

    default_split = member = "shapes2d-slate"


MEMBERS = {kind.member: kind for kind in (Shapes2D, Night, Fog, Sand, Slate)}
