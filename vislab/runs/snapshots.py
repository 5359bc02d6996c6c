"""A few of the samples that each evaluation judged, kept to show how a run's cells developed."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vislab.datasets.inspect.sheets import shown_cells
from vislab.errors import VislabError
from vislab.io.files import atomic
from vislab.io.json_files import check_format
from vislab.metrics.scores import Batch, Judged
from vislab.runs.store.folder import RunFolder
from vislab.splits import Split

SNAPSHOT_FORMAT = 1
CELLS, PER_CELL, BYTES = 12, 8, 3 * 2**18  # the most that a snapshot holds, before compression
MOST_SNAPSHOTS = 32


class Snapshot:
    """Copies samples as they pass on their way to the judges, so it draws no random number."""

    def __init__(self, split: Split, item_shape: tuple[int, ...]) -> None:
        room = max(BYTES // math.prod(item_shape), 2)
        cells = shown_cells(split)
        positions = np.linspace(0, len(cells) - 1, min(len(cells), CELLS, room)).round().astype(int)
        self.kept: dict[int, list[Tensor]] = {cells[position]: [] for position in positions}
        self.per_cell = min(PER_CELL, room // len(self.kept))

    def watch(self, batches: Iterable[Judged]) -> Iterator[Judged]:
        for batch in batches:
            images, cells, *_ = batch
            for image, cell in zip(images, cells.tolist(), strict=True):
                if cell in self.kept and len(self.kept[cell]) < self.per_cell:
                    self.kept[cell].append(image.mul(255).round().to(torch.uint8))
            yield batch

    def save(self, folder: RunFolder, step: int) -> None:
        cells = [cell for cell, images in self.kept.items() for _ in images]
        pixels = [image.numpy() for images in self.kept.values() for image in images]
        if not cells:  # other ranks drew all of these cells
            return
        with atomic(folder.snapshot(step)) as scratch:
            np.savez_compressed(scratch, format_version=SNAPSHOT_FORMAT, cells=cells, pixels=np.stack(pixels))
        _thin(folder)


def _thin(folder: RunFolder) -> None:
    """Past the limit, drop the snapshot that leaves the smallest gap. The first and the last stay."""
    while len(steps := np.array(folder.snapshot_steps())) > MOST_SNAPSHOTS:
        gaps = steps[2:] - steps[:-2]
        folder.snapshot(int(steps[1 + gaps.argmin()])).unlink()


def read_snapshot(path: Path) -> Batch:
    """Images or clips from 0 to 1, and the number of each one's cell."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            version, pixels, cells = int(stored["format_version"]), stored["pixels"], stored["cells"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        raise VislabError(f"{path} is damaged. Restore or remove it.") from None
    check_format(path, {"format_version": version}, SNAPSHOT_FORMAT)
    return torch.from_numpy(pixels) / 255, torch.from_numpy(cells)
