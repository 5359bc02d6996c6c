"""A study's probes: their entries in its file, their results in its runs, and their tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from vislab.config.classes import TRUST, import_class
from vislab.errors import require, require_known
from vislab.io.json_files import read_json, write_json
from vislab.probes import PROBES, Probe
from vislab.probes.probe import PROBE_FORMAT
from vislab.progress import note
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import differences, explain
from vislab.studies.report.claims import judge_probe_claim
from vislab.studies.report.tables import level_name
from vislab.studies.report.text_table import TextTable
from vislab.studies.statistics import Estimate, correlation, values

Entries = Mapping[str, Mapping[str, Any]]
"""As `study.json` holds them: by name, the kind of `probe`, its `settings`, and the claims to `compare`."""


def make_probe(kind: str, settings: Mapping[str, Any], *, trust: bool = True) -> Probe:
    """`kind` is a probe's name, or the class path of a user's."""
    if "." not in kind:
        require_known("probe", [kind], PROBES)
    probe_class = PROBES.get(kind) or import_class(kind, Probe, trust=trust)
    require_known(f"setting of the probe {kind}", settings, [field.name for field in fields(probe_class)])
    return probe_class(**settings)


def _identity(entry: Mapping[str, Any]) -> dict[str, Any]:
    code = {f"code.{entry['probe']}": entry["code"]} if entry.get("code") else {}
    return {"probe": entry["probe"], **entry["settings"], **code}


def require_same(study: Path, earlier: Entries, entries: Entries, in_table: set[str]) -> None:
    for name in set(earlier) & set(entries):
        if name not in in_table and not any(study.glob(f"runs/*/*/probes/{name}.json")):
            continue
        changed = differences(_identity(earlier[name]), _identity(entries[name]))
        require(
            not changed, f"{study} holds another probe {name} ({explain(changed)}). Give this one a new name."
        )


def file_of(folder: RunFolder, name: str) -> Path:
    return folder / "probes" / f"{name}.json"


def probe_run(folder: RunFolder, root: str | None, entries: Entries) -> None:
    for name, entry in entries.items():
        if not file_of(folder, name).exists():
            probe = make_probe(entry["probe"], entry["settings"])
            write_json(file_of(folder, name), probe.run(folder.path, root=root, trust=True))


def summaries(folder: RunFolder, entries: Entries) -> pd.DataFrame:
    return pd.DataFrame(
        {"probe": name, "position": position, "metric": metric, "value": value}
        for name in entries
        if file_of(folder, name).exists()
        for position, (metric, value) in enumerate(_result(folder, name)["summary"].items())
        if value is not None
    )


def _result(folder: RunFolder, name: str) -> dict[str, Any]:
    return read_json(file_of(folder, name), PROBE_FORMAT)["runs"][0]


def figures(entries: Entries, folders: Mapping[str, RunFolder], trust: bool) -> Iterator[tuple[str, Figure]]:
    """The first figure of each probe that draws any."""
    for name, entry in entries.items():
        results = {
            arm: _result(folder, name) for arm, folder in folders.items() if file_of(folder, name).exists()
        }
        if results and entry["probe"] not in PROBES and not trust:
            note(f"The figure of the probe {name} needs the code of {entry['probe']}. {TRUST}")
        elif results:
            for _, figure in islice(make_probe(entry["probe"], entry["settings"]).draw(results), 1):
                yield name, figure


def tables(
    probed: pd.DataFrame, seeds: pd.DataFrame, arms: Sequence[str], entries: Entries
) -> list[TextTable]:
    """`entries` are a `View`'s, which hold their claims as `Claim`s."""
    top = seeds.level.max()
    measures, claims, predictions = [], [], []
    for name, entry in entries.items():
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
    candidates = [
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
    return [table for table in candidates if table.rows]
