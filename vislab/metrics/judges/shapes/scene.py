"""The judge of `binding`, `counting` and `relations`: find each object, read it, and check the request."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.datasets.builtin.scenes import FAR, NEAR, OBJECTS, SceneTask
from vislab.io.digests import fingerprint
from vislab.metrics.judges.base import Judge, Reading, SceneObject
from vislab.metrics.judges.shapes.blots import find_blots
from vislab.metrics.judges.shapes.geometric import Fit, fit
from vislab.runtime import full_precision
from vislab.splits import FactorSpace
from vislab.splits.builtin.scenes import COLORS, COUNTS, DIRECTIONS, LANDMARK_COLOR, asked_objects

TILE = 10  # pixels around an object
MOST = 15  # blots that are read; a scene with so many is wrong whatever they are


@dataclass(frozen=True)
class SceneJudge(Judge):
    """Each blot of ink is an object, which is read by fitting the ideal circle, square and triangle to it."""

    factors: dict[str, list[str]]
    canvas: int
    """The side in pixels at which images are read."""
    distractors: int
    """A scene may have up to so many triangles."""
    least_ink: float = 0.35  # a pixel nearer to white is background
    least_area: int = 4  # a blot of fewer pixels is a speck, and no object
    most_unexplained: float = 0.2  # of a blot's squared ink. One that no shape explains better is malformed,
    radius_margin: float = 0.2  # as is one whose radius is off by a larger share,
    color_reach: float = 0.3  # or whose colour is farther from every named one
    well_formed_unexplained: float = 0.05  # of the whole image's squared ink

    error_kinds: ClassVar = ("malformed", "missing", "extra", "swapped", "leaked", "recolored", "misplaced")

    @classmethod
    def for_source(cls, source: SceneTask) -> "SceneJudge":
        return cls(source.table.space.factors, source.canvas, source.distractors)

    def read(self, images: Tensor) -> Reading:
        with full_precision(images.device):
            scenes, well_formed = self.find_objects(F.adaptive_avg_pool2d(images, self.canvas))
        classes = torch.tensor([self.classes_of(self.cell_shown(scene)) for scene in scenes])
        return Reading(classes, well_formed, objects=scenes)

    def classes_of(self, cell: Mapping[str, str | None]) -> list[int]:
        shown = ((cell.get(name), known) for name, known in self.factors.items())
        return [known.index(value) if value in known else -1 for value, known in shown]

    def find_objects(self, images: Tensor) -> tuple[list[list[SceneObject]], Tensor]:
        """The objects of each image, and (n,) whether their ideal shapes explain nearly all of its ink."""
        taken, corners, tiles = find_blots(images, self.least_ink, TILE, MOST, self.least_area)
        scenes: list[list[SceneObject]] = [[] for _ in images]
        if not len(tiles):
            return scenes, torch.zeros(len(images), dtype=torch.bool)

        # Read each blot as the shape that fits best, and the nearest colour.
        fits = [fit(tiles, outline) for outline, _ in OBJECTS.values()]
        kind = torch.stack([each.error for each in fits]).argmin(0)
        best = Fit(*(torch.stack(parts)[kind, torch.arange(len(kind))] for parts in zip(*fits, strict=True)))
        color_gap, color = (best.color[:, None] - torch.tensor(list(COLORS.values()))).norm(dim=2).min(1)
        size = TILE * best.radius / torch.tensor([radius for _, radius in OBJECTS.values()])[kind]
        ink = (1 - tiles).square().sum((1, 2, 3))
        is_object = (
            (best.error < self.most_unexplained * ink)
            & ((size - 1).abs() < self.radius_margin)
            & (color_gap < self.color_reach)
        )

        owners, centres = taken.nonzero()[:, 0], corners + TILE * (best.centre - 0.5)
        columns = (part.tolist() for part in (owners, is_object, kind, color, centres))
        for owner, is_readable, kind_code, color_code, (x, y) in zip(*columns, strict=True):
            found = SceneObject(list(OBJECTS)[kind_code], list(COLORS)[color_code], x, y)
            scenes[owner].append(found if is_readable else SceneObject(None, None, x, y))
        explained = torch.zeros(len(images)).index_add_(0, owners, (ink - best.error) * is_object)
        return scenes, explained > (1 - self.well_formed_unexplained) * (1 - images).square().sum((1, 2, 3))

    def cell_shown(self, scene: Sequence[SceneObject]) -> Mapping[str, str | None]:
        """The factors' values that a scene shows. One with other objects than its task's shows none."""
        circles, squares, triangles = ([each for each in scene if each.shape == shape] for shape in OBJECTS)
        if not circles or len(triangles) > self.distractors or any(each.shape is None for each in scene):
            return {}
        if "count" in self.factors:
            if squares or len(circles) > len(COUNTS):
                return {}
            is_one_color = len({circle.color for circle in circles}) == 1
            return {"color": circles[0].color if is_one_color else None, "count": COUNTS[len(circles) - 1]}
        if len(circles) != 1 or len(squares) != 1:
            return {}
        circle, square = circles[0], squares[0]
        if "relation" in self.factors:
            color = circle.color if square.color == LANDMARK_COLOR else None
            return {"color": color, "relation": self.relation(circle, square)}
        return {"circle": circle.color, "square": square.color}

    def relation(self, circle: SceneObject, square: SceneObject) -> str:
        """The nearest of eight directions. Distance counts only where the grid has a relation for it."""
        right, up = circle.x - square.x, square.y - circle.y
        angle = 45 * round(math.degrees(math.atan2(up, right)) / 45) % 360
        direction = next(name for name in DIRECTIONS if DIRECTIONS[name] == angle)
        is_far = math.hypot(right, up) > (NEAR[1] + FAR[0]) / 2
        return f"far {direction}" if is_far and f"far {direction}" in self.factors["relation"] else direction

    def error(self, scene: Sequence[SceneObject], cell: Mapping[str, str]) -> str | None:
        """The first of `error_kinds` that applies to a scene that should show this cell."""
        if any(each.shape is None for each in scene):
            return "malformed"
        asked = asked_objects(cell)
        asked_shapes = Counter(shape for shape, _ in asked)
        shapes = Counter(each.shape for each in scene)
        if not asked_shapes <= shapes:
            return "missing"
        if not shapes <= asked_shapes + Counter(triangle=self.distractors):
            return "extra"
        asked_color = dict(asked)
        found = [each for each in scene if each.shape in asked_color]
        wrong = [each.color for each in found if each.color != asked_color[str(each.shape)]]
        of_the_other_object = [color for color in wrong if color in asked_color.values()]
        if wrong:
            return ("recolored", "leaked", "swapped")[len(of_the_other_object)]
        return None if self.cell_shown(scene) == cell else "misplaced"

    def errors(self, reading: Reading, asked: Tensor) -> Tensor:
        assert reading.objects is not None
        cells = map(FactorSpace(self.factors).cell, asked.tolist())
        found = map(self.error, reading.objects, cells)
        return torch.tensor([[error == kind for kind in self.error_kinds] for error in found])

    @property
    def fingerprint(self) -> str:
        return fingerprint("scene", astuple(self))
