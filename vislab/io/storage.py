"""Files that can be trusted: atomic writes, versioned JSON, fingerprints, locks and the cache."""

import codecs
import errno
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vislab import __version__
from vislab.errors import MachineFault, VislabError, require
from vislab.limits import check_limit
from vislab.progress import note

PathLike = str | os.PathLike[str]
LARGE = 2**28  # a cached file of more bytes is hashed again only if it changed after SEAL was written
SEAL = "checksums.json"  # written last, so it marks a cache entry as finished
NOT_WRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS)


class ReadOnlyCache(MachineFault):
    """The cache lacks an entry, and is not writable."""


def fingerprint(*parts: Any) -> str:
    """Sixteen hex digits that identify JSON-like values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _located(error: OSError, path: Path) -> OSError:
    if error.errno and not error.filename:  # as when the disk is full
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
        raise _located(error, path) from None
    finally:
        scratch.unlink(missing_ok=True)


def decode_file(path: Path) -> tuple[str, str | None]:
    """A file's text and, if the file is not Unicode, the warning that was printed about it."""
    from bs4 import UnicodeDammit

    raw = path.read_bytes()
    require(not raw.startswith(b"PK\3\4"), f"{path} is a workbook or an archive. Save it as CSV.")
    if not raw:  # UnicodeDammit would log a warning
        return "", None
    decoded = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"])  # a byte-order mark comes first
    text = decoded.unicode_markup or ""
    encoding = str(decoded.original_encoding)
    if encoding.startswith("utf") and not decoded.contains_replacement_characters:
        return text, None
    word = re.search(r"[^\0-\x7f]+", text)
    example = f", which gives {text[max(0, word.start() - 8) : word.end()][:30]!r}" if word else ""
    warning = f"is not Unicode, and was read as {encoding}{example}. If that is wrong, save it as UTF-8."
    note(f"{path} {warning}")
    return text, f"{path.name} {warning}"


def read_text(path: Path) -> str:
    """A text file in any encoding in which people and spreadsheets save one."""
    return decode_file(path)[0]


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


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def check_format(path: Path, content: Any, newest: int) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise VislabError(f"{path} has no format_version, so vislab did not write it.")
    require(
        version <= newest,
        f"{path} has format version {version}, and this vislab reads up to {newest}. Upgrade vislab.",
    )


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object without duplicate keys. `json` itself silently keeps the last."""
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"duplicate key {key!r}. Keep one")
        content[key] = value
    return content


def read_json(path: Path, newest: int | None = None, *keys: str, hand_written: bool = False) -> Any:
    """Read a JSON file; with `newest`, refuse one whose format version is later, or that lacks a key.

    In a file that may be `hand_written`, duplicate keys are refused.
    """
    try:
        check_limit("bytes of a JSON file", path.stat().st_size, path)
        content = json.loads(path.read_bytes(), object_pairs_hook=unique_keys if hand_written else None)
    except UnicodeDecodeError:
        raise VislabError(f"{path} is not valid JSON: it is not Unicode. Save it as UTF-8.") from None
    except FileNotFoundError:
        raise VislabError(f"{path} does not exist.") from None
    except VislabError:
        raise
    except (ValueError, RecursionError) as error:
        raise VislabError(f"{path} is not valid JSON: {error}.") from None
    if newest is not None:
        check_format(path, content, newest)
    for key in keys:
        require(key in content, f"{path} lacks the key {key!r}. Restore the file.")
    return content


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


def cached(kind: str, key: str, build: Callable[[Path], object]) -> Path:
    """The cache's folder for `key`, which `build` fills if it is missing or damaged.

    A build that is cut short, as by a kill, a time limit or a `MachineFault`, keeps its partial folder and
    can resume. One that refuses its input with another `VislabError` starts afresh the next time.
    A finished entry is only read, so a read-only cache serves it. Each version of vislab has its own
    entries, since the same settings may give another result in another.
    """
    from platformdirs import user_cache_dir

    cache = Path(os.environ.get("VISLAB_CACHE") or user_cache_dir("vislab")).expanduser()
    folder = cache / __version__ / kind / key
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
            raise _located(error, folder) from None
        except MachineFault:
            raise
        except VislabError:
            shutil.rmtree(folder, ignore_errors=True)  # Windows keeps a file that the build still maps
            raise
        files = [path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")]
        write_json(seal, {path.name: file_digest(path) for path in files})


def remembered(files: Sequence[Path], question: object, answer: Callable[[], str]) -> str:
    """Cache `answer()`, which reads these files. It is computed again only if one of them was touched."""
    stats = [(str(path.absolute()), path.stat()) for path in files]
    stamps = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    key = fingerprint(question, stamps)
    try:
        folder = cached("digests", key, lambda folder: write_json(folder / "answer.json", answer()))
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
