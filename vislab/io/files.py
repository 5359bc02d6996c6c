"""Atomic writes, and checks of the files and folders that a user names."""

import codecs
import math
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

from vislab.errors import VislabError, one_line, require
from vislab.progress import note

PathLike = str | os.PathLike[str]
DAMAGE = (OSError, ValueError, KeyError, EOFError, RuntimeError, BadZipFile, zlib.error)


def with_filename(error: OSError, path: Path) -> OSError:
    """Give the error a file's name if it has none, as when the disk is full."""
    if error.errno and not error.filename:
        error.filename = str(path)
    return error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch file that replaces `path` only once it is written whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.stem}.partial{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise with_filename(error, path) from None
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def require_data(path: Path) -> None:
    """Refuse what a failed download leaves under a data file's name."""
    with path.open("rb") as file:
        start = file.read(1024).removeprefix(codecs.BOM_UTF8).lstrip().lower()
    require(
        not re.match(rb"<(!doctype|html|head|body|\?xml|!--)", start),
        f"{path} is an HTML page, not data: its download failed. Download it again.",
    )
    require(
        not start.startswith(b"version https://git-lfs"),
        f"{path} is a Git LFS pointer, not data. Run `git lfs pull`.",
    )


@contextmanager
def reading(path: Path, kind: str, damage: tuple[type[Exception], ...] = DAMAGE) -> Iterator[None]:
    """Name a data file that a library fails to read. `kind` is what it should be, such as `zip file`."""
    require_data(path)
    try:
        yield
    except VislabError:
        raise
    except damage as error:
        raise VislabError(
            f"{path} is truncated, damaged or no {kind} ({one_line(error)}). Get it again."
        ) from None


def walk(root: Path, depth: float = math.inf, skip: Sequence[str] = ()) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder down to `depth` below the root, in order, with the sorted names of its files.

    What is hidden is left out, and so are the folders whose names contain a text in `skip`.
    """
    for directory, folders, names in os.walk(root, followlinks=True):
        goes_deeper = len(Path(directory).relative_to(root).parts) < depth
        shown = (name for name in folders if goes_deeper and not name.startswith((".", "__MACOSX")))
        folders[:] = sorted(name for name in shown if not any(text in name for text in skip))
        yield Path(directory), sorted(name for name in names if not name.startswith("."))


def require_empty(folder: Path) -> None:
    """Refuse to write into a folder that holds somebody's files. Hidden ones do not count."""
    require(not folder.is_file(), f"{folder} is a file. Name a new or empty folder.")
    taken = folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir())
    require(not taken, f"{folder} already holds other files. Name a new or empty folder.")


@contextmanager
def exclusive(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Keep other commands out of an output folder. The lock ends with the process, even a killed one."""
    from filelock import FileLock, Timeout

    require(not folder.is_file(), f"{folder} is a file. Name a new or empty folder.")
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=2)
    except Timeout:
        busy = f"Another command is writing to {folder}."
        if not wait:
            raise VislabError(f"{busy} Wait, or name another folder.") from None
        note(f"{busy} Waiting for it to end.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
