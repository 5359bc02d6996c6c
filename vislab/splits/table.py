"""The items of a dataset: their ids, their cells, and which of them are kept for testing."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from vislab.errors import VislabError, require, require_known
from vislab.io.digests import fingerprint
from vislab.splits.space import FactorSpace

Rows = NDArray[np.int64]
Part = Literal["train", "valid", "test", "all"]
PARTS: tuple[str, ...] = get_args(Part)
TEST_SHARE = 0.2


@dataclass
class Table:
    """What is known of each item, its pixels aside."""

    space: FactorSpace
    ids: list[str]
    labels: NDArray[np.int64]
    """(items, factors): the position of each value in its factor's list."""
    exact: dict[str, dict[str, NDArray[np.float32]]] = field(default_factory=dict)
    """Exact values by factor and name, such as `exact["color"]["r"]`, each of shape (items,)."""
    dropped: dict[str, int] = field(default_factory=dict)
    """How many items were left out, by reason."""
    partition: NDArray[np.int64] | None = None
    """The dataset's own parts, if it has any: 0 for train, 1 for valid and 2 for test."""
    others: NDArray[np.int64] | None = None
    """(items, objects, factors): the labels of all objects that an item shows, with -1 for any value."""

    def __post_init__(self) -> None:
        """Arrays, tensors, data frames' columns and lists all serve."""
        self.ids = _plain_ids(self.ids)
        self.labels = _checked_labels(self.labels, len(self.ids), self.space)
        self.exact = {
            factor: {name: self._column(f"{factor}.{name}", values) for name, values in named.items()}
            for factor, named in self.exact.items()
        }
        if self.partition is not None:
            self.partition = self._column("partition", self.partition)

    def _column(self, name: str, values: Any) -> NDArray[Any]:
        column = np.asarray(values)
        shape = (len(self.ids),)
        require(column.shape == shape, f"Table: {name} must have the shape {shape}, but has {column.shape}.")
        return column

    @cached_property
    def cells(self) -> Rows:
        """The number of each item's cell."""
        return np.ravel_multi_index(tuple(self.labels.T), self.space.shape)

    @cached_property
    def counts(self) -> Rows:
        """The number of items in each cell."""
        return np.bincount(self.cells, minlength=len(self.space))

    @cached_property
    def shuffled(self) -> Rows:
        """All rows, in an order that depends on their ids alone."""
        return np.argsort(np.array([fingerprint(item) for item in self.ids]), kind="stable")

    @cached_property
    def parts(self) -> NDArray[np.int64]:
        """The partition. Without one, a fifth of each cell is for testing, chosen by id."""
        if self.partition is not None:
            return self.partition
        rank, size = self.rank_within(self.cells)
        return 2 * ((rank < np.ceil(size * TEST_SHARE)) & (size > 1))

    def rank_within(self, groups: NDArray[np.int64]) -> tuple[Rows, Rows]:
        """Each item's place in its group, in an order that depends on the ids alone, and its group's size."""
        counts = np.bincount(groups)
        order = self.shuffled[np.argsort(groups[self.shuffled], kind="stable")]
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order)) - (counts.cumsum() - counts)[groups[order]]
        return rank, counts[groups]

    @property
    def exact_names(self) -> list[str]:
        """Such as `size.radius`, in the order of the factors."""
        return [f"{factor}.{name}" for factor in self.space.names for name in self.exact.get(factor, {})]

    @property
    def exact_numbers(self) -> list[int]:
        """How many exact values each factor has."""
        return [len(self.exact.get(factor, ())) for factor in self.space.names]

    def exact_values(self, rows: Rows) -> NDArray[np.float32]:
        """(rows, exact names)."""
        by_factor = [self.exact.get(factor, {}) for factor in self.space.names]
        columns = [column[rows] for named in by_factor for column in named.values()]
        return np.array(columns, dtype=np.float32).reshape(len(columns), len(rows)).T.copy()

    def rows(self, part: Part = "all") -> Rows:
        """Generators, tokenizers and judges learn from `train` alone."""
        require_known("part", [part], PARTS)
        return np.arange(len(self.ids)) if part == "all" else np.flatnonzero(self.parts == PARTS.index(part))

    def first_per_cell(self, rows: Rows, count: int) -> Rows:
        """The first `count` of `rows` in each cell, cell by cell."""
        rows = rows[np.argsort(self.cells[rows], kind="stable")]
        cells = self.cells[rows]
        rank_in_cell = np.arange(len(rows)) - np.searchsorted(cells, cells)
        return rows[rank_in_cell < count]

    def some_per_cell(self, part: Part, count: int) -> Rows:
        """Up to `count` rows of each cell, chosen by id, so that a sorted file does not bias them."""
        return self.first_per_cell(self.shuffled[np.isin(self.shuffled, self.rows(part))], count)

    def take(self, rows: Rows) -> "Table":
        exact = {factor: _take_rows(columns, rows) for factor, columns in self.exact.items()}
        partition = None if self.partition is None else self.partition[rows]
        ids = [self.ids[row] for row in rows]
        others = None if self.others is None else self.others[rows]
        return Table(self.space, ids, self.labels[rows], exact, dict(self.dropped), partition, others)

    @property
    def digest(self) -> str:
        """Changes with any factor, id, label or official part."""
        partition = None if self.partition is None else self.partition.tolist()
        return fingerprint(list(self.space.factors.items()), self.ids, self.cells.tolist(), partition)

    @classmethod
    def of_columns(
        cls,
        space: FactorSpace,
        ids: Sequence[str],
        columns: Mapping[str, tuple[Sequence[str], NDArray[np.int64]]],
        exact: Mapping[str, dict[str, NDArray[np.float32]]] | None = None,
        partition: NDArray[np.int64] | None = None,
    ) -> tuple[Self, Rows]:
        """The items that lie in `space`, and their rows among `ids`.

        `columns` gives each factor all the values that occur, and each item's position among them.
        """
        kept = np.ones(len(ids), dtype=bool)
        labels = []
        dropped: dict[str, int] = {}
        for name, wanted in space.factors.items():
            values, codes = columns[name]
            require_known(name, wanted, values)
            positions = np.array([wanted.index(value) if value in wanted else -1 for value in values])
            labels.append(positions[codes])
            lost = np.bincount(codes[kept & (labels[-1] < 0)], minlength=len(values))
            dropped |= {f"{name} is {value}": int(n) for value, n in zip(values, lost, strict=True) if n}
            kept &= labels[-1] >= 0
        rows = np.flatnonzero(kept)
        exact = {factor: named for factor, named in (exact or {}).items() if factor in space.names}
        table = cls(
            space,
            [ids[row] for row in rows.tolist()],
            np.stack(labels, axis=1)[rows],
            {factor: _take_rows(named, rows) for factor, named in exact.items()},
            dropped,
            None if partition is None else partition[rows],
        )
        return table, rows


def _take_rows(columns: Mapping[str, NDArray[np.float32]], rows: Rows) -> dict[str, NDArray[np.float32]]:
    return {name: values[rows] for name, values in columns.items()}


def _plain_ids(ids: Iterable[Any]) -> list[Any]:
    """Python's own texts and numbers, which can be fingerprinted."""
    listed = ids.tolist() if hasattr(ids, "tolist") else list(ids)
    if set(map(type, listed)) <= {str}:
        return listed
    items = (item.item() if isinstance(item, np.generic) else item for item in listed)
    return [os.fsdecode(item) if isinstance(item, bytes | os.PathLike) else item for item in items]


def _checked_labels(given: Any, items: int, space: FactorSpace) -> NDArray[np.int64]:
    labels = np.asarray(given)
    shape = (items, len(space.names))
    require(
        labels.shape == shape and labels.dtype.kind in "iub",
        f"Table: labels must be whole numbers of shape {shape}, a row for each id and a column for each "
        f"factor, but are {labels.dtype} of shape {labels.shape}.",
    )
    outside = (labels < 0) | (labels >= space.shape)
    if outside.any():
        row, axis = np.argwhere(outside)[0]
        raise VislabError(
            f"Table: row {row} has the label {labels[row, axis]} for {space.names[axis]}. "
            f"A label is the position of a value, from 0 to {space.shape[axis] - 1}."
        )
    return labels.astype(np.int64, copy=False)
