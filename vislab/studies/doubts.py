"""Failed checks of an arm's set-up: which part is at fault, at which level, and by how much."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import pandas as pd

from vislab.studies.statistics import values

READABLE = 0.65  # a judge below this on real images is blind, as one that guesses a binary factor would be
RECONSTRUCTED = 0.8  # a tokenizer below this share of the real images' accuracy is poor
TRAINED = 0.95  # an arm below this share of its ceiling on seen cells is undertrained
UNDERTRAINED = "undertrained"  # the metric by which a task says so of a run
NOISE_WINS = 0.5  # an untrained model's accuracy


class Fault(StrEnum):
    BLIND_JUDGE = "blind judge"
    POOR_TOKENIZER = "poor tokenizer"
    UNDERTRAINED = "undertrained"
    NOISE_WINS = "noise wins"


@dataclass(frozen=True)
class Doubt:
    """A `score` that is too far from its `reference`.

    Those are, for the four faults: real images and 1, reconstructions and real images, samples and their
    ceiling, and an untrained model's samples and 0.
    """

    fault: Fault
    level: int
    score: float
    reference: float
    worst_factor: tuple[str, float] | None = None
    """Its name and its accuracy."""

    @property
    def size(self) -> float:
        """How much accuracy the arm may have lost to it or, if noise wins, gained by it."""
        return abs(self.reference - self.score)

    @property
    def is_severe(self) -> bool:
        """Whether the arm's scores say too little for any verdict."""
        return self.fault is Fault.BLIND_JUDGE or self.score < self.reference / 2


def _mean(seeds: pd.DataFrame, arm: str, level: int, metric: str) -> float:
    """NaN for a figure that was not measured, which fails every comparison and so raises no doubt."""
    return values(seeds, arm, level, metric).mean()


def _worst_factor(seeds: pd.DataFrame, arm: str, level: int, prefix: str) -> tuple[str, float] | None:
    factors = [name.removeprefix(prefix) for name in seeds.columns if name.startswith(prefix)]
    means = {name: _mean(seeds, arm, level, prefix + name) for name in factors}
    rates = pd.Series(means, dtype=float).dropna()
    return (str(rates.idxmin()), rates.min()) if len(rates) else None


def doubts_at(seeds: pd.DataFrame, arm: str, level: int, metric: str = "accuracy") -> Iterator[Doubt]:
    """The doubts about an image generator's `metric` at one level. `seeds` is a table from `per_seed`."""
    real = _mean(seeds, arm, level, "real_accuracy")
    if real < READABLE:
        yield Doubt(Fault.BLIND_JUDGE, level, real, 1, _worst_factor(seeds, arm, level, "real_accuracy."))
        return  # it cannot test the other parts
    if "well_formed" not in metric and (read := _mean(seeds, arm, level, f"real_{metric}")) < READABLE:
        yield Doubt(Fault.BLIND_JUDGE, level, read, 1)

    reconstructed = _mean(seeds, arm, level, "reconstruction_accuracy")
    if reconstructed < RECONSTRUCTED * real:
        worst = _worst_factor(seeds, arm, level, "reconstruction_accuracy.")
        yield (poor := Doubt(Fault.POOR_TOKENIZER, level, reconstructed, real, worst))
        if level == 0 and poor.is_severe:
            return  # it leaves the generator too little to learn

    sampled, ceiling = _mean(seeds, arm, level, "accuracy"), pd.Series([1, real, reconstructed]).min()
    if level == 0 and sampled < TRAINED * ceiling:
        yield Doubt(Fault.UNDERTRAINED, level, sampled, ceiling)

    floor = _mean(seeds, arm, level, f"untrained_{metric}")
    if level > 0 and floor >= NOISE_WINS:
        yield Doubt(Fault.NOISE_WINS, level, floor, 0)


def doubts(seeds: pd.DataFrame, arm: str) -> list[Doubt]:
    """The doubts about an image generator's accuracy. A fault on seen cells stands for all levels."""
    levels = sorted(set(seeds.level[seeds.arm == arm]))
    raised = [doubt for level in levels for doubt in doubts_at(seeds, arm, level)]
    seen_faults = [doubt.fault for doubt in raised if doubt.level == 0]
    return [doubt for doubt in raised if doubt.level == 0 or doubt.fault not in seen_faults]


def task_doubts(seeds: pd.DataFrame, arm: str) -> list[Doubt]:
    """The doubt about an arm of a task, if the task marked any of its runs as undertrained."""
    if not values(seeds, arm, 0, UNDERTRAINED).any():
        return []
    seen = pd.Series([TRAINED, _mean(seeds, arm, 0, "accuracy")]).min()
    return [Doubt(Fault.UNDERTRAINED, 0, seen, 1)]


def finding(doubt: Doubt) -> str:
    """What was measured, as a sentence."""
    where = f"level {doubt.level}" if doubt.level else "seen cells"
    score, reference = f"{doubt.score:.0%}", f"{doubt.reference:.0%}"
    worst = ", and the worst factor is {} at {:.0%}".format(*doubt.worst_factor) if doubt.worst_factor else ""
    return {
        Fault.BLIND_JUDGE: f"The judge reads only {score} of the real images of {where} rightly{worst}.",
        Fault.POOR_TOKENIZER: (
            f"The tokenizer's reconstructions of {where} score {score} against {reference} "
            f"for real images{worst}."
        ),
        Fault.UNDERTRAINED: (
            f"The generator is undertrained: it scores {score} on {where}, whose ceiling is {reference}."
        ),
        Fault.NOISE_WINS: f"Noise wins {where}: the judge passes {score} of an untrained model's samples.",
    }[doubt.fault]


def advice(doubt: Doubt, *, is_outside: bool) -> str:
    """What the user can do about it. The settings of vislab do not apply to an outside model."""
    return {
        Fault.BLIND_JUDGE: "Check the labels, or raise model.evaluation.judge_steps.",
        Fault.POOR_TOKENIZER: "Use finer tokens, train it longer, or name another in tokenizer.config.",
        Fault.UNDERTRAINED: "Train it longer." if is_outside else "Raise trainer.max_steps.",
        Fault.NOISE_WINS: "Look at the samples.",
    }[doubt.fault]
