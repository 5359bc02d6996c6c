"""What a study's arms were measured on: datasets, splits and judges."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from vislab.errors import VislabError
from vislab.io.digests import fingerprint
from vislab.splits import FactorSpace, Split, load_split
from vislab.splits.space import as_number
from vislab.studies.report.shown_results import ShownResults

PAIR = re.compile(r"((?:\\.|[^\\,=])*)=((?:\\.|[^\\,=])*)", re.DOTALL)


@dataclass
class Benchmark:
    """A dataset, a split of it and their judges, and the arms that were measured on them."""

    fingerprints: dict[str, Any]
    """Of the `data`, the `split` and each of the `judges`, of which the first is the main one."""
    split: Split | None
    names: dict[str, str] = field(default_factory=dict)
    """Of the `dataset` and the `split`."""
    arms: list[str] = field(default_factory=list)

    @property
    def split_key(self) -> str | None:
        """Equal for equal splits, even if the study recorded no fingerprint."""
        return self.fingerprints["split"] or (self.split.fingerprint if self.split else None)


def benchmarks(shown: ShownResults) -> list[Benchmark]:
    """One for each set of fingerprints. Most studies have only one."""
    stored_names = shown.by_arm("datasets")
    found: dict[str, Benchmark] = {}
    names: dict[tuple[str | None, ...], dict[str, str]] = {}  # outside arms take those of the same data
    for arm in shown.arms:
        measured_on = Benchmark(_fingerprints(shown, arm), _split(shown, arm))
        key = fingerprint(measured_on.fingerprints, measured_on.split_key)
        benchmark = found.setdefault(key, measured_on)
        benchmark.arms.append(arm)
        benchmark.names = names.setdefault((benchmark.fingerprints["data"], benchmark.split_key), {})
        if "split" not in benchmark.names:
            benchmark.names.update(stored_names.get(arm) or _outside_names(shown, arm))
    return list(found.values())


def distinct_splits(measured_on: Sequence[Benchmark]) -> dict[str, tuple[Split, list[str]]]:
    """Return each distinct split and its arms, by the name of its figure."""
    by_fingerprint: dict[str | None, tuple[Split, list[str]]] = {}
    for benchmark in measured_on:
        if benchmark.split:
            _, arms = by_fingerprint.setdefault(benchmark.split_key, (benchmark.split, []))
            arms += benchmark.arms
    numbered = enumerate(by_fingerprint.values(), 1)
    return {"split" if number == 1 else f"split-{number}": entry for number, entry in numbered}


def _fingerprints(shown: ShownResults, arm: str) -> dict[str, Any]:
    if arm in shown.first_runs:
        return shown.first_runs[arm].provenance()["fingerprints"]
    settings = shown.settings.get(arm, {})
    judges = {key.removeprefix("judge."): settings[key] for key in settings if key.startswith("judge.")}
    return {"data": settings.get("data.fingerprint"), "split": settings.get("data.split"), "judges": judges}


def _outside_names(shown: ShownResults, arm: str) -> dict[str, str]:
    """An outside arm has no config, and so no name for its split."""
    dataset = shown.first_runs[arm].provenance().get("dataset") if arm in shown.first_runs else None
    return {"dataset": dataset} if dataset else {}


def _split(shown: ShownResults, arm: str) -> Split | None:
    if arm in shown.first_runs and (shown.first_runs[arm] / "split.json").exists():
        return load_split(shown.first_runs[arm] / "split.json")
    if arm in shown.redrawn:
        return None
    try:
        return _split_of_results(shown.results[shown.results.arm == arm])
    except VislabError:  # the table lacks cells
        return None


def _split_of_results(results: pd.DataFrame) -> Split:
    """Once the runs are removed, the cells' names and levels still tell the split, but not values' order."""
    levels = results.groupby("cell")["level"].first()
    cells = pd.DataFrame([dict(PAIR.findall(cell)) for cell in levels.index])
    factors = {}
    for name in cells.columns:
        values = map(_unescape, cells[name].unique())
        factors[_unescape(name)] = sorted(values, key=lambda value: (as_number(value) or 0, value))
    return Split.explicit(FactorSpace(factors), levels.index[levels > 0], counts=len(factors) == 1)


def _unescape(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word, flags=re.DOTALL)
