"""A causal language model of transformers with its tokenizer: batching, scoring and decoding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from jinja2 import TemplateError
from torch import Tensor
from torch.nn import functional as F

from vislab.errors import VislabError, require, require_positive
from vislab.io.files import PathLike
from vislab.progress import slices
from vislab.runtime import derive_seed, seeded, weights_fingerprint
from vislab.text.lm import loading
from vislab.text.lm.passes import context_length, run, stops

Ids = list[int]
SPACE_MARKS = " Ġ▁"  # a space in a plain, a byte-level and a SentencePiece vocabulary


class Answer(NamedTuple):
    text: str
    ids: Ids
    """With the end-of-sequence token, if one was generated."""
    finished: bool


def _common_length(first: Ids, second: Ids) -> int:
    agrees = [mine == theirs for mine, theirs in zip(first, second, strict=False)]
    return [*agrees, False].index(False)


def _first_token_among(choices: Sequence[Ids | None], prompt_length: int) -> transformers.LogitsProcessorList:
    """Restrict the first new token of each row that has choices."""

    def restrict(ids: Tensor, logits: Tensor) -> Tensor:
        if ids.shape[1] > prompt_length:
            return logits
        is_allowed = torch.ones_like(logits, dtype=torch.bool)
        for row, allowed in enumerate(choices):
            if allowed is not None:
                is_allowed[row] = False
                is_allowed[row, allowed] = True
        return logits.masked_fill(~is_allowed, -torch.inf)

    return transformers.LogitsProcessorList([restrict])


@dataclass(eq=False)
class LanguageModel:
    """A causal model of transformers with its tokenizer. Error messages call it by its `name`."""

    model: Any
    tokenizer: Any
    name: str = "the model"

    @classmethod
    def load(cls, name: PathLike, *, dtype: str = "auto") -> "LanguageModel":
        """From the hub or a folder. It reads only safetensors, and runs no remote code.

        `dtype` is `float32`, `bfloat16` or `auto`: bfloat16 if the model is stored so and the device has it.
        """
        return cls(*loading.pretrained(name, dtype), str(name))

    @classmethod
    def small(cls, words: Sequence[str], width: int, depth: int, context: int, seed: int) -> "LanguageModel":
        """An untrained GPT-2 whose tokens are these words, between spaces."""
        return cls(*loading.small(words, width, depth, context, seed))

    def save(self, folder: Path) -> None:
        transformers.logging.disable_progress_bar()
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def end(self) -> int:
        require(self.tokenizer.eos_token_id is not None, f"{self.name} has no token that ends a text.")
        return self.tokenizer.eos_token_id

    @property
    def eos_ids(self) -> set[int]:
        """The tokens that end a text, for the model or for its tokenizer."""
        return stops(self.model) | {self.end}

    @cached_property
    def fingerprint(self) -> str:
        """Of each weight's first row and column, so that a tuned copy differs and a moved one does not."""
        matrices = {name: weight.reshape(len(weight), -1) for name, weight in self.model.named_parameters()}
        edges = {name: torch.cat([matrix[0], matrix[:, 0]]).float() for name, matrix in matrices.items()}
        return weights_fingerprint(edges)

    def encode(self, text: str, start: bool = False) -> Ids:
        """At the `start` of a sequence, special tokens such as BOS are added. A closing EOS is not."""
        encoded = self.tokenizer(text, add_special_tokens=start, return_special_tokens_mask=True)
        ids = encoded.input_ids
        was_closed = text and ids[-1:] == [self.tokenizer.eos_token_id] and encoded.special_tokens_mask[-1]
        return ids[:-1] if was_closed else ids

    def encode_after(self, before: str, text: str) -> Ids:
        """The ids that `text` has after `before`, or those that it has alone if a token would span both.

        Encoded alone, it would gain a leading space in a SentencePiece vocabulary.
        """
        before_ids, whole = self.encode(before), self.encode(before + text)
        return whole[len(before_ids) :] if whole[: len(before_ids)] == before_ids else self.encode(text)

    def encode_parts(self, parts: Sequence[str]) -> list[Ids]:
        """The ids of the one text that a prompt and the parts after it make, cut into those parts.

        A token that spans a cut goes to the later part. A prompt left with none gets BOS, or else EOS.
        """
        *beginnings, whole = (self.encode(text, start=True) for text in accumulate(parts))
        cuts = [_common_length(beginning, whole) for beginning in beginnings]
        ids = [whole[start:end] for start, end in pairwise([0, *accumulate(cuts, max), len(whole)])]
        if parts[0] and not ids[0]:
            ids[0] = [self.end if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id]
        return ids

    def frame(self, system: str | None = None) -> tuple[str, str]:
        """The text before and after a user's message, by the model's chat template."""
        if not self.tokenizer.chat_template:
            return (self.tokenizer.bos_token or "") + (f"{system}\n" if system else ""), "\n"
        messages = [{"role": "system", "content": system}] if system is not None else []
        messages.append({"role": "user", "content": "\0"})
        try:
            text = self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        except TemplateError as error:
            raise VislabError(f"The chat template of {self.name} refuses this prompt: {error}") from None
        before, _, after = text.partition("\0")
        return before, after

    def require_fit(self, lengths: Sequence[int], more: int = 0) -> None:
        limit = context_length(self.model) or float("inf")
        for number, length in enumerate(lengths, 1):
            require(length, f"Prompt {number} is empty.")
            require(
                length + more <= limit,
                f"Prompt {number} has {length} tokens{f', and {more} may follow' if more else ''}. "
                f"That is past the context length of {self.name}, {limit}. Shorten it.",
            )

    def padded(self, rows: Sequence[Ids], side: str = "left") -> tuple[Tensor, Tensor]:
        """Ids (n, longest) and their mask."""
        lengths = torch.tensor([len(row) for row in rows])
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        if side == "left":
            mask = mask.flip(1)
        ids = torch.zeros(mask.shape, dtype=torch.int64)
        ids[mask] = torch.tensor(list(chain.from_iterable(rows)), dtype=torch.int64)
        return ids.to(self.device), mask.long().to(self.device)

    def shared_prefix(self, prompts: Sequence[Ids]) -> Ids:
        """What all prompts begin with, short of their last token and of any steering token (id below 0).

        Padding follows it, and would use up a sliding window. So only models with full attention share one.
        """
        layers = transformers.DynamicCache(config=self.model.config).layers
        if any(type(layer) is not transformers.DynamicLayer for layer in layers):
            return []
        columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
        shared = takewhile(lambda column: len(set(column)) == 1 and column[0] >= 0, columns)
        return [column[0] for column in shared]

    @torch.no_grad()
    def prefix_cache(self, prefix: Ids, rows: int) -> Any:
        """The KV cache of so many rows that begin with this prefix, from one pass without gradients."""
        cache = run(self.model, *self.padded([prefix]), keep=1, cache=None).cache
        cache.batch_repeat_interleave(rows)
        return cache

    def answer_logits(
        self, prompts: Sequence[Ids], answers: Sequence[Ids], embed: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """Teacher-forced logits for the tokens of all answers, as (tokens, vocabulary).

        `embed` maps ids to embeddings. With it, only the embeddings of ids below 0 are trained.
        """
        self.require_fit([len(prompt) + len(answer) for prompt, answer in zip(prompts, answers, strict=True)])
        shared = self.shared_prefix(prompts) if embed else []
        rows = [[*prompt, *answer][len(shared) : -1] for prompt, answer in zip(prompts, answers, strict=True)]
        ids, mask = self.padded(rows)
        is_answer = self.padded(answers)[1].bool()
        cache = self.prefix_cache(shared, len(rows)) if shared else False  # it holds nothing trainable
        mask = F.pad(mask, (len(shared), 0), value=1)
        inputs = embed(ids) if embed else ids
        logits = run(self.model, inputs, mask, keep=is_answer.shape[1], cache=cache).logits
        return logits[is_answer].float()

    @torch.no_grad()
    def score(self, prompts: Sequence[str], answers: Sequence[str], batch_size: int = 16) -> list[float]:
        """The log probability of each answer after its prompt, with the prompt's closing whitespace."""
        require(len(prompts) == len(answers), f"There are {len(prompts)} prompts and {len(answers)} answers.")
        prompt_ids, answer_ids = [], []
        for prompt, answer in zip(prompts, answers, strict=True):
            context = prompt.rstrip() or prompt
            context_ids, continuation_ids = self.encode_parts([context, prompt[len(context) :] + answer])
            prompt_ids.append(context_ids)
            answer_ids.append(continuation_ids)
        require(all(answers) and all(answer_ids), "An answer to score is empty.")
        self.require_fit(list(map(len, prompt_ids)))
        pairs = zip(prompt_ids, answer_ids, strict=True)
        self.require_fit([len(prompt) + len(answer) for prompt, answer in pairs])
        scores = []
        for batch in slices(len(prompt_ids), batch_size, "Scoring"):
            targets = answer_ids[batch]
            log_p = self.answer_logits(prompt_ids[batch], targets).log_softmax(1)
            token_log_p = log_p[range(len(log_p)), [token for target in targets for token in target]]
            scores += [float(part.sum()) for part in token_log_p.split(list(map(len, targets)))]
        return scores

    def complete(self, prompts: Sequence[str], max_new_tokens: int = 64, **decoding: Any) -> list[str]:
        """The text to append to each prompt. The keywords are `batch_size`, `temperature` and `seed`."""
        rows = [self.encode(prompt, start=True) for prompt in prompts]
        choices = [self._healing_tokens(row) for row in rows]
        contexts = [row[:-1] if tokens else row for row, tokens in zip(rows, choices, strict=True)]
        answers = self.decode(contexts, max_new_tokens, **decoding, first_tokens=choices)
        texts = []
        for prompt, row, context, answer in zip(prompts, rows, contexts, answers, strict=True):
            new_ids = answer.ids[:-1] if answer.finished else answer.ids
            # Decoded alone, the new tokens could lose their leading space.
            before, whole = self.tokenizer.decode(
                [row, context + new_ids], clean_up_tokenization_spaces=False
            )
            text = whole[len(before) :]
            lost_its_space = prompt.endswith(" ") and not before.endswith(" ")  # some tokenizers strip it
            texts.append(text.removeprefix(" ") if lost_its_space else text)
        return texts

    def _healing_tokens(self, prompt: Ids) -> Ids | None:
        """Token healing: the tokens that may replace a prompt's closing space, since they begin with it."""
        last = self.tokenizer.convert_ids_to_tokens(prompt[-1]) if len(prompt) > 1 else None
        if not last or last.strip(SPACE_MARKS):
            return None
        return [index for token, index in self._vocabulary.items() if token.startswith(last)]

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        return self.tokenizer.get_vocab()

    @torch.no_grad()
    def decode(
        self,
        prompts: Sequence[Ids],
        max_new_tokens: int,
        batch_size: int = 32,
        temperature: float | None = None,
        seed: int = 0,
        embed: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None = None,
        *,
        first_tokens: Sequence[Ids | None] = (),
    ) -> list[Answer]:
        """Greedy, or with a `temperature` sampled from the whole distribution.

        `first_tokens` holds, for each prompt, the ids with which its answer may begin, or None for any.
        """
        require_positive(
            "decoding", max_new_tokens=max_new_tokens, batch_size=batch_size, temperature=temperature
        )
        require(not temperature or 1e-4 <= temperature <= 1e4, "The temperature must be 0.0001 to 10,000.")
        self.require_fit(list(map(len, prompts)), max_new_tokens)
        options: dict[str, Any] = {
            "max_new_tokens": max_new_tokens,
            "eos_token_id": sorted(self.eos_ids),
            "pad_token_id": self.end,
        }
        options |= {"do_sample": bool(temperature), "temperature": float(temperature or 1), "top_k": 0}
        answers = []
        with seeded(derive_seed("decode", seed), self.device):
            for batch in slices(len(prompts), batch_size, "Answering"):
                ids, mask = self.padded(prompts[batch])
                if any(first_tokens):
                    prompt_length = 0 if embed else ids.shape[1]
                    options["logits_processor"] = _first_token_among(first_tokens[batch], prompt_length)
                if embed:
                    vectors, mask = embed(ids, mask)
                    generated = self.model.generate(inputs_embeds=vectors, attention_mask=mask, **options)
                else:
                    generated = self.model.generate(ids, attention_mask=mask, **options)[:, ids.shape[1] :]
                answers += [self.read_answer(row) for row in generated.tolist()]
        return answers

    def read_answer(self, generated: Ids) -> Answer:
        eos_ids = self.eos_ids
        eos = next((index for index, token in enumerate(generated) if token in eos_ids), len(generated))
        text = self.tokenizer.decode(generated[:eos])
        return Answer(text, generated[: eos + 1], finished=eos < len(generated))
