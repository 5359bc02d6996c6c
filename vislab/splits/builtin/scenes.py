"""The factors of `binding`, `counting` and `relations`, and the objects that a cell asks for."""

from collections.abc import Mapping

from vislab.errors import require
from vislab.splits.space import FactorSpace

COLORS = {
    "red": (0.9, 0.1, 0.1),
    "blue": (0.1, 0.1, 0.9),
    "green": (0.1, 0.7, 0.1),
    "yellow": (0.9, 0.85, 0.1),
    "purple": (0.65, 0.1, 0.85),
    "cyan": (0.1, 0.8, 0.9),
    "orange": (1.0, 0.5, 0.1),
    "black": (0.1, 0.1, 0.1),
    "pink": (1.0, 0.35, 0.7),
    "brown": (0.5, 0.3, 0.1),
}
COUNTS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
DIRECTIONS = {  # from the square to the circle, in degrees anticlockwise
    "left of": 180,
    "right of": 0,
    "above": 90,
    "below": 270,
    "above and left of": 135,
    "below and right of": 315,
    "above and right of": 45,
    "below and left of": 225,
}
RELATIONS = (*DIRECTIONS, "far left of", "far right of")
LANDMARK_COLOR = "blue"  # of the square in `relations`
FACTORS = {
    "binding": {"circle": tuple(COLORS), "square": tuple(COLORS)},
    "counting": {"color": tuple(COLORS), "count": COUNTS},
    "relations": {"color": tuple(COLORS), "relation": RELATIONS},
}
DEFAULT_VALUES = 6


def task_space(task: str, values: int = DEFAULT_VALUES) -> FactorSpace:
    """The grid of the first so many values of both factors."""
    is_valid = type(values) is int and 3 <= values <= len(COLORS)
    require(is_valid, f"{task}: values must be a whole number from 3 to {len(COLORS)}, but is {values!r}.")
    return FactorSpace({name: known[:values] for name, known in FACTORS[task].items()})


def asked_objects(cell: Mapping[str, str]) -> list[tuple[str, str]]:
    """The shape and colour of each object that a cell asks for. Circles come first."""
    if "count" in cell:
        return [("circle", cell["color"])] * (1 + COUNTS.index(cell["count"]))
    if "relation" in cell:
        return [("circle", cell["color"]), ("square", LANDMARK_COLOR)]
    return [("circle", cell["circle"]), ("square", cell["square"])]
