"""The rows of the tables in docs/results/probes/README.md, from the files beside it, and its picture."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
from leak_free_tables import CONDITIONERS, OBJECTIVES, driver
from matplotlib.figure import Figure

from vislab.plots import COLORS
from vislab.studies.report.probes import predictions
from vislab.studies.statistics import Estimate, intervals

RESULTS = Path(__file__).parents[2] / "docs" / "results" / "probes"
DEVELOPMENT_SEEDS = (10, 11)
TWINS = {  # the file, the failing twin and the composing one
    "Shapes2D: DiT, MLP conditioner": ("shapes2d", ("dit", "mlp"), ("dit", "linear")),
    "Shapes2D: MaskGIT": ("shapes2d", ("maskgit", "linear"), ("distance", "linear")),
    "Sprites: DiT, MLP conditioner": ("sprites", ("dit", "mlp"), ("dit", "linear")),
}


def correlations(*cells: str) -> dict[str, list[str]]:
    """By measure: over all runs, within arms, and in each objective, for tokenizers that saw these cells."""
    runs = pd.read_csv(RESULTS / "shapes2d-measures.csv", index_col=["arm", "seed"])
    seeds = pd.concat(
        runs[f"level{level}"].reset_index(name="accuracy").assign(level=level) for level in (1, 2)
    )
    probed = runs.filter(like=": ").melt(ignore_index=False).reset_index()
    probed[["probe", "metric"]] = probed.variable.str.split(": ", expand=True)
    probed["position"] = probed.metric.str.startswith("untrained.")
    groups = {
        objective: [driver(objective, embedding, seen) for embedding in CONDITIONERS for seen in cells]
        for objective in OBJECTIVES
    }
    rows = predictions(probed, seeds, groups)
    return {measure: [cell.replace("*", r"\*") for cell in row] for measure, *row in rows}


def across_rows(whole: dict[str, list[str]], leak_free: dict[str, list[str]]) -> Iterator[list[str]]:
    for measure in whole:
        if "untrained" not in measure:
            untrained = measure.replace(": ", ": untrained.")
            over_runs = [of.get(name, "–")[0] for of in (whole, leak_free) for name in (measure, untrained)]
            yield [f"`{measure}`", *over_runs, whole[measure][1], leak_free[measure][1]]


def objective_rows(whole: dict[str, list[str]], leak_free: dict[str, list[str]]) -> Iterator[list[str]]:
    for measure in whole:
        pairs = zip(whole[measure][2:], leak_free[measure][2:], strict=True)
        yield [f"`{measure}`", *(cell for pair in pairs for cell in pair)]


def mean_rows() -> Iterator[list[str]]:
    runs = pd.read_csv(RESULTS / "shapes2d-measures.csv", index_col=["arm", "seed"])
    arms = [driver(objective, embedding) for objective in OBJECTIVES for embedding in CONDITIONERS]
    means = (100 * runs.groupby("arm").mean().loc[arms]).map("{:.0f}".format)
    for measure in means:
        untrained = measure.replace(": ", ": untrained.")
        if "untrained" not in measure:
            is_defined = ": " in measure and untrained in runs and runs[untrained].notna().all()
            yield [f"`{measure}`", *(means[measure] + (" (" + means[untrained] + ")" if is_defined else ""))]


def repairs(file: str, arm: tuple[str, str], level: int) -> pd.DataFrame:
    """Indexed by repair and seed."""
    rows = pd.read_csv(RESULTS / f"{file}-repairs.csv")
    return rows[(rows.arm == driver(*arm)) & (rows.level == level)].set_index(["repair", "seed"])


def gain(differences: pd.Series) -> str:
    return Estimate.of(differences.dropna().tolist()).percent(signed=True)


def repair_rows(file: str, *arms: tuple[str, str]) -> Iterator[list[str]]:
    for objective, embedding in arms:
        first, second = (repairs(file, (objective, embedding), level) for level in (1, 2))
        for name in second.index.unique("repair"):
            near, far = first.loc[name], second.loc[name]
            by_factor = " / ".join(f"{100 * mean:.0f}" for mean in far.filter(like="accuracy.").mean())
            means = (
                f"{100 * of.mean():.1f}" for of in (near.accuracy, far.accuracy, far.well_formed_accuracy)
            )
            if name == "intact":
                label = f"**{OBJECTIVES[objective]}, {CONDITIONERS[embedding]}**, {len(far)} seeds"
                yield [label, *means, by_factor, "", "", "", ""]
                continue
            over_intact = far.accuracy - second.accuracy["intact"]
            gains = [
                near.accuracy - first.accuracy["intact"],
                over_intact,
                far.accuracy - far.control,
                over_intact.drop(list(DEVELOPMENT_SEEDS)),
            ]
            yield [f"`{name}`", *means, by_factor, *map(gain, gains)]


def twin_rows() -> Iterator[list[str]]:
    """How far the failing twin is behind the composing one: intact, and with the same repair in both."""
    for (title, (file, *twins)), repair in zip(TWINS.items(), ("adaln", "head", "adaln"), strict=True):
        gaps = []
        for level in (1, 2):
            failing, composing = (repairs(file, arm, level).accuracy for arm in twins)
            gaps += [(failing[name] - composing[name]).dropna() for name in ("intact", repair)]
        yield [title, f"`{repair}`", str(len(gaps[0])), *map(gain, gaps)]


def tables() -> dict[str, Iterable[list[str]]]:
    both = correlations("seen", "all"), correlations("seen")
    traced = [
        ("dit", "mlp"),
        ("dit", "linear"),
        ("maskgit", "linear"),
        ("distance", "linear"),
        ("maskgit", "mlp"),
    ]
    return {
        "across": across_rows(*both),
        "by objective": objective_rows(*both),
        "means": mean_rows(),
        "twins": twin_rows(),
        "repairs": repair_rows("shapes2d", *traced),
        "repairs on sprites": repair_rows("sprites", *traced[:2]),
    }


def draw() -> Figure:
    figure = Figure(figsize=(6.75, 2.5), layout="constrained")
    panels = figure.subplots(1, len(TWINS), sharey=True, width_ratios=[5, 6, 5])
    for axes, (title, (file, failing, composing)) in zip(panels, TWINS.items(), strict=True):
        rows = 100 * repairs(file, failing, 2)[["accuracy", "control"]]
        names = rows.index.unique("repair").drop(["intact", "adaln+head"], errors="ignore")
        styles = (
            ("accuracy", "Repaired", "o", COLORS[0], -0.12),
            ("control", "Control", "x", COLORS[7], 0.12),
        )
        for column, label, marker, color, shift in styles:
            found = intervals(rows[column].unstack().loc[names])
            places = [place + shift for place in range(len(names))]
            half = found.high - found["mean"]
            axes.errorbar(places, found["mean"], half, fmt=marker, color=color, markersize=4, label=label)
        twin = 100 * repairs(file, composing, 2).accuracy["intact"].mean()
        axes.axhline(rows.accuracy["intact"].mean(), color=COLORS[5], linewidth=0.8, label="Intact")
        axes.axhline(twin, color=COLORS[2], linestyle="--", linewidth=0.8, label="The composing twin, intact")
        axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
        axes.set(title=title, ylim=(-3, 103))
    panels[0].set_ylabel("Accuracy at level 2, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure
