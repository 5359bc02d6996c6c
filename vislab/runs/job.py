"""A resolved config with its data opened: all that decides what a run will be."""

import copy
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch

from vislab.config.classes import instantiate, parameters_of
from vislab.datasets.registry import Data, open_data
from vislab.io.digests import fingerprint
from vislab.metrics.features.encoders import Encoder
from vislab.metrics.judges.store import encoder_for
from vislab.models import Captions
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import (
    Config,
    Identity,
    code_settings,
    config_settings,
    is_under,
    stored_tokenizer,
)
from vislab.runs.store.lineage import Ancestor
from vislab.runtime import CPU, best_device, requested_device
from vislab.tokenizers import Tokenizer


def open_section(data: Config, opened: dict[str, Data], seed: int) -> Data:
    """The dataset of a config's `data` section, from among the `opened` ones if it is there."""
    arguments = (data["dataset"], data["root"], data["split"], data["hold_out"] or (), data["options"])
    key = json.dumps(arguments)
    if key not in opened:
        opened[key] = open_data(*arguments)
    coverage = data.get("coverage")
    return opened[key] if coverage is None else opened[key].with_random_split(coverage, seed)


def _source(path: str, weights: str) -> str:
    """What a study's seeds share of inherited weights: those, or the name of each seed's own checkpoint."""
    if "{seed}" not in path:
        return weights
    return Path(path).name if Path(path).suffix == ".ckpt" else "last.ckpt"


@dataclass
class Job:
    config: Config
    tokenizer: "Job | RunFolder | None" = None
    """For a generator: the job that trains its tokenizer, or a run that has one."""
    opened: dict[str, Data] = field(default_factory=dict, repr=False)
    """Datasets that are open already. Jobs may share this."""
    judge: Path | None = None
    """A file of judges to take in place of the cache's: that of the study's other runs."""
    live_tokenizer: Tokenizer | None = None
    """In a user's own Trainer, the object that a tokenizer's spec was taken from."""

    @property
    def seed(self) -> int:
        return self.config["seed_everything"]

    @property
    def steps(self) -> int:
        return self.config["trainer"]["max_steps"]

    @property
    def model(self) -> Config:
        return self.config["model"]["init_args"]

    @property
    def data(self) -> Data:
        return open_section(self.config["data"], self.opened, self.seed)

    @cached_property
    def encoder(self) -> Encoder | None:
        """Of a generator's evaluation."""
        evaluation = self.model["evaluation"]
        return encoder_for(self.data.source, evaluation.get("encoder"), evaluation.get("encoder_size"))

    @cached_property
    def captions(self) -> Captions | None:
        """Of a generator whose conditioning has the settings of `Captions`, as a subclass of it does."""
        given, names = self.model.get("conditioning", {}).get("init_args", {}), parameters_of(Captions)
        return Captions(**{name: given[name] for name in names}) if given.keys() >= names.keys() else None

    @cached_property
    def ancestor(self) -> Ancestor | None:
        name = self.model.get("init_from")
        return Ancestor.open(name, self.seed) if name else None

    @cached_property
    def settings(self) -> Identity:
        """What shapes the result, as dotted keys: the run's identity."""
        settings = config_settings(self.config)
        settings["data.fingerprint"] = self.data.source.fingerprint
        settings["data.split"] = self.data.split.fingerprint
        if self.model.get("cells") == "all":  # a tokenizer that no split shapes
            settings["data.split"] = None
            settings.pop("data.coverage", None)
        settings["trainer.devices"] = self.ranks
        if "evaluation" in self.model:
            encoder = self.encoder
            described = encoder and f"revision {encoder.revision}{encoder.suffix} at {encoder.size} px"
            settings |= {"model.evaluation.encoder": described, "model.evaluation.encoder_size": None}
        spec = self.model.get("tokenizer")
        if spec and (origin := (self.live_tokenizer or instantiate(spec, Tokenizer, trust=True)).origin()):
            settings["model.tokenizer.origin"] = origin
        if captions := self.captions:
            source = self.data.source
            texts = captions.wordings_for(source), source.captions(captions.column)
            settings["model.conditioning.captions"] = fingerprint(texts)
            settings["model.conditioning.encoder"] = Path(captions.encoder.pinned).name  # wherever it lies
        if self.ancestor:
            settings |= self.ancestor.identity
            weights = settings["model.init_from.weights"]
            settings["model.init_from.source"] = _source(self.model["init_from"], weights)
        settings |= code_settings(settings)
        for key, value in self._tokenizer_settings().items():
            settings[key if is_under(key, "code") else f"tokenizer.{key}"] = value
        return json.loads(json.dumps(settings))

    def _tokenizer_settings(self) -> Identity:
        if not isinstance(self.tokenizer, RunFolder):
            return self.tokenizer.settings if self.tokenizer else {}
        stored = self.tokenizer.provenance()["settings"]
        if self.tokenizer.is_generator:
            stored = {
                key.removeprefix("tokenizer."): stored[key] for key in stored if is_under(key, "tokenizer")
            }
        settings = {key: value for key, value in stored.items() if not is_under(key, "code")}
        if "weights" in settings and not self.tokenizer.is_generator:
            settings["source"] = _source(self.config["tokenizer"]["config"], settings["weights"])
        # It is trained already, but its class still encodes and decodes.
        return settings | code_settings([stored[key] for key in stored if is_under(key, "model.tokenizer")])

    @property
    def stored_config(self) -> Config:
        """With its tokenizer's settings and its text encoder's revision, so that it depends on no default."""
        config = copy.deepcopy(self.config)
        if self.captions:
            config["model"]["init_args"]["conditioning"]["init_args"]["encoder"] = (
                self.captions.encoder.pinned
            )
        if isinstance(self.tokenizer, Job):
            config["tokenizer"]["stored"] = stored_tokenizer(config["tokenizer"]["config"], self.settings)
        return config

    @property
    def key(self) -> str:
        return fingerprint(self.settings)

    @cached_property
    def folder(self) -> RunFolder:
        """By default it is named for its key."""
        if named := self.config["trainer"]["default_root_dir"]:
            return RunFolder(Path(named).expanduser())
        return RunFolder(Path("runs", self.key[:8]))

    def moved(self, path: Path) -> "Job":
        """The same job, to be run in another folder."""
        return self.with_trainer(default_root_dir=str(path))

    def with_trainer(self, **arguments: object) -> "Job":
        return replace(self, config=self.config | {"trainer": self.config["trainer"] | arguments})

    @property
    def is_kept_on_cpu(self) -> bool:
        return self.config["trainer"]["accelerator"] == "cpu" or requested_device() == CPU

    @property
    def device(self) -> torch.device:
        """For the work that it needs outside its Trainer, such as training its judge."""
        device, named = CPU if self.is_kept_on_cpu else best_device(), self.config["trainer"]["devices"]
        if device == torch.device("cuda") and (isinstance(named, list) or "," in str(named)):
            return torch.device("cuda", int(named[0] if isinstance(named, list) else named.split(",")[0]))
        return device

    @property
    def ranks(self) -> int:
        """Processes on each node."""
        devices = self.config["trainer"]["devices"]
        if isinstance(devices, list) or "," in str(devices):
            return len(devices if isinstance(devices, list) else devices.strip(",").split(","))
        if str(devices) not in ("auto", "-1"):
            return int(devices)
        return 1 if self.is_kept_on_cpu else max(torch.cuda.device_count(), 1)
