"""The words for a study's doubts and caveats: in full for the report, and as a short mark for print."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from vislab.errors import listing
from vislab.faults import Fault
from vislab.metrics.scores import ESTIMATED, PIXEL_PROBE, RETRIEVAL
from vislab.studies import lengthening
from vislab.studies.report.claims import SAW_HELD_OUT
from vislab.studies.report.doubts import FLOORS, NOISE_WINS, Doubt
from vislab.studies.report.shown_results import ShownResults

SEE_REPORT = "See the warnings in the report."
ABOVE_CHANCE = 0.2  # by which noise must retrieve a held-out cell to be remarked on


class Remark(NamedTuple):
    arm: str | None
    """None if it concerns the whole study."""
    mark: str = ""
    """A few words, for figures and LaTeX tables."""
    text: str = ""
    """Whole sentences with advice, for the report and the terminal."""


def in_full(shown: ShownResults, remarks: Iterable[Remark]) -> list[str]:
    return _grouped(shown, ((remark.arm, remark.text) for remark in remarks))


def marks(shown: ShownResults, remarks: Iterable[Remark]) -> list[str]:
    return _grouped(shown, ((remark.arm, remark.mark) for remark in remarks))


def _grouped(shown: ShownResults, texts: Iterable[tuple[str | None, str]]) -> list[str]:
    """Each distinct text once, after the arms that it concerns."""
    concerned: dict[str, list[str]] = {}
    for arm, text in dict.fromkeys(texts):
        if text:
            concerned.setdefault(text, []).extend([arm] if arm else [])
    return [f"{shown.name_of(arms)}: {text}" if arms else text for text, arms in concerned.items()]


def held_out_notes(shown: ShownResults) -> list[str]:
    """The line that stands under every table and figure, if some tokenizer saw held-out cells."""
    arms = shown.saw_held_out
    return [f"{SAW_HELD_OUT} The tokenizer saw held-out cells: {shown.name_of(arms)}."] if arms else []


def built_in_notes(shown: ShownResults) -> list[str]:
    """What each specialised tokenizer builds in."""
    texts = [
        (arm, f"The tokenizer {tokenizer.name} is specialised. {tokenizer.builds_in}")
        for arm, tokenizer in shown.tokenizers.items()
        if tokenizer.builds_in
    ]
    return _grouped(shown, texts)


def about_generators(shown: ShownResults) -> Iterator[Remark]:
    for arm in shown.arms:
        raised = shown.doubts(arm)
        for doubt in raised:
            mark = f"{doubt.fault} at level {doubt.level}" if doubt.level else str(doubt.fault)
            if doubt.fault is Fault.BLIND_RETRIEVAL:  # it says nothing against the figures of accuracy
                mark = ""
            text = zero_shot_text(doubt) if shown.is_zero_shot else None
            if text is None:
                text = f"{finding(doubt)} {advice(doubt, is_outside=arm in shown.outside)}"
            yield Remark(arm, mark, text)
        noisy_levels = [doubt.level for doubt in raised if doubt.fault is Fault.NOISE_WINS]
        yield from _noisy_cells(shown, arm, noisy_levels)
        yield from _cells_that_noise_retrieves(shown, arm)
    if ESTIMATED in shown.seeds:
        text = (
            "Some cells have no real images. Their ceiling is an estimate, from the judge's accuracy on the "
            "same values in other cells."
            if shown.is_zero_shot
            else "Some held-out cells have no real images. Their ceiling is an estimate, from judges that "
            "were trained with other cells left out."
        )
        yield Remark(None, "Some ceilings are estimated.", text)
    for text in [*shown.about["warnings"], *lengthening.warnings(shown.settings)]:
        yield Remark(None, SEE_REPORT, text)
    for arm in shown.arms:
        for text in shown.caveats(arm):
            yield from (Remark(None, mark=SEE_REPORT), Remark(arm, text=text))


def _noisy_cells(shown: ShownResults, arm: str, reported_levels: list[int]) -> Iterator[Remark]:
    """The held-out cells that noise wins, though it does not win their level."""
    rows = shown.results[(shown.results.arm == arm) & (shown.results.metric == "untrained_accuracy")]
    floors = rows[~rows.level.isin([0, *reported_levels])].groupby("cell").value.mean()
    won = [f"{cell} ({floor:.0%})" for cell, floor in floors[floors >= NOISE_WINS].items()]
    if won:
        text = f"The judge passes most of an untrained model's samples in held-out cells: {listing(won, 3)}."
        yield Remark(arm, "noise wins a cell", text)


def _cells_that_noise_retrieves(shown: ShownResults, arm: str) -> Iterator[Remark]:
    metrics = [prefix + RETRIEVAL for prefix in FLOORS]
    rows = shown.results[(shown.results.arm == arm) & shown.results.metric.isin(metrics)]
    floors = rows[rows.level > 0].groupby(["cell", "metric"]).value.mean().groupby("cell").max()
    chance = 1 / max(rows.cell.nunique(), 1)
    if won := [f"{cell} ({floor:.0%})" for cell, floor in floors[floors > chance + ABOVE_CHANCE].items()]:
        text = (
            "Noise, flat colours or an untrained model's samples retrieve held-out cells far above the "
            f"chance of {chance:.1%}: {listing(won, 3)}."
        )
        yield Remark(arm, text=text)


def about_claims(shown: ShownResults) -> Iterator[Remark]:
    """The verdicts that change under the pixel probe."""
    for claim, level in product(shown.claims, shown.tested_levels):
        main, other = (shown.verdict(claim, level, metric) for metric in ("accuracy", PIXEL_PROBE))
        if other.gap.n and main.outcome != other.outcome:
            text = (
                f"The verdict on {claim} at level {level} depends on the judge: "
                f"{main.worded()} under the main one, and {other.worded()} under the pixel probe."
            )
            yield Remark(None, "A verdict depends on the judge.", text)


def about_task(shown: ShownResults, texts: Iterable[str]) -> Iterator[Remark]:
    """`texts` are the warnings of the task's runs."""
    for arm in shown.arms:
        for doubt in shown.doubts(arm):  # a run says for itself how far it is undertrained
            yield Remark(arm, str(doubt.fault), "" if doubt.fault is Fault.UNDERTRAINED else finding(doubt))
    yield from (Remark(None, SEE_REPORT, text) for text in texts)


def finding(doubt: Doubt) -> str:
    """What was found, as a sentence."""
    where = f"level {doubt.level}" if doubt.level else "seen cells"
    score, reference = f"{doubt.score:.0%}", f"{doubt.reference:.0%}"
    worst = ", and the worst factor is {} at {:.0%}".format(*doubt.worst_factor) if doubt.worst_factor else ""
    estimate = f"is estimated at only {score}{worst}" if doubt.worst_factor else "cannot be estimated"
    return {
        Fault.LEAK: "Held-out cells leaked into its training.",
        Fault.SELECTION: "Its weights were chosen by their scores on held-out cells.",
        Fault.COPIES: "Its samples are copies of the dataset's images.",
        Fault.REPEATS: "Its samples repeat each other.",
        Fault.SAME_SEEDS: "All its seeds have the same scores, so they are one result.",
        Fault.BLIND_JUDGE: f"The judge reads only {score} of the real images of {where} rightly{worst}.",
        Fault.UNCHECKED_JUDGE: (
            f"No real test image shows some of {'the cells of ' * bool(doubt.level)}{where}, "
            f"and the judge's accuracy there {estimate}."
        ),
        Fault.BLIND_RETRIEVAL: (
            f"Only {score} of the real images of {where} retrieve their cell, so retrieval gives no verdict."
        ),
        Fault.POOR_TOKENIZER: (
            f"The tokenizer's reconstructions of {where} score {score} against {reference} "
            f"for real images{worst}."
        ),
        Fault.UNCHECKED_TOKENIZER: f"Without real images, nothing shows that the tokenizer can code {where}.",
        Fault.UNDERTRAINED: (
            f"The generator is undertrained: it scores {score} on {where}, whose ceiling is {reference}."
        ),
        Fault.NOISE_WINS: f"Noise wins {where}: the judge passes {score} of an untrained model's samples.",
        Fault.UNMEASURED_FLOOR: f"What an untrained model scores on {where} was not measured.",
    }[doubt.fault]


def zero_shot_text(doubt: Doubt) -> str | None:
    """For the faults that mean something else where neither the judge nor the model was trained here."""
    if doubt.fault is Fault.BLIND_JUDGE:
        return f"{finding(doubt)} Try other words, a detector or another model for the judge."
    if doubt.fault is Fault.UNCHECKED_JUDGE and not doubt.worst_factor:
        return f"{finding(doubt)} Add real images of them." if doubt.level else ""  # the scores say it
    if doubt.fault is Fault.UNDERTRAINED:
        return (
            f"It fails on seen cells too, with {doubt.score:.0%} against a ceiling of {doubt.reference:.0%}. "
            "So not every failure on held-out cells is one of composition."
        )
    return None


def advice(doubt: Doubt, *, is_outside: bool) -> str:
    """What the user can do about it. The settings of vislab do not apply to an outside model."""
    return {
        Fault.LEAK: "Train it again without them, in a new folder.",
        Fault.SELECTION: "Train for a fixed length, or monitor level0/accuracy.",
        Fault.COPIES: "Score what the model draws.",
        Fault.REPEATS: "Draw each from other noise."
        if is_outside
        else "Look at them: the model may have collapsed.",
        Fault.SAME_SEEDS: "Train and sample each seed anew.",
        Fault.BLIND_JUDGE: "Check the labels, or raise model.evaluation.judge_steps.",
        Fault.UNCHECKED_JUDGE: "Add images of those cells, or of more of the others.",
        Fault.BLIND_RETRIEVAL: "Raise model.evaluation.gallery, or name another encoder, without +plain.",
        Fault.POOR_TOKENIZER: "Use finer tokens, train it longer, or name another in tokenizer.config.",
        Fault.UNCHECKED_TOKENIZER: "Compare arms that share it.",
        Fault.UNDERTRAINED: "Train it longer." if is_outside else "Raise trainer.max_steps.",
        Fault.NOISE_WINS: "Look at the samples.",
        Fault.UNMEASURED_FLOOR: "Run the study again, in a new folder.",
    }[doubt.fault]
