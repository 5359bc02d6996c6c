"""From the arguments of `vislab fit` to a config, and from that to a job."""

import inspect
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from lightning import Trainer

from vislab.config.arguments import Argument, config_flag, overrides
from vislab.config.parser import Parser, TokenizerChoice
from vislab.config.presets import default_tokenizer, find_config
from vislab.config.specs import Config
from vislab.datasets.registry import Data, takes_text
from vislab.errors import VislabError, require, require_positive
from vislab.io.yaml_files import inline, read_yaml
from vislab.runs.job import Job
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import flatten, is_known
from vislab.runs.store.packing import open_folder
from vislab.training.data import DataModule
from vislab.training.module import Trainable
from vislab.training.trainer import device_arguments


@cache
def parser() -> Parser:
    return Parser(Trainable, DataModule, Trainer, takes_text)


def flag_for(path: Path) -> str:
    """The flag for a config file. A run's own is read as its folder reads it, through the migration."""
    flag, folder = config_flag(path), RunFolder(path.parent)
    if path.name == "config.yaml" and folder.started and (config := folder.config()) != read_yaml(path):
        return f"--config={inline(config)}"
    return flag


def resolve(arguments: Iterable[Argument]) -> Config:
    """Return the whole config that these arguments stand for. Only a command may name a checkpoint."""
    config, checkpoint = resolve_with_checkpoint(arguments)
    require(not checkpoint, "ckpt_path goes with `vislab fit`. To start from weights, set model.init_from.")
    return config


def resolve_with_checkpoint(arguments: Iterable[Argument]) -> tuple[Config, str | None]:
    config, checkpoint = parser().parse(arguments)
    for name, parameter in inspect.signature(Trainer).parameters.items():
        if not is_known(f"trainer.{name}") and config["trainer"].get(name) == parameter.default:
            config["trainer"].pop(name, None)  # so that a later Lightning's new argument changes no identity
    return config, checkpoint


def make_job(config: Config, opened: dict[str, Data] | None = None) -> Job:
    """Open the data, and resolve the tokenizer if this is a generator's config."""
    require(type(config["seed_everything"]) is int, "seed_everything must be a whole number.")
    require(config["trainer"]["max_steps"] >= 0, "Set trainer.max_steps: vislab counts steps, not epochs.")
    require_positive("trainer", accumulate_grad_batches=config["trainer"]["accumulate_grad_batches"])
    devices = config["trainer"]["devices"]
    require(
        isinstance(devices, list) or re.fullmatch(r"auto|-1|[1-9]\d*|(\d+,)+\d*", str(devices)),
        f"trainer.devices must be a number, a list or auto, but is {devices!r}.",
    )
    device_arguments(config["trainer"])
    job = Job(dict(config), opened={} if opened is None else opened)
    if "objective" in job.model:
        job.tokenizer = tokenizer_of(job)
    return job


def tokenizer_of(job: Job) -> Job | RunFolder:
    """The job that trains a generator's tokenizer, or the run that has it already."""
    config = job.config
    choice = dict(config["tokenizer"])
    stored = dict(choice.pop("stored") or {})
    if job.ancestor:
        allowed = (vars(TokenizerChoice()), job.ancestor.stored["config"]["tokenizer"])
        require(
            any(choice.items() <= section.items() for section in allowed),
            "model.init_from brings its own tokenizer, so leave out the section `tokenizer`.",
        )
        config["tokenizer"] = job.ancestor.stored["config"]["tokenizer"]
        return job.ancestor.folder
    name = choice.pop("config")
    if name is None:
        name = config["tokenizer"]["config"] = default_tokenizer(config["data"]["dataset"])
    changes = flatten({section: content or {} for section, content in choice.items()})
    path = Path(name.replace("{seed}", str(job.seed))).expanduser()
    folder, file = open_folder(path) if path.suffix == ".ckpt" else (RunFolder(path), None)
    if folder.started:
        require(
            folder.is_generator or file is None or file.name == folder.checkpoint.name,
            f"tokenizer.config: {path} is an earlier checkpoint of a run, which serves only at its end.",
        )
        is_trained = (folder / "tokenizer.pt").exists() and (folder.is_generator or folder.finished)
        require(is_trained, f"tokenizer.config: {path} is not a finished run of a tokenizer.")
        require(not changes, f"tokenizer.config: {path} is trained already, so it takes no changes.")
        return folder
    require(set(choice["data"] or ()) <= {"batch_size"}, "tokenizer.data takes only batch_size.")
    shared = {"accelerator", "devices", "num_nodes"} & set(choice["trainer"] or ())
    require(
        all(choice["trainer"][key] in (1, config["trainer"]["accelerator"]) for key in shared),
        "A generator's tokenizer trains on one of its devices. For any other, train it as a run of its own.",
    )
    try:
        if stored.pop("name", None) == name:
            settings = {key.removesuffix(".class_path"): value for key, value in stored.items()}
            base: Argument = dict(sorted(settings.items()))  # a class comes before its arguments
        else:
            base = flag_for(find_config(name, ["tokenizer"]))
        tokenizer = resolve([base, *overrides(changes)])
    except VislabError as error:
        raise VislabError(f"In the section `tokenizer`: {error}") from None
    require("tokenizer" in tokenizer["model"]["init_args"], f"tokenizer.config: {name} trains no tokenizer.")
    tokenizer["seed_everything"] = job.seed
    tokenizer["data"] = config["data"] | {"batch_size": tokenizer["data"]["batch_size"]}
    tokenizer["trainer"] |= {"accelerator": config["trainer"]["accelerator"], "devices": 1, "num_nodes": 1}
    tokenizer["trainer"]["precision"] = tokenizer["trainer"]["precision"] or config["trainer"]["precision"]
    return Job(tokenizer, opened=job.opened)
