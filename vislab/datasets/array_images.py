"""Images that are rows of one large array, copied into the cache a slab at a time."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vislab.datasets.images import square
from vislab.datasets.source import Rows, Stored, Table
from vislab.errors import listing, require
from vislab.io.array_files import ArrayFile
from vislab.io.cache import remembered
from vislab.io.digests import file_digest, fingerprint
from vislab.progress import update
from vislab.splits import FactorSpace, load_split
from vislab.splits.builtin.grid import Grid


class ArrayImages(Stored):
    """The `rows` of the array `key`, labelled by `table`. A subclass first sets the sizes."""

    all_square: bool = True
    is_mask: bool = False
    """Whether 1 is white, though the array holds whole numbers."""

    def __init__(self, file: ArrayFile, key: str, table: Table, rows: Rows) -> None:
        require(len(rows), f"{file.path} has no image of any cell of {table.space}.")
        self.file, self.key, self.table, self.rows = file, key, table, rows
        self.identify(remembered([file.path], "sha256", lambda: file_digest(file.path)))

    def identify(self, digest: str) -> None:
        """Set `content` and `fingerprint`, from the digest of the file."""
        key, table, rows = self.key, self.table, self.rows
        layout = (self.stored_size, self.stored_channels)
        self.content = fingerprint(type(self).__name__, digest, key, layout, rows.tolist())
        if self.resize != "crop" and not self.all_square:
            self.content = fingerprint(self.content, self.resize)
        if self.is_mask:
            self.content = fingerprint(self.content, "mask")
        exact = table.exact_values(np.arange(len(rows)))
        exact_digest = hashlib.sha256(exact.tobytes()).hexdigest()
        labels = (table.digest, table.exact_names, exact_digest)
        self.fingerprint = fingerprint(self.content, self.image_size, labels, self.photographs)

    def to_pixels(self, images: NDArray[Any]) -> NDArray[np.uint8]:
        """Rows of the array as they are stored in the cache."""
        return images

    def decode(self, pixels: NDArray[np.uint8]) -> None:
        label = f"Converting {self.file.path.name}"
        count = self.file.header(self.key).shape[0]
        start = 0
        try:
            for slab in self.file.slabs(self.key):
                update(label, start, count)
                first, last = np.searchsorted(self.rows, [start, start + len(slab)])
                if first < last:
                    _mapped_again(pixels)[first:last] = self.to_pixels(slab[self.rows[first:last] - start])
                start += len(slab)
        finally:
            update(label, count, count)


def _mapped_again(pixels: Any) -> NDArray[np.uint8]:
    """Pages count as a process's memory while they are mapped, so each slab gets a mapping of its own."""
    return np.load(pixels.filename, mmap_mode="r+")


def resized(images: NDArray[np.uint8], size: int, resize: str) -> NDArray[np.uint8]:
    """From (n, height, width, 3 or 4) to (n, size, size, 3), as image files are read."""
    if images.shape[1:] == (size, size, 3):
        return images
    return np.stack([square(Image.fromarray(image), size, resize) for image in images])


def square_bytes(file: ArrayFile, key: str, dataset: str, *channels: int) -> tuple[int, int]:
    """Return the number and the side of the images in an array, which must be square and of bytes."""
    images = file.header(key)
    count, side, *_ = (*images.shape, 0, 0)
    kinds = ["u1"] if channels else ["u1", "?"]
    require(
        side and images.shape == (count, side, side, *channels) and images.dtype in kinds,
        f"{file.path} is not {dataset}: `{key}` must be bytes of shape "
        f"({listing(['n', 64, 64, *channels])}), but is {images}.",
    )
    return count, side


def chosen_space(
    grid: Grid, default_split: str, factors: Sequence[str] | None, space: FactorSpace | None
) -> FactorSpace:
    """The split's space, or else all classes of the named columns, or else the default split's space."""
    if space is not None:
        return space
    return grid.space(*map(str.lower, factors)) if factors else load_split(default_split).space
