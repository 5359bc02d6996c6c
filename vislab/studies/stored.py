"""The study that a folder holds, which goes on from its own settings and needs no file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vislab.config.arguments import overrides
from vislab.config.classes import import_class
from vislab.config.specs import Config
from vislab.errors import require
from vislab.io.yaml_files import inline
from vislab.runs.store.identity import STEPS
from vislab.runs.store.migrate import task_of
from vislab.studies.consistency import Record, by_arm
from vislab.studies.experiments import Experiment
from vislab.studies.results import read_description, stored_records
from vislab.studies.spec import Study
from vislab.user_code import code_fingerprint


def stored_study(folder: Path) -> Study:
    """As `study.json` records its commands. What that does not say is taken from the runs."""
    about, records = read_description(folder), stored_records(folder)
    outside = {record.arm for record in records if record.is_outside}
    records = [record for record in records if record.arm not in outside]
    runs = [record for record in records if record.folder and (record.folder / "config.yaml").exists()]

    configs = {arm: _config_of(own, about) for arm, own in by_arm(runs).items()} | about.get("configs", {})
    require(
        configs, f"{folder} keeps the settings of no arm. Name the study's file, and this folder as --out."
    )
    task = None
    if "task" in about:
        path = about["task"].get("class_path") or task_of(runs[0].identity)
        require(path, f"{folder} does not name its task. Name the study's file, and this folder as --out.")
        task = import_class(str(path), Experiment, trust=True)

    names = [arm for arm in about["arms"] if arm not in outside]
    explained = any(run.folder and run.folder.explanation.exists() for run in runs)
    return Study(
        name=about["name"],
        description=about.get("description", ""),
        arms={arm: _arguments(configs[arm], task) for arm in names if arm in configs},
        seeds=sorted({*about.get("seeds", ()), *(record.seed for record in records)}),
        compare=[tuple(claim) for claim in about["compare"] if claim not in about.get("outside_claims", ())],
        probes={name: _with_current_code(entry) for name, entry in about.get("probes", {}).items()},
        task=task,
        grid=about.get("grid", {}),
        explain=about.get("explain", explained),
        grid_claims=about.get("grid_claims", []),
        lost=[arm for arm in names if arm not in configs],
    )


def _config_of(runs: list[Record], about: Mapping[str, Any]) -> Config:
    """That of an arm's longest run, at the length to which the arm is being lengthened."""
    longest = max(runs, key=lambda run: run.steps)
    assert longest.folder is not None
    config = longest.folder.config()
    if STEPS in longest.identity:
        config["trainer"]["max_steps"] = about.get("lengthening", {}).get(longest.arm, longest.steps)
    return config


def _arguments(config: Config, task: type[Experiment] | None) -> list[str]:
    settings = {key: value for key, value in config.items() if key != "seed_everything"}
    return overrides(settings) if task else [f"--config={inline(settings)}"]


def _with_current_code(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """So that an edit to a user's probe is noticed."""
    code = code_fingerprint(entry["probe"])
    return {**entry, "code": code} if code else entry
