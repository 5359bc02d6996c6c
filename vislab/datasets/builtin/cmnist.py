"""Colored MNIST: real handwritten digits, each in all of ten colours."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from vislab.datasets.builtin.idx import read_idx
from vislab.datasets.source import Rows, Source, Table
from vislab.errors import require
from vislab.io.digests import fingerprint
from vislab.io.files import PathLike
from vislab.splits.builtin.cmnist import COLORS, SPACE
from vislab.splits.table import PARTS

SIDE, PADDING = 28, 2
MOST_INK = 0.3  # MNIST's digits cover a fifth of their pixels, KMNIST's letters a third, and garments half
NOT_DIGITS = (
    "These images have far more ink than MNIST's digits, as Fashion-MNIST's have. The factor `digit` is "
    "their class number, and each is drawn as a silhouette."
)
TRAIN_PER_TEST = 5  # images, of each digit


class Digits(NamedTuple):
    """Some images of one of MNIST's two parts."""

    ids: list[str]
    pixels: NDArray[np.uint8]
    labels: NDArray[np.uint8]


class ColoredMNIST(Source):
    """Every pixel with any ink gets the full colour, on black, and the image is padded to 32 × 32.

    Args:
        root: The folder that holds MNIST's four IDX files, or torchvision's folder above them.
        per_digit: How many training images of each digit to take. A fifth as many test images are taken.
        t10k_only: Take both parts from MNIST's 10,000 test images, without sharing any.
    """

    default_split = "cmnist"
    image_size = SIDE + 2 * PADDING

    def __init__(self, root: PathLike, *, per_digit: int = 500, t10k_only: bool = False) -> None:
        require(per_digit >= TRAIN_PER_TEST, f"cmnist: per_digit must be at least {TRAIN_PER_TEST}.")
        folder = Path(root).expanduser()
        require(folder.is_dir(), f"{folder} is not a folder. Name the one that holds MNIST's IDX files.")
        train = _read_part(folder, "t10k" if t10k_only else "train", 0, per_digit)
        start = per_digit if t10k_only else 0
        test = _read_part(folder, "t10k", start, start + per_digit // TRAIN_PER_TEST)
        ink = np.concatenate([train.pixels, test.pixels]) > 0
        _, firsts = np.unique(np.packbits(ink.reshape(len(ink), -1), axis=1), axis=0, return_index=True)
        kept = np.sort(firsts)  # a few digits are equal once their grey levels are gone
        self.ink = ink[kept]
        self.caveats = [NOT_DIGITS] if self.ink.mean() > MOST_INK else []
        self.palette = np.array(list(COLORS.values()), dtype=np.float32)

        ids = np.array(train.ids + test.ids)[kept]
        digits = np.concatenate([train.labels, test.labels])[kept]
        parts = np.where(kept < len(train.ids), PARTS.index("train"), PARTS.index("test"))
        colors = np.tile(np.arange(len(COLORS)), len(kept))
        copies = (len(ink) - len(kept)) * len(COLORS)
        self.table = Table(
            SPACE,
            [f"{image}/{color}" for image in ids for color in COLORS],
            np.column_stack([digits.repeat(len(COLORS)), colors]),
            exact={"color": dict(zip("rgb", self.palette[colors].T, strict=True))},
            dropped={"equal to an earlier digit": copies} if copies else {},
            partition=parts.repeat(len(COLORS)),
        )
        self.fingerprint = fingerprint(
            hashlib.sha256(self.ink.tobytes()).hexdigest(), COLORS, self.table.digest
        )

    def images(self, rows: Rows) -> Tensor:
        image_numbers, colors = np.divmod(rows, len(COLORS))
        colored = self.ink[image_numbers, None] * self.palette[colors, :, None, None]
        return F.pad(torch.from_numpy(colored), [PADDING] * 4)


def _read_part(folder: Path, prefix: str, start: int, stop: int) -> Digits:
    """Of each digit's images, those from number `start` to before `stop`."""
    images_file, labels_file = _find(folder, prefix, "images"), _find(folder, prefix, "labels")
    pixels, labels = read_idx(images_file, (SIDE, SIDE)), read_idx(labels_file, ())
    require(
        len(pixels) == len(labels),
        f"{images_file} has {len(pixels):,} images, but {labels_file.name} has {len(labels):,} labels.",
    )
    require((labels <= 9).all(), f"{labels_file} has labels above 9, so it is not MNIST's.")
    counts = np.bincount(labels, minlength=10)
    require(
        counts.min() >= stop,
        f"{images_file} has only {counts.min():,} images of the digit {counts.argmin()}, and {stop:,} "
        "are needed. Lower the option per_digit.",
    )
    rows = np.sort(np.concatenate([np.flatnonzero(labels == digit)[start:stop] for digit in range(10)]))
    return Digits([f"{prefix}/{row}" for row in rows], pixels[rows], labels[rows])


def _find(folder: Path, prefix: str, kind: str) -> Path:
    """Unpacking often turns the last hyphen of a name into a dot. torchvision keeps both forms of a file."""
    name = re.compile(rf"{prefix}-{kind}[-.]idx\d-ubyte(\.gz)?", re.IGNORECASE)
    places = (path for pattern in ("*", "raw/*", "MNIST/raw/*") for path in sorted(folder.glob(pattern)))
    found = [path for path in places if name.fullmatch(path.name) and path.is_file()]
    require(
        found,
        f"{folder} has no IDX file {prefix}-{kind}-….gz. Get MNIST with `vislab data download cmnist`.",
    )
    return found[0]
