"""A user's labels as one `pyarrow.Table` of text, which remembers the file and line of each row."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vislab.errors import VislabError, listing, require, unknown
from vislab.io.csv_files import FORMULA

T = TypeVar("T")
TEXT = pa.large_string()
INVISIBLE = re.compile("[\ufeff\u200b\0]")
INDEX = re.compile(r"unnamed: \d+")  # of a data frame


def clean(text: str) -> str:
    """Drop outer spaces, invisible characters, and the apostrophe that guards a formula."""
    text = INVISIBLE.sub("", text).strip()
    return text[1:] if text.startswith("'") and FORMULA.match(text, 1) else text


def named_positions(path: Path, names: Sequence[str]) -> dict[str, int]:
    """Return the position of each column by its name. Unnamed columns are left out."""
    for name, count in Counter(filter(None, names)).items():
        require(count == 1, f"{path} has {count} columns named {name!r}. Keep one.")
    return {name: position for position, name in enumerate(names) if name and not INDEX.fullmatch(name)}


def text_array(texts: Iterable[str]) -> pa.Array:
    return pa.array([text.encode(errors="replace") for text in texts], TEXT)  # JSON may hold half an emoji


def distinct(texts: pa.ChunkedArray) -> tuple[list[str], NDArray[np.int32]]:
    """Return the distinct texts in the order of their first rows, and each row's position among them."""
    encoded = texts.fill_null("").combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


@dataclass
class Block:
    """Consecutive rows of one file, as the reader of its format gives them."""

    path: Path
    table: pa.Table
    """Cleaned text, under names in lower case. A missing value is empty or null."""
    image_column: str | None = None
    lines: NDArray[np.int64] | None = None
    """The line of each row in a text file. Other files count their rows from 0."""
    nested: Collection[str] = ()
    """The columns of lists, records or bytes, whose content is left out."""
    faults: Mapping[str, str] = field(default_factory=dict)
    """For each column that could not be read whole, the error to give if it is used."""
    class_names: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For each column that the file itself declares to hold classes, their names."""
    unrounded: Mapping[str, pa.ChunkedArray] = field(default_factory=dict)
    """All digits of the columns that `table` holds rounded, as names of classes."""
    caveat: str | None = None

    def require_column(self, name: str) -> None:
        if name not in self.table.column_names:
            raise VislabError(f"{self.path}: {unknown('column', name, self.table.column_names)}")
        require(
            name not in self.nested,
            f"{self.path}: the column {name!r} holds lists, records or bytes. "
            "It needs one number or text a row.",
        )
        if name in self.faults:
            raise VislabError(self.faults[name])


class LabelTable:
    """The rows of all of a dataset's files, without the column of images."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        for block in blocks:
            require(len(block.table), f"{block.path} lists no images.")
        tables = [block.table.drop_columns(block.image_column or []) for block in blocks]
        self.table = pa.concat_tables(tables, promote_options="default")
        self.blocks = blocks
        self.starts = np.cumsum([0, *map(len, tables)]).tolist()
        self.title = listing(dict.fromkeys(block.path for block in blocks), 1)
        self.in_every_file = [
            name for name in self.table.column_names if all(name in table.column_names for table in tables)
        ]
        self.nested = {name for block in blocks for name in block.nested}
        self.declared = {name for block in blocks for name in block.class_names}

    def column(self, name: str, *, unrounded: bool = False) -> "Column":
        """Return a column that is needed in every row, and so in every file."""
        key = name.lower()
        for block in self.blocks:
            require(key != block.image_column, f"{block.path}: {name} holds the images, and is no factor.")
            block.require_column(key)
            require(  # or one file's `0` and another's `cube` would be two classes
                key in block.class_names or key not in self.declared,
                f"{block.path} does not name the classes of {name!r}, and other files do. Write all alike.",
            )
        class_names = {text for block in self.blocks for text in block.class_names.get(key, ())}
        texts = self.blocks[0].unrounded.get(key, self.table[key]) if unrounded else self.table[key]
        return Column(self, name, *distinct(texts), class_names)

    def error(self, row: int, problem: object) -> VislabError:
        path, place = self._locate(row)
        return VislabError(f"{path}, {place}: {problem}")

    def place(self, row: int, seen_from: int) -> str:
        """Say where a row stands, such as `line 3`, in a message about another row."""
        path, place = self._locate(row)
        return place if path == self._locate(seen_from)[0] else f"{place} of {path}"

    def _locate(self, row: int) -> tuple[Path, str]:
        index = bisect_right(self.starts, row) - 1
        block, offset = self.blocks[index], row - self.starts[index]
        return block.path, f"row {offset}" if block.lines is None else f"line {block.lines[offset]}"


@dataclass
class Column:
    """One column of a `LabelTable`. Rules are applied once to each of its distinct `spellings`."""

    labels: LabelTable
    name: str
    spellings: list[str]
    positions: NDArray[np.int32]
    """Each row's position among the spellings."""
    class_names: set[str]
    """The classes that the files declare, if any."""

    def first_row(self, spelling: str) -> int:
        return int(np.argmax(self.positions == self.spellings.index(spelling)))

    def parse(self, rule: Callable[[str], T]) -> list[T]:
        """Apply a rule to each spelling. What it refuses is reported with the first row that has it."""
        values = []
        for text in self.spellings:
            try:
                require(text, f"{self.name} is empty. Fill it in or remove the row.")
                values.append(rule(text))
            except VislabError as error:
                raise self.labels.error(self.first_row(text), error) from None
        return values
