"""A study's charts: means over seeds with their 95% intervals, as curves or as the gaps of its claims."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from vislab.datasets.inspect.sheets import HELD_OUT
from vislab.plots import COLORS, LETTER, LINE, Size, wrapped
from vislab.splits import Split
from vislab.studies.grid import curves_along, is_number
from vislab.studies.report.shown_results import ShownResults
from vislab.studies.statistics import MARGIN, final_accuracy, intervals, values

AXIS_LABELS = {"accuracy": "Accuracy (%)", "well_formed_accuracy": "Right and well formed (%)"}
MARKERS = "os^Dv"
DASHES = ("-", "--", "-.")
VERDICT_STYLES = {
    "agrees": {"color": COLORS[0], "marker": "o"},
    "disagrees": {"color": COLORS[5], "marker": "X"},
    "no difference": {"color": "black", "marker": "s"},
    "inconclusive": {"color": "#666666", "marker": "o", "markerfacecolor": "white"},
}
Style = dict[str, Any]


def _styles(names: Sequence[str]) -> dict[str, Style]:
    """Markers and dashes differ too, for print in grey, and for more curves than there are clear colours."""
    colors = COLORS[:7]
    return {
        name: {
            "color": colors[number % len(colors)],
            "marker": MARKERS[number % len(MARKERS)],
            "linestyle": DASHES[number // len(colors) % len(DASHES)],
        }
        for number, name in enumerate(names)
    }


def _figure(
    size: Size, count: int, styles: Mapping[str, Style], x_label: str, y_label: str, *, rates: bool = True
) -> tuple[Figure, list[Axes]]:
    """So many panels, in as many rows as the width asks for, above a legend. Rates share one y axis."""
    rows, columns = size.grid(count, 1.05 if rates else 1.5)
    row_height = size.height or float(np.clip(0.8 * size.width / columns, 1.3, 1.9))
    labels = {wrapped(name, size.width - 0.7): style for name, style in styles.items() if name}
    longest = max((len(line) for label in labels for line in label.splitlines()), default=0)
    legend_rows, legend_columns = size.grid(max(len(labels), 1), 0.5 + LETTER * longest)
    legend_lines = legend_rows + sum(label.count("\n") for label in labels)
    height = rows * row_height + 0.2 + 1.2 * LINE * legend_lines
    figure = Figure((size.width, height), layout="constrained")
    panels = list(figure.subplots(rows, columns, sharey=rates, squeeze=False).flat)
    for spare in panels[count:]:
        spare.remove()
    for panel in panels[:count]:
        panel.grid(axis="y")
        panel.set_axisbelow(True)
        if rates:
            panel.set(ylim=(-3, 103), yticks=range(0, 101, 25))
    for panel in panels[:count:columns]:
        panel.set_ylabel(wrapped(y_label, row_height - 0.2))
    last_row = panels[(rows - 1) * columns : count]
    if len(last_row) % 2:  # the middle one speaks for all
        last_row[len(last_row) // 2].set_xlabel(wrapped(x_label, 0.8 * size.width * len(last_row) / columns))
    else:
        for panel in last_row:
            panel.set_xlabel(wrapped(x_label, 0.8 * size.width / columns))
    if labels:
        handles = [Line2D([], [], **style) for style in labels.values()]
        figure.legend(handles, list(labels), loc="outside lower center", ncols=legend_columns, borderpad=0)
    return figure, panels[:count]


def _title_levels(panels: Sequence[Axes], shown: ShownResults, size: Size) -> None:
    _, columns = size.grid(len(panels), 1.05)
    for panel, (level, name) in zip(panels, shown.level_names.items(), strict=True):
        panel.set_title(wrapped(name, 0.8 * size.width / columns), color=HELD_OUT if level else "black")


def _band(panel: Axes, by_seed: pd.DataFrame, style: Style, *, rates: bool = True) -> None:
    """`by_seed` has a row for each x and a column for each seed. A single x gets a bar for a band."""
    band = intervals(by_seed).clip(0, 100) if rates else intervals(by_seed)
    if len(band) == 1:
        return _bars(panel, band, style)
    panel.fill_between(band.index, band.low, band.high, color=style["color"], alpha=0.15, linewidth=0)
    panel.plot(band.index, band["mean"], markevery=math.ceil(len(band) / 10), **style)


def _bars(panel: Axes, band: pd.DataFrame, style: Style) -> None:
    panel.vlines(band.index, band.low, band.high, color=style["color"], linewidth=0.8)
    panel.plot(band.index, band["mean"], color=style["color"], marker=style["marker"], linestyle="none")


def _step_axis(panel: Axes, last_step: int) -> None:
    panel.set_xlim(0, 1.04 * last_step or 1)
    panel.xaxis.set_major_locator(MaxNLocator(3, integer=True, steps=[1, 2, 5, 10]))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    if not last_step:
        panel.set_xticks([])


def over_training(shown: ShownResults, metric: str, size: Size) -> Figure:
    """A panel for each level. An outside arm that was measured once is a dotted line across it."""
    scores = shown.levels[shown.levels.metric == metric]
    flat = [arm for arm in shown.outside if scores.step[scores.arm == arm].nunique() == 1]
    last_step = max(scores.step[~scores.arm.isin(flat)], default=0)
    styles = _styles(shown.arms)
    for arm in flat:
        styles[arm] |= {"linestyle": ":", "marker": ""}
    figure, panels = _figure(size, len(shown.level_names), styles, "Training step", AXIS_LABELS[metric])
    _title_levels(panels, shown, size)
    for panel, level in zip(panels, shown.level_names, strict=True):
        _step_axis(panel, last_step)
        for arm, rows in scores[scores.level == level].groupby("arm"):
            by_seed = 100 * rows.pivot(index="step", columns="seed", values="value")
            if arm in flat:
                by_seed = by_seed.iloc[[0, 0]].set_axis(panel.get_xlim())
            _band(panel, by_seed, styles[arm])
    return figure


def loss(shown: ShownResults, losses: pd.DataFrame, size: Size) -> Figure:
    """A panel for each objective and each part of its loss, since their scales differ."""
    objectives = {
        arm: shown.settings.get(arm, {}).get("model.objective.class_path", "") for arm in shown.arms
    }
    parts = losses.metric.replace("loss", "")  # the whole loss comes first
    groups = losses.groupby([losses.arm.map(objectives), parts])
    styles = {arm: style for arm, style in _styles(shown.arms).items() if (losses.arm == arm).any()}
    figure, panels = _figure(size, len(groups), styles, "Training step", "Training loss", rates=False)
    for panel, ((objective, part), rows) in zip(panels, groups, strict=True):
        panel.set_title(objective.rpartition(".")[2] + (f": {part}" if part else ""))
        _step_axis(panel, rows.step.max())
        for arm, arm_rows in rows.groupby("arm"):
            by_seed = arm_rows.pivot(index="step", columns="seed", values="value")
            _band(panel, by_seed, styles[arm], rates=False)
        lowest, highest = rows.value.min(), rows.value.max()
        if highest > 10 * lowest > 0:
            panel.set_ylim(lowest / 1.2, highest * 1.2)  # the band of a few seeds may reach below 0
            panel.set_yscale("log")
            panel.yaxis.set_major_locator(LogLocator(subs=(1, 3) if highest < 1000 * lowest else (1,)))
            panel.yaxis.set_minor_locator(NullLocator())
        panel.yaxis.set_major_formatter("{x:g}")
    return figure


def sweep(shown: ShownResults, key: str, size: Size) -> Figure:
    """Final accuracy against a key of the grid. Values that are not numbers get points with bars."""
    curves = curves_along(key, shown.grid, shown.labels)
    swept = list(dict.fromkeys(value for arms in curves.values() for value in arms))
    numeric = all(map(is_number, swept))
    styles = _styles(list(curves))
    if not numeric:
        styles = {name: style | {"linestyle": "none"} for name, style in styles.items()}
    x_label = shown.labels.get(key, key)
    figure, panels = _figure(size, len(shown.level_names), styles, x_label, AXIS_LABELS["accuracy"])
    _title_levels(panels, shown, size)
    for panel, level in zip(panels, shown.level_names, strict=True):
        for number, (name, arms) in enumerate(curves.items()):
            by_value = {value: values(shown.seeds, arm, level, "accuracy") for value, arm in arms.items()}
            by_seed = 100 * pd.DataFrame(by_value).T
            if numeric:
                _band(panel, by_seed.sort_index(), styles[name])
            else:
                shift = 0.6 * ((number + 0.5) / len(curves) - 0.5)  # so that bars do not hide each other
                positions = [swept.index(value) + shift for value in arms]
                _bars(panel, intervals(by_seed).clip(0, 100).set_axis(positions), styles[name])
    _swept_axes(figure, panels, swept, size)
    return figure


def _swept_axes(figure: Figure, panels: Sequence[Axes], swept: list[Any], size: Size) -> None:
    """A tick at each value. The axis is logarithmic if that spaces them more evenly."""
    numeric = all(map(is_number, swept))
    ticks = sorted(swept) if numeric else list(range(len(swept)))
    logarithmic = numeric and ticks[0] > 0 and _closest(np.log(ticks)) > 1.01 * _closest(ticks)
    labels = [f"{tick:g}" for tick in ticks] if numeric else [wrapped(str(value), 1.2) for value in swept]
    rows, columns = size.grid(len(panels), 1.05)
    room = 0.7 * size.width / columns * _closest(np.log(ticks) if logarithmic else ticks)
    longest = LETTER * max(len(line) for label in labels for line in label.splitlines() or [""])
    upright = longest > (room if numeric else room * (1 - 1 / len(ticks)))
    if upright:
        figure.set_figheight(figure.get_figheight() + rows * 0.8 * longest)
    for panel in panels:
        if logarithmic:
            panel.set_xscale("log")
            panel.xaxis.set_minor_locator(NullLocator())
        if not numeric:
            panel.set_xlim(-0.5, len(ticks) - 0.5)
        panel.set_xticks(ticks, labels, rotation=90 * upright)


def _closest(positions: Any) -> float:
    """The least gap between sorted positions, as a share of their range."""
    return float(np.diff(positions).min() / np.ptp(positions))


def by_count(shown: ShownResults, split: Split, arms: Sequence[str], size: Size) -> Figure:
    """Final accuracy for a split of counts."""
    name, counts = next(iter(split.space.factors.items()))
    cells = list(map(split.space.format, split.cells()))
    styles = {arm: style for arm, style in _styles(shown.arms).items() if arm in arms}
    figure, (panel,) = _figure(size, 1, styles, f"{name} (shaded: seen)", "Exactly right (%)")
    for arm in arms:
        by_seed = 100 * final_accuracy(shown.results, arm).reindex(cells)
        _band(panel, by_seed.set_axis(list(map(int, counts))).sort_index(), styles[arm])
    for cell in split.cells(level=0):
        panel.axvspan(int(cell[name]) - 0.5, int(cell[name]) + 0.5, color="#eeeeee", linewidth=0, zorder=0)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def verdicts(shown: ShownResults, size: Size) -> Figure:
    """A row for each claim and held-out level. The shaded strip is what counts as no difference."""
    levels = shown.tested_levels
    titles = [wrapped(str(claim), size.width - 0.9) for claim in shown.claims]
    title_lines = sum(1 + title.count("\n") for title in titles)
    height = 0.45 + 0.24 * len(titles) * len(levels) + 1.6 * LINE * title_lines
    figure = Figure((size.width, height), layout="constrained")
    panels = figure.subplots(len(titles), sharex=True, squeeze=False)[:, 0]
    for panel, claim, title in zip(panels, shown.claims, titles, strict=True):
        panel.axvspan(-100 * MARGIN, 100 * MARGIN, color="#eeeeee", linewidth=0)
        panel.axvline(0, color="black", linewidth=0.6)
        for row, level in enumerate(levels):
            verdict = shown.verdict(claim, level)
            style = VERDICT_STYLES[verdict.outcome]
            mean, low, high = 100 * np.clip(verdict.gap[:3], -1, 1)
            panel.hlines(row, low, high, color=style["color"])
            panel.plot(mean, row, markersize=4.5, **style)
            beside = {"transform": panel.get_yaxis_transform(), "va": "center", "color": style["color"]}
            panel.text(1.03, row, verdict.worded("\n"), **beside)
        panel.set_title(title, loc="left")
        panel.set_yticks(range(len(levels)), list(levels.values()), size=7)
        panel.set_ylim(len(levels) - 0.5, -0.5)
        panel.spines["left"].set_visible(False)
        panel.tick_params(axis="y", length=0)
    panels[-1].set_xlabel("Difference in accuracy (points)")
    return figure
