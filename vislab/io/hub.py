"""Files of the Hugging Face hub, through its own cache, and the revisions of models."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from vislab.errors import VislabError, require
from vislab.io.cache import remembered
from vislab.io.digests import file_digest, fingerprint


def is_commit(revision: object) -> bool:
    return isinstance(revision, str) and bool(re.fullmatch("[0-9a-f]{40}", revision))


def split_revision(name: str) -> tuple[str, str]:
    """The two parts of `NAME@REVISION`. The second may be empty, and a folder's name may have an @."""
    if "@" not in name or Path(name).is_dir():
        return name, ""
    place, _, revision = name.rpartition("@")
    return place, revision


def folder_revision(folder: Path, patterns: Iterable[str]) -> str:
    """What stands for a commit if a model is a folder: a fingerprint of the files that match a pattern."""
    files = sorted(file for pattern in patterns for file in folder.glob(pattern))
    return remembered(files, "revision", lambda: fingerprint(*map(file_digest, files)))


def hub_file(repository: str, file: str, revision: str | None, failure: str) -> Path:
    """Download a file unless the cache has it. If it cannot be had, the message begins with `failure`."""
    from huggingface_hub import hf_hub_download

    for name in (file, revision or ""):  # huggingface_hub joins both to the path of its cache
        is_relative = not re.match(r"[/\\]|\w:", name) and ".." not in name
        require(is_relative, f"{failure} {name!r} is a path, and no name on the hub.")
    try:
        return Path(hf_hub_download(repository, file, revision=revision or None))
    except Exception as error:  # the hub's own errors, and those of whichever HTTP library it uses
        problem = str(error).strip().partition("\n")[0]
        raise VislabError(f"{failure} {problem}") from None


def commit_of(file: Path) -> str:
    """Of a file that `hub_file` gave, which lies at snapshots/<commit>/<name>."""
    snapshot = next(
        folder for folder in file.parents if folder.parent.name == "snapshots" and is_commit(folder.name)
    )
    return snapshot.name


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Load a model without transformers' remarks and bars, and then leave both as they were."""
    from transformers import logging

    with ExitStack() as stack:
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        if logging.is_progress_bar_enabled():
            stack.callback(logging.enable_progress_bar)
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        yield
