"""The design choices of a generator, as objects: its parts, its sampling and its evaluation."""

import copy
from dataclasses import dataclass, field
from typing import Any

from vislab.config.specs import Config
from vislab.errors import require, require_positive
from vislab.metrics import Judge, Metric
from vislab.metrics.evaluator import Evaluator
from vislab.models import Sampling
from vislab.models.generator import Generator
from vislab.runs.prompts import prompts_for
from vislab.runs.run import Run
from vislab.runtime import derive_seed, seeded
from vislab.splits import FactorSpace
from vislab.tokenizers import Tokenizer


@dataclass
class Evaluation:
    """When and how thoroughly a generator is judged.

    Args:
        every: Steps between two evaluations. In `vislab fit`, each saves a checkpoint.
        samples: Samples of each cell in an evaluation during training.
        final_samples: Samples of each cell after the last step.
        judge_steps: Training steps of the learned judge. By default 1,500, except that the Shapes2D family,
            which the geometric judge reads, has a learned judge only if this is set.
        encoder: A pretrained encoder for retrieval accuracy and quality, and for the judge of photographs.
        encoder_size: Side of the images that it is shown. By default about twice theirs.
        gallery: Real images and samples of each cell that it compares. By default 128.
        keep_every: Steps between two checkpoints that are kept, for probes. By default only the last is.
        judge: A judge of your own, which then gives the headline figures.
        metrics: Metrics of your own.
    """

    every: int = 250
    samples: int = 16
    final_samples: int = 128
    judge_steps: int | None = None
    encoder: str | None = None
    encoder_size: int | None = None
    gallery: int | None = None
    keep_every: int | None = None
    judge: Judge | None = field(default=None, kw_only=True)
    metrics: list[Metric] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_positive("evaluation", **vars(self) | dict.fromkeys(["encoder", "judge", "metrics"]))
        require(
            (self.keep_every or 0) % self.every == 0,
            f"evaluation: keep_every must be a multiple of `every`, which is {self.every}.",
        )


@dataclass
class Design:
    parts: dict[str, Any]
    """The objective, the backbone and the conditioning, without their layers."""
    sampling: Sampling
    evaluation: Evaluation

    def generator(self, tokenizer: Tokenizer, space: FactorSpace, numbers: list[int], seed: int) -> Generator:
        """Return an untrained generator. `numbers` counts the exact values of each factor."""
        parts, tokens = copy.deepcopy(self.parts), tokenizer.space()
        with seeded(derive_seed("generator", seed)):
            return Generator(**parts, tokens=tokens, space=space, numbers=numbers)

    def untrained_run(
        self,
        tokenizer: Tokenizer,
        tokenizer_spec: Config,
        evaluator: Evaluator,
        numbers: list[int],
        seed: int,
    ) -> Run:
        return Run(
            generator=self.generator(tokenizer, evaluator.split.space, numbers, seed),
            tokenizer=tokenizer,
            tokenizer_spec=tokenizer_spec,
            prompts=prompts_for(evaluator.split, evaluator.jury.scenes, self.parts["conditioning"]),
            sampling=self.sampling,
            evaluator=evaluator,
            seed=seed,
            final_samples=self.evaluation.final_samples,
            metrics=self.evaluation.metrics or (),
        )
