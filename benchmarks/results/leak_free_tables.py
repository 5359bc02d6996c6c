"""The rows of the tables in docs/results.md and docs/results/README.md, from the files in docs/results/."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
from all_cells_tables import WELL_FORMED, by_level, comparison, levels, rate

from vislab.studies.report.effects import factor_effects
from vislab.studies.spec import read_study
from vislab.studies.statistics import Estimate

RESULTS = Path(__file__).parents[2] / "docs" / "results"
DRIVERS = {"Shapes2D": "drivers", "Emoji": "drivers-emoji", "Sprites": "drivers-sprites"}
OBJECTIVES = {"dit": "DiT", "distance": "Distance head", "maskgit": "MaskGIT"}
CONDITIONERS = {"linear": "linear", "mlp": "MLP"}
EFFECTS = {  # by the value that is set against a factor's first one
    "dit": "DiT in place of MaskGIT",
    "distance": "The distance head in place of MaskGIT",
    "mlp": "An MLP conditioner in place of the linear one",
    "all": "A tokenizer that saw every cell",
}


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{name}.csv")


def driver(objective: str, embedding: str, cells: str = "seen") -> str:
    """The name of an arm of the study `drivers`."""
    return f"{objective}+embedding-{embedding}+cells-{cells}"


def accuracies(seeds: pd.DataFrame, arm: str) -> list[str]:
    """The number of seeds, the accuracy at each level, and the share that is also well formed."""
    return [
        str(seeds.seed[seeds.arm == arm].nunique()),
        *(rate(seeds, arm, level, interval=level > 0) for level in levels(seeds)),
        by_level(seeds, arm, WELL_FORMED),
    ]


def arm_rows(study: str) -> Iterator[list[str]]:
    seeds = read(study)
    for arm in seeds.arm.unique():
        controls = ("reconstruction_accuracy", "real_accuracy", "untrained_accuracy")
        yield [f"`{arm}`", *accuracies(seeds, arm), *(by_level(seeds, arm, metric) for metric in controls)]


def headline_rows() -> Iterator[list[str]]:
    for embedding, conditioner in CONDITIONERS.items():
        for objective, name in OBJECTIVES.items():
            yield [name, conditioner, *accuracies(read("drivers"), driver(objective, embedding))]


def judged(seeds: pd.DataFrame, claim: str, level: int) -> str:
    _, gap, _, outcome = comparison(seeds, claim, level)
    return f"{gap}, {outcome}"


def verdict_rows(objective: str) -> Iterator[list[str]]:
    """Whether an objective beats MaskGIT, leak-free and under each conditioner."""
    claims = [f"{driver(objective, shared)} > {driver('maskgit', shared)}" for shared in CONDITIONERS]
    for dataset, study in DRIVERS.items():
        seeds = read(study)
        for level in levels(seeds)[1:]:
            yield [dataset, str(level), *(judged(seeds, claim, level) for claim in claims)]


def main_effects(study: str) -> pd.DataFrame:
    effects = factor_effects(read(study), read_study("drivers").grid)
    return effects[effects.within == ""]


def effect_rows() -> Iterator[list[str]]:
    effects = pd.concat(map(main_effects, DRIVERS.values()))
    for value, change in EFFECTS.items():
        found = effects[effects.value == value].itertuples()
        yield [change, *(Estimate(of.effect, of.low, of.high, of.seeds).percent(signed=True) for of in found)]


def claim_rows(seeds: pd.DataFrame, claims: Iterable[str]) -> Iterator[list[str]]:
    for claim in claims:
        yield [f"`{claim}`", *(judged(seeds, claim, level) for level in levels(seeds)[1:])]


def conditioner_rows() -> Iterator[list[str]]:
    """Whether the linear conditioner beats the MLP, leak-free."""
    for dataset, study in DRIVERS.items():
        seeds = read(study)
        for objective, name in OBJECTIVES.items():
            claim = f"{driver(objective, 'linear')} > {driver(objective, 'mlp')}"
            yield [dataset, name, *(judged(seeds, claim, level) for level in levels(seeds)[1:])]


def own_claims(study: str) -> list[str]:
    return [" ".join(claim) for claim in read_study(study).compare]


def longer_claims() -> Iterator[list[str]]:
    """The arms `dit` and `dit-mlp` of `objectives` are arms of `drivers` too, and were run there."""
    same_runs = {driver("dit", "linear"): "dit", driver("dit", "mlp"): "dit-mlp"}
    seeds = pd.concat([read("objectives"), read("drivers").replace({"arm": same_runs})], ignore_index=True)
    return claim_rows(seeds, ["dit > maskgit-long", "dit-mlp > maskgit-long-mlp"])


def tables() -> dict[str, Iterable[list[str]]]:
    studies = (*DRIVERS.values(), "folder-sprites", "objectives", "coind", "search-matte")
    return {
        "headline": headline_rows(),
        "dit against maskgit": verdict_rows("dit"),
        "distance against maskgit": verdict_rows("distance"),
        "linear against mlp": conditioner_rows(),
        "effects": effect_rows(),
        "folder claims": claim_rows(read("folder-sprites"), own_claims("folder")),
        "longer claims": longer_claims(),
        "coind claims": claim_rows(read("coind"), own_claims("coind")),
        **{study: arm_rows(study) for study in studies},
    }
