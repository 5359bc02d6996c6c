"""The rows of the tables in docs/results/zero-shot/README.md, from the files beside it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
from scipy import stats

RESULTS = Path(__file__).parents[2] / "docs" / "results" / "zero-shot"
DATASETS = {
    "celeba": "CelebA",
    "emoji": "Emoji",
    "fashion": "Tinted Fashion-MNIST",
    "cards": "Set cards",
    "shapes2d": "Shapes2D",
    "binding": "`binding`",
    "counting": "`counting`",
    "relations": "`relations`",
}
ARMS = {
    "dit+embedding-linear": "DiT",
    "dit+embedding-mlp": "DiT, MLP conditioner",
    "distance+embedding-linear": "Distance head",
    "maskgit+embedding-linear": "MaskGIT",
}
NONE = ("none for a real image", "none for no object", "none for an unlisted value")


def rate(rows: pd.DataFrame, judge: str, measure: str, interval: bool = False) -> str:
    """In %, with Wilson's 95% interval."""
    hits, n = rows[(rows.judge == judge) & (rows.measure == measure)][["hits", "n"]].sum()
    if not n:
        return ""
    if not interval:
        return f"{100 * hits / n:.0f}"
    low, high = stats.binomtest(int(hits), int(n)).proportion_ci(method="wilson")
    return f"{100 * hits / n:.0f} [{100 * low:.0f}, {100 * high:.0f}]"


def by_dataset(file: str) -> Iterator[tuple[str, pd.DataFrame]]:
    rows = pd.read_csv(RESULTS / file)
    return ((name, rows[rows.dataset == key]) for key, name in DATASETS.items() if key in set(rows.dataset))


def factor_rows() -> Iterator[list[str]]:
    for name, rows in by_dataset("test.csv"):
        factors = [measure for measure in rows.measure.unique() if measure.startswith("factor ")]
        for measure in [*factors, "all factors"]:
            first = [name, str(rows.n.iloc[0])] if measure == factors[0] else ["", ""]
            rates = [rate(rows, judge, measure, True) for judge in ("SigLIP 2", "detector", "trained")]
            yield [*first, measure.removeprefix("factor ") if measure in factors else "**all**", *rates]


def none_rows() -> Iterator[list[str]]:
    for name, rows in [*by_dataset("test.csv"), ("**All**", pd.read_csv(RESULTS / "test.csv"))]:
        yield [name, *(rate(rows, "SigLIP 2", measure, name == "**All**") for measure in NONE)]


def estimate_rows() -> Iterator[list[str]]:
    for name, rows in by_dataset("test.csv"):
        measured = rate(rows, "SigLIP 2", "held out, measured", True)
        yield [name, rate(rows, "SigLIP 2", "held out, estimated"), measured]


def model_rows() -> Iterator[list[str]]:
    everything = pd.read_csv(RESULTS / "dev.csv")
    for judge in ("SigLIP", "SigLIP 2", "detector"):
        accuracies = [rate(rows, judge, "all factors") for _, rows in by_dataset("dev.csv")]
        name = "SigLIP 2 with the detector" if judge == "detector" else judge
        yield [name, *accuracies, " / ".join(filter(None, (rate(everything, judge, kind) for kind in NONE)))]


def ranking_rows() -> Iterator[list[str]]:
    for name, rows in by_dataset("ranking.csv"):
        for arm, label in ARMS.items():
            own, row = rows[rows.arm == arm], [name, label]
            for judge in ("trained", "SigLIP 2"):
                seeds = own[(own.judge == judge) & (own.measure == "all factors")]
                accuracy = 100 * seeds.hits / seeds.n
                half = stats.t.ppf(0.975, len(accuracy) - 1) * accuracy.sem()
                factors = [rate(own, judge, kind) for kind in own.measure.unique() if kind != "all factors"]
                row += [f"{accuracy.mean():.0f} ± {half:.0f}", " / ".join(factors)]
            yield row


def precision_rows() -> Iterator[list[str]]:
    for name, rows in by_dataset("float32.csv"):
        accuracies = [rate(rows, judge, "all factors") for judge in ("float32", "bfloat16")]
        yield [name, rate(rows, "SigLIP 2", "same reading", True), *accuracies]


def tables() -> dict[str, Iterable[list[str]]]:
    return {
        "factors": factor_rows(),
        "none": none_rows(),
        "estimate": estimate_rows(),
        "ranking": ranking_rows(),
        "models": model_rows(),
        "precision": precision_rows(),
    }
