"""The pictures of docs/results.md. In each, a bar is an arm's mean accuracy and a dot is one seed."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jepa_tables
import pandas as pd
import probe_tables
import scene_tables
from leak_free_tables import CONDITIONERS, DRIVERS, OBJECTIVES, driver
from matplotlib.figure import Figure

from vislab.plots import COLORS, paper_style
from vislab.studies.statistics import values


class Panel(NamedTuple):
    title: str
    file: str
    level: int
    arms: Mapping[str, str]
    """The label of each."""


def named(*arms: str) -> dict[str, str]:
    return {arm: arm for arm in arms}


LEAK_FREE = {
    driver(objective, embedding): f"{name}, {conditioner}"
    for embedding, conditioner in CONDITIONERS.items()
    for objective, name in OBJECTIVES.items()
}
DIT = {
    driver("dit", embedding, cells): f"{conditioner}, {tokenizer}"
    for embedding, conditioner in CONDITIONERS.items()
    for cells, tokenizer in (("seen", "leak-free"), ("all", "saw every cell"))
}
FOLDER = named("dit", "maskgit", "dit-mlp", "maskgit-mlp")
FACES = named("dit", "maskgit", "dit-exact", "maskgit-exact")
COIND = named("plain", "weight-0.5", "weight-1", "plain-composed", "weight-0.5-composed", "weight-1-composed")
PICTURES = {
    "objectives": [Panel(f"{dataset}, level 1", file, 1, LEAK_FREE) for dataset, file in DRIVERS.items()],
    "conditioners": [Panel(f"DiT on Shapes2D, level {level}", "drivers", level, DIT) for level in (1, 2)],
    "folder": [Panel(f"Sprites, level {level}", "folder-sprites", level, FOLDER) for level in (1, 2)],
    "coind": [
        Panel(f"Colored MNIST, {of}", "coind", at, COIND) for at, of in enumerate(["seen", "held out"])
    ],
    "faces": [Panel(f"CelebA, level {level}", "faces/celeba", level, FACES) for level in (1, 2)],
    "all-cells": [
        Panel(f"{dataset}, level 1", f"all-cells/{file}", 1, named("dit", "maskgit", "maskgit-jepa"))
        for dataset, file in (("Scenes", "shapes3d"), ("Clips", "kubric"))
    ],
    "language": [
        Panel(title, f"language/{file}", 0, named("composed", "task-arithmetic", "expert-A"))
        for title, file in (("Toy models", "letters"), ("SmolLM2-135M", "letters-pretrained"))
    ],
}


def draw(results: Path, panels: list[Panel]) -> Figure:
    labels = list(panels[0].arms.values())
    figure = Figure(figsize=(6.75, 0.55 + 0.2 * len(labels)), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), sharey=True), panels, strict=True):
        seeds = pd.read_csv(results / f"{panel.file}.csv")
        for row, arm in enumerate(panel.arms):
            accuracy = 100 * values(seeds, arm, panel.level, "accuracy")
            axes.barh(row, accuracy.mean(), color=COLORS[4])
            axes.plot(accuracy, [row] * len(accuracy), ".", color="black", alpha=0.6, clip_on=False)
        axes.set(title=panel.title, xlabel="Accuracy, %", xlim=(0, 100), ylim=(len(labels) - 0.4, -0.6))
        axes.set_yticks(range(len(labels)), labels)
    return figure


def draw_all(results: Path) -> None:
    with paper_style():
        jepa_tables.draw().savefig(results / "jepa" / "curves.png", dpi=160)
        probe_tables.draw().savefig(results / "probes" / "repairs.png", dpi=160)
        scene_tables.draw().savefig(results / "scenes" / "curves.png", dpi=160)
        for name, panels in PICTURES.items():
            draw(results, panels).savefig(results / f"{name}.png", dpi=160)
