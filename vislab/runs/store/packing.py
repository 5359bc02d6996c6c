"""A checkpoint outside a run folder carries that folder's files, so that it can stand for the run."""

import shutil
from pathlib import Path

import torch
from torch import Tensor

from vislab.errors import require
from vislab.io.cache import cached
from vislab.io.digests import file_digest
from vislab.runs.store.folder import RunFolder
from vislab.runtime import load_tensors

PACKED = "run_files"
"""The checkpoint's key."""
FILES = (
    "config.yaml",
    "provenance.json",
    "tokenizer.pt",
    "judge.pt",
    "split.json",
    "ceilings.json",
    "gallery.pt",
    "metrics.csv",
    "result.json",
)


def pack(folder: RunFolder) -> dict[str, Tensor]:
    """The bytes of each file."""
    present = [name for name in FILES if (folder / name).exists()]
    return {
        name: torch.frombuffer(bytearray((folder / name).read_bytes()), dtype=torch.uint8) for name in present
    }


def unpack(files: dict[str, Tensor], path: Path) -> RunFolder:
    for name in set(FILES) & set(files):
        (path / name).write_bytes(files[name].numpy().tobytes())
    return RunFolder(path)


def open_folder(path: Path) -> tuple[RunFolder, Path]:
    """The run folder and the checkpoint that a path stands for. Packed files are unpacked into the cache."""
    if not path.is_file() and path.suffix != ".ckpt":
        return RunFolder(path), RunFolder(path).checkpoint
    files = load_tensors(path).get(PACKED)
    if files is None:
        folder = RunFolder(path.resolve().parent.parent)
        require(
            folder.started, f"{path} is not in a run folder's `checkpoints`, so its tokenizer is missing."
        )
        return folder, path

    def build(entry: Path) -> None:
        checkpoint = unpack(files, entry).checkpoint
        checkpoint.parent.mkdir(exist_ok=True)
        shutil.copyfile(path, checkpoint)

    folder = RunFolder(cached("checkpoints", file_digest(path), build))
    return folder, folder.checkpoint
