"""What happens to configs and flags before jsonargparse reads them: names stay text, and keys merge.

jsonargparse merges the sections whose keys it knows. It replaces the open ones, `data.options` and the
changes to a tokenizer's config, so those are merged here.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import set_dumper, set_loader

from vislab.config.specs import Config
from vislab.errors import require
from vislab.io.yaml_files import Unquoted, dump_yaml, inline, parse_yaml, read_yaml, typed

PARSER_MODE = "vislab"
OPTIONS = "data.options"
TOKENIZER_SECTIONS = ("tokenizer.model", "tokenizer.data", "tokenizer.trainer")
SECTIONS = ("model", "trainer", "data", "tokenizer", OPTIONS, *TOKENIZER_SECTIONS)
NAME_KEYS = (
    "data.root",
    "data.split",
    "tokenizer.config",
    "default_root_dir",
    "evaluation.encoder",
    "init_from",
)
NAME_LIST_KEYS = ("conditioning.hidden", "conditioning.init_args.hidden", "options.factors", "options.motion")
CLASS_KEYS = ("class_path", "init_args", "dict_kwargs", "prior_init_args")


def load_config(text: str) -> Any:
    """jsonargparse's loader, for files and for the values of flags."""
    content = parse_yaml(text, "The config")
    if content and re.fullmatch(r"\S+:|\{[^:]*\}", text.strip()):  # such as `C:` or `{step}`
        return text
    return typed(_normalised(content))


set_loader(PARSER_MODE, load_config, exceptions=(yaml.YAMLError,))
set_dumper(PARSER_MODE, dump_yaml)


def config_flag(path: Path) -> str:
    """The flag for a config file. The parser would not name the file if it is broken."""
    require(isinstance(read_yaml(path), dict), f"{path} must hold `key: value` pairs.")
    return f"--config={path}"


def overrides(changes: Mapping[str, Any]) -> list[str]:
    """Dotted keys and values as command-line arguments."""
    return [f"--{key}={value if isinstance(value, str) else inline(value)}" for key, value in changes.items()]


def _normalised(content: Any, key: str = "") -> Any:
    """The value of `key`, with names as text, and with dotted keys joined to their nested siblings."""
    if isinstance(content, Unquoted) and key.endswith(NAME_KEYS + NAME_LIST_KEYS):
        return str(content)
    if isinstance(content, list):
        return [_normalised(item, key) for item in content]
    if not isinstance(content, dict):
        return content
    prefix = f"{key}." if key else ""
    joined: dict[str, Any] = {}
    for name, value in content.items():
        head, dot, rest = str(name).partition(".")
        if dot and (head in content or prefix + head in SECTIONS):
            name, value = head, {rest: value}
        joined[name] = _merged(joined[name], value) if name in joined else value
    return {name: _normalised(value, f"{prefix}{name}") for name, value in joined.items()}


def _merged(earlier: Any, later: Any) -> Any:
    """The later value wins, key by key. A class path and that class's arguments make one value."""
    values = [earlier, later]
    if any(isinstance(value, dict) for value in values):
        values = [{"class_path": value} if _is_class_path(value) else value for value in values]
    if not all(isinstance(value, dict) for value in values):
        return later
    if any(key in value for value in values for key in CLASS_KEYS):
        values = [_with_init_args(value) for value in values]
    earlier, later = values
    return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}


def _is_class_path(value: Any) -> bool:
    return isinstance(value, str) and all(part.isidentifier() for part in value.split("."))


def _with_init_args(spec: dict[str, Any]) -> dict[str, Any]:
    arguments = {str(key).removeprefix("init_args."): spec[key] for key in spec if key not in CLASS_KEYS}
    named = {key: spec[key] for key in CLASS_KEYS if key in spec}
    return named | {"init_args": (spec.get("init_args") or {}) | arguments}


@dataclass
class Arguments:
    """The arguments of `vislab fit`, each as `--key=value`, and the open sections that they add up to."""

    given: Sequence[str]
    sections: dict[str, dict[str, Any]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for word in self.given:
            key, _, text = word.removeprefix("--").partition("=")
            for full_key, value in _settings(key, _value(key, text), Path()):
                self._merge(full_key, value)

    def for_parser(self) -> list[str]:
        merged = {section: content or None for section, content in self.sections.items()}
        return [_for_parser(word) for word in [*self.given, *overrides(merged)]]

    def restore(self, config: Config, takes_text: Callable[[str, str], bool]) -> Config:
        """Put back what the parser loses in open sections: the order of changes, and text like `1.10`."""
        for section in set(TOKENIZER_SECTIONS) & set(self.sections):
            changes = {key: _flag_value(value, key) for key, value in self.sections[section].items()}
            config["tokenizer"][section.removeprefix("tokenizer.")] = changes or None
        for name, value in self.sections.get(OPTIONS, {}).items():
            if isinstance(value, str | list) and takes_text(config["data"]["dataset"], name):
                config["data"]["options"][name] = json.loads(json.dumps(value))
            elif isinstance(value, list):
                config["data"]["options"][name] = typed(_normalised(value, f"{OPTIONS}.{name}"))
        return config

    def _merge(self, key: str, value: Any) -> None:
        section = ".".join(key.split(".")[:2])
        if section not in (OPTIONS, *TOKENIZER_SECTIONS):
            return
        content = self.sections.setdefault(section, {})
        name = key[len(section) + 1 :]
        if not name:  # null. The parser refuses any other value that is no mapping.
            content.clear()
        elif section == OPTIONS:
            option, *below = name.split(".")
            for part in reversed(below):
                value = {part: value}
            content[option] = _merged(content.get(option), value)
        else:
            name = name.replace("init_args.", "").removesuffix(".class_path")
            if name in content and content[name] != value:  # with a class go the arguments given to it
                for old in [old for old in content if f"{old}.".startswith(f"{name}.")]:
                    del content[old]
            content[name] = value


def keys_set_by(word: str) -> list[str]:
    """The dotted keys that an argument such as `--config=FILE` or `--model.ema=0.9` sets."""
    key, _, text = word.removeprefix("--").partition("=")
    return [full_key for full_key, _ in _settings(key, _value(key, text), Path())]


def _value(key: str, text: str) -> Any:
    try:
        value = parse_yaml(text, f"--{key}") if text.strip() else text
    except yaml.YAMLError:
        return text
    return Unquoted(text) if isinstance(value, Unquoted) else value


def _settings(key: str, value: Any, near: Path) -> Iterator[tuple[str, Any]]:
    """Each dotted key that a flag sets, with its value. Files that it names are read."""
    if key in ("config", "data", "tokenizer") and isinstance(value, str):
        file = near / os.path.expanduser(value)  # noqa: PTH111 (it leaves an unknown `~name` as it is)
        if os.path.isfile(file):  # noqa: PTH113 (it answers for any text)
            value, near = read_yaml(file, as_written=True), file.parent
    if not isinstance(value, dict) or key.startswith(f"{OPTIONS}."):
        yield key.replace("data.init_args.", "data."), value
        return
    for name in sorted(value, key=lambda name: name != "class_path"):
        below = name if key == "config" else key if name == "init_args" else f"{key}.{name}"
        yield from _settings(below, value[name], near)


def _for_parser(word: str) -> str:
    key, _, text = word.removeprefix("--").partition("=")
    if key.startswith("model.") and text == "null":  # on its way into a class, it would become text
        content: Any = None
        for name in reversed(key.split(".")[1:]):
            content = {name: content}
        return f"--model={inline(content)}"
    if text.startswith(("[", "{")) and key != "config" and not key.endswith(NAME_KEYS):
        value = _value(key, text)
        normalised = inline(_normalised(value, key))  # the loader is not told whose value it reads
        if normalised != inline(value):
            return f"--{key}={normalised}"
    return word


def _flag_value(value: Any, key: str) -> Any:
    """A change to a tokenizer's config becomes a flag again, so a scalar may stay as it was written."""
    if isinstance(value, Unquoted) and inline(typed(value)) != value:
        return str(value)
    return typed(_normalised(value, key))
