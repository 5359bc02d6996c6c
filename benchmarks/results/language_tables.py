"""The rows of the tables in docs/results/language/README.md, from the files beside it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from vislab.studies.spec import read_study
from vislab.studies.statistics import Estimate, paired, values, verdict

RESULTS = Path(__file__).parents[2] / "docs" / "results" / "language"
SEEN_AND_UNSEEN = [(0, "accuracy"), (1, "accuracy")]  # each a level and a metric
LETTERS = [*SEEN_AND_UNSEEN, (1, "own_accuracy")]
STEERING = [(level, "accuracy") for level in range(4)]
QUALITY = [*SEEN_AND_UNSEEN, (0, "unrepetitive_accuracy"), (1, "unrepetitive_accuracy")]


def rates(seeds: pd.DataFrame, arm: str, columns: list[tuple[int, str]]) -> list[str]:
    return [Estimate.of(values(seeds, arm, level, metric).tolist()).percent() for level, metric in columns]


def study_rows(study: str, columns: list[tuple[int, str]]) -> Iterator[list[str]]:
    """A row for each arm that has run, in the study's order."""
    seeds = pd.read_csv(RESULTS / f"{study}.csv")
    for arm in read_study(study).arms:
        if arm in set(seeds.arm):
            yield [f"`{arm}`", *rates(seeds, arm, columns)]


def steering_quality() -> Iterator[list[str]]:
    """For each arm and level, the means of the two accuracies that also ask for quality."""
    seeds = pd.read_csv(RESULTS / "steering.csv")
    means = 100 * seeds.groupby(["arm", "level"])[["unrepetitive_accuracy", "on_topic_accuracy"]].mean()
    for arm in read_study("steering").arms:
        by_level = means.loc[arm].to_numpy()
        yield [f"`{arm}`", *(f"{unrepetitive:.1f} / {on_topic:.1f}" for unrepetitive, on_topic in by_level)]


def steering_claims(metric: str) -> Iterator[list[str]]:
    """Each claim's paired difference and verdict, on seen pairs, unseen pairs and triples."""
    seeds = pd.read_csv(RESULTS / "steering.csv")
    for first, relation, second in read_study("steering").compare:
        gaps = [paired(seeds, first, second, level, metric) for level in (1, 2, 3)]
        judged = [f"{gap.percent(signed=True)}, {verdict(gap, relation)}" for gap in gaps]
        yield [f"`{first}` {relation} `{second}`", *judged]


def best_steering_trials() -> Iterator[list[str]]:
    """For each method, the trial with the best unrepetitive accuracy over two behaviours and their pair."""
    seeds = pd.read_csv(RESULTS / "steering-search.csv")
    by_level = seeds.pivot(index="arm", columns="level", values="unrepetitive_accuracy")
    mean_over_cells = (2 * by_level[0] + by_level[1]) / 3
    for method in ("and", "caa", "lm-steer", "lora-dare"):
        trials = mean_over_cells[mean_over_cells.index.str.startswith(f"{method}-")]
        best = trials.idxmax()
        yield [f"`{best}`", str(len(trials)), *rates(seeds, best, QUALITY)]


def points24_rows() -> Iterator[list[str]]:
    """Each arm's accuracy, and the means of what its formulas do in the held-out cell."""
    errors = 100 * pd.read_csv(RESULTS / "points24-errors.csv").groupby("arm").mean()
    for row in study_rows("points24", SEEN_AND_UNSEEN):
        shares = errors.loc[
            row[0].strip("`"), ["doubled_cards", "plain_cards", "asked_target", "seen_target"]
        ]
        yield [*row, *(f"{share:.1f}" for share in shares)]


def tables() -> dict[str, Iterable[list[str]]]:
    return {
        "letters": study_rows("letters", LETTERS),
        "letters-pretrained": study_rows("letters-pretrained", LETTERS),
        "steering": study_rows("steering", STEERING),
        "steering quality": steering_quality(),
        "steering claims": steering_claims("accuracy"),
        "steering claims, unrepetitive": steering_claims("unrepetitive_accuracy"),
        "steering trials": best_steering_trials(),
        "points24": points24_rows(),
    }
