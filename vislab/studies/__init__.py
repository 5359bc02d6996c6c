"""Studies: grids of runs, their statistics and their report."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vislab.studies.outside import add_results
    from vislab.studies.run import run_study

_MODULES = {"add_results": "outside", "run_study": "run"}
__all__ = ["add_results", "run_study"]


def __getattr__(name: str) -> Any:
    if name in _MODULES:  # on demand, so that the command line starts without torch
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
