"""The callback that evaluates a run, and keeps its folder up to date."""

import signal
from typing import Any

import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer

from vislab import progress
from vislab.errors import require
from vislab.runtime import save_tensors
from vislab.storage import write_text
from vislab.training.module import Trainable


class Recorder(Callback):
    """A checkpoint holds all measurements up to its step, so a kill at any moment loses none of them."""

    def __init__(self, module: Trainable) -> None:
        self.module = module
        self.label = f"Training the {type(module).__name__.removeprefix('Train').lower()}"
        self.saved: int | None = None

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        step, steps = trainer.global_step, self.module.job.steps
        if trainer.is_global_zero:
            progress.update(self.label, step, steps)
        if step and (step % self.module.every == 0 or step == steps):
            self.record(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        progress.update(self.label, 0, 0)
        if trainer.received_sigterm or isinstance(exception, KeyboardInterrupt):
            progress.note("Interrupted. The same command goes on from the last checkpoint.")
        if trainer.received_sigterm:  # Lightning would end with status 0
            raise SystemExit(128 + signal.SIGTERM)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module, folder = self.module, self.module.job.folder
        module.to(trainer.strategy.root_device)
        self.record(trainer)
        if trainer.is_global_zero:
            progress.update(self.label, 0, 0)
            if trainer.global_step == module.job.steps:
                folder.finish(module.finish(folder))
            else:
                progress.note(f"Stopped at step {trainer.global_step}. Run the command again to go on.")

    def record(self, trainer: Trainer) -> None:
        module, step = self.module, trainer.global_step
        if step == self.saved:
            return
        require(
            all(weight.isfinite().all() for weight in module.parameters()),
            f"The weights are not finite at step {step}. Start again with a lower optimizer.lr.",
        )
        final = step == module.job.steps
        if step not in module.history and (final or step % module.every == 0):
            module.history[step] = module.measure(final)
            headline = module.headline(module.history[step])
            trainer.callback_metrics.update({name: torch.tensor(value) for name, value in headline.items()})
            for logger in trainer.loggers:
                logger.log_metrics(headline, step)
                logger.save()
        checkpoint = trainer._checkpoint_connector.dump_checkpoint()
        if trainer.is_global_zero:
            if step and module.keep_every and step % module.keep_every == 0:
                save_tensors(module.job.folder.kept(step), checkpoint)
            save_tensors(module.job.folder.checkpoint, checkpoint)
            table = pd.DataFrame(module.history_rows())
            write_text(module.job.folder / "metrics.csv", table.to_csv(index=False, lineterminator="\n"))
        self.saved = step
