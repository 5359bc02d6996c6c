"""The figures and tables of a study's probes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from vislab.config.classes import TRUST
from vislab.probes import PROBES
from vislab.progress import note
from vislab.runs.store.folder import RunFolder
from vislab.studies.probing import Entries, file_of, make_probe, result_of
from vislab.studies.report.claims import judge_probe_claim
from vislab.studies.report.shown_results import ShownResults
from vislab.studies.report.text_table import TextTable
from vislab.studies.results import PROBED
from vislab.studies.statistics import Estimate, correlation

GAIN = re.compile(r"level\d+\.")
"""How a change in sampled accuracy is named, as in `level2.own`. It is no predictor of that accuracy."""
FALSE_DISCOVERIES = 0.05


def figures(entries: Entries, folders: Mapping[str, RunFolder], trust: bool) -> Iterator[tuple[str, Figure]]:
    """The first figure of each probe that draws any."""
    for name, entry in entries.items():
        results = {
            arm: result_of(folder, name) for arm, folder in folders.items() if file_of(folder, name).exists()
        }
        if results and entry["probe"] not in PROBES and not trust:
            note(f"The figure of the probe {name} needs the code of {entry['probe']}. {TRUST}")
        elif results:
            for _, figure in islice(make_probe(entry["probe"], entry["settings"]).draw(results), 1):
                yield f"probe-{name}", figure


def tables(shown: ShownResults) -> list[TextTable]:
    """Tabulate the probes' measures, the claims on them, and how well they predict accuracy."""
    probed, seeds, arms = shown.table("probes.csv", PROBED), shown.seeds, shown.arms
    measures, claims = [], []
    for name, entry in shown.probes.items():
        for (position, metric), rows in probed[probed.probe == name].groupby(["position", "metric"]):
            table = rows.pivot(index="seed", columns="arm", values="value").reindex(columns=arms)
            signed = bool(GAIN.match(str(metric))) or metric == "agreement"
            is_rate = entry["probe"] in PROBES
            estimates = [Estimate.of(table[arm].dropna().tolist()) for arm in arms]
            means = [estimate.percent(signed) if is_rate else estimate.plain() for estimate in estimates]
            measures.append([f"{name}: {metric}", *means])
            if position:  # only a probe's first metric, its headline, is compared
                continue
            for claim in entry["compare"]:
                gap = Estimate.of((table[claim.first] - table[claim.second]).dropna().tolist())
                outcome = judge_probe_claim(seeds, claim, gap, is_rate=is_rate).worded()
                judged = [str(gap.n), gap.percent(signed=True) if is_rate else gap.plain(), outcome]
                claims.append([str(claim), f"{name}: {metric}", *judged])
    return [
        TextTable(
            "probes",
            "Probes",
            "Each probe's summary: the mean over seeds and its 95% interval. Built-in ones are in %.",
            ["Measure", *arms],
            measures,
        ),
        TextTable(
            "probe_claims",
            "Comparisons of probes",
            "Differences in points, paired by seed, with 95% intervals.",
            ["Claim", "Measure", "Seeds", "Difference", "Verdict"],
            claims,
        ),
        *_prediction_tables(shown, probed),
    ]


def predictions(
    probed: pd.DataFrame, seeds: pd.DataFrame, groups: Mapping[str, Sequence[str]]
) -> list[list[str]]:
    """A row for each measure: its correlation with held-out accuracy, in each scope.

    The scopes are the arms of all groups, the same within arms, and each group. One group is the only scope.
    A measure of the untrained model follows that of the trained one.

    Args:
        probed: A study's `probes.csv`.
        seeds: Its `summary.csv`.
        groups: The arms of each group.
    """
    accuracy = seeds[seeds.level > 0].groupby(["arm", "seed"]).accuracy.mean()
    arms = [arm for group in groups.values() for arm in group]
    scopes = [(arms, False), (arms, True)] * (len(groups) > 1) + [(group, False) for group in groups.values()]
    measures = probed[~probed.metric.str.match(GAIN)].sort_values("position", kind="stable")
    measures = measures.assign(trained=measures.metric.str.removeprefix("untrained."))
    found = {}
    for probe in probed.probe.unique():
        for _, both in measures[measures.probe == probe].groupby("trained", sort=False):
            for metric, rows in both.groupby("metric", sort=False):
                by_run = rows.set_index(["arm", "seed"]).value
                found[f"{probe}: {metric}"] = [
                    correlation(by_run[by_run.index.isin(scope, "arm")], accuracy, within_arms=within_arms)
                    for scope, within_arms in scopes
                ]
    p = np.array([p for row in found.values() for estimate, p in row if estimate.n])
    highest_p = p[stats.false_discovery_control(p) <= FALSE_DISCOVERIES].max(initial=-1)
    return [
        [measure, *(estimate.plain(2) + "*" * bool(p <= highest_p) for estimate, p in row)]
        for measure, row in found.items()
        if any(estimate.n for estimate, _ in row)
    ]


def _prediction_tables(shown: ShownResults, probed: pd.DataFrame) -> Iterator[TextTable]:
    """For all arms, and again for the leak-free ones if a tokenizer of the others saw held-out cells."""
    caption = (
        "Pearson's correlation with accuracy, averaged over the held-out levels. Its 95% interval is over "
        "seeds, and needs four. Within arms, each arm's means are subtracted first. "
        f"* marks those that stand at a false discovery rate of {FALSE_DISCOVERIES:.0%} in this table."
    )
    title = "Does a probe predict composition?"
    subsets = [("probe_predictions", title, shown.arms)]
    if 0 < len(shown.saw_held_out) < len(shown.arms):
        leak_free = [arm for arm in shown.arms if arm not in shown.saw_held_out]
        subsets.append(("probe_predictions_leak_free", f"{title} Leak-free arms only", leak_free))
    for name, title, arms in subsets:
        groups: dict[str, list[str]] = {}
        for arm in arms:  # those that a grid makes of one entry of `arms` stand together
            entry = shown.grid.get(arm, {}).get("arm") or arm
            groups.setdefault(shown.labels.get(entry, entry), []).append(arm)
        header = ["Measure", *["All runs", "Within arms"] * (len(groups) > 1), *groups]
        rows = predictions(probed, shown.seeds, groups) if len(probed) else []
        leaks = [arm for arm in arms if arm in shown.saw_held_out]
        notes = [f"The tokenizer saw held-out cells in {shown.name_of(leaks)}."] if leaks else []
        yield TextTable(name, title, caption, header, rows, notes)
