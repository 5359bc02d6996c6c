"""A lab for compositionality in visual generative models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vislab.runs.loading import load_run

__all__ = ["load_run"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    if name == "load_run":  # on demand, so that `import vislab` loads no torch
        return import_module("vislab.runs.loading").load_run
    raise AttributeError(f"module 'vislab' has no attribute {name!r}")
