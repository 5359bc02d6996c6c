"""What a judge read in the samples that it failed, as counts and as a contact sheet."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw
from torch import Tensor

from vislab.datasets.images import square, to_frames
from vislab.datasets.inspect.sheets import HELD_OUT, require_picture, shown_cells
from vislab.fonts import legible
from vislab.io.files import atomic
from vislab.splits import Split
from vislab.splits.space import Cell

Codes = tuple[int, ...]
"""The position of each factor's value, or -1 for none of them."""
SHEET_CELLS = 32  # of a level
EXAMPLES = 5  # of a cell that passed, and as many that failed
SIDE, LINE, GAP = 112, 14, 4  # in pixels


def what_differs(asked: Cell, read: dict[str, str | None]) -> list[str]:
    """Such as `["color: red", "shape: none of these"]`."""
    return [f"{name}: {value or 'none of these'}" for name, value in read.items() if value != asked[name]]


class Mistakes:
    """Sees the samples a batch at a time. Its memory does not grow with their number."""

    def __init__(self, split: Split) -> None:
        self.split = split
        self.judged: Counter[int] = Counter()
        self.wrong: dict[int, Counter[Codes]] = defaultdict(Counter)
        self.examples: dict[int, dict[bool, list[tuple[Image.Image, Codes]]]] = {
            cell: {True: [], False: []} for cell in shown_cells(split, most=SHEET_CELLS)
        }
        """For the cells of the sheet, the first images that passed and that failed, with their readings."""

    def add(self, images: Tensor, cells: Tensor, classes: Tensor, right: Tensor) -> None:
        readings = map(tuple, classes.long().tolist())
        for image, cell, codes, passed in zip(images, cells.tolist(), readings, right.tolist(), strict=True):
            self.judged[cell] += 1
            if not passed:
                self.wrong[cell][codes] += 1
            if cell in self.examples and len(kept := self.examples[cell][passed]) < EXAMPLES:
                kept.append((Image.fromarray(square(to_frames(image)[0], SIDE, "pad")), codes))

    def _values(self, codes: Sequence[int]) -> dict[str, str | None]:
        factors = zip(self.split.space.factors.items(), codes, strict=True)
        return {name: values[code] if 0 <= code < len(values) else None for (name, values), code in factors}

    def drawn_instead(self) -> list[dict[str, Any]]:
        """Each wrong reading of each cell, the commonest first, with its share of the cell's samples."""
        return [
            {"asked": self.split.space.cell_at(cell), "read": self._values(codes), "share": count / total}
            for cell, total in sorted(self.judged.items())
            for codes, count in self.wrong[cell].most_common()
        ]

    def save_sheet(self, path: Path) -> None:
        """A row for each cell: images that passed, and images that failed above what the judge read."""
        require_picture(path)
        space = self.split.space
        cells = [cell for cell in self.examples if self.judged[cell]]
        pitch_x, pitch_y = SIDE + GAP, SIDE + LINE * len(space.names) + 2 * GAP

        def column(passed: bool, place: int) -> int:
            """The left edge of an image. The cell's name takes two columns."""
            return int((2 + place + (0 if passed else EXAMPLES + 0.25)) * pitch_x)

        sheet = Image.new("RGB", (column(False, EXAMPLES), 2 * LINE + len(cells) * pitch_y), "#eeeeee")
        texts = [((column(True, 0), GAP), "Passed", "black")]
        texts.append(((column(False, 0), GAP), "Failed, and what the judge read", "black"))
        for row, cell in enumerate(cells):
            top, asked, level = 2 * LINE + row * pitch_y, space.cell_at(cell), self.split.levels.flat[cell]
            passes = f"{self.judged[cell] - self.wrong[cell].total()} of {self.judged[cell]} passed"
            lines = [*asked.values(), f"held out, level {level}" if level else "seen", passes]
            texts.append(((2 * GAP, top), "\n".join(lines), HELD_OUT if level else "black"))
            for passed, examples in self.examples[cell].items():
                for place, (image, codes) in enumerate(examples):
                    sheet.paste(image, (column(passed, place), top))
                    read = "\n".join(what_differs(asked, self._values(codes)))
                    texts.append(((column(passed, place), top + SIDE + 1), read, "black"))

        labels, font = legible([text for _, text, _ in texts], LINE - 3)
        for (corner, _, color), label in zip(texts, labels, strict=True):
            ImageDraw.Draw(sheet).multiline_text(corner, label, color, font, spacing=3)
        with atomic(path) as scratch:
            sheet.save(scratch)
