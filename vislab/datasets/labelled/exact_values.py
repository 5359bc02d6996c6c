"""The numbers in columns of exact values, written with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.labelled.label_table import Column, LabelTable
from vislab.errors import VislabError

AMBIGUOUS_MARK = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}")  # of decimals, or of thousands
MARK_NAMES = {".": "point", ",": "comma"}
WIDE_FORMS = {code + 0xFEE0: code for code in b"0123456789.,+-"}  # as East Asian keyboards type them


def read_exact_values(
    labels: LabelTable, names_by_factor: Mapping[str, Sequence[str]]
) -> dict[str, dict[str, NDArray[np.float32]]]:
    """Return each factor's columns by their short names, as `Table.exact` holds them."""
    exact: dict[str, dict[str, NDArray[np.float32]]] = {}
    columns = []
    for factor, names in names_by_factor.items():
        for name in names:
            column = labels.column(name, unrounded=True)
            exact.setdefault(factor, {})[name.rpartition(".")[2]] = parse_numbers(column)
            columns.append(column)
    _require_clear_marks(columns)
    return exact


def parse_numbers(column: Column) -> NDArray[np.float32]:
    def number(text: str) -> float:
        try:
            value = float(text.translate(WIDE_FORMS).replace(",", ".").replace("−", "-"))
        except ValueError:
            value = math.nan
        if not abs(value) < 1e30:
            raise VislabError(
                f"{column.name} holds exact values, and {text!r} is not a finite number. "
                "Write one like -1250.5, with no unit and no mark for thousands."
            )
        return value

    return np.array(column.parse(number), np.float32)[column.positions]


def _require_clear_marks(columns: Sequence[Column]) -> None:
    """Refuse a number like 1.250, unless its mark is the only decimal mark in use.

    A column with no decimal mark of its own goes by those of the whole table, and else by the point.
    """
    marks = [_marks(column) for column in columns]
    table_marks = {mark for decimal_marks, _ in marks for mark in decimal_marks}
    for column, (decimal_marks, ambiguous) in zip(columns, marks, strict=True):
        for mark, text in ambiguous.items():
            if (decimal_marks or table_marks or {"."}) != {mark}:
                raise column.labels.error(
                    column.first_row(text),
                    f"the {MARK_NAMES[mark]} in {column.name} = {text} may mark decimals or thousands. "
                    "Write all decimals with a point, and thousands with no mark.",
                )


def _marks(column: Column) -> tuple[set[str], dict[str, str]]:
    """Return the marks that surely stand for decimals, and for each mark the first number in doubt."""
    decimal_marks: set[str] = set()
    ambiguous: dict[str, str] = {}
    for text in column.spellings:
        narrow = text.translate(WIDE_FORMS)
        if match := AMBIGUOUS_MARK.fullmatch(narrow):
            ambiguous.setdefault(match[1], text)
        else:
            decimal_marks.update(mark for mark in MARK_NAMES if mark in narrow)
    return decimal_marks, ambiguous
