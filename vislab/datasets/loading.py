"""Any source as a plain torch Dataset."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from vislab.datasets.image_checks import pixel_warnings
from vislab.datasets.images import to_frames
from vislab.datasets.registry import Data, open_data
from vislab.datasets.source import Rows
from vislab.errors import require
from vislab.io.files import PathLike
from vislab.progress import note
from vislab.splits import Split
from vislab.splits.table import Part

Transform = Callable[[Any], Any]


class Items(Dataset[tuple[Any, ...]]):
    """An image, the position of each factor's value in `split.space.factors`, and the exact values."""

    def __init__(self, data: Data, rows: Rows, transform: Transform | None, exact: bool = False) -> None:
        self.source, self.split = data.source, data.split
        self.rows, self.transform, self.exact = rows, transform, exact
        self.ids = [data.source.table.ids[row] for row in rows]
        self.exact_names = data.source.table.exact_names

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        table, row = self.source.table, self.rows[index, None]
        image: Any = self.source.images(row)[0]
        if self.transform is not None:
            frames = to_frames(image)
            image = self.transform(frames if self.source.frames > 1 else frames[0])
        labels = torch.from_numpy(table.labels[row][0])
        if self.exact:
            return image, labels, torch.from_numpy(table.exact_values(row)[0])
        return image, labels


def load_dataset(
    name: str,
    *,
    root: PathLike | None = None,
    split: PathLike | Split | None = None,
    hold_out: Sequence[str] = (),
    levels: Sequence[int] | None = None,
    part: Part = "all",
    transform: Transform | None = None,
    exact: bool = False,
    **options: Any,
) -> Items:
    """The images of some levels of a split; `levels=[0]` are those that a generator may train on.

    An image is a float tensor (3, size, size) from 0 to 1. A `transform` gets a PIL image instead, as in
    torchvision. A clip is (frames, 3, size, size), or a list of PIL images.
    `part="train"` leaves out the images on which ceilings are measured.
    An item is the image and its labels. With `exact`, its exact values follow, in the order of `exact_names`.
    """
    data = open_data(name, root, split, hold_out, options)
    rows = data.rows(part, levels)
    require(len(rows), f"{name} has no images in the part {part} at the levels {levels} of {data.split}.")
    data.source.verify()  # now, and not in each of a loader's workers
    for warning in pixel_warnings(data.source, data.split):
        note(warning)
    return Items(data, rows, transform, exact)
