"""What training a tokenizer and training a generator have in common."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from vislab.config.specs import Configurable
from vislab.datasets.source import Rows
from vislab.errors import require_positive
from vislab.runs.job import Job
from vislab.runs.store.identity import IDENTITY_VERSION, Phase
from vislab.runs.store.migrate import current_checkpoint
from vislab.runtime import TENSOR_FORMAT, autocast, on_device, seeded
from vislab.training.data import Step
from vislab.training.losses import DivergenceCheck, LossCurve
from vislab.training.optimizer import AdamW, Optimizer, Schedule


def callbacks_of(trainer: Trainer) -> list[Callback]:
    return cast(Any, trainer).callbacks  # which Lightning does not declare


class Trainable(Configurable, LightningModule, ABC):
    """A module that trains on a job, which `load_data` hands it."""

    job: Job
    rows: Rows
    """The only items of the dataset that training sees."""
    is_wide = True
    """Whether its matrices are large enough for bf16 to save a CPU more time than the casts cost."""

    def __init__(self, optimizer: Optimizer, every: int, keep_every: int | None = None) -> None:
        super().__init__()
        require_positive("evaluation", every=every)
        self.recipe, self.every, self.keep_every = optimizer, every, keep_every
        self.history: dict[int, Any] = {}  # what `measure` gave for the run folder, by step
        self.loss_curve = LossCurve()
        self.divergence = DivergenceCheck()
        self.phases: list[Phase] = []

    @abstractmethod
    def check(self, job: Job) -> None:
        """Refuse a mistaken config, without training anything."""

    @abstractmethod
    def load_data(self, job: Job) -> None:
        """Take up a job. A generator has been handed its run before."""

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
        kind = AdamW if fused and self.trainer.precision != "16-mixed" else torch.optim.AdamW
        optimizer = kind([{"params": matrices}, {"params": vectors}], fused=fused)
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

    def on_fit_start(self) -> None:
        for logger in self.loggers if self.trainer.enable_autolog_hparams else ():
            logger.log_hyperparams(self.job.settings)

    def training_step(self, batch: Step, batch_idx: int) -> Tensor:
        with seeded(batch.seed, self.device):
            losses = self.losses(batch.examples)
        self.divergence.add(self.global_step, losses["loss"])
        if self.losses_are_read():
            self.log_dict({f"train/{name}": value for name, value in losses.items()}, batch_size=1)
        self.loss_curve.add(self.global_step + 1, losses)
        return losses["loss"]

    def losses_are_read(self) -> bool:
        """Whether a logger or a callback sees this step's losses. Logging slows a small model by 6%."""
        trainer = self.trainer
        every = cast(Any, trainer).log_every_n_steps  # which Lightning does not declare
        is_logged = every > 0 and (self.global_step + 1) % every == 0
        return is_logged or any(getattr(callback, "reads_losses", True) for callback in callbacks_of(trainer))

    def on_train_end(self) -> None:
        self.divergence.catch_up()

    def validation_step(self, batch: int) -> None:
        if self.trainer.state.fn != "fit":
            return self.log_measurement(self.measure_in_float32(final=False))
        measured = self.history.get(self.global_step) or self.measure_in_float32(final=False)
        self.log_measurement(measured)
        self.log("step", float(self.global_step), batch_size=1, sync_dist=True)  # the loggers' x-axis

    def test_step(self, batch: int) -> None:
        self.log_measurement(self.measure_in_float32(final=True))

    def predict_step(self, batch: int) -> None:
        """`RunWriter` draws the pictures, into the run folder."""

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

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= current_checkpoint(checkpoint, Path(self.trainer.ckpt_path or ""))
        self.phases, self.loss_curve = checkpoint["phases"], LossCurve(checkpoint.get("losses"))
