"""Objects2D: scenes of several shapes on a grid of places, each of which is a small Shapes2D image."""

import re
from itertools import product

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F

from vislab.datasets.builtin import shapes2d
from vislab.datasets.builtin.scenes import draw
from vislab.datasets.scenes import SceneFormat
from vislab.datasets.source import Rows, Source, Table
from vislab.errors import VislabError, require, require_known, require_positive, require_seed
from vislab.io.digests import fingerprint
from vislab.limits import check_limit
from vislab.splits import FactorSpace
from vislab.splits.builtin.shapes2d import FAMILY, RADII
from vislab.splits.named import OBJECTS2D, SHAPES2D

STYLE = FAMILY["shapes2d"]
SIDE = 4
PLACES = SIDE * SIDE
KINDS = [f"{color} {shape}" for shape, color in product(SHAPES2D.factors["shape"], SHAPES2D.factors["color"])]
# A layout is (..., PLACES) in raster order: 0 for an empty place, else 1 + the position in KINDS.


def counts_of(space: FactorSpace) -> list[int]:
    valid = space.names == ["objects"] and set(space.factors["objects"]) <= set(map(str, range(PLACES + 1)))
    require(valid, f"objects2d has the one factor `objects`, from 0 to {PLACES}, but the split has {space}.")
    return [int(value) for value in space.factors["objects"]]


def random_layouts(counts: Tensor, uniform: Tensor) -> Tensor:
    """Layouts with `counts` (n,) objects at distinct places, from uniform numbers (n, 2, PLACES)."""
    occupied = uniform[:, 0].argsort(1) < counts[:, None]
    kinds = 1 + (uniform[:, 1] * len(KINDS)).long()
    return occupied * kinds


def exact_values(layouts: Tensor) -> Tensor:
    """The generator's condition: a 1 for each place and kind that occurs, as (n, PLACES * kinds)."""
    return F.one_hot(layouts, 1 + len(KINDS))[..., 1:].flatten(1).float()


def object_texts(scene: str) -> list[str]:
    return [] if scene.strip().lower() == "empty" else scene.split("+")


def read_object(text: str, form: str = "`red circle at ROW,COLUMN`") -> tuple[int, int, int]:
    """Its position in KINDS, its row and its column. `form` is what an error advises."""
    match = re.fullmatch(r"(.+) at (\d{1,9}) ?, ?(\d{1,9})", " ".join(text.lower().split()))
    if match is None:
        raise VislabError(f"Cannot read the object {text!r}. Write {form}, or `empty`.")
    require_known("object", [match[1]], KINDS)
    return KINDS.index(match[1]), int(match[2]), int(match[3])


def read_layout(text: str) -> Tensor:
    """A layout from text such as `red circle at 0,3 + blue triangle at 2,1`, or `empty`."""
    layout = torch.zeros(PLACES, dtype=torch.int64)
    for part in object_texts(text):
        kind, row, column = read_object(part)
        require(max(row, column) < SIDE, f"{part.strip()!r}: rows and columns run from 0 to {SIDE - 1}.")
        require(not layout[SIDE * row + column], f"{text!r} puts two objects at {row},{column}.")
        layout[SIDE * row + column] = 1 + kind
    return layout


def write_layout(layout: Tensor) -> str:
    objects = [
        f"{KINDS[kind - 1]} at {place // SIDE},{place % SIDE}"
        for place, kind in enumerate(layout.tolist())
        if kind
    ]
    return " + ".join(objects) or "empty"


def overlay(layout: Tensor, base: Tensor) -> Tensor:
    return layout.where(layout > 0, base)


GRID = SceneFormat(PLACES, random_layouts, exact_values, read_layout, write_layout, overlay)


class Scenes(Source):
    """Random layouts with each number of objects in the space. `names` are those of the exact values."""

    default_split = "objects2d"
    layouts: Tensor

    def __init__(
        self, dataset: str, form: SceneFormat, names: list[str], per_cell: int, seed: int, space: FactorSpace
    ) -> None:
        require_positive(dataset, per_cell=per_cell)
        require_seed(dataset, seed)
        self.counts = counts = counts_of(space)
        require(max(counts) <= form.slots, f"{dataset} has room for {form.slots} objects, not {max(counts)}.")
        check_limit("generated images", per_cell * len(counts), dataset)
        random = np.random.RandomState(seed)
        labels = np.arange(len(counts)).repeat([per_cell if n else max(per_cell // 4, 2) for n in counts])
        uniform = torch.from_numpy(random.uniform(size=(len(labels), 2, form.slots)))
        batches = zip(torch.tensor(counts)[labels].split(64), uniform.split(64), strict=True)
        self.layouts = torch.cat([form.random(*batch) for batch in batches])
        self.jitter = torch.from_numpy(random.uniform(-1, 1, (len(labels), form.slots, 6))).float()
        exact = {"objects": dict(zip(names, form.exact_values(self.layouts).T.numpy(), strict=True))}
        self.table = Table(space, [f"{row:06d}" for row in range(len(labels))], labels[:, None], exact)


def looks(kinds: Tensor, jitter: Tensor) -> tuple[Tensor, Tensor]:
    """Return each object's colour, and its radius as a share of a tile's side."""
    color = torch.tensor(list(STYLE.colors.values()))[kinds % 2] + STYLE.color_jitter * jitter[:, :3]
    return color, RADII["large"] + STYLE.radius_jitter * jitter[:, 3]


class Objects2D(Scenes):
    """Red and blue circles and triangles. A cell is a number of objects, and the exact values are the layout.

    Args:
        per_cell: Images with each number of objects. There are a quarter as many empty ones.
        image_size: Side of an image in pixels.
        seed: Seed of the layouts, and of the jitter in colour, size and position.
    """

    def __init__(
        self, per_cell: int = 1250, image_size: int = 64, seed: int = 0, space: FactorSpace = OBJECTS2D
    ) -> None:
        require(
            64 <= image_size <= 1024 and image_size % SIDE == 0,
            f"objects2d: image_size must be a multiple of {SIDE} from 64 to 1024, but is {image_size}.",
        )
        names = [f"{kind} at {place // SIDE} {place % SIDE}" for place in range(PLACES) for kind in KINDS]
        super().__init__("objects2d", GRID, names, per_cell, seed, space)
        self.image_size = image_size
        self.fingerprint = fingerprint("objects2d", per_cell, image_size, seed, self.counts)

    def images(self, rows: Rows) -> Tensor:
        layouts = self.layouts[rows]
        size = self.image_size // SIDE
        taken = layouts > 0
        kind = layouts[taken] - 1
        jitter = self.jitter[rows][taken]
        color, radius = looks(kind, jitter)
        covered = shapes2d.coverage(kind >= 2, 0.5 + STYLE.position_jitter * jitter[:, 4:], radius, size)
        tiles = draw(taken.view(-1, 1), covered, color)
        return rearrange(tiles, "(n y x) c h w -> n c (y h) (x w)", y=SIDE, x=SIDE)
