"""What a study's arms were measured on, and how each was set up."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from vislab.datasets.registry import SOURCES
from vislab.errors import VislabError, listing
from vislab.io.digests import fingerprint
from vislab.splits import FactorSpace, Split, load_split
from vislab.splits.space import as_number
from vislab.studies.report.sweeps import resolved_grid
from vislab.studies.report.text_table import TextTable
from vislab.studies.report.view import View

if TYPE_CHECKING:  # a report needs no Lightning
    from vislab.studies.plan import Plan
    from vislab.studies.spec import Study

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


def describe_arms(study: "Study", jobs: "Plan") -> dict[str, dict[str, Any]]:
    """For `study.json`, by arm: the `grid`'s values, the names of `datasets` and splits, and `configs`."""
    configs = {arm: job.settings if study.task else job.config for (arm, _), job in jobs.items()}
    described = {"grid": dict(resolved_grid(study.grid, configs))}
    described["configs"] = {arm: jobs[arm, study.seeds[0]].stored_config for arm in study.arms}
    if not study.task:
        described["datasets"] = {arm: _data_names(config["data"]) for arm, config in configs.items()}
    return {key: by_arm for key, by_arm in described.items() if by_arm}


def _data_names(data: Mapping[str, Any]) -> dict[str, str]:
    """What to call the dataset and the split of a config's section `data`."""
    dataset = data["dataset"]
    default_split = SOURCES[dataset].default_split if dataset in SOURCES else None
    if data.get("coverage"):
        split = f"{data['coverage']:.0%} of the cells, drawn for each seed; the first seed's is shown"
    elif data["split"]:
        split = Path(data["split"]).name
    elif hold_out := data["hold_out"]:
        cells = [hold_out] if isinstance(hold_out, str) else hold_out
        split = f"without {listing(cells, 3)}"
    else:
        split = default_split or "the dataset's own"
    if dataset in ("folder", "arrays"):
        dataset = f"{dataset} {Path(data['root']).name}"
    return {"dataset": dataset, "split": split}


def benchmarks(view: View) -> list[Benchmark]:
    """One for each set of fingerprints. Most studies have only one."""
    stored_names = view.by_arm("datasets")
    found: dict[str, Benchmark] = {}
    names: dict[tuple[str | None, ...], dict[str, str]] = {}  # outside arms take those of the same data
    for arm in view.arms:
        measured_on = Benchmark(_fingerprints(view, arm), _split(view, arm))
        key = fingerprint(measured_on.fingerprints, measured_on.split_key)
        benchmark = found.setdefault(key, measured_on)
        benchmark.arms.append(arm)
        benchmark.names = names.setdefault((benchmark.fingerprints["data"], benchmark.split_key), {})
        if "split" not in benchmark.names:
            benchmark.names.update(stored_names.get(arm) or _names_in_run(view, arm))
    return list(found.values())


def _fingerprints(view: View, arm: str) -> dict[str, Any]:
    if arm in view.first_runs:
        return view.first_runs[arm].provenance()["fingerprints"]
    settings = view.by_arm("settings").get(arm, {})
    judges = {key.removeprefix("judge."): settings[key] for key in settings if key.startswith("judge.")}
    return {"data": settings.get("data.fingerprint"), "split": settings.get("data.split"), "judges": judges}


def _names_in_run(view: View, arm: str) -> dict[str, str]:
    """Where `study.json` has none. An outside arm has no config, and no name for its split."""
    if arm not in view.first_runs:
        return {}
    folder = view.first_runs[arm]
    if (folder / "config.yaml").exists():
        return _data_names(folder.config()["data"])
    dataset = folder.provenance().get("dataset")
    return {"dataset": dataset} if dataset else {}


def _split(view: View, arm: str) -> Split | None:
    if arm in view.first_runs and (view.first_runs[arm] / "split.json").exists():
        return load_split(view.first_runs[arm] / "split.json")
    if arm in view.redrawn:
        return None
    try:
        return _split_of_results(view.results[view.results.arm == arm])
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


def setup_table(view: View) -> TextTable:
    """A row for each arm that still has a run."""
    header = ["Arm", "Steps", "Weights", "Conditioning", "Tokenizer", "It saw held-out cells", "Hardware"]
    rows = []
    for arm, folder in view.first_runs.items():
        run = folder.provenance()
        if arm in view.outside:
            rows.append([f"{arm} (outside)", "–", "–", run.get("conditioning", "unknown"), "–", "–", "–"])
            continue
        tokenizer = run["settings"].get("tokenizer.model.tokenizer.class_path", "").rpartition(".")[2]
        hardware = run["hardware"]
        device = hardware["processor"] if hardware["device"] == "cpu" else hardware["device"]
        rows.append(
            [
                arm,
                str(run["settings"]["trainer.max_steps"]),
                f"{run['parameters']:,}",
                run["conditioning"],
                f"{tokenizer}, {run['tokenizer']['psnr']:.1f} dB",
                {True: "yes", False: "no", None: "unknown"}[run["tokenizer_saw_held_out"]],
                f"{device}, {hardware['precision']}",
            ]
        )
    caption = "Of each arm's first seed."
    if outside := [arm for arm in view.first_runs if arm in view.outside]:
        caption += " vislab judged the samples of an outside arm, but did not train or check its model."
        header.append("As its lab describes it")
        for row, (arm, folder) in zip(rows, view.first_runs.items(), strict=True):
            described = folder.provenance().get("outside", {}) if arm in outside else {}
            row.append("; ".join(f"{label}: {text}" for label, text in described.items()) or "–")
    return TextTable("setup", "Set-up", caption, header, rows)
