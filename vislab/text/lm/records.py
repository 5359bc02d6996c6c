"""A user's prompts and examples, as JSON Lines."""

import json
from pathlib import Path
from typing import Any

from vislab.errors import VislabError, require
from vislab.io.files import PathLike
from vislab.io.json_files import unique_keys
from vislab.io.text_files import read_text


def is_list_of_texts(value: object) -> bool:
    """Whether it is a non-empty list of strings, none of them blank."""
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(text, str) and text.strip() for text in value)


def read_records(file: PathLike, *needed: str) -> list[dict[str, Any]]:
    """An object a line, with text under `prompt` and the other `needed` keys. `steps` is a list of texts."""
    path = Path(file).expanduser()
    lines = read_text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    records = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            record = json.loads(line, object_pairs_hook=unique_keys)
            json.dumps(record, ensure_ascii=False).encode()  # refuses lone surrogates
        except (ValueError, RecursionError) as error:
            raise VislabError(f"{where} is not JSON ({error}). Write one object a line.") from None
        require(isinstance(record, dict), f'{where} must be an object, such as {{"prompt": "Why?"}}.')
        for key in ("prompt", *needed):
            texts = record.get(key) if key == "steps" else [record.get(key)]
            expected = "a list of texts" if key == "steps" else "text"
            require(is_list_of_texts(texts), f"{where} needs {expected} under {key!r}.")
        records.append(record)
    require(records, f"{path} holds no prompts.")
    return records
