"""The figures of an explanation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from einops import rearrange
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from torch import Tensor
from torch.nn import functional as F

from vislab.datasets.inspect.sheets import HELD_OUT
from vislab.explain.files import Plate, Record
from vislab.explain.paths import Paths
from vislab.explain.sentences import cell_name
from vislab.explain.sweeps import Sweep, spread
from vislab.plots import COLORS, WIDTHS

MARKERS = "os^Dv<>ph*PX"
ROWS, COLUMNS = 16, 3  # of cells, and of panels
SHEET_COLUMNS = 16
SHEET_INCHES = 5.2  # leaves room for the names of the rows on a page


def plates(explanation: Record, sweeps: Mapping[str, Sweep], paths: Paths | None) -> Iterator[Plate]:
    scales = explanation["scales"]
    yield failures(explanation["cells"])
    if sweeps:
        yield values(explanation["sweeps"], scales)
        yield sweep_samples(list(sweeps.values()), scales)
    if paths and scales:
        yield value_paths(paths.record, scales)
    if paths:
        yield training_samples(paths)
    if explanation["decisions"]:
        yield decisions(explanation["decisions"])


def _panels(count: int, height: float) -> tuple[Figure, list[Axes]]:
    columns = min(count, COLUMNS)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTHS["column" if count == 1 else "page"], height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def _label_axis(axis: Axis, prefix: str, factor: str, scale: Record) -> None:
    """A number's axis has its own ticks, and a path through classes has their names."""
    is_scalar = len(scale["labels"]) == 1
    axis.set_label_text(f"{prefix} {scale['labels'][0] if is_scalar else factor}")
    if not is_scalar:
        classes = spread(scale["classes"], 10)
        is_crowded = len(classes) > 4 and axis is axis.axes.xaxis
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if is_crowded else {}
        axis.set_ticks(
            [entry["position"] for entry in classes], [entry["name"] for entry in classes], **slant
        )


def _shade(panel: Axes, scale: Record, vertical: bool = True) -> None:
    for entry in scale["classes"]:
        span = panel.axvspan if vertical else panel.axhspan
        span(*entry["range"], facecolor="#e6e6e6", edgecolor="#e6e6e6", linewidth=2, zorder=0)


def _floats(numbers: Sequence[Any]) -> np.ndarray:
    return np.array(numbers, dtype=float)


def failures(cells: list[Record]) -> Plate:
    candidates = [cell for cell in cells if cell["level"]] or cells
    shown = sorted(candidates, key=lambda cell: cell["accuracy"])[:ROWS]
    names = [*shown[0]["by_factor"], "all"]
    accuracy = _floats([[*cell["by_factor"].values(), cell["accuracy"]] for cell in shown])
    figure = Figure(figsize=(0.3 + 0.09 * max(8, *map(len, names)) * len(names), 0.3 * len(shown)))
    panel = figure.add_axes((0, 0, 1, 1), frame_on=False)
    panel.imshow(accuracy, cmap="Oranges_r", vmin=-0.2, vmax=1, aspect="auto")
    for (row, column), share in np.ndenumerate(accuracy):
        color = "white" if share < 0.3 else "black"
        panel.text(column, row, f"{share:.0%}", ha="center", va="center", color=color)
    panel.tick_params(length=0, labeltop=True, labelbottom=False)
    panel.set_xticks(range(len(names)), names)
    panel.set_yticks(range(len(shown)), [cell_name(cell["factors"]) for cell in shown])
    panel.axvline(len(names) - 1.5, color="white", linewidth=3)
    right = len(names) - 0.3
    panel.annotate(
        "drawn in its place",
        (right, -0.5),
        (0, 3.5),
        textcoords="offset points",
        va="bottom",
        annotation_clip=False,
    )
    for row, cell in enumerate(shown):
        for substitute in cell["drawn_instead"][:1]:
            seen = ", a seen cell" if substitute["level"] == 0 else ""
            text = f"{cell_name(substitute['factors'])} ({substitute['share']:.0%}{seen})"
            if errors := list(cell["errors"].items()):
                kind, share = errors[0]
                text += f"; most common error: {kind} ({share:.0%})"
            panel.text(right, row, text, va="center")
    which = "held-out cells" if candidates[0]["level"] else "cells"
    some = f"the {len(shown)} worst of {len(candidates)}" if len(shown) < len(candidates) else "the"
    caption = f"The accuracy of each factor in {some} {which}, and the most common wrong reading."
    return Plate("failures", "Which factor fails", caption, figure)


def values(sweeps: list[Record], scales: Record) -> Plate:
    figure, panels = _panels(len(sweeps), 2.9)
    for panel, sweep in zip(panels, sweeps, strict=True):
        factor, asked = sweep["factor"], _floats(sweep["position"])
        _shade(panel, scales[factor])
        panel.plot(asked, asked, color="black", linewidth=0.8, linestyle=":")
        keys = []
        for curve, color, marker in zip(sweep["curves"], COLORS, MARKERS, strict=False):
            drawn = _floats(curve["position"])
            panel.fill_between(asked, *_floats(curve["quartiles"]), color=color, alpha=0.15, linewidth=0)
            panel.plot(asked, drawn, color=color)
            faces = ["white" if level else color for level in curve["levels"]]
            means = sweep["at_class_means"]
            panel.scatter(asked[means], drawn[means], 18, faces, marker=marker, edgecolors=color, zorder=3)
            keys.append(Line2D([], [], color=color, marker=marker, markersize=5))
        _label_axis(panel.xaxis, "Asked", factor, scales[factor])
        _label_axis(panel.yaxis, "Drawn", factor, scales[factor])
        names = [cell_name(curve["others"]) or factor for curve in sweep["curves"]]
        columns = 1 if max(map(len, names)) > 18 else 2
        panel.legend(keys, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns)
    caption = (
        f"A curve for each setting of the other factors: the median and quartiles of {sweeps[0]['samples']} "
        "samples with the same noise at every value. Grey is the training range of each class, and a perfect "
        "model follows the dotted line. A filled mark is a seen cell, and a hollow one is held out."
    )
    if any(len(sweep["curves"]) < sweep["all_settings"] for sweep in sweeps):
        caption += " Only some settings are shown, from the best seen to the farthest held out."
    return Plate("values", "Asked against drawn", caption, figure)


def _sheet(panel: Axes, images: Tensor, rows: Sequence[str]) -> None:
    """Images (rows, columns, ...), each one unit wide. A clip shows its middle frame."""
    stills = images[:, :, images.shape[2] // 2] if images.ndim == 6 else images
    grid = rearrange(F.pad(stills, (0, 1, 0, 1), value=0.8), "row column c h w -> (row h) (column w) c")
    extent = (-0.5, stills.shape[1] - 0.5, len(stills) - 0.5, -0.5)
    panel.imshow(grid.numpy(), extent=extent, interpolation="nearest")
    panel.set_yticks(range(len(rows)), rows)
    panel.tick_params(length=0)
    panel.set(frame_on=False, anchor="W")


def _of_clips(images: Tensor, axes: int) -> str:
    return " A clip shows its middle frame." if images.ndim - axes == 4 else ""


def sweep_samples(sweeps: list[Sweep], scales: Record) -> Plate:
    heights = [len(sweep.images) for sweep in sweeps]
    width = max(sweep.images.shape[1] for sweep in sweeps)
    side = min(0.35, SHEET_INCHES / width)
    figure = Figure(figsize=(side * width, side * sum(heights) + 0.4 * (len(sweeps) - 1)))
    layout = {"left": 0, "right": 1, "bottom": 0, "top": 1, "hspace": 0.4 / side / np.mean(heights)}
    panels = figure.subplots(len(sweeps), squeeze=False, height_ratios=heights, gridspec_kw=layout)[:, 0]
    for panel, (sweep, images) in zip(panels, sweeps, strict=True):
        _sheet(panel, images, [cell_name(curve["others"]) for curve in sweep["curves"]])
        labels = scales[sweep["factor"]]["labels"]
        if len(labels) == 1:
            panel.set_xticks(range(images.shape[1]), [f"{value:.3g}" for value in sweep["position"]])
        else:
            panel.set_xticks(sweep["at_class_means"], sweep["classes"])
        panel.set_xlabel(f"Asked {labels[0] if len(labels) == 1 else sweep['factor']}")
    caption = "The first sample at each value. A row has the same noise throughout."
    return Plate("sweeps", "Samples along each sweep", caption + _of_clips(sweeps[0].images, 2), figure)


def value_paths(paths: Record, scales: Record) -> Plate:
    """A plane for each two factors in a row. A lone factor is drawn against the step."""
    planes: list[tuple[str | None, str]] = [*pairwise(scales)] or [(None, next(iter(scales)))]
    figure, panels = _panels(len(planes), 3.1)
    keys: list[Line2D] = []
    for panel, (across, up) in zip(panels, planes, strict=True):
        keys.clear()
        for number, (cell, marker) in enumerate(zip(paths["cells"], MARKERS, strict=False)):
            color = COLORS[number % len(COLORS)]
            style: dict[str, Any] = {"color": color, "linestyle": "--" if cell["level"] else "-"}
            x = _floats(cell["position"][across] if across else paths["steps"])
            y = _floats(cell["position"][up])
            face = "white" if cell["level"] else color
            panel.plot(x, y, marker=".", markersize=4, linewidth=1, **style)
            keys += panel.plot(
                x[-1:], y[-1:], marker=marker, markersize=5, markerfacecolor=face, zorder=3, **style
            )
        _shade(panel, scales[up], vertical=False)
        _label_axis(panel.yaxis, "Drawn", up, scales[up])
        if across:
            _shade(panel, scales[across])
            _label_axis(panel.xaxis, "Drawn", across, scales[across])
        else:
            panel.set_xlabel("Training step")
    names = [cell_name(cell["factors"]) for cell in paths["cells"]]
    figure.legend(keys, names, loc="outside lower center", ncols=1 if len(planes) == 1 else 3)
    caption = (
        f"The median of a few samples at each evaluation from step {paths['steps'][0]}, ending in a large "
        f"mark at step {paths['steps'][-1]}. Held-out cells are dashed and hollow. Grey is each class's "
        "training range."
    )
    return Plate("paths", "Paths over training", caption, figure)


def training_samples(paths: Paths) -> Plate:
    steps, cells = paths.record["steps"], paths.record["cells"]
    fewest = min(len(samples) for by_step in paths.images for samples in by_step)
    each = min(max(SHEET_COLUMNS // len(steps), 1), fewest)
    images = torch.stack([torch.cat([samples[:each] for samples in by_step]) for by_step in paths.images])
    side = min(0.35, SHEET_INCHES / images.shape[1])
    figure = Figure(figsize=(side * images.shape[1], side * len(images)))
    panel = figure.add_axes((0, 0, 1, 1))
    _sheet(panel, images, [cell_name(cell["factors"]) for cell in cells])
    for label, cell in zip(panel.get_yticklabels(), cells, strict=True):
        label.set_color(HELD_OUT if cell["level"] else "black")
    starts = each * np.arange(len(steps)) - 0.5
    panel.set_xticks(starts + each / 2, list(map(str, steps)))
    panel.set_xlabel("Training step")
    for start in starts[1:]:
        panel.axvline(start, color="black", linewidth=1)
    caption = "The first samples of each evaluation, from the same noise. Held-out cells are named in colour."
    if len(steps) < paths.record["evaluations"]:
        caption += f" The run kept samples of {len(steps)} of its {paths.record['evaluations']} evaluations."
    return Plate("training", "Samples over training", caption + _of_clips(images, 2), figure)


def decisions(record: Record) -> Plate:
    factors = list(dict.fromkeys(curve["factor"] for curve in record["curves"]))
    figure, panels = _panels(len(factors), 2.2)
    levels = _floats(record["levels"])[record["swapped_after_step"]]
    keys = {}
    for curve in record["curves"]:
        panel = panels[factors.index(curve["factor"])]
        for source, color, marker in zip(("condition", "image"), COLORS, MARKERS, strict=False):
            face, dashes = (color, "-") if curve["to"] == "seen" else ("white", "--")
            shares = 100 * _floats(curve[f"from_{source}"])
            (line,) = panel.plot(
                levels,
                shares,
                color=color,
                linestyle=dashes,
                marker=marker,
                markersize=3.5,
                markerfacecolor=face,
            )
            keys[f"from the {source}, new cell {curve['to']}"] = line
    for number, (panel, factor) in enumerate(zip(panels, factors, strict=True)):
        panel.set(xlim=(1.04, -0.04), ylim=(-4, 104))
        panel.set_title(factor)
        panel.set_xlabel(f"{record['unit'].capitalize()} at the swap")
        panel.set_ylabel("" if number % COLUMNS else "Samples (%)")
    figure.legend(list(keys.values()), list(keys), loc="outside lower center", ncols=min(len(factors), 2))
    caption = (
        "Sampling starts under a seen cell, and the condition is then swapped for one that differs in this "
        "factor alone. A sample with the new value took it from the condition, and one with the old value "
        "from the image so far. The factor is decided where the curves cross. "
        f"A point has {record['samples']} samples."
    )
    return Plate("decisions", "When each factor is decided", caption, figure)
