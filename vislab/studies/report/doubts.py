"""Failed checks of an arm's set-up: which part is at fault, at which level, and by how much."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from vislab.faults import ALWAYS_BAR, Fault
from vislab.metrics.scores import ESTIMATED, RETRIEVAL
from vislab.studies.statistics import FAULTS, TRAINED, UNCHECKED, UNDERTRAINED, values

READABLE = 0.65  # a judge below this on real images is blind, as one that guesses a binary factor would be
ESTIMATE_READABLE = 0.8  # the same for an estimate, which may be 15 points too high
RETRIEVABLE = 0.7  # retrieval is blind where fewer real images than this find their cell
RECONSTRUCTED = 0.8  # a tokenizer below this share of the real images' accuracy is poor
NOISE_WINS = 0.5  # an untrained model's accuracy
FLOORS = ("untrained_", "blank_")  # only retrieval has the second, of noise and flat colours


@dataclass(frozen=True)
class Doubt:
    """A `score` that is too far from its `reference`.

    Those are real images and 1 for the judge and retrieval, reconstructions and real images for the
    tokenizer, samples and their ceiling for training, and an untrained model's samples and 0 for the floor.
    A figure that was not measured has the worst score that it could have.
    """

    fault: Fault
    level: int
    score: float = 0
    reference: float = 1
    worst_factor: tuple[str, float] | None = None
    """Its name and its accuracy."""

    @property
    def size(self) -> float:
        """How much accuracy the arm may have lost to it or, if it `flatters`, gained by it."""
        return abs(self.reference - self.score)

    @property
    def flatters(self) -> bool:
        return self.fault in (Fault.NOISE_WINS, Fault.UNMEASURED_FLOOR)

    @property
    def is_about_tokenizer(self) -> bool:
        return self.fault in (Fault.POOR_TOKENIZER, Fault.UNCHECKED_TOKENIZER)

    @property
    def is_severe(self) -> bool:
        """Whether the arm's scores say too little for any verdict."""
        is_measured = self.fault in (Fault.POOR_TOKENIZER, Fault.UNDERTRAINED)
        return self.fault in ALWAYS_BAR or (is_measured and self.score < self.reference / 2)


def _mean(seeds: pd.DataFrame, arm: str, level: int, metric: str) -> float:
    """NaN for a figure that was not measured."""
    return values(seeds, arm, level, metric).mean()


def _worst_factor(seeds: pd.DataFrame, arm: str, level: int, prefix: str) -> tuple[str, float] | None:
    factors = [name.removeprefix(prefix) for name in seeds.columns if name.startswith(prefix)]
    means = {name: _mean(seeds, arm, level, prefix + name) for name in factors}
    rates = pd.Series(means, dtype=float).dropna()
    return (str(rates.idxmin()), rates.min()) if len(rates) else None


def recorded_doubts(seeds: pd.DataFrame, arm: str) -> list[Doubt]:
    """The faults that a run recorded of itself, or that the arm's seeds show together."""
    lists = seeds[FAULTS][seeds.arm == arm].dropna().unique() if FAULTS in seeds else ()
    names = {name for text in lists for name in text.split("; ")}
    return [Doubt(fault, 0) for fault in Fault if fault in names]


def _judge_doubt(seeds: pd.DataFrame, arm: str, level: int) -> Doubt | None:
    real, estimated = _mean(seeds, arm, level, "real_accuracy"), _mean(seeds, arm, level, ESTIMATED)
    if real < READABLE:
        return Doubt(Fault.BLIND_JUDGE, level, real, 1, _worst_factor(seeds, arm, level, "real_accuracy."))
    if estimated < ESTIMATE_READABLE:
        worst = _worst_factor(seeds, arm, level, f"{ESTIMATED}.")
        return Doubt(Fault.UNCHECKED_JUDGE, level, estimated, 1, worst)
    has_no_check = math.isnan(real) and math.isnan(estimated)
    if has_no_check or (level > 0 and _mean(seeds, arm, level, UNCHECKED) > 0):
        return Doubt(Fault.UNCHECKED_JUDGE, level)
    return None


def _retrieval_doubts(seeds: pd.DataFrame, arm: str, level: int) -> Iterator[Doubt]:
    """Those that concern only verdicts by retrieval."""
    if level == 0 or values(seeds, arm, level, RETRIEVAL).empty:
        return
    real = _mean(seeds, arm, level, f"real_{RETRIEVAL}")
    if not real >= RETRIEVABLE:
        yield Doubt(Fault.BLIND_RETRIEVAL, level, 0 if math.isnan(real) else real)


def doubts_at(seeds: pd.DataFrame, arm: str, level: int, metric: str = "accuracy") -> Iterator[Doubt]:
    """The doubts about an image generator's `metric` at one level. `seeds` is a table from `per_seed`."""
    if level == 0:
        yield from recorded_doubts(seeds, arm)

    if doubt := _judge_doubt(seeds, arm, level):
        yield doubt
        return  # it cannot test the other parts
    if metric == RETRIEVAL:
        yield from _retrieval_doubts(seeds, arm, level)
    elif "well_formed" not in metric and (read := _mean(seeds, arm, level, f"real_{metric}")) < READABLE:
        yield Doubt(Fault.BLIND_JUDGE, level, read, 1)

    rate = RETRIEVAL if metric == RETRIEVAL else "accuracy"  # a tokenizer may lose more in retrieval
    real = _mean(seeds, arm, level, f"real_{rate}")
    reconstructed = _mean(seeds, arm, level, f"reconstruction_{rate}")
    has_tokenizer = len(values(seeds, arm, 0, "reconstruction_accuracy")) > 0
    lacks_real_images = len(values(seeds, arm, level, ESTIMATED)) > 0
    if reconstructed < RECONSTRUCTED * real:
        worst = _worst_factor(seeds, arm, level, f"reconstruction_{rate}.")
        yield (poor := Doubt(Fault.POOR_TOKENIZER, level, reconstructed, real, worst))
        if level == 0 and poor.is_severe:
            return  # it leaves the generator too little to learn
    elif has_tokenizer and (lacks_real_images or math.isnan(reconstructed)):
        yield Doubt(Fault.UNCHECKED_TOKENIZER, level)

    sampled, ceiling = _mean(seeds, arm, level, rate), pd.Series([1, real, reconstructed]).min()
    if level == 0 and sampled < TRAINED * ceiling:
        yield Doubt(Fault.UNDERTRAINED, level, sampled, ceiling)

    floor = pd.Series([_mean(seeds, arm, level, prefix + metric) for prefix in FLOORS]).max()
    score = _mean(seeds, arm, level, metric)
    if level > 0 and floor >= NOISE_WINS:
        yield Doubt(Fault.NOISE_WINS, level, floor, 0)
    elif level > 0 and math.isnan(floor) and score > 0:
        yield Doubt(Fault.UNMEASURED_FLOOR, level, score, 0)


def doubts(seeds: pd.DataFrame, arm: str) -> list[Doubt]:
    """The doubts about an image generator's scores. A fault on seen cells stands for all levels."""
    levels = sorted(set(seeds.level[seeds.arm == arm]))
    raised = [doubt for level in levels for doubt in doubts_at(seeds, arm, level)]
    seen_faults = [doubt.fault for doubt in raised if doubt.level == 0]
    raised = [doubt for doubt in raised if doubt.level == 0 or doubt.fault not in seen_faults]
    return raised + [doubt for level in levels for doubt in _retrieval_doubts(seeds, arm, level)]


def task_doubts(seeds: pd.DataFrame, arm: str) -> list[Doubt]:
    """The doubts about an arm of a task. One that checks its training must do so in every run."""
    raised = recorded_doubts(seeds, arm)
    marks = values(seeds, arm, 0, UNDERTRAINED)
    if UNDERTRAINED in seeds and len(marks) < seeds.seed[seeds.arm == arm].nunique():
        return [*raised, Doubt(Fault.UNDERTRAINED, 0)]
    if marks.any():
        seen = pd.Series([TRAINED, _mean(seeds, arm, 0, "accuracy")]).min()
        raised.append(Doubt(Fault.UNDERTRAINED, 0, seen, 1))
    return raised
