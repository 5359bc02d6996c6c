"""The image that each row of a folder's labels stands for: a file below the root, or bytes in a shard."""

import hashlib
import re
import unicodedata
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from vislab.datasets.labelled.label_table import Block, LabelTable, clean
from vislab.datasets.labelled.layouts import is_table
from vislab.errors import VislabError, require
from vislab.io.parquet_files import image_column, stored_images
from vislab.progress import track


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


def find_images(finder: Finder, labels: LabelTable, layout: Mapping[Path, int | None]) -> dict[str, str]:
    """Return each row's id, in order, with the digest of an image in a shard, and "" for a file."""
    digests: dict[str, str] = {}
    first_rows: dict[Hashable, int] = {}
    for block in track(labels.blocks, "Finding images"):
        path = block.path.relative_to(finder.root)
        folder = path.parent.parts if is_table(path) else ()  # a shard names files from the root
        for row_in_block, (name, content) in enumerate(_listed_images(block)):
            row = len(digests)
            try:
                require(name or content, f"{block.image_column} is empty. Fill it in or remove the row.")
                image_id = f"{path.as_posix()}#{row_in_block}" if content else finder.image(name, folder)
            except VislabError as error:
                raise labels.error(row, error) from None
            digest = hashlib.sha256(content).hexdigest() if content else ""
            # Hugging Face drops the folders from a stored name, so a name alone does not tell files apart.
            key = (layout[path], name, digest) if name and content else image_id
            if (first := first_rows.setdefault(key, row)) != row:
                raise labels.error(row, f"{name} is also on {labels.place(first, row)}. Keep one row.")
            digests[image_id] = digest
    return digests


def _listed_images(block: Block) -> Iterator[tuple[str, bytes]]:
    """Yield each row's file name and, in a shard, its content. A row may lack either."""
    if is_table(block.path):
        block.require_column(str(block.image_column))
        return ((name, b"") for name in block.table[block.image_column].to_pylist())
    return ((clean(name), content) for name, content in stored_images(block.path, image_column(block.path)))


def shard_images(root: Path, shard: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the id and the content of each image inside a shard."""
    for row, (_, content) in enumerate(stored_images(root / shard, image_column(root / shard))):
        if content:
            yield f"{shard.as_posix()}#{row}", content
