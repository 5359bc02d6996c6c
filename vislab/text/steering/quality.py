"""The quality of an answer apart from its constraints: whether it repeats itself, and keeps to the topic."""

import re
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.text.lm.loading import sentence_encoder

LEAST_DISTINCT = 0.8  # an answer with a smaller share of distinct bigrams counts as repetitive


def distinct_bigrams(text: str) -> float:
    """The share of its word bigrams that are no repeats (distinct-2). A text without a word has 0."""
    words = re.findall(r"\w+", text.casefold())
    bigrams = list(pairwise(words))
    return len(set(bigrams)) / len(bigrams) if bigrams else float(bool(words))


def is_repetitive(text: str) -> bool:
    return distinct_bigrams(text) < LEAST_DISTINCT


class TopicJudge:
    """A sentence encoder that tells whether an answer is about its question."""

    def __init__(self, name: str) -> None:
        self.model, self.tokenizer = sentence_encoder(name)

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        """The mean over each text's tokens, at length 1."""
        inputs = self.tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
        hidden = self.model(**inputs).last_hidden_state
        return F.normalize((hidden * inputs.attention_mask[..., None]).sum(1))

    def on_topic(self, questions: Sequence[str], answers: Sequence[str]) -> list[bool]:
        """For each answer, whether its own question is the nearest of them all."""
        nearest = (self.embed(answers) @ self.embed(questions).T).argmax(1)
        return (nearest == torch.arange(len(answers))).tolist()
