"""`metadata.csv` as people and spreadsheets save it, read into a table of labelled files."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from vislab.datasets.source import Table
from vislab.errors import VislabError, listing, require, unknown
from vislab.progress import note
from vislab.splits import FactorSpace
from vislab.splits.space import plain
from vislab.storage import read_text

FILE_COLUMN = "file_name"
FORMULA = re.compile(r"[=+@]|-(?![\d.]+$)")  # what a spreadsheet would run; written behind an apostrophe
MANY_VALUES = 20  # a column with more values than this, nearly all distinct, is no factor


@dataclass
class Sheet:
    """Stripped text by lower-case column name, and each row's line in the file."""

    path: Path
    columns: dict[str, list[str]]
    lines: list[int]

    def error(self, row: int, problem: object) -> VislabError:
        return VislabError(f"{self.path}, line {self.lines[row]}: {problem}")

    def column(self, name: str) -> list[str]:
        if name.lower() not in self.columns:
            raise VislabError(f"{self.path}: {unknown('column', name, self.columns)}")
        values = self.columns[name.lower()]
        if "" in values:
            raise self.error(values.index(""), f"{name} is empty. Fill it in or remove the row.")
        return values


def guard(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) else text


def _clean(text: str) -> str:
    text = re.sub("[\ufeff\u200b\0]", "", text).strip()
    return text[1:] if text.startswith("'") and FORMULA.match(text, 1) else text


def _heading(text: str) -> str:
    name = _clean(text).lower()
    return FILE_COLUMN if re.fullmatch(r"file[ _-]?name", name) else name


def read_sheet(path: Path) -> Sheet:
    """The header is the first row with a `file_name`, under the delimiter that splits it most."""
    lines = io.StringIO(read_text(path), newline=None).readlines()
    try:
        headers = [
            (len(cells), -start, delimiter)
            for start, line in enumerate(lines[:100])
            for delimiter in ",;\t|"
            for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            if FILE_COLUMN in map(_heading, cells)
        ]
        require(
            headers, f"{path} has no header row with a column {FILE_COLUMN}. Add one, and one per factor."
        )
        _, minus_start, delimiter = max(headers)
        reader = csv.reader(lines[-minus_start:], delimiter=delimiter, skipinitialspace=True)
        header = [_heading(cell) for cell in next(reader)]
        numbered = [(reader.line_num - minus_start, [_clean(cell) for cell in row]) for row in reader]
    except csv.Error as error:
        raise VislabError(f"{path} is not readable as CSV: {error}. Look for an unclosed quote.") from None
    numbered = [(line, row) for line, row in numbered if any(row) and list(map(_heading, row)) != header]
    require(numbered, f"{path} lists no images.")
    for name, count in Counter(filter(None, header)).items():
        require(count == 1, f"{path} has {count} columns named {name!r}. Keep one.")
    for line, row in numbered:
        require(not any(row[len(header) :]), f"{path}, line {line}: more fields than the header names.")
        swallowed = [text for cell in row for text in cell.splitlines()[1:]]
        require(
            all(text.count(delimiter) < len(header) - 1 for text in swallowed),
            f"{path}, line {line - len(swallowed)}: a quote is not closed, and hides the rows after it.",
        )
        row.extend([""] * (len(header) - len(row)))
    columns = {
        name: [row[at] for _, row in numbered]
        for at, name in enumerate(header)
        if name and not re.fullmatch(r"unnamed: \d+", name)  # a data frame's index
    }
    return Sheet(path, columns, [line for line, _ in numbered])


def infer_space(sheet: Sheet, factors: Sequence[str] | None) -> FactorSpace:
    """Factors in column order, and values in their plain spelling, sorted with numbers by size."""
    others = [name for name in sheet.columns if name != FILE_COLUMN]
    names = factors or [name for name in others if name.rpartition(".")[0] not in others]
    require(names, f"{sheet.path} has no column besides {FILE_COLUMN}. Add one for each factor.")
    found = {}
    for name in names:
        spellings, values = set(sheet.column(name)), Counter(map(plain, sheet.column(name)))
        require(
            factors or len(values) <= max(MANY_VALUES, len(sheet.lines) / 2),
            f"{sheet.path}: the column {name!r} has {len(values)} values in {len(sheet.lines)} rows, so it "
            "is no factor. Name the columns that are, with --columns or the dataset option `factors`.",
        )
        if len(values) < len(spellings):
            merged = sorted(value for value in spellings if value != plain(value))
            note(f"{sheet.path}: in {name}, {listing(merged)} count as {listing(map(plain, merged))}.")
        for value, count in values.items():
            for near in get_close_matches(value, [v for v, n in values.items() if n >= 10 * count], n=1):
                note(f"{sheet.path}: only {count} rows have {name}={value}. Is it a misspelling of {near}?")
        found[name.lower()] = sorted(values, key=_natural)
    return FactorSpace(found)


def _natural(value: str) -> tuple[float, str]:
    return (float(value) if re.fullmatch(r"-?\d+(\.\d+)?", value) else math.inf, value)


def _numbers(sheet: Sheet, name: str) -> list[float]:
    texts = sheet.column(name)
    commas = [text for text in texts if "," in text]
    if commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) for text in commas):
        problem = f"the comma in {name} = {commas[0]} may mark decimals or thousands. Write it without one."
        raise sheet.error(texts.index(commas[0]), problem)
    numbers = []
    for row, text in enumerate(texts):
        try:
            numbers.append(float(text.replace(",", ".").replace("−", "-")))
        except ValueError:
            numbers.append(math.nan)
        if not abs(numbers[-1]) < 1e30:
            raise sheet.error(row, f"{name} holds exact values, and {text!r} is not a finite number.")
    return numbers


def read_table(sheet: Sheet, space: FactorSpace, ids: list[str]) -> Table:
    labels = np.empty((len(ids), len(space.names)), dtype=np.int64)
    exact = {}
    for axis, factor in enumerate(space.names):
        codes: dict[str, int] = {}
        for row, value in enumerate(sheet.column(factor)):
            if value not in codes:
                try:
                    codes[value] = space.partial_codes({factor: value})[factor]
                except VislabError as error:
                    raise sheet.error(row, error) from None
            labels[row, axis] = codes[value]
        names = [name for name in sheet.columns if name.rpartition(".")[0] == factor.lower()]
        if names:
            exact[factor] = {
                name.rpartition(".")[2]: np.array(_numbers(sheet, name), np.float32) for name in names
            }
    return Table(space, ids, labels, exact)
