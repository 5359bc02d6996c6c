"""The rules that read a `LabelTable`: which columns are factors, exact values and parts, and their values."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vislab.datasets.labelled.classes import Classes
from vislab.datasets.labelled.exact_values import parse_numbers, read_exact_values
from vislab.datasets.labelled.label_table import LabelTable, distinct
from vislab.datasets.labelled.parts import AUTO, NONE, Parts, gives_parts, read_parts
from vislab.errors import listing, require, require_known
from vislab.progress import note
from vislab.splits import FactorSpace
from vislab.splits.space import plain
from vislab.splits.table import Table

MANY_VALUES = 20  # a column with more values than this, nearly all distinct, is no factor
NO_FACTOR = re.compile(
    r"(.*[ _-])?(text|caption|prompt|description|sentence|url|path|file_name)s?([ _-]?\d+)?"
    r"|(caption|prompt)[ _-].*|(image[ _-]?)?id|split|__index_level_\d+__"
)
CHOOSE = "Name the factors with --columns or the dataset option `factors`."


class Roles(NamedTuple):
    """What the columns of a table are for."""

    factors: list[str]
    exact: dict[str, list[str]]
    """By factor, the columns of its exact values."""
    parts: list[str]
    left_out: list[str]
    """The columns that cannot be factors, each with the reason."""


class Rules:
    """Reads labels of any format. The arguments are the options of `Folder` and `Arrays`."""

    def __init__(
        self,
        factors: Sequence[str] | None = None,
        space: FactorSpace | None = None,
        part_column: str = AUTO,
        check_labels: bool = True,
    ) -> None:
        named = list(dict.fromkeys(map(str.lower, factors or ())))
        self.factors = space.names if space else named
        """Empty, if every column that can be a factor is one."""
        self.chosen = set(map(str.lower, self.factors))
        require(
            not named or set(named) == self.chosen,
            f"The split is over {listing(self.factors)}, not {listing(named)}. "
            "A split sets the factors, so leave out --columns.",
        )
        self.space, self.part_column, self.check_labels = space, part_column.lower(), check_labels

    def read(self, labels: LabelTable) -> tuple[Table, Parts | None]:
        """Return the items, whose ids are their rows, and their parts if a column gives them."""
        roles = self._roles(labels)
        left_out = ", ".join(roles.left_out)
        require(
            roles.factors,
            f"{labels.title} has no column that can be a factor: {left_out or 'it has only the images'}. "
            f"Add one for each. {CHOOSE}",
        )
        if left_out:
            note(f"{labels.title}: these columns are left out: {left_out}. {CHOOSE}")
        factors = [Classes(labels.column(name), self.space) for name in roles.factors]
        exact = read_exact_values(labels, roles.exact)
        space = self.space or self._space_of(factors)
        codes = np.stack([factor.codes(space) for factor in factors], axis=1)
        table = Table(space, list(map(str, range(len(codes)))), codes, exact)
        return table, read_parts([labels.column(name) for name in roles.parts])

    def check_start(self, labels: LabelTable) -> None:
        """Refuse the faults in a table's first rows that no later row could excuse."""
        roles = self._roles(labels)
        for factor in roles.factors:
            Classes(labels.column(factor), self.space)
            for name in roles.exact[factor]:
                parse_numbers(labels.column(name))

    def _roles(self, labels: LabelTable) -> Roles:
        parts = self._part_columns(labels)
        columns = [name for name in labels.table.column_names if name not in parts]
        factors, left_out = list(self.factors), []
        for name in () if self.factors else columns:
            if owner(name) not in columns:
                if reason := _why_no_factor(labels, name):
                    left_out.append(f"{name} ({reason})")
                else:
                    factors.append(name)
        exact = {factor: [name for name in columns if owner(name) == factor.lower()] for factor in factors}
        return Roles(factors, exact, parts, left_out)

    def _part_columns(self, labels: LabelTable) -> list[str]:
        columns = [name for name in labels.in_every_file if name not in self.chosen | labels.nested]
        require_known("part_column", [self.part_column], [AUTO, NONE, *columns])
        return [name for name in columns if gives_parts(name, labels.table[name], self.part_column)]

    def _space_of(self, factors: Sequence[Classes]) -> FactorSpace:
        for factor in factors:
            if self.check_labels:
                factor.require_clear()
            factor.note_doubts()
        return FactorSpace({factor.name: factor.values() for factor in factors})


def owner(column: str) -> str:
    """Return the factor whose exact values a column would hold: `size` for `size.radius`."""
    return column.rpartition(".")[0]


def _why_no_factor(labels: LabelTable, name: str) -> str | None:
    if name in labels.declared:
        return None
    if NO_FACTOR.fullmatch(name):
        return "by its name"
    if name in labels.nested:
        return "not one value a row"
    spellings, positions = distinct(labels.table[name])
    filled_rows = np.array(list(map(bool, spellings)))[positions].sum()
    values = {plain(text) for text in spellings if text}
    return "too many values" if len(values) > max(MANY_VALUES, filled_rows / 2) else None
