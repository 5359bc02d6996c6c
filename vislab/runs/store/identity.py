"""When two runs are the same, and when one may go on from the checkpoint of another.

A run's identity is a flat mapping from dotted keys to values. Every setting is part of it, unless `KEYS`
lists it as harmless. So is the code of a user's own classes, as `code.<class path>`.
"""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Any

from vislab.config.specs import Config, as_list
from vislab.errors import require
from vislab.models.diffusion import ALIASES
from vislab.user_code import code_fingerprint

Identity = dict[str, Any]
Phase = dict[str, Any]
"""A `step`, and the settings that had other values up to that step, with those values."""

IDENTITY_VERSION = 3
"""Stored beside a run's settings. `migrate.py` reads the earlier versions."""
STEPS = "trainer.max_steps"
PHASES = "training.phases"
SEEDED = ("seed_everything", "init_from.weights", "tokenizer.weights")


class Role(Enum):
    HARMLESS = auto()
    """No part of the identity."""
    SAMPLING = auto()
    """It leaves the weights as they are, so runs that differ only in this share a checkpoint."""
    MEASURING = auto()
    """It leaves the weights as they are, and changes what is measured on the way."""
    TRAINING = auto()
    """A new run may go on from a checkpoint that had another value."""
    FIXED = auto()
    """A checkpoint serves only runs with the same value."""


VALIDATION_KEYS = (
    "trainer.check_val_every_n_epoch",
    "trainer.val_check_interval",
    "trainer.limit_val_batches",
)
TRAINER_KEYS = tuple(
    f"trainer.{name}"
    for name in (
        *("accumulate_grad_batches", "benchmark", "callbacks", "deterministic", "devices", "fast_dev_run"),
        *("gradient_clip_algorithm", "gradient_clip_val", "limit_train_batches", "max_epochs", "max_steps"),
        *("min_epochs", "min_steps", "num_nodes", "overfit_batches", "plugins", "precision", "strategy"),
        "sync_batchnorm",
    )
)
"""The Trainer's arguments that shape a run."""
KEYS: dict[Role, tuple[str, ...]] = {
    Role.HARMLESS: (
        # The fingerprints of the data and the split stand for these.
        "data.root",
        "data.hold_out",
        # Where, and for how long at a time, it runs.
        "trainer.accelerator",
        "trainer.default_root_dir",
        "trainer.max_time",
        # What Lightning logs, shows, checks and saves beside the run.
        "trainer.logger",
        "trainer.log_every_n_steps",
        "trainer.enable_autolog_hparams",
        "trainer.enable_checkpointing",
        "trainer.enable_model_summary",
        "trainer.enable_progress_bar",
        "trainer.model_registry",
        "trainer.profiler",
        "trainer.barebones",
        "trainer.detect_anomaly",
        # Lightning's other loops, which leave the weights as they are unless a callback acts on them.
        *VALIDATION_KEYS,
        "trainer.num_sanity_val_steps",
        "trainer.limit_test_batches",
        "trainer.limit_predict_batches",
        "trainer.inference_mode",
        # A batch is a function of (seed, step, rank), whatever loads it.
        "trainer.reload_dataloaders_every_n_epochs",
        "trainer.use_distributed_sampler",
    ),
    Role.SAMPLING: ("model.sampling",),
    Role.MEASURING: ("model.evaluation", "model.every"),
    Role.TRAINING: (
        "trainer",
        "data.batch_size",
        "model.optimizer",
        "model.ema",
        "model.compile",
        "validation",
        "code",
    ),
    Role.FIXED: tuple(
        f"model.evaluation.{name}" for name in ("judge", "judge_steps", "metrics", "encoder", "gallery")
    ),
}
"""A key has the role of its longest listed prefix. Any other key is fixed."""

HARMLESS_CALLBACKS = {
    f"lightning.pytorch.callbacks.{name}"
    for name in (
        "DeviceStatsMonitor",
        "LearningRateMonitor",
        "ModelCheckpoint",
        "ModelSummary",
        "RichModelSummary",
        "RichProgressBar",
        "TQDMProgressBar",
        "Timer",
    )
}

OWN_MODULES = ("vislab.training.TrainGenerator", "vislab.training.TrainTokenizer")
_ROLES = {key: role for role, keys in KEYS.items() for key in keys}


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys, without `init_args`, as the command line takes them."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, prefix if key == "init_args" else f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def is_under(key: str, *prefixes: str) -> bool:
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


def unseeded(settings: Identity) -> Identity:
    """What the runs of one arm have in common. Of a split that the seed draws, that is its coverage."""
    common = {key: value for key, value in settings.items() if not key.endswith(SEEDED)}
    for prefix in ("", "tokenizer."):
        if coverage := common.get(f"{prefix}data.coverage"):
            common[f"{prefix}data.split"] = f"random, with a coverage of {coverage:g}"
    return common


def role_of(key: str) -> Role:
    while key and key not in _ROLES:
        key = key.rpartition(".")[0]
    return _ROLES.get(key, Role.FIXED)


def is_known(trainer_key: str) -> bool:
    """Whether the tables here name this argument of the Trainer. Any other one shapes a run if it is set."""
    return trainer_key in (*TRAINER_KEYS, *KEYS[Role.HARMLESS])


def config_settings(config: Config) -> Identity:
    """What a config says of its run. `Job.settings` adds what only the data and the machine can say."""
    data, trainer, model = dict(config["data"]), dict(config["trainer"]), dict(config["model"])
    if "." not in data["dataset"]:  # the fingerprint of a dataset of vislab's covers its options
        del data["dataset"], data["options"]
    if model["class_path"] in OWN_MODULES:
        del model["class_path"]
    callbacks = as_list(trainer["callbacks"])
    trainer["callbacks"] = [spec for spec in callbacks if spec["class_path"] not in HARMLESS_CALLBACKS]
    trainer["plugins"] = as_list(trainer["plugins"])
    sections = {
        "seed_everything": config["seed_everything"],
        "data": data,
        "trainer": trainer,
        "model": model,
    }
    if trainer["callbacks"]:  # such as EarlyStopping, for which it matters when validation runs
        given = {
            key.removeprefix("trainer."): trainer.get(key.removeprefix("trainer.")) for key in VALIDATION_KEYS
        }
        sections["validation"] = {name: value for name, value in given.items() if value is not None}
    for name in ("callbacks", "plugins"):
        if not trainer[name]:
            del trainer[name]
    return {
        key: ALIASES.get(str(value), value) if key.endswith(".prediction") else value
        for key, value in flatten(sections).items()
        if role_of(key) is not Role.HARMLESS
    }


def code_settings(settings: Any) -> Identity:
    """A fingerprint of each class or function of a user's that these settings name."""
    found = {f"code.{text}": code_fingerprint(text) for text in sorted(set(texts_in(settings)))}
    return {key: value for key, value in found.items() if value}


def texts_in(content: Any) -> Iterator[str]:
    if isinstance(content, str):
        yield content
    elif isinstance(content, Mapping | list):
        for item in content.values() if isinstance(content, Mapping) else content:
            yield from texts_in(item)


def stored_tokenizer(name: str, settings: Identity) -> Config:
    """A config's `tokenizer.stored`: what the config `name` said when a generator got these settings."""
    stored = {"name": name, "model.class_path": "vislab.training.TrainTokenizer"}
    for key in (key for key in settings if is_under(key, "tokenizer")):
        own_key = key.removeprefix("tokenizer.")
        if is_under(own_key, "model", "data.batch_size") and own_key != "model.tokenizer.origin":
            stored[own_key] = settings[key]
        elif is_under(own_key, "trainer", "validation") and settings[key] is not None:
            stored[f"trainer.{own_key.partition('.')[2]}"] = settings[key]
    return stored


def identity_in_study(provenance: Mapping[str, Any]) -> Identity:
    """Return what the runs of one arm must share: all settings but the seed, their judges and phases."""
    judges = provenance.get("fingerprints", {}).get("judges", {})
    identity = unseeded(provenance["settings"]) | {f"judge.{name}": value for name, value in judges.items()}
    return identity | {PHASES: provenance["phases"]} if provenance.get("phases") else identity


def differences(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Both values of each key in which two identities differ.

    Code, judges and a task's class count where both have them: an untrained run records no code, and one
    run may have more judges than another.
    """
    changed = {}
    for key in {**stored, **requested}:
        unknown = is_under(key, "code", "judge", "task") and not (key in stored and key in requested)
        if not unknown and stored.get(key) != requested.get(key):
            changed[key] = (stored.get(key), requested.get(key))
    return changed


def explain(changed: Mapping[str, tuple[Any, Any]], first: str = "stored", second: str = "requested") -> str:
    """The first few differences. `first` and `second` say whose the values are."""
    causes = {
        "code": "the code of {name} was edited",
        "judge": "the {name} judge has other weights",
        "data.fingerprint": "the images or their labels differ",
        "model.conditioning.captions": "the captions differ",
    }
    lines = []
    for key, (old, new) in changed.items():
        section, _, name = key.partition(".")
        cause = causes.get(key) or causes.get(section)
        values = f"{key}: {first} {old}, {second} {new}"
        lines.append(f"{cause.format(name=name)}, {values}" if cause else values)
    return "; ".join(lines[:3]) + (f"; {len(lines) - 3} more settings differ" if len(lines) > 3 else "")


def require_continues(owner: str, stored: Identity, requested: Identity) -> None:
    """Refuse weights that belong to another kind of run than the requested one."""
    changed = differences(stored, requested)
    measured_by = [stored[key] for key in stored if is_under(key, "model.evaluation", "tokenizer", "data")]
    frozen_code = {f"code.{path}" for path in texts_in(measured_by)}  # the stored ceilings depend on it
    fixed = {key: changed[key] for key in changed if role_of(key) is Role.FIXED or key in frozen_code}
    require(
        not fixed,
        f"{owner} is from another kind of run: {explain(fixed)}. "
        "To start from its weights, use model.init_from.",
    )


def is_longer(stored: Identity, requested: Identity) -> bool:
    """Whether the requested run is the stored one with more steps, and nothing else changed."""
    return list(differences(stored, requested)) == [STEPS] and stored[STEPS] < requested[STEPS]


def length_matters(identity: Identity, step: int) -> bool:
    """Whether the weights at this step would be others if the run were set to be longer.

    They are once the cooldown has begun. A callback, too, may follow a schedule over all steps.
    """
    cooldown = identity.get("model.optimizer.cooldown", 0)
    cooling = identity[STEPS] - (step - 1) < cooldown * identity[STEPS]
    return step > 0 and (cooling or "trainer.callbacks" in identity)


def phases_after(phases: list[Phase], stored: Identity, step: int, requested: Identity) -> list[Phase]:
    """The earlier phases of a run that goes on from a checkpoint. A run trained straight has none."""
    changed = differences(stored, requested)
    earlier = {key: old for key, (old, _) in changed.items() if role_of(key) is Role.TRAINING}
    if not any(length_matters(identity, step) for identity in (stored, requested)):
        earlier.pop(STEPS, None)
    return [*phases, {"step": step, **earlier}] if earlier and step else phases
