"""The classes in a factor's column. A misread value would be a new, seen class, whose images train."""

import math
import re
from collections import Counter
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.labelled.label_table import Column
from vislab.datasets.labelled.spelling import UNCHECKED, misspelling
from vislab.errors import VislabError, listing, require
from vislab.progress import note
from vislab.splits import FactorSpace
from vislab.splits.space import as_number, plain

# What R, pandas, databases and spreadsheets write where a value is missing.
MISSING = re.compile(
    r"NA|NULL|null|-?nan|-?NaN|NAN|NaT|<NA>|\\N|(?i:n/a|n\.a\.|#N/A( N/A)?|#NA|#NV|#NAME\?|#[A-Z/0]{3,7}!)"
)
BLANKS = {"na", "Null", "?", "??", "???", "-", "--", "–", "—", "."}  # what people type where they do not know
MAYBE_MISSING = {"None", "Na"}  # these are real classes too, as of glasses or of elements
WAY_OUT = "in a manifest, and give that with --split"


class Classes:
    """The class of each spelling in a column. Without a `space`, the classes are those that the rows have."""

    def __init__(self, column: Column, space: FactorSpace | None) -> None:
        self.column, self.name, self.space = column, column.name, space
        self.keeps_case = len(set(map(plain, column.class_names))) < len(column.class_names)
        self.first_spelling: dict[Decimal, str] = {}
        self.class_of = dict(zip(column.spellings, column.parse(self._class), strict=True))

    def _class(self, text: str) -> str:
        if self.space is not None:
            code = self.space.partial_codes({self.name: text})[self.name]
            return self.space.factors[self.name][code]
        if self.keeps_case:
            return text
        require(
            not MISSING.fullmatch(text),
            f"{self.name} is {text!r}, which marks a missing value. Fill it in or remove the row. "
            f"If it is a class, rename it, or list it {WAY_OUT}.",
        )
        number = as_number(text)
        earlier = text if number is None else self.first_spelling.setdefault(number, text)
        if plain(earlier) != plain(text):
            place = self.column.labels.place(self.column.first_row(earlier), self.column.first_row(text))
            raise VislabError(
                f"{self.name} is {text} here and {earlier} on {place}, which is the same number. "
                f"Write it in one way. If they are two classes, list both {WAY_OUT}."
            )
        return plain(text)

    def values(self) -> list[str]:
        """Return the classes in order, with numbers by size."""
        return sorted(set(self.class_of.values()), key=_natural)

    def codes(self, space: FactorSpace) -> NDArray[np.int64]:
        """Return the position of each row's class in the space."""
        code_of = {value: code for code, value in enumerate(space.factors[self.name])}
        return np.array([code_of[value] for value in self.class_of.values()])[self.column.positions]

    def require_clear(self) -> None:
        """Refuse a class that may be a missing value or a misspelling, unless the file declares it."""
        if self.column.class_names:
            return
        title, class_of = self.column.labels.title, self.class_of
        counts: Counter[str] = Counter()
        for value, count in zip(class_of.values(), np.bincount(self.column.positions).tolist(), strict=True):
            counts[value] += count
        for text in sorted(filter(self._marks_missing, class_of)):
            raise VislabError(
                f"{title}: {counts[class_of[text]]} rows have {self.name}={text}, which marks a missing "
                f"value. Fill them in or remove them. If it is a class, {UNCHECKED}."
            )
        as_written = {value: text for text, value in class_of.items()}
        if pair := misspelling({as_written[value]: count for value, count in counts.items()}):
            rare, common = pair
            raise VislabError(
                f"{title}: {self.name} is {rare!r} in {counts[class_of[rare]]} rows, and {common!r} in "
                f"{counts[class_of[common]]}. Write it in one way, and save the file in one encoding. "
                f"If they are two classes, {UNCHECKED}."
            )

    def _marks_missing(self, text: str) -> bool:
        """Beside 1 alone, -1 is a class, as - is beside +."""
        if text not in BLANKS and plain(text) != "-1":
            return False
        others = set(self.class_of.values()) - {plain(text)}
        if text in BLANKS:
            return others != {"+"}
        return others != {"1"} and not any(other.startswith("-") or "." in other for other in others)

    def note_doubts(self) -> None:
        """Tell the user of spellings that were merged, and of classes that may be mistakes."""
        title = self.column.labels.title
        if len(self.values()) < len(self.class_of):
            merged = sorted(text for text, value in self.class_of.items() if text != value)
            note(f"{title}: in {self.name}, {listing(merged)} count as {listing(map(plain, merged))}.")
        for text in sorted(MAYBE_MISSING & self.class_of.keys()):
            note(f"{title}: {self.name}={text} counts as a class. If it means unknown, remove its rows.")


def _natural(value: str) -> tuple[float, str]:
    return (float(value) if re.fullmatch(r"-?\d+(\.\d+)?", value) else math.inf, value)
