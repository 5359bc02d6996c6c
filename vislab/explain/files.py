"""The files of an explanation."""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from vislab.errors import require
from vislab.io.files import require_empty, write_text
from vislab.io.json_files import read_json, write_json
from vislab.plots import paper_style, save_figure

EXPLAIN_FORMAT = 1
JSON, PAGE = "explain.json", "explain.html"
FIGURES = ("failures", "values", "sweeps", "paths", "training", "decisions")
Record = dict[str, Any]
"""A part of `explain.json`."""


class Plate(NamedTuple):
    """A figure with its words. Its name is one of `FIGURES`."""

    name: str
    title: str
    caption: str
    figure: Figure


def rounded(numbers: ArrayLike) -> Any:
    """A number or nested lists for JSON, to five significant digits and with None for NaN."""
    array = np.asarray(numbers, dtype=float)
    if array.ndim:
        return [rounded(part) for part in array]
    return float(f"{array:.5g}") if np.isfinite(array) else None


def read_explanation(folder: Path) -> Record:
    keys = ("step", "weights", "sentences", "left_out", "figures")
    return read_json(folder / JSON, EXPLAIN_FORMAT, *keys)


def require_free(folder: Path, weights: str) -> None:
    """Refuse a folder that holds anything but an explanation of these weights, whole or interrupted."""
    if (folder / JSON).exists():
        same = read_explanation(folder)["weights"] == weights
        return require(same, f"{folder} explains other weights. Name a new folder with --out.")
    was_interrupted = (folder / ".lock").exists() and all(
        path.stem in (*FIGURES, Path(PAGE).stem) for path in folder.glob("[!.]*")
    )
    if not was_interrupted:
        require_empty(folder)


def write_explanation(folder: Path, explanation: Record, plates: Iterable[Plate]) -> Record:
    """The figures, the page, and last the JSON, which lists the figures."""
    (folder / JSON).unlink(missing_ok=True)
    figures = []
    with paper_style():  # each plate is drawn when its turn comes
        for name, title, caption, figure in plates:
            save_figure(figure, folder / name, explanation["warnings"])
            figures.append({"name": name, "title": title, "caption": caption})
    explanation = explanation | {"figures": figures}
    pictures = {figure["name"]: (folder / f"{figure['name']}.png").read_bytes() for figure in figures}
    for name in set(FIGURES) - set(pictures):  # of an earlier explanation
        for suffix in (".png", ".pdf"):
            (folder / name).with_suffix(suffix).unlink(missing_ok=True)
    loader = PackageLoader("vislab.explain", ".")
    page = Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template("page.html")
    encoded = {name: base64.b64encode(content).decode() for name, content in pictures.items()}
    write_text(folder / PAGE, page.render(explanation, pictures=encoded))
    write_json(folder / JSON, explanation)
    return explanation
