"""Labels in CSV, JSON Lines and parquet files, read as blocks of a `LabelTable`."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from vislab.datasets.labelled.label_table import TEXT, Block, clean, distinct, named_positions, text_array
from vislab.errors import VislabError, listing, require
from vislab.io.csv_files import LINE, CsvFile, Row
from vislab.io.files import require_data
from vislab.io.json_files import unique_keys
from vislab.io.parquet_files import class_names, holds_one_value, image_column, open_parquet
from vislab.io.text_files import decode_file

FILE_COLUMN = "file_name"
BLOCK_ROWS = 4096
UNLABELLED = "-1"  # Hugging Face's class for a row whose label is kept secret
DECODER = json.JSONDecoder(  # numbers keep their spelling, as they do in a CSV file
    object_pairs_hook=unique_keys, parse_int=str, parse_float=str, parse_constant=str
)


def read_blocks(path: Path, is_shard: bool = False) -> Iterable[Block]:
    """Read a table of images' files and labels, or the labels in a parquet shard that holds the images."""
    if path.suffix.lower() == ".csv":
        return _read_csv(path)
    return [_read_json_lines(path) if path.suffix.lower() == ".jsonl" else _read_parquet(path, is_shard)]


def _read_csv(path: Path) -> Iterator[Block]:
    """Yield a block of rows at a time, so that the start of a huge file can be checked before the rest."""
    file = CsvFile(path, lambda fields: any(_names_files(_heading(field)) for field in fields))
    _, fields = next(iter(file), (0, ()))
    require(fields, f"{path} has no header row with a column {FILE_COLUMN}. Add one, and one per factor.")
    header = list(map(_heading, fields))
    positions = named_positions(path, header)
    files = _file_column(path, positions)
    require(next(_csv_rows(file, header), None), f"{path} lists no images.")
    rows = _csv_rows(file, header)
    while block := list(islice(rows, BLOCK_ROWS)):
        lines = np.array([line for line, _ in block])
        columns = {name: text_array(row[at] for _, row in block) for name, at in positions.items()}
        yield Block(path, pa.table(columns), files, lines, caveat=file.encoding_warning)


def _csv_rows(file: CsvFile, header: list[str]) -> Iterator[Row]:
    """Yield the rows that are not blank and not the header, which files that were joined repeat."""
    for line, raw_fields in file:
        fields = (*map(clean, raw_fields), *[""] * (len(header) - len(raw_fields)))
        is_header = all(_heading(field) == name for field, name in zip(fields, header, strict=False))
        if any(fields) and not is_header:
            if any(fields[len(header) :]):
                raise file.error(line, "more fields than the header names.")
            yield line, fields


def _read_json_lines(path: Path) -> Block:
    """The columns are all keys that some line has."""
    require_data(path)
    text, encoding_warning = decode_file(path)
    lines = enumerate((clean(match[1]) for match in LINE.finditer(text)), 1)
    records = {number: _record(line, f"{path}, line {number}") for number, line in lines if line}
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    require(keys, f"{path} lists no images.")
    columns, nested = {}, set()
    for name, position in named_positions(path, list(map(_heading, keys))).items():
        fields = [record.get(keys[position], "") for record in records.values()]
        columns[name] = text_array(field or "" for field in fields)
        if None in fields:
            nested.add(name)
    files = _file_column(path, columns)
    return Block(path, pa.table(columns), files, np.array([*records]), nested, caveat=encoding_warning)


def _record(line: str, place: str) -> dict[str, str | None]:
    """Return the text under each key, and None for a list or an object."""
    try:
        record = DECODER.decode(line)
        require(isinstance(record, dict), "it is no object")
    except (ValueError, RecursionError) as error:
        problem = getattr(error, "msg", error)
        raise VislabError(
            f"{place}: not readable as JSON Lines ({problem}). Write one whole object on each line."
        ) from None
    return {
        key: None if isinstance(value, list | dict) else clean("" if value is None else str(value))
        for key, value in record.items()
    }


def _read_parquet(path: Path, is_shard: bool) -> Block:
    """Read the columns of single values. A shard's images stay on disk."""
    with open_parquet(path) as file:
        schema = file.schema_arrow
        positions = named_positions(path, list(map(_heading, schema.names)))
        images = _heading(image_column(path)) if is_shard else _file_column(path, positions)
        declared = {_heading(column): names for column, names in class_names(path, schema).items()}
        columns, nested, faults = {}, set(), {}
        for name, position in positions.items():
            field = schema.field(position)
            if not holds_one_value(field.type):
                columns[name] = pa.nulls(file.metadata.num_rows, TEXT)
                nested.add(name)
                continue
            # Arrow spells a number as briefly as its type allows, so 0.1 stays 0.1 in 32 bits.
            texts, rows = distinct(file.read([field.name], use_threads=False)[field.name].cast(TEXT))
            if name in declared:
                classes = {str(number): text for number, text in enumerate(declared[name])}
                if number := next((text for text in texts if text and text not in classes), None):
                    row = np.argmax(rows == texts.index(number))
                    faults[name] = f"{path}, row {row}: {name} is {number}, {_no_class(number, len(classes))}"
                texts = [classes.get(text, "") for text in texts]
            columns[name] = text_array(map(clean, texts)).take(rows)
    return Block(path, pa.table(columns), images, nested=nested, faults=faults, class_names=declared)


def _no_class(number: str, classes: int) -> str:
    if number != UNLABELLED:
        return f"but the file names only {classes} classes."
    return "which marks a missing value. Remove the row, or if this whole part has no labels, move it away."


def _heading(text: str) -> str:
    """Return a column's name in lower case. `File Name` and the like become `file_name`."""
    name = clean(text).lower()
    return FILE_COLUMN if re.fullmatch(r"file[ _-]?name", name) else name


def _names_files(column: str) -> bool:
    return column == FILE_COLUMN or column.endswith(f"_{FILE_COLUMN}")


def _file_column(path: Path, columns: Collection[str]) -> str:
    """Return the column that names the images' files."""
    names = [FILE_COLUMN] if FILE_COLUMN in columns else list(filter(_names_files, columns))
    require(names, f"{path} has no column {FILE_COLUMN}. Add one, and one per factor.")
    require(
        len(names) == 1,
        f"{path} names several files in a row: {listing(names)}. Rename one to {FILE_COLUMN}.",
    )
    return names[0]
