"""How figures look, and how they are written. matplotlib's own settings are changed only while drawing."""

import math
import re
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import font_manager, rc_context, style
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from vislab.errors import VislabError, require
from vislab.fonts import font_for
from vislab.io.files import atomic

TEXT: dict[str, Any] = {"size": 8, "parse_math": False}  # for a user's text, in which $ starts no formula
# Okabe and Ito's palette for the colour-blind, with its faint yellow last, and Paul Tol's grey and wine.
COLORS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"),
    *("#d55e00", "#000000", "#999999", "#882255", "#f0e442"),
)
WIDTHS = {"column": 3.25, "page": 6.75}  # inches, in a paper of two columns
LETTER = 0.058  # inches that a letter of 7 points takes, on average
LINE = 0.125  # inches that a line of them takes
SAVING: dict[Any, Any] = {
    "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, Type 3.
    "axes.prop_cycle": cycler(color=COLORS),
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}
PAPER: dict[Any, Any] = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.labelsize": 7,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "text.parse_math": False,
    **{f"{axis}tick.labelsize": 6 for axis in "xy"},
    **{f"{axis}tick.major.size": 2 for axis in "xy"},
    **{f"{axis}tick.major.pad": 2 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}


class Size(NamedTuple):
    """In inches: the width of a figure, and the height of a row of panels that hold curves."""

    width: float = WIDTHS["column"]
    height: float | None = None

    @classmethod
    def parse(cls, text: str) -> "Size":
        match = re.fullmatch(r"(column|page|\d+(?:\.\d+)?)(?:x(\d+(?:\.\d+)?))?", text)
        if match is None:
            raise VislabError(f"--size: write {text!r} as column, page, or inches such as 5.5 or 5.5x2.")
        width = WIDTHS.get(match[1]) or float(match[1])
        height = float(match[2]) if match[2] else None
        require(2.5 <= width <= 20, f"--size: the width must be from 2.5 to 20 inches, but is {width:g}.")
        require(height is None or 0.8 <= height <= 10, "--size: the height must be from 0.8 to 10 inches.")
        return cls(width, height)

    def grid(self, panels: int, narrowest: float) -> tuple[int, int]:
        """The rows and columns in which so many panels fit, if none may be narrower than that."""
        rows = math.ceil(panels / max(int(self.width / narrowest), 1))
        return rows, math.ceil(panels / rows)


def paper_style() -> AbstractContextManager[Any]:
    """Make and save a figure within this, and it looks the same whatever the caller's own settings are."""
    return style.context(["default", SAVING, PAPER])


def wrapped(text: str, inches: float) -> str:
    """The text in lines of at most that width."""
    return textwrap.fill(text, max(int(inches / LETTER), 4))


def _make_legible(figure: Figure) -> None:
    """Give the figure's texts a font that has their letters."""
    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    file, escapes = font_for(text.get_text() for text in texts)
    for text in texts:
        text.set_fontfamily([*text.get_fontfamily(), font_manager.get_font(file).family_name])
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)) if escapes else ():
        labels = [label.get_text() for label in axis.get_ticklabels()]
        if (escaped := [label.translate(escapes) for label in labels]) != labels:
            axis.set_ticks(axis.get_ticklocs(), escaped)
    for text in texts:
        text.set_text(text.get_text().translate(escapes))


def save_figure(figure: Figure, stem: Path, marks: Sequence[str] = ()) -> None:
    """As PNG and PDF, with the marks as a footnote. The files are as wide as the figure."""
    width = figure.get_figwidth()
    figure.set_dpi(min(max(1400 // width, 130), 300))  # before the layout, as the width of text depends on it
    with rc_context(SAVING):
        if marks:
            footnote = "\n".join(wrapped(text, 1.1 * width) for text in marks)
            figure.text(0.01, -0.03 / figure.get_figheight(), footnote, va="top", size=6, parse_math=False)
        _make_legible(figure)
        if layout := figure.get_layout_engine():
            layout.execute(figure)
        figure.set_layout_engine(None)  # or each file would be laid out again
        for legend in figure.legends:
            if (
                legend.get_bbox_to_anchor() is figure.bbox
            ):  # it would follow the page's edge, into the footnote
                legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
        page = Bbox.union([figure.bbox_inches, figure.get_tightbbox()])  # nothing is cut off
        formats: dict[str, dict[str, Any]] = {
            ".png": {"dpi": figure.dpi},
            ".pdf": {"dpi": 300, "metadata": {"CreationDate": None}},
        }
        for suffix, options in formats.items():
            with atomic(stem.with_name(stem.name + suffix)) as scratch:
                figure.savefig(scratch, bbox_inches=page, **options)
