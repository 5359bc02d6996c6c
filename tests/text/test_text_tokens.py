"""A prompt and its answer are one text, wherever it is cut."""

import pytest
import tokenizers
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from languages import SENTENCE, with_subwords

from vislab.text import Composed
from vislab.text.reasoning.reasoner import Reasoner


@pytest.fixture(scope="module", params=["byte-level", "sentencepiece"])
def lm(request):
    return with_subwords(request.param)


@torch.no_grad()
def log_probability_of_last(lm, text, tokens):
    ids = torch.tensor([lm.encode(text, start=True)])
    log_p = lm.model(ids).logits[0, :-1].log_softmax(1).gather(1, ids[:, 1:].T)
    return float(log_p[-tokens:].sum())


def test_a_score_is_the_same_on_either_side_of_a_space(lm):
    scores = lm.score(["the sky is", "the sky is "], [" blue", "blue"])
    assert scores == pytest.approx([log_probability_of_last(lm, "the sky is blue", 1)] * 2, abs=1e-5)


def test_a_cut_within_a_word_scores_that_word_and_adds_no_space(lm):
    (score,) = lm.score(["the sky is bl"], ["ue and"])
    assert score == pytest.approx(log_probability_of_last(lm, "the sky is blue and", 2), abs=1e-5)
    assert lm.score(["t"], ["he"]) == pytest.approx(lm.score(["th"], ["e"]), abs=1e-5)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(len("the "), len(SENTENCE)), min_size=1, max_size=4))
def test_the_parts_hold_the_ids_of_the_whole(lm, cuts):
    ends = [*sorted(cuts), len(SENTENCE)]
    parts = [SENTENCE[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    ids = lm.encode_parts(parts)
    assert len(ids) == len(parts)
    assert [token for part in ids for token in part] == lm.encode(SENTENCE, start=True)


@pytest.mark.parametrize("method", ["direct", "cot"])
def test_a_taught_text_is_completed_whole_from_either_side_of_a_space(lm, method):
    taught = with_subwords("byte-level" if "Ġ" in lm.tokenizer.get_vocab() else "sentencepiece")
    record = {"prompt": "the sky is", "steps": ["blue", "and green"], "answer": "7"}
    Reasoner(taught).train([record], method, steps=80, lr=0.02, batch_size=1, seed=0)
    rest = "blue and green ### 7" if method == "cot" else "### 7"
    for model in (taught, Composed(taught, [taught]).with_tokenizer()):
        assert model.complete(["the sky is", "the sky is "], 12) == [f" {rest}", rest]


def test_a_prompts_closing_space_is_kept_whatever_is_drawn(lm):
    answers = lm.complete(["the sky is "] * 64, 1, temperature=100, batch_size=48)
    vocabulary = lm.tokenizer.get_vocab()
    assert len(set(answers)) > 3
    assert all(f"Ġ{answer}" in vocabulary or f"▁{answer}" in vocabulary for answer in answers)


def test_a_tokenizer_that_closes_each_text_and_strips_it_scores_and_completes_the_same():
    """As T5's and XLM-R's do."""
    plain, closing = with_subwords("sentencepiece"), with_subwords("sentencepiece")
    splitter = closing.tokenizer.backend_tokenizer
    splitter.normalizer = tokenizers.normalizers.Strip(left=False)
    special = [("<s>", 1), ("</s>", 0)]
    splitter.post_processor = tokenizers.processors.TemplateProcessing("<s> $A </s>", special_tokens=special)
    assert closing.score(["the sky is"], [" blue"]) == plain.score(["the sky is"], [" blue"])
    assert plain.encode("the</s>", start=True)[-1] == plain.end
    prompts = SENTENCE.split()
    completions = plain.complete(prompts, 3)
    assert any(text.startswith(" ") for text in completions)
    spaced = closing.complete([f"{prompt} " for prompt in prompts], 3)
    assert spaced == [text.removeprefix(" ") for text in completions]
