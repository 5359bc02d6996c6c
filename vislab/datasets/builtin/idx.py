"""MNIST's IDX files, compressed or not."""

import gzip
import math
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vislab.errors import require
from vislab.io.files import DAMAGE, reading

UNSIGNED_BYTES = 8  # IDX's code for the type of its numbers
MOST_BYTES = 2**30


def read_idx(path: Path, item_shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """The file's items, which must be bytes of this shape."""
    axes = 1 + len(item_shape)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path, "IDX file", (*DAMAGE, struct.error)), opener(path, "rb") as file:
        magic = file.read(4)
        require(magic == bytes([0, 0, UNSIGNED_BYTES, axes]), f"{path} is not an IDX file of its kind.")
        shape = struct.unpack(f">{axes}I", file.read(4 * axes))
        require(shape[1:] == item_shape, f"{path} has items of shape {shape[1:]}, not {item_shape}.")
        size = math.prod(shape)
        require(size <= MOST_BYTES, f"{path} is past the limit of {MOST_BYTES:,} bytes, with {size:,}.")
        content = file.read(size + 1)
    require(len(content) == size, f"{path} does not hold the {shape[0]:,} items that it names. Get it again.")
    return np.frombuffer(content, np.uint8).reshape(shape)
