"""Write the per-seed rows of docs/results/probes/ from a study whose runs were probed.

Usage: python benchmarks/results/probe_rows.py STUDY NAME
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from probe_tables import RESULTS

from vislab.studies.report.probes import GAIN


def measures(study: Path) -> pd.DataFrame:
    """A row for each probed run: its accuracy at each level, and each measure as `probe: metric`."""
    probed, seeds = pd.read_csv(study / "probes.csv"), pd.read_csv(study / "summary.csv")
    probed = probed[~probed.metric.str.match(GAIN)]
    probed = probed.assign(measure=probed.probe + ": " + probed.metric)
    by_measure = probed.pivot(index=["arm", "seed"], columns="measure", values="value")
    by_level = seeds.pivot(index=["arm", "seed"], columns="level", values="accuracy").add_prefix("level")
    return by_level.join(by_measure, how="inner").reset_index()


def repairs(study: Path) -> Iterator[dict]:
    """A row for each leak-free run, level and repair, with the accuracy of its control."""
    documents = [json.loads(file.read_text()) for file in sorted(study.rglob("trace.json"))]
    for result in (result for document in documents for result in document["runs"]):
        arm, seed = Path(result["run"]).parts[-2:]
        if not arm.endswith("cells-seen"):
            continue
        run = {"arm": arm, "seed": int(seed.removeprefix("seed"))}
        for level, intact in result["intact"].items():
            yield run | {"level": level, "repair": "intact"} | intact
            for name, repair in result["repairs"].items():
                control = {"control": repair["control"][level]["accuracy"]}
                yield run | {"level": level, "repair": name} | repair["repaired"][level] | control


if __name__ == "__main__":
    study, name = Path(sys.argv[1]), sys.argv[2]
    tables = {"repairs": pd.DataFrame(repairs(study))}
    if (study / "probes.csv").exists():
        tables["measures"] = measures(study)
    for kind, table in tables.items():
        table.to_csv(RESULTS / f"{name}-{kind}.csv", index=False, float_format="%.4g")
