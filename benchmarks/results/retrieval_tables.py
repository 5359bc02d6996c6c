"""The rows of the tables in docs/results/retrieval/README.md, from the files beside it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).parents[2] / "docs" / "results" / "retrieval"
DATASETS = {"shapes3d": "Shapes3D", "celeba": "CelebA", "kubric": "Clips"}


def percents(rates: Iterable[float]) -> str:
    return " / ".join(f"{100 * rate:.0f}" for rate in rates)


def retrieval_rows(part: str) -> Iterator[list[str]]:
    rows = pd.read_csv(RESULTS / "retrieval.csv")
    for dataset, name in DATASETS.items():
        chosen = rows[(rows.dataset == dataset) & (rows.part == part)]
        for encoder, of_encoder in chosen.groupby("encoder", sort=False):
            real, blank, rebuilt = (
                of_encoder[of_encoder.images == images] for images in ("real", "blank", "reconstruction")
            )
            yield [
                name,
                f"`{encoder}`",
                " / ".join(map(str, real.n)),
                percents(real["mean"]),
                percents([(real["mean"] * real.cells).sum() / real.cells.sum()]),
                *([percents(rebuilt["mean"])] if part == "test" else []),
                percents([blank.best_cell[blank.level == 0].max(), blank.best_cell[blank.level > 0].max()]),
            ]


def judge_rows() -> Iterator[list[str]]:
    rows = pd.read_csv(RESULTS / "celeba-judge.csv")
    for pictures in rows.pictures.unique():
        row = [pictures.capitalize()]
        for _, judge in rows.groupby("encoder"):
            shown = judge[judge.pictures == pictures]
            own = percents(shown.groupby("level").accuracy.mean()) if shown.n.any() else ""
            row += [own, percents(shown[shown.level > 0].groupby("level").impostors.max())]
        yield row


def tables() -> dict[str, Iterable[list[str]]]:
    return {"test": retrieval_rows("test"), "dev": retrieval_rows("dev"), "judge": judge_rows()}
