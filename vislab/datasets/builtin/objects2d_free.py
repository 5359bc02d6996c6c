"""Objects2D without its grid: an object may stand at any pixel, and is asked for by its coordinates."""

import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.datasets.builtin import shapes2d
from vislab.datasets.builtin.objects2d import KINDS, Scenes, looks, object_texts, read_object
from vislab.datasets.builtin.scenes import draw, scatter
from vislab.datasets.scenes import SceneFormat
from vislab.datasets.source import Rows
from vislab.errors import require
from vislab.io.digests import fingerprint
from vislab.splits import FactorSpace
from vislab.splits.named import OBJECTS2D

SIZE = 64
TILE = 16  # an object is as large as in a Shapes2D image of this side
SLOTS = 10
FIRST, LAST = 7, SIZE - 7  # the coordinates at which an object fits into the image
GAP = 15  # pixels between two centres, at which objects do not touch
POSITIONS = torch.cartesian_prod(*[torch.arange(FIRST, LAST + 1)] * 2)
# A layout is (..., SLOTS), in any order: 0 for an empty slot, else what `pack` makes of an object.


def pack(kinds: Tensor, positions: Tensor) -> Tensor:
    """From the index in KINDS, and (x, y) in whole pixels from the top left corner."""
    return 1 + kinds + len(KINDS) * (positions[..., 0] + (SIZE + 1) * positions[..., 1])


def unpack(layouts: Tensor) -> tuple[Tensor, Tensor]:
    objects = (layouts - 1).clamp_min(0)
    pixel = objects // len(KINDS)
    return objects % len(KINDS), torch.stack([pixel % (SIZE + 1), pixel // (SIZE + 1)], dim=-1)


def random_layouts(counts: Tensor, uniform: Tensor) -> Tensor:
    """Layouts with `counts` (n,) objects, from uniform numbers (n, 2, SLOTS)."""
    used = max(int(counts.max()), 1)
    positions = scatter(POSITIONS, GAP, uniform[:, 0, :used])
    layouts = pack((uniform[:, 1, :used] * len(KINDS)).long(), positions)
    return F.pad(layouts * (torch.arange(used) < counts[:, None]), (0, SLOTS - used))


def exact_values(layouts: Tensor) -> Tensor:
    """(n, SLOTS * 6), the taken slots first: a 1 for the kind, then x and y as shares of the side."""
    layouts = layouts.sort(dim=1, descending=True).values
    kinds, positions = unpack(layouts)
    values = torch.cat([F.one_hot(kinds, len(KINDS)), positions / SIZE], dim=2)
    return (values * (layouts > 0)[..., None]).flatten(1)


def read_layout(text: str) -> Tensor:
    """A layout from text such as `red circle at 12,40 + blue triangle at 33,9`, or `empty`."""
    parts = object_texts(text)
    require(len(parts) <= SLOTS, f"A scene has at most {SLOTS} objects, and this one has {len(parts)}.")
    layout = torch.zeros(SLOTS, dtype=torch.int64)
    taken = set()
    for slot, part in enumerate(parts):
        kind, row, column = read_object(part, "`red circle at ROW,COLUMN` in pixels")
        require(
            min(row, column) >= FIRST and max(row, column) <= LAST,
            f"{part.strip()!r}: rows and columns are pixels, from {FIRST} to {LAST}.",
        )
        require((row, column) not in taken, f"This scene has two objects at {row},{column}.")
        taken.add((row, column))
        layout[slot] = pack(torch.tensor(kind), torch.tensor([column, row]))
    return layout


def write_layout(layout: Tensor) -> str:
    kinds, positions = unpack(layout[layout > 0])
    objects = [f"{KINDS[kind]} at {y},{x}" for kind, (x, y) in zip(kinds, positions.tolist(), strict=True)]
    return " + ".join(objects) or "empty"


def overlay(layout: Tensor, base: Tensor) -> Tensor:
    """The objects of both. One of the base's gives way to one at the same position."""
    objects, behind = layout[layout > 0], base[base > 0]
    covered = (unpack(behind)[1][:, None] == unpack(objects)[1]).all(2).any(1)
    objects = torch.cat([objects, behind[~covered]])
    require(len(objects) <= SLOTS, f"With the base's, this scene has more than {SLOTS} objects.")
    return F.pad(objects, (0, SLOTS - len(objects)))


FREE = SceneFormat(SLOTS, random_layouts, exact_values, read_layout, write_layout, overlay)


class FreeObjects2D(Scenes):
    """Red and blue circles and triangles at free coordinates, on 64 × 64 pixels.

    Args:
        per_cell: Images with each number of objects. There are a quarter as many empty ones.
        seed: Seed of the layouts, and of the jitter in colour, size and position.
    """

    def __init__(self, *, per_cell: int = 1250, seed: int = 0, space: FactorSpace = OBJECTS2D) -> None:
        names = [f"{name} {slot}" for slot in range(SLOTS) for name in (*KINDS, "x", "y")]
        super().__init__("objects2d-free", FREE, names, per_cell, seed, space)
        self.image_size = SIZE
        self.fingerprint = fingerprint("objects2d-free", per_cell, seed, self.counts)

    def images(self, rows: Rows) -> Tensor:
        layouts = self.layouts[rows]
        taken = layouts > 0
        kinds, positions = unpack(layouts[taken])
        jitter = self.jitter[rows][taken]
        color, radius = looks(kinds, jitter)
        centre = (positions + jitter[:, 4:] / 2) / SIZE
        return draw(taken, shapes2d.coverage(kinds >= 2, centre, radius * TILE / SIZE, SIZE), color)
