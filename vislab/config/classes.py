"""Objects named by `class_path`, and the rule for which of them a stored file may name."""

import copy
from argparse import ArgumentError
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from importlib import import_module
from inspect import Parameter, signature
from types import NoneType
from typing import Any, Literal, TypeVar, cast, get_args, get_origin, get_type_hints

from vislab.config.specs import Configurable
from vislab.errors import VislabError, one_line, require

T = TypeVar("T")
TRUST = "If you trust it, pass trust=True or --trust."


def import_class(path: str, base: type[T], *, trust: bool) -> type[T]:
    """Import a subclass of `base`. Importing runs code, so one from outside vislab needs `trust`."""
    module, _, name = path.rpartition(".")
    refusal = f"{path} is code from outside vislab. {TRUST}"
    require(trust or module.startswith("vislab."), refusal)
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise VislabError(
            f"Cannot import {path}: {error}. Its file must be in the working folder or on PYTHONPATH."
        ) from None
    require(isinstance(found, type) and issubclass(found, base), f"{path} is not a {base.__name__}.")
    require(trust or found.__module__.startswith("vislab."), refusal)
    return found


def instantiate(spec: Mapping[str, Any], base: type[T], *, trust: bool) -> T:
    """Build `{class_path, init_args}` with jsonargparse, which also builds the config of `vislab fit`."""
    import_class(spec["class_path"], base, trust=trust)
    if not trust:
        _require_own_classes(spec, base)
    parser = _parser(cast(Any, base))
    try:
        return parser.instantiate(parser.parse_object({"object": copy.deepcopy(spec)})).object
    except ArgumentError as error:
        raise VislabError(
            f"{spec['class_path']} cannot be built from its settings: {one_line(error)}"
        ) from None


def init_arguments(kind: type, stored: Mapping[str, Any], *, trust: bool) -> dict[str, Any]:
    """Some arguments of a class as objects, from what a config stores of them."""
    from jsonargparse import ArgumentParser

    annotations = {name: parameter.annotation for name, parameter in parameters_of(kind).items()}
    parser = ArgumentParser(exit_on_error=False)
    for name, value in stored.items():
        if not trust:
            _require_own_classes(value, annotations.get(name, Any))
        parser.add_argument(f"--{name}", type=annotations.get(name, Any))
    try:
        built = parser.instantiate(parser.parse_object(copy.deepcopy(dict(stored))))
    except ArgumentError as error:
        raise VislabError(f"{kind.__name__} cannot be built from its settings: {one_line(error)}") from None
    return {name: built[name] for name in stored}


def parameters_of(kind: type) -> dict[str, Parameter]:
    """Return the parameters of a class, with those of its bases if it passes keywords on to them."""
    found: dict[str, Parameter] = {}
    for init in (vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base)):
        hints = {}
        with suppress(NameError, AttributeError, TypeError):  # annotations that only type checkers can read
            hints = get_type_hints(init)
        _, *parameters = signature(init).parameters.values()
        for parameter in parameters:
            if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                guess = str | None if isinstance(parameter.default, str) else Any
                annotation = hints.get(parameter.name, guess)
                found.setdefault(parameter.name, parameter.replace(annotation=annotation))
        if not any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found


@cache
def _parser(base: type) -> Any:
    from jsonargparse import ArgumentParser

    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(base, "object", fail_untyped=False)
    return parser


def _require_own_classes(value: Any, annotation: Any) -> None:
    """Refuse a value that names a class from outside vislab, at any depth, before anything imports it.

    Where a class is wanted, jsonargparse also takes text, as a class path, a file or JSON. vislab stores no
    such text, so text may stand only where the annotation asks for it.
    """
    if isinstance(value, list | tuple):
        for item in value:
            _require_own_classes(item, annotation)
    elif isinstance(value, Mapping):
        arguments = dict(value)
        kinds: list[Any] = [kind for kind in leaf_types(annotation) if _has_settings(kind)]
        if "class_path" in arguments:
            kinds = [import_class(str(arguments.pop("class_path")), object, trust=False)]
        nested = arguments.pop("init_args") if isinstance(arguments.get("init_args"), Mapping) else {}
        annotations = get_type_hints(kinds[0].__init__) if kinds else {}
        for name, argument in [*arguments.items(), *nested.items()]:
            _require_own_classes(argument, annotations.get(name, Any))
    elif not isinstance(value, int | float | None):
        is_plain = set(leaf_types(annotation)) <= {str, int, float, bool, NoneType}
        takes_text = is_plain and not _takes_code(annotation)
        require(takes_text, f"{value!r} may name code from outside vislab. {TRUST}")


def _takes_code(annotation: Any) -> bool:
    """Whether it takes a function or a class. `Callable[[int], float]` does, though its leaves are plain."""
    return get_origin(annotation) in (Callable, type) or any(map(_takes_code, get_args(annotation)))


def _has_settings(kind: Any) -> bool:
    return is_dataclass(kind) or (isinstance(kind, type) and issubclass(kind, Configurable))


def leaf_types(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(map(type, get_args(annotation)))
    arguments = annotation if isinstance(annotation, list) else get_args(annotation)  # a list in Callable
    parts = [part for part in arguments if part is not Ellipsis]
    return [leaf for part in parts for leaf in leaf_types(part)] or [annotation or NoneType]
