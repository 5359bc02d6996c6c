"""The labels of Shapes3D, and the file that holds them."""

import colorsys

import numpy as np
from numpy.typing import NDArray

from vislab.errors import VislabError
from vislab.io.array_files import ArrayFile, open_arrays
from vislab.io.files import PathLike
from vislab.splits.builtin.grid import Column, Grid, numbered
from vislab.splits.space import FactorSpace

FILE = "3dshapes.h5"
SHAPES = ["cube", "cylinder", "sphere", "capsule"]
# The columns of `labels` with the values that they hold. In the original the last one runs fastest.
COLUMNS = {
    "floor_hue": np.linspace(0, 0.9, 10),
    "wall_hue": np.linspace(0, 0.9, 10),
    "object_hue": np.linspace(0, 0.9, 10),
    "scale": np.linspace(0.75, 1.25, 8),
    "shape": np.arange(4.0),
    "orientation": np.linspace(-30, 30, 15),
}


def _column(name: str, values: NDArray[np.floating]) -> Column:
    """A hue enters as RGB, in which 0.9 lies as near to 0 as 0.1 does."""
    if name.endswith("hue"):
        red, green, blue = np.transpose([colorsys.hsv_to_rgb(hue, 1, 1) for hue in values])
        return numbered(len(values), r=red, g=green, b=blue)
    return Column(SHAPES) if name == "shape" else numbered(len(values), value=values)


SHAPES3D = Grid("shapes3d", {name: _column(name, values) for name, values in COLUMNS.items()})
GRID = SHAPES3D.shape
SPACE = FactorSpace({"object_hue": range(10), "shape": SHAPES[:3], "scale": range(8)})


def open_file(root: PathLike) -> ArrayFile:
    """`root` is the file, or a folder that holds it."""
    advice = (
        f"Name {FILE}, fetch it with `vislab data download shapes3d`, "
        "or make a stand-in with `vislab data render shapes3d`."
    )
    return open_arrays(root, advice, FILE)


def read_codes(file: ArrayFile) -> NDArray[np.int64]:
    """(rows, 6): the position of each label among its column's values."""
    labels = file.read_matrix("labels", "images", len(COLUMNS))
    codes = np.empty(labels.shape, dtype=np.int64)
    for axis, (name, values) in enumerate(COLUMNS.items()):
        codes[:, axis] = np.searchsorted((values[1:] + values[:-1]) / 2, labels[:, axis])
        for row in np.flatnonzero(~(abs(values[codes[:, axis]] - labels[:, axis]) < 0.01))[:1]:
            raise VislabError(
                f"{file.path}, row {row}: {name} is {labels[row, axis]:g}, but Shapes3D has {len(values)} "
                f"values from {values[0]:g} to {values[-1]:g}. Its labels hold values, not class numbers."
            )
    return codes
