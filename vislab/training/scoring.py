"""A callback that scores the samples of any LightningModule while it trains."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from vislab.errors import require, require_positive
from vislab.faults import Fault
from vislab.metrics.scorer import SampleFunction, Scorer, Scores
from vislab.runs.store.lineage import held_out_monitors
from vislab.training.module import callbacks_of


class ScoreSamples(Callback):
    """Logs `level0/accuracy` and the like, and keeps each step's scores in `history` for `add_results`.

    Args:
        scorer: From `load_scorer`.
        sample: Takes labels and exact values on the module's device, and gives images from 0 to 1.
        every: Optimiser steps between two evaluations. The last step is scored too.
        n: Samples of each cell.
        seed: Of the requests and the sampler's noise.
    """

    def __init__(
        self,
        scorer: Scorer,
        sample: SampleFunction,
        *,
        every: int = 250,
        n: int = 64,
        seed: int = 0,
    ) -> None:
        require_positive("ScoreSamples", every=every, n=n)
        self.scorer, self.sample, self.every, self.n, self.seed = scorer, sample, every, n, seed
        self.history: dict[int, Scores] = {}
        self.module_id: int | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Each fit has its own history, unless it goes on with the last. A checkpoint is read after this."""
        if stage != "fit":
            return
        if not trainer.global_step or id(pl_module) != self.module_id:
            self.history = {}
        self.module_id = id(pl_module)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        step = trainer.global_step
        if step and step % self.every == 0 and step not in self.history:
            pl_module.log_dict(self.score(trainer, pl_module), logger=False)  # for callbacks that monitor

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step not in self.history:
            self.score(trainer, pl_module)

    def score(self, trainer: Trainer, module: LightningModule) -> dict[str, float]:
        modes = {part: part.training for part in module.modules()}
        module.eval()
        try:
            scores = self.scorer.evaluate(self.sample, self.n, seed=self.seed, device=module.device)
        finally:
            for part, training in modes.items():
                part.training = training
        if held_out_monitors(callbacks_of(trainer)):
            scores["faults"].append(str(Fault.SELECTION))
        self.history[trainer.global_step] = scores
        logged = {
            f"level{level}/{name}": value
            for level, by_name in scores["levels"].items()
            for name, value in by_name.items()
            if not name.startswith(("real_", "estimated_", "untrained_"))
        }
        for logger in trainer.loggers:
            logger.log_metrics(logged, trainer.global_step)
        return logged

    def state_dict(self) -> dict[str, Any]:
        """Only the last step keeps its samples."""
        last = max(self.history, default=0)
        history = {
            step: (dict(scores), scores.rows, scores.samples if step == last else {})
            for step, scores in self.history.items()
        }
        signature = list(map(str, self.history[last].signature)) if self.history else []
        return {"scorer": self.scorer.fingerprint, "history": history, "signature": signature}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require(
            state_dict["scorer"] == self.scorer.fingerprint,
            "The checkpoint's scores come from another dataset, split or judges than this scorer has.",
        )
        self.history = {}
        for step, (summary, rows, samples) in state_dict["history"].items():
            scores = self.history[step] = Scores(summary)
            scores.ruler, scores.rows, scores.samples = self.scorer.ruler, rows, samples
        if self.history:
            self.history[max(self.history)].signature = list(map(int, state_dict.get("signature", [])))
