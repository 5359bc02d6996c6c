"""The study of Points24: trained on each of two rules alone, can a model follow both?"""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from statistics import fmean
from typing import ClassVar

from vislab.errors import require, require_positive
from vislab.metrics.scores import Score
from vislab.runtime import autocast, derive_seed
from vislab.studies.statistics import UNDERTRAINED
from vislab.studies.task import Outcome, Task
from vislab.text.lm.loading import Dtype, revision
from vislab.text.lm.models import LanguageModel
from vislab.text.lm.tuning import resumable
from vislab.text.reasoning.points24 import CARDS, LARGEST, OPERATIONS, Puzzle, deal
from vislab.text.reasoning.reasoner import MARK, Reasoner, Reasoning

WORDS = [*map(str, range(LARGEST + 1)), *CARDS, *OPERATIONS, "(", ")", "plain", "double", MARK]
RULES = [(False, 24), (False, 12), (True, 24), (True, 12)]


@dataclass
class Points24(Task):
    """Three of the four pairs of rules are seen. In the fourth, red cards count double.

    Args:
        method: Whether the model answers at once, after written steps, or after continuous thoughts.
        held_out: The target that is never seen with doubling. Tune on 24, and publish on 12.
        model: A pretrained model to start from. By default a new GPT-2.
        width: Of that GPT-2.
        depth: Its layers.
        puzzles: Training puzzles. No test puzzle is among them, but one with the same values may be.
        steps: Training steps.
        batch_size: Puzzles in a step.
        lr: The learning rate.
        samples: Test puzzles of each cell.
        dtype: With bfloat16, the model trains and answers in mixed precision.
    """

    metrics: ClassVar = {
        "accuracy": "Formulas that use each card once and equal the target, decoded greedily.",
        UNDERTRAINED: "Runs with an accuracy under 95% on seen cells.",
    }
    levels: ClassVar = ("Seen", "Both rules")

    method: Reasoning = "cot"
    held_out: int = 12
    model: str | None = None
    width: int = 96
    depth: int = 3
    puzzles: int = 30_000
    steps: int = 1500
    batch_size: int = 48
    lr: float = 3e-3
    samples: int = 256
    _: KW_ONLY
    dtype: Dtype = "float32"

    def inputs(self) -> dict[str, str]:
        require_positive("points24", **vars(self) | {"method": None, "model": None, "dtype": None})
        require(self.held_out in (12, 24), f"points24: held_out is 12 or 24, not {self.held_out}.")
        require(self.width % 4 == 0, f"points24: width must be a multiple of the 4 heads, not {self.width}.")
        require(self.samples <= 2048, "points24: above 2,048 samples, few puzzles would be left to train on.")
        return {"model": revision(self.model)} if self.model else {}

    def test_puzzles(self, seed: int, rule: tuple[bool, int]) -> list[Puzzle]:
        return deal(self.samples, [rule], derive_seed("test", seed, *rule))

    def measure(self, seed: int, folder: Path) -> Outcome:
        if self.model:
            lm = LanguageModel.load(self.model, dtype="float32")
        else:
            lm = LanguageModel.small(WORDS, self.width, self.depth, 64, seed)
        reasoner = Reasoner(lm)
        seen = [rule for rule in RULES if rule != (True, self.held_out)]
        tests = {rule: self.test_puzzles(seed, rule) for rule in RULES}
        dealt = deal(self.puzzles, seen, derive_seed("train", seed), without=set().union(*tests.values()))
        records = [puzzle.record() for puzzle in dealt]
        budget = (self.steps, self.lr, self.batch_size)
        bf16 = self.dtype == "bfloat16"
        with resumable(folder) as checkpoint:
            reasoner.train(records, self.method, *budget, seed, checkpoint=checkpoint, bf16=bf16)
            reasoner.save(folder / "model")
            with autocast(lm.device, bf16):
                outcome = self.evaluate(reasoner, tests)
        seen_accuracy = fmean(score["value"] for score in outcome.scores if score["level"] == 0)
        subject = f"{self.method} after {self.steps} steps"
        outcome.check_training(subject, seen_accuracy, len(seen) * self.samples)
        return outcome

    def evaluate(self, reasoner: Reasoner, tests: dict[tuple[bool, int], list[Puzzle]]) -> Outcome:
        outcome = Outcome()
        for rule, puzzles in tests.items():
            prompts = [puzzle.record()["prompt"] for puzzle in puzzles]
            answers = reasoner.answer(prompts, 96 if self.model else 40)
            right = [puzzle.solved_by(answer) for puzzle, (_, answer) in zip(puzzles, answers, strict=True)]
            cell = f"red={'double' if rule[0] else 'plain'},target={rule[1]}"
            level = int(rule == (True, self.held_out))
            outcome.scores.append(
                Score(cell=cell, level=level, metric="accuracy", value=fmean(right), n=len(right))
            )
            output = f" {MARK} ".join(answers[0]).strip()
            outcome.examples.append({"cell": cell, "prompt": prompts[0], "output": output, "right": right[0]})
        return outcome
