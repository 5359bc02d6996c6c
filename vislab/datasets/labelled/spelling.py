"""Values of a factor that are one value in two spellings. As two, they would let held-out images train."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from itertools import permutations

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import OSA

from vislab.errors import require
from vislab.splits.table import Table

RARE = 0.1  # a stray misspelling has at most this share of the right spelling's rows
FILLER = re.compile(r"[\s,;:'\"`_]|\.(?!\d)|(?<=\w)-(?=[^\W\d])")  # not the marks in 1.5, x-1 or b-
NEGATIONS = ("a", "un", "in", "im", "no")
MOST_VALUES = 2000  # above this, a factor's values are codes, and are not compared in pairs
UNCHECKED = "set the dataset option check_labels=false, or list the values in a manifest for --split"


def misspelling(counts: Mapping[str, int]) -> tuple[str, str] | None:
    """Two such values, the suspect first. `counts` has the rows of each spelling."""
    by_letters: dict[str, str] = {}
    for value in sorted(counts, key=counts.__getitem__, reverse=True):
        common = by_letters.setdefault(_letters(value), value)
        if common != value and len(_letters(value)) > 1 and any(map(str.isalpha, value)):
            return value, common
    for rare, common in permutations(counts, 2) if len(counts) <= MOST_VALUES else ():
        is_plural = len(common) > 2 and rare == f"{common}s"
        slips = 1 if len(common) < 10 else 2
        if is_plural or (counts[rare] <= RARE * counts[common] and _is_near(rare, common, slips)):
            return rare, common
    return None


def require_no_misspelt_hold_out(table: Table, held_out: NDArray[np.bool_]) -> None:
    """Refuse a value that occurs only where a value spelt much like it is held out, however common it is."""
    for axis, (name, values) in enumerate(table.space.factors.items()):
        has_images, is_held_out = (
            np.moveaxis(cells.reshape(table.space.shape), axis, 0).reshape(len(values), -1)
            for cells in (table.counts > 0, held_out)
        )
        trains = has_images & ~is_held_out
        for meant in np.flatnonzero(is_held_out.any(1)):
            only_there = trains.any(1) & ~(has_images & ~is_held_out[meant]).any(1)
            for written in np.flatnonzero(only_there):
                require(
                    not _is_near(values[written], values[meant], 2),
                    f"{name}={values[written]} occurs only where {name}={values[meant]} is held out, so as a "
                    f"misspelling it would train. Write it in one way. If they are two classes, {UNCHECKED}.",
                )


def _letters(value: str) -> str:
    """Without accents, spaces and punctuation, and with UTF-8 restored if it was misread."""
    with suppress(UnicodeError):
        value = value.encode("cp1252").decode()
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", value))
    return FILLER.sub("", unaccented.casefold())


def _is_near(first: str, second: str, slips: int) -> bool:
    """Within so many wrong, missing or swapped letters. Numbers and negations tell values apart."""
    short, long = sorted((first.casefold(), second.casefold()), key=len)
    is_numbered = re.findall(r"\d+", short) != re.findall(r"\d+", long)
    is_lettered = re.fullmatch(r"(.*[\s_-]).\0\1.", f"{short}\0{long}")  # as type_a and type_b are
    is_negated = any(long == prefix + short for prefix in NEGATIONS)
    if len(long) < 3 or is_numbered or is_lettered or is_negated:
        return False
    return OSA.distance(short, long) <= min(slips, len(long) // 2)
