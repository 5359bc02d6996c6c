"""The scene generator, which places and draws objects, and `binding`, `counting` and `relations` on it."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from vislab.datasets.builtin.shapes2d import paint, shape_coverage
from vislab.datasets.source import Rows, Source, Table
from vislab.errors import require, require_known, require_positive, require_seed
from vislab.io.digests import fingerprint
from vislab.limits import check_limit
from vislab.splits import FactorSpace
from vislab.splits.builtin.scene_wordings import scene_wordings
from vislab.splits.builtin.scenes import COLORS, DIRECTIONS, FACTORS, asked_objects, task_space

# Lengths are in pixels of the canvas, of which an image may be an enlargement.
OBJECTS = {"circle": ("circle", 3.0), "square": ("frame", 3.5 * 2**0.5), "triangle": ("triangle", 3.5)}
"""The outline and the radius of each kind of object. Triangles are the distractors."""
WIDTH = 7  # of the widest object
GAP = 9  # between two centres, at least
LATTICE = 8  # between two places of the lattice, on which each object lies within one patch of `patches`
NEAR, FAR = (8, 13), (16, 20)  # between the centres of two related objects
SPREAD = 10  # degrees by which they may miss their direction
MOST_DISTRACTORS = 4


def scatter(places: Tensor, gap: int, uniform: Tensor, given: Tensor | None = None) -> Tensor:
    """Choose one of the `places` (places, 2) for each uniform number (n, objects), as (n, objects, 2).

    Each object takes any place that keeps the gap to those before it or, if none is left, the roomiest.
    The first objects stand where `given` (n, first objects, 2) says.
    """
    chosen = []
    room = torch.full((len(uniform), len(places)), gap**2)
    for slot in range(uniform.shape[1]):
        if given is not None and slot < given.shape[1]:
            place = given[:, slot]
        else:
            free_so_far = (room == room.amax(1, keepdim=True)).cumsum(1)
            number = (uniform[:, slot, None] * free_so_far[:, -1:]).long()
            place = places[torch.searchsorted(free_so_far, number, right=True)[:, 0]]
        chosen.append(place)
        room = room.minimum((places[:, 0] - place[:, :1]).square() + (places[:, 1] - place[:, 1:]).square())
    return torch.stack(chosen, dim=1)


def draw(taken: Tensor, covered: Tensor, color: Tensor) -> Tensor:
    """Images (n, 3, size, size) of objects on white, in eight bits. `taken` (n, slots) marks the objects.

    Each has its coverage (objects, size, size) and its colour (objects, 3).
    """
    ink = 1 - paint(covered, color)
    scenes = torch.ones(len(taken), *ink.shape[1:]).index_add_(0, taken.nonzero()[:, 0], ink, alpha=-1)
    return scenes.clamp_(0, 1).mul_(255).round_().div_(255)


def offsets_of(relation: str, step: int, gap: int) -> Tensor:
    """All (x, y) from the square to the circle that show a relation, in multiples of `step`. y runs down."""
    least, most = FAR if relation.startswith("far ") else NEAR
    axis = step * torch.arange(-(most // step), most // step + 1)
    offsets = torch.cartesian_prod(axis, axis)
    x, y = offsets.float().T
    turn = torch.atan2(-y, x).rad2deg() - DIRECTIONS[relation.removeprefix("far ")]
    is_aligned = ((turn + 180) % 360 - 180).abs() <= SPREAD
    return offsets[is_aligned & (x.hypot(y) >= max(least, gap)) & (x.hypot(y) <= most)]


class SceneTask(Source):
    """Scenes of small objects on white, at random places.

    Args:
        values: Values of each of the two factors, from 3 to 10. By default 6, or those of the split.
        distractors: Triangles of random colours in each scene, which no cell asks for.
        lattice: Let objects stand only at every eighth pixel, and not anywhere.
        per_cell: Images in each cell.
        image_size: Side of an image in pixels. By default 32, and on the lattice 24. If a scene
            can have over six objects, it is 48 and 32.
        seed: Seed of the places, and of the distractors' colours.
    """

    task: ClassVar[str]
    holds_out_diagonals = True

    def __init__(
        self,
        *,
        values: int | None = None,
        distractors: int = 0,
        lattice: bool = False,
        per_cell: int = 600,
        image_size: int | None = None,
        seed: int = 0,
        space: FactorSpace | None = None,
    ) -> None:
        task, known = self.task, FACTORS[self.task]
        space = (space or task_space(task)) if values is None else task_space(task, values)
        require(space.names == list(known), f"{task} has the factors {' and '.join(known)}, not {space}.")
        for name in known:
            require_known(name, space.factors[name], known[name])
        require(0 <= distractors <= MOST_DISTRACTORS, f"{task}: distractors must be 0 to {MOST_DISTRACTORS}.")
        require_positive(task, per_cell=per_cell)
        require_seed(task, seed)
        count = per_cell * len(space)
        check_limit("generated images", count, task)

        asked = [asked_objects(cell) for cell in space.cells()]
        slots = max(map(len, asked)) + distractors
        small, large = (24, 32) if lattice else (32, 48)
        self.canvas = small if slots <= 6 else large
        self.image_size = size = self.canvas if image_size is None else image_size
        require(
            type(size) is int and 0 < size <= 1024 and size % self.canvas == 0,
            f"{task}: image_size must be a multiple of {self.canvas} up to 1024, but is {size!r}. "
            "Scenes that were drawn with lattice=true or with distractors need the same options here.",
        )
        self.distractors, self.repeats_by_chance = distractors, lattice
        self.step, self.gap = (LATTICE, LATTICE) if lattice else (1, GAP)

        # A slot holds a position in OBJECTS, or -1 for no object, and a position in COLORS.
        random = np.random.RandomState(seed)
        cells = np.arange(count) % len(space)
        palette = [list(COLORS).index(color) for color in space.factors[space.names[0]]]
        self.kinds = torch.full((count, slots), -1)
        self.colors = torch.from_numpy(random.choice(palette, (count, slots)))
        for cell, objects in enumerate(asked):
            rows = slice(cell, None, len(space))
            for slot, (kind, color) in enumerate(objects):
                self.kinds[rows, slot] = list(OBJECTS).index(kind)
                self.colors[rows, slot] = list(COLORS).index(color)
            self.kinds[rows, len(objects) : len(objects) + distractors] = list(OBJECTS).index("triangle")
        self.uniform = torch.from_numpy(random.uniform(size=(count, slots + 1)))
        labels = np.stack(np.unravel_index(cells, space.shape), axis=1)
        self.table = Table(space, [f"{row:06d}" for row in range(count)], labels)
        self.wordings = scene_wordings(task, space)
        self.fingerprint = fingerprint(task, space.factors, distractors, lattice, per_cell, size, seed)

    @property
    def axis(self) -> Tensor:
        """The pixels along a side on which an object's centre may lie."""
        return torch.arange(WIDTH // 2, self.canvas - WIDTH // 2, self.step)

    def first_places(self, rows: Rows) -> Tensor | None:
        """The places (rows, first objects, 2) of the objects that do not stand independently."""
        return None

    def places(self, rows: Rows) -> Tensor:
        """(rows, slots, 2): the pixel (x, y) of each object's centre."""
        uniform = self.uniform[rows, : self.kinds.shape[1]]
        return scatter(torch.cartesian_prod(self.axis, self.axis), self.gap, uniform, self.first_places(rows))

    def render(self, kinds: Tensor, colors: Tensor, places: Tensor) -> Tensor:
        """Draw scenes from the kinds and colours (n, slots) and the places (n, slots, 2) of their objects."""
        taken = kinds >= 0
        centres = (places[taken] + 0.5) / self.canvas
        covered = torch.empty(len(centres), self.image_size, self.image_size)
        for kind, (outline, radius) in enumerate(OBJECTS.values()):
            own = kinds[taken] == kind
            radii = torch.full((int(own.sum()),), radius / self.canvas)
            covered[own] = shape_coverage(outline, centres[own], radii, self.image_size)
        return draw(taken, covered, torch.tensor(list(COLORS.values()))[colors[taken]])

    def images(self, rows: Rows) -> Tensor:
        return self.render(self.kinds[rows], self.colors[rows], self.places(rows))


class Binding(SceneTask):
    """A circle and a square. The factors `circle` and `square` are their colours."""

    task = "binding"


class Counting(SceneTask):
    """Circles of one `color`, and their `count`."""

    task = "counting"


class Relations(SceneTask):
    """A circle of some `color`, in some `relation` to a blue square."""

    task = "relations"

    def first_places(self, rows: Rows) -> Tensor:
        """Any offset that shows the relation, and then any place at which the pair fits."""
        uniform, codes = self.uniform[rows], torch.from_numpy(self.table.labels[rows, 1])
        offset = torch.empty(len(codes), 2, dtype=torch.int64)
        for code, relation in enumerate(self.table.space.factors["relation"]):
            offsets = offsets_of(relation, self.step, self.gap)
            offset[codes == code] = offsets[(uniform[codes == code, -1] * len(offsets)).long()]
        fitting = len(self.axis) - offset.abs() // self.step
        square = self.axis[(uniform[:, :2] * fitting).long()] + (-offset).clamp_min(0)
        return torch.stack([square + offset, square], dim=1)


TASKS = {kind.task: kind for kind in (Binding, Counting, Relations)}
