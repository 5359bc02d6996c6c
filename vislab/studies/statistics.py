"""Means, intervals and verdicts. The seed is the unit, and arms are compared seed by seed."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import stdtrit  # the quantiles of Student's t

from vislab.metrics.scores import ESTIMATED

MARGIN = 0.10  # a difference whose interval lies within this of zero is no difference
LEAST_SEEDS = 3  # for a verdict
TRAINED = 0.95  # an arm below this share of its ceiling on seen cells is undertrained
UNDERTRAINED = "undertrained"  # the metric by which a task says so of a run
UNCHECKED = "unchecked"  # a metric: 1 for a held-out cell on which nothing has checked the judge
FAULTS = "faults"  # a column of `summary.csv`: those that the arm's runs recorded, with "; " between
Outcome = Literal["agrees", "disagrees", "no difference", "inconclusive"]


class Estimate(NamedTuple):
    """A mean over seeds with its 95% t interval, which one seed does not have."""

    mean: float
    low: float
    high: float
    n: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        n = len(values)
        mean = float(np.mean(values)) if n else math.nan
        half = float(stdtrit(n - 1, 0.975) * np.std(values, ddof=1) / n**0.5) if n > 1 else math.nan
        return cls(mean, mean - half, mean + half, n)

    def percent(self, signed: bool = False, interval: bool = True) -> str:
        """As `80.1 [71.0, 89.2]`. The interval of a rate is cut off at 0 and 100."""
        if not self.n:
            return "–"
        floor, form = (-1, "+.1f") if signed else (0, ".1f")
        mean, low, high = (format(100 * float(np.clip(value, floor, 1)), form) for value in self[:3])
        return f"{mean} [{low}, {high}]" if interval and self.n > 1 else mean

    def plain(self, decimals: int | None = None) -> str:
        """As `12.3 [10.1, 14.5]`, for a figure that is no rate."""
        if not self.n:
            return "–"
        mean, low, high = (format(value, f".{decimals}f" if decimals else ".4g") for value in self[:3])
        return f"{mean} [{low}, {high}]" if self.n > 1 else mean


def intervals(by_seed: pd.DataFrame) -> pd.DataFrame:
    """The `mean`, `low` and `high` of each row's `Estimate`, for a table with a column for each seed."""
    mean = by_seed.mean(axis=1)
    half = stdtrit(by_seed.count(axis=1) - 1, 0.975) * by_seed.sem(axis=1)
    return pd.DataFrame({"mean": mean, "low": mean - half, "high": mean + half})


def correlation(first: pd.Series, second: pd.Series, *, within_arms: bool = False) -> tuple[Estimate, float]:
    """Pearson's over runs, and its p value. The index is `seed`, or `arm` and `seed`. It needs four seeds.

    With one run a seed, the interval is Fisher's. Runs of one seed share a tokenizer, so with more it is a
    jackknife of Fisher's z that leaves out one seed at a time. `within_arms` subtracts each arm's means.
    """
    both = pd.concat([first, second], axis=1).dropna()
    pairs, seeds = both.to_numpy(float), both.index.get_level_values("seed").to_numpy()
    arms = both.index.get_level_values("arm").factorize()[0] if within_arms else np.zeros(len(both))

    def fisher_z(kept: np.ndarray) -> float:
        same_arm = arms[kept, None] == arms[kept]
        centred = pairs[kept] - same_arm @ pairs[kept] / same_arm.sum(1, keepdims=True)
        if centred.std(0).min() < 1e-9:
            return math.nan
        return math.atanh(np.clip(np.corrcoef(centred.T)[0, 1], -1 + 1e-12, 1 - 1e-12))

    n = len(set(seeds))
    if n < 4:
        return Estimate.of([]), math.nan
    z = fisher_z(np.full(len(seeds), True))
    if n == len(seeds):
        error, null = (n - 3) ** -0.5, stats.norm()
    else:
        left_out = [fisher_z(seeds != seed) for seed in set(seeds)]
        error, null = max(math.sqrt((n - 1) * np.var(left_out)), 1e-12), stats.t(n - 1)
    if math.isnan(z + error):
        return Estimate.of([]), math.nan
    half = null.ppf(0.975) * error
    estimate = Estimate(math.tanh(z), math.tanh(z - half), math.tanh(z + half), n)
    return estimate, float(2 * null.sf(abs(z) / error))


def verdict(difference: Estimate, relation: str, *, is_rate: bool = True) -> Outcome:
    """Judge the claim `a > b` or `a = b` by the interval of a - b.

    Only a rate has a margin within which a difference is small. In other units, any difference may matter.
    """
    _, low, high, seeds = difference
    if seeds < LEAST_SEEDS:
        return "inconclusive"
    margin = MARGIN if is_rate else 0
    small = low > -margin and high < margin
    if relation == "=":
        if small:
            return "agrees"
        return "disagrees" if low > margin or high < -margin else "inconclusive"
    if low > 0:
        return "agrees"
    if high < 0:
        return "disagrees"
    return "no difference" if small else "inconclusive"


def _unchecked_cells(results: pd.DataFrame) -> pd.DataFrame:
    """Rows of the metric `UNCHECKED`, for the held-out cells whose samples have no ceiling."""
    key = ["arm", "seed", "cell"]
    checked = results[results.metric.isin(["real_accuracy", ESTIMATED])]
    sampled = results[(results.metric == "accuracy") & (results.level > 0)]
    is_checked = pd.MultiIndex.from_frame(sampled[key]).isin(pd.MultiIndex.from_frame(checked[key]))
    is_task = checked.empty
    return sampled[~is_checked & (not is_task)].assign(metric=UNCHECKED, value=1.0)


def by_level(results: pd.DataFrame) -> pd.DataFrame:
    """The mean over each level's cells, for every arm, seed, step and metric."""
    results = pd.concat([results, _unchecked_cells(results)])
    return results.groupby(["arm", "seed", "step", "level", "metric"], as_index=False).value.mean()


def per_seed(levels: pd.DataFrame) -> pd.DataFrame:
    """A row for each arm, seed and level: every metric at the last step, and the peak of accuracy."""
    last = levels[levels.step == levels.groupby(["arm", "seed"]).step.transform("max")]
    final = last.pivot(index=["arm", "seed", "level"], columns="metric", values="value")
    peak = levels[levels.metric == "accuracy"].groupby(["arm", "seed", "level"]).value.max()
    return final.assign(peak_accuracy=peak).rename_axis(columns=None).reset_index()


def final_accuracy(results: pd.DataFrame, arm: str) -> pd.DataFrame:
    """By cell and seed. A seed that stopped early counts with its own last step."""
    rows = results[(results.arm == arm) & (results.metric == "accuracy")]
    last = rows[rows.step == rows.groupby("seed").step.transform("max")]
    return last.pivot(index="cell", columns="seed", values="value")


def seeds_repeat(results: pd.DataFrame, arm: str) -> bool:
    """Whether all seeds of the arm have the same accuracy in each cell, where chance could act."""
    final = final_accuracy(results, arm).T
    is_between = (final > 0) & (final < 1)
    return len(final) > 1 and len(final.drop_duplicates()) == 1 and is_between.iloc[0].sum() > 1


def values(seeds: pd.DataFrame, arm: str, level: int, metric: str) -> pd.Series:
    """One metric of one arm, by seed."""
    # In NumPy, since a report asks hundreds of times, and pandas takes ten times as long.
    scores = seeds[metric].to_numpy(float) if metric in seeds else np.full(len(seeds), math.nan)
    chosen = (seeds["arm"].to_numpy() == arm) & (seeds["level"].to_numpy() == level) & ~np.isnan(scores)
    return pd.Series(scores[chosen], pd.Index(seeds["seed"].to_numpy()[chosen], name="seed"), name=metric)


def paired(seeds: pd.DataFrame, first: str, second: str, level: int, metric: str) -> Estimate:
    """The difference between two arms, over the seeds that both have."""
    differences = values(seeds, first, level, metric) - values(seeds, second, level, metric)
    return Estimate.of(differences.dropna().tolist())
