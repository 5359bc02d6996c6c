"""The study of steering: which way of joining behaviours works on untrained pairs and triples?"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from functools import cache, cached_property, partial
from itertools import chain, combinations, permutations
from pathlib import Path
from statistics import fmean
from typing import ClassVar, Literal, cast, get_args

import pandas as pd
from safetensors.torch import load_file, save

from vislab.errors import require, require_known, require_positive
from vislab.extras import import_extra
from vislab.faults import Fault
from vislab.io.digests import fingerprint
from vislab.io.json_files import write_json
from vislab.metrics.sample_checks import EVIDENCE
from vislab.metrics.scores import Score
from vislab.runtime import derive_seed
from vislab.studies.task import CachedStage, Outcome, Task
from vislab.text.lm.loading import Dtype, configuration, revision
from vislab.text.lm.models import Answer, LanguageModel
from vislab.text.lm.tuning import resumable
from vislab.text.steering.answer_cache import cached_answers, with_cached_logits
from vislab.text.steering.baselines import ActivationAddition, LMSteer, MergedLora, require_layer
from vislab.text.steering.behaviours import Behaviour, read_behaviours
from vislab.text.steering.distillation import Distillation, Lesson
from vislab.text.steering.quality import LEAST_DISTINCT, TopicJudge, distinct_bigrams, is_repetitive
from vislab.text.steering.questions import questions
from vislab.text.steering.steerer import AND, Method, Steerer, obeyed

Group = Sequence[Behaviour]
BaselineName = Literal["caa", "lm-steer", "lora-dare"]
BASELINES = get_args(BaselineName)
BASELINE_SETTINGS = {"strength": BASELINES, "layer": ["caa"], "rank": ["lora-dare"], "density": ["lora-dare"]}
CHANGE = "change.safetensors"  # in a baseline's stage
_loaded = cache(LanguageModel.load)
_topic_judge = cache(TopicJudge)


def _label(group: Group) -> str:
    return "+".join(behaviour.name for behaviour in group)


@dataclass
class Steering(Task):
    """A cell is a set of behaviours of different categories.

    Args:
        method: How behaviours are asked for: in words; by their tokens side by side, joined by the word
            "and", or joined by <and>; or by those last and words as well. Or a baseline: caa, lm-steer
            or lora-dare.
        model: An instruct model.
        system: Its system prompt. By default its own.
        behaviours: The names of those to use.
        unseen: Those of them that <and> never trains on.
        behaviour_file: A YAML file with more behaviours.
        prompts: Questions, as JSON Lines. By default 96 built-in ones, and with `extended` 144.
        samples: How many of them are kept for testing.
        screened: On how many of the others a pair or triple is tried first, and <and> learns a pair.
        least: A behaviour is used if the model obeys its instruction this often.
        least_together: A pair or triple is used if the model obeys its instructions this often.
        max_new_tokens: Of an answer.
        steps: Training steps of a behaviour's token, matrix or adapter.
        and_steps: Those of <and>.
        lr: The learning rate of both.
        batch_size: Answers in a step.
        temperature: Of the distillation.
        opening: Every other step trains on this many tokens of each answer. With null, none is cut.
        orthogonality: The weight of the loss that keeps <and> apart from the behaviours' tokens.
        dtype: Of the model. What is learned stays in float32.
        reserved: How many questions are left out from the start. A search so avoids a study's test prompts.
        every_order: Whether each test prompt is asked in every order of a cell's behaviours, or in one.
        topic_encoder: A sentence encoder that knows the answers' languages, for `on_topic_accuracy`.
        strength: The factor of a baseline's change for each behaviour.
        layer: How many blocks come before the vector of caa. By default half of them.
        rank: Of an adapter of lora-dare.
        density: The share of each adapter's update that lora-dare keeps when it merges.
    """

    metrics: ClassVar = {
        "accuracy": "Answers that meet every constraint, on new prompts, over the orders that were asked.",
        "unrepetitive_accuracy": f"Right answers with {LEAST_DISTINCT:.0%} or more distinct word bigrams.",
        "on_topic_accuracy": "Those of them that a sentence encoder finds nearest to their own question.",
        "distinct_bigrams": "The share of an answer's word bigrams that are no repeats.",
        "cut_off": "Answers that had not ended at `max_new_tokens`. They fail on words and on sentences.",
        "order_variance": "The largest gap between two orders of a cell's behaviours.",
        "teacher_accuracy": "The same model, told in words.",
        "untold_accuracy": "The floor: the same model, told nothing.",
    }
    judged: ClassVar = ("accuracy", "unrepetitive_accuracy")
    levels: ClassVar = ("Single", "Seen pairs", "Unseen pairs", "Triples")

    method: Literal[Method, BaselineName] = "and"
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    system: str | None = None
    behaviours: list[str] = field(default_factory=lambda: ["spanish", "french", "one-sentence", "brief"])
    unseen: list[str] = field(default_factory=lambda: ["french"])
    behaviour_file: str | None = None
    prompts: str | None = None
    samples: int = 32
    screened: int = 16
    least: float = 0.5
    least_together: float = 0.1
    max_new_tokens: int = 48
    steps: int = 80
    and_steps: int = 60
    lr: float = 0.03
    batch_size: int = 4
    temperature: float = 1.0
    opening: int | None = 4
    orthogonality: float = 0.5
    _: KW_ONLY
    dtype: Dtype = "float32"
    reserved: int = 0
    every_order: bool = True
    topic_encoder: str | None = None
    strength: float = 1.0
    layer: int | None = None
    rank: int = 8
    density: float = 0.5

    def inputs(self) -> dict[str, str]:
        counted = ("samples", "screened", "max_new_tokens", "and_steps", "strength", "rank")
        require_positive("steering", **{name: getattr(self, name) for name in counted})
        require(
            self.behaviours and self.orthogonality >= 0,
            "steering needs behaviours, and orthogonality from 0.",
        )
        for name, methods in BASELINE_SETTINGS.items():
            acts = self.method in methods or getattr(self, name) == getattr(Steering, name)
            require(acts, f"steering: {name} is for {', '.join(methods)}, and not for {self.method}.")
        require(0 < self.density < 1, f"steering: density must lie between 0 and 1, not at {self.density}.")
        require(self.reserved >= 0, f"steering: reserved must not be negative, but is {self.reserved}.")
        if self.layer is not None:
            require_layer(self.layer, configuration(self.model))
        if self.method == "lora-dare":
            import_extra("peft", "text")
        self.distillation(self.steps)
        require_known("behaviour in unseen", self.unseen, self.behaviours)
        for behaviour in self.chosen:
            behaviour.obeyed("A trial.")
        require(
            len(self.questions) > self.samples, f"steering needs more prompts than samples, {self.samples}."
        )
        defined = fingerprint(list(map(asdict, self.chosen)))
        encoder = {"topic_encoder": revision(self.topic_encoder)} if self.topic_encoder else {}
        return encoder | {
            "model": revision(self.model),
            "prompts": fingerprint(self.questions),
            "behaviour_file": defined,
        }

    @cached_property
    def chosen(self) -> list[Behaviour]:
        return read_behaviours(self.behaviours, self.behaviour_file)

    @cached_property
    def questions(self) -> list[str]:
        return questions(self.prompts)[self.reserved :]

    def distillation(self, steps: int) -> Distillation:
        return Distillation(steps, self.lr, self.batch_size, self.temperature, self.opening)

    def groups(self, size: int) -> list[Group]:
        """The sets of `size` behaviours whose categories all differ."""
        groups = combinations(self.chosen, size)
        return [group for group in groups if len({behaviour.category for behaviour in group}) == size]

    def level(self, group: Group) -> int:
        unseen = any(behaviour.name in self.unseen for behaviour in group)
        return {1: 0, 2: 1 + unseen, 3: 3}[len(group)]

    def steerer(self, *stages: CachedStage) -> Steerer:
        steerer = Steerer(_loaded(self.model, dtype=self.dtype), self.system)
        for stage in stages:
            steerer.load(stage.folder())
        return steerer

    def answers(
        self,
        steerer: Steerer,
        questions: list[str],
        orders: Sequence[Group],
        method: Method = "instructions",
        changed_by: object = None,
        share_prefix: bool = True,
    ) -> list[Answer]:
        """The orders take equal shares of the questions. `changed_by` identifies a baseline's changes."""
        prompts = []
        for row, question in enumerate(questions):
            order = orders[row * len(orders) // len(questions)]
            prompts.append(steerer.prompt(question, order, method, wording=row))
        identity = [self.shaping("model", "dtype"), changed_by]
        return cached_answers(identity, steerer, prompts, self.max_new_tokens, share_prefix)

    def lessons(self, group: Group) -> list[Lesson]:
        prompts = self.questions[self.samples :][: self.screened if len(group) > 1 else None]
        answers = self.answers(self.steerer(), prompts, [group])
        return [Lesson(prompts[row], group, row, answer) for row, answer in enumerate(answers)]

    def lessons_with_logits(self, *groups: Group) -> list[Lesson]:
        lessons = [lesson for group in groups for lesson in self.lessons(group)]
        return with_cached_logits(self.shaping("model", "dtype"), self.steerer(), lessons)

    def unsupported(self, group: Group) -> str | None:
        """Why the model cannot be expected to do this. The test prompts play no part."""
        for part in [*([behaviour] for behaviour in group), group]:
            rate = fmean(obeyed(part, [lesson.answer for lesson in self.lessons(part)]))
            if rate < (self.least if len(part) == 1 else self.least_together):
                return f"told in words, the model obeys {_label(part)} in only {rate:.0%} of its answers"
        return None

    def behaviour_stage(self, seed: int, behaviour: Behaviour) -> CachedStage:
        """It learns the behaviour's token, or a baseline's change."""
        names = ("model", "dtype", "system", "prompts", "samples", "least", "max_new_tokens")
        lessons = [asdict(behaviour), self.shaping(*names)]
        training = [seed, asdict(self.distillation(self.steps))]
        if self.method not in BASELINES:
            return CachedStage(
                f"<{behaviour.name}>", [lessons, training], partial(self.learn_token, seed, behaviour)
            )
        learning = (
            {"layer": self.layer} if self.method == "caa" else {"training": training, "rank": self.rank}
        )
        identity = [lessons, learning]
        return CachedStage(
            f"{self.method} for {behaviour.name}", identity, partial(self.learn_change, seed, behaviour)
        )

    def stages(self, seed: int) -> list[CachedStage]:
        if self.method == "instructions":
            return []
        singles = [self.behaviour_stage(seed, behaviour) for behaviour in self.chosen]
        if self.method not in ("and", "hybrid"):
            return singles
        names = ("unseen", "screened", "least_together", "and_steps", "orthogonality")
        identity = [[stage.key for stage in singles], self.shaping(*names)]
        return [*singles, CachedStage(f"<{AND}>", identity, partial(self.learn_and, seed, singles), singles)]

    def learn_token(self, seed: int, behaviour: Behaviour, folder: Path) -> None:
        if self.unsupported([behaviour]):
            return
        steerer = self.steerer()
        lessons = self.lessons_with_logits([behaviour])
        with resumable(folder) as checkpoint:
            steerer.learn_behaviour(lessons, self.distillation(self.steps), seed, checkpoint=checkpoint)
            steerer.save(folder)

    def learn_and(self, seed: int, tokens: list[CachedStage], folder: Path) -> None:
        pairs = [pair for pair in self.groups(2) if self.level(pair) == 1 and not self.unsupported(pair)]
        if not pairs:
            return
        steerer = self.steerer(*tokens)
        lessons = self.lessons_with_logits(*(order for pair in pairs for order in permutations(pair)))
        recipe = self.distillation(self.and_steps)
        with resumable(folder) as checkpoint:
            steerer.learn_and(lessons, recipe, seed, self.orthogonality, checkpoint=checkpoint)
            steerer.save(folder, AND)

    def baseline(self, seed: int) -> ActivationAddition | LMSteer | MergedLora:
        if self.method == "caa":
            return ActivationAddition(self.steerer(), self.strength, self.layer)
        if self.method == "lm-steer":
            return LMSteer(self.steerer(), self.strength)
        return MergedLora(self.steerer(), self.strength, self.rank, self.density, derive_seed("dare", seed))

    def learn_change(self, seed: int, behaviour: Behaviour, folder: Path) -> None:
        if self.unsupported([behaviour]):
            return
        baseline = self.baseline(seed)
        with resumable(folder) as checkpoint:
            if isinstance(baseline, ActivationAddition):
                uninstructed = [lesson.answer for lesson in self.lessons([])]
                change = baseline.learn(self.lessons([behaviour]), uninstructed)
            else:
                lessons = self.lessons_with_logits([behaviour])
                change = baseline.learn(lessons, self.distillation(self.steps), seed, checkpoint)
            (folder / CHANGE).write_bytes(save(change))

    def baseline_answers(self, seed: int, group: Group) -> list[Answer]:
        baseline = self.baseline(seed)
        stages = [self.behaviour_stage(seed, behaviour) for behaviour in group]
        changes = [load_file(stage.folder() / CHANGE, str(baseline.plain.lm.device)) for stage in stages]
        changed_by = [[stage.key for stage in stages], self.strength, self.density]
        steered = baseline.steered(changes)
        prompts = self.questions[: self.samples]
        return self.answers(
            steered, prompts, [[]], changed_by=changed_by, share_prefix=baseline.shares_prefix
        )

    def test_answers(self, steerer: Steerer, group: Group, method: Method) -> list[list[Answer]]:
        """A list for each order, or one list in which the orders share the prompts."""
        prompts = self.questions[: self.samples]
        orders = list(permutations(group))
        if self.every_order:
            return [self.answers(steerer, prompts, [order], method) for order in orders]
        return [self.answers(steerer, prompts, orders, method)]

    def marked(self, group: Group, answers: list[Answer]) -> pd.DataFrame:
        """For each test prompt: the answer, and its value under each metric."""
        prompts, texts = self.questions[: self.samples], [answer.text for answer in answers]
        table = pd.DataFrame({"prompt": prompts, "output": texts, "accuracy": obeyed(group, answers)})
        table["unrepetitive_accuracy"] = table.accuracy & ~table.output.map(is_repetitive)
        if self.topic_encoder:
            on_topic = pd.Series(_topic_judge(self.topic_encoder).on_topic(prompts, texts))
            table["on_topic_accuracy"] = table.unrepetitive_accuracy & on_topic
        table["distinct_bigrams"] = table.output.map(distinct_bigrams)
        table["cut_off"] = [not answer.finished for answer in answers]
        return table

    def rates(self, group: Group, by_order: list[pd.DataFrame]) -> dict[str, float]:
        """Every metric of a cell, from the arm's marked answers."""
        instructed = chain.from_iterable(self.test_answers(self.steerer(), group, "instructions"))
        (uninstructed,) = self.test_answers(self.steerer(), [], "instructions")
        rates = {
            **pd.concat(by_order).mean(numeric_only=True).to_dict(),
            "teacher_accuracy": fmean(obeyed(group, list(instructed))),
            "untold_accuracy": fmean(obeyed(group, uninstructed)),
        }
        if len(by_order) > 1:
            accuracies = [float(answers.accuracy.mean()) for answers in by_order]
            rates["order_variance"] = max(accuracies) - min(accuracies)
        return rates

    def measure(self, seed: int, folder: Path) -> Outcome:
        is_baseline = self.method in BASELINES
        steerer = self.steerer() if is_baseline else self.steerer(*self.stages(seed))
        steerer.save(folder / "tokens")
        outcome = Outcome()
        all_marked = []
        for group in [*self.groups(1), *self.groups(2), *self.groups(3)]:
            cell = f"behaviours={_label(group)}"
            reason = self.unsupported(group)
            if len(group) > 1 and self.method in ("and", "hybrid") and AND not in steerer.tokens:
                reason = reason or f"<{AND}> had no seen pair to learn from"
            if reason:
                outcome.warnings.append(f"Not run, {_label(group)}: {reason}.")
                continue
            if is_baseline:  # a sum has no order
                by_order = [self.baseline_answers(seed, group)]
            else:
                by_order = self.test_answers(steerer, group, cast(Method, self.method))
            marked = [self.marked(group, answers).assign(cell=cell) for answers in by_order]
            all_marked += marked
            outcome.scores += [
                Score(cell=cell, level=self.level(group), metric=metric, value=value, n=self.samples)
                for metric, value in self.rates(group, marked).items()
            ]
            repeats = any(2 * answers.output.nunique() <= len(answers) >= EVIDENCE for answers in marked)
            if repeats and Fault.REPEATS not in outcome.faults:
                outcome.faults.append(Fault.REPEATS)
            first = marked[0].iloc[0]
            outcome.examples.append(
                {"cell": cell, "prompt": first.prompt, "output": first.output, "right": bool(first.accuracy)}
            )
        require(outcome.scores, f"{self.model} obeys none of these behaviours. {' '.join(outcome.warnings)}")
        write_json(folder / "answers.json", pd.concat(all_marked).to_dict("records"))
        return outcome
