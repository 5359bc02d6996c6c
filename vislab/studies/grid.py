"""The runs of a study: its seeds, its arms, and the values that its `grid` gives those arms.

The command line imports this module, so it must stay light.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from vislab.errors import require, require_known
from vislab.limits import check_limit

Grid = Mapping[str, Mapping[str, Any]]
"""For each arm: the entry of `arms` that it repeats, as `arm`, and its `values` by the grid's key."""


def parse_seeds(text: str) -> list[int]:
    """Read numbers and ranges such as `0,1,10-14`, in order and without repeats."""
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,20})(?:-([0-9]{1,20}))?\s*", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        require(
            0 <= last - first < 1000,
            f"Seeds are whole numbers from 0, or ranges of up to 1,000: write {part!r} like 0,1,2 or 10-14",
        )
        seeds += range(first, last + 1)
        check_limit("runs", len(seeds), "The study")
    return list(dict.fromkeys(seeds))


def arms_by_entry(grid: Grid) -> dict[str, list[str]]:
    """Return the arms that the grid makes of each entry of `arms`."""
    entries: dict[str, list[str]] = {}
    for arm, point in grid.items():
        if point["arm"]:
            entries.setdefault(point["arm"], []).append(arm)
    return entries


def chosen_arms(kind: str, names: Sequence[str] | None, arms: Sequence[str], grid: Grid) -> list[str]:
    """Return the arms that `--arms` names, or else all. An entry of `arms` stands for its whole grid."""
    named = {arm: [arm] for arm in arms}
    for entry, made in arms_by_entry({arm: grid[arm] for arm in arms if arm in grid}).items():
        named.setdefault(entry, []).extend(made)
    require_known(kind, names or (), named)
    return list(dict.fromkeys(arm for name in names or arms for arm in named[name]))


def point_name(values: Mapping[str, Any], labels: Mapping[str, str], separator: str = " ") -> str:
    """Name a point of the grid, as `depth 8, lr 0.001`."""
    return ", ".join(f"{labels.get(key, key.rpartition('.')[2])}{separator}{values[key]}" for key in values)


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def swept_keys(grid: Grid) -> list[str]:
    """Return the keys that take more than one value."""
    taken: dict[str, set[Any]] = {}
    for point in grid.values():
        for key, value in point["values"].items():
            taken.setdefault(key, set()).add(value)
    return [key for key, values in taken.items() if len(values) > 1]


def curves_along(key: str, grid: Grid, labels: Mapping[str, str]) -> dict[str, dict[Any, str]]:
    """Return the arms that differ only in this key, by their curve's name and then by their value."""
    other_keys = [other for other in swept_keys(grid) if other != key]
    curves: dict[str, dict[Any, str]] = {}
    for arm, point in grid.items():
        values = point["values"]
        if key in values:
            fixed = {other: values[other] for other in other_keys if other in values}
            names = [labels.get(point["arm"], point["arm"]), point_name(fixed, labels, "=")]
            curves.setdefault(", ".join(filter(None, names)), {})[values[key]] = arm
    return curves
