"""The arrays in an npz or HDF5 file, read whole or a slab of rows at a time. Nothing is unpickled."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from vislab.errors import listing, require
from vislab.io.files import DAMAGE, PathLike, reading

SUFFIXES = (".npz", ".h5", ".hdf5")
SLAB_BYTES = 2**26  # read at once
CHUNKED_SLAB_BYTES = 2**29  # the most that is read at once to inflate each HDF5 chunk only once


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype} of shape {self.shape}"


class ArrayFile(ABC):
    """Holds no open file, so that it can be sent to a worker."""

    headers: dict[str, Header]
    attributes: Sequence[str] = ()
    """The names of the notes that the file has on itself."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def read(self, name: str) -> NDArray[Any]:
        """A whole array."""

    @abstractmethod
    def slabs(self, name: str) -> Iterator[NDArray[Any]]:
        """All rows of an array in order, a few at a time."""

    def contents(self) -> str:
        return listing(f"`{name}` {header.shape}" for name, header in self.headers.items()) or "no array"

    def header(self, name: str) -> Header:
        require(name in self.headers, f"{self.path} has no array `{name}`. It holds {self.contents()}.")
        return self.headers[name]

    def read_matrix(self, name: str, images: str, width: int) -> NDArray[Any]:
        """Read an array that must have `width` numbers for each row of the array `images`."""
        labels, shape = self.header(name), (*self.header(images).shape[:1], width)
        require(
            labels.shape == shape and labels.dtype.kind in "fiu",
            f"{self.path}: `{name}` must be numbers of shape {shape}, a row for each image, but is {labels}.",
        )
        return self.read(name)


class Npz(ArrayFile):
    """`numpy.load` would inflate a whole array, which for MPI3D is 12.7 GB."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.headers = {}
        with reading(path, "npz file", (*DAMAGE, TokenError)), ZipFile(path) as archive:
            for member in archive.infolist():
                if member.filename.endswith(".npy") and not member.filename.startswith("__MACOSX/"):
                    with archive.open(member) as stream:
                        header, _ = _read_header(stream)
                        missing = stream.tell() + math.prod(header.shape) * header.dtype.itemsize
                    missing -= member.file_size
                    require(
                        missing <= 0 or header.dtype.hasobject,
                        f"{path} is truncated: {member.filename} lacks {missing:,} bytes. Get it again.",
                    )
                    self.headers[member.filename.removesuffix(".npy")] = header

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        require(
            not self.header(name).dtype.hasobject,
            f"{self.path}: `{name}` holds pickled objects, which vislab never loads. "
            "Save it as numbers, or as text with `.astype(str)`.",
        )
        with (
            reading(self.path, "npz file"),
            ZipFile(self.path) as archive,
            archive.open(f"{name}.npy") as stream,
        ):
            yield stream

    def read(self, name: str) -> NDArray[Any]:
        with self._open(name) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    def slabs(self, name: str) -> Iterator[NDArray[Any]]:
        with self._open(name) as stream:
            header, fortran_order = _read_header(stream)
            require(
                not fortran_order,
                f"{self.path}: `{name}` is in Fortran order, in which each image is spread over the whole "
                "file. Save `numpy.ascontiguousarray` of it.",
            )
            count, *row_shape = header.shape
            step = max(1, SLAB_BYTES // header.row_bytes)
            for start in range(0, count, step):
                rows = min(step, count - start)
                content = stream.read(rows * header.row_bytes)
                yield np.frombuffer(content, header.dtype).reshape(rows, *row_shape)


def _read_header(stream: IO[bytes]) -> tuple[Header, bool]:
    """The start of an npy file, and whether its array is in Fortran order."""
    version = np.lib.format.read_magic(stream)
    if version == (1, 0):
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(stream)
    if version == (3, 0) and dtype.names:  # version 2, but in UTF-8. NumPy has no public reader for it.
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    return Header(shape, dtype), fortran_order


class Hdf5(ArrayFile):
    """An array in a group is named `group/array`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        entries: dict[str, Any] = {}
        with self._open() as file:
            self.attributes = list(file.attrs)
            file.visititems(entries.__setitem__)
            arrays = {name: entry for name, entry in entries.items() if hasattr(entry, "shape")}
            self.headers = {name: Header(array.shape or (), array.dtype) for name, array in arrays.items()}

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import h5py

        with reading(self.path, "npz or HDF5 file"), h5py.File(self.path, "r", locking=False) as file:
            yield file

    def read(self, name: str) -> NDArray[Any]:
        with self._open() as file:
            return file[name][:]

    def slabs(self, name: str) -> Iterator[NDArray[Any]]:
        row_bytes = self.header(name).row_bytes
        with self._open() as file:
            array = file[name]
            chunk_rows = array.chunks[0] if array.chunks else 1
            whole_chunks = chunk_rows * math.ceil(SLAB_BYTES / (row_bytes * chunk_rows))
            step = max(1, min(whole_chunks, CHUNKED_SLAB_BYTES // row_bytes))
            for start in range(0, len(array), step):
                yield array[start : start + step]


def open_arrays(root: PathLike, advice: str, usual_name: str = "") -> ArrayFile:
    """`root` is the file, or a folder that holds `usual_name` or only one such file."""
    root = Path(root).expanduser().resolve()
    path = root / usual_name if root.is_dir() else root
    if not path.is_file():
        candidates = sorted(file.name for file in root.glob("[!.]*") if file.suffix.lower() in SUFFIXES)
        require(candidates, f"There is no npz or HDF5 file at {root}. {advice}")
        require(len(candidates) == 1, f"{root} holds {listing(candidates)}. Name one of them as the root.")
        path = root / candidates[0]
    require(path.suffix.lower() != ".npy", f"{path} holds one array. Save images and labels with np.savez.")
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    return Npz(path) if is_zip else Hdf5(path)
