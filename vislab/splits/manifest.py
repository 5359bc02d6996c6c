"""The content of a split's manifest, which vislab or a person wrote."""

from collections import Counter
from pathlib import Path
from typing import Any

from vislab.errors import VislabError, require, require_known
from vislab.io.json_files import check_format, read_json

MANIFEST_FORMAT = 1
KEYS = (
    "format_version",
    "fingerprint",
    "counts",
    "whole_values",
    "examples",
    "factors",
    "held_out",
    "weights",
)
EXAMPLE = '{"factors": [{"name": "a", "values": ["x", "y"]}, ...], "held_out": [{"a": "x", ...}, ...]}'


def read_content(path: Path) -> dict[str, Any]:
    """The manifest's keys, all known and of the right form. One without a version has the first."""
    content = read_json(path, hand_written=True)
    if isinstance(content, dict) and type(content.get("format_version")) is int:
        check_format(path, content, MANIFEST_FORMAT)
    try:
        _check(content)
    except VislabError as error:
        raise VislabError(f"{path}: {error}") from None
    return content


def _check(content: Any) -> None:
    malformed = f"This is not a split manifest. It needs `factors` and `held_out`, as in {EXAMPLE}"
    require(isinstance(content, dict), malformed)
    require_known("key", content, KEYS)
    require(type(content.get("format_version", 1)) is int, "format_version must be 1, without quotes.")
    for key in ("counts", "whole_values"):
        require(isinstance(content.get(key, False), bool), f"{key} must be true or false, without quotes.")
    weights = content.get("weights", [])
    require(
        isinstance(weights, list)
        and all(isinstance(entry, dict) and set(entry) == {"cell", "weight"} for entry in weights),
        'weights must be a list such as [{"cell": {"a": "x", ...}, "weight": 0.1}, ...].',
    )
    require(isinstance(content.get("factors"), list), malformed)
    require(isinstance(content.get("held_out"), list | dict | str), malformed)
    for factor in content["factors"]:
        require(isinstance(factor, dict), malformed)
        require_known("key of a factor", factor, ["name", "values"])
        require(isinstance(factor.get("name"), str) and isinstance(factor.get("values"), list), malformed)
        require(
            all(isinstance(value, str | int | float) for value in factor["values"]),
            f"Each value of the factor {factor['name']!r} must be a text or a number.",
        )
    for name, count in Counter(factor["name"] for factor in content["factors"]).items():
        require(count == 1, f"The factor {name!r} is listed {count} times. Keep one.")
