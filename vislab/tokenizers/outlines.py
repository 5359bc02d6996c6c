"""Random outlines that belong to no dataset, on which a tokenizer can learn to code any shape."""

import math

import torch
from torch import Tensor

RADII = (0.07, 0.37)  # as shares of the image's side
OFFSET = 0.12  # the furthest that a centre lies from the image's
HARMONICS = range(2, 7)
CORNERS = range(5, 9)  # no triangles or squares, which datasets of shapes hold out


def random_outlines(count: int, size: int) -> Tensor:
    """The coverage (count, 1, size, size) of blobs and polygons, at any turn and scale."""
    axis = (torch.arange(size) + 0.5) / size - 0.5
    pixels = torch.complex(*torch.meshgrid(axis, axis, indexing="xy"))
    centres = torch.view_as_complex(torch.empty(count, 1, 1, 1, 2).uniform_(-OFFSET, OFFSET))
    radii = torch.empty(count, 1, 1, 1).uniform_(*RADII)
    points = (pixels - centres) / radii
    is_blob = torch.rand(count) < 0.5
    outside = torch.empty(count, 1, size, size)
    outside[is_blob] = _outside_blob(points[is_blob])
    outside[~is_blob] = _outside_polygon(points[~is_blob])
    return (0.5 - size * radii * outside).clamp(0, 1)


def _outside_blob(points: Tensor) -> Tensor:
    """The signed distance of complex points from a unit circle whose radius has a few random waves."""
    waves = torch.tensor(HARMONICS)[:, None, None]
    shape = (len(points), len(HARMONICS), 1, 1)
    amplitudes = 0.4 * torch.rand(shape) ** 3 * (2 / waves).sqrt()
    phases = 2 * math.pi * torch.rand(shape)
    edge = 1 + (amplitudes * (waves * points.angle() + phases).cos()).sum(1, keepdim=True)
    return points.abs() - edge.clamp_min(0.2)


def _outside_polygon(points: Tensor) -> Tensor:
    """The signed distance of complex points from an intersection of random half-planes."""
    corners = torch.randint(CORNERS.start, CORNERS.stop, (len(points), 1, 1, 1))
    shape = (len(points), max(CORNERS), 1, 1)
    sides = torch.arange(max(CORNERS))[:, None, None] % corners
    turns = torch.rand(corners.shape) + (sides + 0.9 * torch.rand(shape)) / corners
    normals = 2 * math.pi * turns
    distances = torch.empty(shape).uniform_(0.5, 1.1)
    return (points.real * normals.cos() + points.imag * normals.sin() - distances).amax(1, keepdim=True)
