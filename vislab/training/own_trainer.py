"""What the modules do for themselves in a Trainer of the user's own, where no command makes their job."""

import inspect
import os
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import torch
from lightning import Callback, Trainer
from lightning.fabric.plugins.io import TorchCheckpointIO

from vislab.config.classes import init_arguments
from vislab.config.parser import TokenizerChoice
from vislab.config.specs import as_config, spec_of, without_default_classes
from vislab.errors import VislabError, require, require_known
from vislab.io.files import PathLike
from vislab.runs.design import Design
from vislab.runs.job import Job
from vislab.runs.loading import read_run
from vislab.runs.run import Run
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import TRAINER_KEYS, Identity, require_continues
from vislab.runs.store.migrate import load_checkpoint
from vislab.runs.store.packing import PACKED, open_folder, pack
from vislab.runtime import load_tensors, on_device, weights_fingerprint
from vislab.training.data import DataModule
from vislab.training.execute import check, prepare
from vislab.training.jobs import tokenizer_of
from vislab.training.losses import LossCurve
from vislab.training.module import Trainable, callbacks_of
from vislab.training.run_files import AtomicCheckpointIO, run_files
from vislab.training.run_writer import RunWriter


class ValidateLastStep(Callback):
    """Lightning validates when it is told to stop, and so ModelCheckpoint sees the last step too."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        trainer.should_stop |= trainer.global_step == trainer.max_steps


class Standalone(Trainable):
    """A module that makes its job from the live objects, and whose checkpoints load without a run folder."""

    base_arguments: dict[str, Any]
    """Those that vislab's own class got, whatever a subclass's `__init__` takes."""
    trained_as: Identity | None = None
    """The identity of the weights that it holds."""
    steps_held = 0
    """The steps that those weights have had in their last Trainer."""

    @abstractmethod
    def restore(self, folder: RunFolder, checkpoint: dict[str, Any], trust: bool) -> None:
        """Build the networks for a checkpoint's weights, without any dataset."""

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
        trainer = self.trainer
        if _run_writer(trainer):  # `execute` has prepared the module
            return
        require(
            stage != "predict",
            "In a Trainer of your own, draw samples with module.run.sample(cell), "
            "or reconstructions with module.tokenizer.reconstruct(images).",
        )
        endless = stage == "fit" and trainer.max_steps < 0
        require(not (endless and self.recipe.cooldown), "optimizer.cooldown needs the Trainer's max_steps.")
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = AtomicCheckpointIO()
        callbacks = callbacks_of(trainer)
        if not any(isinstance(callback, ValidateLastStep) for callback in callbacks):
            callbacks.insert(0, ValidateLastStep())

        job = self.job_in(trainer)
        with on_device(trainer.strategy.root_device):
            if self.trained_as is None:
                check(self, job)
                prepare(self, job)
            else:
                _require_serves("The module", self.trained_as, job)
                self.load_data(job)
        if stage == "fit" and self.steps_held and not trainer.global_step:  # it counts from 0 again
            self.phases = [*self.phases, {"step": 0, "earlier_steps": self.steps_held}]
            self.steps_held, self.loss_curve = 0, LossCurve()
        self.trained_as = job.settings

    def on_train_end(self) -> None:
        super().on_train_end()
        self.steps_held = self.global_step

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Pack the run's other files into a checkpoint, unless it goes into the run folder."""
        super().on_save_checkpoint(checkpoint)
        if (writer := _run_writer(self.trainer)) and writer.is_saving:
            return
        with TemporaryDirectory() as scratch:
            folder = RunFolder(Path(scratch))
            run_files(self, folder).write_for_packing()
            checkpoint[PACKED] = pack(folder)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        _require_serves("The checkpoint", checkpoint["settings"], self.job)
        self.steps_held = checkpoint["global_step"]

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


class StandaloneGenerator(Standalone):
    """A generator also chooses its tokenizer, or takes that of the checkpoint which it loads."""

    run: Run
    design: Design
    tokenizer_config: PathLike | Mapping[str, Any] | None
    loaded_from: RunFolder | None = None

    @abstractmethod
    def build(self, run: Run) -> None: ...

    def job_in(self, trainer: Trainer) -> Job:
        job, given = super().job_in(trainer), self.tokenizer_config
        require(
            self.loaded_from or not self.keep_every,
            "Evaluation.keep_every needs a run folder. "
            "In your own Trainer, use ModelCheckpoint(save_top_k=-1).",
        )
        if self.loaded_from and given is None:
            job.config["tokenizer"] = self.loaded_from.config()["tokenizer"]
            job.tokenizer = self.loaded_from
            return job
        require(given != "", "tokenizer_config is empty. If it is a ModelCheckpoint's path, none was saved.")
        section = given if isinstance(given, Mapping) else {"config": given and os.fspath(given)}
        require_known("key of tokenizer_config", section, job.config["tokenizer"])
        job.config["tokenizer"] |= section
        job.tokenizer = tokenizer_of(job)
        return job

    def restore(self, folder: RunFolder, checkpoint: dict[str, Any], trust: bool) -> None:
        require(folder.is_generator, "This checkpoint is a tokenizer's. Load it with TrainTokenizer.")
        judge = self.design.evaluation.judge
        stored_judge = checkpoint["config"]["model"]["init_args"]["evaluation"].get("judge")
        require(
            not judge or spec_of(judge) == stored_judge,
            "A checkpoint keeps its judge, with its ceilings. To have another, start from it with init_from.",
        )
        self.loaded_from = folder
        self.build(read_run(folder, self.design, checkpoint["exact_numbers"], trust=trust))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if not (file := Path(self.trainer.ckpt_path or "")).is_file():
            return
        folder, _ = open_folder(file)
        stored = load_tensors(folder / "tokenizer.pt")["state"]
        if weights_fingerprint(stored) != weights_fingerprint(self.run.tokenizer.state_dict()):
            prepare(self, self.job, folder)  # another machine's cache holds another tokenizer
        self.run.train_on(self.job.data, folder.provenance().get("selected_on", ()))


def _run_writer(trainer: Trainer) -> RunWriter | None:
    return next((callback for callback in callbacks_of(trainer) if isinstance(callback, RunWriter)), None)


def _require_serves(owner: str, stored: Identity, job: Job) -> None:
    """Stored weights bring their tokenizer, in whatever precision it trained."""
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
