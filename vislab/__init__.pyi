import typing

if typing.TYPE_CHECKING:  # mypy then checks this module last, though every other one lies below it
    from .runs.loading import load_run
    from .runs.run import Run

__all__ = ["Run", "load_run"]
__version__: str
