"""A split of a factor space into seen and held-out cells, and its manifest."""

import copy
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vislab.errors import VislabError, require, require_seed, unknown
from vislab.io.digests import fingerprint
from vislab.io.files import PathLike, write_text
from vislab.splits.builtin import celeba, celeba_files, shapes3d
from vislab.splits.builtin.grids import GRIDS
from vislab.splits.manifest import MANIFEST_FORMAT, read_content
from vislab.splits.space import Cell, CellLike, FactorSpace
from vislab.splits.table import PARTS, Part, Rows, Table

NO_LEVEL = -1


class Split:
    """Which cells a generator trains on, and how far from them each other cell lies.

    A cell's level is its least Hamming distance to a seen cell, so seen cells have level 0.
    With `counts`, the one factor is a number of things, and the level is its distance from a seen number.
    Build a split with one of the class methods.
    """

    weights: NDArray[np.float64] | None = None
    """For each cell, the share of its images that is kept. None keeps all."""
    examples: int = 0
    """How many images of each held-out cell a generator trains on."""

    def __init__(
        self, space: FactorSpace, seen: NDArray[np.bool_], counts: bool = False, *, whole_values: bool = False
    ) -> None:
        self.space, self.counts = space, counts
        self.unseen_values: dict[str, list[str]] = {}
        """By factor, the values that no seen cell has."""
        seen = seen.reshape(space.shape)
        if counts:
            values = space.factors[space.names[0]]
            valid = seen.ndim == 1 and seen.any() and all(v.isdecimal() and len(v) < 3 for v in values)
            require(
                valid, "A split of counts has one factor, with values from 0 to 99 of which some are seen."
            )
            numbers = np.array(values, dtype=np.int8)
            self.levels = np.abs(numbers[:, None] - numbers[seen]).min(1)
            return
        for axis, (name, values) in enumerate(space.factors.items()):
            present = np.moveaxis(seen, axis, 0).reshape(len(values), -1).any(axis=1)
            require(
                present.all() or (whole_values and present.any()),
                f"No seen cell has {name}={values[present.argmin()]}, so no model could learn it. "
                "Hold out combinations of values, not a whole value.",
            )
            if not present.all():
                self.unseen_values[name] = [values[code] for code in np.flatnonzero(~present)]
        self.levels = np.where(seen, 0, seen.ndim).astype(np.int8)
        for axis in range(seen.ndim):  # the Hamming distance transform, one factor at a time
            self.levels = np.minimum(self.levels, self.levels.min(axis, keepdims=True) + 1)

    @classmethod
    def explicit(cls, space: FactorSpace, held_out: Iterable[CellLike], counts: bool = False) -> Self:
        """Hold out the listed cells. One that leaves a factor out stands for all of that factor's values."""
        return cls(space, ~cell_mask(space, held_out), counts)

    @classmethod
    def whole_values(cls, space: FactorSpace, held_out: Mapping[str, Sequence[object]]) -> Self:
        """Hold out every cell that has one of these values, to test interpolation or extrapolation.

        A model can be asked for such a value only if the dataset has exact values for its factor.
        """
        require(isinstance(held_out, Mapping), 'Give the values by factor, as in {"size": ["large"]}.')
        cells: list[CellLike] = []
        for name, values in held_out.items():
            listed = [values] if np.isscalar(values) else values
            require(len(listed), f"No value of {name} is listed. Name those to hold out.")
            cells += [{name: value} for value in listed]
        seen = ~cell_mask(space, cells)
        require(seen.any(), "These values hold out every cell. Leave a value of each factor seen.")
        return cls(space, seen, whole_values=True)

    @classmethod
    def band(cls, space: FactorSpace, width: int, *, wrap: bool = False) -> Self:
        """Train on a diagonal band: value i of the first factor with `width` of the second, from value i on.

        Both need as many values. With `wrap`, the band goes on at the first value once it passes the last.
        Further factors take all their values.
        """
        require(
            len(space.shape) > 1 and space.shape[0] == space.shape[1],
            f"A band needs two first factors with as many values, but the space is {space}.",
        )
        side = space.shape[0]
        require(_is_whole(width) and 1 <= width <= side, f"The band's width must be from 1 to {side}.")
        first, second, *_ = np.indices(space.shape)
        offset = (second - first) % side if wrap else second - first
        return cls(space, (offset >= 0) & (offset < width))

    @classmethod
    def diagonals(cls, space: FactorSpace, held_out: int, *, first: int | None = None) -> Self:
        """Hold out so many diagonals of a square grid, at a constant number of training images.

        Diagonal d pairs value i of the first factor with value i + d of the second, wrapping around. The last
        diagonals are held out, or those from `first` on. The seen cells keep two diagonals' worth of images.
        """
        require(
            len(space.shape) > 1 and space.shape[0] == space.shape[1] > 2,
            f"Diagonals need two first factors with as many values, three or more, but the space is {space}.",
        )
        side = space.shape[0]
        require(
            _is_whole(held_out) and 0 <= held_out <= side - 2,
            f"diagonals must be a whole number from 0 to {side - 2}, but is {held_out!r}. "
            "It takes two seen diagonals to tell the factors apart.",
        )
        require(first is None or _is_whole(first), f"first must be a whole number, but is {first!r}.")
        rows, columns, *_ = np.indices(space.shape)
        start = side - held_out if first is None else first
        split = cls(space, (columns - rows - start) % side >= held_out)
        return split.with_weights([({}, 2 / (side - held_out))])

    @classmethod
    def corner(cls, space: FactorSpace, cell: CellLike) -> Self:
        """Train on `cell` and on its neighbours, which differ from it in one factor."""
        centre = space.cell(space.codes(cell))
        others = {name: [v for v in values if v != centre[name]] for name, values in space.factors.items()}
        return cls.threshold(space, others, at_most=1)

    @classmethod
    def threshold(cls, space: FactorSpace, past: Mapping[str, Sequence[object] | int], at_most: int) -> Self:
        """Train on the cells in which at most `at_most` factors are past their threshold.

        `past` gives a factor either the values that count as past, or the index of the first such value.
        """
        count = np.zeros(space.shape, dtype=np.int8)
        for name, values in past.items():
            if isinstance(values, int | np.integer):
                known = space.factors.get(name, [])
                require(0 <= values < len(known), f"There is no value number {values} of a factor {name!r}.")
                values = known[values:]
            chosen = [values] if isinstance(values, str) else values
            for factor, code in {space.partial_codes({name: value}).popitem() for value in chosen}:
                np.moveaxis(count, space.names.index(factor), 0)[code] += 1
        return cls(space, count <= at_most)

    @classmethod
    def random(cls, space: FactorSpace, fraction: float, seed: int = 0) -> Self:
        """Hold out that fraction of the cells, rounded, while every value stays seen."""
        require(0 <= fraction < 1, f"The held-out fraction must be from 0 to below 1, but is {fraction}.")
        require_seed("Split.random", seed)
        count = round(fraction * len(space))
        needed = max(space.shape)
        require(
            count <= len(space) - needed,
            f"{count} of {len(space)} cells cannot be held out: it takes {needed} to show every value.",
        )
        rng = np.random.RandomState(seed)  # the one NumPy stream that is frozen across versions
        cover = tuple(rng.permutation(np.resize(rng.permutation(size), needed)) for size in space.shape)
        free = np.setdiff1d(np.arange(len(space)), np.ravel_multi_index(cover, space.shape))
        seen = np.ones(len(space), dtype=bool)
        seen[rng.permutation(free)[:count]] = False
        return cls(space, seen)

    def with_weights(self, weights: Mapping[str, float] | Iterable[tuple[CellLike, float]]) -> Self:
        """The same split, in which these seen cells keep only that share of their images.

        A cell that leaves a factor out stands for all of its seen cells. Later entries override earlier ones.
        """
        shares = np.ones(self.space.shape) if self.weights is None else self.weights.copy()
        pairs = list(weights.items() if isinstance(weights, Mapping) else weights)
        require(
            all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs),
            'Give the weights by cell, as in {"color=blue": 0.5}.',
        )
        for cell, weight in pairs:
            is_number = isinstance(weight, float | np.floating) or _is_whole(weight)
            require(
                is_number and 0 < weight <= 1,
                f"The weight of {cell} must be above 0 and at most 1, but is {weight!r}.",
            )
            chosen = cell_mask(self.space, [cell]) & (self.levels == 0)
            require(chosen.any(), f"{cell} is held out, so it can have no weight.")
            shares[chosen] = weight
        split = copy.copy(self)
        split.weights = shares if (shares < 1).any() else None
        return split

    def with_examples(self, examples: int) -> Self:
        """The same split, in which a generator also trains on so many images of each held-out cell."""
        require(_is_whole(examples) and examples >= 0, f"examples must be a whole number, not {examples!r}.")
        require(not (examples and self.counts), "A split of counts takes no examples.")
        require(not examples or self.levels.any(), "No cell is held out, so none can have examples.")
        split = copy.copy(self)
        split.examples = int(examples)
        return split

    def level(self, cell: CellLike) -> int:
        """The least number of factors in which the cell differs from a seen one."""
        return int(self.levels[self.space.codes(cell)])

    def cells(self, level: int | None = None) -> list[Cell]:
        """The cells of one level, or all cells, in the space's order."""
        if level is None:
            return self.space.cells()
        return [self.space.cell(codes) for codes in np.argwhere(self.levels == level)]

    def rows(self, table: Table, part: Part = "all", levels: Sequence[int] | None = None) -> Rows:
        """The rows of a part, and of those the ones at these `item_levels`."""
        rows = table.rows(part)
        return rows if levels is None else rows[np.isin(self.item_levels(table)[rows], levels)]

    def item_levels(self, table: Table) -> NDArray[np.int8]:
        """That of each item's cell, and 0 for the examples of held-out cells.

        An item has NO_LEVEL if a weight drops it, or if it is of a seen cell and shows a held-out one too.
        """
        levels = self.levels.ravel()[table.cells]
        levels[self.leaks(table) | self.thinned(table)] = NO_LEVEL
        if self.examples:
            examples = table.some_per_cell("train", self.examples)
            levels[examples[levels[examples] > 0]] = 0
        return levels

    def thinned(self, table: Table) -> NDArray[np.bool_]:
        """The items that the weights drop. Each part of a cell keeps its share, and at least one."""
        if self.weights is None:
            return np.zeros(len(table.ids), dtype=bool)
        rank, size = table.rank_within(table.cells * len(PARTS) + table.parts)
        return rank >= np.maximum(np.rint(self.weights.ravel()[table.cells] * size), 1)

    def leaks(self, table: Table) -> NDArray[np.bool_]:
        """The items of seen cells that show an object which fits no seen cell."""
        if table.others is None or not table.others.size:
            return np.zeros(len(table.ids), dtype=bool)
        objects, inverse = np.unique(table.others.reshape(-1, self.levels.ndim), axis=0, return_inverse=True)
        regions = [tuple(slice(None) if code < 0 else code for code in codes) for codes in objects]
        held_out = np.array([self.levels[region].all() for region in regions])
        shows_held_out = held_out[inverse].reshape(len(table.ids), -1).any(1)
        return shows_held_out & (self.levels.ravel()[table.cells] == 0)

    def ids(
        self,
        dataset: str,
        root: PathLike | None = None,
        *,
        levels: Sequence[int] | None = None,
        part: Part = "all",
    ) -> list[str]:
        """The items of `celeba`, `shapes3d`, `dsprites`, `mpi3d` or `cars3d` at these levels.

        CelebA's ids are file names. Shapes3D's are row numbers, without a root those of the original file.
        The others take no root, and give the ids of the original files.
        """
        if dataset in GRIDS:
            require(
                root is None,
                f"The ids of {dataset} are the rows of its makers' whole dataset, and take no root. "
                "Those of your own file are the `ids` of what `load_dataset` gives.",
            )
            table, _ = GRIDS[dataset].table(self.space)
        elif dataset == "shapes3d":
            codes = None if root is None else shapes3d.read_codes(shapes3d.open_file(root))
            table, _ = shapes3d.SHAPES3D.table(self.space, codes)
        elif dataset != "celeba":
            raise unknown("dataset with ids of its own", dataset, ["shapes3d", "celeba", *GRIDS])
        elif root is None:
            raise VislabError("CelebA's ids need a root: the folder that holds its attributes.")
        else:
            annotations = celeba_files.read_annotations(root, celeba_files.survey(root)[0])
            table, _ = celeba.read_table(annotations, space=self.space)
        return [table.ids[row] for row in self.rows(table, part, levels)]

    @property
    def fingerprint(self) -> str:
        """Identifies the factors, their values in order, the held-out cells, and any weights and examples."""
        kind: list[object] = ["counts"] if self.counts else []
        if self.weights is not None:
            kind += ["weights", self.weights.ravel().tolist()]
        if self.examples:
            kind += ["examples", self.examples]
        return fingerprint(list(self.space.factors.items()), np.flatnonzero(self.levels).tolist(), *kind)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Split) and self.fingerprint == other.fingerprint

    def __repr__(self) -> str:
        return f"Split({self.space.names}, cells per level: {np.bincount(self.levels.ravel()).tolist()})"

    def save(self, path: PathLike) -> None:
        """Write the manifest: JSON with one factor or cell a line."""

        def lines(items: Iterable[object]) -> str:
            return ",".join(f"\n    {json.dumps(item, ensure_ascii=False)}" for item in items)

        factors = lines({"name": name, "values": values} for name, values in self.space.factors.items())
        held_out = lines(self.space.cell(codes) for codes in np.argwhere(self.levels))
        options = {"counts": self.counts, "whole_values": bool(self.unseen_values), "examples": self.examples}
        kind = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in options.items() if value)
        weights = ""
        if self.weights is not None:
            entries = (
                {"cell": self.space.cell(codes), "weight": self.weights[*codes]}
                for codes in np.argwhere(self.weights < 1)
            )
            weights = f',\n  "weights": [{lines(entries)}\n  ]'
        write_text(
            Path(path).expanduser(),
            f'{{\n  "format_version": {MANIFEST_FORMAT},\n  "fingerprint": "{self.fingerprint}",\n'
            f'{kind}  "factors": [{factors}\n  ],\n  "held_out": [{held_out}\n  ]{weights}\n}}\n',
        )


def cell_mask(space: FactorSpace, cells: Iterable[CellLike]) -> NDArray[np.bool_]:
    """A cell that leaves a factor out stands for all of that factor's values."""
    mask = np.zeros(space.shape, dtype=bool)
    for cell in [cells] if isinstance(cells, str | Mapping) else cells:
        codes = space.partial_codes(cell)
        mask[tuple(codes.get(name, slice(None)) for name in space.names)] = True
    return mask


def _is_whole(number: object) -> bool:
    return isinstance(number, int | np.integer) and not isinstance(number, bool)


def read_manifest(path: Path) -> Split:
    manifest = read_content(path)
    try:
        space = FactorSpace({factor["name"]: factor["values"] for factor in manifest["factors"]})
        seen = ~cell_mask(space, manifest["held_out"])
        whole_values = manifest.get("whole_values", False)
        split = Split(space, seen, manifest.get("counts", False), whole_values=whole_values)
        split = split.with_examples(manifest.get("examples", 0))
        if weights := manifest.get("weights"):
            split = split.with_weights((entry["cell"], entry["weight"]) for entry in weights)
    except VislabError as error:
        raise VislabError(f"{path}: {error}") from None
    require(
        manifest.get("fingerprint", split.fingerprint) == split.fingerprint,
        f"{path} was changed after it was written. If that was meant, remove its fingerprint line.",
    )
    return split
