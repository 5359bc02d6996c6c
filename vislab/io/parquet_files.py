"""Parquet files, and sets of them that hold images. They are read a few rows at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vislab.errors import VislabError, one_line, require
from vislab.io.files import require_data

NUMBERED_SHARD = re.compile(r"(?P<prefix>.*-)\d+-of-(?P<count>\d+).*")
BUFFER_BYTES = 2**20  # without a buffer, pyarrow loads a whole row group, which may be the whole file
IMAGES_PER_BATCH = 32


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except VislabError:
        raise
    except (ValueError, OSError, NotImplementedError) as error:
        raise VislabError(f"{path} is truncated or damaged ({one_line(error)}). Get it again.") from None


def open_parquet(path: Path) -> Any:
    import pyarrow.parquet

    require_data(path)
    with reading(path):
        return pyarrow.parquet.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False)


def batches(path: Path, columns: Sequence[str], size: int) -> Iterator[Any]:
    with reading(path), open_parquet(path) as file:
        yield from file.iter_batches(size, columns=columns, use_threads=False)


def stored_images(path: Path, column: str) -> Iterator[tuple[str, bytes]]:
    """The name and the content of each row's image file. Either is empty if the row lacks it."""
    for batch in batches(path, [column], IMAGES_PER_BATCH):
        with reading(path):
            images = batch[column].to_pylist()
        for image in images:
            fields = image if isinstance(image, dict) else {"bytes": image}
            yield fields.get("path") or "", fields.get("bytes") or b""


def require_all_shards(paths: Sequence[Path]) -> None:
    """A name like `train-00000-of-00002.parquet` says how many there must be."""
    for path in paths:
        if numbered := NUMBERED_SHARD.fullmatch(path.name):
            prefix, count = numbered["prefix"], int(numbered["count"])
            have = sum(other.name.startswith(prefix) and other.parent == path.parent for other in paths)
            require(have >= count, f"{path.parent} has {have} of {count} {prefix}* shards. Get the others.")
