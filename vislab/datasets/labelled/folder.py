"""Labelled folders, which hold images and their labels: reading and writing them."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from vislab.datasets.images import open_image, read_image, require_resize, require_size, to_frames, to_rgb
from vislab.datasets.labelled.captions import read_captions
from vislab.datasets.labelled.image_files import Finder, find_images, shard_images
from vislab.datasets.labelled.label_table import LabelTable
from vislab.datasets.labelled.layouts import find_layout, is_table, survey
from vislab.datasets.labelled.parts import AUTO, NONE, parts_by_folder, set_partition
from vislab.datasets.labelled.rules import Rules
from vislab.datasets.labelled.table_files import BLOCK_ROWS, FILE_COLUMN, read_blocks
from vislab.datasets.source import Stored, Table
from vislab.datasets.video.clips import MAX_FRAMES
from vislab.datasets.video.files import read_clip, write_clip
from vislab.errors import VislabError, listing, require, require_known
from vislab.io.cache import remembered
from vislab.io.csv_files import guard
from vislab.io.digests import file_digest, fingerprint
from vislab.io.files import PathLike, exclusive, require_empty, write_text
from vislab.progress import note, track
from vislab.splits import FactorSpace

METADATA = "metadata.csv"


class Folder(Stored):
    """A user's own images.

    Args:
        root: The folder that holds `metadata.csv`, or a dataset in one of Hugging Face's layouts.
        image_size: Images are resized to this side.
        factors: The columns that are factors. By default all but files, exact values, captions and the like.
        space: The factors and values to expect. By default those that the file has.
        photographs: Judge the images by a pretrained encoder.
        frames: Above 1, the files are clips of that length.
        motion: The factors that show only across a clip's frames.
        ignore_parts: Pool the dataset's own parts, and keep a fifth of each cell for testing.
        resize: How an image that is not square becomes so: `pad`, `stretch` or `crop`.
            By default images are padded. Clips are always stretched.
        part_column: The column that says which images are for training and for testing. `auto` finds one by
            its name or its values, or else goes by the images' folders. `none` does neither.
        check_labels: Refuse values that look like a misspelling of another, or like a missing value.
    """

    def __init__(
        self,
        root: PathLike,
        image_size: int = 32,
        factors: Sequence[str] | None = None,
        space: FactorSpace | None = None,
        photographs: bool = False,
        frames: int = 1,
        motion: Sequence[str] | None = None,
        *,
        ignore_parts: bool = False,
        resize: str | None = None,
        part_column: str = AUTO,
        check_labels: bool = True,
    ) -> None:
        require_size("folder", image_size)
        require(1 <= frames <= MAX_FRAMES, f"folder: frames must be 1 to {MAX_FRAMES}, but is {frames}.")
        require(
            frames == 1 or not photographs, "folder: clips have a judge of their own, so drop photographs."
        )
        require(frames > 1 or not motion, "folder: motion needs clips. Set frames too.")
        default_resize = "pad" if frames == 1 else "stretch"
        self.resize = default_resize if resize is None else resize
        require_resize("folder", self.resize)
        require(frames == 1 or self.resize == "stretch", "folder: clips are stretched, so drop resize.")
        self.frames, self.photographs = frames, photographs
        self.motion = sorted(name.lower() for name in motion or ())
        self.root = Path(root).expanduser()
        self.image_size = self.stored_size = image_size
        require(self.root.is_dir(), f"{self.root} is not a folder. Name the one that holds {METADATA}.")
        self.checks_labels = check_labels
        self.captions_by_column: dict[str, list[str] | None] = {NONE: None}
        self._read_labels(Rules(factors, space, part_column, check_labels), ignore_parts)
        require_known("factor in motion", self.motion, self.table.space.names)
        require(
            frames == 1 or not any(self.stored_digests.values()),
            f"{self.root}: clips cannot be read from inside parquet shards.",
        )
        self._fingerprint()

    def _read_labels(self, rules: Rules, ignore_parts: bool) -> None:
        """A `metadata.csv` in the root is read alone."""
        finder = Finder(self.root)
        csv_name = finder.find([METADATA])
        layout = {Path(csv_name): None} if csv_name else find_layout(self.root)
        if csv_name and (unread := [path for path in survey(self.root) if path not in layout]):
            note(f"{self.root} has a {METADATA}, so these are not read: {listing(unread, 3)}.")
        self.listed_in, self.label_files = listing(layout, 1), list(layout)
        self.shards = [path for path in layout if not is_table(path)]

        paths = track(list(layout), "Reading labels")
        blocks = (block for path in paths for block in read_blocks(self.root / path, not is_table(path)))
        first = next(blocks)
        if len(first.table) == BLOCK_ROWS:  # the rest may be huge, so name an early fault at once
            start = LabelTable([first])
            rules.check_start(start)
            find_images(finder, start, layout)
        labels = LabelTable([first, *blocks])
        self.table, parts = rules.read(labels)
        self.stored_digests = find_images(finder, labels, layout)
        self.table.ids = list(self.stored_digests)
        self.caveats: list[str] = list(dict.fromkeys(block.caveat for block in labels.blocks if block.caveat))

        block_parts = [layout[block.path.relative_to(self.root)] for block in labels.blocks]
        if None not in block_parts:  # a row trains only if its file and its column both let it
            by_file = np.array(block_parts).repeat(np.diff(labels.starts))
            parts = by_file if parts is None else np.maximum(parts, by_file)
        elif parts is None and rules.part_column == AUTO:
            parts = parts_by_folder(self.root, self.table.ids)
        if parts is not None or rules.part_column != NONE:
            self.caveats += set_partition(self.root, self.table, parts, ignore_parts)

    def captions(self, column: str) -> list[str] | None:
        """They are read on demand, so a run without captions neither checks them nor depends on them."""
        if column not in self.captions_by_column:
            blocks = (read_blocks(self.root / path, not is_table(path)) for path in self.label_files)
            files = [self.root / name for name in self.table.ids]
            self.captions_by_column[column] = read_captions(LabelTable([*chain(*blocks)]), files, column)
        return self.captions_by_column[column]

    def _fingerprint(self) -> None:
        """An option enters only where it changes the images. What the pixels say of that is cached."""
        table, frames = self.table, self.frames
        ids = track(table.ids, "Checking images")
        digests = [self.stored_digests[name] or file_digest(self.root / name) for name in ids]
        self.content = fingerprint(self.image_size, digests, *[frames] * (frames > 1))
        resize_may_matter = frames == 1 and self.resize != "crop"
        if resize_may_matter and not remembered([], ("square", self.content), self._all_square):
            self.content = fingerprint(self.content, self.resize)
        self.is_mask = frames == 1 and remembered([], ("mask", self.content), self._only_zeros_and_ones)
        if self.is_mask:
            self.content = fingerprint(self.content, "mask")
        exact = [
            (factor, name, values.tolist())
            for factor, columns in table.exact.items()
            for name, values in columns.items()
        ]
        labels = [table.ids, list(table.space.factors.items()), table.cells.tolist(), exact]
        if table.partition is not None:
            labels.append(table.partition.tolist())
        self.fingerprint = fingerprint(
            self.content, *labels, *["photographs"] * self.photographs, *self.motion
        )

    def _all_square(self) -> bool:
        return all(self._measure("Checking sizes", lambda image: image.width == image.height))

    def _only_zeros_and_ones(self) -> bool:
        """Whether the brightest pixel is 1 of 255, as masks are saved."""
        brightest = 0
        for value in self._measure("Checking brightness", lambda image: int(np.asarray(to_rgb(image)).max())):
            brightest = max(brightest, value)
            if brightest > 1:
                break
        return brightest == 1

    def _measure(self, label: str, measure: Callable[[Image.Image], int]) -> Iterator[int]:
        for row, file in self.files(label):
            with open_image(file, str(self.root / self.table.ids[row])) as image:
                yield measure(image)

    def files(self, label: str) -> Iterator[tuple[int, Path | io.BytesIO]]:
        """Each row and its file, in any order, with a progress bar. Shards are streamed."""
        rows = {name: row for row, name in enumerate(self.table.ids)}
        loose = ((name, self.root / name) for name in rows if not self.stored_digests[name])
        stored = (
            (name, io.BytesIO(content))
            for shard in self.shards
            for name, content in shard_images(self.root, shard)
        )
        files: Iterator[tuple[str, Path | io.BytesIO]] = chain(loose, stored)
        for _, (name, file) in zip(track(self.table.ids, label), files, strict=True):
            yield rows[name], file

    def decode(self, pixels: NDArray[np.uint8]) -> None:
        for row, file in self.files("Reading images"):
            if isinstance(file, Path) and self.frames > 1:
                pixels[row] = read_clip(file, self.image_size, self.frames)
            else:
                name = str(self.root / self.table.ids[row])
                pixels[row] = read_image(file, self.image_size, name, self.resize, self.is_mask)


def write_folder(out: Path, table: Table, images: Iterable[Tensor], kind: str = "png") -> None:
    """Write an image or clip for each row of `table`, named by its position, and last `metadata.csv`."""
    require_empty(out)
    if FILE_COLUMN in table.space.names:
        raise VislabError(f"A factor named {FILE_COLUMN} cannot be written to {METADATA}. Rename it.")
    exact = {
        f"{factor}.{name}": values
        for factor, columns in table.exact.items()
        for name, values in columns.items()
    }
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(guard, [FILE_COLUMN, *table.space.names, *exact]))
    with exclusive(out):
        require_empty(out)  # another command may have come between
        try:
            for row, image in zip(track(range(len(table.ids)), "Writing images"), images, strict=True):
                write_clip(out / f"{row:06d}.{kind}", to_frames(image), kind)
                values = map(guard, table.space.cell(table.labels[row]).values())
                writer.writerow([f"{row:06d}.{kind}", *values, *(column[row] for column in exact.values())])
        except BaseException:  # leftover images would make a second try refuse the folder
            for row in range(len(table.ids)):
                (out / f"{row:06d}.{kind}").unlink(missing_ok=True)
            raise
        write_text(out / METADATA, text.getvalue())
    (out / ".lock").unlink(missing_ok=True)  # other tools read this folder, and `require_empty` now guards it
