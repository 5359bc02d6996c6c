"""The values that a study's `grid` gives its arms: in `study.json`, in `summary.csv`, and as curves."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from vislab.errors import require_known
from vislab.io.csv_files import guard
from vislab.io.yaml_files import inline, typed
from vislab.runs.store.identity import flatten

Grid = Mapping[str, Mapping[str, Any]]
"""For each arm: the entry of `arms` that it repeats, as `arm`, and its `values` by the grid's key."""


def resolved_grid(grid: Grid, configs: Mapping[str, Mapping[str, Any]]) -> Grid:
    """The grid of the arms in `configs`, with the values that they run with. `--set` overrides a grid."""
    resolved = {}
    for arm in (arm for arm in configs if arm in grid):
        settings = flatten(configs[arm])
        values = {key: settings.get(key, typed(value)) for key, value in grid[arm]["values"].items()}
        resolved[arm] = {"arm": grid[arm]["arm"], "values": {key: _scalar(values[key]) for key in values}}
    return resolved


def chosen_arms(kind: str, names: Sequence[str] | None, arms: Sequence[str], grid: Grid) -> list[str]:
    """The arms that `--arms` names, or else all. An entry of `arms` stands for its whole grid."""
    named = {arm: [arm] for arm in arms}
    for arm in arms:
        if arm in grid and grid[arm]["arm"]:
            named.setdefault(grid[arm]["arm"], []).append(arm)
    require_known(kind, names or (), named)
    return list(dict.fromkeys(arm for name in names or arms for arm in named[name]))


def point_name(values: Mapping[str, Any], labels: Mapping[str, str]) -> str:
    """A point of the grid, as `depth 8, lr 0.001`."""
    return ", ".join(f"{labels.get(key, key.rpartition('.')[2])} {value}" for key, value in values.items())


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _scalar(value: Any) -> Any:
    return value if is_number(value) or isinstance(value, str) else inline(value)


def with_swept_values(summary: pd.DataFrame, grid: Grid) -> pd.DataFrame:
    """With a column for each key of the grid. It is empty for arms that the grid did not make."""
    if not grid:
        return summary
    rows = {
        arm: {key: value if is_number(value) else guard(value) for key, value in point["values"].items()}
        for arm, point in grid.items()
    }
    swept = pd.DataFrame.from_dict(rows, orient="index")
    return summary.merge(swept, how="left", left_on="arm", right_index=True, suffixes=("", ".grid"))


def swept_keys(grid: Grid) -> list[str]:
    """Those that take more than one value."""
    values = pd.DataFrame([point["values"] for point in grid.values()])
    return [key for key in values.columns if values[key].nunique() > 1]


def curves_along(key: str, grid: Grid, labels: Mapping[str, str]) -> dict[str, dict[Any, str]]:
    """The arms that differ only in this key, by their curve's name and then by their value."""
    others = {other: other.rpartition(".")[2] for other in swept_keys(grid) if other != key}
    others = {other: labels.get(other, short) for other, short in others.items()}
    curves: dict[str, dict[Any, str]] = {}
    for arm, point in grid.items():
        values = point["values"]
        if key in values:
            names = [labels.get(point["arm"], point["arm"])]
            names += [f"{others[other]}={values[other]}" for other in others if other in values]
            curves.setdefault(", ".join(filter(None, names)), {})[values[key]] = arm
    return curves
