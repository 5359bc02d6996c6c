"""The rows of the table in docs/results/estimate/README.md, from the file beside it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).parents[2] / "docs" / "results" / "estimate"


def estimate_rows() -> Iterator[list[str]]:
    for row in pd.read_csv(RESULTS / "estimate.csv").itertuples():
        times = [row.estimate_s, row.cpu_s, f"{row.estimate_s / row.cpu_s:.2f}"]
        yield [f"`{row.study}`", *map(str, [*times, row.estimate_mb, row.mb, row.dry_run_cpu_s])]


def tables() -> dict[str, Iterable[list[str]]]:
    return {"estimate": estimate_rows()}
