"""The columns of a user's table: a factor's classes, and its exact values.

A column takes one field at a time. What it refuses raises a VislabError, to which the reader adds the line.
"""

import math
import re
from collections import Counter
from collections.abc import Collection
from decimal import Decimal
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.labelled.spelling import UNCHECKED, misspelling
from vislab.errors import VislabError, listing, require
from vislab.splits import FactorSpace
from vislab.splits.space import as_number, plain

# What R, pandas, databases and spreadsheets write where a value is missing.
MISSING = re.compile(
    r"NA|NULL|null|-?nan|-?NaN|NAN|NaT|<NA>|\\N|(?i:n/a|n\.a\.|#N/A( N/A)?|#NA|#NV|#NAME\?|#[A-Z/0]{3,7}!)"
)
BLANKS = {"na", "Null", "?", "??", "???", "-", "--", "–", "—", "."}  # what people type where they do not know
MAYBE_MISSING = {"None", "Na"}  # these are real classes too, as of glasses or of elements
AMBIGUOUS_MARK = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}")  # of decimals, or of thousands
MARK_NAMES = {".": "point", ",": "comma"}
WIDE_FORMS = {code + 0xFEE0: code for code in b"0123456789.,+-"}  # as East Asian keyboards type them
WAY_OUT = "in a manifest, and give that with --split"


class Place(Protocol):
    """Where a row stands."""

    def seen_from(self, other: Any) -> str:
        """Such as `line 3`, for a message about the `other` row."""


class PlaceInFile(Protocol):
    def error(self, problem: object) -> VislabError:
        """An error that names the file and the row."""


class ClassColumn:
    """A factor's value in each row. Without a `space`, the values are those that the rows have.

    `declared` are the names that the file itself gives its classes, which are never merged or doubted.
    """

    def __init__(self, name: str, space: FactorSpace | None, declared: Collection[str] = ()) -> None:
        self.name, self.space, self.is_declared = name, space, bool(declared)
        self.keeps_case = len(set(map(plain, declared))) < len(set(declared))
        self.rows: list[str] = []
        self.value_by_spelling: dict[str, str] = {}
        self.first_spelling: dict[Decimal, tuple[str, Place]] = {}

    def add(self, text: str, place: Place) -> None:
        if text not in self.value_by_spelling:
            self.value_by_spelling[text] = self._value(text, place)
        self.rows.append(self.value_by_spelling[text])

    def _value(self, text: str, place: Place) -> str:
        if self.space is not None:
            code = self.space.partial_codes({self.name: text})[self.name]
            return self.space.factors[self.name][code]
        if self.keeps_case:
            return text
        if MISSING.fullmatch(text):
            raise VislabError(
                f"{self.name} is {text!r}, which marks a missing value. Fill it in or remove the row. "
                f"If it is a class, rename it, or list it {WAY_OUT}."
            )
        if (number := as_number(text)) is not None:
            earlier, first = self.first_spelling.setdefault(number, (text, place))
            if plain(earlier) != plain(text):
                raise VislabError(
                    f"{self.name} is {text} here and {earlier} on {first.seen_from(place)}, which is the "
                    f"same number. Write it in one way. If they are two classes, list both {WAY_OUT}."
                )
        return plain(text)

    def values(self) -> list[str]:
        """Sorted, with numbers by size."""
        return sorted(set(self.value_by_spelling.values()), key=_natural)

    def codes(self, values: list[str]) -> NDArray[np.int64]:
        positions = {value: position for position, value in enumerate(values)}
        return np.array([positions[value] for value in self.rows], dtype=np.int64)

    def require_clear_classes(self) -> None:
        """Refuse a value that may stand for another, since its rows would count as a new, seen class."""
        if self.is_declared:
            return
        spellings = self.value_by_spelling
        counts = Counter(self.rows)
        for text in sorted(spellings):
            require(
                not self._marks_missing(text),
                f"{counts[spellings[text]]} rows have {self.name}={text}, which marks a missing value. "
                f"Fill them in or remove them. If it is a class, {UNCHECKED}.",
            )
        as_written = {value: text for text, value in spellings.items()}
        if pair := misspelling({as_written[value]: count for value, count in counts.items()}):
            rare, common = pair
            raise VislabError(
                f"{self.name} is {rare!r} in {counts[spellings[rare]]} rows, and {common!r} in "
                f"{counts[spellings[common]]}. Write it in one way, and save the file in one encoding. "
                f"If they are two classes, {UNCHECKED}."
            )

    def _marks_missing(self, text: str) -> bool:
        """Beside 1 alone, -1 is a class, as - is beside +."""
        others = set(self.value_by_spelling.values()) - {plain(text)}
        if plain(text) == "-1":
            return others != {"1"} and not any(other.startswith("-") or "." in other for other in others)
        return text in BLANKS and others != {"+"}

    def notes(self) -> list[str]:
        """Spellings that were merged, and classes that may be mistakes."""
        spellings = self.value_by_spelling
        notes = []
        if len(set(spellings.values())) < len(spellings):
            merged = sorted(text for text, value in spellings.items() if text != value)
            notes.append(f"in {self.name}, {listing(merged)} count as {listing(map(plain, merged))}.")
        for text in sorted(MAYBE_MISSING & spellings.keys()):
            notes.append(f"{self.name}={text} counts as a class. If it means unknown, remove its rows.")
        return notes


def _natural(value: str) -> tuple[float, str]:
    return (float(value) if re.fullmatch(r"-?\d+(\.\d+)?", value) else math.inf, value)


class NumberColumn:
    """An exact value in each row, with a decimal point or a decimal comma."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rows: list[float] = []
        self.decimal_marks: set[str] = set()
        """The marks of those numbers in which they cannot stand for thousands."""
        self.first_ambiguous: dict[str, tuple[str, PlaceInFile]] = {}

    def add(self, text: str, place: PlaceInFile) -> None:
        text = text.translate(WIDE_FORMS)
        try:
            number = float(text.replace(",", ".").replace("−", "-"))
        except ValueError:
            number = math.nan
        if not abs(number) < 1e30:
            raise VislabError(
                f"{self.name} holds exact values, and {text!r} is not a finite number. "
                "Write one like -1250.5, with no unit and no mark for thousands."
            )
        self.rows.append(number)
        if ambiguous := AMBIGUOUS_MARK.fullmatch(text):
            self.first_ambiguous.setdefault(ambiguous[1], (text, place))
        else:
            self.decimal_marks.update(mark for mark in MARK_NAMES if mark in text)

    def require_clear_marks(self, table_marks: set[str]) -> None:
        """Refuse a number like 1.250, unless its mark is the only decimal mark in use.

        A column with no decimal mark of its own goes by those of the whole table, and else by the point.
        """
        decimal_marks = self.decimal_marks or table_marks or {"."}
        for mark, (text, place) in self.first_ambiguous.items():
            if decimal_marks != {mark}:
                raise place.error(
                    f"the {MARK_NAMES[mark]} in {self.name} = {text} may mark decimals or thousands. "
                    "Write all decimals with a point, and thousands with no mark."
                )
