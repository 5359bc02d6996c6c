import json

import pandas as pd
import pytest
import torch
from conftest import call
from languages import PROMPTS, WORDS, read_lines, saved, tiny, write_lines

from vislab.errors import VislabError
from vislab.runtime import seeded
from vislab.text import Composed, LanguageModel, Letters, task_arithmetic
from vislab.text.composition.letters import BLANK, SYMBOLS, replaced
from vislab.text.lm.loading import revision
from vislab.text.lm.records import read_records

WEIGHTS = [1.0, 0.7]


@pytest.fixture(scope="module")
def models():
    return tiny(0), [tiny(1, "llama"), tiny(2)]


@torch.no_grad()
def by_hand(base, experts, ids):
    own, *others = (of.model(torch.tensor([ids])).logits[0].log_softmax(1) for of in (base, *experts))
    return (own + sum(w * (of - own) for w, of in zip(WEIGHTS, others, strict=True))).log_softmax(1)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.parametrize(
    "options", [{}, {"do_sample": True, "top_k": 4}, {"num_beams": 3}, {"repetition_penalty": 1.5}]
)
def test_a_model_composed_with_itself_reproduces_its_generate(kind, options):
    lm = tiny(0, kind)
    ids, mask = lm.padded([lm.encode(prompt) for prompt in PROMPTS])
    drawn = []
    for model in (lm.model, Composed(lm, [tiny(0, kind), tiny(0, kind)], WEIGHTS), Composed(lm, [lm])):
        with seeded(0):
            drawn.append(
                model.generate(ids, attention_mask=mask, max_new_tokens=12, pad_token_id=0, **options)
            )
    assert torch.equal(drawn[0], drawn[1]) and torch.equal(drawn[0], drawn[2])
    assert len(drawn[0][:, ids.shape[1] :].unique()) > 2


def test_cached_uncached_and_batched_decoding_agree_with_the_rule(models):
    (base, experts), composed = models, Composed(*models, WEIGHTS)
    rows, wanted = [base.encode(prompt) for prompt in PROMPTS], []
    for row in rows:
        ids = list(row)
        while len(ids) < len(row) + 10 and ids[-1] != base.end:
            ids.append(int(by_hand(base, experts, ids)[-1].argmax()))
        wanted.append(ids[len(row) :])
        assert composed.generate(torch.tensor([row]), max_new_tokens=10, use_cache=False)[0].tolist() == ids
    for batch_size in (1, 4):
        assert [of.ids for of in composed.with_tokenizer().decode(rows, 10, batch_size)] == wanted
    assert wanted != [of.ids for of in base.decode(rows, 10)]


def test_each_member_reads_each_token_once(models):
    lengths, composed = [], Composed(*models, WEIGHTS)
    hooks = [
        of.get_input_embeddings().register_forward_hook(lambda _, ids, __: lengths.append(ids[0].numel()))
        for of in composed.members
    ]
    composed.generate(torch.tensor([[1, 2, 3, 4]]), min_new_tokens=5, max_new_tokens=5)
    for hook in hooks:
        hook.remove()
    assert sum(lengths) == 3 * (4 + 4)


def test_top_k_comes_after_composing_and_any_members_end_stops(models):
    base, experts = models
    likely = by_hand(base, experts, [1, 2])[-1].topk(2).indices.tolist()
    with seeded(0):
        drawn = Composed(*models, WEIGHTS).generate(
            torch.tensor([[1, 2]] * 300), do_sample=True, top_k=2, temperature=5.0, max_new_tokens=1
        )
    assert set(drawn[:, -1].tolist()) == set(likely)
    experts = [tiny(1, "llama"), experts[1]]
    experts[0].model.generation_config.eos_token_id = likely[0]
    assert Composed(base, experts, WEIGHTS).with_tokenizer().decode([[1, 2]], 9)[0] == ("", likely[:1], True)


def test_scores_are_the_rules_log_probabilities(models):
    base, answers = models[0], [" b c", " a", " d a b c", " why"]
    for score, prompt, answer in zip(
        Composed(*models, WEIGHTS).with_tokenizer().score(PROMPTS, answers), PROMPTS, answers, strict=True
    ):
        ids, start = base.encode(prompt + answer), len(base.encode(prompt))
        log_p = by_hand(*models, ids)
        assert score == pytest.approx(
            sum(log_p[at - 1, ids[at]].item() for at in range(start, len(ids))), abs=1e-4
        )


def test_labels_give_the_loss_of_transformers():
    lm, ids = tiny(0), torch.tensor([[1, 2, 3, 4]])
    torch.testing.assert_close(
        Composed(lm, [tiny(0)], [0.5])(ids, labels=ids).loss, lm.model(ids, labels=ids).loss
    )


def test_a_models_own_sampling_settings_and_chat_template_are_accounted_for(tmp_path):
    lm = tiny(0)
    plain, lm.model.generation_config.no_repeat_ngram_size = lm.complete(PROMPTS, 20), 1
    lm.save(tmp_path)
    assert LanguageModel.load(tmp_path).complete(PROMPTS, 20) == plain != lm.complete(PROMPTS, 20)
    before, lm.tokenizer.chat_template = revision(str(tmp_path)), "{{ raise_exception('No system role') }}"
    lm.save(tmp_path)
    assert revision(str(tmp_path)) != before
    with pytest.raises(VislabError, match="No system role"):
        lm.frame("Be kind.")


def test_task_arithmetic_equals_composition_where_only_a_linear_layer_differs():
    base, *experts = (tiny(0, "llama") for _ in range(3))
    for seed, expert in enumerate(experts, 1):
        expert.model.lm_head = tiny(seed, "llama").model.lm_head
    before = base.model.lm_head.weight.clone()
    merged, composed = (
        task_arithmetic(base, experts, WEIGHTS),
        Composed(base, experts, WEIGHTS).with_tokenizer(),
    )
    assert merged.score(PROMPTS, [" a b"] * 4) == pytest.approx(
        composed.score(PROMPTS, [" a b"] * 4), abs=1e-4
    )
    assert torch.equal(base.model.lm_head.weight, before)


def test_what_cannot_be_composed_is_refused_with_the_reason(models):
    base, experts = models
    for words in (WORDS[:-1], WORDS[::-1]):
        with pytest.raises(VislabError, match="different vocabularies"):
            Composed(base, [tiny(1, words=words)])
    with pytest.raises(VislabError, match="one architecture"):
        task_arithmetic(base, experts)
    composed = Composed(base, experts)
    with pytest.raises(VislabError, match=r"Prompt 2 has 30 tokens, and 3 may follow.*context length.*32"):
        composed.with_tokenizer().complete(["a", "a " * 30], 3)
    with pytest.raises(VislabError, match="context length"):
        composed(torch.ones(1, 33).long())
    with pytest.raises(VislabError, match="context length"):
        composed.generate(torch.ones(1, 3).long(), max_length=50)


def test_the_command_completes_and_scores_a_users_prompts(models, tmp_path, vislab, refused):
    folders = [saved(tmp_path / "base", 0), saved(tmp_path / "one", 1, "llama"), saved(tmp_path / "two", 2)]
    file = write_lines(
        tmp_path / "p.jsonl", [{"id": 7, "prompt": prompt, "answer": " a"} for prompt in PROMPTS]
    )
    flags, lm = (
        ["text", "compose", *folders[:2], f"0.7*{folders[2]}", "--prompts", file],
        Composed(*models, WEIGHTS).with_tokenizer(),
    )
    records = read_lines(vislab(*flags, "--max-new-tokens", 6))
    assert [(of["id"], of["output"]) for of in records] == [(7, text) for text in lm.complete(PROMPTS, 6)]
    assert [of["log_probability"] for of in read_lines(vislab(*flags, "--score"))] == pytest.approx(
        lm.score(PROMPTS, [" a"] * 4)
    )
    assert "context length" in refused(*flags)
    assert "Cannot load" in refused("text", "compose", tmp_path, tmp_path, "--prompts", file)
    assert LanguageModel.load(folders[0]).fingerprint == models[0].fingerprint != models[1][1].fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"prompt": "a"}\n\n{"prompt": ', "line 3 is not JSON"),
        ('["a"]', "must be an object"),
        ('{"prompt": 3}', "needs text"),
        (" ", "no prompts"),
    ],
)
def test_a_bad_line_is_named(text, message, tmp_path):
    (tmp_path / "p.jsonl").write_text(text)
    with pytest.raises(VislabError, match=message):
        read_records(tmp_path / "p.jsonl")


def test_replacements_happen_at_once_and_the_first_counts():
    assert replaced("AKM.", ["A>K", "K>M,A>Z"]) == "KMM."


def test_undertraining_is_marked_even_if_the_training_length_is_not_tested(tmp_path):
    task = Letters(length=3, lengths=[4], columns=4, strings=8, base_steps=1, expert_steps=1, samples=8)
    marks = [
        score["value"] for score in task.measure(0, tmp_path).scores if score["metric"] == "undertrained"
    ]
    assert marks == [1]


def test_a_task_runs_through_the_study_runner_and_composed_experts_do_both_jobs(tmp_path, vislab, refused):
    small = ["length=3", "lengths=[3]", "columns=3", "base_steps=120", "expert_steps=60", "samples=32"]
    out, arms = tmp_path / "study", "expert-A,composed,task-arithmetic"
    flags = ["study", "letters", "--out", out, "--seeds", 0, "--arms", arms, "--set", *small]
    call(*flags)
    results = pd.read_csv(out / "results.csv").set_index(["arm", "cell", "metric"]).value
    assert results["composed", "length=3", "accuracy"] == results["expert-A", "length=3", "own_accuracy"] == 1
    assert results["expert-A", "length=3", "accuracy"] == 0
    assert results["composed", "all", "undertrained"] == 0
    example = json.loads((out / "runs" / "composed" / "seed0" / "result.json").read_text())["examples"][0]
    page = (out / "report.html").read_text()
    assert "composed &gt; task-arithmetic" in page and example["output"] in page
    call("report", out)
    assert (out / "report.html").read_text() == page
    assert "to run" not in vislab(*flags, "--dry-run")
    assert "holds another" in refused(*flags, "lr=0.1")
    assert "lenght" in refused(*flags, "lenght=3")


def test_a_preamble_begins_every_prompt_in_training_and_testing(tmp_path, monkeypatch):
    LanguageModel.small([*SYMBOLS, BLANK, "=", "Copy"], 16, 1, 16, 0).save(tmp_path)
    texts = []
    encode = LanguageModel.encode
    monkeypatch.setattr(
        LanguageModel, "encode", lambda lm, text, **how: texts.append(text) or encode(lm, text, **how)
    )
    sizes = {"length": 3, "lengths": [3], "columns": 3, "strings": 5, "base_steps": 1, "samples": 7}
    task = Letters(model=str(tmp_path), experts=[], preamble="Copy", **sizes)
    task.measure(0, tmp_path)
    prompts = {text for text in texts if text.endswith("=")}
    assert len(prompts) == 5 + 7
    assert all(prompt.startswith("Copy ") for prompt in prompts)
    assert task.stage(0).key != Letters(model=str(tmp_path), **sizes).stage(0).key
    with pytest.raises(VislabError, match="needs a pretrained model"):
        Letters(preamble="Copy").inputs()
