"""Answering directly, after written steps, or after continuous thoughts (COCONUT, arXiv 2412.06769)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.errors import require_positive
from vislab.io.json_files import read_json, write_json
from vislab.text.lm.models import Ids, LanguageModel
from vislab.text.lm.passes import require_attention, run
from vislab.text.lm.tuning import optimise, random_rows

Reasoning = Literal["direct", "cot", "coconut"]
MARK = "###"  # before the answer
SETTINGS, REASONER_FORMAT = "reasoner.json", 1


@dataclass
class Reasoner:
    """A language model that answers at once, after written steps, or after continuous thoughts (COCONUT)."""

    lm: LanguageModel
    thoughts: int = 0
    """The number of continuous thoughts between a prompt and the generated text."""

    def __post_init__(self) -> None:
        require_attention(self.lm.model, self.lm.name)

    def think(self, ids: Tensor, mask: Tensor) -> tuple[list[Tensor], Tensor, Any]:
        """The embedded prompts and then each thought, their mask, and the KV cache of all but the last.

        A thought is the last hidden state, fed back as the next input. Gradients flow through it.
        """
        inputs = [self.lm.model.get_input_embeddings()(ids)]
        cache = None
        for _ in range(self.thoughts):
            output = run(self.lm.model, inputs[-1], mask, keep=1, cache=cache, output_hidden_states=True)
            inputs.append(output.hidden_states[-1][:, -1:])
            mask = F.pad(mask, (0, 1), value=1)
            cache = output.cache
        return inputs, mask, cache

    def loss(self, prompts: Sequence[Ids], targets: Sequence[Ids]) -> Tensor:
        inputs, mask, cache = self.think(*self.lm.padded(prompts))
        ids, target_mask = self.lm.padded(targets, "right")
        embeddings = torch.cat([inputs[-1], self.lm.model.get_input_embeddings()(ids[:, :-1])], dim=1)
        mask = torch.cat([mask, target_mask[:, :-1]], dim=1)
        logits = run(self.lm.model, embeddings, mask, keep=ids.shape[1], cache=cache).logits
        labels = ids.where(target_mask.bool(), -100)  # the loss ignores padding
        return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())

    def train(
        self,
        records: Sequence[Mapping[str, Any]],
        method: Reasoning,
        steps: int,
        lr: float,
        batch_size: int,
        seed: int,
        *,
        checkpoint: Path | None = None,
        bf16: bool = False,
    ) -> None:
        """COCONUT's stage k replaces the first k written steps by thoughts. The last lasts twice as long."""
        require_positive("reasoning", batch_size=batch_size)
        lm = self.lm
        prompts, chain_ids, answers = [], [], []
        for record in records:
            written = [] if method == "direct" else [f" {step}" for step in record["steps"]]
            prompt, *chain, answer = lm.encode_parts(
                [record["prompt"], *written, f" {MARK} {record['answer']}"]
            )
            prompts.append(prompt)
            chain_ids.append(chain)
            answers.append([*answer, lm.end])
        stages = max(map(len, chain_ids)) if method == "coconut" else 0
        lengths = [
            len(prompt) + sum(map(len, chain)) + max(stages - len(chain), 0) + len(answer)
            for prompt, chain, answer in zip(prompts, chain_ids, answers, strict=True)
        ]
        lm.require_fit(lengths)

        def loss(step: int) -> Tensor:
            self.thoughts = min(stages, step * (stages + 2) // steps)
            rows = random_rows(batch_size, len(records))
            targets = []
            for row in rows:
                written_steps = chain_ids[row][self.thoughts :]
                targets.append([token for ids in written_steps for token in ids] + answers[row])
            return self.loss([prompts[row] for row in rows], targets)

        weights = lm.model.float().parameters()  # in bfloat16, small updates would round away
        optimise(weights, loss, steps, lr, seed, "Training", checkpoint=checkpoint, bf16=bf16)
        self.thoughts = stages

    def answer(self, prompts: Sequence[str], max_new_tokens: int = 64) -> list[tuple[str, str]]:
        """For each prompt, the steps that were written, and the answer."""

        def embed(ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
            inputs, mask, _ = self.think(ids, mask)
            return torch.cat(inputs, dim=1), mask

        rows = [self.lm.encode(prompt, start=True) for prompt in prompts]
        self.lm.require_fit(list(map(len, rows)), self.thoughts + max_new_tokens)
        outputs = self.lm.decode(rows, max_new_tokens, embed=embed)
        parts = (output.text.partition(MARK) for output in outputs)
        return [(steps.strip(), answer.strip()) for steps, _, answer in parts]

    def save(self, folder: Path) -> None:
        self.lm.save(folder)
        write_json(folder / SETTINGS, {"format_version": REASONER_FORMAT, "thoughts": self.thoughts})

    @classmethod
    def load(cls, folder: Path) -> "Reasoner":
        """Read a folder that `save` or `vislab text teach` wrote."""
        thoughts = read_json(folder / SETTINGS, REASONER_FORMAT, "thoughts")["thoughts"]
        return cls(LanguageModel.load(folder), thoughts)
