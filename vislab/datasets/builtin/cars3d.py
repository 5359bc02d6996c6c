"""Cars3D, from its MATLAB files or the archive that holds them."""

import hashlib
import io
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.array_images import chosen_space, resized
from vislab.datasets.images import require_size
from vislab.datasets.source import Stored
from vislab.errors import VislabError, one_line, require
from vislab.io.cache import remembered
from vislab.io.digests import fingerprint
from vislab.io.files import DAMAGE, PathLike, reading, require_data
from vislab.progress import update
from vislab.splits import FactorSpace
from vislab.splits.builtin.grids import CARS3D

ARCHIVE = "nips2015-analogy-data.tar.gz"
CAR_FILES = "car_*.mat"
CARS, AZIMUTHS, ELEVATIONS = CARS3D.shape
PLAIN_NAME = b"\x01\0\x02\0im\0\0"  # between the array's class and its data, unless the file is compressed
VIEWS = AZIMUTHS * ELEVATIONS


class Cars3D(Stored):
    """183 cars, each seen from 24 azimuths and 4 elevations.

    Args:
        root: The archive, or a folder that holds it or the files from it.
        image_size: Images are resized to this side.
        factors: Any of car, azimuth and elevation. By default the last two.
        space: The factors and values to keep.
    """

    default_split = "cars3d"

    def __init__(
        self,
        root: PathLike,
        image_size: int = 64,
        factors: Sequence[str] | None = None,
        space: FactorSpace | None = None,
    ) -> None:
        require_size("cars3d", image_size)
        self.image_size = self.stored_size = image_size
        self.table, self.rows = CARS3D.table(chosen_space(CARS3D, self.default_split, factors, space))
        self.paths = find_files(Path(root).expanduser().resolve())
        digests = remembered(self.paths, "cars3d", lambda: _digests(self.paths))
        self.names = [name for name, _ in digests]
        require(
            len(self.names) == len(set(self.names)) == CARS,
            f"{root} holds {len(self.names)} files named {CAR_FILES}, but Cars3D has {CARS} different ones, "
            "and their order numbers the cars. Name a folder that holds each of them once.",
        )
        self.content = fingerprint(digests, image_size, self.rows.tolist())
        self.fingerprint = fingerprint(self.content, self.table.digest)

    def decode(self, pixels: NDArray[np.uint8]) -> None:
        for path, content in car_files(self.paths, "Converting cars"):
            start = self.names.index(path.name) * VIEWS
            first, last = np.searchsorted(self.rows, [start, start + VIEWS])
            if first < last:
                views = read_views(path, content)[self.rows[first:last] - start]
                pixels[first:last] = resized(views, self.image_size, self.resize)


def find_files(root: Path) -> list[Path]:
    """The cars' files anywhere below `root`, or else the archive alone."""
    if unpacked := sorted(root.rglob(CAR_FILES)):
        return unpacked
    path = root / ARCHIVE if root.is_dir() else root
    require(
        path.is_file(),
        f"{root} holds neither {ARCHIVE} nor files named {CAR_FILES}. "
        "Fetch them with `vislab data download cars3d`.",
    )
    return [path]


def car_files(paths: Sequence[Path], label: str) -> Iterator[tuple[Path, bytes]]:
    """Each car's file and its content, in no set order."""
    try:
        for done, car in enumerate(car for path in paths for car in _cars_in(path)):
            update(label, done, CARS)
            yield car
    finally:
        update(label, CARS, CARS)


def _cars_in(path: Path) -> Iterator[tuple[Path, bytes]]:
    if path.match(CAR_FILES):
        require_data(path)
        yield path, path.read_bytes()
        return
    with reading(path, "tar archive", (*DAMAGE, tarfile.TarError)), tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and Path(member.name).match(CAR_FILES):
                yield path / member.name, archive.extractfile(member).read()  # type: ignore[union-attr]
        archive.fileobj.read(2**20)  # past the padding, to gzip's checksum


def _digests(paths: Sequence[Path]) -> list[tuple[str, str]]:
    """Each car's file name and checksum, in the order of the names."""
    cars = car_files(paths, "Checking cars")
    return sorted((path.name, hashlib.sha256(content).hexdigest()) for path, content in cars)


def read_views(path: Path, content: bytes) -> NDArray[np.uint8]:
    """(views, height, width, 3), with the elevation running fastest."""
    from scipy.io import loadmat

    if (name := content.find(PLAIN_NAME)) > 0:  # without compression's checksum, scipy crashes on a wrong tag
        is_bytes = content[name - 40 :].startswith(b"\x09\0") and content[name + 8 :].startswith(
            b"\x02\0\0\0"
        )
        require(is_bytes, f"{path} is damaged, or is not of Cars3D: `im` must be bytes with five axes.")
    try:
        views = loadmat(io.BytesIO(content), variable_names=["im"]).get("im")
    except Exception as error:  # damage makes scipy raise errors of many kinds
        raise VislabError(
            f"{path} is truncated, damaged or no MATLAB file ({one_line(error)}). Get it again."
        ) from None
    require(views is not None, f"{path} is not of Cars3D: it has no array `im`.")
    require(
        views.shape[2:] == (3, AZIMUTHS, ELEVATIONS) and views.size and views.dtype == np.uint8,
        f"{path} is not of Cars3D: `im` must be bytes of shape (128, 128, 3, {AZIMUTHS}, {ELEVATIONS}), "
        f"but is {views.dtype} of shape {views.shape}.",
    )
    return views.transpose(3, 4, 0, 1, 2).reshape(VIEWS, *views.shape[:3])
