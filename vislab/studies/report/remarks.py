"""What a reader must know beside a study's scores: in full for the report, and as a short mark for print."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from vislab.errors import listing
from vislab.faults import Fault
from vislab.metrics.scores import ESTIMATED, PIXEL_PROBE
from vislab.studies.report.claims import SAW_HELD_OUT, judge_claim
from vislab.studies.report.doubts import NOISE_WINS, advice, doubts, finding, task_doubts
from vislab.studies.report.view import View

SEE_REPORT = "See the warnings in the report."


class Remark(NamedTuple):
    arm: str | None
    """None if it concerns the whole study."""
    mark: str = ""
    """A few words, for figures and LaTeX tables."""
    text: str = ""
    """Whole sentences with advice, for the report and the terminal."""


def warnings(view: View, remarks: Iterable[Remark]) -> list[str]:
    return _grouped(view, ((remark.arm, remark.text) for remark in remarks))


def marks(view: View, remarks: Iterable[Remark]) -> list[str]:
    return _grouped(view, ((remark.arm, remark.mark) for remark in remarks))


def _grouped(view: View, texts: Iterable[tuple[str | None, str]]) -> list[str]:
    """Each distinct text once, after the arms that it concerns."""
    concerned: dict[str, list[str]] = {}
    for arm, text in dict.fromkeys(texts):
        if text:
            concerned.setdefault(text, []).extend([arm] if arm else [])
    return [f"{view.name_of(arms)}: {text}" if arms else text for text, arms in concerned.items()]


def held_out_notes(view: View) -> list[str]:
    """The line that stands under every table and figure, if some tokenizer saw held-out cells."""
    arms = view.saw_held_out
    return [f"{SAW_HELD_OUT} The tokenizer saw held-out cells: {view.name_of(arms)}."] if arms else []


def built_in_notes(view: View) -> list[str]:
    """What each specialised tokenizer builds in."""
    texts = [
        (arm, f"The tokenizer {tokenizer.name} is specialised. {tokenizer.builds_in}")
        for arm, tokenizer in view.tokenizers.items()
        if tokenizer.builds_in
    ]
    return _grouped(view, texts)


def about_generators(view: View) -> Iterator[Remark]:
    for arm in view.arms:
        raised = doubts(view.seeds, arm)
        for doubt in raised:
            mark = f"{doubt.fault} at level {doubt.level}" if doubt.level else str(doubt.fault)
            yield Remark(arm, mark, f"{finding(doubt)} {advice(doubt, is_outside=arm in view.outside)}")
        noisy_levels = [doubt.level for doubt in raised if doubt.fault is Fault.NOISE_WINS]
        yield from _noisy_cells(view, arm, noisy_levels)
    if ESTIMATED in view.seeds:
        text = (
            "Some held-out cells have no real images. Their ceiling is an estimate, from judges that were "
            "trained with other cells left out."
        )
        yield Remark(None, "Some ceilings are estimated.", text)
    for text in view.stored_warnings():
        yield Remark(None, SEE_REPORT, text)


def _noisy_cells(view: View, arm: str, reported_levels: list[int]) -> Iterator[Remark]:
    """The held-out cells that noise wins, though it does not win their level."""
    rows = view.results[(view.results.arm == arm) & (view.results.metric == "untrained_accuracy")]
    floors = rows[~rows.level.isin([0, *reported_levels])].groupby("cell").value.mean()
    won = [f"{cell} ({floor:.0%})" for cell, floor in floors[floors >= NOISE_WINS].items()]
    if won:
        text = f"The judge passes most of an untrained model's samples in held-out cells: {listing(won, 3)}."
        yield Remark(arm, "noise wins a cell", text)


def about_claims(view: View) -> Iterator[Remark]:
    """The verdicts that change under the pixel probe."""
    for claim, level in product(view.claims, sorted(set(view.seeds.level) - {0})):
        main, other = (judge_claim(view.seeds, claim, level, metric) for metric in ("accuracy", PIXEL_PROBE))
        if other.gap.n and main.outcome != other.outcome:
            text = (
                f"The verdict on {claim} at level {level} depends on the judge: "
                f"{main.worded()} under the main one, and {other.worded()} under the pixel probe."
            )
            yield Remark(None, "A verdict depends on the judge.", text)


def about_task(view: View, texts: Iterable[str]) -> Iterator[Remark]:
    """`texts` are the warnings of the task's runs."""
    for arm in view.arms:
        for doubt in task_doubts(view.seeds, arm):  # a run says for itself how far it is undertrained
            yield Remark(arm, str(doubt.fault), "" if doubt.fault is Fault.UNDERTRAINED else finding(doubt))
    yield from (Remark(None, SEE_REPORT, text) for text in texts)
