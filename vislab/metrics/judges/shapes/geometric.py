"""The judge of the Shapes2D family: fit both ideal shapes, and read the factors off the better fit."""

import math
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from vislab.datasets.builtin.shapes2d import SHAPES, shape_coverage
from vislab.io.digests import fingerprint
from vislab.metrics.judges.base import Judge, Reading
from vislab.metrics.judges.corruptions import gaussian_blur
from vislab.runtime import full_precision
from vislab.splits.builtin.shapes2d import FAMILY, RADII, RGB


class Fit(NamedTuple):
    centre: Tensor
    radius: Tensor
    color: Tensor
    error: Tensor
    """The squared error that remains."""
    misfit: Tensor
    """That error in units of the shape's contrast, per length of outline, so alike for all sizes."""
    unexplained: Tensor
    """The share of the image's variance that remains, after a blur that forgives a ragged outline."""


def soften(images: Tensor) -> Tensor:
    """Blur by one pixel in 32."""
    return gaussian_blur(images, images.shape[-1] / 32)


def stray_area(images: Tensor, background: RGB) -> Tensor:
    """(n,): the share of each image that is covered by blobs other than its largest."""
    ink = soften(images - images.new_tensor(background)[:, None, None]).abs().amax(1)
    inside = ink > ink.amax((1, 2), keepdim=True) / 2
    areas = [np.bincount(ndimage.label(mask)[0].ravel())[1:] for mask in inside.numpy()]
    return torch.tensor([blobs.sum() - blobs.max(initial=0) for blobs in areas]) / images.shape[-1] ** 2


def fit(images: Tensor, shape: str, background: RGB = (1, 1, 1)) -> Fit:
    """Least squares in position, radius and colour: moments to start, then Gauss-Newton steps."""
    size = images.shape[-1]
    behind = images.new_tensor(background)
    ink = behind[:, None] - images.flatten(2)
    strength = ink.abs().amax(1)
    inside = (strength > strength.amax(1, keepdim=True) / 2).float()
    axis = (torch.arange(size) + 0.5) / size
    area = inside.sum(1, keepdim=True).clamp_min(1)
    centre = inside @ torch.cartesian_prod(axis, axis).flip(1) / area
    pose = torch.cat([centre, (area / SHAPES[shape].area).sqrt() / size], dim=1)

    def cover(pose: Tensor) -> Tensor:
        return shape_coverage(shape, pose[:, :2], pose[:, 2], size).flatten(1)[:, None]

    for last in [False] * 4 + [True]:
        covered = cover(pose)
        tint = (ink * covered).sum(2, keepdim=True) / covered.square().sum(2, keepdim=True).clamp_min(1e-6)
        residual = ink - tint * covered
        contrast = tint.square().sum(1, keepdim=True).clamp_min(1e-6)
        if not last:
            slope = torch.cat([cover(pose + d) - cover(pose - d) for d in torch.eye(3) / (2 * size)], dim=1)
            damped_hessian = slope @ slope.mT + 0.1 * torch.eye(3)
            step = torch.linalg.solve(damped_hessian, slope @ residual.mT @ tint / contrast)
            pose = pose + step[..., 0].clamp(-1, 1) / size
    outline = SHAPES[shape].outline * pose[:, 2].clamp_min(1 / size)
    misfit = (residual.square() / contrast).mean(2).sum(1) / outline
    error = residual.square().sum((1, 2))
    remaining, total = (soften(part).var((2, 3)).sum(1) for part in (residual.view_as(images), images))
    return Fit(pose[:, :2], pose[:, 2], behind - tint[..., 0], error, misfit, remaining / (total + 1e-9))


@dataclass(frozen=True)
class GeometricJudge(Judge):
    """An image is well formed if its fit is close, and lies within these margins of the dataset's ranges.

    The looser bounds from `least_ink` on say whether it shows one object, without which it is no cell.
    """

    misfit: float = 0.0025
    color_margin: float = 0.1
    radius_margin: float = 0.02
    position_margin: float = 0.04
    least_ink: float = 0.2  # an image with no pixel this far from the background has no object
    most_unexplained: float = 0.2  # nor has one that a single shape explains so badly
    most_stray_area: float = 0.015  # nor one with further blobs, of about half a small triangle
    color_reach: float = 0.4  # a colour this far beyond the jitter of the nearer class is neither
    member: str = "shapes2d"

    def best_fit(self, images: Tensor) -> tuple[Tensor, Fit, Tensor]:
        """Which shape fits each image better, that fit, and whether the image shows one object."""
        style = FAMILY[self.member]
        with full_precision(images.device):
            first, second = (fit(images, shape, style.background) for shape in style.shapes)
            stray = stray_area(images, style.background)
        shape = (second.error < first.error).long()
        rows = torch.arange(len(images))
        best = Fit(*(torch.stack(pair)[shape, rows] for pair in zip(first, second, strict=True)))
        ink = images.new_tensor(style.background)[:, None, None] - images
        has_ink = ink.abs().amax((1, 2, 3)) > self.least_ink
        is_single = (best.unexplained < self.most_unexplained) & (stray < self.most_stray_area)
        return shape, best, has_ink & is_single

    def read(self, images: Tensor) -> Reading:
        style = FAMILY[self.member]
        shape, best, present = self.best_fit(images)
        rows = torch.arange(len(images))
        color_gap = (best.color[:, None] - torch.tensor(list(style.colors.values()))).abs()
        radius_gap, size = (best.radius[:, None] - torch.tensor(list(RADII.values()))).abs().min(1)
        color = color_gap.square().sum(2).argmin(1)
        well_formed = (
            (best.misfit < self.misfit)
            & (color_gap[rows, color].amax(1) < style.color_jitter + self.color_margin)
            & (radius_gap < style.radius_jitter + self.radius_margin)
            & ((best.centre - 0.5).abs().amax(1) < style.position_jitter + self.position_margin)
        )
        has_color = color_gap[rows, color].norm(dim=1) < style.color_jitter + self.color_reach
        color = color.where(has_color, -1)
        return Reading(torch.stack([shape, color, size], dim=1).where(present[:, None], -1), well_formed)

    def read_values(self, images: Tensor) -> dict[str, Tensor]:
        _, best, present = self.best_fit(images)
        values = torch.column_stack([best.color, best.radius]).where(present[:, None], torch.nan)
        return dict(zip(("color.r", "color.g", "color.b", "size.radius"), values.T, strict=True))

    @property
    def fingerprint(self) -> str:
        *bounds, member = astuple(self)
        in_force = [bound for bound in bounds if bound < math.inf]
        return fingerprint("geometric" if member == "shapes2d" else member, in_force)


ANY_INK: dict[str, Any] = dict.fromkeys(("most_unexplained", "most_stray_area", "color_reach"), math.inf)
"""The bounds under which any ink is read as an object."""
