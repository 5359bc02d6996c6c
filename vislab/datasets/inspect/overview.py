"""A dataset at a glance: its counts, a contact sheet, and a labelled copy of some of its images."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from torch import Tensor

from vislab.datasets.images import to_frames
from vislab.datasets.labelled.folder import write_folder
from vislab.datasets.registry import Data
from vislab.datasets.video.files import write_clip
from vislab.errors import require
from vislab.fonts import legible
from vislab.io.files import atomic
from vislab.limits import LIMITS
from vislab.progress import note
from vislab.splits import Split

SHEET_COLUMNS, SHEET_ROWS = 12, 400
SHOWN_CELLS = 8  # of a level
HELD_OUT = "#b3400a"
LEAKING = "from training only, as some object shows a held-out combination"
COPIED = "from training only, as a held-out cell has the same image"
THINNED = "from training only, by the weights of the split"


def describe(data: Data, most_cells: int | None = None) -> dict[str, Any]:
    """What `data inspect --json` prints. With `most_cells`, only so many are listed, by level."""
    if not data.source.labels_only:
        data.source.verify()
    table, split = data.source.table, data.split
    levels = split.levels.ravel()
    unused = {LEAKING: int(split.leaks(table).sum()), THINNED: int(split.thinned(table).sum())}
    unused[COPIED] = int(data.copies.sum())
    warnings = data.warnings()
    listed = np.arange(len(levels))
    if len(levels) > (most_cells or LIMITS["cells to train on"]):
        listed = np.flatnonzero(table.counts)
    if most_cells:
        listed = listed[np.argsort(levels[listed], kind="stable")][:most_cells]
    if len(levels) > LIMITS["cells to train on"]:
        warnings.append(
            f"These {len(levels):,} cells are too many to train on, and empty ones are not listed. "
            "Choose fewer factors with --columns."
        )
    codes = np.transpose(np.unravel_index(listed, split.space.shape)).tolist()
    counts = table.counts[listed].tolist()
    cells_by_level = np.bincount(levels)
    items_by_level = np.bincount(levels[table.cells], minlength=len(cells_by_level))
    return {
        "factors": table.space.factors,
        "cells": [
            {"factors": split.space.cell(cell), "level": level, "count": count}
            for cell, level, count in zip(codes, levels[listed].tolist(), counts, strict=True)
        ],
        "levels": {
            str(level): {"cells": int(cells_by_level[level]), "count": int(items_by_level[level])}
            for level in np.flatnonzero(cells_by_level)
        },
        "dropped": table.dropped | {reason: count for reason, count in unused.items() if count},
        "warnings": warnings,
        "fingerprint": data.source.fingerprint,
        "split_fingerprint": split.fingerprint,
    }


def shown_cells(split: Split, among: ArrayLike | None = None) -> list[int]:
    """The cells that stand for a split in a picture: a few of each level, spread evenly, by level."""
    cells = np.arange(len(split.space)) if among is None else np.unique(among)
    levels = split.levels.ravel()[cells]
    shown = []
    for level in np.unique(levels):
        level_cells = cells[levels == level]
        positions = np.linspace(0, len(level_cells) - 1, min(len(level_cells), SHOWN_CELLS))
        shown += level_cells[positions.round().astype(int)].tolist()
    return shown


def require_picture(path: Path) -> None:
    require(path.suffix.lower() in (".png", ".jpg", ".jpeg"), f"{path} must end in .png or .jpg.")


def save_sheet(
    path: Path, split: Split, images: Tensor, cells: list[int], group: int = SHEET_COLUMNS
) -> None:
    """Draw a labelled row of images for each cell, by level. `cells` holds each image's cell number."""
    require_picture(path)
    levels = split.levels.ravel()
    shown = sorted(set(cells), key=lambda cell: (levels[cell], cell))[:SHEET_ROWS]
    labels = [
        f"{' '.join(split.space.cell_at(cell).values())}\n"
        + (f"held out, level {levels[cell]}" if levels[cell] else "seen")
        for cell in shown
    ]
    labels, font = legible(labels, 14)
    left = 20 + int(max(font.getlength(line) for label in labels for line in label.splitlines()))
    side = max(64, images.shape[-1])
    starts = [left + column * (side + 2) + column // group * side // 4 for column in range(SHEET_COLUMNS)]
    sheet = Image.new("RGB", (starts[-1] + side + 2, len(shown) * (side + 2)), "#eeeeee")
    places = {}
    for line, (cell, label) in enumerate(zip(shown, labels, strict=True)):
        top = line * (side + 2)
        color = HELD_OUT if levels[cell] else "black"
        ImageDraw.Draw(sheet).multiline_text((8, top + side / 2), label, color, font, anchor="lm")
        rows = [row for row, image_cell in enumerate(cells) if image_cell == cell]
        for column, row in enumerate(rows[:SHEET_COLUMNS]):
            places[row] = (starts[column], top + 1)
    _save_pasted(path, sheet, images, places, side)


def _save_pasted(
    path: Path, background: Image.Image, images: Tensor, places: dict[int, tuple[int, int]], side: int
) -> None:
    """Clips become an animated PNG, or a JPEG of their first frames."""
    pages = [background.copy() for _ in to_frames(images[0])]
    for row, place in places.items():
        for page, frame in zip(pages, to_frames(images[row]), strict=True):
            page.paste(frame.resize((side, side), Image.Resampling.NEAREST), place)
    with atomic(path) as scratch:
        if path.suffix.lower() == ".png":
            write_clip(scratch, pages, "png")
        else:
            pages[0].save(scratch)


def save_grid(path: Path, images: Tensor) -> None:
    """The images side by side, in a block about twice as wide as high."""
    columns = min(len(images), math.ceil((2 * len(images)) ** 0.5))
    side = max(128, images.shape[-1])
    pitch = side + 4
    grid = Image.new("RGB", (columns * pitch, math.ceil(len(images) / columns) * pitch), "#cccccc")
    places = {row: (2 + row % columns * pitch, 2 + row // columns * pitch) for row in range(len(images))}
    _save_pasted(path, grid, images, places, side)


def save_contact_sheet(data: Data, path: Path) -> None:
    table = data.source.table
    rows = table.some_per_cell("all", SHEET_COLUMNS)[: SHEET_COLUMNS * SHEET_ROWS]
    save_sheet(path, data.split, data.source.images(rows), table.cells[rows].tolist())


def export(data: Data, per_cell: int, out: Path) -> int:
    """Write up to `per_cell` images of every cell as a labelled folder, and return how many there are."""
    table = data.source.table
    leaks = data.split.leaks(table)  # a labelled folder could not tell them from the others
    rows = table.first_per_cell(np.flatnonzero(~leaks), per_cell)
    if leaks.any():
        note(f"{leaks.sum()} clips of seen cells show a held-out combination, and are left out.")
    if short := int((np.bincount(table.cells[rows], minlength=len(table.space)) < per_cell).sum()):
        note(f"{short} cells have fewer than {per_cell} images. All that they have are written.")
    for caveat in data.source.caveats:
        note(caveat)
    write_folder(out, table.take(rows), (data.source.images(row)[0] for row in rows[:, None]))
    return len(rows)
