"""A dataset together with its split, as a config or the command line names them."""

import inspect
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vislab.config.classes import import_class
from vislab.datasets.builtin.cars3d import Cars3D
from vislab.datasets.builtin.celeba import CelebA
from vislab.datasets.builtin.cmnist import ColoredMNIST
from vislab.datasets.builtin.dsprites import DSprites
from vislab.datasets.builtin.mosaic import Mosaic
from vislab.datasets.builtin.mpi3d import Mpi3D, Mpi3DComplex
from vislab.datasets.builtin.objects2d import Objects2D
from vislab.datasets.builtin.objects2d_free import FreeObjects2D
from vislab.datasets.builtin.scenes import TASKS
from vislab.datasets.builtin.shapes2d import MEMBERS
from vislab.datasets.builtin.shapes3d import Shapes3D
from vislab.datasets.image_checks import held_out_copies, pixel_warnings, set_aside_test_copies
from vislab.datasets.labelled.arrays import Arrays
from vislab.datasets.labelled.folder import Folder
from vislab.datasets.labelled.spelling import require_no_misspelt_hold_out
from vislab.datasets.source import Rows, Source
from vislab.datasets.video.clevrer import Clevrer
from vislab.datasets.video.covla import Covla
from vislab.datasets.video.kubric import Kubric
from vislab.errors import VislabError, listing, require, unknown
from vislab.io.files import PathLike
from vislab.limits import check_limit
from vislab.progress import note
from vislab.splits import Split, load_split
from vislab.splits.split import cell_mask
from vislab.splits.table import Part

SOURCES: dict[str, type[Source]] = {
    **MEMBERS,
    "objects2d": Objects2D,
    "objects2d-free": FreeObjects2D,
    **TASKS,
    "folder": Folder,
    "shapes3d": Shapes3D,
    "mosaic": Mosaic,
    "dsprites": DSprites,
    "mpi3d": Mpi3D,
    "mpi3d-complex": Mpi3DComplex,
    "cars3d": Cars3D,
    "arrays": Arrays,
    "celeba": CelebA,
    "cmnist": ColoredMNIST,
    "kubric": Kubric,
    "clevrer": Clevrer,
    "covla": Covla,
}
FEW = 20  # test images of a cell, on which a rate of 85% has a 95% interval of about 30 points


@dataclass
class Data:
    source: Source
    split: Split

    def rows(self, part: Part = "all", levels: Sequence[int] | None = None) -> Rows:
        """With `levels`, copies of held-out images belong to none."""
        rows = self.split.rows(self.source.table, part, levels)
        return rows if levels is None else rows[~self.copies[rows]]

    @cached_property
    def copies(self) -> NDArray[np.bool_]:
        return held_out_copies(self.source, self.split)

    def with_random_split(self, coverage: float, seed: int) -> "Data":
        """The same images, with that share of the cells seen."""
        require(not self.split.counts, "data.coverage cannot draw a split of counts.")
        empty = self.source.table.counts == 0
        require(
            not empty.any(),
            f"data.coverage may count any cell as seen, but {self.split.space.listing(empty)} has no image. "
            "Add images, or use a fixed split.",
        )
        return Data(self.source, Split.random(self.split.space, 1 - coverage, seed))

    def counts(self, part: Part, levels: Sequence[int] | None = None) -> Rows:
        return np.bincount(self.source.table.cells[self.rows(part, levels)], minlength=len(self.split.space))

    def warnings(self) -> list[str]:
        """What a reader of results on this data must know."""
        tested = self.counts("test")
        warnings = list(self.source.caveats)
        if self.split.examples:
            warnings.append(
                f"A generator trains on up to {self.split.examples} images of each held-out cell."
            )
        if (empty := self.source.table.counts == 0).any():
            cells = self.split.space.listing(empty)
            warnings.append(f"Empty cells, in which the judge's accuracy can at best be estimated: {cells}.")
        if (few := (tested < FEW) & ~empty).any():
            cells = self.split.space.listing(few)
            warnings.append(
                f"Cells too small to measure on their own, with under {FEW} test images: {cells}."
            )
        return warnings + pixel_warnings(self.source, self.split)

    def check_trainable(self) -> None:
        """Refuse data on which a split's levels or a judge's score would mean nothing."""
        check_limit("cells to train on", len(self.split.space), "The split")
        self.source.verify()
        table, space = self.source.table, self.split.space
        empty = (self.split.levels.ravel() == 0) & (self.counts("train", [0]) == 0)
        require(
            not empty.any(),
            f"The split counts {self.split.space.listing(empty)} as seen, but that cell is empty: "
            "there is no such image to train on, apart from any copies of held-out images. "
            "Add images or hold it out.",
        )
        tested = table.labels[table.rows("test")]
        for axis, (name, values) in enumerate(space.factors.items()):
            for code in np.setdiff1d(np.arange(len(values)), tested[:, axis]):
                ids = [table.ids[row] for row in np.flatnonzero(table.labels[:, axis] == code)]
                require(
                    table.partition is None or not ids,
                    f"The official test part has no image with {name}={values[code]}. If this is a shortened "
                    "copy, add test images. vislab makes its own parts if you move the partition away or, "
                    "for a folder, give the option ignore_parts=true.",
                )
                raise VislabError(
                    f"{name}={values[code]} has too few images ({listing(ids, 3) or 'none'}). "
                    "If it is no misspelling, give it at least two in one cell."
                )


def open_data(
    dataset: str,
    root: PathLike | None = None,
    split: PathLike | Split | None = None,
    hold_out: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
) -> Data:
    """Open a dataset by its name or class path. Without a `split`, cells that have no image are held out."""
    require(split is None or not hold_out, "Give either a split or cells to hold out, not both.")
    if dataset not in SOURCES and "." not in dataset:
        raise unknown("dataset", dataset, SOURCES)
    source_class = SOURCES.get(dataset) or import_class(dataset, Source, trust=True)
    default_split = (
        None if hold_out or source_class.default_split is None else load_split(source_class.default_split)
    )
    chosen = split if split is None or isinstance(split, Split) else load_split(split)

    parameters = inspect.signature(source_class).parameters
    arguments = dict(options or {})
    diagonals = None if "diagonals" in parameters else arguments.pop("diagonals", None)  # of any square grid
    names_cells = split is not None or bool(hold_out)
    for name, value in arguments.items():
        if name not in parameters or name in ("root", "space"):
            raise unknown(f"option of {dataset}", name, sorted(set(parameters) - {"root", "space"}))
        wanted = parameters[name].annotation
        require(wanted is not int or type(value) is int, f"{dataset}: {name} must be a whole number.")
        require(wanted is not bool or type(value) is bool, f"{dataset}: {name} must be true or false.")
        names = isinstance(value, list | tuple | None) and all(isinstance(item, str) for item in value or ())
        require(
            name not in ("factors", "motion") or names or dataset not in SOURCES,
            f"{dataset}: {name} must be a list of names.",
        )
    if "root" in parameters:
        require(root is not None, f"The dataset {dataset} needs --root, or data.root in a config.")
        arguments["root"] = root
    else:
        require(root is None, f"The dataset {dataset} takes no root. For your own images, use `folder`.")
    factors = (
        {name.lower() for name in arguments.get("factors") or ()} if source_class.default_split else set()
    )
    if chosen is None and default_split and factors in (set(), set(default_split.space.names)):
        chosen = default_split
    if chosen and factors:
        require(
            factors == set(chosen.space.names),
            f"The split is over {chosen.space}, not {listing(sorted(factors))}.",
        )
    if "space" in parameters and chosen is not None:
        arguments["space"] = chosen.space
    source = source_class(**arguments)

    space = source.table.space
    if source.holds_out_diagonals and diagonals is None and not names_cells:
        diagonals = space.shape[0] // 2
    if diagonals is not None:
        by_diagonals = Split.diagonals(space, diagonals, first=source.first_diagonal)
        require(  # a run opens its data with its own options, and the split that they gave
            not names_cells or chosen == by_diagonals,
            "Give only one of diagonals, a split and cells to hold out.",
        )
        chosen = by_diagonals
    if chosen is None:
        if default_split:
            note("These factors have no split of their own. Name cells with --hold-out, or give --split.")
        seen = ~cell_mask(space, hold_out).ravel()
        if source.checks_labels:
            require_no_misspelt_hold_out(source.table, ~seen)
        whole_values = bool(Split(space, seen, whole_values=True).unseen_values)
        if empty := int((seen & (source.table.counts == 0)).sum()):
            note(f"{empty} of the {len(space)} cells have no images, and so count as held out.")
        chosen = Split(space, seen & (source.table.counts > 0), whole_values=whole_values)
    require(chosen.space == space, f"The split is over {chosen.space}, but {dataset} has {space}.")
    for factor, values in chosen.unseen_values.items():
        require(
            source.table.exact.get(factor),
            f"No seen cell has {factor}={values[0]}, and {factor} has no exact values to ask for it by, so "
            "no model could learn it. Hold out combinations of values, not a whole value.",
        )
    set_aside_test_copies(source)
    return Data(source, chosen)


def takes_text(dataset: str, option: str) -> bool:
    """Whether the dataset annotates this option as text, or as a list of texts."""
    with suppress(KeyError, ValueError):  # `open_data` names the mistake
        source_class = SOURCES.get(dataset) or import_class(dataset, Source, trust=True)
        annotation = inspect.formatannotation(inspect.signature(source_class).parameters[option].annotation)
        names = set(re.findall(r"(\w+)(?![\w.])", annotation))
        return names - {"None", "Optional", "Sequence", "list"} == {"str"}
    return False


def data_names(data: Mapping[str, Any]) -> dict[str, str]:
    """What to call the dataset and the split of a config's section `data`."""
    dataset = data["dataset"]
    default_split = SOURCES[dataset].default_split if dataset in SOURCES else None
    if data.get("coverage"):
        split = f"{data['coverage']:.0%} of the cells, drawn for each seed; the first seed's is shown"
    elif data["split"]:
        split = Path(data["split"]).name
    elif hold_out := data["hold_out"]:
        cells = [hold_out] if isinstance(hold_out, str) else hold_out
        split = f"without {listing(cells, 3)}"
    elif (diagonals := (data.get("options") or {}).get("diagonals")) is not None:
        split = f"without {diagonals} of its diagonals"
    else:
        split = default_split or "the dataset's own"
    if dataset in ("folder", "arrays"):
        dataset = f"{dataset} {Path(data['root']).name}"
    return {"dataset": dataset, "split": split}
