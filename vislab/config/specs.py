"""From an object back to its spec, `{class_path, init_args}`, as a config would give it."""

import inspect
import os
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, Self

Config = dict[str, Any]
DEFAULT_CLASSES = {"backbone": "vislab.models.Backbone", "conditioning": "vislab.models.Conditioning"}
"""A stored config gives only the arguments of these, so a run's identity does not name them."""


class Configurable:
    """Remembers the arguments of `__init__`, so that a checkpoint can say how to build the object again."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        vars(instance)["_init_call"] = (args, kwargs)
        return instance


def spec_of(instance: object) -> dict[str, Any]:
    """Of a `Configurable` or a dataclass."""
    return {"class_path": class_path(type(instance)), "init_args": as_config(_arguments(instance))}


def class_path(kind: type) -> str:
    """By the shortest import that gives this class."""
    parts = kind.__module__.split(".")
    for length in range(1, len(parts)):
        package = ".".join(parts[:length])
        if getattr(sys.modules.get(package), kind.__name__, None) is kind:
            return f"{package}.{kind.__name__}"
    return f"{kind.__module__}.{kind.__qualname__}"


def without_default_classes(model: dict[str, Any]) -> dict[str, Any]:
    """The spec of a Lightning module as it is stored."""
    arguments = dict(model.get("init_args", {}))
    for name, path in DEFAULT_CLASSES.items():
        spec = arguments.get(name)
        if isinstance(spec, dict) and spec.get("class_path") == path and not spec.get("dict_kwargs"):
            arguments[name] = spec["init_args"]
    return model | {"init_args": arguments}


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _arguments(instance: object) -> dict[str, Any]:
    if is_dataclass(instance):
        return {field.name: getattr(instance, field.name) for field in fields(instance) if field.init}
    args, kwargs = vars(instance)["_init_call"]
    call = inspect.signature(type(instance).__init__).bind(instance, *args, **kwargs)
    call.apply_defaults()
    arguments: dict[str, Any] = {}
    for name, parameter in list(call.signature.parameters.items())[1:]:
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= call.arguments[name]
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            arguments[name] = call.arguments[name]
    return arguments


def as_config(value: Any) -> Any:
    """Plain data, which `weights_only` loads. Any other object leaves only the name of its class."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Configurable):
        return spec_of(value)
    if is_dataclass(value):
        return as_config(_arguments(value))
    if isinstance(value, Mapping):
        return {str(key): as_config(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_config(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if getattr(value, "ndim", None) == 0:  # a number of NumPy's or torch's
        return value.item()
    return f"<{class_path(type(value))}>"
