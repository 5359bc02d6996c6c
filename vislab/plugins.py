"""Objects named by `class_path`, and the rule for which of them a stored file may name."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeVar

from vislab.errors import VislabError, require

T = TypeVar("T")


class MissingExtra(VislabError):
    """No fault of a user's file."""


def import_extra(module: str, extra: str) -> Any:
    """A library that comes with one of vislab's extras."""
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise MissingExtra(
            f'This needs {module}. In vislab\'s folder, run: pip install -e ".[{extra}]"'
        ) from None


def import_class(path: str, base: type[T], *, trust: bool) -> type[T]:
    """Import a subclass of `base`. Importing runs code, so one from outside vislab needs `trust`."""
    module, _, name = path.rpartition(".")
    refusal = f"{path} is code from outside vislab. If you trust it, pass trust=True or --trust."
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
    """Build `{class_path, init_args}`. Arguments of the same form are built too, as torch modules."""
    from torch import nn

    arguments = {
        name: instantiate(value, nn.Module, trust=trust)
        if isinstance(value, Mapping) and "class_path" in value
        else value
        for name, value in spec.get("init_args", {}).items()
    }
    return import_class(spec["class_path"], base, trust=trust)(**arguments)
