"""Signs that the scores of some samples will not measure the model that drew them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vislab.datasets.image_checks import (
    DARK,
    Hashes,
    cached_hashes,
    dark_warning,
    hash_pixels,
    to_bytes,
)
from vislab.datasets.source import Rows, Source
from vislab.faults import Fault
from vislab.metrics.judges.base import Judge
from vislab.metrics.judges.changes import CHANGES
from vislab.metrics.judges.learned import LearnedJudge
from vislab.metrics.scores import Batch, Score, source_batches
from vislab.splits import Split

EVIDENCE = 4  # samples, below which a pattern among them may be chance
COPIED_SHARE = 0.02  # of a cell's samples may equal real images by chance, where those are simple
SIGNATURE = 32  # hashes that stand for a set of samples
READ_PER_CELL = 32
AGREEMENT = 0.7  # of a cell's samples, which the judge must read as one and the same other cell
SHORT_OF_CEILING = 0.95  # below this share of its ceiling on seen cells, a factor may be misread
HISTOGRAM_IMAGES = 512
HISTOGRAM_EDGES = [0, 1, 64, 128]  # zero has a bin of its own, and noise on a light background has no effect


@dataclass
class RealImages:
    """What the checks must know of a dataset. No image can be recovered from it."""

    ids: list[str]
    hashes: Hashes
    histogram: NDArray[np.int64]
    """Of the 256 values, in a fixed random choice of the images."""

    @classmethod
    def describe(cls, source: Source) -> "RealImages":
        ids = source.table.ids
        rows = np.random.default_rng(0).permutation(len(ids))[: max(1, HISTOGRAM_IMAGES // source.frames)]
        histogram = np.zeros(256, dtype=np.int64)
        for images, _ in source_batches(source, rows, "Reading real images"):
            histogram += np.bincount(to_bytes(images).ravel(), minlength=256)
        return cls(ids, telltale_hashes(source), histogram)

    @classmethod
    def of(cls, ids: list[str], batches: Iterable[Batch]) -> "RealImages":
        """Of these images alone, which may be none."""
        hashes, histogram = [np.empty(0, dtype=np.uint64)], np.zeros(256, dtype=np.int64)
        for images, _ in batches:
            pixels = to_bytes(images)
            hashes.append(hash_pixels(pixels))
            histogram += np.bincount(pixels.ravel(), minlength=256)
        return cls(ids, np.concatenate(hashes), histogram)

    @property
    def repeat_by_chance(self) -> bool:
        """Whether so few images are possible that equal pixels say nothing. Then it keeps no hashes."""
        return bool(self.ids) and not len(self.hashes)

    def state_dict(self) -> dict[str, Any]:
        hashes = torch.tensor(self.hashes.view(np.int64))
        return {"ids": self.ids, "hashes": hashes, "histogram": torch.tensor(self.histogram)}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> "RealImages":
        return cls(state["ids"], state["hashes"].numpy().view(np.uint64), state["histogram"].numpy())


class Inspection:
    """Sees the samples a batch at a time, and keeps 16 bytes of each."""

    def __init__(self, split: Split, judge: Judge, names: Sequence[str] = ()) -> None:
        self.split, self.judge, self.names = split, judge, names
        self.hash_batches: list[Hashes] = []
        self.cell_batches: list[Rows] = []
        self.histogram = np.zeros(256, dtype=np.int64)
        self.readings: dict[int, list[int]] = {}
        """For each cell, the cells that the judge reads in its first samples, with -1 where it reads none."""

    def add(self, images: Tensor, cells: Tensor, classes: Tensor) -> None:
        """`classes` are those that the judge read."""
        pixels = to_bytes(images)
        self.hash_batches.append(hash_pixels(pixels))
        self.cell_batches.append(cells.numpy())
        self.histogram += np.bincount(pixels.ravel(), minlength=256)
        codes = classes.numpy()
        read = np.ravel_multi_index(tuple(codes.T), self.split.space.shape, mode="clip")
        read[(codes < 0).any(axis=1)] = -1
        for cell, shown in zip(cells.tolist(), read.tolist(), strict=True):
            if len(self.readings.setdefault(cell, [])) < READ_PER_CELL:
                self.readings[cell].append(shown)

    def faults(self, real: RealImages) -> list[Fault]:
        if real.repeat_by_chance:
            return []
        hashes, cells = np.concatenate(self.hash_batches), np.concatenate(self.cell_batches)
        return sample_faults(self.split, *without_empty_scenes(self.split, hashes, cells), real.hashes)

    def signature(self) -> list[int]:
        """The smallest hashes of the samples. Two sets share about as many of these as they do of images."""
        return np.unique(np.concatenate(self.hash_batches))[:SIGNATURE].tolist()

    def warnings(self, real: RealImages, scores: Sequence[Score]) -> list[str]:
        """`scores` are those of the samples, and the ceilings."""
        hashes, cells = np.concatenate(self.hash_batches), np.concatenate(self.cell_batches)
        varied, their_cells = without_empty_scenes(self.split, hashes, cells)
        warnings = [] if real.repeat_by_chance else repeated(self.split, varied, their_cells)
        warnings += copied(varied, real, self.names) + missing_cells(self.split, cells)
        brightest = int(np.flatnonzero(self.histogram).max())
        warnings += [dark_warning(brightest)] if brightest <= DARK else clamped(self.histogram, real)
        real_accuracy = [row["value"] for row in scores if row["metric"] == "real_accuracy"]
        if real_accuracy and np.mean(real_accuracy) >= 0.5:  # or the judge is at fault
            warnings += mislabelled(self.split, self.readings) or misread(self.split, self.judge, scores)
        return warnings


def telltale_hashes(source: Source) -> Hashes:
    """Those of the real images that a sample can equal only by being a copy."""
    return np.empty(0, dtype=np.uint64) if source.repeats_by_chance else cached_hashes(source)


def without_empty_scenes(split: Split, hashes: Hashes, cells: Rows) -> tuple[Hashes, Rows]:
    """Those are meant to equal each other, and the dataset's."""
    empty = [cell for cell, count in enumerate(split.space.factors[split.space.names[0]]) if count == "0"]
    kept = ~np.isin(cells, empty if split.counts else [])
    return hashes[kept], cells[kept]


def sample_faults(split: Split, hashes: Hashes, cells: Rows, real_hashes: Hashes) -> list[Fault]:
    copies = np.bincount(cells, weights=np.isin(hashes, real_hashes))
    found = {
        Fault.COPIES: (copies > COPIED_SHARE * np.bincount(cells)).any(),
        Fault.REPEATS: bool(repeated(split, hashes, cells)),
    }
    return [fault for fault in found if found[fault]]


def repeated(split: Split, hashes: Hashes, cells: Rows) -> list[str]:
    """Half or more of the samples, or of a cell's, repeat an image."""
    distinct = len(np.unique(hashes))
    advice = "so the scores rest on fewer samples than they state. Draw each with another seed."
    if len(hashes) >= EVIDENCE and 2 * distinct <= len(hashes):
        return [f"The samples repeat: of {len(hashes)} images, {distinct} distinct, {advice}"]
    pairs = np.unique(np.stack([cells, hashes.view(np.int64)], axis=1), axis=0)
    distinct_in_cell = np.bincount(pairs[:, 0], minlength=len(split.space))
    counts = np.bincount(cells, minlength=len(split.space))
    repeating = (counts >= EVIDENCE) & (2 * distinct_in_cell <= counts)
    if not repeating.any():
        return []
    return [f"The samples repeat in {split.space.listing(repeating)}: at most half are distinct, {advice}"]


def copied(hashes: Hashes, real: RealImages, names: Sequence[str]) -> list[str]:
    copies = np.flatnonzero(np.isin(hashes, real.hashes))
    if not len(copies):
        return []
    name = names[copies[0]] if names else f"sample {copies[0]}"
    original = real.ids[np.argmax(real.hashes == hashes[copies[0]])]
    return [
        f"{len(copies)} of the {len(hashes)} samples are the dataset's own images, pixel for pixel: "
        f"{name} is its {original}. Their scores are not those of a model."
    ]


def missing_cells(split: Split, cells: Rows) -> list[str]:
    missing = np.bincount(cells, minlength=len(split.space)) == 0
    if not missing.any():
        return []
    return [
        f"{missing.sum()} of {len(missing)} cells have no samples: {split.space.listing(missing)}. "
        "Each level averages those that have, so it cannot be compared with a whole level."
    ]


def clamped(histogram: NDArray[np.int64], real_images: RealImages) -> list[str]:
    """Saving values from -1 to 1 as if they ran from 0 to 1 turns x into max(0, 2x - 1).

    The sign is a histogram far nearer to that of real images so treated than to that of real images.
    """
    if not real_images.histogram.any():
        return []
    drawn = histogram / histogram.sum()
    real = real_images.histogram / real_images.histogram.sum()
    real_clamped = np.bincount(np.maximum(0, 2 * np.arange(256) - 255), weights=real)

    def distance(other: NDArray[np.number]) -> float:
        return float(np.abs(np.add.reduceat(drawn - other, HISTOGRAM_EDGES)).sum())

    if drawn[0] < real[0] + 0.01 or distance(real_clamped) > distance(real) / 2:
        return []
    return [
        f"The samples look clamped: {drawn[0]:.0%} of their values are 0, against {real[0]:.0%} in real "
        "images. If the model draws from -1 to 1, save (image + 1) / 2."
    ]


def mislabelled(split: Split, readings: dict[int, list[int]]) -> list[str]:
    """Seen cells fail, and yet the samples follow their labels: each cell's show one other cell.

    An untrained model fails too, but it draws the same, or anything, whatever the label.
    """
    seen = [cell for cell in sorted(readings) if split.levels.flat[cell] == 0]
    if not seen:
        return []
    shown = {cell: other for cell, read in readings.items() if (other := _agreed(read)) not in (cell, -1)}
    shown_by_seen = [shown[cell] for cell in seen if cell in shown]
    seen_accuracy = np.mean([readings[cell].count(cell) / len(readings[cell]) for cell in seen])
    swapped = len(set(shown_by_seen)) >= 2 and 2 * len(shown_by_seen) >= len(seen)
    shifted = len(set(shown.values())) >= 2 and seen_accuracy < 0.1
    if not (swapped or shifted):
        return []
    example = next(cell for cell in [*seen, *sorted(shown)] if cell in shown)
    label, content = (split.space.format(split.space.cell_at(cell)) for cell in (example, shown[example]))
    return [
        f"The labels may be shifted or swapped: the samples of {len(shown)} cells show another cell, as "
        f"those labelled {label} show {content}. Check the order of the rows and of each factor's values."
    ]


def misread(split: Split, judge: Judge, scores: Sequence[Score]) -> list[str]:
    """A factor fails even on seen cells, and the judge cannot read it in images that are drawn otherwise."""
    if not isinstance(judge, LearnedJudge):
        return []

    def on_seen_cells(metric: str) -> list[float]:
        return [row["value"] for row in scores if (row["level"], row["metric"]) == (0, metric)]

    limits = []
    for factor, stands in zip(split.space.names, judge.stands.tolist(), strict=True):
        drawn, real = on_seen_cells(f"accuracy.{factor}"), on_seen_cells(f"real_accuracy.{factor}")
        if drawn and real and np.mean(drawn) < SHORT_OF_CEILING * np.mean(real) and not all(stands):
            changes = [change for change, stood in zip(CHANGES, stands, strict=True) if not stood]
            limits.append(f"{factor} only in objects of the dataset's own {' and '.join(changes)}")
    if not limits:
        return []
    return [
        f"The samples fail on seen cells, and the judge reads {'; '.join(limits)}. "
        "If they differ from the dataset in that way, their scores measure the difference."
    ]


def _agreed(read: list[int]) -> int:
    """The cell that most of these readings name, or -1."""
    cells, counts = np.unique(read, return_counts=True)
    return int(cells[counts.argmax()]) if counts.max() >= max(EVIDENCE, AGREEMENT * len(read)) else -1
