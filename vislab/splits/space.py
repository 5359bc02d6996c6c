"""Named factors, their values, and the cells that they span."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import product
from typing import SupportsIndex

import numpy as np
from numpy.typing import NDArray

from vislab.errors import VislabError, listing, require, unknown
from vislab.limits import check_limit

Cell = dict[str, str]
CellLike = Mapping[str, object] | str
_WORD = r"((?:\\.|[^\\,=])*)"
_PAIR = re.compile(rf"{_WORD}={_WORD}(?:,|\Z)", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|[1-9](\.\d+)?e[-+]?\d{1,3})")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")


class FactorSpace:
    """Every combination of the factors' values. A cell gives each factor one value.

    Cells are dicts, or text such as `shape=circle,color=red`. They are numbered with the last factor
    running fastest.
    """

    def __init__(self, factors: Mapping[str, Sequence[object]]) -> None:
        require(isinstance(factors, Mapping) and factors, "A factor space needs at least one factor.")
        cells = 1
        for name, values in factors.items():
            require(isinstance(name, str) and name.strip(), f"{name!r} is no name for a factor.")
            require(
                isinstance(values, Sequence | np.ndarray) and not isinstance(values, str) and len(values),
                f"The factor {name!r} needs a list of values, but has {values!r}.",
            )
            cells *= len(values)
            check_limit("cells", cells, f"The space of {listing(factors)}")
            require(len(set(map(str, values))) == len(values), f"The factor {name!r} lists a value twice.")
        self.factors = {name: [str(value) for value in values] for name, values in factors.items()}
        self.names = list(self.factors)
        self.shape = tuple(len(values) for values in self.factors.values())

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FactorSpace) and list(self.factors.items()) == list(other.factors.items())

    def __repr__(self) -> str:
        return f"FactorSpace({self.factors})"

    def cells(self) -> list[Cell]:
        """Every combination of values, with the last factor changing fastest."""
        return [self.cell(codes) for codes in product(*map(range, self.shape))]

    def cell(self, codes: Iterable[SupportsIndex]) -> Cell:
        return {name: self.factors[name][code] for name, code in zip(self.names, codes, strict=True)}

    def cell_at(self, number: int) -> Cell:
        return self.cell(np.unravel_index(number, self.shape))

    def codes(self, cell: CellLike) -> tuple[int, ...]:
        """The position of each of the cell's values in its factor's list."""
        given = self.partial_codes(cell)
        for name, values in self.factors.items():
            if name not in given:
                raise VislabError(f"{cell!r} gives no {name}. Add one of: {listing(values)}.")
        return tuple(given[name] for name in self.names)

    def partial_codes(self, cell: CellLike) -> dict[str, int]:
        """Like `codes`, by name, for a cell that may leave factors out."""
        require(isinstance(cell, str | Mapping), f"{cell!r} is not a cell. Write factor=value,factor=value.")
        codes: dict[str, int] = {}
        for key, value in parse_pairs(cell) if isinstance(cell, str) else cell.items():
            name = self.names[_position("factor", key, self.names)]
            require(name not in codes, f"{cell!r} gives {name} twice.")
            codes[name] = _position(name, value, self.factors[name])
        return codes

    def format(self, cell: CellLike) -> str:
        """The cell as text. A backslash guards separators, and signs that would start a formula."""
        pairs = self.cell(self.codes(cell)).items()
        text = ",".join("=".join(re.sub(r"[\\,=]", r"\\\g<0>", word) for word in pair) for pair in pairs)
        return re.sub(r"^[-+@]", r"\\\g<0>", text)

    def listing(self, chosen: NDArray[np.bool_]) -> str:
        """The first few cells of a mask, as text."""
        cells = np.flatnonzero(chosen)
        more = f" and {len(cells) - 3} more" if len(cells) > 3 else ""
        return "; ".join(self.format(self.cell_at(cell)) for cell in cells[:3]) + more


def parse_pairs(text: str) -> list[tuple[str, str]]:
    """The two sides of each `=` in text such as `shape=circle,color=red`."""
    pairs: list[tuple[str, str]] = []
    offset = 0
    while offset < len(text) or not pairs:
        match = _PAIR.match(text, offset)
        if match is None:
            raise VislabError(f"Cannot read the cell {text!r}. Write factor=value,factor=value.")
        name, value = (re.sub(r"\\(.)", r"\1", word, flags=re.DOTALL) for word in match.groups())
        pairs.append((name, value))
        offset = match.end()
    return pairs


def plain(value: object) -> str:
    """One spelling for a name or value: lower case, no outer spaces or wide letters, and 2.0 as 2."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFKC", str(value)).strip().lower())


def as_number(value: object) -> Decimal | None:
    """The number that a value spells, so that `1`, `01` and `+1.0` are equal, and `0.5` and `0,50`."""
    text = plain(value).replace("−", "-")
    text = text.replace(",", "" if _THOUSANDS.fullmatch(text) else ".")
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _position(kind: str, wanted: object, choices: list[str]) -> int:
    """Where `wanted` stands: exactly or, if that is unambiguous, in its plain spelling or as a number."""
    if str(wanted) in choices:
        return choices.index(str(wanted))
    loose = [index for index, choice in enumerate(choices) if plain(choice) == plain(wanted)]
    if not loose and (number := as_number(wanted)) is not None:
        loose = [index for index, choice in enumerate(choices) if as_number(choice) == number]
    if len(loose) != 1:
        raise unknown(kind, wanted, choices)
    return loose[0]
