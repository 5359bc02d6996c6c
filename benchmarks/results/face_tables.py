"""The rows of the tables in docs/results/faces/README.md, from the files beside it."""

from collections.abc import Iterable, Iterator

import pandas as pd
from all_cells_tables import WELL_FORMED, by_level, comparison
from leak_free_tables import arm_rows, read

CLAIMS = ("dit > maskgit", "dit-exact > maskgit-exact", "dit-exact > dit", "maskgit-exact > maskgit")
JUDGES = ("accuracy", WELL_FORMED, "learned_accuracy", "retrieval_accuracy")
FACTORS = ("accuracy.gender", "accuracy.hair", "accuracy.smiling")


def claim_rows() -> Iterator[list[str]]:
    seeds = read("faces/celeba")
    for claim in CLAIMS:
        for level in (1, 2):
            compared = [comparison(seeds, claim, level, metric) for metric in JUDGES]
            yield [f"`{claim}`", str(level), compared[0][1], *(verdict for *_, verdict in compared)]


def score_rows(metrics: Iterable[str]) -> Iterator[list[str]]:
    """Each arm's scores, and then their ceilings."""
    seeds = read("faces/celeba")
    arms = seeds.arm.unique()
    for arm in arms:
        yield [f"`{arm}`", *(by_level(seeds, arm, metric) for metric in metrics)]
    for images, prefix in (("Reconstructions", "reconstruction_"), ("Real", "real_")):
        yield [images, *(by_level(seeds, arms[0], prefix + metric) for metric in metrics)]


def trial_rows() -> Iterator[list[str]]:
    trials = read("faces/search")
    for arm in trials.arm.unique():
        yield [f"`{arm}`", *(by_level(trials, arm, metric) for metric in ("accuracy", WELL_FORMED))]


def autoencoder_rows() -> Iterator[list[str]]:
    for row in read("faces/autoencoder").itertuples():
        psnr = "" if pd.isna(row.psnr) else f"{row.psnr:.1f}"
        rates = (f"{100 * rate:.0f}" for rate in (row.accuracy, row.well_formed_accuracy))
        yield [row.pictures.capitalize(), psnr, *rates]


def tables() -> dict[str, Iterable[list[str]]]:
    return {
        "arms": arm_rows("faces/celeba"),
        "claims": claim_rows(),
        "other judges": score_rows(JUDGES[2:]),
        "factors": score_rows(FACTORS),
        "trials": trial_rows(),
        "autoencoder": autoencoder_rows(),
    }
