"""Scoring a labelled folder of samples, whichever model drew them."""

import os
from pathlib import Path

import numpy as np
import torch

from vislab.datasets.inspect.sheets import shown_cells
from vislab.datasets.labelled.folder import Folder
from vislab.datasets.labelled.parts import NONE
from vislab.datasets.registry import Data
from vislab.datasets.video.files import frame_size
from vislab.errors import listing, require
from vislab.io.files import PathLike
from vislab.metrics.copying import SHOWN, save_nearest
from vislab.metrics.features.encoders import Encoder
from vislab.metrics.scorer import Scorer, Scores
from vislab.metrics.scores import full_size_batches, source_batches
from vislab.splits import Split

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".mp4"}
READ_AS_MASKS = (
    "The samples are nearly black, with values of 0 and 1 alone, so they were read as masks in which "
    "1 is white. If they are not masks, multiply them by 255 before they become bytes."
)
JPEG_SUFFIXES = (".jpg", ".jpeg")
ILL_FORMED = 0.05  # of a level's samples may be right and yet not well formed, before compression is blamed
STRAY_FILES, STRAY_SHARE = 3, 0.05  # unlisted images that are let pass, such as a grid or a contact sheet


def open_samples(
    folder: PathLike, split: Split, image_size: int, frames: int, scenes: bool, resize: str
) -> Folder:
    """The folder's labels say which cell each image was meant to show."""
    require(
        not scenes,
        "A scene is judged against the layout that was asked for, which a labelled folder does not give. "
        "Score scenes in Python, with vislab.metrics.load_scorer.",
    )
    how = resize if frames == 1 else None
    samples = Folder(
        folder, image_size, space=split.space, frames=frames, resize=how, part_column=NONE, ignore_parts=True
    )
    samples.verify()
    return samples


def score_samples(samples: Folder, scorer: Scorer) -> Scores:
    rows = np.arange(len(samples.table.ids))
    is_zero_shot = scorer.ruler.zero_shot_judge is not None
    batches = full_size_batches if is_zero_shot else source_batches
    scores = scorer.judge(batches(samples, rows, "Judging"), names=samples.table.ids)
    masks = [READ_AS_MASKS] if samples.is_mask else []
    about_files = [*masks, *samples.caveats, *unlisted(samples)]
    if not is_zero_shot:
        about_files += [*enlarged(samples), *compressed(samples, scores)]
    scores["warnings"] = about_files + scores["warnings"]
    return scores


def save_nearest_to_samples(path: Path, samples: Folder, data: Data, encoder: Encoder) -> None:
    table = samples.table
    rows = np.flatnonzero(np.isin(table.cells, shown_cells(data.split, table.cells)))
    shown = table.first_per_cell(rows, SHOWN)
    save_nearest(path, encoder, data, samples.images(shown), torch.from_numpy(table.cells[shown]))


def unlisted(samples: Folder) -> list[str]:
    listed, stray = set(samples.table.ids), []
    for folder, subfolders, names in os.walk(samples.root):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        for name in names:
            path = Path(folder, name).relative_to(samples.root)
            is_image = path.suffix.lower() in IMAGE_SUFFIXES and not name.startswith(".")
            if is_image and path.as_posix() not in listed:
                stray.append(path.as_posix())
    if len(stray) <= min(len(listed), max(STRAY_FILES, STRAY_SHARE * len(listed))):
        return []
    return [
        f"{len(stray)} of the folder's {len(stray) + len(listed)} images are not listed in "
        f"{samples.listed_in}, and were not scored: {listing(sorted(stray), 3)}. "
        "List every sample, or move the others away."
    ]


def enlarged(samples: Folder) -> list[str]:
    sizes = {samples.table.ids[row]: frame_size(file) for row, file in samples.files("Checking sizes")}
    small = [name for name, size in sizes.items() if min(size) < samples.image_size]
    if not small:
        return []
    width, height = sizes[small[0]]
    return [
        f"{len(small)} of the {len(sizes)} samples are smaller than the judge's {samples.image_size} pixels, "
        f"and were enlarged: {small[0]} is {width}×{height}. Draw larger ones, or lower --image-size."
    ]


def compressed(samples: Folder, scores: Scores) -> list[str]:
    """JPEG blurs the edges of small and coloured objects most, so it may pass for a failure to compose."""
    count = sum(name.lower().endswith(JPEG_SUFFIXES) for name in samples.table.ids)
    sampled = [level for level in scores["levels"].values() if "accuracy" in level]
    ill_formed = max(level["accuracy"] - level["well_formed_accuracy"] for level in sampled)
    if not count or ill_formed <= ILL_FORMED:
        return []
    return [
        f"{count} of the {len(samples.table.ids)} samples are JPEG files. Compression can make a perfect "
        "sample ill formed, and does so more in some cells than in others. Save them as PNG."
    ]
