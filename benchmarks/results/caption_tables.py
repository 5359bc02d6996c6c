"""The tables of docs/results/captions/README.md, from the files beside it.

Usage: python benchmarks/results/caption_tables.py STUDY NAME, to write NAME.csv from a study's folder.
"""

import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
from all_cells_tables import by_level, comparison, rate
from leak_free_tables import RESULTS, own_claims, read

from vislab.metrics.scores import NEW_WORDING
from vislab.studies.statistics import Estimate, values

ARMS = {"factors": "Factors", "random": "Random word vectors", "t5": "T5-small"}
CELLS = {0: "seen", 1: "held out"}
ERRORS = ("swapped", "leaked", "recolored", "missing", "extra", "malformed")


def accuracy_rows(seeds: pd.DataFrame) -> Iterator[list[str]]:
    for arm, name in ARMS.items():
        metrics = ("accuracy", NEW_WORDING)
        yield [name, *(rate(seeds, arm, level, metric) for metric in metrics for level in CELLS)]


def claim_rows(seeds: pd.DataFrame) -> Iterator[list[str]]:
    """Factors have no wording, so in new wordings they stand with their usual accuracy."""
    is_factors = seeds.arm == "factors"
    seeds = seeds.copy()
    for prefix in ("", "untrained_"):
        seeds.loc[is_factors, prefix + NEW_WORDING] = seeds[prefix + "accuracy"]
    for claim in own_claims("captions"):
        for metric, wording in (("accuracy", "trained"), (NEW_WORDING, "new")):
            found = (comparison(seeds, claim, level, metric) for level in CELLS)
            yield [f"`{claim}`", wording, *(f"{gap}, {outcome}" for _, gap, _, outcome in found)]


def rewording_rows(seeds: pd.DataFrame) -> Iterator[list[str]]:
    for arm in ("random", "t5"):
        changes = (values(seeds, arm, at, NEW_WORDING) - values(seeds, arm, at, "accuracy") for at in CELLS)
        yield [ARMS[arm], *(Estimate.of(change.tolist()).percent(signed=True) for change in changes)]


def error_rows(seeds: pd.DataFrame) -> Iterator[list[str]]:
    for arm, name in ARMS.items():
        yield [name, *(rate(seeds, arm, 1, f"error.{kind}", interval=False) for kind in ERRORS)]


def trial_rows(seeds: pd.DataFrame) -> Iterator[list[str]]:
    for arm in seeds.arm.unique():
        yield [f"`{arm}`", by_level(seeds, arm, "accuracy"), by_level(seeds, arm, NEW_WORDING)]


def tables() -> dict[str, Iterable[list[str]]]:
    seeds = read("captions/binding")
    return {
        "accuracy": accuracy_rows(seeds),
        "claims": claim_rows(seeds),
        "rewording": rewording_rows(seeds),
        "errors": error_rows(seeds),
        "trials": trial_rows(read("captions/search")),
    }


if __name__ == "__main__":
    shutil.copy(Path(sys.argv[1], "summary.csv"), RESULTS / "captions" / f"{sys.argv[2]}.csv")
