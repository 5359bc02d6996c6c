"""Figures that show every cell. They stay readable when there are hundreds."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from vislab.datasets.inspect.sheets import HELD_OUT
from vislab.plots import LETTER, LINE, Size, wrapped
from vislab.splits import FactorSpace, Split
from vislab.studies.report.shown_results import level_name
from vislab.studies.statistics import final_accuracy

NAMED_CELLS = 12  # the most that get a label each
SMALL_LETTER = LETTER * 6 / 7  # of tick labels
SEEN = "#d3e4f0"


def _longest(labels: Sequence[str]) -> float:
    return SMALL_LETTER * max(len(line) for label in labels for line in label.splitlines() or [""])


class CellGrid:
    """All cells as a table in a panel of some width. The first factors run down, and the others across."""

    def __init__(self, space: FactorSpace, width: float) -> None:
        def misfit(down: int) -> float:
            """How far the table is from twice as wide as high."""
            return abs(math.log(math.prod(space.shape[down:]) / math.prod(space.shape[:down]) / 2))

        down = min(range(1, len(space.names)), key=misfit, default=0)
        factors = list(space.factors.values())
        self.y_title, self.x_title = ", ".join(space.names[:down]), ", ".join(space.names[down:])
        self.row_labels = [wrapped(" ".join(words), width / 3) for words in product(*factors[:down])]
        self.groups = [" ".join(words) for words in product(*factors[down:-1])]
        self.column_labels = [wrapped(value, 1.2) for value in factors[-1]] * len(self.groups)
        self.shape = rows, columns = len(self.row_labels), len(self.column_labels)
        self.width = width - 0.3 - _longest(self.row_labels)
        self.cell_width = self.width / columns
        self.cell_height = min(max(self.cell_width, 0.11), 0.36, 4 / rows)
        self.groups = [wrapped(group, max(self.width / len(self.groups), 0.5)) for group in self.groups]
        self.upright_columns = _longest(self.column_labels) > self.cell_width
        self.upright_groups = _longest(self.groups) > self.width / len(self.groups)
        self.height = rows * self.cell_height + 0.25
        """Of the panel, with its labels."""
        self.height += _longest(self.column_labels) if self.upright_columns else LINE
        self.height += _longest(self.groups) if self.upright_groups else LINE * any(self.groups)

    def draw(self, panel: Axes, values: NDArray[Any], **colors: Any) -> Any:
        rows, columns = self.shape
        gap = min(8 * self.cell_width, 1.5)
        mesh = panel.pcolormesh(values.reshape(self.shape), edgecolors="white", linewidth=gap / 2, **colors)
        panel.set(ylim=(rows, 0), frame_on=False, xlabel=wrapped(self.x_title, self.width))
        panel.set_ylabel(wrapped(self.y_title, self.height))
        panel.tick_params(length=0)
        every = math.ceil(0.085 / self.cell_height)  # labels that would overlap are left out
        panel.set_yticks(np.arange(0.5, rows, every), self.row_labels[::every])
        every = math.ceil(0.085 / self.cell_width)
        rotation = 90 * self.upright_columns
        panel.set_xticks(np.arange(0.5, columns, every), self.column_labels[::every], rotation=rotation)
        if any(self.groups):
            span = columns // len(self.groups)
            panel.vlines(range(span, columns, span), 0, rows, color="white", linewidth=2.5 * gap)
            top = panel.secondary_xaxis("top")
            top.set_xticks(np.arange(span / 2, columns, span), self.groups, rotation=90 * self.upright_groups)
            top.tick_params(length=0)
            top.spines["top"].set_visible(False)
        return mesh

    def write(self, panel: Axes, texts: Sequence[str], on_dark: NDArray[np.bool_]) -> None:
        """A text in each cell, if all of them fit."""
        if not self.fits(texts):
            return
        for (row, column), text, dark in zip(np.ndindex(self.shape), texts, on_dark.flat, strict=True):
            if text:
                color = "white" if dark else "black"
                panel.text(column + 0.5, row + 0.54, text, ha="center", va="center", size=6, color=color)

    def fits(self, texts: Sequence[str]) -> bool:
        lines = 1 + max(text.count("\n") for text in texts)
        return _longest(texts) + 0.02 < self.cell_width and 0.09 * lines < self.cell_height


def split_picture(split: Split, size: Size) -> Figure:
    """Which cells are seen, and the level of each other one. Farther levels are darker."""
    levels = split.levels.ravel()
    cell_counts = np.bincount(levels)
    darkness = np.linspace(0.35, 0.9, max(len(cell_counts) - 1, 2))
    colors = [SEEN, *colormaps["Oranges"](darkness)][: len(cell_counts)]
    legend = [
        Patch(color=colors[level], label=f"{level_name(level)} ({count} cell{'s' * int(count > 1)})")
        for level, count in enumerate(cell_counts)
        if count
    ]
    legend_rows, legend_columns = size.grid(len(legend), 1.08)
    grid = CellGrid(split.space, size.width)
    figure = Figure((size.width, grid.height + 0.05 + LINE * legend_rows), layout="constrained")
    panel = figure.subplots()
    grid.draw(panel, levels, cmap=ListedColormap(colors), vmin=-0.5, vmax=len(colors) - 0.5)
    texts = [f"held out\nlevel {level}" if level else "seen" for level in levels]
    if not grid.fits(texts):
        texts = [str(level or "") for level in levels]
    grid.write(panel, texts, np.append(0, darkness)[levels] > 0.6)
    compact = {"fontsize": 6, "handlelength": 1, "handletextpad": 0.4, "columnspacing": 0.8, "borderpad": 0}
    figure.legend(handles=legend, loc="outside lower center", ncols=legend_columns, **compact)
    return figure


def accuracy_by_cell(split: Split, results: pd.DataFrame, arms: Sequence[str], size: Size) -> Figure:
    """A panel for each arm. A number is the level of a held-out cell."""
    names = list(map(split.space.format, split.cells()))
    rows, columns = size.grid(len(arms), 3.2)
    grid = CellGrid(split.space, size.width / columns)
    figure = Figure((size.width, 0.45 + rows * (grid.height + LINE)), layout="constrained")
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(len(arms))]
    for panel, arm in zip(panels, arms, strict=True):
        accuracy = 100 * final_accuracy(results, arm).mean(axis=1).reindex(names).to_numpy()
        mesh = grid.draw(panel, accuracy, vmin=0, vmax=100, cmap="viridis")
        grid.write(panel, [str(level or "") for level in split.levels.flat], accuracy <= 55)
        panel.set_title(wrapped(arm, grid.width - 0.3))
    _color_bar(figure, mesh, panels, "Accuracy (%)")
    return figure


def _color_bar(figure: Figure, colors: Any, panels: Sequence[Axes], label: str, ticks: Any = None) -> None:
    thin: dict[str, Any] = {
        "shrink": 2 / figure.get_figwidth(),
        "aspect": 30,
        "pad": 0.06 / figure.get_figheight(),
    }
    figure.colorbar(colors, ax=panels, label=label, ticks=ticks, location="bottom", **thin)


def retrieval(split: Split, by_arm: Mapping[str, Mapping[str, Any]], size: Size) -> Figure:
    """For each arm, the cell that was asked for against the cell that was retrieved."""
    cells = sorted(split.cells(), key=split.level)
    names = list(map(split.space.format, cells))
    labels = [" ".join(cell.values()) for cell in cells]
    margin = _longest(labels)
    few = len(cells) <= NAMED_CELLS and margin + 0.17 * len(cells) + 0.3 < size.width
    margin = 0.3 + (margin if few else 0.2)
    rows, columns = Size(size.width - margin).grid(len(by_arm), 0.17 * len(cells) if few else 1.3)
    side = (size.width - margin) / columns
    figure = Figure((size.width, 0.45 + margin + rows * (side + 0.3)), layout="constrained")
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(len(by_arm))]
    scale = PowerNorm(1 if few else 0.3, 0, 100)  # tiny squares need strong colours
    for number, (arm, result) in enumerate(by_arm.items()):
        panel = panels[number]
        table = 100 * np.array([[result["table"][a].get(b, 0) for b in names] for a in names])
        image = panel.imshow(table, norm=scale, cmap="Blues", interpolation="nearest", aspect="auto")
        for end in np.bincount(split.levels.ravel()).cumsum()[:-1]:
            panel.axhline(end - 0.5, color=HELD_OUT, linewidth=0.6)
            panel.axvline(end - 0.5, color=HELD_OUT, linewidth=0.6)
        panel.set_title(f"{wrapped(arm, side)}\n(chance: {result['chance']:.1%})")
        panel.set(xlabel="Retrieved", ylabel="Asked for")
        if few:
            panel.set_xticks(range(len(cells)), labels, rotation=90)
            panel.set_yticks(range(len(cells)), labels)
            for (row, column), value in np.ndenumerate(table):
                color = "white" if value > 55 else "black"
                panel.text(column, row, f"{value:.0f}", ha="center", va="center", color=color, size=6)
        panel.yaxis.set_visible(number % columns == 0)
        panel.xaxis.set_visible(number + columns >= len(panels))
    _color_bar(figure, image, panels, "Share of samples (%)", ticks=None if few else [0, 1, 10, 50, 100])
    return figure
