"""Labelled folders, which hold images and their labels: reading and writing them."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from vislab.datasets.images import open_image, read_image, require_resize, require_size, to_frames, to_rgb
from vislab.datasets.labelled.layouts import find_layout, is_table, named_parts, set_partition, survey
from vislab.datasets.labelled.metadata import factors_conflict, read_metadata
from vislab.datasets.labelled.part_column import AUTO, NONE, TRAIN
from vislab.datasets.labelled.shards import ParquetSheet, ShardSheet
from vislab.datasets.labelled.sheets import FILE_COLUMN, CsvSheet, FindImage, JsonSheet, Sheet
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
        if conflict := factors_conflict(factors, space):
            raise VislabError(f"{conflict} A split sets the factors, so leave out --columns.")
        self.checks_labels = check_labels
        row_parts = self._read_labels(factors, space, part_column)
        if row_parts[0] is not None or part_column != NONE:
            self.caveats += set_partition(self.root, self.table, row_parts, ignore_parts)
        require_known("factor in motion", self.motion, self.table.space.names)
        embedded = self._embedded_digests()
        require(frames == 1 or not embedded, f"{self.root}: clips cannot be read from inside parquet shards.")
        names = track(self.table.ids, "Checking images")
        digests = [embedded.get(name) or file_digest(self.root / name) for name in names]
        self.content = fingerprint(image_size, digests, *[frames] * (frames > 1))
        if frames == 1 and self.resize != "crop" and not self._all_square():
            self.content = fingerprint(self.content, self.resize)
        self.is_mask = self._is_mask()
        if self.is_mask:
            self.content = fingerprint(self.content, "mask")
        exact = [
            (factor, name, values.tolist())
            for factor, columns in self.table.exact.items()
            for name, values in columns.items()
        ]
        factor_list = list(self.table.space.factors.items())
        labels = [self.table.ids, factor_list, self.table.cells.tolist(), exact]
        if self.table.partition is not None:
            labels.append(self.table.partition.tolist())
        self.fingerprint = fingerprint(self.content, *labels, *["photographs"] * photographs, *self.motion)

    def _read_labels(
        self, factors: Sequence[str] | None, space: FactorSpace | None, part_column: str
    ) -> list[int | None]:
        """Return each row's part. A `metadata.csv` in the root is read alone."""
        finder = Finder(self.root)
        csv_name = finder.find([METADATA])
        layout = {Path(csv_name): None} if csv_name else find_layout(self.root)
        if csv_name and (unread := [path for path in survey(self.root) if path not in layout]):
            note(f"{self.root} has a {METADATA}, so these are not read: {listing(unread, 3)}.")
        sheets = [_open_sheet(finder, path, part) for path, part in layout.items()]
        self.table, counts, in_column = read_metadata(sheets, factors, space, part_column, self.checks_labels)
        self.listed_in = listing(layout, 1)
        self.shards = [sheet.shard for sheet in sheets if isinstance(sheet, ShardSheet)]
        self.caveats: list[str] = [sheet.encoding_warning for sheet in sheets if sheet.encoding_warning]
        by_file = [part for part, count in zip(layout.values(), counts, strict=True) for _ in range(count)]
        if in_column:  # a row trains only if its file and its column both let it
            return [max(part, of_file or TRAIN) for part, of_file in zip(in_column, by_file, strict=True)]
        if by_file[0] is None and part_column.lower() == AUTO:
            return _parts_by_folder(self.root, self.table.ids) or by_file
        return by_file

    def _is_mask(self) -> bool:
        """Whether every pixel is 0 or 1 of 255, as masks are saved. The answer is cached by the content."""

        def kind() -> str:
            brightest = 0
            for row, file in self.files("Checking brightness"):
                with open_image(file, str(self.root / self.table.ids[row])) as image:
                    brightest = max(brightest, int(np.asarray(to_rgb(image)).max()))
                if brightest > 1:
                    break
            return "mask" if brightest == 1 else "picture"

        return self.frames == 1 and remembered([], ("mask", self.content), kind) == "mask"

    def _embedded_digests(self) -> dict[str, str]:
        return {name: digest for shard in self.shards for name, digest in shard.digests.items()}

    def _all_square(self) -> bool:
        """Whether `resize` makes no difference. The answer is cached by the files' content."""

        def shapes() -> str:
            for row, file in self.files("Checking sizes"):
                with open_image(file, str(self.root / self.table.ids[row])) as image:
                    if image.width != image.height:
                        return "other"
            return "square"

        return remembered([], ("shapes", self.content), shapes) == "square"

    def files(self, label: str) -> Iterator[tuple[int, Path | io.BytesIO]]:
        """Each row and its file, in any order, with a progress bar. Shards are streamed."""
        rows = {name: row for row, name in enumerate(self.table.ids)}
        embedded = self._embedded_digests()
        loose = ((name, self.root / name) for name in rows if name not in embedded)
        stored = ((name, io.BytesIO(content)) for shard in self.shards for name, content in shard.images())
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


def _parts_by_folder(root: Path, ids: Sequence[str]) -> list[int | None] | None:
    """If the images lie below folders that are named for several parts, as `train` and `test_images` are."""
    folders = [item.rpartition("/")[0] for item in ids]
    named = {folder: named_parts(folder.split("/")) for folder in set(folders)}
    if len({max(parts) for parts in named.values() if parts}) < 2:
        return None
    unclear = [item for item, folder in zip(ids, folders, strict=True) if not named[folder]]
    require(
        not unclear,
        f"{root} has folders for training and for testing, but {listing(unclear, 3)} lies in neither. "
        "Move it or, if the folders say nothing of the parts, set the dataset option part_column=none.",
    )
    return [max(named[folder]) for folder in folders]


def _open_sheet(finder: "Finder", path: Path, part: int | None) -> Sheet:
    """A table names files from its own folder, and a shard from the root."""
    if not is_table(path):
        return ShardSheet(finder.root / path, finder.image, path.as_posix(), part)
    kinds: dict[str, Callable[[Path, FindImage], Sheet]] = {
        ".csv": CsvSheet,
        ".jsonl": JsonSheet,
        ".parquet": ParquetSheet,
    }
    return kinds[path.suffix.lower()](finder.root / path, partial(finder.image, folder=path.parent.parts))


class Finder:
    """Finds files below a root by names that were typed on another system."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.entries = cache(self._entries)

    def _entries(self, folder: Path) -> dict[str, list[str]]:
        entries: dict[str, list[str]] = {}
        for path in folder.iterdir() if folder.is_dir() else ():
            entries.setdefault(_fold(path.name), []).append(path.name)
        return entries

    def find(self, parts: Sequence[str]) -> str | None:
        """The file's true relative name. Letter case may differ, where that leaves one candidate."""
        path = self.root
        for part in parts:
            names = self.entries(path).get(_fold(part), [])
            if part not in names and len(names) != 1:
                return None
            path /= part if part in names else names[0]
        return path.relative_to(self.root).as_posix() if path.is_file() else None

    def image(self, name: str, folder: Sequence[str] = ()) -> str:
        """The file that a row names, from `folder`. Of an absolute path, the longest tail there counts."""
        parts = [part for part in re.split(r"[\\/]", name) if part not in ("", ".")]
        starts = range(len(parts)) if re.match(r"[\\/]|[A-Za-z]:[\\/]", name) else [0]
        for start in starts:
            if true_name := self.find([*folder, *parts[start:]]):
                return true_name
        raise VislabError(
            f"the image {name} is not in {self.root.joinpath(*folder)}. Add it or remove the row."
        )


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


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
