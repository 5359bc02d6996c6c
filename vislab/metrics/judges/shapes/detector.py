"""Objects2D's judge: it counts and places objects by reading each place as a Shapes2D image."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import ClassVar

import torch
from einops import rearrange
from torch import Tensor

from vislab.datasets.builtin.objects2d import GRID, SIDE, counts_of
from vislab.datasets.scenes import SceneFormat
from vislab.errors import require, require_known
from vislab.io.digests import fingerprint
from vislab.metrics.judges.base import Judge, Reading
from vislab.metrics.judges.shapes.geometric import ANY_INK, GeometricJudge
from vislab.models.noise import Noise
from vislab.splits import FactorSpace


@dataclass(frozen=True)
class Detector(Judge):
    """Any ink in a place counts as an object, so a smudge or an object astride two places is an error."""

    counts: list[int]
    """The number of objects in each cell."""
    misfit: float = 0.005  # Shapes2D's bound, for a place with half its side

    scenes: ClassVar[SceneFormat] = GRID

    @classmethod
    def for_space(cls, space: FactorSpace) -> "Detector":
        return cls(counts_of(space))

    def read(self, images: Tensor) -> Reading:
        single = GeometricJudge(self.misfit, **ANY_INK)
        tiles = rearrange(images, "n c (y h) (x w) -> n (y x) c h w", y=SIDE, x=SIDE)
        taken = (1 - tiles).amax((2, 3, 4)) > single.least_ink
        layout = torch.zeros_like(taken, dtype=torch.int64)
        well_formed = ~taken
        if taken.any():
            reading = single.read(tiles[taken])
            shape, color, size = reading.classes.T
            layout[taken] = 1 + 2 * shape + color
            well_formed[taken] = reading.well_formed & (size == 0)
        return Reading(self.cells_of(taken.sum(1)), well_formed.all(1), layout)

    def cells_of(self, counts: Tensor) -> Tensor:
        """(n, 1): the cell with each number of objects, or -1."""
        matches = counts[:, None] == torch.tensor(self.counts)
        return matches.long().argmax(1).where(matches.any(1), -1)[:, None]

    def random_scenes(self, cells: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """A layout for each of these cells, and its exact values."""
        layouts = self.scenes.random(torch.tensor(self.counts)[cells], noise.uniform(2, self.scenes.slots))
        return layouts, self.scenes.exact_values(layouts)

    def read_scenes(self, scenes: Iterable[object]) -> tuple[Tensor, Tensor]:
        """The cells and layouts of scenes as a user writes them."""
        layouts = []
        for scene in scenes:
            require(isinstance(scene, str), "A scene is text, such as `red circle at 0,3`.")
            layouts.append(self.scenes.read(str(scene)))
        counts = [int(layout.count_nonzero()) for layout in layouts]
        require_known("number of objects", map(str, counts), map(str, self.counts))
        return torch.tensor(list(map(self.counts.index, counts))), torch.stack(layouts)

    @property
    def fingerprint(self) -> str:
        return fingerprint("detector", astuple(self))
