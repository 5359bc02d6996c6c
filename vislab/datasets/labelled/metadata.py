"""The rows of a labelled folder's sheets, checked and read into one table, whatever their file format."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.labelled.columns import ClassColumn, NumberColumn
from vislab.datasets.labelled.part_column import AUTO, part_columns, read_parts
from vislab.datasets.labelled.sheets import FILE_COLUMN, Place, Sheet
from vislab.datasets.source import Table
from vislab.errors import VislabError, listing, require
from vislab.progress import note, track
from vislab.splits import FactorSpace
from vislab.splits.space import plain

MANY_VALUES = 20  # a column with more values than this, nearly all distinct, is no factor
HEAD_ROWS = 200  # only a column that looks like no factor in these is counted to its end
NO_FACTOR = re.compile(
    r"(.*[ _-])?(text|caption|prompt|description|sentence|url|path|file_name)s?([ _-]?\d+)?"
    r"|(caption|prompt)[ _-].*|(image[ _-]?)?id|split|__index_level_\d+__"
)
CHOOSE = "Name the factors with --columns or the dataset option `factors`."


def read_metadata(
    sheets: Sequence[Sheet],
    factors: Sequence[str] | None = None,
    space: FactorSpace | None = None,
    part_column: str = AUTO,
    check_labels: bool = True,
) -> tuple[Table, list[int], list[int] | None]:
    """The labelled images of all sheets, how many each sheet has, and each one's part if a column gives it.

    Without `factors` or a `space`, the columns that can be factors are.
    """
    columns = list(dict.fromkeys(name for sheet in sheets for name in sheet.positions if name != FILE_COLUMN))
    declared = {name for sheet in sheets for name in sheet.class_names}
    chosen = space.names if space else list(dict.fromkeys(map(str.lower, factors or ())))

    def texts(name: str, most_rows: int | None) -> list[str]:
        rows = (fields[0] for sheet in sheets for _, fields in sheet.rows([name]))
        return list(islice(rows, most_rows))

    in_all = [
        name
        for name in columns
        if all(name in sheet.positions and name not in sheet.nested for sheet in sheets)
    ]
    unchosen = [name for name in in_all if name not in map(str.lower, chosen)]
    of_parts = part_columns(unchosen, part_column, texts)
    names = chosen or _factor_names(sheets, [name for name in columns if name not in of_parts], declared)
    _require_class_names(sheets, declared.intersection(map(str.lower, names)))
    classes = [ClassColumn(name, space, _declared_names(sheets, name.lower())) for name in names]
    numbers = {
        name: [NumberColumn(column) for column in columns if column.rpartition(".")[0] == name.lower()]
        for name in names
    }
    ids, counts = _fill(sheets, [*classes, *(column for name in names for column in numbers[name])])
    space = space or infer_space(_title(sheets), classes, set(names) if factors else declared, check_labels)
    labels = np.stack([column.codes(space.factors[column.name]) for column in classes], axis=1)
    return (
        Table(space, ids, labels, _exact_values(numbers)),
        counts,
        read_parts(_title(sheets), of_parts, texts),
    )


def _declared_names(sheets: Sequence[Sheet], column: str) -> set[str]:
    return {name for sheet in sheets for name in sheet.class_names.get(column, {}).values()}


def factors_conflict(factors: Sequence[str] | None, space: FactorSpace | None) -> str | None:
    """What to tell a user who names other columns than the factors of the split."""
    if not factors or not space or set(map(str.lower, factors)) == set(map(str.lower, space.names)):
        return None
    return f"The split is over {listing(space.names)}, not {listing(factors)}."


def _title(sheets: Sequence[Sheet]) -> str:
    return listing((sheet.path for sheet in sheets), 1)


def _factor_names(sheets: Sequence[Sheet], columns: list[str], declared: set[str]) -> list[str]:
    def ruled_out(names: list[str]) -> dict[str, str]:
        reasons = {name: "not one value a row" for name in names for sheet in sheets if name in sheet.nested}
        suspects = [name for name in names if name not in reasons]
        for most_rows in (HEAD_ROWS, None):
            suspects = _mostly_distinct(sheets, suspects, most_rows)
        return reasons | dict.fromkeys(suspects, "too many values")

    return factor_names(_title(sheets), columns, declared, ruled_out)


def factor_names(
    title: str, columns: Sequence[str], declared: set[str], ruled_out: Callable[[list[str]], dict[str, str]]
) -> list[str]:
    """All columns but the exact values and those that cannot be factors, of which the user is told.

    `ruled_out` says which of some columns cannot be factors for what they hold, and why.
    """
    require(columns, f"{title} has no column besides the images. Add one for each factor.")
    candidates = [name for name in columns if name.rpartition(".")[0] not in columns]
    suspects = [name for name in candidates if name not in declared]
    reasons = {name: "by its name" for name in suspects if NO_FACTOR.fullmatch(name)}
    reasons |= ruled_out([name for name in suspects if name not in reasons])
    names = [name for name in candidates if name not in reasons]
    left_out = ", ".join(f"{name} ({reasons[name]})" for name in candidates if name in reasons)
    require(names, f"{title} has no column that can be a factor: {left_out}. Add one for each. {CHOOSE}")
    if left_out:
        note(f"{title}: these columns are left out: {left_out}. {CHOOSE}")
    return names


def _require_class_names(sheets: Sequence[Sheet], names: set[str]) -> None:
    """Otherwise one file's `0` and another's `cube` would be two classes."""
    for sheet in sheets:
        for name in sorted(names.intersection(sheet.positions)):
            require(
                name in sheet.class_names,
                f"{sheet.path} does not name the classes of {name!r}, and other files do. Write all alike.",
            )


def too_many(values: int, rows: int) -> bool:
    return values > max(MANY_VALUES, rows / 2)


def _mostly_distinct(sheets: Sequence[Sheet], names: list[str], most_rows: int | None) -> list[str]:
    def rows() -> Iterator[Iterator[tuple[str, str]]]:
        for sheet in sheets:
            if present := [name for name in names if name in sheet.positions]:
                yield from (zip(present, fields, strict=True) for _, fields in sheet.rows(present))

    hashes: dict[str, set[int]] = {name: set() for name in names}  # captions would fill the memory
    filled: Counter[str] = Counter()
    for row in islice(rows(), most_rows):
        for name, text in row:
            if text:
                hashes[name].add(hash(plain(text)))
                filled[name] += 1
    return [name for name in names if too_many(len(hashes[name]), filled[name])]


def _fill(
    sheets: Sequence[Sheet], columns: Sequence[ClassColumn | NumberColumn]
) -> tuple[list[str], list[int]]:
    """Hand each column its fields. Return the id of each row, and the number of rows of each sheet."""
    names = [FILE_COLUMN, *(column.name for column in columns)]
    first_places: dict[Hashable, Place] = {}
    ids: list[str] = []
    counts = []
    for sheet in track(sheets, "Reading labels"):
        start = len(ids)
        for line, fields in sheet.rows(names):
            place = Place(sheet, line)
            if "" in fields:
                empty = sheet.header[sheet.positions[names[fields.index("")].lower()]]
                raise place.error(f"{empty} is empty. Fill it in or remove the row.")
            try:
                image_id, key = sheet.image(fields[0], line)
                if (first := first_places.setdefault(key, place)) is not place:
                    raise VislabError(f"{fields[0]} is also on {first.seen_from(place)}. Keep one row.")
                for column, text in zip(columns, fields[1:], strict=True):
                    column.add(text, place)
            except VislabError as error:
                raise place.error(error) from None
            ids.append(image_id)
        counts.append(len(ids) - start)
        require(counts[-1], f"{sheet.path} lists no images.")
    return ids, counts


def infer_space(
    title: str, columns: Sequence[ClassColumn], certain: set[str], check_labels: bool
) -> FactorSpace:
    """Factors in column order. The `certain` columns are factors, however many values they have."""
    for column in columns:
        values, rows = len(column.values()), len(column.rows)
        require(
            column.name in certain or not too_many(values, rows),
            f"{title}: the column {column.name!r} has {values} values in {rows} rows, so it is no factor. "
            + CHOOSE,
        )
        try:
            if check_labels:
                column.require_clear_classes()
        except VislabError as error:
            raise VislabError(f"{title}: {error}") from None
        for remark in column.notes():
            note(f"{title}: {remark}")
    return FactorSpace({column.name: column.values() for column in columns})


def _exact_values(numbers: dict[str, list[NumberColumn]]) -> dict[str, dict[str, NDArray[np.float32]]]:
    every_column = [column for columns in numbers.values() for column in columns]
    table_marks = {mark for column in every_column for mark in column.decimal_marks}
    for column in every_column:
        column.require_clear_marks(table_marks)
    return {
        factor: {column.name.rpartition(".")[2]: np.array(column.rows, np.float32) for column in columns}
        for factor, columns in numbers.items()
        if columns
    }
