"""The tables and the curves of docs/results/jepa/README.md, from the files beside it.

Usage: python benchmarks/results/jepa_tables.py STUDY NAME, to write those files from a study's folder.
"""

import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
from leak_free_tables import RESULTS, arm_rows, claim_rows, judged, own_claims, read
from matplotlib.figure import Figure

from vislab.plots import COLORS
from vislab.studies.report.claims import Claim, judge_probe_claim
from vislab.studies.statistics import Estimate

DATASETS = {"Shapes2D": "jepa/shapes2d", "Emoji": "jepa/emoji"}
MEASURES = {"polysemantic": "Polysemantic heads", "overlap": "Circuit overlap"}
LONG = {"smoothed-long": "Block masks alone", "smoothed-long-jepa": "With JEPA"}


def write_rows(study: Path, name: str) -> None:
    folder = RESULTS / "jepa"
    shutil.copy(study / "summary.csv", folder / f"{name}.csv")
    if (study / "probes.csv").exists():
        shutil.copy(study / "probes.csv", folder / f"{name}-probes.csv")
    cells = pd.read_csv(study / "results.csv")
    cells = cells[cells.arm.isin(LONG) & (cells.metric == "accuracy")]
    if len(cells):
        curves = cells.groupby(["arm", "seed", "level", "step"]).value.mean()
        curves.to_csv(folder / f"{name}-curves.csv", float_format="%.4f")


def gain_rows() -> Iterator[list[str]]:
    for dataset, study in DATASETS.items():
        yield [dataset, *(judged(read(study), "jepa > block-masks", level) for level in (1, 2))]


def mechanism_rows() -> Iterator[list[str]]:
    for dataset, study in DATASETS.items():
        probed = read(f"{study}-probes")
        for metric, measure in MEASURES.items():
            by_arm = probed[probed.metric == metric].pivot(index="seed", columns="arm", values="value")
            plain, jepa = by_arm["block-masks"], by_arm["jepa"]
            gap = Estimate.of(plain - jepa)
            verdict = judge_probe_claim(read(study), Claim("block-masks", ">", "jepa"), gap)
            means = (f"{100 * arm.mean():.1f}" for arm in (plain, jepa))
            yield [dataset, measure, *means, gap.percent(signed=True), verdict.worded()]


def tables() -> dict[str, Iterable[list[str]]]:
    return {
        "gains": gain_rows(),
        "mechanisms": mechanism_rows(),
        "rungs": claim_rows(read("jepa/search"), own_claims("search/jepa")),
        **{name: arm_rows(f"jepa/{name}") for name in ("shapes2d", "emoji", "search")},
    }


def draw() -> Figure:
    """Accuracy along training. A thick line is the mean, and a thin one a seed."""
    curves = read("jepa/search-curves")
    figure = Figure(figsize=(6.75, 2), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for level, axes in enumerate(panels):
        for color, (arm, label) in zip(COLORS, LONG.items(), strict=False):
            rows = curves[(curves.arm == arm) & (curves.level == level)]
            by_seed = 100 * rows.pivot(index="step", columns="seed", values="value")
            axes.plot(by_seed, color=color, linewidth=0.5, alpha=0.4)
            axes.plot(by_seed.mean(axis=1), color=color, linewidth=2, label=label)
        axes.set(title=f"Level {level}" if level else "Seen", xlabel="Step", ylim=(0, 100))
    panels[0].set_ylabel("Accuracy, %")
    panels[-1].legend()
    return figure


if __name__ == "__main__":
    write_rows(Path(sys.argv[1]), sys.argv[2])
