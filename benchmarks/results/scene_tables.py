"""The tables and the curves of docs/results/scenes/README.md, from the files beside it.

Usage: python benchmarks/results/scene_tables.py STUDY NAME, to write such a file from a study's folder.
"""

import sys
from collections.abc import Iterable, Iterator
from itertools import pairwise, product
from pathlib import Path

import pandas as pd
from all_cells_tables import by_level, rate
from leak_free_tables import OBJECTIVES, RESULTS, judged
from leak_free_tables import read as read_results
from matplotlib.figure import Figure

from vislab.metrics.judges.shapes.scene import SceneJudge
from vislab.plots import COLORS
from vislab.studies.statistics import values

TASKS = ("binding", "counting", "relations")
DIAGONALS = (1, 3, 4)
HALF = 3  # of the six diagonals


def write_rows(seeds: pd.DataFrame, name: str) -> None:
    """Write a study's summary, without the kinds of error of its controls."""
    kept = [column for column in seeds if "_error." not in column]
    seeds[kept].to_csv(RESULTS / "scenes" / f"{name}.csv", index=False, float_format="%.4g")


def read(name: str) -> pd.DataFrame:
    return read_results(f"scenes/{name}")


def arm(objective: str, diagonals: int) -> str:
    return f"{objective}+diagonals-{diagonals}"


def measured(task: str) -> Iterator[tuple[pd.DataFrame, str, int]]:
    """The task's rows, with each objective and number of diagonals that they have."""
    seeds = read(task)
    for objective in OBJECTIVES:
        for diagonals in DIAGONALS:
            if (seeds.arm == arm(objective, diagonals)).any():
                yield seeds, objective, diagonals


def accuracies(seeds: pd.DataFrame, name: str) -> list[str]:
    """The number of seeds, seen and held-out accuracy, the ceiling, and the errors of held-out cells."""
    shares = {kind: values(seeds, name, 1, f"error.{kind}").mean() for kind in SceneJudge.error_kinds}
    errors = sorted(shares, key=shares.__getitem__, reverse=True)
    return [
        str(seeds.seed[seeds.arm == name].nunique()),
        rate(seeds, name, 0),
        rate(seeds, name, 1),
        by_level(seeds, name, "reconstruction_accuracy"),
        ", ".join(f"{kind} {100 * shares[kind]:.0f}" for kind in errors if shares[kind] >= 0.01) or "–",
    ]


def accuracy_rows() -> Iterator[list[str]]:
    for task in TASKS:
        for seeds, objective, diagonals in measured(task):
            name = arm(objective, diagonals)
            yield [f"`{task}`", OBJECTIVES[objective], str(diagonals), *accuracies(seeds, name)]


def verdict_rows() -> Iterator[list[str]]:
    for task in TASKS:
        for seeds, objective, diagonals in measured(task):
            if objective == "maskgit":
                claims = (
                    f"{arm(rival, diagonals)} > {arm('maskgit', diagonals)}" for rival in ("dit", "distance")
                )
                yield [f"`{task}`", str(diagonals), *(judged(seeds, claim, 1) for claim in claims)]


def order_rows() -> Iterator[list[str]]:
    """MOSAIC's order of difficulty as two claims, with half of the cells seen."""
    by_task = {task: read(task) for task in TASKS}
    seeds = pd.concat([rows.assign(arm=rows.arm + f"-{task}") for task, rows in by_task.items()])
    for objective, model in OBJECTIVES.items():
        names = [f"{arm(objective, HALF)}-{task}" for task in TASKS]
        claims = (f"{easier} > {harder}" for easier, harder in pairwise(names))
        yield [model, *(judged(seeds.reset_index(), claim, 1) for claim in claims)]


def search_rows() -> Iterator[list[str]]:
    seeds = read("search")
    for task, (objective, model) in product(TASKS[1:], OBJECTIVES.items()):
        names = (
            f"{objective}-{task}+backbone-vislab.models.{name}" for name in ("Backbone", "HybridBackbone")
        )
        yield [f"`{task}`", model, *(by_level(seeds, name, "accuracy") for name in names)]


def guided_rows() -> Iterator[list[str]]:
    seeds = pd.concat([read("binding"), read("binding-guided")], ignore_index=True)
    for objective, model in OBJECTIVES.items():
        for way in ("composed", "contrast"):
            name = arm(f"{objective}-{way}", HALF)
            gain = judged(seeds, f"{name} > {arm(objective, HALF)}", 1)
            yield [model, way, rate(seeds, name, 0), rate(seeds, name, 1), gain]


def free_rows() -> Iterator[list[str]]:
    for file in ("binding-free", "search-free"):
        seeds = read(file)
        for name in seeds.arm.unique():
            yield [f"`{name}`", *accuracies(seeds, name)]


def judge_rows() -> Iterator[list[str]]:
    for images, rows in read("judge").groupby("images", sort=False):
        passed = f"{100 * rows.passed.min():.1f} to {100 * rows.passed.max():.1f}"
        named = "–" if rows.named.isna().all() else f"{rows.kind.iloc[0]}, {100 * rows.named.min():.1f}"
        yield [str(images), str(rows.n.sum()), passed, named]


def tables() -> dict[str, Iterable[list[str]]]:
    return {
        "accuracy": accuracy_rows(),
        "verdicts": verdict_rows(),
        "order": order_rows(),
        "search": search_rows(),
        "guided": guided_rows(),
        "free": free_rows(),
        "judge": judge_rows(),
    }


def draw() -> Figure:
    """Accuracy against the held-out diagonals. A line joins the means, and a dot is a seed."""
    figure = Figure(figsize=(6.75, 2.2), layout="constrained")
    panels = figure.subplots(1, len(TASKS), sharey=True)
    for task, axes in zip(TASKS, panels, strict=True):
        seeds = read(task)
        for color, (objective, label) in zip(COLORS, OBJECTIVES.items(), strict=False):
            by_seed = 100 * pd.DataFrame(
                {k: values(seeds, arm(objective, k), 1, "accuracy") for k in DIAGONALS}
            )
            axes.plot(by_seed.mean(), "_-", color=color, linewidth=2, markersize=12, label=label)
            axes.plot(by_seed.T, ".", color=color, alpha=0.5, clip_on=False)
        axes.set(title=task.capitalize(), xlabel="Held-out diagonals of 6", xticks=DIAGONALS)
        axes.set(xlim=(0.6, 4.4), ylim=(0, 100))
    panels[0].set_ylabel("Held-out accuracy, %")
    panels[-1].legend(loc="lower left")
    return figure


if __name__ == "__main__":
    write_rows(pd.read_csv(Path(sys.argv[1]) / "summary.csv"), sys.argv[2])
