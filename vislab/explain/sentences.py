"""An explanation in a few plain sentences."""

from collections import Counter
from collections.abc import Mapping

from vislab.errors import listing
from vislab.explain.cells import PASSES
from vislab.explain.files import Record


def cell_name(factors: Mapping[str, str] | None) -> str:
    if factors is None:
        return "nothing readable"
    return ", ".join(f"{name}={value}" if value[:1].isdigit() else value for name, value in factors.items())


def sentences(explanation: Record) -> list[str]:
    parts = (_about_cells, _about_errors, _about_faults, _about_decisions)
    return [sentence for about in parts for sentence in about(explanation)]


def _about_cells(explanation: Record) -> list[str]:
    summary = explanation["summary"]
    held_out = [cell for cell in explanation["cells"] if cell["level"]]
    failing = [cell for cell in held_out if cell["failing_factor"]]
    if not held_out:
        return [f"No cell is held out. It draws {summary['seen']:.0%} of its samples rightly."]
    lines = [
        f"It is right in {summary['seen']:.0%} of samples of seen cells, and {summary['held_out']:.0%} of "
        f"held-out ones ({explanation['samples']} a cell)."
    ]
    if summary["seen"] < PASSES:
        lines.append("It has not learned the seen cells, so its failures say little about composition.")
    if not failing:
        return [*lines, f"No held-out cell scores below {PASSES:.0%}."]
    culprits = Counter(cell["failing_factor"] for cell in failing).most_common()
    lines.append(
        f"{len(failing)} of {len(held_out)} held-out cells score below {PASSES:.0%}, and what fails most is "
        f"{listing(f'{factor} in {count}' for factor, count in culprits)}."
    )
    worst = min(failing, key=lambda cell: cell["accuracy"])
    if worst["drawn_instead"]:
        substitute = worst["drawn_instead"][0]
        lines.append(
            f"The worst is {cell_name(worst['factors'])} ({worst['accuracy']:.0%}), which in "
            f"{substitute['share']:.0%} of samples is read as {cell_name(substitute['factors'])}."
        )
    lines.append(
        f"Of the held-out cells' wrong samples, {summary['wrong_as_seen']:.0%} are read as a seen cell, and "
        f"{summary['wrong_well_formed']:.0%} are well formed."
    )
    if capped := sum(cell["ceiling"] is not None and cell["ceiling"] < PASSES for cell in failing):
        lines.append(
            f"In {capped} of the failing cells, the judge also fails reconstructions of real images, so the "
            "tokenizer or the judge may be at fault."
        )
    return lines


def _about_errors(explanation: Record) -> list[str]:
    lines = []
    for cells, key in (("seen", "seen_errors"), ("held-out", "held_out_errors")):
        if errors := explanation["summary"][key]:
            shares = ", ".join(f"{kind} {share:.1%}" for kind, share in errors.items())
            lines.append(f"The errors in samples of {cells} cells are: {shares}.")
    return lines


def _about_faults(explanation: Record) -> list[str]:
    lines = [fault["text"] for fault in explanation["faults"]]
    faulty = {fault["factor"] for fault in explanation["faults"]}
    if sound := [factor for factor in explanation["examined"] if factor not in faulty]:
        lines.append(f"No systematic fault is found in {listing(sound)}.")
    return lines


def _about_decisions(explanation: Record) -> list[str]:
    decisions = explanation["decisions"]
    if decisions is None:
        return []
    steps = len(decisions["levels"]) - 1
    first_curves: dict[str, Record] = {}  # between seen cells, where there are any
    for curve in decisions["curves"]:
        first_curves.setdefault(curve["factor"], curve)
    decided = {factor: curve["decided_by_step"] for factor, curve in first_curves.items()}
    lines = []
    for step in sorted({step for step in decided.values() if step is not None and step < steps}):
        factors = listing(factor for factor in decided if decided[factor] == step)
        lines.append(
            f"After step {step} of {steps} ({decisions['unit']} {decisions['levels'][step]:.2f}), it takes "
            f"{factors} from the image rather than from the condition."
        )
    if late := [factor for factor, step in decided.items() if step == steps]:
        lines.append(f"It takes {listing(late)} from the condition until the end of sampling.")
    if never := [factor for factor, step in decided.items() if step is None]:
        lines.append(f"Even a swap before the first step does not reliably change {listing(never)}.")
    return lines
