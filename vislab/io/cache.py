"""The cache: folders that are built once, under a lock, and again if they are damaged."""

import errno
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from vislab import __version__
from vislab.errors import MachineFault, VislabError
from vislab.io.digests import file_digest, fingerprint
from vislab.io.files import with_filename, write_text
from vislab.io.json_files import read_json, write_json
from vislab.progress import note

T = TypeVar("T")
LARGE = 2**28  # a cached file of more bytes is hashed again only if it changed after SEAL was written
SEAL = "checksums.json"  # written last, so it marks a cache entry as finished
NOT_WRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS)
_scratch: ContextVar[Path | None] = ContextVar("scratch", default=None)


class ReadOnlyCache(MachineFault):
    """The cache lacks an entry, and is not writable."""


def cached(kind: str, key: str, build: Callable[[Path], object]) -> Path:
    """The cache's folder for `key`, which `build` fills if it is missing or damaged.

    A build that is cut short, as by a kill, a time limit or a `MachineFault`, keeps its partial folder and
    can resume. One that refuses its input with another `VislabError` starts afresh the next time.
    A finished entry is only read, so a read-only cache serves it. Each version of vislab has its own
    entries, since the same settings may give another result in another.
    """
    cache = _root()
    folder = cache / __version__ / kind / key
    if (scratch := _scratch.get()) and not is_cached(kind, key):
        folder = scratch / kind / key
    try:
        if not _intact(folder / SEAL):
            _fill(folder, build)
    except OSError as error:
        path = Path(error.filename or folder).absolute()
        in_cache = path.is_relative_to(cache.absolute()) or cache.absolute().is_relative_to(path)
        if error.errno not in NOT_WRITABLE or not in_cache:
            raise
        raise ReadOnlyCache(
            f"The cache {cache} has no finished {kind}/{key}, and cannot be written to ({error.strerror}). "
            "Set VISLAB_CACHE to a folder that can, such as a copy of this one."
        ) from None
    return folder


def is_cached(kind: str, key: str) -> bool:
    return _intact(_root() / __version__ / kind / key / SEAL)


@contextmanager
def diverted(scratch: Path) -> Iterator[None]:
    """Build new entries in `scratch`, so that a trial leaves the cache as it was."""
    token = _scratch.set(scratch)
    try:
        yield
    finally:
        _scratch.reset(token)


def _root() -> Path:
    from platformdirs import user_cache_dir

    return Path(os.environ.get("VISLAB_CACHE") or user_cache_dir("vislab")).expanduser()


def _fill(folder: Path, build: Callable[[Path], object]) -> None:
    from filelock import FileLock

    seal = folder / SEAL
    with FileLock(folder.with_suffix(".lock")):
        if seal.exists():
            if _intact(seal):  # another process was first
                return
            note(f"Rebuilding the damaged cache entry {folder}")
            shutil.rmtree(folder)
        folder.mkdir(exist_ok=True)
        try:
            build(folder)
        except OSError as error:
            raise with_filename(error, folder) from None
        except MachineFault:
            raise
        except VislabError:
            shutil.rmtree(folder, ignore_errors=True)  # Windows keeps a file that the build still maps
            raise
        files = [path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")]
        write_json(seal, {path.name: file_digest(path) for path in files})


def remembered(files: Sequence[Path], question: object, answer: Callable[[], T]) -> T:
    """Cache `answer()` as JSON. It reads these files, and is computed again only if one was touched."""
    stats = [(str(path.absolute()), path.stat()) for path in files]
    stamps = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    key = fingerprint(question, stamps)
    try:
        folder = cached(
            "answers", key, lambda folder: write_text(folder / "answer.json", json.dumps(answer()))
        )
    except ReadOnlyCache:
        return answer()
    return read_json(folder / "answer.json")


def _intact(seal: Path) -> bool:
    def holds(path: Path, digest: str) -> bool:
        stat = path.stat()
        changed_at = max(stat.st_mtime_ns, stat.st_ctime_ns)  # on Windows, the second is its creation
        untouched = stat.st_size > LARGE and changed_at < seal.stat().st_mtime_ns
        return untouched or file_digest(path) == digest

    try:
        return all(holds(seal.parent / name, digest) for name, digest in read_json(seal).items())
    except (OSError, VislabError, AttributeError):
        return False
