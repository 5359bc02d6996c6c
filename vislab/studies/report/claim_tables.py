"""A study's claims in words: the verdicts, what differs between the arms, and whether a grid agrees."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import get_args

from vislab.errors import listing
from vislab.studies.report.claims import SAW_HELD_OUT, Claim, Verdict
from vislab.studies.report.shown_results import ShownResults, level_name
from vislab.studies.report.text_table import TextTable
from vislab.studies.statistics import LEAST_SEEDS, Outcome


def comparisons_table(shown: ShownResults, levels: Sequence[int]) -> TextTable:
    """Tabulate the gap and the verdict of each claim, at these levels and under each judged metric."""
    rows = []
    for claim, level in product(shown.claims, levels):
        verdicts = [shown.verdict(claim, level, metric) for metric in shown.judged]
        cells = [text for found in verdicts for text in (found.gap.percent(signed=True), found.worded())]
        name = shown.level_names[level]
        has_own_name = not level or name != level_name(level)
        rows.append([str(claim), name if has_own_name else str(level), str(verdicts[0].gap.n), *cells])
    titles = [metric.removesuffix("_accuracy").replace("_", " ").capitalize() for metric in shown.judged]
    header = ["Claim", "Level", "Seeds", *(text for title in titles for text in (title, "Verdict"))]
    caption = (
        "Differences in points, paired by seed, with 95% intervals. "
        f"A verdict needs {LEAST_SEEDS} seeds: add more with --seeds."
    )
    return TextTable("claims", "Comparisons", caption, header, rows)


def _headline(shown: ShownResults, claim: Claim, level: int) -> Verdict:
    return shown.verdict(claim, level, shown.judged[0])


def _by_level(texts: Mapping[str, str]) -> list[str]:
    """Each distinct text once, after the levels at which it holds."""
    levels: dict[str, list[str]] = {}
    for level, text in texts.items():
        levels.setdefault(text, []).append(level)
    return [f"{listing(names)}: {text}" for text, names in levels.items()]


def findings_table(shown: ShownResults) -> TextTable:
    rows = []
    for claim in shown.claims:
        worded = {name: _headline(shown, claim, at).worded() for at, name in shown.tested_levels.items()}
        rows.append([str(claim), "\n".join(_by_level(worded)), *claim.differences.worded()])
    for name, probe in shown.probes.items():
        for claim in probe["compare"]:
            rows.append([str(claim), f"See the probe {name}", *claim.differences.worded()])
    caption = (
        "Every setting in which the two arms differ, the first arm's value first. "
        "A verdict is about all of them together."
    )
    return TextTable("findings", "Claims", caption, ["Claim", "Verdict", "What differs", "Training"], rows)


def grid_findings(shown: ShownResults) -> Iterator[str]:
    """For each claim that is made at every point of the grid, a sentence on whether it holds at all."""
    for written, (claims, points) in shown.grid_claims.items():
        tallies = {
            name: _tally([_headline(shown, claim, level) for claim in claims], points)
            for level, name in shown.tested_levels.items()
        }
        mark = SAW_HELD_OUT * any(claim.tokenizer_saw_held_out for claim in claims)
        answers = ". ".join(_by_level(tallies))
        yield f"Does {written} hold at every point of the grid?{mark} {answers}."


def _tally(verdicts: Sequence[Verdict], points: int) -> str:
    outcomes = [verdict.outcome for verdict in verdicts if verdict.gap.n]
    if outcomes.count("agrees") == points:
        return "yes"
    counts = {outcome: outcomes.count(outcome) for outcome in get_args(Outcome)}
    counts["not measured or not shown"] = points - len(outcomes)
    answer = "no" if counts["disagrees"] or counts["no difference"] else "undecided"
    shares = [f"{outcome} at {count} of {points}" for outcome, count in counts.items() if count]
    return f"{answer} ({', '.join(shares)})"
