"""A study's claims in words: the verdicts, what differs between the arms, and whether a grid agrees."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from vislab.errors import listing
from vislab.studies.report.claims import SAW_HELD_OUT, Claim, Verdict, judge_claim, judge_task_claim
from vislab.studies.report.text_table import TextTable
from vislab.studies.report.view import View


def _verdicts(view: View, claim: Claim) -> dict[str, Verdict]:
    """On the headline metric, by the name of each level at which claims are tested."""
    if "task" in view.about:
        metric = view.about["task"].get("judged", ["accuracy"])[0]
        return {
            name: judge_task_claim(view.seeds, claim, at, metric) for at, name in view.level_names.items()
        }
    return {name: judge_claim(view.seeds, claim, at) for at, name in view.level_names.items() if at}


def _by_level(texts: Mapping[str, str]) -> list[str]:
    """Each distinct text once, after the levels at which it holds."""
    levels: dict[str, list[str]] = {}
    for level, text in texts.items():
        levels.setdefault(text, []).append(level)
    return [f"{listing(names)}: {text}" for text, names in levels.items()]


def findings_table(view: View) -> TextTable:
    rows = []
    for claim in view.claims:
        worded = {level: verdict.worded() for level, verdict in _verdicts(view, claim).items()}
        rows.append([str(claim), "\n".join(_by_level(worded)), *claim.differences.worded()])
    for name, probe in view.probes.items():
        for claim in probe["compare"]:
            rows.append([str(claim), f"See the probe {name}", *claim.differences.worded()])
    caption = (
        "Every setting in which the two arms differ, the first arm's value first. "
        "A verdict is about all of them together."
    )
    return TextTable("findings", "Claims", caption, ["Claim", "Verdict", "What differs", "Training"], rows)


def grid_findings(view: View) -> Iterator[str]:
    """For each claim that is made at every point of the grid, a sentence on whether it holds at all."""
    for written, (claims, points) in view.grid_claims.items():
        judged = [_verdicts(view, claim) for claim in claims]
        by_level: dict[str, list[Verdict]] = {}
        for level, verdicts in product(judged[0], judged):
            by_level.setdefault(level, []).append(verdicts[level])
        tallies = {level: _tally(verdicts, points) for level, verdicts in by_level.items()}
        mark = SAW_HELD_OUT * any(claim.tokenizer_saw_held_out for claim in claims)
        answers = ". ".join(_by_level(tallies))
        yield f"Does {written} hold at every point of the grid?{mark} {answers}."


def _tally(verdicts: Sequence[Verdict], points: int) -> str:
    outcomes = [verdict.outcome for verdict in verdicts if verdict.gap.n]
    if outcomes.count("agrees") == points:
        return "yes"
    counts = {
        "agrees": outcomes.count("agrees"),
        "disagrees": outcomes.count("disagrees"),
        "no difference": outcomes.count("no difference"),
        "inconclusive": outcomes.count("inconclusive"),
        "not measured or not shown": points - len(outcomes),
    }
    answer = "no" if counts["disagrees"] or counts["no difference"] else "undecided"
    shares = [f"{outcome} at {count} of {points}" for outcome, count in counts.items() if count]
    return f"{answer} ({', '.join(shares)})"
