"""The callback that evaluates a run and keeps its folder up to date."""

import signal
import time
from pathlib import Path
from typing import Any

import pandas as pd
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping
from lightning.pytorch.callbacks.early_stopping import EarlyStoppingReason

from vislab import progress
from vislab.errors import require
from vislab.io.files import write_text
from vislab.runs.store.identity import STEPS, Identity, Phase, differences, is_under, phases_after
from vislab.training.module import Trainable, callbacks_of
from vislab.training.run_files import RunFiles, run_files

SAVE_SECONDS = 300  # the most work that a kill loses, however rare the evaluations are
CLOCK_STEPS = 20  # between two looks at the clock, on which all ranks must agree


def stopped_early(trainer: Trainer) -> bool:
    stoppers = [
        callback for callback in trainer.early_stopping_callbacks if isinstance(callback, EarlyStopping)
    ]
    return any(stopper.stopping_reason != EarlyStoppingReason.NOT_STOPPED for stopper in stoppers)


def kept_callback_states(checkpoint: dict[str, Any], settings: Identity) -> dict[str, Any]:
    """Without those of callbacks whose settings changed, and the Timer's, since max_time is a command's."""
    stored, requested = (given.get("trainer.callbacks", []) for given in (checkpoint["settings"], settings))
    dropped = {spec["class_path"].rpartition(".")[2] for spec in requested if spec not in stored}
    states = checkpoint.get("callbacks", {})
    return {key: states[key] for key in states if key.partition("{")[0] not in {*dropped, "Timer"}}


def phases_from(checkpoint: dict[str, Any], settings: Identity) -> list[Phase]:
    """Return the earlier phases of a run with these settings, if it goes on from this checkpoint."""
    stored, step = checkpoint["settings"], checkpoint["global_step"]
    states = kept_callback_states(checkpoint, settings).values()
    if any(state.get("stopping_reason") for state in states):  # it stays stopped, as at its planned end
        step = stored[STEPS]
    return phases_after(checkpoint["phases"], stored, step, settings)


def _write_rows(path: Path, rows: list[dict[str, Any]]) -> None:
    write_text(path, pd.DataFrame(rows).to_csv(index=False, lineterminator="\n"))


class RunWriter(Callback):
    """A checkpoint holds all measurements up to its step, so a kill at any moment loses none of them."""

    reads_losses = False

    def __init__(self, module: Trainable) -> None:
        self.module = module
        self.label = f"Training the {type(module).__name__.removeprefix('Train').lower()}"
        self.last_step = 0
        self.saved_step: int | None = None
        self.saved_at = time.monotonic()
        self.validated_step: int | None = None
        self.stop_is_pending = False
        self.tables_are_stale = False
        self.is_saving = False

    @property
    def files(self) -> RunFiles:
        return run_files(self.module, self.module.job.folder)

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Take up what the checkpoint measured, as far as it holds under the job's settings."""
        module, job = self.module, self.module.job
        module.phases = phases_from(checkpoint, job.settings)
        checkpoint["callbacks"] = kept_callback_states(checkpoint, job.settings)
        changed = differences(checkpoint["settings"], job.settings)
        if not any(is_under(key, "model.sampling", "model.evaluation") for key in changed):
            module.history = checkpoint["history"]
        if STEPS in changed:  # what was measured on the way is no final evaluation
            module.history.pop(job.steps, None)

    def on_predict_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.is_global_zero:
            self.files.predict()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.last_step, self.saved_at = trainer.global_step, time.monotonic()
        trainer.should_stop |= stopped_early(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        step, steps = trainer.global_step, self.module.job.steps
        accumulating = step == self.last_step
        self.last_step = step
        self.stop_is_pending |= trainer.should_stop
        trainer.should_stop = self.stop_is_pending and not accumulating  # a checkpoint keeps no gradients
        if accumulating:
            return
        if trainer.is_global_zero:
            progress.update(self.label, step, steps)
        if step % self.module.every == 0 or step == steps or self.is_overdue(trainer):
            self.record(trainer, final=step == steps)

    def is_overdue(self, trainer: Trainer) -> bool:
        if trainer.global_step % CLOCK_STEPS:
            return False
        return trainer.strategy.broadcast(time.monotonic() - self.saved_at > SAVE_SECONDS)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        self.validated_step = trainer.global_step
        has_monitors = any(hasattr(callback, "monitor") for callback in callbacks_of(trainer))
        if has_monitors and self.saved_step == trainer.global_step:  # again, with what they now know
            self.save(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if trainer.state.fn != "fit":
            return
        progress.update(self.label, 0, 0)
        if trainer.received_sigterm or isinstance(exception, KeyboardInterrupt):
            progress.note("Interrupted. The same command goes on from the last checkpoint.")
        if trainer.received_sigterm:  # Lightning would end with status 0
            raise SystemExit(128 + signal.SIGTERM)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module, step = self.module, trainer.global_step
        module.to(trainer.strategy.root_device)
        is_early = step < module.job.steps and stopped_early(trainer)
        if is_early:  # this is its end, so it gets a final evaluation
            module.history.pop(step, None)
        finished = is_early or step == module.job.steps
        if is_early or step != self.saved_step:
            self.record(trainer, final=finished)
        if not trainer.is_global_zero:
            return
        progress.update(self.label, 0, 0)
        if not finished:
            return progress.note(f"Stopped at step {step}. Run the command again to go on.")
        if is_early:
            progress.note(f"EarlyStopping ended the run at step {step}.")
        for logger in trainer.loggers if is_early or step != self.validated_step else ():
            logger.log_metrics(module.logged_metrics(module.history[step]), step)
            logger.save()
        if self.tables_are_stale:
            self.write_tables()
        self.files.finish()

    def record(self, trainer: Trainer, final: bool) -> None:
        module, step = self.module, trainer.global_step
        module.divergence.catch_up()
        require(
            all(weight.isfinite().all() for weight in module.parameters()),
            f"The weights are not finite at step {step}. Start again with a lower optimizer.lr.",
        )
        if step not in module.history and (final or step % module.every == 0):
            module.history[step] = module.measure(final)
            if step and trainer.is_global_zero:  # before the checkpoint, so that a kill leaves no gap
                self.files.write_snapshot()
        self.save(trainer)

    def save(self, trainer: Trainer) -> None:
        module, folder, step = self.module, self.module.job.folder, trainer.global_step
        is_kept = step and module.keep_every and step % module.keep_every == 0
        self.is_saving = True
        try:
            for path in [folder.kept(step), folder.checkpoint] if is_kept else [folder.checkpoint]:
                trainer.save_checkpoint(path, weights_only=False)
        finally:
            self.is_saving = False
        self.saved_step, self.saved_at = step, time.monotonic()
        if not trainer.is_global_zero:
            return
        try:
            self.write_tables()
        except PermissionError as error:  # as on Windows, while a spreadsheet has the file open
            self.tables_are_stale = True
            progress.note(f"{error}. Training goes on. Close the file before the run ends.")

    def write_tables(self) -> None:
        module, folder = self.module, self.module.job.folder
        _write_rows(folder / "metrics.csv", self.files.metric_rows())
        if losses := module.loss_curve.rows():
            _write_rows(folder / "losses.csv", losses)
        self.tables_are_stale = False


class LastRunWriter(RunWriter, Checkpoint):
    """Lightning calls a `Checkpoint` last, so this one saves the state of the user's ModelCheckpoint too."""
