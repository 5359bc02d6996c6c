"""The figures and tables of a study's probes."""

from collections.abc import Iterator, Mapping
from itertools import islice

from matplotlib.figure import Figure

from vislab.config.classes import TRUST
from vislab.probes import PROBES
from vislab.progress import note
from vislab.runs.store.folder import RunFolder
from vislab.studies.probing import Entries, file_of, make_probe, result_of
from vislab.studies.report.claims import judge_probe_claim
from vislab.studies.report.shown_results import ShownResults, level_name
from vislab.studies.report.text_table import TextTable
from vislab.studies.results import PROBED
from vislab.studies.statistics import Estimate, correlation, values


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
    top = seeds.level.max()
    measures, claims, predictions = [], [], []
    for name, entry in shown.probes.items():
        for (position, metric), rows in probed[probed.probe == name].groupby(["position", "metric"]):
            table = rows.pivot(index="seed", columns="arm", values="value").reindex(columns=arms)
            signed = entry["probe"] == "ablate" or metric == "agreement"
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
            related = [correlation(table[arm], values(seeds, arm, top, "accuracy")) for arm in arms]
            predictions.append([f"{name}: {metric}", *(estimate.plain(2) for estimate in related)])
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
        TextTable(
            "probe_predictions",
            "Does a probe predict composition?",
            f"Pearson's correlation, over the seeds of one arm, with accuracy at {level_name(top).lower()}, "
            "and its 95% interval. It needs four seeds.",
            ["Measure", *arms],
            predictions,
        ),
    ]
