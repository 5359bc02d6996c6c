"""The effect of each factor in a factorial study. The arm is one factor, and each key of the grid another."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from vislab.faults import Fault
from vislab.studies.grid import Grid
from vislab.studies.report.differences import setting_name
from vislab.studies.report.doubts import recorded_doubts
from vislab.studies.report.text_table import TextTable
from vislab.studies.statistics import FAULTS, Estimate, values

ARM = "arm"
CONTRAST = ["factor", "value", "against", "within"]
COLUMNS = [*CONTRAST, "level", "effect", "low", "high", "seeds", "tokenizer_saw_held_out", FAULTS]


def factor_effects(summary: pd.DataFrame, grid: Grid, metric: str = "accuracy") -> pd.DataFrame:
    """What a study's `effects.csv` holds: a row for each contrast and held-out level.

    An effect is a factor's `value` minus its first one, averaged over the other factors within each seed,
    with its 95% t interval over the seeds. `within` is empty for a main effect, and else names an arm.
    `faults` lists those that `summary` has for any of the effect's arms.

    Args:
        summary: A study's `summary.csv`.
        grid: The study's `grid`, from `read_study` or from `study.json`. It gives the order of values.
        metric: A column of `summary`.
    """
    measured = set(summary.arm)
    points = {arm: {ARM: point["arm"], **point["values"]} for arm, point in grid.items() if arm in measured}
    design = pd.DataFrame(list(points.values()), index=list(points), dtype=object).map(str)
    saw = summary.get("tokenizer_saw_held_out", pd.Series(False, summary.index))
    marked = set(summary.arm[saw.isin([True])])
    faulty = {(arm, doubt.fault) for arm in points for doubt in recorded_doubts(summary, arm)}
    rows = []
    for contrast, pairs in _contrasts(design):
        arms = {arm for pair in pairs for arm in pair}
        faults = "; ".join(fault for fault in Fault if any((arm, fault) in faulty for arm in arms))
        for level in sorted(set(summary.level) - {0}):
            effect = _mean_difference(summary, pairs, level, metric)
            if effect.n:
                rows.append([*contrast, level, *effect, bool(arms & marked), faults])
    return pd.DataFrame(rows, columns=COLUMNS)


def _contrasts(design: pd.DataFrame) -> Iterator[tuple[list[str], list[tuple[str, str]]]]:
    """Each contrast with the pairs of arms that differ only in it. `design` has a column for each factor."""
    scopes = [("", design)]
    if ARM in design and design[ARM].nunique() > 1:
        scopes += [(str(arm), rows) for arm, rows in design.groupby(ARM, sort=False)]
    for factor in design.columns:
        first, *later = design[factor].unique()
        for value in later:
            for within, rows in scopes:
                others = rows.drop(columns=factor).apply(tuple, axis=1)
                baselines = {point: arm for arm, point in others[rows[factor] == first].items()}
                changed = others[rows[factor] == value].items()
                pairs = [(str(arm), str(baselines[point])) for arm, point in changed if point in baselines]
                if pairs:
                    yield [factor, value, first, within], pairs


def _mean_difference(
    summary: pd.DataFrame, pairs: Sequence[tuple[str, str]], level: int, metric: str
) -> Estimate:
    """Over the seeds that have every pair, since a seed that lacks one would average something else."""
    gaps = [values(summary, arm, level, metric) - values(summary, base, level, metric) for arm, base in pairs]
    by_seed = pd.concat(gaps, axis=1).dropna(axis=1, how="all").dropna()
    return Estimate.of(by_seed.mean(axis=1).dropna().tolist())


def effects_table(effects: pd.DataFrame, levels: Mapping[int, str], labels: Mapping[str, str]) -> TextTable:
    """`labels` renames arms and keys of the grid."""
    held_out = {level: name for level, name in levels.items() if level}
    rows = []
    contrast: Any
    for contrast, found in effects.groupby(CONTRAST, sort=False):
        factor, value, against, within = contrast
        if factor == ARM:
            change = f"{labels.get(value, value)} vs {labels.get(against, against)}"
        else:
            change = f"{labels.get(factor, setting_name(factor))}: {value} vs {against}"
        scope = labels.get(within, within) or ("the whole grid" if factor == ARM else "all arms")
        by_level = {
            row.level: Estimate(row.effect, row.low, row.high, row.seeds) for row in found.itertuples()
        }
        cells = [by_level.get(level, Estimate.of([])).percent(signed=True) for level in held_out]
        rows.append([change, scope, str(found.seeds.min()), *cells])
    caption = (
        "What changing one thing does to accuracy, in points: each value minus the first, averaged over "
        "all else that the study varies. Paired by seed, with 95% intervals."
    )
    return TextTable("effects", "Effects", caption, ["Change", "In", "Seeds", *held_out.values()], rows)
