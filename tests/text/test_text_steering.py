"""Behaviours, steering tokens, and the commands that learn and use them."""

import copy
import json

import pytest
import torch
import yaml
from conftest import call
from languages import interrupted, read_lines, tiny, with_subwords
from obedient import BEHAVIOURS, ONCE, QUESTIONS, SHOUT, train_obedient
from safetensors.torch import load_file
from torch.nn import functional as F

from vislab.errors import VislabError
from vislab.text import LanguageModel, Steerer, read_behaviours
from vislab.text.steering.distillation import Distillation
from vislab.text.steering.steerer import obeyed

QUICK = Distillation(steps=60, lr=0.1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return train_obedient(tmp_path_factory.mktemp("obedient"))


@pytest.fixture
def steerer(folder):
    steerer = Steerer(LanguageModel.load(folder))
    for behaviour in (SHOUT, ONCE):
        steerer.learn_behaviour(steerer.lessons(QUESTIONS[::2], [behaviour], 6), QUICK)
    return steerer


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        (
            "spanish",
            "Un volcán es una montaña que expulsa lava.",
            "Un volcan est une montagne qui crache de la lave.",
        ),
        ("french", "UN VOLCAN EST UNE MONTAGNE QUI CRACHE DE LA LAVE.", "A volcano is a mountain."),
        ("german", "Das ist ein Berg, der Lava spuckt.", "123"),
        ("brief", "word - " * 25, "word " * 26),
        ("lowercase", "été, 12 times.", "Été"),
        ("uppercase", "ÉTÉ 12!", "12!"),
        ("title-case", "It's The 1st Well-Known Fact.", "It's a Fact."),
        ("one-sentence", "Mrs. Doe of the U.S. paid 3.50, e.g. for tea.", 'He said "go." She went'),
        ("two-sentences", "So do I. It holds vitamin C.", "Why? Because! So."),
        ("numbered", "Two:\n1. a\n2) b", "1. a\n3. b"),
        ("bulleted", "- a\n* b", "**a** - b\n**c**"),
    ],
)
def test_verifiers(name, right, wrong):
    (behaviour,) = read_behaviours([name])
    assert (behaviour.obeyed(right), behaviour.obeyed(wrong), behaviour.obeyed("")) == (True, False, False)
    assert behaviour.obeyed(right, finished=False) == (behaviour.category not in ("words", "sentences"))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("../x", {}, "names a file"),
        ("x", {"category": "mood"}, "Unknown category"),
        ("x", {"value": "loud"}, "lower, upper or title"),
        ("x", {"category": "language", "value": "xx"}, "Unknown language"),
        ("x", {"category": "pattern", "value": "("}, "unterminated"),
        ("x", {"instructions": "shout"}, "list of texts"),
    ],
)
def test_a_bad_behaviour_is_refused(name, change, message, tmp_path):
    (tmp_path / "b.yaml").write_text(yaml.safe_dump({name: BEHAVIOURS["shout"] | change}))
    with pytest.raises(VislabError, match=message):
        read_behaviours(file=tmp_path / "b.yaml")


def test_each_method_lays_out_its_prompt():
    lm = tiny(0)
    steerer = Steerer(lm, tokens=dict.fromkeys(["shout", "once", "and"], torch.zeros(16)))
    words = {
        "instructions": [],
        "concatenation": [-1, -2],
        "word": [-1, *lm.encode("and"), -2],
        "and": [-1, -3, -2],
    }
    for method, tokens in (words | {"hybrid": words["and"]}).items():
        told = "shout once" * (method in ("instructions", "hybrid"))
        assert steerer.prompt("why", [SHOUT, ONCE], method) == [
            *lm.encode("<user> why"),
            *tokens,
            *lm.encode(f"{told} <bot>"),
        ]


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_token_that_equals_a_words_embedding_acts_as_that_word(kind):
    lm = tiny(0, kind)
    steerer = Steerer(lm, "c d", {"shout": lm.model.get_input_embeddings().weight[lm.encode("shout")[0]]})
    questions, answers = ["a", "b c d", "why c"], [[1, 2], [3], [4, 5, 6]]
    asked, told = (
        [steerer.prompt(of, [SHOUT], method) for of in questions] for method in ("and", "instructions")
    )
    torch.testing.assert_close(
        lm.answer_logits(asked, answers, steerer.embed), lm.answer_logits(told, answers)
    )
    assert steerer.answer(questions, [SHOUT], "and", 6) == lm.decode(told, 6)


@pytest.mark.parametrize("kind", ["byte-level", "sentencepiece"])
def test_a_steering_token_changes_no_word_of_its_prompt(kind):
    lm = with_subwords(kind)
    lm.tokenizer.chat_template = "the {{ messages[0].content }}###"
    lm.tokenizer.add_tokens(["sky"])  # so that no token spans the question's end
    steerer = Steerer(lm, tokens={"shout": torch.zeros(16)})
    words = [token for token in steerer.prompt("sky", [SHOUT], "and") if token >= 0]
    assert words == steerer.prompt("sky", [], "instructions")


def test_tokens_learn_their_behaviour_and_nothing_else_changes(steerer, folder):
    for behaviour in (SHOUT, ONCE):
        assert all(obeyed([behaviour], steerer.answer(QUESTIONS[1::2], [behaviour], "and", 6)))
        assert not any(obeyed([behaviour], steerer.answer(QUESTIONS[1::2], [], "and", 6)))
    before, lessons, overlap = (
        copy.deepcopy(steerer.tokens),
        steerer.lessons(QUESTIONS[::2], [SHOUT, ONCE], 6),
        [],
    )
    for weight in (0, 20):
        steerer.learn_and(lessons, QUICK, orthogonality=weight)
        overlap.append(
            F.cosine_similarity(steerer.tokens["and"][None], torch.stack(list(before.values())))
            .square()
            .sum()
        )
        assert all(obeyed([SHOUT, ONCE], steerer.answer(QUESTIONS[1::2], [SHOUT, ONCE], "and", 6)))
    assert overlap[1] < overlap[0] / 5
    assert all(torch.equal(steerer.tokens[name], token) for name, token in before.items())
    torch.testing.assert_close(
        steerer.lm.model.state_dict(), LanguageModel.load(folder).model.state_dict(), rtol=0, atol=0
    )
    assert all(weight.grad is None for weight in steerer.lm.model.parameters())


def test_tokens_are_tied_to_their_model(steerer, folder, tmp_path):
    steerer.save(tmp_path)
    again = Steerer(LanguageModel.load(folder)).load(tmp_path)
    assert torch.equal(again.tokens["once"], steerer.tokens["once"])
    tuned = LanguageModel.load(folder)
    tuned.model.get_input_embeddings().weight.data[-1] *= 1.001
    with pytest.raises(VislabError, match=r"once.safetensors was made for .*obedient.* other weights"):
        Steerer(tuned).load(tmp_path)
    (tmp_path / "once.safetensors").write_bytes((tmp_path / "once.safetensors").read_bytes()[:-4])
    with pytest.raises(VislabError, match="damaged"):
        again.load(tmp_path)


def test_the_commands_screen_learn_and_steer(folder, tmp_path, vislab, refused):
    flags = [
        "--behaviour-file",
        folder / "behaviours.yaml",
        "--prompts",
        folder / "prompts.jsonl",
        "--max-new-tokens",
        6,
    ]
    rates = json.loads(vislab("text", "screen", folder, "shout", "deaf", *flags, "--json"))
    assert [(of["told"], of["untold"]) for of in rates.values()] == [(1, 0), (0, 0)]
    both = [folder, "shout", "once", *flags, "--tokens", tmp_path]
    call("text", "learn", *both, "--lr", 0.1)
    assert "no token for 'and'" in refused("text", "steer", *both)
    call("text", "learn", *both, "--lr", 0.1, "--and")
    assert [of["output"] for of in read_lines(vislab("text", "steer", *both))] == [
        of[0].upper() for of in QUESTIONS
    ]


def test_an_interrupted_learn_goes_on_to_the_same_bits(folder, tmp_path):
    files = ["--behaviour-file", folder / "behaviours.yaml", "--prompts", folder / "prompts.jsonl"]
    flags = ["text", "learn", folder, "shout", "once", "--and", *files, "--max-new-tokens", 6, "--steps", 4]
    call(*flags, "--tokens", tmp_path / "whole")
    assert interrupted(lambda: call(*flags, "--tokens", tmp_path / "resumed"), after=4 + 2)[:3] == [2, 3, 0]
    assert interrupted(lambda: call(*flags, "--tokens", tmp_path / "late"), after=4 + 4 + 3) == [3]
    whole, *others = (load_file(tmp_path / name / "and.safetensors") for name in ("whole", "resumed", "late"))
    torch.testing.assert_close(others, [whole, whole], rtol=0, atol=0)
