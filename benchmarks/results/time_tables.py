"""The rows of the tables in docs/results/time/README.md, from the files beside it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).parents[2] / "docs" / "results" / "time"
STUDIES = ("demo", "folder")
PARTS = {
    "start": "Importing, reading the data and checking the arms",
    "tokenizer": "Tokenizers",
    "judge": "Judges",
    "reconstructions": "The check of reconstructions",
    "inputs": "Tokens and ceilings",
    "run": "Training and evaluating generators",
    "explanation": "`explain`",
    "idle": "Workers that wait",
    "report": "The report",
}


def cold_start_rows() -> Iterator[list[str]]:
    by_study = {study: pd.read_csv(RESULTS / f"{study}.csv", index_col="part").value for study in STUDIES}
    measured = pd.DataFrame(by_study).fillna(0)
    seconds = measured.drop("memory")
    for part, name in PARTS.items():
        yield [name, *(f"{taken:.0f}" for taken in seconds.loc[part])]
    yield ["**All, by the clock**", *(f"**{taken:.0f}**" for taken in seconds.sum())]
    yield ["Peak memory, GB", *(f"{size:.1f}" for size in measured.loc["memory"])]


def estimate_rows() -> Iterator[list[str]]:
    for row in pd.read_csv(RESULTS / "estimate.csv").itertuples():
        times = [row.estimate_s, row.cpu_s, f"{row.estimate_s / row.cpu_s:.2f}"]
        yield [f"`{row.study}`", *map(str, [*times, row.estimate_mb, row.mb, row.dry_run_cpu_s])]


def tables() -> dict[str, Iterable[list[str]]]:
    return {"cold start": cold_start_rows(), "estimate": estimate_rows()}
