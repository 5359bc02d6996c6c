"""Shapes3D, from `3dshapes.h5` or any file of its layout."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.images import require_size
from vislab.datasets.source import Stored
from vislab.errors import require
from vislab.io.cache import remembered
from vislab.io.digests import file_digest, fingerprint
from vislab.io.files import PathLike
from vislab.progress import track
from vislab.splits import FactorSpace
from vislab.splits.builtin.shapes3d import find_file, open_file, read_table

URL = "https://storage.googleapis.com/3d-shapes/3dshapes.h5"
SHA256 = "0a0f6ed98baff276a50f3a081a7434d788da63cb135a98189b2a5b5769be1785"
RENDERED = "The images are scenes rendered by vislab, not the original Shapes3D."
SLAB_ROWS, SLAB_BYTES = 2048, 2**29  # the least and the most that is read at once


class Shapes3D(Stored):
    """One object in a room.

    Args:
        root: The h5 file, or the folder that holds it.
        image_size: Images are resized to this side.
        factors: Any of the six columns. By default object_hue, shape and scale, without capsules.
        space: The factors and values to keep.
    """

    default_split = "shapes3d"

    def __init__(
        self,
        root: PathLike,
        image_size: int = 64,
        factors: Sequence[str] | None = None,
        space: FactorSpace | None = None,
    ) -> None:
        require_size("shapes3d", image_size)
        self.path = find_file(root).resolve()
        self.image_size = image_size
        self.table, self.rows = read_table(self.path, factors, space)
        require(len(self.rows), f"{self.path} has no image of any cell of {self.table.space}.")
        with open_file(self.path) as file:
            self.stored_size = file["images"].shape[1]
            self.caveats = [RENDERED] if "renderer" in file.attrs else []
        digest = remembered([self.path], "sha256", lambda: file_digest(self.path))
        self.content = fingerprint(digest, self.rows.tolist())
        self.fingerprint = fingerprint(self.content, image_size, self.table.digest)

    def decode(self, pixels: NDArray[np.uint8]) -> None:
        with open_file(self.path) as file:
            for rows, *region in track(list(blocks(file["images"])), f"Converting {Path(self.path).name}"):
                first, last = np.searchsorted(self.rows, [rows.start, rows.stop])
                if first < last:
                    block = file["images"][rows, *region]
                    pixels[first:last, *region] = block[self.rows[first:last] - rows.start]


def blocks(images: Any) -> Iterator[tuple[slice, ...]]:
    """Pieces of whole chunks that cover the images. In the original, one image touches 184 MB of chunks."""
    count, *image = images.shape
    step = images.chunks[0] * math.ceil(SLAB_ROWS / images.chunks[0]) if images.chunks else SLAB_ROWS
    for start in range(0, count, step):
        slab = (slice(start, min(start + step, count)), *(slice(0, side) for side in image))
        if images.chunks and step * math.prod(image) > SLAB_BYTES:
            yield from images.iter_chunks(slab)
        else:
            yield slab
