"""The labels of Shapes3D, and the file that holds them."""

import colorsys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vislab.errors import VislabError, one_line, require, require_known
from vislab.io.files import PathLike, require_data
from vislab.splits.space import FactorSpace
from vislab.splits.table import Rows, Table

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
GRID = tuple(map(len, COLUMNS.values()))
VALUES = {name: list(map(str, range(len(values)))) for name, values in COLUMNS.items()} | {"shape": SHAPES}
SPACE = FactorSpace({"object_hue": VALUES["object_hue"], "shape": SHAPES[:3], "scale": VALUES["scale"]})


def find_file(root: PathLike) -> Path:
    """`root` is the file, or a folder that holds it."""
    path = Path(root).expanduser()
    candidates = [path] if path.is_file() else list(path.glob(FILE)) or list(path.glob("[!.]*.h5"))
    require(
        len(candidates) == 1,
        f"{path} holds no {FILE}. Name the file, fetch it with `vislab data download shapes3d`, "
        "or make a stand-in with `vislab data render shapes3d`.",
    )
    return candidates[0]


@contextmanager
def open_file(path: Path) -> Iterator[Any]:
    import h5py

    require_data(path)
    try:
        with h5py.File(path, "r", locking=False) as file:
            images: tuple[int, ...] = getattr(file.get("images"), "shape", ())
            labels: tuple[int, ...] = getattr(file.get("labels"), "shape", ())
            require(
                len(images) == 4 and images[2:] == (images[1], 3) and file["images"].dtype == np.uint8,
                f"{path} is not Shapes3D: it needs `images`, bytes of shape (n, 64, 64, 3).",
            )
            require(
                labels == (images[0], len(COLUMNS)) and file["labels"].dtype.kind in "fiu",
                f"{path} has {images[0]} images, so it needs `labels`, numbers of shape ({images[0]}, 6).",
            )
            yield file
    except OSError as error:
        problem = one_line(error)
        raise VislabError(
            f"{path} is truncated, damaged or no HDF5 file ({problem}). Get it again."
        ) from None


def read_codes(path: Path | None) -> NDArray[np.int64]:
    """(rows, 6): the position of each label among its column's values. Without a path, the original's."""
    if path is None:
        return np.indices(GRID).reshape(len(GRID), -1).T
    with open_file(path) as file:
        labels = file["labels"][:]
    codes = np.empty(labels.shape, dtype=np.int64)
    for axis, (name, values) in enumerate(COLUMNS.items()):
        codes[:, axis] = np.searchsorted((values[1:] + values[:-1]) / 2, labels[:, axis])
        for row in np.flatnonzero(~(abs(values[codes[:, axis]] - labels[:, axis]) < 0.01))[:1]:
            raise VislabError(
                f"{path}, row {row}: {name} is {labels[row, axis]:g}, but Shapes3D has {len(values)} values "
                f"from {values[0]:g} to {values[-1]:g}. Its labels hold values, not class numbers."
            )
    return codes


def read_table(
    path: Path | None, factors: Sequence[str] | None = None, space: FactorSpace | None = None
) -> tuple[Table, Rows]:
    """The items, whose ids are their rows in the file, and those rows."""
    require_known("factor of shapes3d", space.names if space else factors or (), COLUMNS)
    space = space or (FactorSpace({name: VALUES[name] for name in factors}) if factors else SPACE)
    codes = dict(zip(COLUMNS, read_codes(path).T, strict=True))
    exact = {name: _exact(name, codes[name]) for name in space.names if name != "shape"}
    columns = {name: (VALUES[name], codes[name]) for name in space.names}
    return Table.of_columns(space, list(map(str, range(len(codes["shape"])))), columns, exact)


def _exact(name: str, codes: NDArray[np.int64]) -> dict[str, NDArray[np.float32]]:
    """A hue enters as RGB, in which 0.9 lies as near to 0 as 0.1 does."""
    if not name.endswith("hue"):
        return {"value": COLUMNS[name].astype(np.float32)[codes]}
    colors = np.array([colorsys.hsv_to_rgb(hue, 1, 1) for hue in COLUMNS[name]], dtype=np.float32)
    return dict(zip("rgb", colors[codes].T, strict=True))
