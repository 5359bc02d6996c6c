"""Datasets that show every combination of a few columns, and the factors that a user makes of those."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vislab.errors import require, require_known
from vislab.splits.space import FactorSpace
from vislab.splits.table import Rows, Table

RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})")


@dataclass(frozen=True)
class Column:
    """The names of a column's classes and, by name, an exact value for each class."""

    classes: list[str]
    exact: dict[str, NDArray[np.floating]] = field(default_factory=dict)


def numbered(count: int, **exact: NDArray[np.floating]) -> Column:
    return Column(list(map(str, range(count))), exact)


def angles(radians: NDArray[np.floating]) -> Column:
    """An angle enters as cosine and sine, in which the end of a turn meets its start."""
    return numbered(len(radians), cos=np.cos(radians), sin=np.sin(radians))


@dataclass(frozen=True)
class Grid:
    """A dataset's columns, of which the last runs fastest.

    A factor is a column. Its values are classes, or ranges of numbered classes such as `0..15`.
    """

    name: str
    columns: Mapping[str, Column]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(column.classes) for column in self.columns.values())

    def __len__(self) -> int:
        return math.prod(self.shape)

    def space(self, *names: str, **cuts: Sequence[int]) -> FactorSpace:
        """The columns `names` with all their classes, then those in `cuts`, cut before the listed classes."""
        require_known(f"factor of {self.name}", names, self.columns)
        factors = {name: self.columns[name].classes for name in names}
        for name, starts in cuts.items():
            bounds = pairwise([0, *starts, len(self.columns[name].classes)])
            factors[name] = [f"{start}..{stop - 1}" for start, stop in bounds]
        return FactorSpace(factors)

    def table(self, space: FactorSpace, codes: NDArray[np.int64] | None = None) -> tuple[Table, Rows]:
        """The items in `space`, whose ids are their rows, and those rows.

        `codes` is (rows, columns), and holds each row's classes. Without it, the rows run through the grid.
        """
        require_known(f"factor of {self.name}", space.names, self.columns)
        if codes is None:
            codes = np.indices(self.shape).reshape(len(self.shape), -1).T
        columns, exact = {}, {}
        for name, wanted in space.factors.items():
            column = self.columns[name]
            classes = codes[:, list(self.columns).index(name)]
            values, positions = np.unique(self._value_by_class(name, wanted), return_inverse=True)
            columns[name] = (values.tolist(), positions[classes])
            if column.exact:
                exact[name] = {key: row.astype(np.float32)[classes] for key, row in column.exact.items()}
        return Table.of_columns(space, list(map(str, range(len(codes)))), columns, exact)

    def _value_by_class(self, name: str, wanted: Sequence[str]) -> list[str]:
        """The value that each class belongs to. A class that is not wanted keeps its own name."""
        classes = self.columns[name].classes
        owners: dict[str, str] = {}
        for value in wanted:
            ends = match.groups() if (match := RANGE.fullmatch(value)) else (value, value)
            require_known(f"{name} of {self.name}", ends, classes)
            first, last = map(classes.index, ends)
            require(first <= last, f"The range {name}={value} is empty. Write its lower end first.")
            for member in classes[first : last + 1]:
                owner = owners.setdefault(member, value)
                require(owner == value, f"The values {owner} and {value} of {name} overlap. Change one.")
        return [owners.get(member, member) for member in classes]
