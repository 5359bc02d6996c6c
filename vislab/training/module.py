"""What training a tokenizer and training a generator have in common."""

import inspect
import os
from abc import ABC, abstractmethod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import torch
from lightning import LightningModule, Trainer
from lightning.fabric.plugins.io import TorchCheckpointIO
from torch import Tensor

from vislab.config.classes import init_arguments
from vislab.config.parser import TokenizerChoice
from vislab.config.specs import Configurable, as_config, spec_of, without_default_classes
from vislab.datasets.source import Rows
from vislab.errors import VislabError, require, require_positive
from vislab.io.files import PathLike
from vislab.runs.job import Job
from vislab.runs.store.folder import RunFolder, environment
from vislab.runs.store.identity import (
    IDENTITY_VERSION,
    STEPS,
    TRAINER_KEYS,
    Identity,
    Phase,
    differences,
    is_under,
    require_continues,
)
from vislab.runs.store.migrate import current_checkpoint, load_checkpoint
from vislab.runs.store.packing import PACKED, open_folder, pack
from vislab.runtime import TENSOR_FORMAT, autocast, on_device, seeded
from vislab.training.checkpoint_io import AtomicCheckpointIO
from vislab.training.data import DataModule, Step
from vislab.training.losses import DivergenceCheck, LossCurve
from vislab.training.optimizer import Optimizer, Schedule


class Trainable(Configurable, LightningModule, ABC):
    """`vislab fit` gives it a `job` and calls `prepare`. In any other Trainer, `setup` does both."""

    job: Job
    base_arguments: dict[str, Any]
    """Those that vislab's own class got, whatever a subclass's `__init__` takes."""
    rows: Rows
    """The only items of the dataset that training sees."""
    is_wide = True
    """Whether its matrices are large enough for bf16 to save a CPU more time than the casts cost."""

    def __init__(self, optimizer: Optimizer, every: int, keep_every: int | None = None) -> None:
        super().__init__()
        require_positive("evaluation", every=every)
        self.recipe, self.every, self.keep_every = optimizer, every, keep_every
        self.history: dict[int, Any] = {}  # what `measure` gave for the run folder, by step
        self.loss_curve = LossCurve()  # for the run folder too
        self.divergence = DivergenceCheck()
        self.phases: list[Phase] = []
        self.has_run_folder = False
        self.packs_run_files = True
        self.trained_as: dict[str, Any] | None = None  # the identity of the weights that it holds
        self.steps_held = 0  # that those weights have had in their last Trainer

    @abstractmethod
    def check(self, job: Job) -> None:
        """Refuse a mistaken config, without training anything."""

    @abstractmethod
    def prepare(self, job: Job, origin: RunFolder | None) -> None:
        """Build the networks. `origin` is the run whose checkpoint will be loaded, if any."""

    @abstractmethod
    def restore(self, folder: RunFolder, checkpoint: dict[str, Any], trust: bool) -> None:
        """Build the networks for a checkpoint's weights, without any dataset."""

    @abstractmethod
    def load_data(self, job: Job) -> None:
        """Take up a job, for networks that are built."""

    @abstractmethod
    def examples(self, positions: Rows) -> Any:
        """The training batch at these positions of `rows`."""

    @abstractmethod
    def losses(self, examples: Any) -> dict[str, Tensor]: ...

    @abstractmethod
    def measure(self, final: bool) -> Any:
        """Evaluate the model as it is. All ranks call this together."""

    @abstractmethod
    def logged_metrics(self, measured: Any) -> dict[str, float]:
        """The numbers of a measurement that loggers and callbacks get."""

    @abstractmethod
    def finish(self, folder: RunFolder) -> dict[str, Any]:
        """Write the finished run's outputs, and return the content of `result.json`."""

    def write_inputs(self, folder: RunFolder) -> None:
        """Store what the run needs in order to load alone."""

    def history_rows(self) -> list[dict[str, Any]]:
        return [{"step": step, **measured} for step, measured in self.history.items()]

    def start_folder(self, folder: RunFolder) -> None:
        trainer = self.trainer
        folder.start(self.job.stored_config, self.job.settings, self.phases)
        folder.record(**environment(trainer.strategy.root_device, trainer.precision, trainer.world_size))
        self.write_inputs(folder)

    def write_run_files(self, folder: RunFolder) -> None:
        """Those that a checkpoint outside the run folder carries."""
        self.start_folder(folder)

    # In a Trainer of the user's own.

    def job_in(self, trainer: Trainer) -> Job:
        """The job that the live objects stand for."""
        datamodule = getattr(trainer, "datamodule", None)
        if not isinstance(datamodule, DataModule):
            raise VislabError("Give the Trainer vislab's data: trainer.fit(module, datamodule=DataModule()).")
        model = spec_of(self)
        model["init_args"] |= as_config(self.base_arguments)
        model["init_args"].pop("tokenizer_config", None)
        global_seed = int(os.environ.get("PL_GLOBAL_SEED", "0"))
        config = {
            "seed_everything": self.trained_as["seed_everything"] if self.trained_as else global_seed,
            "data": spec_of(datamodule)["init_args"],
            "tokenizer": vars(TokenizerChoice()),
            "model": without_default_classes(model),
            "trainer": _trainer_section(trainer),
        }
        return Job(config, opened=datamodule.opened)

    def setup(self, stage: str) -> None:
        if self.has_run_folder:
            return
        if type(self.trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            self.trainer.strategy.checkpoint_io = AtomicCheckpointIO()
        endless = stage == "fit" and self.trainer.max_steps < 0
        require(not (endless and self.recipe.cooldown), "optimizer.cooldown needs the Trainer's max_steps.")
        job = self.job_in(self.trainer)
        with on_device(self.trainer.strategy.root_device):
            if self.trained_as is None:
                self.check(job)
                self.prepare(job, None)
            else:
                _require_serves("The module", self.trained_as, job)
                self.load_data(job)
        if stage == "fit" and self.steps_held and not self.trainer.global_step:  # it counts from 0 again
            self.phases = [*self.phases, {"step": 0, "earlier_steps": self.steps_held}]
            self.steps_held = 0
        self.trained_as = job.settings

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: PathLike,
        map_location: torch.device | str | None = None,
        *,
        strict: bool = True,
        weights_only: bool = True,
        trust: bool = False,
        **arguments: Any,
    ) -> Self:
        """The module with its weights, on the CPU unless `map_location` names a device. It needs no dataset.

        Keywords replace arguments of `__init__`. Classes from outside vislab must be given so, or `trust`ed.
        """
        require(
            weights_only, "vislab's checkpoints hold only tensors and plain data, so leave out weights_only."
        )
        folder, file = open_folder(Path(checkpoint_path).expanduser())
        checkpoint = load_checkpoint(file)
        stored = checkpoint["config"]["model"]["init_args"]
        accepted = inspect.signature(cls.__init__).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
        kept = {
            name: stored[name] for name in stored if name not in arguments and (takes_any or name in accepted)
        }
        module = cls(**init_arguments(cls, kept, trust=trust), **arguments)
        module.restore(folder, checkpoint, trust)
        module.load_state_dict(checkpoint["state_dict"], strict=strict)
        module.trained_as, module.phases = checkpoint["settings"], checkpoint["phases"]
        module.steps_held = checkpoint["global_step"]
        return module.to(map_location or "cpu")

    # Lightning's hooks.

    def learning_rate(self) -> float:
        return self.recipe.rate(self.global_step, self.trainer.max_steps)

    def configure_optimizers(self) -> Any:
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        if not weights:
            return None
        matrices = [weight for weight in weights if weight.ndim > 1]
        vectors = [weight for weight in weights if weight.ndim <= 1]
        fused = self.device.type != "mps" and not self.trainer.gradient_clip_val
        optimizer = torch.optim.AdamW([{"params": matrices}, {"params": vectors}], fused=fused)
        schedule = Schedule(optimizer, self.learning_rate)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_start(self) -> None:
        """A checkpoint has restored the optimiser's settings, but those of the config count."""
        for config in self.trainer.lr_scheduler_configs:
            if not isinstance(config.scheduler, Schedule):  # a subclass has an optimiser of its own
                continue
            groups = config.scheduler.optimizer.param_groups
            for group, decay in zip(groups, (self.recipe.weight_decay, 0), strict=False):
                group.update(lr=self.learning_rate(), weight_decay=decay, betas=(0.9, self.recipe.beta2))

    def on_train_batch_end(self, *_: Any) -> None:
        """Lightning validates when it is told to stop, and so ModelCheckpoint sees the last step too."""
        if not self.has_run_folder and self.global_step == self.trainer.max_steps:
            self.trainer.should_stop = True

    def on_fit_start(self) -> None:
        for logger in self.loggers if self.trainer.enable_autolog_hparams else ():
            logger.log_hyperparams(self.job.settings)

    def training_step(self, batch: Step, batch_idx: int) -> Tensor:
        with seeded(batch.seed, self.device):
            losses = self.losses(batch.examples)
        self.divergence.add(self.global_step, losses["loss"])
        self.log_dict({f"train/{name}": value for name, value in losses.items()}, batch_size=1)
        if self.has_run_folder:
            self.loss_curve.add(self.global_step + 1, losses)
        return losses["loss"]

    def on_train_end(self) -> None:
        self.divergence.catch_up()
        self.steps_held = self.global_step

    def validation_step(self, batch: int) -> None:
        if self.trainer.state.fn != "fit":
            return self.log_measurement(self.measure_in_float32(final=False))
        measured = self.history.get(self.global_step) or self.measure_in_float32(final=False)
        self.log_measurement(measured)
        self.log("step", float(self.global_step), batch_size=1, sync_dist=True)  # the loggers' x-axis

    def test_step(self, batch: int) -> None:
        self.log_measurement(self.measure_in_float32(final=True))

    def measure_in_float32(self, final: bool) -> Any:
        """Outside Lightning's autocast. The sampler has its own, and the judges must have none."""
        self.divergence.catch_up()
        with on_device(self.device), autocast(self.device, bf16=False):
            return self.measure(final)

    def log_measurement(self, measured: Any) -> None:
        self.log_dict(self.logged_metrics(measured), batch_size=1, sync_dist=True)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.divergence.catch_up()
        checkpoint.update(
            format_version=TENSOR_FORMAT,
            config=self.job.stored_config,
            settings=self.job.settings,
            identity_version=IDENTITY_VERSION,
            phases=self.phases,
            history=self.history,
            losses=self.loss_curve.state(),
        )
        if self.packs_run_files:
            with TemporaryDirectory() as scratch:
                folder = RunFolder(Path(scratch))
                self.write_run_files(folder)
                checkpoint[PACKED] = pack(folder)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= current_checkpoint(checkpoint, Path(self.trainer.ckpt_path or ""))
        if not self.has_run_folder:
            self.phases, self.steps_held = checkpoint["phases"], checkpoint["global_step"]
            return _require_serves("The checkpoint", checkpoint["settings"], self.job)
        checkpoint["callbacks"] = kept_callback_states(checkpoint, self.job.settings)
        self.loss_curve = LossCurve(checkpoint.get("losses"))
        changed = differences(checkpoint["settings"], self.job.settings)
        if not any(is_under(key, "model.sampling", "model.evaluation") for key in changed):
            self.history = checkpoint["history"]
        if STEPS in changed:  # what was measured on the way is no final evaluation
            self.history.pop(self.job.steps, None)


def kept_callback_states(checkpoint: dict[str, Any], settings: Identity) -> dict[str, Any]:
    """Without those of callbacks whose settings changed, and the Timer's, since max_time is a command's."""
    stored, requested = (given.get("trainer.callbacks", []) for given in (checkpoint["settings"], settings))
    dropped = {spec["class_path"].rpartition(".")[2] for spec in requested if spec not in stored}
    states = checkpoint.get("callbacks", {})
    return {key: states[key] for key in states if key.partition("{")[0] not in {*dropped, "Timer"}}


def _require_serves(owner: str, stored: Identity, job: Job) -> None:
    """In a user's own Trainer. Stored weights bring their tokenizer, in whatever precision it trained."""
    key = "tokenizer.trainer.precision"
    require_continues(owner, stored | {key: None}, job.settings | {key: None})


def _trainer_section(trainer: Trainer) -> dict[str, Any]:
    """What a live Trainer tells of its arguments. The others count as Lightning's defaults."""
    algorithm, parameters = trainer.gradient_clip_algorithm, inspect.signature(Trainer).parameters
    defaults = {name: parameters[name].default for name in parameters if f"trainer.{name}" in TRAINER_KEYS}
    return defaults | {
        "accelerator": trainer.strategy.root_device.type,
        "accumulate_grad_batches": trainer.accumulate_grad_batches,
        "callbacks": None,  # their arguments are not known
        "default_root_dir": None,
        "devices": trainer.num_devices,
        "gradient_clip_algorithm": algorithm.value if algorithm else None,
        "gradient_clip_val": trainer.gradient_clip_val,
        "max_steps": trainer.max_steps,
        "num_nodes": trainer.num_nodes,
        "plugins": None,
        "precision": trainer.precision,
    }
