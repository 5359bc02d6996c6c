"""Samples by cell: a strip of each for the report, and a gallery for print."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import ImageOps, ImageSequence

from vislab.datasets.images import open_image
from vislab.datasets.inspect.sheets import HELD_OUT, SHEET_ROWS, shown_cells
from vislab.datasets.labelled.folder import FILE_COLUMN, METADATA
from vislab.errors import require
from vislab.io.csv_files import CsvFile, guard
from vislab.plots import LETTER, LINE, Size, wrapped
from vislab.runs.store.folder import RunFolder
from vislab.splits import Split, load_split

SHOWN_SAMPLES = 8
SAMPLE_INCHES = 0.21  # the least side of a sample in print


@dataclass
class Strip:
    """The first samples of one cell."""

    cell: dict[str, str]
    level: int
    samples: list[NDArray[np.uint8]]
    """Each is (frames, height, width, 3)."""
    accuracy: float

    @property
    def frames(self) -> NDArray[np.uint8]:
        """The samples side by side."""
        return np.concatenate(self.samples, axis=2)

    def still(self, count: int) -> NDArray[np.uint8]:
        """At most so many images side by side, for print. Of clips it shows the first one's frames."""
        first = self.samples[0]
        if len(first) == 1:
            return np.hstack([sample[0] for sample in self.samples[:count]])
        moments = np.linspace(0, len(first) - 1, count).round().astype(int)
        return np.hstack(list(first[moments]))


def _files_by_cell(samples: Path, split: Split) -> dict[tuple[str, ...], list[Path]]:
    """By the values of a cell, as `metadata.csv` spells them."""
    rows = [fields for _, fields in CsvFile(samples / METADATA, lambda fields: FILE_COLUMN in fields)]
    files: dict[tuple[str, ...], list[Path]] = {}
    for name, *values in rows[1:]:
        files.setdefault(tuple(values[: len(split.space.names)]), []).append(samples / Path(name).name)
    return files


def strips(folder: RunFolder, results: pd.DataFrame) -> list[Strip]:
    """A run's samples of a few cells of each level. `results` holds that run's rows."""
    split = load_split(folder / "split.json")
    files = _files_by_cell(folder / "samples", split)
    last = results[(results.metric == "accuracy") & (results.step == results.step.max())]
    accuracy = dict(zip(last.cell, last.value, strict=True))

    def frames(path: Path) -> NDArray[np.uint8]:
        """Each with a grey border, without which neighbouring scenes would merge."""
        with open_image(path) as image:
            pages = ImageSequence.Iterator(image)
            return np.array([ImageOps.expand(page.convert("RGB"), 1, "#aaaaaa") for page in pages])

    def strip(number: int) -> Strip:
        cell = split.space.cell_at(number)
        name = split.space.format(cell)
        paths = files.get(tuple(guard(value).lstrip(" ") for value in cell.values()), [])
        require(paths, f"{folder / 'samples' / METADATA} lists no sample of {name}.")
        samples = [frames(path) for path in paths[:SHOWN_SAMPLES]]
        require(len({sample.shape for sample in samples}) == 1, f"The samples of {name} differ in size.")
        return Strip(cell, split.level(cell), samples, accuracy[name])

    return [strip(number) for number in shown_cells(split, range(min(len(split.space), SHEET_ROWS)))]


def gallery(by_arm: Mapping[str, list[Strip]], size: Size) -> Figure:
    """Arms side by side, with a row for each cell and as many samples as fit. They must share a split."""
    cells = next(iter(by_arm.values()))
    names = [wrapped(", ".join(strip.cell.values()), size.width / 2) for strip in cells]
    kinds = [f"held out, level {strip.level}" if strip.level else "seen" for strip in cells]
    labels = [f"{name}\n{kind}" for name, kind in zip(names, kinds, strict=True)]
    label_width = 0.08 + 0.8 * LETTER * max(len(line) for label in labels for line in label.splitlines())
    label_height = 0.1 * max(len(label.splitlines()) for label in labels)
    score_width = 0.3
    blocks, columns = Size(size.width - label_width).grid(len(by_arm), 3 * SAMPLE_INCHES + score_width)
    arm_width = (size.width - label_width) / columns
    count = int(np.clip((arm_width - score_width) / max(SAMPLE_INCHES, label_height), 1, SHOWN_SAMPLES))
    side = (arm_width - score_width) / count
    titles = {arm: wrapped(arm, arm_width - 0.1) for arm in by_arm}
    title_height = 0.08 + LINE * max(len(title.splitlines()) for title in titles.values())
    block_height = title_height + side * len(cells) + 0.03
    figure = Figure((size.width, blocks * block_height))
    for number, (arm, arm_strips) in enumerate(by_arm.items()):
        block, column = divmod(number, columns)
        left = (label_width + column * arm_width) / size.width
        bottom = ((blocks - 1 - block) * block_height + 0.03) / figure.get_figheight()
        height = side * len(cells) / figure.get_figheight()
        panel = figure.add_axes((left, bottom, side * count / size.width, height))
        panel.set_axis_off()
        panel.set_title(titles[arm], loc="left")
        for row, strip in enumerate(arm_strips):
            pixels = strip.still(count)
            shown = pixels.shape[1] / strip.samples[0].shape[2]
            panel.imshow(pixels, extent=(0, shown, row + 1, row), interpolation="nearest")
            style: dict[str, Any] = {"color": HELD_OUT if strip.level else "black", "va": "center", "size": 6}
            panel.text(count + 0.03 / side, row + 0.5, f"{strip.accuracy:.0%}", **style)
            if row and strip.level != arm_strips[row - 1].level:
                panel.axhline(row, color=HELD_OUT, linewidth=0.6)
            if column == 0:
                panel.text(-0.04 / side, row + 0.5, labels[row], ha="right", **style)
        panel.set(xlim=(0, count), ylim=(len(cells), 0))
    return figure
