"""dSprites, from its makers' npz or HDF5 file, or any file of their layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.array_images import ArrayImages, chosen_space, square_bytes
from vislab.datasets.images import require_size
from vislab.errors import VislabError, require
from vislab.io.array_files import ArrayFile, open_arrays
from vislab.io.files import PathLike
from vislab.splits import FactorSpace
from vislab.splits.builtin.grids import DSPRITES

FILE = "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz"
SYMMETRIC = (
    "A square looks the same after a quarter turn and an ellipse after a half turn. So no judge can read "
    "their orientation, and one that is held out may look like one that is seen."
)


class DSprites(ArrayImages):
    """One white shape on black.

    Args:
        root: The file, or the folder that holds it.
        image_size: Images are resized to this side.
        factors: Any of shape, scale, orientation, x and y. By default those of the split `dsprites`.
        space: The factors and values to keep.
    """

    default_split = "dsprites"
    stored_channels = 1

    def __init__(
        self,
        root: PathLike,
        image_size: int = 64,
        factors: Sequence[str] | None = None,
        space: FactorSpace | None = None,
    ) -> None:
        require_size("dsprites", image_size)
        file = open_arrays(root, "Name the file, or fetch it with `vislab data download dsprites`.", FILE)
        self.image_size = image_size
        _, self.stored_size = square_bytes(file, "imgs", "dSprites")
        space = chosen_space(DSPRITES, self.default_split, factors, space)
        self.caveats = [SYMMETRIC] if "orientation" in space.names else []
        super().__init__(file, "imgs", *DSPRITES.table(space, read_classes(file)))

    def to_pixels(self, images: NDArray[Any]) -> NDArray[np.uint8]:
        require(
            ((images <= 1) | (images == 255)).all(),
            f"{self.file.path} is not dSprites: `imgs` has shades of grey. Read it as the dataset `arrays`.",
        )
        return (images > 0)[..., None] * np.uint8(255)


def read_classes(file: ArrayFile) -> NDArray[np.int64]:
    """(images, 5): each image's classes, without the colour, which has only one."""
    key = "latents/classes" if "latents/classes" in file.headers else "latents_classes"
    classes = file.read_matrix(key, "imgs", 6)[:, 1:]
    for name, size, column in zip(DSPRITES.columns, DSPRITES.shape, classes.T, strict=True):
        for row in np.flatnonzero(~np.isin(column, range(size)))[:1]:
            raise VislabError(
                f"{file.path}, row {row} of `{key}`: {name} is {column[row]:g}, "
                f"but dSprites numbers its classes from 0 to {size - 1}."
            )
    return classes.astype(np.int64)
