"""Contact sheets: pictures of a dataset's images or a model's samples, with a row for each cell."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from torch import Tensor

from vislab.datasets.images import to_frames
from vislab.datasets.registry import Data
from vislab.datasets.video.files import write_clip
from vislab.errors import require
from vislab.fonts import legible
from vislab.io.files import atomic
from vislab.splits import Split

SHEET_COLUMNS, SHEET_ROWS = 12, 400
SHOWN_CELLS = 8  # of a level
HELD_OUT = "#b3400a"


def shown_cells(split: Split, among: ArrayLike | None = None, most: int = SHOWN_CELLS) -> list[int]:
    """The cells that stand for a split in a picture: a few of each level, spread evenly, by level."""
    cells = np.arange(len(split.space)) if among is None else np.unique(among)
    levels = split.levels.ravel()[cells]
    shown = []
    for level in np.unique(levels):
        level_cells = cells[levels == level]
        positions = np.linspace(0, len(level_cells) - 1, min(len(level_cells), most))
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
