"""The study of steering: its decoder, caches, baselines and measures of quality."""

import json
from collections import Counter

import pandas as pd
import pytest
import torch
from conftest import call
from languages import interrupted, tiny
from obedient import ONCE, QUESTIONS, SHOUT, train_obedient
from safetensors.torch import load_file

from vislab.config.parser import from_arguments
from vislab.errors import VislabError
from vislab.studies.spec import read_study
from vislab.text import LanguageModel, Steerer, Steering
from vislab.text.lm.greedy import greedy_answers
from vislab.text.lm.models import Answer
from vislab.text.steering.baselines import ActivationAddition
from vislab.text.steering.distillation import Distillation
from vislab.text.steering.quality import TopicJudge, distinct_bigrams, is_repetitive
from vislab.text.steering.questions import questions


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return train_obedient(tmp_path_factory.mktemp("obedient"))


def study(folder, **settings):
    files = {"behaviour_file": str(folder / "behaviours.yaml"), "prompts": str(folder / "prompts.jsonl")}
    small = {"behaviours": ["shout", "once"], "unseen": [], "samples": 4, "max_new_tokens": 6}
    return Steering(model=str(folder), **files | small | settings)


def accuracies(experiment, folder, seed=0):
    scores = experiment.measure(seed, folder).scores
    return [score["value"] for score in scores if score["metric"] == "accuracy"]


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.parametrize("seed", range(3))
def test_the_studys_decoder_answers_as_generate_does(kind, seed, monkeypatch):
    monkeypatch.setattr("vislab.text.lm.greedy.BATCH_SIZE", 7)
    steerer = Steerer(tiny(seed, kind), "c d", {"shout": torch.linspace(-1, 1, 16)})
    steerer.lm.model.generation_config.eos_token_id = [0, 1, 2, 3]  # so that rows end at different steps
    asked = [question[: 1 + 2 * (row % 3)] for row, question in enumerate(QUESTIONS)]
    prompts = [steerer.prompt(question, [SHOUT], "and") for question in asked]
    answers = greedy_answers(steerer.lm, prompts, 8, steerer.embed)
    assert answers == steerer.decode(prompts, 8)


def test_the_study_adds_caas_vector_to_no_token_of_the_system_prompt(folder, monkeypatch):
    experiment = study(folder, method="caa", layer=0, samples=12)
    experiment.behaviour_stage(0, SHOUT).folder()
    vector = {"vector": torch.linspace(-1, 1, 16)}
    steered = ActivationAddition(Steerer(tiny(0, "llama"), "c d"), 1.0, 0).steered([vector])
    monkeypatch.setattr(ActivationAddition, "steered", lambda *_: steered)
    answers = experiment.baseline_answers(0, [SHOUT])
    assert answers == steered.answer(experiment.questions[:12], [], "instructions", 6)


def test_an_answer_that_was_cut_off_is_counted_and_fails_on_its_length(folder):
    answers = [Answer("A", [], finished) for finished in (True, False, True, True)]
    marked = study(folder).marked([ONCE], answers)
    assert marked.cut_off.tolist() == [False, True, False, False]
    assert marked.accuracy.tolist() == [True, False, True, True]


def test_an_answer_is_on_topic_if_its_own_question_is_the_nearest(tmp_path):
    encoder = tiny(0)
    encoder.tokenizer.pad_token = encoder.tokenizer.eos_token
    encoder.save(tmp_path)
    judge = TopicJudge(str(tmp_path))
    assert judge.on_topic(["a", "b c d", "why c"], ["a", "why c", "b c d"]) == [True, False, False]
    torch.testing.assert_close(judge.embed(["a", "b c d"])[:1], judge.embed(["a"]))


@pytest.mark.slow
def test_the_study_marks_what_the_model_cannot_do_as_not_run(folder, tmp_path):
    changes = {
        "model": folder,
        "behaviour_file": folder / "behaviours.yaml",
        "prompts": folder / "prompts.jsonl",
    }
    changes |= {
        "behaviours": "[shout,once,deaf]",
        "unseen": "[deaf]",
        "samples": 4,
        "max_new_tokens": 6,
        "lr": 0.1,
        "every_order": "true",
        "topic_encoder": "null",
        "dtype": "float32",
    }
    call(
        "study",
        "steering",
        "--out",
        tmp_path,
        "--seeds",
        10,
        "--arms",
        "instructions,and",
        "--set",
        *(f"{k}={v}" for k, v in changes.items()),
    )
    results = pd.read_csv(tmp_path / "results.csv")
    assert dict(zip(results.cell, results.level, strict=True)) == {
        "behaviours=once": 0,
        "behaviours=shout": 0,
        "behaviours=shout+once": 1,
    }
    assert results.groupby("metric").value.mean().to_dict() == {
        "accuracy": 1,
        "teacher_accuracy": 1,
        "untold_accuracy": 0,
        "order_variance": 0,
        "cut_off": 0,
        "distinct_bigrams": pytest.approx(5 / 6),  # `A A A` has one of two
        "unrepetitive_accuracy": pytest.approx(2 / 3),
    }
    answers = json.loads((tmp_path / "runs/and/seed10/answers.json").read_text())
    shouted = [answer for answer in answers if answer["cell"] == "behaviours=shout+once"]
    assert (
        [answer["output"] for answer in shouted] == [answer["prompt"][0].upper() for answer in shouted] != []
    )
    assert (
        "Not run, shout+once+deaf: told in words, the model obeys deaf in only 0%"
        in (tmp_path / "report.html").read_text()
    )
    assert set(Steerer(LanguageModel.load(folder)).load(tmp_path / "runs/and/seed10/tokens").tokens) == {
        "shout",
        "once",
        "and",
    }


@pytest.mark.parametrize(
    ("settings", "weak"),
    [
        ({"method": "caa", "layer": 0, "strength": 4.0}, 0.01),
        ({"method": "lm-steer", "lr": 0.03, "steps": 30}, 0.001),
        ({"method": "lora-dare", "lr": 0.03, "steps": 30}, 0.001),
    ],
    ids=["caa", "lm-steer", "lora-dare"],
)
def test_a_baseline_learns_to_shout_and_its_strength_acts(settings, weak, folder, tmp_path):
    assert accuracies(study(folder, **settings), tmp_path)[0] == 1
    assert accuracies(study(folder, **settings | {"strength": weak}), tmp_path) == [0, 0, 0]


def test_seeds_and_arms_share_the_teachers_answers_and_logits(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "cache"))
    calls = Counter()

    def count(name):
        original = getattr(Steerer, name)
        monkeypatch.setattr(Steerer, name, lambda *args: calls.update([name]) or original(*args))

    monkeypatch.setattr(
        "vislab.text.steering.answer_cache.greedy_answers",
        lambda *args: calls.update(["decode"]) or greedy_answers(*args),
    )
    count("teacher_logits")
    stage = study(folder, steps=4).behaviour_stage(0, SHOUT).folder()
    study(folder, steps=4).behaviour_stage(1, SHOUT).folder()
    study(folder, steps=4, method="lm-steer").behaviour_stage(2, SHOUT).folder()
    assert calls == {"decode": 1, "teacher_logits": 12}
    study(folder, steps=4, dtype="bfloat16").behaviour_stage(0, SHOUT).folder()
    assert calls == {"decode": 2, "teacher_logits": 24}
    uncached = Steerer(LanguageModel.load(folder))
    uncached.learn_behaviour(uncached.lessons(study(folder).questions[4:], [SHOUT], 6), Distillation(4))
    assert torch.equal(Steerer(uncached.lm).load(stage).tokens["shout"], uncached.tokens["shout"])


def test_orders_can_share_the_test_prompts(folder, monkeypatch):
    monkeypatch.setattr("vislab.text.steering.study.cached_answers", lambda _, __, prompts, *___: prompts)
    experiment = study(folder, every_order=False)
    steerer = experiment.steerer()
    (prompts,) = experiment.test_answers(steerer, [SHOUT, ONCE], "instructions")
    orders = ["shout once", "shout once", "once shout", "once shout"]
    texts = [f"<user> {experiment.questions[row]} {order} <bot>" for row, order in enumerate(orders)]
    assert prompts == list(map(steerer.lm.encode, texts))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strength": 2.0}, "strength is for caa, lm-steer, lora-dare, and not for and"),
        ({"method": "caa", "rank": 2}, "rank is for lora-dare"),
        ({"method": "caa", "layer": 2}, "layer must be 0 to 1"),
        ({"method": "lora-dare", "density": 1.0}, "density must lie between"),
        ({"method": "lora-dare", "rank": 0}, "rank must be a number above 0"),
        ({"reserved": -1}, "must not be negative"),
        ({"reserved": 12}, "more prompts than samples"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(settings, message, folder):
    with pytest.raises(VislabError, match=message):
        study(folder, **settings).inputs()


def test_the_search_is_fair_and_sees_no_test_prompt():
    trials = [from_arguments(Steering, arm) for arm in read_study("search/text/steering").arms.values()]
    published = from_arguments(Steering, read_study("steering").arms["and"])
    assert Counter(trial.method for trial in trials) == {"and": 3, "caa": 7, "lm-steer": 7, "lora-dare": 7}
    assert len(set(published.questions)) == 144 and len(questions(None)) == 96
    for trial in trials:
        assert not set(trial.questions) & set(published.questions[: published.samples])
        assert (trial.model, trial.steps) == (published.model, published.steps)


@pytest.mark.parametrize(
    ("text", "share"),
    [("Un volcán, un volcán, un VOLCÁN.", 2 / 5), ("The sea and the sky.", 1), ("Sí.", 1), ("...", 0)],
)
def test_repeats_are_counted(text, share):
    assert (distinct_bigrams(text), is_repetitive(text)) == (share, share < 1)


@pytest.mark.parametrize("method", ["and", "lm-steer", "lora-dare"])
def test_an_interrupted_stage_goes_on_to_the_same_bits(method, folder, tmp_path, monkeypatch):
    stage = study(folder, method=method, steps=6).behaviour_stage(0, SHOUT)
    (whole,) = map(load_file, stage.folder().glob("*.safetensors"))
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path))
    assert interrupted(stage.folder, after=4) == [4, 5]
    (resumed,) = map(load_file, stage.folder().glob("*.safetensors"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert not list(stage.folder().glob(".*"))
