"""Claims and their verdicts. A doubt bars a verdict only if it could explain the gap.

docs/guides/studies.md states the rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from vislab.faults import Fault
from vislab.metrics.scores import RETRIEVAL
from vislab.studies.report.differences import Differences
from vislab.studies.report.doubts import Doubt, doubts_at, task_doubts
from vislab.studies.statistics import MARGIN, Estimate, Outcome, paired, values, verdict

SAW_HELD_OUT = "†"  # marks what rests on a tokenizer that saw held-out cells


@dataclass(frozen=True)
class Claim:
    """Such as `dit > maskgit`."""

    first: str
    relation: str
    second: str
    differences: Differences = field(default_factory=Differences)
    tokenizer_saw_held_out: bool = False
    """Whether that of either arm did."""
    label: str = ""
    """What to call it, if the names of its arms would read badly."""

    def __str__(self) -> str:
        return self.label or f"{self.first} {self.relation} {self.second}"


@dataclass(frozen=True)
class Verdict:
    gap: Estimate
    """The first arm minus the second."""
    outcome: Outcome
    barred_by: Fault | None = None
    tokenizer_saw_held_out: bool = False

    def worded(self, separator: str = " ") -> str:
        reason = f"{separator}({self.barred_by})" if self.barred_by else ""
        return self.outcome + reason + SAW_HELD_OUT * self.tokenizer_saw_held_out


def judge_claim(seeds: pd.DataFrame, claim: Claim, level: int, metric: str = "accuracy") -> Verdict:
    """The verdict on a claim about image generators. `seeds` is a study's `summary.csv`."""
    gap = paired(seeds, claim.first, claim.second, level, metric)
    first, second = (_counted(seeds, claim, arm, level, metric) for arm in (claim.first, claim.second))
    return _weigh(claim, gap, first, second, _reconstruct_alike(seeds, claim, level, metric))


def judge_task_claim(seeds: pd.DataFrame, claim: Claim, level: int, metric: str = "accuracy") -> Verdict:
    """A method may draw nothing at random, as long as the other arm's seeds give the gap an interval."""
    gap = paired(seeds, claim.first, claim.second, level, metric)
    first, second = task_doubts(seeds, claim.first), task_doubts(seeds, claim.second)
    same_seeds = Doubt(Fault.SAME_SEEDS, 0)
    if same_seeds not in first or same_seeds not in second:
        first, second = ([doubt for doubt in raised if doubt != same_seeds] for raised in (first, second))
    return _weigh(claim, gap, first, second)


def judge_probe_claim(seeds: pd.DataFrame, claim: Claim, gap: Estimate, *, is_rate: bool = True) -> Verdict:
    """A probe's gap is not in points of accuracy, so any doubt on seen cells could explain it."""
    doubts = [doubt for arm in (claim.first, claim.second) for doubt in _counted(seeds, claim, arm, 0)]
    if doubts:
        return Verdict(gap, "inconclusive", doubts[0].fault, claim.tokenizer_saw_held_out)
    return Verdict(gap, verdict(gap, claim.relation, is_rate=is_rate), None, claim.tokenizer_saw_held_out)


def _counted(
    seeds: pd.DataFrame, claim: Claim, arm: str, level: int, metric: str = "accuracy"
) -> list[Doubt]:
    """The largest doubt of each fault, on seen cells or at this level, unless its part is under test."""
    raised = [*doubts_at(seeds, arm, 0), *doubts_at(seeds, arm, level, metric)]
    largest = {doubt.fault: doubt for doubt in sorted(raised, key=lambda doubt: doubt.size)}
    counted = [largest[fault] for fault in Fault if fault in largest]
    return [
        doubt for doubt in counted if not (doubt.is_about_tokenizer and claim.differences.only_in_tokenizer)
    ]


def _reconstruct_alike(seeds: pd.DataFrame, claim: Claim, level: int, metric: str) -> bool:
    """Whether both arms lose the same to their tokenizer, as they do if they share one."""
    is_measured = all(
        len(values(seeds, arm, level, "reconstruction_accuracy")) for arm in (claim.first, claim.second)
    )
    if not is_measured and claim.differences.in_tokenizer:
        return False
    ceilings = ["reconstruction_accuracy", *[f"reconstruction_{RETRIEVAL}"] * (metric == RETRIEVAL)]
    gaps = [
        values(seeds, claim.first, at, ceiling) - values(seeds, claim.second, at, ceiling)
        for ceiling in ceilings
        for at in (0, level)
    ]
    shared_seeds = pd.concat(gaps).dropna()
    return len(shared_seeds) > 0 and np.allclose(shared_seeds, 0, atol=0.01)


def _weigh(
    claim: Claim,
    gap: Estimate,
    first: Sequence[Doubt],
    second: Sequence[Doubt],
    share_tokenizer: bool = False,
) -> Verdict:
    """Widen the gap's interval by one doubt after another, and stop at the one that changes the outcome."""

    def barred(doubt: Doubt) -> Verdict:
        return Verdict(gap, "inconclusive", doubt.fault, claim.tokenizer_saw_held_out)

    for doubt in sorted((*first, *second), key=lambda doubt: list(Fault).index(doubt.fault)):
        if doubt.is_severe:
            return barred(doubt)

    outcome, widened = verdict(gap, claim.relation), gap
    for is_first, doubts in ((True, first), (False, second)):
        for doubt in doubts:
            size = MARGIN if share_tokenizer and doubt.is_about_tokenizer else doubt.size
            if is_first == doubt.flatters:  # without this fault, the gap would be lower
                widened = widened._replace(low=widened.low - size)
            else:
                widened = widened._replace(high=widened.high + size)
            if verdict(widened, claim.relation) != outcome:
                return barred(doubt)
    return Verdict(gap, outcome, None, claim.tokenizer_saw_held_out)
