"""CelebA and CelebA-HQ, from the user's own copy."""

import hashlib
import io
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.builtin.celeba_images import find_store
from vislab.datasets.images import read_image, require_size
from vislab.datasets.source import Stored
from vislab.errors import listing, require
from vislab.io.cache import remembered
from vislab.io.digests import fingerprint
from vislab.io.files import PathLike
from vislab.progress import track
from vislab.splits import FactorSpace
from vislab.splits.builtin.celeba import read_table
from vislab.splits.builtin.celeba_files import number, read_annotations, survey

NO_PARTITION = "Without the official partition, the judge's test faces may be of people that it trained on."
HAIR = (0.08, 0.18), (0.3, 0.7)  # top to bottom, and left to right, as shares of an aligned face's side


class CelebA(Stored):
    """Aligned faces.

    Args:
        root: A folder below which the images and attributes lie, in any known layout.
        image_size: Images are cropped to their central square and resized to this side.
        factors: `gender`, `hair` or any attributes. By default gender, hair and smiling.
        skip_missing: Drop the rows whose image is not there, and do not refuse them.
        space: The factors and values to keep.
        hair_color: Give the factor `hair` exact values: the median RGB of a band above each face's forehead.
    """

    default_split = "celeba"
    photographs = True
    resize = "crop"

    def __init__(
        self,
        root: PathLike,
        image_size: int = 64,
        factors: Sequence[str] | None = None,
        skip_missing: bool = False,
        space: FactorSpace | None = None,
        hair_color: bool = False,
    ) -> None:
        require_size("celeba", image_size)
        self.image_size = self.stored_size = image_size
        files, folders = survey(root)
        annotations = read_annotations(root, files)
        self.store = store = find_store(annotations, files, folders)
        listed = {number(name) for name in annotations.ids}
        require(
            (0 in listed) == (0 in store.names),
            f"The rows of {annotations.path} and the images in {store.path} seem numbered from different "
            "starts: only one has a number 0. If so, each face would get its neighbour's labels, so renumber "
            "one. If only 0.jpg or its row is missing, remove the other too.",
        )
        table, _ = read_table(annotations, factors, space)
        has_image = np.array([number(name) in store.names for name in table.ids], dtype=bool)
        missing = [table.ids[row] for row in np.flatnonzero(~has_image)]
        require(
            skip_missing or not missing,
            f"These images are missing from {store.path}: {listing(missing, 3)}. "
            "Add them, or drop their rows with the dataset option skip_missing=true.",
        )
        self.table = table.take(np.flatnonzero(has_image))
        lost = {"no image": len(missing), "no row of attributes": len(store.names.keys() - listed)}
        self.table.dropped |= {reason: count for reason, count in lost.items() if count}
        require(self.table.ids, f"{root} has no face of any cell of {table.space}.")
        self.caveats = [NO_PARTITION] if table.partition is None else []
        self.numbers = [number(name) or 0 for name in self.table.ids]
        digest = remembered(store.files(self.numbers), self.numbers, self._digest)
        self.content = fingerprint(digest, image_size)
        self.fingerprint = fingerprint(self.content, self.table.digest)
        if hair_color:
            require("hair" in table.space.names, "celeba: hair_color needs hair among the factors.")
            self.table.exact["hair"] = dict(zip("rgb", self._hair_colors().T, strict=True))
            self.fingerprint = fingerprint(self.fingerprint, HAIR)

    def _hair_colors(self) -> NDArray[np.float32]:
        """(faces, 3), from 0 to 1. Each is measured on its own face, with no statistic of any other."""
        side = self.image_size
        lines, columns = (slice(int(start * side), math.ceil(stop * side)) for start, stop in HAIR)
        colors = [np.median(face[lines, columns], axis=(0, 1)) for face in self.pixels]
        return (np.array(colors) / 255).astype(np.float32)

    def _files(self, label: str) -> Iterator[tuple[int, bytes]]:
        progress = track(self.numbers, label)
        return (pair for _, pair in zip(progress, self.store.read(self.numbers), strict=True))

    def _digest(self) -> str:
        """Of the files' content, so it is the same in every layout."""
        digests = {row: hashlib.sha256(content).hexdigest() for row, content in self._files("Checking faces")}
        return fingerprint([digests[row] for row in range(len(digests))])

    def decode(self, pixels: NDArray[np.uint8]) -> None:
        for row, content in self._files("Reading faces"):
            name = f"{self.store.names[self.numbers[row]]} in {self.store.path}"
            pixels[row] = read_image(io.BytesIO(content), self.image_size, name, self.resize)
