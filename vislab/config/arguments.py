"""The arguments of `vislab fit` as layers of settings, which `merging.py` adds up."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from vislab.errors import require
from vislab.io.yaml_files import Unquoted, inline, parse_yaml, read_yaml

Argument = str | Mapping[str, Any]
"""A flag, as `--key=value` or `--config=FILE`, or settings by nested or dotted keys, as a file has them."""


class FlagText(str):
    """The value of a flag. It is YAML, unless its setting takes text."""

    def read(self, key: str) -> Any:
        if not self.strip() or re.fullmatch(r"\S+:|\{[^:]+\}", self.strip()):  # such as `C:` or `{step}`
            return str(self)
        try:
            value = parse_yaml(self, f"--{key}")
        except yaml.YAMLError:
            return str(self)
        return Unquoted(self) if isinstance(value, Unquoted) else value


def layer_of(argument: Argument) -> tuple[Mapping[str, Any], Path]:
    """Return an argument's settings, and the folder from which the files that they name are found."""
    if not isinstance(argument, str):
        return argument, Path()
    key, equals, text = argument.removeprefix("--").partition("=")
    require(argument.startswith("--") and equals, f"Write {argument} as --KEY VALUE.")
    if key != "config":
        return {key: FlagText(text)}, Path()
    if text.startswith("{") and isinstance(content := FlagText(text).read(key), dict):
        return content, Path()
    return _read_config(Path(text)), Path(text).parent


def _read_config(path: Path) -> dict[str, Any]:
    """Return a config file's content, with its scalars as they were written."""
    content = read_yaml(path, as_written=True)
    require(isinstance(content, dict), f"{path} must hold `key: value` pairs.")
    return content


def config_flag(path: Path) -> str:
    """Return the flag for a config file, and refuse a broken one at once."""
    _read_config(path)
    return f"--config={path}"


def overrides(changes: Mapping[str, Any]) -> list[str]:
    """Return dotted keys and their values as flags."""
    return [f"--{key}={value if isinstance(value, str) else inline(value)}" for key, value in changes.items()]


def keys_set_by(flag: str) -> list[str]:
    """Return the outermost keys, nested or dotted, that a flag such as `--config=FILE` sets."""
    return list(layer_of(flag)[0])
