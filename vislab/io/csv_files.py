"""The one reader of users' tables. It gives a row at a time, so a fault is named as soon as it is reached."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from vislab.errors import VislabError
from vislab.io.files import require_data
from vislab.io.text_files import decode_file

DELIMITERS = ",;\t|"
HEAD_LINES = 100  # in which the header is looked for
BLANK = " \t\n,;\0\x1a"  # what a row without content is made of
LINE = re.compile(r"(?!\Z)([^\r\n]*)(?:\r\n|\r|\n|\Z)")
FORMULA = re.compile(r"[=+@]|-(?![\d.]+$)")  # what a spreadsheet would run; written behind an apostrophe
Row = tuple[int, tuple[str, ...]]
"""A row's line number and its fields. Lists of fields would keep the garbage collector busy."""


def guard(text: str) -> str:
    """Return the text as a field that no spreadsheet takes for a formula."""
    return f"'{text}" if FORMULA.match(text) else text


class CsvFile:
    """A table whose delimiter is the one that splits one of its first lines into the most fields.

    Args:
        path: The file.
        is_header: Recognises the header by its fields. The lines above it are skipped, and a file without
            it has no rows. Without this argument, a file with no delimiter is split at white space.
    """

    def __init__(self, path: Path, is_header: Callable[[list[str]], bool] | None = None) -> None:
        require_data(path)
        self.path = path
        self.text, self.encoding_warning = decode_file(path)
        head = [line[: csv.field_size_limit()] for line in islice(self._lines(), HEAD_LINES)]
        candidates = [
            (len(fields), -index, delimiter)
            for index, line in enumerate(head)
            for delimiter in DELIMITERS
            for fields in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            if line.strip(BLANK) and (is_header is None or is_header(fields))
        ]
        self.width, negated_index, self.delimiter = max(candidates, default=(0, 0, ""))
        self.skipped_lines = -negated_index if is_header else 0
        self.split_at_spaces = is_header is None and self.width == 1

    def error(self, line: int, problem: object) -> VislabError:
        return VislabError(f"{self.path}, line {line}: {problem}")

    def __iter__(self) -> Iterator[Row]:
        """The rows that are not blank, the header among them."""
        if not self.width:
            return iter(())
        rows = self._spaced_rows() if self.split_at_spaces else self._delimited_rows()
        return ((line, fields) for line, fields in rows if any(field.strip(BLANK) for field in fields))

    def _lines(self) -> Iterator[str]:
        return (match[1] + "\n" for match in LINE.finditer(self.text))

    def _spaced_rows(self) -> Iterator[Row]:
        return ((number, tuple(line.split())) for number, line in enumerate(self._lines(), 1))

    def _delimited_rows(self) -> Iterator[Row]:
        lines = islice(self._lines(), self.skipped_lines, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        line = self.skipped_lines + 1
        try:
            for fields in reader:
                next_line = self.skipped_lines + reader.line_num + 1
                if next_line > line + 1 and self._hides_rows(fields):
                    raise self.error(line, "a quote is not closed, and hides the rows after it.")
                yield line, tuple(fields)
                line = next_line
        except csv.Error as error:
            raise self.error(line, f"not readable as CSV ({error}). Look for an unclosed quote.") from None

    def _hides_rows(self, fields: list[str]) -> bool:
        """A quoted field may span lines, but not lines that look like rows."""
        later_lines = (line for field in fields for line in field.strip().splitlines()[1:])
        return any(line.count(self.delimiter) >= self.width - 1 for line in later_lines)
