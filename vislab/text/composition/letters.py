"""The letter-replacement task of Kumar, Bucarelli and Natale (arXiv 2605.28304)."""

import random
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from string import ascii_uppercase
from typing import ClassVar, Literal

import torch
from torch.nn import functional as F

from vislab.errors import require, require_known, require_positive
from vislab.io.json_files import read_json, write_json
from vislab.metrics.scores import Score
from vislab.runtime import derive_seed
from vislab.studies.statistics import UNDERTRAINED
from vislab.studies.task import CachedStage, Outcome, Task
from vislab.text.composition.composed import Composed, task_arithmetic
from vislab.text.lm.loading import Dtype, revision
from vislab.text.lm.models import Ids, LanguageModel
from vislab.text.lm.tuning import optimise, random_rows, resumable

SYMBOLS, BLANK = ascii_uppercase + "_", "."


def replaced(text: str, rules: Sequence[str]) -> str:
    """Apply all replacements at once. If two replace the same letter, the first wins."""
    pairs = [pair.split(">") for rule in rules for pair in rule.split(",")]
    return text.translate(str.maketrans(dict(reversed(pairs))))


@dataclass
class Letters(Task):
    """A base copies a string. Each expert is that base, fine-tuned to replace some letters as it copies.

    Args:
        rules: Each expert's replacements, such as `A>K` or `A>K,C>D`. The right answer makes all of them.
        experts: The rules whose experts take part. By default all.
        method: Whether the rule adds up logits or weights.
        model: A pretrained model to start from. By default a GPT-2 of two layers and width 64.
        length: Of the training strings.
        lengths: Of the test strings, each of which holds every letter that is to be replaced.
        columns: A string stands anywhere in a field of this width, so that every position is trained.
        strings: Training strings.
        base_steps: Training steps of the base.
        expert_steps: Training steps of an expert.
        batch_size: Strings in a step.
        lr: The base's learning rate.
        expert_lr: An expert's.
        samples: Test strings of each length.
        dtype: With bfloat16, models train in mixed precision and are tested in bfloat16.
        preamble: Text before each string, for a pretrained model that has no start token. Its first token is
            an attention sink, and a letter there is copied badly.
    """

    metrics: ClassVar = {
        "accuracy": "Strings with all replacements and no other change, decoded greedily.",
        "own_accuracy": "Strings on which every model of the arm, alone, does its own job.",
        UNDERTRAINED: "Runs in which a model, alone, is right on under 95% at the training length.",
    }
    levels: ClassVar = ("Training length", "Other lengths")

    rules: list[str] = field(default_factory=lambda: ["A>K", "M>B"])
    experts: list[str] | None = None
    method: Literal["logits", "weights"] = "logits"
    model: str | None = None
    length: int = 16
    lengths: list[int] = field(default_factory=lambda: [16, 20, 24])
    columns: int = 24
    strings: int = 2000
    base_steps: int = 700
    expert_steps: int = 150
    batch_size: int = 16
    lr: float = 5e-3
    expert_lr: float = 2e-3
    samples: int = 128
    _: KW_ONLY
    dtype: Dtype = "float32"
    preamble: str = ""

    def inputs(self) -> dict[str, str]:
        counted = ("strings", "base_steps", "expert_steps", "batch_size", "lr", "expert_lr", "samples")
        require_positive("letters", **{name: getattr(self, name) for name in counted})
        for rule in self.rules:
            require(
                re.fullmatch(r"[A-Z]>[A-Z](,[A-Z]>[A-Z])*", rule), f"Write the rule {rule!r} like A>K,C>D."
            )
        require_known("rule in experts", self.chosen, self.rules)
        require(self.model or not self.preamble, "letters: a preamble needs a pretrained model to read it.")
        least = max(len(self.sources(self.rules)), 1)
        fit = self.lengths and all(least <= length <= self.columns for length in (self.length, *self.lengths))
        require(fit, f"letters: each length must be {least} to the number of columns, {self.columns}.")
        return {"model": revision(self.model)} if self.model else {}

    @property
    def chosen(self) -> list[str]:
        return self.rules if self.experts is None else self.experts

    @staticmethod
    def sources(rules: Sequence[str]) -> list[str]:
        return sorted({pair[0] for rule in rules for pair in rule.split(",")})

    def draw(self, count: int, length: int, needed: list[str], seed: int) -> list[str]:
        """Random strings that hold the `needed` letters, each padded to `columns` at a random offset."""
        rng = random.Random(seed)
        fields = []
        for _ in range(count):
            letters = rng.sample(needed + rng.choices(SYMBOLS, k=length - len(needed)), length)
            offset = rng.randint(0, self.columns - length)
            fields.append((BLANK * offset + "".join(letters)).ljust(self.columns, BLANK))
        return fields

    def stage(self, seed: int, rule: str | None = None) -> CachedStage:
        names = ["model", "length", "columns", "strings", "base_steps", "batch_size", "lr", "dtype"]
        identity = self.shaping(*names, "preamble", *(["expert_steps", "expert_lr"] if rule else []))
        name, needs = (f"expert {rule}", [self.stage(seed)]) if rule else ("base", [])
        return CachedStage(name, [seed, identity], partial(self.train, seed, rule), needs)

    def stages(self, seed: int) -> list[CachedStage]:
        return [self.stage(seed, rule) for rule in [None, *self.chosen]]

    def train(self, seed: int, rule: str | None, folder: Path) -> None:
        start = self.stage(seed).folder() if rule else self.model
        if start:
            lm = LanguageModel.load(start, dtype="float32")
        else:
            lm = LanguageModel.small([*SYMBOLS, BLANK, "="], 64, 2, 2 * self.columns + 2, seed)
        rules = [rule] if rule else []
        strings_seed = derive_seed("strings", seed, str(rule))
        fields = self.draw(self.strings, self.length, self.sources(rules), strings_seed)
        prompts, answers = self.encoded(lm, fields, rules)

        def loss(step: int) -> torch.Tensor:
            rows = random_rows(self.batch_size, len(fields))
            logits = lm.answer_logits([prompts[row] for row in rows], [answers[row] for row in rows])
            targets = [token for row in rows for token in answers[row]]
            return F.cross_entropy(logits, torch.tensor(targets, device=lm.device))

        steps, lr = (self.expert_steps, self.expert_lr) if rule else (self.base_steps, self.lr)
        weights = lm.model.parameters()
        bf16 = self.dtype == "bfloat16"
        with resumable(folder) as checkpoint:
            optimise(weights, loss, steps, lr, seed, "Training", checkpoint=checkpoint, bf16=bf16)
            lm.save(folder)

    def measure(self, seed: int, folder: Path) -> Outcome:
        folders = [stage.folder() for stage in self.stages(seed)]
        base, *experts = (LanguageModel.load(trained, dtype=self.dtype) for trained in folders)
        if self.method == "logits":
            composed = Composed(base, experts).with_tokenizer()
        else:
            composed = task_arithmetic(base, experts)
        outcome = Outcome()
        for length in dict.fromkeys(self.lengths):
            fields = self.test_fields(seed, length)
            outputs = self.outputs(composed, fields)
            right = _correct(fields, outputs, self.rules)
            right_by_model = self.own_jobs(seed, fields).values()
            all_right = [all(verdicts) for verdicts in zip(*right_by_model, strict=True)]
            cell = f"length={length}"
            level = int(length != self.length)
            for metric, hits in (("accuracy", right), ("own_accuracy", all_right)):
                rate = sum(hits) / len(hits)
                outcome.scores.append(Score(cell=cell, level=level, metric=metric, value=rate, n=len(hits)))
            outcome.examples.append(
                {"cell": cell, "prompt": fields[0], "output": outputs[0], "right": right[0]}
            )
        at_training_length = self.own_jobs(seed, self.test_fields(seed, self.length))
        rate, weakest = min((fmean(hits), name) for name, hits in at_training_length.items())
        outcome.check_training(f"{weakest} of seed {seed}", rate, self.samples)
        return outcome

    def test_fields(self, seed: int, length: int) -> list[str]:
        return self.draw(self.samples, length, self.sources(self.rules), derive_seed("test", seed, length))

    def own_jobs(self, seed: int, fields: list[str]) -> dict[str, list[bool]]:
        """For the base and each expert, the strings on which it does its own job. Arms share this work."""

        def build(rule: str | None, folder: Path) -> None:
            lm = LanguageModel.load(self.stage(seed, rule).folder(), dtype=self.dtype)
            right = _correct(fields, self.outputs(lm, fields), [rule] if rule else [])
            write_json(folder / "right.json", right)

        right_by_model = {}
        for rule in [None, *self.chosen]:
            stage = CachedStage("own job", [self.stage(seed, rule).key, fields], partial(build, rule))
            right_by_model[rule or "the base"] = read_json(stage.folder() / "right.json")
        return right_by_model

    def prompt(self, text: str) -> str:
        return self.preamble + _spaced(text + "=")

    def encoded(self, lm: LanguageModel, fields: list[str], rules: list[str]) -> tuple[list[Ids], list[Ids]]:
        """The prompts, and their right answers with the end token."""
        pairs = [lm.encode_parts([self.prompt(text), _spaced(replaced(text, rules))]) for text in fields]
        return [prompt for prompt, _ in pairs], [[*answer, lm.end] for _, answer in pairs]

    def outputs(self, lm: LanguageModel, fields: list[str]) -> list[str]:
        texts = lm.complete(list(map(self.prompt, fields)), self.columns + 1, batch_size=128)
        return ["".join(text.split()) for text in texts]


def _correct(fields: list[str], outputs: list[str], rules: Sequence[str]) -> list[bool]:
    return [output == replaced(text, rules) for text, output in zip(fields, outputs, strict=True)]


def _spaced(text: str) -> str:
    """With a space before each symbol, so that each is a token."""
    return " " + " ".join(text)
