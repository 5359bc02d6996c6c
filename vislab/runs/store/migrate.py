"""The migration of what earlier releases stored. It is applied on reading, and changes no file.

It writes every old default out, so that a stored run keeps its settings whatever the defaults are today.
The table of those values is in `vislab/config/old_values.py`. What a record lacks follows from its
`identity_version`:

1. It has no such key. Its settings lack most of the Trainer's arguments and the names of a user's classes,
   and it has no `phases`.
2. Its settings leave some keys out at their defaults. Its config only names the tokenizer's config.

In both, a `sampling.eta` of null means 0, a `study.json` leaves its arms' configs to their runs, and
retrieval has no projection.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vislab.config.classes import import_class
from vislab.config.old_values import OLD_VALUES, completed, with_old_values
from vislab.config.specs import Config
from vislab.datasets.registry import data_names
from vislab.errors import VislabError, require
from vislab.faults import Fault
from vislab.io.json_files import read_json
from vislab.io.yaml_files import read_yaml
from vislab.metrics.features.encoders import DEFAULT_ENCODER, GRID_POOLING, PLAIN
from vislab.runs.store.identity import (
    IDENTITY_VERSION,
    STEPS,
    Identity,
    Phase,
    config_settings,
    flatten,
    identity_in_study,
    is_under,
    length_matters,
    stored_tokenizer,
)
from vislab.runtime import load_tensors
from vislab.splits import load_split
from vislab.tokenizers import Tokenizer

Record = dict[str, Any]
"""What a `provenance.json`, a checkpoint or a `study.json` holds."""

TOKENIZER_NAMES = (
    *("fsq", "fsq-local", "pixels", "pretrained", "vae", "vq"),
    *("matte", "matte-256", "matte-continuous", "per-channel", "posed"),
)
TASKS = {
    "vislab.text.Letters": {"rules", "expert_steps"},
    "vislab.text.Points24": {"puzzles", "held_out"},
    "vislab.text.Steering": {"behaviours", "and_steps"},
}
"""The runs of these tasks did not name their class, so they are known by their settings."""
ONLY_IN_CONFIG = ("trainer", "validation", "model.class_path", "model.dict_kwargs")
OWN_DATASET = ("data.dataset", "data.options")
ETA = "model.sampling.eta"
ENCODER = "model.evaluation.encoder"
TOKENIZER_CLASS = "tokenizer.model.tokenizer.class_path"
COPIES_TRAINED = "Images of held-out cells that are also in a seen cell"
FAULTS_IN_WORDS = {
    "Its weights come from a run that saw these held-out cells": Fault.LEAK,
    COPIES_TRAINED: Fault.LEAK,
    "It was selected on held-out cells": Fault.SELECTION,
    "samples are the dataset's own images": Fault.COPIES,
    "The samples repeat": Fault.REPEATS,
}
"""Those versions stored faults only as sentences among their warnings."""
WITHOUT_ETA = ("vislab.models.Masked", "vislab.models.Causal")


def is_current(record: Mapping[str, Any], path: Path) -> bool:
    version = record.get("identity_version", 1)
    require(
        isinstance(version, int) and version <= IDENTITY_VERSION,
        f"{path} has identity version {version}, and this vislab reads up to {IDENTITY_VERSION}. "
        "Upgrade vislab.",
    )
    return version == IDENTITY_VERSION


def current_provenance(provenance: Record, run: Path) -> Record:
    if is_current(provenance, run / "provenance.json"):
        return provenance
    needs_config = "identity_version" not in provenance and (run / "config.yaml").exists()
    config = read_yaml(run / "config.yaml") if needs_config else None
    record = _record(provenance, config, run / "checkpoints", provenance["settings"].get(STEPS, 0))
    warnings = provenance.get("warnings", [])
    copies = {"trained_on_copies": True} if any(COPIES_TRAINED in text for text in warnings) else {}
    return {"faults": _faults(warnings)} | copies | _builds_in(record["settings"]) | record


def _builds_in(settings: Identity) -> Record:
    """What a specialised tokenizer of vislab's builds in. A user's class is not imported."""
    with suppress(VislabError):
        kind = import_class(settings.get(TOKENIZER_CLASS, ""), Tokenizer, trust=False)
        return {"tokenizer_builds_in": kind.builds_in} if kind.builds_in else {}
    return {}


def _faults(warnings: list[str]) -> list[Fault]:
    found = [fault for words, fault in FAULTS_IN_WORDS.items() if any(words in text for text in warnings)]
    return list(dict.fromkeys(found))


def current_config(config: Config, provenance: Record, run: Path) -> Config:
    """Of a run folder. `provenance` is as it was stored."""
    if is_current(provenance, run / "provenance.json"):
        return config
    config = _config(config, _settings(provenance, config))
    data = config.get("data", {})
    if data.get("dataset") in ("folder", "arrays") and not data["split"] and (run / "split.json").exists():
        data["options"]["factors"] = (
            data["options"].get("factors") or load_split(run / "split.json").space.names
        )
    return config


def current_checkpoint(checkpoint: Record, path: Path) -> Record:
    if "settings" not in checkpoint or is_current(checkpoint, path):
        return checkpoint
    record = _record(checkpoint, checkpoint["config"], path.parent, checkpoint["global_step"])
    return record | {"config": _config(checkpoint["config"], record["settings"])}


def load_checkpoint(path: Path) -> Record:
    return current_checkpoint(load_tensors(path), path)


def current_study(about: Record, study: Path) -> Record:
    if not is_current(about, study / "study.json"):
        about = _with_tokenizer_facts(_completed_from_runs(_with_faults_and_old_values(about), study))
    return about if "caveats" in about else about | _caveats_apart(about)


def _caveats_apart(about: Record) -> Record:
    """An arm's caveats used to stand among the study's warnings, as did a sentence on lengthened arms."""
    warnings: list[str] = []
    caveats: dict[str, list[str]] = {}
    for text in about.get("warnings", []):
        arm, _, caveat = text.partition(": ")
        if arm in about["arms"]:
            caveats[arm] = [*caveats.get(arm, []), caveat]
        elif not text.startswith("Lengthened at step "):
            warnings.append(text)
    return {"warnings": warnings, "caveats": caveats}


def _with_faults_and_old_values(about: Record) -> Record:
    about = {key: value for key, value in about.items() if key != "shipped_as"}
    if "settings" in about:
        about["settings"] = {arm: _arm_settings(settings) for arm, settings in about["settings"].items()}
    about["faults"] = {}
    for arm in about["arms"]:
        others = tuple(f"{other}: " for other in about["arms"] if other != arm)
        about["faults"][arm] = _faults(
            [text for text in about.get("warnings", []) if not text.startswith(others)]
        )
    return about | {"identity_version": IDENTITY_VERSION}


def _completed_from_runs(about: Record, study: Path) -> Record:
    """Add what only the study's runs said of their arms. Of an arm's runs, the longest counts."""
    files = sorted(study.glob("runs/*/seed*/provenance.json"))
    stored = {file.parent: read_json(file, 1, "seed", "settings") for file in files}
    found: dict[str, Record] = {"settings": {}, "tokenizers": {}, "configs": {}, "datasets": {}}
    task = None
    for run in sorted(stored, key=lambda run: stored[run]["settings"].get(STEPS, 0)):
        arm, provenance = run.parent.name, current_provenance(stored[run], run)
        settings = provenance["settings"]
        task = settings.get("task.class_path") or _own_task(settings) or task
        if (run / "result.json").exists():  # without judges, as this run's need not be those of every row
            found["settings"][arm] = identity_in_study(provenance | {"fingerprints": {}})
        if "tokenizer_saw_held_out" in provenance:
            found["tokenizers"][arm] = {"tokenizer_saw_held_out": provenance["tokenizer_saw_held_out"]}
        if (run / "config.yaml").exists():
            config = found["configs"][arm] = current_config(read_yaml(run / "config.yaml"), stored[run], run)
            if STEPS in settings:
                config["trainer"]["max_steps"] = about.get("lengthening", {}).get(arm, settings[STEPS])
                found["datasets"][arm] = data_names(config["data"])
    about = about | {key: by_arm | about.get(key, {}) for key, by_arm in found.items()}
    if "task" in about:
        about["task"] = {"class_path": task, "judged": ["accuracy"]} | about["task"]
    return {"explain": any((run / "explain").exists() for run in stored)} | about


def _with_tokenizer_facts(about: Record) -> Record:
    """An arm's settings stand in for what its runs did not record, or if those are gone."""
    facts = {}
    for arm, settings in about["settings"].items():
        if TOKENIZER_CLASS in settings:
            is_trained = settings.get(f"tokenizer.{STEPS}")
            same_data = settings.get("tokenizer.data.fingerprint") == settings.get("data.fingerprint")
            other_split = settings.get("tokenizer.data.split") != settings.get("data.split")
            saw = {"tokenizer_saw_held_out": other_split if is_trained and same_data else None}
            facts[arm] = saw | _builds_in(settings) | about["tokenizers"].get(arm, {})
    return about | {"tokenizers": facts}


def _own_task(settings: Mapping[str, Any]) -> str | None:
    names = {key.partition(".")[0] for key in settings}
    return next((task for task, marks in TASKS.items() if marks <= names), None)


def _record(record: Record, config: Config | None, checkpoints: Path, step: int) -> Record:
    settings = _settings(record, config)
    phases = record["phases"] if "phases" in record else _earlier_ends(settings, checkpoints, step)
    return record | {"settings": settings, "phases": phases, "identity_version": IDENTITY_VERSION}


def _settings(record: Record, config: Config | None) -> Identity:
    settings = record["settings"]
    if "identity_version" not in record and config and STEPS in settings:
        settings = _left_in_config(config, has_tokenizer="tokenizer.data.fingerprint" in settings) | settings
    return _completed_settings(settings)


def _left_in_config(config: Config, has_tokenizer: bool) -> Identity:
    """The settings that version 1 stored only in the config."""
    found = {k: v for k, v in config_settings(config).items() if is_under(k, *ONLY_IN_CONFIG, *OWN_DATASET)}
    if not has_tokenizer:
        return found
    changes = config["tokenizer"]["trainer"] or {}
    tokenizer = {f"trainer.{name}": changes[name] for name in OLD_VALUES["trainer"] if name in changes}
    tokenizer |= {key: value for key, value in found.items() if is_under(key, *OWN_DATASET)}
    return found | {f"tokenizer.{key}": value for key, value in tokenizer.items()}


def _arm_settings(settings: Identity) -> Identity:
    """Where version 2 described runs of version 1, it listed the keys that they left out."""
    settings = dict(settings)
    if settings.pop("unrecorded", None):
        settings |= {f"tokenizer.{key}": settings[key] for key in settings if is_under(key, *OWN_DATASET)}
    return _completed_settings(settings)


def _completed_settings(settings: Identity) -> Identity:
    """As `with_old_values`, for dotted keys."""
    if task := _own_task(settings):
        return completed(task, settings)
    owners = {}  # by the key of their settings
    for prefix, module in (("", "model.objective"), ("tokenizer.", None)):
        if f"{prefix}{STEPS}" not in settings:  # a model from outside vislab, or no tokenizer
            continue
        is_generator = f"{module}.class_path" in settings
        owners[f"{prefix}model"] = f"vislab.training.Train{'Generator' if is_generator else 'Tokenizer'}"
        for section in OLD_VALUES:
            if any(key.startswith(f"{prefix}{section}.") for key in settings):
                owners[f"{prefix}{section}"] = section
    for key in (key for key in settings if key.endswith(".class_path")):
        owners[key.removesuffix(".class_path")] = settings[key]
    old = flatten({key: completed(owner, {}) for key, owner in owners.items()})
    lacking = [key for key in old if not any(is_under(stored, key) for stored in settings)]
    settings = settings | {key: old[key] for key in lacking}
    objective = settings.get("model.objective.class_path")
    if objective and objective not in WITHOUT_ETA and settings.get(ETA, 0) is None:
        settings[ETA] = 0.0
    if settings.get(ENCODER) and "+" not in settings[ENCODER]:
        settings[ENCODER] = settings[ENCODER].replace(" at ", f"{PLAIN} at ")
    return settings


def _config(config: Config, settings: Identity) -> Config:
    if STEPS not in settings:
        return completed(_own_task(config) or "", config)
    choice = config["tokenizer"] | {"stored": _tokenizer(config, settings)}
    config = with_old_values(config) | {"tokenizer": choice}
    if ETA in settings:
        config["model"]["init_args"]["sampling"]["eta"] = settings[ETA]
    if settings.get(ENCODER) and GRID_POOLING not in settings[ENCODER]:
        evaluation = config["model"]["init_args"]["evaluation"]
        evaluation["encoder"] = (evaluation["encoder"] or DEFAULT_ENCODER).removesuffix(PLAIN) + PLAIN
    data = config["data"]
    options = completed(data["dataset"], data["options"] or {})
    if data["dataset"] == "folder" and options.get("frames", 1) > 1:  # clips were never cropped
        del options["resize"]
    if data["dataset"] == "folder" and data["split"]:  # whose factors were taken, whatever this option said
        options.pop("factors", None)
    has_band = data["split"] in (None, "cmnist") and not data["hold_out"] and not data["coverage"]
    if data["dataset"] == "cmnist" and has_band:  # whose cells had no weights
        band = load_split("cmnist")
        data = data | {"split": None, "hold_out": [band.space.format(cell) for cell in band.cells(1)]}
    return config | {"data": data | {"options": options or None}}


def _tokenizer(config: Config, settings: Identity) -> Config | None:
    """What the tokenizer's config said, unless the tokenizer was taken from another run."""
    name = config["tokenizer"]["config"]
    is_config = name.removeprefix("tokenizer/") in TOKENIZER_NAMES or name.endswith(
        (".yaml", ".yml", ".json")
    )
    was_trained = f"tokenizer.{STEPS}" in settings and not settings.get("model.init_from")
    return stored_tokenizer(name, settings) if is_config and was_trained else None


def _earlier_ends(settings: Identity, checkpoints: Path, step: int) -> list[Phase]:
    """Version 1 recorded no phases, but kept the checkpoint with which a lengthened run had ended."""
    ends = []
    for path in checkpoints.glob("step*.ckpt"):
        end = int(number) if (number := path.stem.removeprefix("step")).isdecimal() else 0
        mattered = end < step and length_matters(settings | {STEPS: end}, end)
        if mattered and load_tensors(path)["settings"][STEPS] == end:
            ends.append(end)
    return [{"step": end, STEPS: end} for end in sorted(ends)]
