"""Answering directly, after written steps, or after continuous thoughts (COCONUT, arXiv 2412.06769)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.errors import require_positive
from vislab.storage import read_json, write_json
from vislab.text.models import Ids, LanguageModel
from vislab.text.passes import run
from vislab.text.tuning import optimise, some

Reasoning = Literal["direct", "cot", "coconut"]
MARK = "###"  # before the answer
SETTINGS, REASONER_FORMAT = "reasoner.json", 1


@dataclass
class Reasoner:
    lm: LanguageModel
    thoughts: int = 0
    """How many come between a prompt and what is written."""

    def think(self, ids: Tensor, mask: Tensor) -> tuple[list[Tensor], Tensor, Any]:
        """The embedded prompts and then each thought, their mask, and a cache of all but the last of them.

        A thought is the last hidden state, fed back as the next input. Gradients flow through it.
        """
        inputs, cache = [self.lm.model.get_input_embeddings()(ids)], None
        for _ in range(self.thoughts):
            output = run(self.lm.model, inputs[-1], mask, 1, cache, output_hidden_states=True)
            inputs.append(output.hidden[-1][:, -1:])
            mask, cache = F.pad(mask, (0, 1), value=1), output.kept
        return inputs, mask, cache

    def loss(self, prompts: Sequence[Ids], targets: Sequence[Ids]) -> Tensor:
        inputs, mask, cache = self.think(*self.lm.padded(prompts))
        ids, scored = self.lm.padded(targets, "right")
        vectors = torch.cat([inputs[-1], self.lm.model.get_input_embeddings()(ids[:, :-1])], dim=1)
        logits = run(
            self.lm.model, vectors, torch.cat([mask, scored[:, :-1]], dim=1), ids.shape[1], cache
        ).logits
        return F.cross_entropy(logits.flatten(0, 1).float(), ids.where(scored.bool(), -100).flatten())

    def train(
        self,
        records: Sequence[Mapping[str, Any]],
        method: Reasoning,
        steps: int,
        lr: float,
        batch_size: int,
        seed: int,
    ) -> None:
        """COCONUT's stage k has a thought for each of the first k steps. The last stage lasts double."""
        require_positive("reasoning", batch_size=batch_size)
        lm = self.lm
        prompts = [lm.encode(of["prompt"], start=True) for of in records]
        written = [
            [lm.encode(f" {step}") for step in (() if method == "direct" else of["steps"])] for of in records
        ]
        answers = [[*lm.encode(f" {MARK} {of['answer']}"), lm.end] for of in records]
        stages = max(map(len, written)) if method == "coconut" else 0
        parts = zip(prompts, written, answers, strict=True)
        lm.require_fit([len(a) + sum(map(len, b)) + max(stages - len(b), 0) + len(c) for a, b, c in parts])

        def loss(step: int) -> Tensor:
            self.thoughts, rows = min(stages, step * (stages + 2) // steps), some(batch_size, len(records))
            targets = [[i for of in written[at][self.thoughts :] for i in of] + answers[at] for at in rows]
            return self.loss([prompts[at] for at in rows], targets)

        optimise(lm.model.parameters(), loss, steps, lr, seed, "Training")
        self.thoughts = stages

    def answer(self, prompts: Sequence[str], max_new_tokens: int = 64) -> list[tuple[str, str]]:
        """For each prompt, the steps that were written, and the answer."""

        def embed(ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
            inputs, mask, _ = self.think(ids, mask)
            return torch.cat(inputs, dim=1), mask

        rows = [self.lm.encode(prompt, start=True) for prompt in prompts]
        self.lm.require_fit(list(map(len, rows)), self.thoughts + max_new_tokens)
        parts = (of.text.partition(MARK) for of in self.lm.decode(rows, max_new_tokens, embed=embed))
        return [(steps.strip(), answer.strip()) for steps, _, answer in parts]

    def save(self, folder: Path) -> None:
        self.lm.save(folder)
        write_json(folder / SETTINGS, {"format_version": REASONER_FORMAT, "thoughts": self.thoughts})

    @classmethod
    def load(cls, folder: Path) -> "Reasoner":
        thoughts = read_json(folder / SETTINGS, REASONER_FORMAT)["thoughts"]
        return cls(LanguageModel.load(folder), thoughts)
