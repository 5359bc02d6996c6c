"""The judge of scenes with free coordinates: it finds each blot of ink, and reads it as a Shapes2D image."""

from dataclasses import astuple, dataclass
from typing import ClassVar

import torch
from torch import Tensor

from vislab.datasets.builtin.objects2d_free import FREE, SLOTS, TILE, FreeObjects2D, pack, unpack
from vislab.datasets.scenes import SceneFormat
from vislab.datasets.source import Source
from vislab.io.digests import fingerprint
from vislab.metrics.judges.base import Reading
from vislab.metrics.judges.shapes.blots import find_blots
from vislab.metrics.judges.shapes.detector import Detector
from vislab.metrics.judges.shapes.geometric import ANY_INK, GeometricJudge

MOST = SLOTS + 1  # blots that are read; a scene with so many is wrong whatever they are
STRAY = -1  # in a layout that was read: a blot that is no object


def has_free_coordinates(source: Source) -> bool:
    return isinstance(source, FreeObjects2D)


@dataclass(frozen=True)
class FreeDetector(Detector):
    """A scene is wrong with any blot that is not of an object's size, such as two objects that touch."""

    tolerance: int = 2
    """Pixels by which an object may miss its row, and its column."""

    scenes: ClassVar[SceneFormat] = FREE

    def read(self, images: Tensor) -> Reading:
        single = GeometricJudge(self.misfit, **ANY_INK)
        taken, positions, tiles = find_blots(images, single.least_ink, TILE, MOST)
        layout = torch.zeros_like(taken, dtype=torch.int64)
        well_formed = ~taken
        if taken.any():
            reading = single.read(tiles)
            shape, color, size = reading.classes.T
            is_object = size == 0  # what Shapes2D calls large
            layout[taken] = pack(2 * shape + color, positions).where(is_object, STRAY)
            well_formed[taken] = reading.well_formed & is_object
        return Reading(self.cells_of(taken.sum(1)), well_formed.all(1), layout)

    def same_layout(self, found: Tensor, asked: Tensor) -> Tensor:
        (found_kinds, found_at), (asked_kinds, asked_at) = unpack(found), unpack(asked)
        near = (found_at[:, :, None] - asked_at[:, None]).abs().amax(3) <= self.tolerance
        both_taken = (found > 0)[:, :, None] & (asked > 0)[:, None]
        pairs = near & both_taken & (found_kinds[:, :, None] == asked_kinds[:, None])
        return (pairs.sum(2) == (found != 0)).all(1) & (pairs.sum(1) == (asked > 0)).all(1)

    @property
    def fingerprint(self) -> str:
        return fingerprint("free detector", TILE, astuple(self))
