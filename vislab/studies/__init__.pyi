from .outside import add_results
from .run import run_study

__all__ = ["add_results", "run_study"]
