"""The probes' figures, drawn from their JSON alone."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from PIL import Image

from vislab.plots import TEXT

Result = Mapping[str, Any]
VARIES = {
    "both": "Image and condition vary",
    "image": "The image varies",
    "condition": "The condition varies",
}


def labels(runs: Sequence[str]) -> list[str]:
    """The shortest ends of the paths, of two parts or more, that tell them apart."""
    paths = [Path(run).parts for run in runs]
    count = 2
    while len({parts[-count:] for parts in paths}) < len(set(paths)):
        count += 1
    return [Path(*parts[-count:]).as_posix() for parts in paths]


def _grid(rows: int, columns: int, size: tuple[float, float], **share: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(1.5 + size[0] * columns, 0.7 + size[1] * rows), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, **share)
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _legend(figure: Figure, names: Sequence[str], note: str = "") -> None:
    lines = [Line2D([], [], color=f"C{number}") for number in range(len(names))]
    legend = figure.legend(lines, names, loc="outside right upper", frameon=False, title=note)
    for text in (*legend.get_texts(), legend.get_title()):
        text.set(**TEXT)


def _by_layer(panel: Axes, layers: Sequence[int], shares: Any, untrained: Any, number: int) -> None:
    panel.plot(layers, 100 * np.array(shares), color=f"C{number}", marker=".")
    if untrained is not None:
        panel.plot(layers, 100 * np.array(untrained), color=f"C{number}", linestyle=":")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.set(xlabel="Layer", ylim=(-3, 103))


def _control_note(results: Mapping[str, Result]) -> list[str]:
    return ["Dotted: untrained"] if any("untrained" in result for result in results.values()) else []


def polysemanticity(results: Mapping[str, Result], floor: float) -> Figure:
    figure, panels = _grid(3, len(VARIES), (2.9, 2.3), sharey=True)
    for (several, none, curve), (source, title) in zip(panels.T, VARIES.items(), strict=True):
        several.set_title(title)
        curve.axvline(floor, color="grey", linewidth=0.6)
        curve.set_xlabel("Least response that counts")
        for number, result in enumerate(results.values()):
            trained = result["sources"][source]
            untrained = result["untrained"]["sources"][source] if "untrained" in result else {}
            for panel, share in ((several, "several"), (none, "none")):
                _by_layer(panel, result["layers"], trained[share], untrained.get(share), number)
            for shares, style in ((trained, "-"), (untrained, ":")):
                if shares:
                    curve.plot(result["floors"], 100 * np.mean(shares["curve"], 1), f"C{number % 10}{style}")
    for panel, name in zip(panels[:, 0], ("Polysemantic", "Silent", "Polysemantic"), strict=True):
        panel.set_ylabel(f"{name} heads (%)")
    _legend(figure, list(results), "\n".join(_control_note(results)))
    return figure


def responses(label: str, result: Result, floor: float) -> Figure:
    layers, heads, factors = np.shape(result["sources"]["both"]["response"])
    figure, panels = _grid(1, len(VARIES), (1.2 + 0.45 * factors, 0.8 + 0.2 * layers * heads), sharey=True)
    for panel, (source, title) in zip(panels[0], VARIES.items(), strict=True):
        response, p = (np.reshape(result["sources"][source][key], (-1, factors)) for key in ("response", "p"))
        image = panel.imshow(response, vmin=0, vmax=2, cmap="Blues", aspect="auto")
        for row, column in np.argwhere((p <= result["false_positive_rate"]) & (response > floor)):
            color = "white" if response[row, column] > 1.1 else "black"
            panel.text(column, row, f"{response[row, column]:.2f}", ha="center", va="center", c=color, **TEXT)
        panel.set_title(title, size=10)
        panel.set_xticks(range(factors), result["factors"], **TEXT)
    names = [f"{layer}.{head}" for layer in result["layers"] for head in range(heads)]
    panels[0, 0].set_yticks(range(len(names)), names, **TEXT)
    panels[0, 0].set_ylabel("Layer.head")
    figure.colorbar(image, ax=panels, label="Response, written where it counts")
    figure.suptitle(label, parse_math=False)
    return figure


def attention(label: str, result: Result) -> Figure:
    about = result["attention"]
    maps = np.array(about["maps"])
    picture = Image.open(io.BytesIO(base64.b64decode(about["png"])))
    figure, panels = _grid(len(maps), len(maps[0]), (1.2, 1.3))
    for (layer, head), panel in np.ndenumerate(panels):
        panel.imshow(picture.convert("L"), cmap="gray", vmin=0, vmax=255, extent=(0, 1, 1, 0))
        image = panel.imshow(
            maps[layer, head], "magma", vmin=0, vmax=maps.max(), alpha=0.7, extent=(0, 1, 1, 0)
        )
        panel.set_title(f"{result['layers'][layer]}.{head}", **TEXT)
        panel.set_axis_off()
    figure.colorbar(image, ax=panels, label="Attention received", shrink=0.6)
    figure.suptitle(f"{label}: {about['cell']}", size=10, parse_math=False)
    return figure


def overlaps(results: Mapping[str, Result]) -> Figure:
    side = 1.6 + 0.3 * max(len(result["concepts"]) for result in results.values())
    figure, panels = _grid(1, len(results), (side, side))
    for panel, (label, result) in zip(panels[0], results.items(), strict=True):
        table = 100 * np.array(result["jaccard"], dtype=float)
        places = range(len(result["concepts"]))
        image = panel.imshow(table, vmin=0, vmax=100, cmap="Blues")
        for row, column in np.argwhere(np.isfinite(table)):
            color = "white" if table[row, column] > 55 else "black"
            panel.text(column, row, f"{table[row, column]:.0f}", ha="center", va="center", c=color, **TEXT)
        panel.set_xticks(places, result["concepts"], rotation=90, **TEXT)
        panel.set_yticks(places, result["concepts"], **TEXT)
        panel.set_title(f"{label} (chance: {result['summary']['chance']:.1%})", size=10, parse_math=False)
    figure.colorbar(image, ax=panels, label="Jaccard index (%)\nDiagonal: split-half ceiling", shrink=0.7)
    return figure


def decodability(results: Mapping[str, Result]) -> Figure:
    levels = sorted({level for result in results.values() for level in result["accuracy"]}, key=int)
    factors = list(dict.fromkeys(name for result in results.values() for name in result["factors"]))
    figure, panels = _grid(len(levels), len(factors), (2.9, 2.1), sharey=True, sharex=True)
    for (row, column), panel in np.ndenumerate(panels):
        level, name = levels[row], factors[column]
        panel.set_title(f"{name}, " + (f"level {level}" if int(level) else "seen"), size=10, parse_math=False)
        for number, result in enumerate(results.values()):
            if name in result["accuracy"].get(level, ()):
                trained = result["accuracy"][level][name]
                untrained = result["untrained"]["accuracy"][level][name] if "untrained" in result else None
                _by_layer(panel, result["layers"], trained, untrained, number)
                panel.axhline(100 * result["chance"][name], color="grey", linewidth=0.6)
        panel.set_ylabel("Read rightly (%)")
        panel.label_outer()
    _legend(figure, list(results), "\n".join([*_control_note(results), "Grey: chance"]))
    return figure


def ablation(label: str, result: Result) -> Figure:
    intact, sets = result["intact"], result["sets"]
    metrics = [*(f"accuracy.{name}" for name in result["factors"]), "accuracy"]
    figure, panels = _grid(len(intact), len(sets), (0.9 + 0.45 * len(metrics), 1.7), sharey=True, sharex=True)
    places = range(len(metrics))

    def percents(scores: Result) -> list[float]:
        return [100 * scores[metric] for metric in metrics]

    for (row, column), panel in np.ndenumerate(panels):
        level, unit_set = list(intact)[row], sets[column]
        random = [percents(control[level]) for control in unit_set["random"]]
        panel.bar(places, percents(unit_set["found"][level]), color="C0", alpha=0.6, label="Found units")
        panel.plot(places, percents(intact[level]), "k_", markersize=18, label="Intact")
        panel.plot(np.tile(places, len(random)), np.ravel(random), "C1.", label="Random units")
        panel.set_xticks(places, [*result["factors"], "all"], **TEXT)
        panel.set(ylim=(0, 105), ylabel=(f"Level {level}" if int(level) else "Seen") + ", right (%)")
        panel.label_outer()
        if not row:
            whose = "shared" if unit_set["factor"] is None else f"of {unit_set['factor']}"
            panel.set_title(f"{sum(map(len, unit_set['units']))} units {whose}", size=10, parse_math=False)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(label, parse_math=False)
    return figure


def repairs(results: Mapping[str, Result]) -> Figure:
    levels = sorted({level for result in results.values() for level in result["intact"]}, key=int)
    names = list(dict.fromkeys(name for result in results.values() for name in result["repairs"]))
    figure, panels = _grid(len(levels), 1, (3 + 0.7 * len(names), 2.3), sharex=True)
    for panel, level in zip(panels[:, 0], levels, strict=True):
        for number, result in enumerate(results.values()):
            if level not in result["intact"]:
                continue
            color, shift = f"C{number}", 0.6 * ((number + 0.5) / len(results) - 0.5)
            places = [names.index(name) + shift for name in result["repairs"]]
            panel.axhline(100 * result["intact"][level]["accuracy"], color=color, linewidth=0.8)
            for kind, marker in (("repaired", "o"), ("control", "x")):
                accuracy = [100 * repair[kind][level]["accuracy"] for repair in result["repairs"].values()]
                panel.plot(places, accuracy, marker, color=color)
        panel.set(ylim=(-3, 103), ylabel=f"Level {level}, right (%)")
        panel.set_xticks(range(len(names)), names, **TEXT)
    _legend(figure, list(results), "Line: intact\nDot: repaired\nCross: control")
    return figure


def over_training(by_run: Mapping[str, Sequence[Result]]) -> Figure:
    all_keys = (key for results in by_run.values() for key in results[-1]["summary"])
    keys = [key for key in dict.fromkeys(all_keys) if not key.startswith("untrained.")]
    figure, panels = _grid(-(-len(keys) // 3), 3, (2.9, 2.1))
    for panel, key in zip(panels.flat, keys, strict=False):
        panel.set(title=key, xlabel="Training step")
        for results in by_run.values():
            values = np.array([result["summary"].get(key) for result in results], dtype=float)
            panel.plot([result["step"] for result in results], values, marker=".")
    for panel in panels.flat[len(keys) :]:
        panel.remove()
    _legend(figure, list(by_run))
    return figure
