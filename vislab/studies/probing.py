"""A study's probes: their entries in its file, and their results in its runs."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from vislab.config.classes import import_class
from vislab.errors import require, require_known
from vislab.io.json_files import read_json
from vislab.probes import PROBES, Probe
from vislab.probes.probe import PROBE_FORMAT
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import differences, explain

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


def summaries(folder: RunFolder, entries: Entries) -> pd.DataFrame:
    return pd.DataFrame(
        {"probe": name, "position": position, "metric": metric, "value": value}
        for name in entries
        if file_of(folder, name).exists()
        for position, (metric, value) in enumerate(result_of(folder, name)["summary"].items())
        if value is not None
    )


def result_of(folder: RunFolder, name: str) -> dict[str, Any]:
    return read_json(file_of(folder, name), PROBE_FORMAT)["runs"][0]
