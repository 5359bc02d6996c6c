"""Parquet files, and sets of them that hold images. They are read a few rows at a time."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vislab.errors import VislabError, listing, require
from vislab.io.files import reading

NUMBERED_SHARD = re.compile(r"(?P<prefix>.*-)\d+-of-(?P<count>\d+).*")
BUFFER_BYTES = 2**20  # without a buffer, pyarrow loads a whole row group, which may be the whole file
IMAGES_PER_BATCH = 32


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    with reading(path, "parquet file"), ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
        yield file


def _is_bytes(kind: Any) -> bool:
    return "binary" in str(kind).partition("<")[0]


def holds_one_value(kind: Any) -> bool:
    """Whether an Arrow type is that of a number or a text, and not of lists, records or bytes."""
    return not (kind.num_fields or _is_bytes(kind) or hasattr(kind, "storage_type"))


def image_columns(path: Path) -> list[str]:
    """Return the columns of `{bytes, path}`, and one named `image` if it holds plain bytes."""

    def holds_files(column: Any) -> bool:
        if str(column.type).startswith("struct"):
            return any(member.name == "bytes" and _is_bytes(member.type) for member in column.type)
        return column.name.lower() == "image" and _is_bytes(column.type)

    with open_parquet(path) as file:
        return [column.name for column in file.schema_arrow if holds_files(column)]


def image_column(path: Path) -> str:
    """Return the column that holds a shard's images: `image`, or else the only one that can."""
    names = image_columns(path)
    names = [name for name in names if name.lower() == "image"] or names
    require(names, f"{path} has no column of images. If it lists their files, name it metadata.parquet.")
    require(len(names) == 1, f"{path} has several columns of images: {listing(names)}. Name one `image`.")
    return names[0]


def class_names(path: Path, schema: Any) -> dict[str, list[str]]:
    """Return the names that Hugging Face gives to the classes in columns of whole numbers."""
    integers = [column.name for column in schema if str(column.type).startswith(("int", "uint"))]
    try:
        description = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        features = description.get("info", {}).get("features") or {}
        declared = [column for column in integers if features.get(column, {}).get("_type") == "ClassLabel"]
        names = {column: list(map(str, features[column]["names"])) for column in declared}
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError):
        raise VislabError(f"{path}: the class names in its schema are damaged. Get it again.") from None
    for column, classes in names.items():
        for name, times in Counter(classes).items():
            require(times == 1, f"{path}: {times} classes of {column} are named {name!r}. Rename them.")
    return names


def stored_images(path: Path, column: str) -> Iterator[tuple[str, bytes]]:
    """The name and the content of each row's image file. Either is empty if the row lacks it."""
    with open_parquet(path) as file:
        for batch in file.iter_batches(IMAGES_PER_BATCH, columns=[column], use_threads=False):
            for image in batch[column].to_pylist():
                fields = image if isinstance(image, dict) else {"bytes": image}
                yield fields.get("path") or "", fields.get("bytes") or b""


def require_all_shards(paths: Sequence[Path]) -> None:
    """A name like `train-00000-of-00002.parquet` says how many there must be."""
    for path in paths:
        if numbered := NUMBERED_SHARD.fullmatch(path.name):
            prefix, count = numbered["prefix"], int(numbered["count"])
            have = sum(other.name.startswith(prefix) and other.parent == path.parent for other in paths)
            require(have >= count, f"{path.parent} has {have} of {count} {prefix}* shards. Get the others.")
