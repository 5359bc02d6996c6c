"""Text files in the encodings in which people and spreadsheets save them."""

import re
from pathlib import Path

from vislab.errors import require
from vislab.progress import note


def decode_file(path: Path) -> tuple[str, str | None]:
    """A file's text and, if the file is not Unicode, the warning that was printed about it."""
    from bs4 import UnicodeDammit

    raw = path.read_bytes()
    require(not raw.startswith(b"PK\3\4"), f"{path} is a workbook or an archive. Save it as CSV.")
    if not raw:  # UnicodeDammit would log a warning
        return "", None
    decoded = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"])  # a byte-order mark comes first
    text = decoded.unicode_markup or ""
    encoding = str(decoded.original_encoding)
    if encoding.startswith("utf") and not decoded.contains_replacement_characters:
        return text, None
    word = re.search(r"[^\0-\x7f]+", text)
    example = f", which gives {text[max(0, word.start() - 8) : word.end()][:30]!r}" if word else ""
    warning = f"is not Unicode, and was read as {encoding}{example}. If that is wrong, save it as UTF-8."
    note(f"{path} {warning}")
    return text, f"{path.name} {warning}"


def read_text(path: Path) -> str:
    """A text file in any encoding in which people and spreadsheets save one."""
    return decode_file(path)[0]
