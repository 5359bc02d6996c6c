"""Steering tokens (arXiv 2601.05062): input embeddings that stand for instructions, in a frozen model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional as F

from vislab.errors import VislabError, require, require_known
from vislab.io.files import PathLike, atomic
from vislab.io.json_files import check_format
from vislab.text.lm.models import Answer, Ids, LanguageModel
from vislab.text.lm.passes import require_attention
from vislab.text.lm.tuning import optimise
from vislab.text.steering.behaviours import Behaviour
from vislab.text.steering.distillation import Distillation, Lesson

Method = Literal["instructions", "concatenation", "word", "and", "hybrid"]
AND, TOKEN_FORMAT = "and", 1


@dataclass
class Steerer:
    """A model with its tokens, by the name of their behaviour. `system` replaces its system prompt."""

    lm: LanguageModel
    system: str | None = None
    tokens: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_attention(self.lm.model, self.lm.name)

    def prompt(self, question: str, behaviours: Sequence[Behaviour], method: Method, wording: int = 0) -> Ids:
        """The prompt's ids. The id -1 - i stands for the i-th of the steering `tokens`."""
        require_known("method", [method], get_args(Method))
        before, after = self.lm.frame(self.system)
        instructions = ""
        if method in ("instructions", "hybrid"):
            for behaviour in behaviours:
                instructions += f" {behaviour.instructions[wording % len(behaviour.instructions)]}"
        asked = before + question
        if method == "instructions":
            return self.lm.encode(asked + instructions + after)
        steering: Ids = []
        for behaviour in behaviours:
            if steering and method != "concatenation":
                steering += self.lm.encode_after(asked, " and") if method == "word" else [self._id(AND)]
            steering.append(self._id(behaviour.name))
        return [*self.lm.encode(asked), *steering, *self.lm.encode_after(asked, instructions + after)]

    def _id(self, name: str) -> int:
        require(name in self.tokens, f"There is no token for {name!r}. Train it with `vislab text learn`.")
        return -1 - list(self.tokens).index(name)

    def embed(self, ids: Tensor) -> Tensor:
        words = self.lm.model.get_input_embeddings()(ids.clamp_min(0))
        if not self.tokens:
            return words
        table = torch.stack(list(self.tokens.values()))
        steering = table[(-1 - ids).clamp_min(0)].to(words.dtype)
        return steering.where(ids[..., None] < 0, words)

    def answer(
        self,
        questions: Sequence[str],
        behaviours: Sequence[Behaviour],
        method: Method = "and",
        max_new_tokens: int = 64,
    ) -> list[Answer]:
        """Decode greedily. The questions cycle through the wordings of the instructions."""
        prompts = [self.prompt(question, behaviours, method, row) for row, question in enumerate(questions)]
        return self.decode(prompts, max_new_tokens)

    def decode(self, prompts: Sequence[Ids], max_new_tokens: int) -> list[Answer]:
        return self.lm.decode(prompts, max_new_tokens, embed=lambda ids, mask: (self.embed(ids), mask))

    def lessons(
        self, questions: Sequence[str], behaviours: Sequence[Behaviour], max_new_tokens: int = 64
    ) -> list[Lesson]:
        answers = self.answer(questions, behaviours, "instructions", max_new_tokens)
        return [Lesson(questions[row], behaviours, row, answer) for row, answer in enumerate(answers)]

    def teacher_prompt(self, lesson: Lesson) -> Ids:
        return self.prompt(lesson.question, lesson.behaviours, "instructions", lesson.wording)

    @torch.no_grad()
    def teacher_logits(self, lesson: Lesson) -> Tensor:
        """(answer tokens, vocabulary), in float16, which halves the size of their caches."""
        return self.lm.answer_logits([self.teacher_prompt(lesson)], [lesson.answer.ids]).half()

    @torch.no_grad()
    def learn_behaviour(
        self,
        lessons: Sequence[Lesson],
        how: Distillation | None = None,
        seed: int = 0,
        *,
        checkpoint: Path | None = None,
    ) -> None:
        """Stage 1. The token starts at the mean embedding of its instruction."""
        (behaviour,) = lessons[0].behaviours
        ids = torch.tensor(self.lm.encode(" " + behaviour.instructions[0]), device=self.lm.device)
        start = self.embed(ids).float().mean(0)
        self._distil(behaviour.name, start, lessons, how or Distillation(), seed, 0, checkpoint)

    @torch.no_grad()
    def learn_and(
        self,
        lessons: Sequence[Lesson],
        how: Distillation | None = None,
        seed: int = 0,
        orthogonality: float = 0.5,
        *,
        checkpoint: Path | None = None,
    ) -> None:
        """Stage 2, on lessons of two behaviours, plus `orthogonality` * sum(cos^2) to their tokens."""
        require(orthogonality >= 0, f"orthogonality must not be negative, but is {orthogonality}.")
        start = torch.zeros_like(self.lm.model.get_input_embeddings().weight[0], dtype=torch.float32)
        self._distil(AND, start, lessons, how or Distillation(), seed, orthogonality, checkpoint)

    def _distil(
        self,
        name: str,
        start: Tensor,
        lessons: Sequence[Lesson],
        recipe: Distillation,
        seed: int,
        orthogonality: float,
        checkpoint: Path | None,
    ) -> None:
        token = self.tokens[name] = start.clone().requires_grad_()
        prompts = [self.prompt(lesson.question, lesson.behaviours, "and") for lesson in lessons]
        student = partial(self.lm.answer_logits, embed=self.embed)
        divergence = recipe.loss(lessons, self.teacher_logits, prompts, student)
        names = dict.fromkeys(behaviour.name for lesson in lessons for behaviour in lesson.behaviours)
        behaviour_tokens = torch.stack([self.tokens[key] for key in names])

        def overlap() -> Tensor:
            return F.cosine_similarity(token[None], behaviour_tokens).square().sum()

        def loss(step: int) -> Tensor:
            return divergence(step) + orthogonality * overlap()

        optimise([token], loss, recipe.steps, recipe.lr, seed, f"Learning <{name}>", checkpoint=checkpoint)
        self.tokens[name] = token.detach()

    def save(self, folder: PathLike, *names: str) -> None:
        """A file `<name>.safetensors` for each of these tokens, or for all."""
        metadata = {
            "format_version": str(TOKEN_FORMAT),
            "model": self.lm.name,
            "weights": self.lm.fingerprint,
        }
        for name in names or self.tokens:
            with atomic(Path(folder).expanduser() / f"{name}.safetensors") as scratch:
                scratch.write_bytes(save({"embedding": self.tokens[name].cpu()}, metadata))

    def load(self, folder: PathLike) -> "Steerer":
        """Add every token in the folder."""
        for path in sorted(Path(folder).expanduser().glob("[!.]*.safetensors")):
            try:
                with safe_open(path, "pt") as file:
                    metadata: Mapping[str, Any] = file.metadata() or {}
                    token = file.get_tensor("embedding")
                    version = int(metadata["format_version"])
            except (SafetensorError, KeyError, ValueError):
                raise VislabError(f"{path} is damaged, or no steering token.") from None
            check_format(path, {"format_version": version}, TOKEN_FORMAT)
            require(
                metadata.get("weights") == self.lm.fingerprint,
                f"{path} was made for {metadata.get('model')}, and {self.lm.name} has other weights. "
                "A token works only in its own model. If this is it, try the other --dtype.",
            )
            shape = self.lm.model.get_input_embeddings().weight.shape[1:]
            require(token.shape == shape and token.isfinite().all(), f"{path} is damaged.")
            self.tokens[path.stem] = token.to(self.lm.device, torch.float32)
        return self


def obeyed(behaviours: Sequence[Behaviour], answers: Sequence[Answer]) -> list[bool]:
    """For each answer, whether it obeys all the behaviours."""
    return [
        all(behaviour.obeyed(answer.text, answer.finished) for behaviour in behaviours) for answer in answers
    ]
