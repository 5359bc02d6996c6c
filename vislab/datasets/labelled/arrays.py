"""A user's npz or HDF5 file, with an array of images and their labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.array_images import ArrayImages, resized
from vislab.datasets.images import require_resize, require_size
from vislab.datasets.labelled.array_labels import read_arrays
from vislab.datasets.labelled.label_table import LabelTable
from vislab.datasets.labelled.parts import AUTO, set_partition
from vislab.datasets.labelled.rules import Rules
from vislab.errors import require
from vislab.io.array_files import ArrayFile, open_arrays
from vislab.io.cache import remembered
from vislab.io.files import PathLike
from vislab.splits import FactorSpace

CHANNELS = (1, 3, 4)  # grey, RGB and RGBA
LEAST_SIDE = 5  # so that a side is never taken for the channels


class Arrays(ArrayImages):
    """Your own images and labels, in one file.

    Args:
        root: The file, or a folder that holds only one.
        image_size: Images are resized to this side.
        factors: The columns that are factors. By default all but exact values.
        space: The factors and values to expect. By default those that the file has.
        images: The array of images. By default the only one with three or more axes.
        labels: The only array to take labels from. By default all that have a row for each image.
        names: What to call the columns of a matrix of labels, as a list or with commas between.
        photographs: Judge the images by a pretrained encoder.
        resize: How an image that is not square becomes so: `pad`, `stretch` or `crop`.
        part_column: The column that says which images are for training and for testing. `auto` finds one by
            its name or its values, and `none` takes none.
        ignore_parts: Pool those parts, and keep a fifth of each cell for testing.
        check_labels: Refuse values that look like a misspelling of another, or like a missing value.
    """

    def __init__(
        self,
        root: PathLike,
        image_size: int = 32,
        factors: Sequence[str] | None = None,
        space: FactorSpace | None = None,
        *,
        images: str | None = None,
        labels: str | None = None,
        names: Sequence[str] | str | None = None,
        photographs: bool = False,
        resize: str = "pad",
        part_column: str = AUTO,
        ignore_parts: bool = False,
        check_labels: bool = True,
    ) -> None:
        require_size("arrays", image_size)
        require_resize("arrays", resize)
        for option, key in (("images", images), ("labels", labels)):
            require(isinstance(key, str | None), f"arrays: {option} must be the name of one array.")
        names = names.split(",") if isinstance(names, str) else names
        is_list = isinstance(names, list | tuple | None) and all(
            isinstance(name, str) for name in names or ()
        )
        require(is_list, "arrays: names must be a list of names.")
        rules = Rules(factors, space, part_column, check_labels)
        self.image_size = self.stored_size = image_size
        self.photographs, self.resize, self.checks_labels = photographs, resize, check_labels
        file = open_arrays(root, "Name the file that holds the images and labels.")
        images = images or _only_images(file)
        header = file.header(images)
        self.channel_axis = _channel_axis(header.shape)
        sides = [side for axis, side in enumerate(header.shape) if axis not in (0, self.channel_axis)]
        require(
            len(sides) == 2 and min(sides) >= LEAST_SIDE and header.dtype.kind in "buif",
            f"{file.path}: `{images}` is {header}. Images are numbers of shape (n, height, width), with 1, 3 "
            f"or 4 channels on a second or last axis if any, and sides of {LEAST_SIDE} or more.",
        )
        self.all_square = sides[0] == sides[1]
        count = header.shape[0]
        require(count, f"{file.path}: `{images}` holds no images.")
        table, parts = rules.read(LabelTable([read_arrays(file, images, labels, names, rules)]))
        self.caveats = set_partition(file.path, table, parts, ignore_parts)
        self.is_mask = header.dtype.kind in "ui" and _is_mask(file, images)
        super().__init__(file, images, table, np.arange(count))

    def to_pixels(self, images: NDArray[Any]) -> NDArray[np.uint8]:
        white = 1 if images.dtype.kind in "bf" or self.is_mask else 255
        if images.dtype != np.uint8 or self.is_mask:
            darkest, brightest = float(images.min()), float(images.max())
            require(
                darkest > -0.001 and brightest < white + 0.001,
                f"{self.file.path}: `{self.key}` has values from {darkest:g} to {brightest:g}. "
                "Save floats from 0 to 1, or whole numbers from 0 to 255.",
            )
            images = np.rint(images.astype(np.float32) * (255 / white)).astype(np.uint8)
        images = np.moveaxis(images, self.channel_axis, 3) if self.channel_axis else images[..., None]
        if images.shape[3] == 1:
            images = np.broadcast_to(images, (*images.shape[:3], 3))
        return resized(images, self.image_size, self.resize)


def _is_mask(file: ArrayFile, images: str) -> bool:
    """Whether its whole numbers are all 0 or 1. For most files, this reads only the first slab."""
    return remembered(
        [file.path], ("mask", images), lambda: all(slab.max() <= 1 for slab in file.slabs(images))
    )


def _only_images(file: ArrayFile) -> str:
    candidates = [name for name, header in file.headers.items() if len(header.shape) >= 3]
    require(
        len(candidates) == 1,
        f"{file.path} holds {file.contents()}. It needs one array of images, with three or four axes. "
        "If it has several, name one with the dataset option `images`.",
    )
    return candidates[0]


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    return next((axis for axis in (3, 1) if len(shape) == 4 and shape[axis] in CHANNELS), None)
