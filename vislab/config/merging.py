"""Adding up configs and flags into one mapping, which the parser then reads once.

A later value wins, key by key. The annotation of a setting says what its value is: a section whose keys
merge, a `dict` that is replaced whole, or text that stays as it was written.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from inspect import Parameter
from pathlib import Path
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from vislab.config.arguments import Argument, FlagText, layer_of
from vislab.config.classes import leaf_types, parameters_of
from vislab.config.specs import Config, as_list
from vislab.errors import require
from vislab.io.yaml_files import Unquoted, inline, read_yaml, typed

OPTIONS = "data.options"
"""Only the dataset knows their types, so they stay as they were written."""
TOKENIZER_CHANGES = ("tokenizer.model", "tokenizer.data", "tokenizer.trainer")
"""Changes to another config, which are kept by dotted keys and in their order."""
UNKNOWN = Parameter("unknown", Parameter.KEYWORD_ONLY, default=None, annotation=object)


class Dotted(dict[str, Any]):
    """The rest of a dotted key, with its value. It changes that one key, even in a `dict` or a list."""


def merge(arguments: Iterable[Argument], kind: type) -> Config:
    """Return the settings that these arguments give, where the parameters of `kind` are the outermost."""
    settings: Config = {}
    parameters = parameters_of(kind)
    for argument in arguments:
        layer, near = layer_of(argument)
        names_config = any(str(key).partition(".")[0] == "config" for key in layer)
        require(not names_config, "A config cannot name another. Give --config once for each.")
        settings = _with_settings(settings, layer, parameters, "", near)
    return settings


def as_text(value: Any) -> Any:
    """Return a scalar or a list as it was written, even if it looks like a number or a boolean."""
    if isinstance(value, list):
        return [as_text(item) for item in value]
    return str(value) if isinstance(value, str) else typed(value)


def _with_settings(
    earlier: Config, later: Mapping[str, Any], parameters: Mapping[str, Parameter], prefix: str, near: Path
) -> Config:
    """Merge the keys of a section. `prefix` is its own dotted key, and files are found from `near`."""
    settings = dict(earlier)
    for dotted, value in later.items():
        name, dot, rest = str(dotted).partition(".")
        parameter = parameters.get(name.removesuffix("+"), UNKNOWN)
        if name.endswith("+"):
            name = name.removesuffix("+")
            default = None if parameter.default is Parameter.empty else parameter.default
            added = _merged(None, value, parameter.annotation, prefix + name, near)
            settings[name] = as_list(settings.get(name, default)) + as_list(added)
        else:
            value = Dotted({rest: value}) if dot else value
            settings[name] = _merged(settings.get(name), value, parameter.annotation, prefix + name, near)
        _require_fitting(settings[name], parameter, prefix + name)
    return settings


def _require_fitting(value: Any, parameter: Parameter, key: str) -> None:
    """Refuse what the parser would let through: a null for any setting, and any value for a dataclass."""
    annotation = parameter.annotation
    if value is None:
        takes_null = parameter.default is None or {NoneType, Any, object} & set(leaf_types(annotation))
        require(takes_null, f"Bad config in {key}: it cannot be null. Give it a value, or leave it out.")
    elif is_dataclass(annotation):
        require(isinstance(value, dict | str), f"{key} must hold `key: value` pairs.")


def _merged(earlier: Any, later: Any, annotation: Any, key: str, near: Path) -> Any:
    """Return the value of one setting, after a later layer has given `later` for it."""
    kinds = [get_origin(kind) or kind for kind in _alternatives(annotation)]
    takes_text = set(leaf_types(annotation)) - {NoneType, Path} == {str}
    if isinstance(later, FlagText) and {str, Literal} & set(kinds):  # the parser chooses among the types
        value, only_text = later.read(key), set(kinds) <= {str, Path}
        later = str(later) if isinstance(value, str) or (only_text and value is not None) else value
    bases = [kind for kind in leaf_types(annotation) if _has_settings(kind)]
    later, near = _read(later, key, near if bases and str not in kinds else None)

    if isinstance(later, str) and _class_named(later, bases):
        spec = _merged_spec(earlier, {"class_path": str(later)}, bases, key, near)
        return spec if len(spec) > 1 else str(later)
    if key.startswith(f"{OPTIONS}.") and not isinstance(later, Mapping):
        return later
    if not isinstance(later, Mapping):
        return as_text(later) if takes_text else typed(later)
    if key in TOKENIZER_CHANGES:
        return _with_changes(earlier or {}, later, key) or None
    if isinstance(later, Dotted) and isinstance(earlier, list) and earlier:  # it means the last item
        return [*earlier[:-1], _merged(earlier[-1], later, annotation, key, near)]
    is_untyped_dict = annotation is Any and not (_split(earlier)[0] or _split(later)[0])
    if is_untyped_dict or ({dict, Mapping} & set(kinds) and key != OPTIONS):
        kept = earlier if isinstance(later, Dotted) and isinstance(earlier, dict) else {}
        return kept | typed({name: _read(value, key)[0] for name, value in later.items()})
    return _merged_spec(earlier, later, bases, key, near)


def _merged_spec(earlier: Any, later: Mapping[str, Any], bases: list[type], key: str, near: Path) -> Config:
    """Merge the arguments of a class. A new class keeps those of the earlier arguments that it takes."""
    (earlier_path, arguments), (later_path, changes) = _split(earlier), _split(later)
    default = bases[0] if bases else None
    earlier_class = _class_named(earlier_path, bases) or default
    current_class = _class_named(later_path, bases) or earlier_class
    parameters = parameters_of(current_class) if current_class else {}
    if earlier_class and current_class is not earlier_class:
        dropped = {"dict_kwargs", *parameters_of(earlier_class)} - set(parameters)
        arguments = {name: value for name, value in arguments.items() if name not in dropped}
    arguments = _with_settings(arguments, changes, parameters, f"{key}.", near)
    if not (path := later_path or earlier_path):
        return arguments
    spec = {"class_path": path, "dict_kwargs": arguments.pop("dict_kwargs", None), "init_args": arguments}
    return {name: value for name, value in spec.items() if value}


def _split(spec: Any) -> tuple[str | None, Config]:
    """Return the class that a value names, if any, and its arguments, with or without `init_args`."""
    if not isinstance(spec, Mapping):
        return (spec if isinstance(spec, str) else None), {}
    arguments = {str(name).removeprefix("init_args."): value for name, value in spec.items()}
    path = arguments.pop("class_path", None)
    nested, _ = _read(arguments.get("init_args") or {}, "init_args")
    if isinstance(nested, Mapping):
        arguments.pop("init_args", None)
        arguments = {**nested, **arguments}
    return path and str(path), arguments


def _with_changes(earlier: Config, later: Mapping[str, Any], key: str) -> Config:
    changes = dict(earlier)
    for name, value in _dotted(later, key):
        name = name.removeprefix(f"{key}.").replace("init_args.", "").removesuffix(".class_path")
        is_kept_as_written = isinstance(value, Unquoted) and inline(typed(value)) != value  # such as 1.10
        value = str(value) if is_kept_as_written else typed(value)
        if name in changes and changes[name] != value:  # with a class go the arguments given to it
            changes = {old: changes[old] for old in changes if not f"{old}.".startswith(f"{name}.")}
        changes[name] = value
    return changes


def _dotted(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    value, _ = _read(value, key)
    if not isinstance(value, Mapping):
        yield key, value
        return
    for name in sorted(value, key=lambda name: name != "class_path"):  # a class comes before its arguments
        yield from _dotted(value[name], key if name == "init_args" else f"{key}.{name}")


def _read(value: Any, key: str, near: Path | None = None) -> tuple[Any, Path]:
    """Return what a flag says, or the content of the file that it names from `near`, and where that lies."""
    if near and isinstance(value, str):
        file = near / os.path.expanduser(value)  # noqa: PTH111 (it leaves an unknown `~name` as it is)
        if os.path.isfile(file):  # noqa: PTH113 (it answers for any text)
            return read_yaml(file, as_written=True), file.parent
    return value.read(key) if isinstance(value, FlagText) else value, near or Path()


def _alternatives(annotation: Any) -> list[Any]:
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    return [kind for kind in kinds if kind is not NoneType]


def _has_settings(kind: Any) -> bool:
    return isinstance(kind, type) and kind.__module__ not in ("builtins", "typing", "pathlib", "datetime")


def _class_named(name: str | None, bases: list[type]) -> type | None:
    """Find a class as the parser will: by its import path, or by its name among those that are imported."""
    if not name or not bases:
        return None
    if "." in name:
        with suppress(ImportError, AttributeError, ValueError):  # the parser names the mistake
            found = resolve_name(":".join(name.rsplit(".", 1)))
            return found if isinstance(found, type) else None
    candidates = list(bases)
    for candidate in candidates:
        if candidate.__name__ == name:
            return candidate
        candidates += type.__subclasses__(candidate)
    return None
