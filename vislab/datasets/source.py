"""The interface that every dataset implements."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from vislab.datasets.images import to_floats
from vislab.datasets.partners import Partners
from vislab.errors import require
from vislab.io.cache import cached
from vislab.splits.table import Rows, Table

__all__ = ["Rows", "Source", "Stored", "Table"]


class Source(ABC):
    """Labelled square RGB images or clips. A subclass sets the attributes and implements `images`."""

    table: Table
    image_size: int
    fingerprint: str
    """Changes whenever a pixel or a label does. Caches are keyed by it."""
    resize: str = "pad"
    """How images that are not square become so, and scored samples too: `pad`, `stretch` or `crop`."""
    frames: int = 1
    """Above 1, the items are clips."""
    motion: Sequence[str] = ()
    """The factors that show only across a clip's frames. All others show in every frame."""
    partners: Partners | None = None
    """For clips of two objects: the second one, which the judge checks too."""
    checks_labels: bool = False
    """Whether its values are a user's text, among which a misspelling is refused."""
    labels_only: bool = False
    """Whether the pixels are missing, so that the items can only be counted."""
    default_split: str | None = None
    holds_out_diagonals: bool = False
    """Whether half of the diagonals of its grid are held out, unless a split or cells are named."""
    first_diagonal: int | None = None
    """The diagonal from which on they are held out. By default the last ones are."""
    photographs: bool = False
    """Whether its judge is a linear one on a pretrained encoder."""
    caveats: Sequence[str] = ()
    """What a reader of any result on these images must know."""
    layouts: Tensor | None = None
    """For scenes of several objects: the object at each place of each item, which the judge checks too."""
    judge: Any = None
    """A `vislab.metrics.Judge` of its own, which then gives the headline figures."""
    repeats_by_chance: bool = False
    """Whether so few images are possible that a perfect sample often equals one of the dataset's."""
    wordings: tuple[Sequence[str], Sequence[str]] | None = None
    """For captions: templates to train on, and new ones to test. By default plain lists of the factors."""

    def captions(self, column: str) -> Sequence[str] | None:
        """Each item's own caption, if the items have any. `column` is `auto`, `none` or a column's name."""
        require(
            column in ("auto", "none"),
            f"conditioning.column is {column!r}, but only the dataset `folder` has columns of captions.",
        )
        return None

    def verify(self) -> None:
        """Refuse files that cannot be read, before anything trains."""
        self.images(np.arange(1))

    @abstractmethod
    def images(self, rows: Rows) -> Tensor:
        """The items at `rows`, as floats from 0 to 1 of shape (rows, 3, image_size, image_size).

        Clips have their frames as a second axis.
        """


class Stored(Source):
    """Images that are decoded once, and then memory-mapped from the cache."""

    content: str
    """Identifies what `decode` writes."""
    stored_size: int
    stored_channels: int = 3
    """1 keeps grey images in a third of the space. They are read as RGB all the same."""

    @abstractmethod
    def decode(self, pixels: NDArray[np.uint8]) -> None:
        """Fill `pixels`, of shape (items, stored_size, stored_size, channels). Clips add a frame axis."""

    @cached_property
    def pixels(self) -> NDArray[np.uint8]:
        def build(folder: Path) -> None:
            frames = [self.frames] if self.frames > 1 else []
            shape = (len(self.table.ids), *frames, self.stored_size, self.stored_size, self.stored_channels)
            (folder / "pixels.npy").unlink(missing_ok=True)
            require(  # a full disk would end a write to mapped memory without a message
                shutil.disk_usage(folder).free > np.prod(shape),
                f"The images need {np.prod(shape) / 1e9:.1f} GB in {folder.parent}. "
                "Make room, or set VISLAB_CACHE to another disk.",
            )
            pixels = np.lib.format.open_memmap(folder / "pixels.npy", "w+", np.uint8, shape)
            self.decode(pixels)
            pixels.flush()

        pixels = np.asarray(np.load(cached("images", self.content, build) / "pixels.npy", mmap_mode="r"))
        return pixels if self.stored_channels == 3 else np.broadcast_to(pixels, (*pixels.shape[:-1], 3))

    def images(self, rows: Rows) -> Tensor:
        return to_floats(self.pixels[rows], self.image_size)

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "pixels"}  # a worker maps its own
