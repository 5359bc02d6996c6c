"""A table of labelled images in a text file, as rows of text. `metadata.py` gives the text its meaning."""

import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from vislab.errors import VislabError, listing, require, unknown
from vislab.io.csv_files import FORMULA, LINE, CsvFile
from vislab.io.files import require_data
from vislab.io.json_files import unique_keys
from vislab.io.text_files import decode_file

FILE_COLUMN = "file_name"
INVISIBLE = re.compile("[\ufeff\u200b\0]")
INDEX = re.compile(r"unnamed: \d+")  # of a data frame

FindImage = Callable[[str], str]
"""Gives the true name of the file that a row names, or raises a VislabError."""
Records = Iterator[tuple[int, list[str]]]
"""Each row's line or number, and some of its fields. A missing value is empty."""


def clean(text: str) -> str:
    text = INVISIBLE.sub("", text).strip()
    return text[1:] if text.startswith("'") and FORMULA.match(text, 1) else text


def heading(text: str) -> str:
    name = clean(text).lower()
    return FILE_COLUMN if re.fullmatch(r"file[ _-]?name", name) else name


def _names_files(name: str) -> bool:
    return name == FILE_COLUMN or name.endswith(f"_{FILE_COLUMN}")


class Sheet(ABC):
    """A table with a row for each image. Its columns' names are in lower case, and one is `file_name`."""

    unit = "line"
    encoding_warning: str | None = None
    nested: Collection[str] = ()
    """The columns of lists, records or bytes."""
    class_names: Mapping[str, Mapping[str, str]] = MappingProxyType({})
    """For the columns that the file itself declares to be classes, the name of each number."""

    def __init__(self, path: Path, find_image: FindImage, columns: Sequence[str]) -> None:
        self.path, self.find_image = path, find_image
        self.header = [heading(column) for column in columns]
        for name, count in Counter(filter(None, self.header)).items():
            require(count == 1, f"{path} has {count} columns named {name!r}. Keep one.")
        self.positions = {
            name: position for position, name in enumerate(self.header) if name and not INDEX.fullmatch(name)
        }
        self.positions[FILE_COLUMN] = self.positions.pop(self.image_column())

    def image_column(self) -> str:
        if FILE_COLUMN in self.header:
            return FILE_COLUMN
        names = list(filter(_names_files, self.header))
        require(names, f"{self.path} has no column {FILE_COLUMN}. Add one, and one per factor.")
        require(
            len(names) == 1,
            f"{self.path} names several files in a row: {listing(names)}. Rename one to {FILE_COLUMN}.",
        )
        return names[0]

    @abstractmethod
    def records(self, positions: Sequence[int]) -> Records:
        """The fields at these positions of the header, cleaned."""

    def rows(self, names: Sequence[str]) -> Records:
        """The fields in these columns."""
        for name in map(str.lower, names):
            if name not in self.positions:
                raise VislabError(f"{self.path}: {unknown('column', name, self.positions)}")
            require(
                name not in self.nested,
                f"{self.path}: the column {name!r} holds lists, records or bytes. It needs one value a row.",
            )
        return self.records([self.positions[name.lower()] for name in names])

    def image(self, name: str, line: int) -> tuple[str, Hashable]:
        """The id of a row's image, and a key that two rows share if they list the same file."""
        true_name = self.find_image(name)
        return true_name, true_name


class Place(NamedTuple):
    """Where a row stands."""

    sheet: Sheet
    line: int

    def error(self, problem: object) -> VislabError:
        return VislabError(f"{self.sheet.path}, {self.sheet.unit} {self.line}: {problem}")

    def seen_from(self, other: "Place") -> str:
        in_file = "" if self.sheet is other.sheet else f" of {self.sheet.path}"
        return f"{self.sheet.unit} {self.line}{in_file}"


class CsvSheet(Sheet):
    """`metadata.csv` as people and spreadsheets save it."""

    def __init__(self, path: Path, find_image: FindImage) -> None:
        self.file = CsvFile(path, lambda fields: any(_names_files(heading(field)) for field in fields))
        self.encoding_warning = self.file.encoding_warning
        _, fields = next(iter(self.file), (0, ()))
        require(fields, f"{path} has no header row with a column {FILE_COLUMN}. Add one, and one per factor.")
        super().__init__(path, find_image, fields)

    def records(self, positions: Sequence[int]) -> Records:
        width = len(self.header)
        for line, raw_fields in self.file:
            fields = [clean(field) for field in raw_fields] + [""] * (width - len(raw_fields))
            if not any(fields) or self._is_header(fields):  # files that were joined repeat it
                continue
            if any(fields[width:]):
                raise self.file.error(line, "more fields than the header names.")
            yield line, [fields[position] for position in positions]

    def _is_header(self, fields: list[str]) -> bool:
        return all(heading(field) == name for field, name in zip(fields, self.header, strict=False))


class JsonSheet(Sheet):
    """`metadata.jsonl`. Its columns are all keys that some line has, and numbers keep their spelling."""

    DECODER = json.JSONDecoder(
        object_pairs_hook=unique_keys, parse_int=str, parse_float=str, parse_constant=str
    )

    def __init__(self, path: Path, find_image: FindImage) -> None:
        require_data(path)
        self.path = path
        self.text, self.encoding_warning = decode_file(path)
        is_nested: dict[str, bool] = {}
        for _, record in self._objects():
            for key, value in record.items():
                is_nested[key] = is_nested.get(key) or isinstance(value, list | dict)
        require(is_nested, f"{path} lists no images.")
        self.keys = list(is_nested)
        self.nested = {heading(key) for key in self.keys if is_nested[key]}
        super().__init__(path, find_image, self.keys)
        if self.header[self.positions[FILE_COLUMN]] in self.nested:
            self.nested.add(FILE_COLUMN)

    def _objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for line, match in enumerate(LINE.finditer(self.text), 1):
            if not (text := clean(match[1])):
                continue
            try:
                record = self.DECODER.decode(text)
                require(isinstance(record, dict), "it is no object")
            except (ValueError, RecursionError) as error:
                problem = getattr(error, "msg", error)
                raise Place(self, line).error(
                    f"not readable as JSON Lines ({problem}). Write one whole object on each line."
                ) from None
            yield line, record

    def records(self, positions: Sequence[int]) -> Records:
        keys = [self.keys[position] for position in positions]
        for line, record in self._objects():
            values = map(record.get, keys)
            yield line, ["" if value is None else clean(str(value)) for value in values]
