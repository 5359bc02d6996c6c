"""JSON files, with a format version where vislab wrote them."""

import json
from pathlib import Path
from typing import Any

from vislab.errors import VislabError, require
from vislab.io.files import write_text
from vislab.limits import check_limit


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def check_format(path: Path, content: Any, newest: int) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise VislabError(f"{path} has no format_version, so vislab did not write it.")
    require(
        version <= newest,
        f"{path} has format version {version}, and this vislab reads up to {newest}. Upgrade vislab.",
    )


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object without duplicate keys. `json` itself silently keeps the last."""
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"duplicate key {key!r}. Keep one")
        content[key] = value
    return content


def read_json(path: Path, newest: int | None = None, *keys: str, hand_written: bool = False) -> Any:
    """Read a JSON file; with `newest`, refuse one whose format version is later, or that lacks a key.

    In a file that may be `hand_written`, duplicate keys are refused.
    """
    try:
        check_limit("bytes of a JSON file", path.stat().st_size, path)
        content = json.loads(path.read_bytes(), object_pairs_hook=unique_keys if hand_written else None)
    except UnicodeDecodeError:
        raise VislabError(f"{path} is not valid JSON: it is not Unicode. Save it as UTF-8.") from None
    except FileNotFoundError:
        raise VislabError(f"{path} does not exist.") from None
    except VislabError:
        raise
    except (ValueError, RecursionError) as error:
        raise VislabError(f"{path} is not valid JSON: {error}.") from None
    if newest is not None:
        check_format(path, content, newest)
    for key in keys:
        require(key in content, f"{path} lacks the key {key!r}. Restore the file.")
    return content
