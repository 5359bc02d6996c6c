"""The picture of a study's claims: each paired difference, its interval and its verdict."""

import numpy as np
from matplotlib.figure import Figure

from vislab.plots import COLORS, LINE, Size, wrapped
from vislab.studies.report.shown_results import ShownResults
from vislab.studies.statistics import MARGIN

STYLES = {
    "agrees": {"color": COLORS[0], "marker": "o"},
    "disagrees": {"color": COLORS[5], "marker": "X"},
    "no difference": {"color": "black", "marker": "s"},
    "inconclusive": {"color": "#666666", "marker": "o", "markerfacecolor": "white"},
}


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
            style = STYLES[verdict.outcome]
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
