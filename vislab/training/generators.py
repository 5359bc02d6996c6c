"""Training a generator."""

import copy
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vislab.datasets.source import Rows
from vislab.errors import require
from vislab.io.files import PathLike
from vislab.metrics.scores import Score, summarise
from vislab.models import Backbone, Conditioning, Denoising, Objective, Sampling
from vislab.models.conditioning import Condition
from vislab.models.generator import Generator
from vislab.runs.design import Design, Evaluation
from vislab.runs.inputs import training_conditions, training_tokens
from vislab.runs.job import Job
from vislab.runs.run import Run
from vislab.runs.snapshots import Snapshot
from vislab.runs.store.lineage import held_out_monitors
from vislab.tokenizers.base import Tokens
from vislab.training.module import callbacks_of
from vislab.training.optimizer import EmaUpdate, Optimizer
from vislab.training.own_trainer import StandaloneGenerator

COMPILERS = {"darwin": "clang++", "win32": "cl"}  # which torch calls. Elsewhere it is g++.


class TrainGenerator(StandaloneGenerator):
    """Trains a generator on the seen cells, and judges its samples of all cells.

    Args:
        objective: How the backbone is trained and sampled.
        backbone: The network.
        conditioning: What the generator is told about each image.
        optimizer: The optimiser's settings.
        ema: Decay of the EMA of the weights, from which all samples are drawn.
        sampling: How samples are drawn.
        evaluation: When and how thoroughly they are judged.
        init_from: A generator's run or checkpoint, whose EMA weights and tokenizer this run starts from.
            `{seed}` in it stands for this run's seed.
        tokenizer_config: In a Trainer of your own, what a config says in `tokenizer.config`, or its whole
            section `tokenizer`. The tokenizer is trained once, into the cache.
        compile: Train through `torch.compile`, which needs a C++ compiler.
    """

    run: Run
    """The EMA weights as they are now, ready to sample and to be probed."""
    compiled_loss: Callable[..., dict[str, Tensor]] | None = None
    """Set only while it trains, since a compiled function cannot be pickled."""

    def __init__(
        self,
        objective: Objective,
        backbone: Backbone = Backbone(),  # noqa: B008
        conditioning: Conditioning = Conditioning(),  # noqa: B008
        optimizer: Optimizer = Optimizer(),  # noqa: B008
        ema: float = 0.99,
        sampling: Sampling = Sampling(),  # noqa: B008
        evaluation: Evaluation = Evaluation(),  # noqa: B008
        *,
        init_from: str | None = None,
        tokenizer_config: PathLike | Mapping[str, Any] | None = None,
        compile: bool = False,
    ) -> None:
        super().__init__(optimizer, evaluation.every, evaluation.keep_every)
        require(0 <= ema < 1, f"model.ema must be from 0 to below 1, but is {ema}.")
        parts: dict[str, Any] = {"objective": objective, "backbone": backbone, "conditioning": conditioning}
        self.design, self.decay = Design(parts, sampling, evaluation), ema
        self.base_arguments = parts | {
            "optimizer": optimizer,
            "ema": ema,
            "sampling": sampling,
            "evaluation": evaluation,
            "init_from": init_from,
            "compile": compile,
        }
        self.compiles = compile
        self.is_wide = backbone.width > Backbone().width
        self.tokenizer_config = tokenizer_config

    def check(self, job: Job) -> None:
        if self.compiles:
            require_compiler()

    def build(self, run: Run) -> None:
        """Take a run's generator to train, and give the run its EMA to sample from."""
        self.generator = run.generator
        self.ema = copy.deepcopy(self.generator).eval().requires_grad_(False)
        self.teacher = copy.deepcopy(self.ema) if self.generator.objective.teacher_decay is not None else None
        self.ema_updates: list[EmaUpdate] = []
        self.run = replace(run, generator=self.ema)

    def load_data(self, job: Job) -> None:
        self.job, self.rows = job, job.data.rows("train", levels=[0])
        tokenizer = self.run.tokenizer.to(self.trainer.strategy.root_device)
        self.tokens = training_tokens(tokenizer, self.run.tokenizer_spec, job.data)
        self.look_up = tokenizer.cpu().space().complete
        self.scale = (tokenizer.mean.clone(), tokenizer.std.clone())
        self.conditions = training_conditions(self.generator.conditioner, job.data)
        self.run.train_on(job.data, held_out_monitors(callbacks_of(self.trainer)))
        self.run.bf16 = "bf16" in self.trainer.precision

    def examples(self, positions: Rows) -> tuple[Tokens, Condition]:
        index = torch.from_numpy(positions)
        condition = Condition(*(part.index_select(0, index) for part in self.conditions))
        if self.tokens.ids is not None:
            return self.look_up(self.tokens.ids.index_select(0, index)), condition
        mean, std = self.scale
        return Tokens((self.tokens.vectors.index_select(0, index) - mean) / std, None), condition

    def losses(self, examples: tuple[Tokens, Condition]) -> dict[str, Tensor]:
        loss = self.compiled_loss or Generator.loss
        return loss(self.generator, *examples, self.teacher or self.ema)

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.compiles:
            self.compiled_loss = compile_for_training(self.generator)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step = self.global_step
        super().optimizer_step(*args, **kwargs)
        if not self.ema_updates:  # only now are the weights on their device
            averages = [self.ema, self.teacher] if self.teacher else [self.ema]
            self.ema_updates = [EmaUpdate(average, self.generator) for average in averages]
        decay = min(self.decay, step / (step + 9))  # so that the initial weights leave no trace
        teacher_decay = self.generator.objective.teacher_decay or 0
        for update, rate in zip(self.ema_updates, (decay, teacher_decay), strict=False):
            update(rate)

    def on_train_end(self) -> None:
        super().on_train_end()
        self.ema_updates, self.compiled_loss = [], None

    def measure(self, final: bool) -> list[Score]:
        run, trainer = self.run, self.trainer
        n = run.final_samples if final else self.design.evaluation.samples
        own_share = run.all_numbers(n)[trainer.global_rank :: trainer.world_size]
        self.snapshot = Snapshot(run.split, run.item_shape)
        samples = self.snapshot.watch(run.draw_with_targets(own_share, n, run.seed))
        tally = run.jury.tally(run.split, samples).to(self.device)
        total = trainer.strategy.reduce(tally, reduce_op="sum")
        scores = run.jury.scores(run.split, total) + run.metric_scores(n, run.seed)
        return scores + run.new_wording_scores(n, run.seed)

    def logged_metrics(self, measured: list[Score]) -> dict[str, float]:
        levels = summarise(self.run.split, measured)["levels"]
        return {
            f"level{level}/{name}": value
            for level, scores in levels.items()
            for name, value in scores.items()
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["exact_numbers"] = self.generator.conditioner.numbers


def require_compiler() -> None:
    compiler = os.environ.get("CXX") or COMPILERS.get(sys.platform, "g++")
    require(
        shutil.which(compiler),
        f"model.compile needs a C++ compiler, and {compiler} was not found. "
        "Install it, name another in CXX, or train without model.compile.",
    )


def compile_for_training(generator: Generator) -> Callable[..., dict[str, Tensor]]:
    """Compile the parts whose shapes are the same at every step, and return what stands for `Generator.loss`.

    For DiT that is the whole loss. A step draws the same noise and masks as without compiling, and a resumed
    run meets the same kernels as an unbroken one.
    """
    torch.compiler.reset()  # after eight other shapes in this process, torch would silently stop compiling
    settings: dict[str, Any] = {"dynamic": False, "options": {"fallback_random": True}}
    if not generator.conditioner.is_text:  # which looks captions up in the cache
        if type(generator.objective) is Denoising:
            return torch.compile(Generator.loss, **settings)
        generator.conditioner.compile(**settings)
    generator.backbone.compile(**settings)
    return Generator.loss
