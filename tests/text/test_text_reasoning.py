from itertools import permutations, product

import pandas as pd
import pytest
import torch
from conftest import call
from hypothesis import given, settings
from hypothesis import strategies as st
from languages import WORDS, interrupted, read_lines, saved, tiny, write_lines
from torch.nn import functional as F

from vislab.errors import VislabError
from vislab.studies.task import Outcome
from vislab.text import LanguageModel, Letters, Points24, Reasoner
from vislab.text.lm.tuning import optimise
from vislab.text.reasoning.points24 import CARDS, Puzzle, deal, solve
from vislab.text.reasoning.study import RULES
from vislab.text.reasoning.study import WORDS as VOCABULARY

SHAPES = [
    "((A x B) y C) z D",
    "(A x (B y C)) z D",
    "(A x B) y (C z D)",
    "A x ((B y C) z D)",
    "A x (B y (C z D))",
]
EVERY = [
    (text := shape.translate(str.maketrans("xyz", "".join(signs))), eval(f"lambda A, B, C, D: {text}"))
    for shape in SHAPES
    for signs in product("+-*", repeat=3)
]


@settings(max_examples=20)
@given(st.tuples(*[st.sampled_from(CARDS)] * 4), st.sampled_from(RULES))
def test_the_solver_and_the_verifier_agree_with_brute_force(cards, rules):
    puzzle, solvable = Puzzle(cards, *rules), False
    for number, order in enumerate(permutations(puzzle.values)):
        for text, function in EVERY:
            right = function(*order) == puzzle.target
            solvable |= right
            if right or not number:
                assert (
                    puzzle.solved_by(text.translate(dict(zip(b"ABCD", map(str, order), strict=True))))
                    == right
                )
    assert (solve(tuple(sorted(puzzle.values)), puzzle.target) is not None) == solvable


def test_cards_have_their_printed_values():
    assert Puzzle(("rA", "bJ", "rK", "bQ"), False, 24).values == [1, 10, 11, 12]
    assert Puzzle(("rA", "bJ", "rK", "bQ"), True, 24).values == [2, 10, 22, 12]


@pytest.mark.parametrize(
    "formula",
    [
        "4*6",
        "4*6*1",
        "4*6*1*1*1",
        "4*6+4-4",
        "24*1*1",
        "4*6*1**1",
        "4*6*1/1",
        "-4*-6*1*1",
        "4 6 1 1",
        "4*6*1*(1",
        "",
        "4*6*1*True",
        "(" * 500,
        "4*6*1*1()",
    ],
)
def test_a_missing_or_reused_card_or_another_sign_is_rejected(formula):
    puzzle = Puzzle(("b4", "b6", "bA", "rA"), False, 24)
    assert puzzle.solved_by(" (4*6) * 1*1") and not puzzle.solved_by(formula)


def test_test_puzzles_can_be_kept_out_of_a_deal():
    first = deal(50, RULES, 0)
    assert not set(first) & set(deal(50, RULES, 0, without=set(first)))


def test_dealt_puzzles_come_with_right_steps_in_the_vocabulary():
    for puzzle in deal(400, RULES, 0):
        record = puzzle.record()
        assert puzzle.solved_by(record["answer"])
        assert set(" ".join([record["prompt"], *record["steps"], record["answer"]]).split()) <= set(
            VOCABULARY
        )
        for left, sign, right, result in map(str.split, record["steps"][1:]):
            assert eval(left + sign + right) == int(result)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_gradients_flow_through_thoughts_as_in_a_plain_unrolling(kind):
    lm, prompts, targets = tiny(0, kind), [[1, 2, 3], [4]], [[5], [6, 7, 0]]
    embed, weights = lm.model.get_input_embeddings(), list(lm.model.parameters())

    def unrolled(through):
        losses = []
        for prompt, target in zip(prompts, map(torch.tensor, targets), strict=True):
            x = embed(torch.tensor([prompt]))
            for _ in range(2):
                x = torch.cat([x, through(lm.model.base_model(inputs_embeds=x).last_hidden_state[:, -1:])], 1)
            logits = lm.model(inputs_embeds=torch.cat([x, embed(target[None, :-1])], 1)).logits[0]
            losses.append(F.cross_entropy(logits[-len(target) :], target, reduction="none"))
        return torch.cat(losses).mean()

    ours, whole, cut = (
        torch.cat([of.flatten() for of in torch.autograd.grad(loss, weights)])
        for loss in (Reasoner(lm, 2).loss(prompts, targets), unrolled(lambda x: x), unrolled(torch.detach))
    )
    torch.testing.assert_close(ours, whole, atol=1e-4, rtol=1e-3)
    assert (ours - cut).norm() > 0.1 * ours.norm()


@pytest.mark.parametrize("method", ["direct", "cot", "coconut"])
def test_a_taught_model_answers_and_only_cot_writes_steps(method, tmp_path, vislab):
    records = [
        {"prompt": "why a", "steps": ["b", "c c"], "answer": "d"},
        {"prompt": "why why b", "steps": ["a"], "answer": "c a"},
    ]
    LanguageModel.small(WORDS, 32, 1, 32, 0).save(tmp_path / "new")
    file = ["--prompts", write_lines(tmp_path / "r.jsonl", records)]
    call(
        "text",
        "teach",
        tmp_path / "new",
        *file,
        "--method",
        method,
        "--steps",
        100,
        "--lr",
        0.01,
        "--out",
        tmp_path / "out",
    )
    answers = read_lines(vislab("text", "reason", tmp_path / "out", *file, "--max-new-tokens", 9))
    assert [(of["written"], of["output"]) for of in answers] == [
        (" ".join(of["steps"]) * (method == "cot"), of["answer"]) for of in records
    ]
    assert Reasoner.load(tmp_path / "out").thoughts == 2 * (method == "coconut")


def test_the_study_never_trains_on_both_rules(tmp_path, monkeypatch):
    trained = []
    monkeypatch.setattr(
        "vislab.studies.workers.pool.run_local", lambda tasks, **_: [of.name for of in tasks if of.work()]
    )
    monkeypatch.setattr(
        Reasoner, "train", lambda self, records, *budget, **_: trained.append((records, budget[1:]))
    )
    changes = ["puzzles=60", "samples=2", "width=16", "steps=30"]
    call("study", "points24", "--out", tmp_path, "--seeds", 0, "--set", *changes)
    assert trained[0] == trained[1] == trained[2]
    assert {tuple(of["prompt"].split()[:2]) for of in trained[0][0]} == {
        ("plain", "24"),
        ("plain", "12"),
        ("double", "24"),
    }
    results = pd.read_csv(tmp_path / "results.csv")
    assert set(results[results.level == 1].cell) == {"red=double,target=12"}
    assert set(results[results.metric == "undertrained"].value) == {1}
    page = (tmp_path / "report.html").read_text()
    assert "Undertrained: cot after 30 steps" in page
    assert "cot (undertrained)" in page and page.count("inconclusive (undertrained)") >= 4


@pytest.mark.parametrize(("accuracy", "flag"), [(0.95, 0), (0.94, 1)])
def test_a_run_is_undertrained_below_95_percent(accuracy, flag):
    outcome = Outcome()
    outcome.check_training("cot", accuracy, 100)
    assert (outcome.scores[0]["value"], len(outcome.warnings)) == (flag, flag)


def weights_in(folder):
    return (folder / "model.safetensors").read_bytes()


def test_an_interrupted_teach_goes_on_to_the_same_bits_and_with_no_other_settings(tmp_path, refused):
    records = [{"prompt": prompt, "steps": ["b", "c"], "answer": "d"} for prompt in ("why a", "b", "c c d")]
    file = write_lines(tmp_path / "r.jsonl", records)
    flags = ["text", "teach", saved(tmp_path / "new", 0, "llama"), "--prompts", file, "--steps", 8, "--out"]
    whole, resumed, mixed = (tmp_path / name for name in ("whole", "resumed", "mixed"))

    def meanwhile():
        assert "interrupted training with other settings" in refused(*flags, resumed, "--seed", 1)
        (resumed / "config.json").write_text("{")  # as a kill while it saves would leave it

    call(*flags, whole)
    assert interrupted(lambda: call(*flags, resumed), 5, meanwhile) == [5, 6, 7]
    call(*flags, mixed, "--dtype", "bfloat16")
    assert weights_in(resumed) == weights_in(whole) != weights_in(mixed)
    assert LanguageModel.load(mixed).model.dtype == torch.float32
    assert "already holds" in refused(*flags, resumed)


def test_a_diverged_training_leaves_no_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("vislab.text.lm.tuning.CHECKPOINT_SECONDS", 0)
    weight = torch.ones(1, requires_grad=True)
    with pytest.raises(VislabError, match="not finite at step 2"):
        optimise(
            [weight], lambda step: weight.sum() / (2 - step), 4, 0.1, 0, "", checkpoint=tmp_path / "c.pt"
        )
    assert not list(tmp_path.iterdir())


def test_interrupted_studies_go_on_to_the_same_bits(tmp_path, monkeypatch):
    points = Points24(
        "coconut", width=8, depth=1, puzzles=20, steps=6, batch_size=2, samples=1, dtype="bfloat16"
    )
    points.measure(0, tmp_path / "whole")
    assert interrupted(lambda: points.measure(0, tmp_path / "resumed"), after=4) == [4, 5]
    assert weights_in(tmp_path / "resumed" / "model") == weights_in(tmp_path / "whole" / "model")
    base = Letters(length=3, lengths=[3], columns=3, strings=20, base_steps=3, dtype="bfloat16").stage(0)
    whole = weights_in(base.folder())
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "cache"))
    assert interrupted(base.folder, after=2) == [2]
    assert weights_in(base.folder()) == whole
