"""MOSAIC's rendered scenes (Jeong et al., arXiv 2605.00273), whose labels are in their files' names."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.images import read_image, require_size
from vislab.datasets.source import Stored, Table
from vislab.errors import VislabError, listing, require
from vislab.io.cache import remembered
from vislab.io.digests import file_digest, fingerprint
from vislab.io.files import PathLike
from vislab.progress import track
from vislab.splits import FactorSpace
from vislab.splits.builtin.scenes import COUNTS

COLORS = {  # in MOSAIC's order, on which its diagonals depend
    "(1, 0, 0, 1)": "red",
    "(0, 1, 0, 1)": "green",
    "(0, 0, 1, 1)": "blue",
    "(1, 1, 0, 1)": "yellow",
    "(1, 0, 1, 1)": "purple",
    "(1, 0.5, 0, 1)": "orange",
    "(0, 1, 1, 1)": "cyan",
    "(0.5, 0.5, 0.5, 1)": "gray",
    "(1, 1, 1, 1)": "white",
    "(0, 0, 0, 1)": "black",
}
NUMBERS = [str(number) for number in range(1, 11)]
VALUES = {  # of each factor, by their spelling in a file's name
    "sphere": COLORS,
    "cube": COLORS,
    "color": COLORS,
    "count": dict(zip(NUMBERS, COUNTS, strict=True)),
    "position": dict(zip(NUMBERS, NUMBERS, strict=True)),
}
IMAGE = re.compile(r"\.(png|jpe?g|webp|bmp|tiff?)\s*$", re.IGNORECASE)
RGBA, PNG = r"\([^()]*\)", r"\.(?i:png)"
NAMES = {  # A task's factors are in the order in which MOSAIC's diagonal d pairs value i with value i + d.
    ("sphere", "cube"): re.compile(rf"(?P<sphere>{RGBA})_(?P<cube>{RGBA})_\d+{PNG}"),
    ("count", "color"): re.compile(rf"(?P<color>{RGBA})_\d+_(?P<count>\d+){PNG}"),
    ("position", "color"): re.compile(rf"{RGBA}_(?P<color>{RGBA})_position(?P<position>\d+)_\d+{PNG}"),
}


class Mosaic(Stored):
    """One of MOSAIC's folders: attribution, counting or position. The names of its files say which.

    Args:
        root: The folder that holds the images.
        image_size: Images are resized to this side.
        space: The factors and values to keep. By default those that the folder has.
    """

    first_diagonal = 0

    def __init__(self, root: PathLike, image_size: int = 64, space: FactorSpace | None = None) -> None:
        require_size("mosaic", image_size)
        self.image_size = self.stored_size = image_size
        self.root = Path(root).expanduser()
        require(self.root.is_dir(), f"{self.root} is not a folder. Name one of MOSAIC's folders of images.")
        names = sorted(path.name for path in self.root.glob("[!.]*") if IMAGE.search(path.name))
        columns = _read_labels(self.root, names)
        found = FactorSpace({factor: values for factor, (values, _) in columns.items()})
        space = space or found
        require(space.names == found.names, f"The split is over {space}, but {self.root} has {found}.")
        self.table, _ = Table.of_columns(space, names, columns)
        self.holds_out_diagonals = space.shape[0] == space.shape[1] > 2
        paths = [self.root / name for name in self.table.ids]
        digest = remembered(paths, "mosaic", lambda: _digest(paths))
        self.content = fingerprint(digest, image_size)
        self.fingerprint = fingerprint(self.content, self.table.digest)

    def decode(self, pixels: NDArray[np.uint8]) -> None:
        for row, name in enumerate(track(self.table.ids, "Reading images")):
            pixels[row] = read_image(self.root / name, self.image_size)


def _digest(paths: list[Path]) -> str:
    return fingerprint([file_digest(path) for path in track(paths, "Checking images")])


def _read_labels(root: Path, names: list[str]) -> dict[str, tuple[list[str], NDArray[np.int64]]]:
    """For each factor, the values that occur, and each file's position among them."""
    tasks = Counter(task for name in names for task, pattern in NAMES.items() if pattern.fullmatch(name))
    require(
        tasks,
        f"{root} has no image named as MOSAIC's are, such as `(1, 0, 0, 1)_0_3.png`. "
        "Name the folder of one task, such as comfort_ball_count_composition_subset.",
    )
    [(factors, _)] = tasks.most_common(1)
    labels = []
    for name in names:
        match = NAMES[factors].fullmatch(name)
        if match is None:
            raise VislabError(f"{root / name} is not named as the folder's other images are. Move it away.")
        for factor in factors:
            require(
                match[factor] in VALUES[factor],
                f"{root / name}: {match[factor]} is no {factor} of MOSAIC's, which has "
                f"{listing(VALUES[factor], 3)}. Move the file away.",
            )
        labels.append(match)
    columns = {}
    for factor in factors:
        spelt = [match[factor] for match in labels]
        present = sorted(set(spelt), key=list(VALUES[factor]).index)
        columns[factor] = (
            [VALUES[factor][each] for each in present],
            np.array(list(map(present.index, spelt))),
        )
    return columns
