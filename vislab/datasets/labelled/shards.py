"""Parquet tables of labelled images: `metadata.parquet`, and shards, which hold the images too."""

import hashlib
import json
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vislab.datasets.labelled.sheets import FILE_COLUMN, FindImage, Place, Records, Sheet, clean, heading
from vislab.errors import VislabError, listing, require
from vislab.io.parquet_files import batches, open_parquet, reading, stored_images

LABELS_PER_BATCH = 4096
UNLABELLED = "-1"  # Hugging Face's class for a row whose label is kept secret


def _is_bytes(kind: Any) -> bool:
    return "binary" in str(kind).partition("<")[0]


def image_columns(schema: Any) -> list[str]:
    """The columns of `{bytes, path}`, and one named `image` if it holds plain bytes."""
    import pyarrow as pa

    def holds_files(column: Any) -> bool:
        if pa.types.is_struct(column.type):
            return any(member.name == "bytes" and _is_bytes(member.type) for member in column.type)
        return heading(column.name) == "image" and _is_bytes(column.type)

    return [heading(column.name) for column in schema if holds_files(column)]


def _class_names(path: Path, schema: Any) -> dict[str, dict[str, str]]:
    """For each column of whole numbers that Hugging Face describes as classes, the name of each number."""
    import pyarrow as pa

    integers = [column.name for column in schema if pa.types.is_integer(column.type)]
    try:
        description = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        features = description.get("info", {}).get("features") or {}
        names = {
            heading(column): {str(number): str(name) for number, name in enumerate(features[column]["names"])}
            for column in integers
            if features.get(column, {}).get("_type") == "ClassLabel"
        }
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError):
        raise VislabError(
            f"{path}: the names of the classes in its schema are damaged. Get it again."
        ) from None
    for column, by_number in names.items():
        for name, times in Counter(by_number.values()).items():
            require(
                times == 1, f"{path}: {times} classes of {column} are named {name!r}. Give each its own name."
            )
    return names


class ParquetSheet(Sheet):
    """Rows count from 0, as in a data frame."""

    unit = "row"
    class_names: dict[str, dict[str, str]]

    def __init__(self, path: Path, find_image: FindImage) -> None:
        import pyarrow as pa

        with open_parquet(path) as file:
            self.schema = file.schema_arrow
        super().__init__(path, find_image, self.schema.names)
        self.class_names = _class_names(path, self.schema)
        kinds = {name: self.schema.types[position] for name, position in self.positions.items()}
        self.nested: set[str] = {
            name
            for name, kind in kinds.items()
            if pa.types.is_nested(kind) or _is_bytes(kind) or isinstance(kind, pa.BaseExtensionType)
        }

    def records(self, positions: Sequence[int]) -> Records:
        columns = [self.schema.names[position] for position in positions]
        names = [self.header[position] for position in positions]
        for row, texts in enumerate(self._texts(columns)):
            yield row, [self._field(name, text, row) for name, text in zip(names, texts, strict=True)]

    def _texts(self, columns: Sequence[str]) -> Iterator[tuple[str | None, ...]]:
        """Arrow spells a number as briefly as its type allows, so 0.1 stays 0.1 in 32 bits."""
        for batch in batches(self.path, list(dict.fromkeys(columns)), LABELS_PER_BATCH):
            with reading(self.path):
                texts = [batch[column].cast("string").to_pylist() for column in columns]
            yield from zip(*texts, strict=True)

    def _field(self, name: str, text: str | None, row: int) -> str:
        if text is None or name not in self.class_names:
            return clean(text or "")
        if text == UNLABELLED:
            raise Place(self, row).error(
                f"{name} is -1, which marks a missing value. Remove the row, or if this whole part has no "
                "labels, move its files away."
            )
        classes = self.class_names[name]
        if text not in classes:
            raise Place(self, row).error(f"{name} is {text}, but the file names only {len(classes)} classes.")
        return clean(classes[text])


@dataclass
class Shard:
    """The images inside a parquet file. An id is the file's `name` below the root, and the row."""

    path: Path
    name: str
    column: str
    digests: dict[str, str] = field(default_factory=dict)
    """Of each image's content, by id."""

    def image_id(self, row: int) -> str:
        return f"{self.name}#{row}"

    def images(self) -> Iterator[tuple[str, bytes]]:
        for row, (_, content) in enumerate(stored_images(self.path, self.column)):
            if content:
                yield self.image_id(row), content


class ShardSheet(ParquetSheet):
    """Its column of images stands for `file_name`. A row that has a path and no bytes names a file."""

    def __init__(self, path: Path, find_image: FindImage, name: str, part: int | None) -> None:
        super().__init__(path, find_image)
        self.nested.discard(FILE_COLUMN)
        self.shard = Shard(path, name, self.schema.names[self.positions[FILE_COLUMN]])
        self.part = part

    def image_column(self) -> str:
        names = image_columns(self.schema)
        require(
            names,
            f"{self.path} has no column of images, only {listing(self.header)}. "
            f"If it lists image files in a column {FILE_COLUMN}, name it metadata.parquet.",
        )
        require(
            "image" in names or len(names) == 1,
            f"{self.path} has several columns of images: {listing(names)}. Rename one to `image`.",
        )
        return "image" if "image" in names else names[0]

    def records(self, positions: Sequence[int]) -> Records:
        """The images are read only if their column comes first, and their digests are then kept."""
        image_position = self.positions[FILE_COLUMN]
        require(
            image_position not in positions[1:],
            f"{self.path}: {FILE_COLUMN} holds the images, and is no factor.",
        )
        if positions[0] != image_position:
            yield from super().records(positions)
            return
        images = stored_images(self.path, self.shard.column)
        for (row, fields), (name, content) in zip(super().records(positions[1:]), images, strict=True):
            if content:
                self.shard.digests[self.shard.image_id(row)] = hashlib.sha256(content).hexdigest()
                name = name or self.shard.image_id(row)
            yield row, [clean(name), *fields]

    def image(self, name: str, line: int) -> tuple[str, Hashable]:
        """Hugging Face drops the folders from a stored name, so a name alone does not tell files apart."""
        image_id = self.shard.image_id(line)
        if image_id not in self.shard.digests:
            return super().image(name, line)
        return image_id, (self.part, name, self.shard.digests[image_id])
