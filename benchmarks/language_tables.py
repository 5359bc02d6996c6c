"""Print the tables of the section Language in docs/results.md, as tables.py does the others.

Usage: python benchmarks/language_tables.py
"""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from vislab.studies.spec import read_study
from vislab.studies.statistics import Estimate, values

RESULTS = Path(__file__).parents[1] / "docs" / "results"
SEEN_AND_UNSEEN = [(0, "accuracy"), (1, "accuracy")]  # each a level and a metric
LETTERS = [*SEEN_AND_UNSEEN, (1, "own_accuracy")]
STEERING = [*SEEN_AND_UNSEEN, (2, "accuracy"), (1, "order_variance"), (2, "order_variance")]
QUALITY = [*SEEN_AND_UNSEEN, (0, "unrepetitive_accuracy"), (1, "unrepetitive_accuracy")]


def rates(seeds: pd.DataFrame, arm: str, columns: list[tuple[int, str]]) -> list[str]:
    return [Estimate.of(values(seeds, arm, level, metric).tolist()).percent() for level, metric in columns]


def study_rows(study: str, columns: list[tuple[int, str]]) -> Iterator[list[str]]:
    """A row for each arm that has run, in the study's order."""
    seeds = pd.read_csv(RESULTS / f"{study}.csv")
    for arm in read_study(study).arms:
        if arm in set(seeds.arm):
            yield [f"`{arm}`", *rates(seeds, arm, columns)]


def best_steering_trials() -> Iterator[list[str]]:
    """For each method, the trial with the best unrepetitive accuracy over two behaviours and their pair."""
    seeds = pd.read_csv(RESULTS / "search" / "steering.csv")
    by_level = seeds.pivot(index="arm", columns="level", values="unrepetitive_accuracy")
    mean_over_cells = (2 * by_level[0] + by_level[1]) / 3
    for method in ("and", "caa", "lm-steer", "lora-dare"):
        trials = mean_over_cells[mean_over_cells.index.str.startswith(f"{method}-")]
        best = trials.idxmax()
        yield [f"`{best}`", str(len(trials)), *rates(seeds, best, QUALITY)]


def tables() -> dict[str, str]:
    rows = {
        "letters": study_rows("letters", LETTERS),
        "letters-pretrained": study_rows("letters-pretrained", LETTERS),
        "steering": study_rows("steering", STEERING),
        "steering trials": best_steering_trials(),
        "points24": study_rows("points24", SEEN_AND_UNSEEN),
    }
    return {name: "\n".join(f"| {' | '.join(row)} |" for row in table) for name, table in rows.items()}


if __name__ == "__main__":
    for name, table in tables().items():
        print(name, table, "", sep="\n")
