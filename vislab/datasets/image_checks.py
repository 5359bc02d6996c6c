"""What a dataset's pixels give away: copies across the split, and images that were saved too dark."""

import hashlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from vislab.datasets.builtin.scenes import TASKS
from vislab.datasets.builtin.shapes2d import MEMBERS
from vislab.datasets.source import Rows, Source, Stored
from vislab.io.cache import ReadOnlyCache, cached
from vislab.io.digests import fingerprint
from vislab.progress import slices
from vislab.splits import Split
from vislab.splits.table import PARTS

Hashes = NDArray[np.uint64]
BATCH_VALUES = 2**22
DARK = 24  # of 255. Twelve bits in a file of sixteen reach 16, and resizing overshoots that.


def pixel_bytes(source: Source, rows: Rows) -> NDArray[np.uint8]:
    """The items as a model gets them, in eight bits with the channels last."""
    if isinstance(source, Stored) and source.stored_size == source.image_size:
        return source.pixels[rows]
    return to_bytes(source.images(rows))


def to_bytes(images: Tensor) -> NDArray[np.uint8]:
    return images.movedim(-3, -1).mul(255).round().byte().contiguous().numpy()


def items_per_batch(source: Source) -> int:
    return max(1, BATCH_VALUES // (3 * source.frames * source.image_size**2))


def hash_pixels(items: NDArray[np.uint8]) -> Hashes:
    """A number for each item, equal for equal pixels whatever the file's format."""
    return np.frombuffer(b"".join(hashlib.sha256(item.tobytes()).digest()[:8] for item in items), np.uint64)


def image_hashes(source: Source) -> Hashes:
    rows = np.arange(len(source.table.ids))
    batches = slices(len(rows), items_per_batch(source), "Looking for copies")
    return np.concatenate([hash_pixels(pixel_bytes(source, rows[batch])) for batch in batches])


def cached_hashes(source: Source) -> Hashes:
    def build(folder: Path) -> None:
        np.save(folder / "hashes.npy", image_hashes(source))

    key = fingerprint(source.fingerprint, source.image_size, len(source.table.ids))
    try:
        return np.load(cached("hashes", key, build) / "hashes.npy")
    except ReadOnlyCache:
        return image_hashes(source)


def needs_checks(source: Source) -> bool:
    """Generated images need none, and scenes without objects are meant to be equal."""
    is_generated = type(source) in (MEMBERS | TASKS).values()
    return not (source.labels_only or source.layouts is not None or is_generated)


def held_out_copies(source: Source, split: Split) -> NDArray[np.bool_]:
    """The items of seen cells whose pixels are those of an item of a held-out cell."""
    seen = split.levels.ravel()[source.table.cells] == 0
    if not needs_checks(source) or seen.all():
        return np.zeros_like(seen)
    hashes = cached_hashes(source)
    return seen & np.isin(hashes, hashes[~seen])


def set_aside_test_copies(source: Source) -> None:
    """Where an image is in both the training and the test part, use it in only one.

    A dataset's own test part stays whole. If vislab made the parts, the training part does.
    A cell keeps its copies if it has no other images there, as when all its images are one.
    """
    table = source.table
    if not needs_checks(source):
        return
    hashes = cached_hashes(source)
    train, test = (table.parts == PARTS.index(part) for part in ("train", "test"))
    yields, stays = (test, train) if table.partition is None else (train, test)
    is_copy = yields & np.isin(hashes, hashes[stays])
    is_copy &= np.isin(table.cells, table.cells[yields & ~is_copy])
    if is_copy.any():
        table.parts = np.where(is_copy, PARTS.index("valid"), table.parts)
        side = "testing" if table.partition is None else "training"
        table.dropped[f"from {side} only, as the other part has the same image"] = int(is_copy.sum())


def pixel_warnings(source: Source, split: Split) -> list[str]:
    return _copy_warnings(source, split) + too_dark(source) if needs_checks(source) else []


def _copy_warnings(source: Source, split: Split) -> list[str]:
    table, hashes = source.table, cached_hashes(source)
    warnings = []
    if len(copies := np.flatnonzero(held_out_copies(source, split))):
        held_out = split.levels.ravel()[table.cells] > 0
        original = np.argmax(held_out & (hashes == hashes[copies[0]]))
        warnings.append(
            f"{len(copies)} images of seen cells are left out of training, since held-out cells have them "
            f"too: {table.ids[copies[0]]} equals {table.ids[original]}. Check their labels."
        )
    test = table.rows("test")
    untested = np.zeros(len(table.space), dtype=bool)
    untested[table.cells[test[np.isin(hashes[test], hashes[table.rows("train")])]]] = True
    if untested.any():
        warnings.append(
            f"Cells whose test images are all training images too, so that their ceilings may be too high: "
            f"{table.space.listing(untested)}."
        )
    return warnings


def too_dark(source: Source) -> list[str]:
    """Warn if all images are nearly black. For most datasets, this reads only the first batch."""
    rows = np.arange(len(source.table.ids))
    brightest = 0
    for batch in slices(len(rows), items_per_batch(source), "Checking brightness"):
        brightest = max(brightest, int(pixel_bytes(source, rows[batch]).max()))
        if brightest > DARK:
            return []
    return [dark_warning(brightest)]


def dark_warning(brightest: int) -> str:
    return (
        f"All images are nearly black: the brightest value is {brightest} of 255. "
        "Save them over their files' whole range, which is 0 to 65535 in 16 bits."
    )
