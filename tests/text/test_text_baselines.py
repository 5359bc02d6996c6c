"""The baselines of steering tokens, against their formulas and against peft."""

import copy

import pytest
import torch
from languages import tiny

from vislab.runtime import seeded
from vislab.text import Steerer
from vislab.text.lm.models import Answer
from vislab.text.steering.baselines import ActivationAddition, LMSteer, MergedLora
from vislab.text.steering.behaviours import Behaviour
from vislab.text.steering.distillation import Distillation, Lesson

IDS = torch.tensor([[1, 2, 3, 4, 5]])
BEHAVIOURS = [Behaviour(word, "pattern", word, [word]) for word in ("shout", "once")]


@pytest.fixture(params=["gpt2", "llama"])
def plain(request):
    steerer = Steerer(tiny(0, request.param))
    before = logits(steerer.lm.model)
    yield steerer
    assert torch.equal(logits(steerer.lm.model), before), "A baseline changed the teacher."
    assert all(weight.requires_grad and weight.grad is None for weight in steerer.lm.model.parameters())


@torch.no_grad()
def logits(model):
    return model(IDS).logits


@torch.no_grad()
def test_caa_is_the_difference_of_mean_activations(plain):
    def mean_activation(questions, answers):
        means = []
        for question, answer in zip(questions, answers, strict=True):
            ids = torch.tensor([plain.lm.encode(f"<user> {question} <bot>") + answer.ids])
            hidden = plain.lm.model(ids, output_hidden_states=True).hidden_states[1]
            means.append(hidden[0, -len(answer.ids) - 1 : -1].mean(0))  # from the prompt's last token on
        return sum(means) / len(means)

    questions = ["a", "why b c"]
    instructed = [Answer("", [10, 11, 0], True), Answer("", [10], False)]
    uninstructed = [Answer("", [1], False), Answer("", [2, 0], True)]
    lessons = [Lesson(questions[row], BEHAVIOURS[:1], 0, instructed[row]) for row in (0, 1)]
    change = ActivationAddition(plain, 1, None).learn(lessons, uninstructed)
    expected = mean_activation(questions, instructed) - mean_activation(questions, uninstructed)
    torch.testing.assert_close(change["vector"], expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_caa_adds_its_vectors_from_the_prompts_last_token_on(plain):
    """Before the first block, that is adding them to those tokens' embeddings."""
    with seeded(0):
        vectors = torch.randn(2, 16)
    steered = ActivationAddition(plain, 0.5, 0).steered([{"vector": vector} for vector in vectors])
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True, "pad_token_id": 0}
    output = steered.lm.model.generate(IDS, min_new_tokens=3, **options)
    embeddings = plain.lm.model.get_input_embeddings()(output.sequences[:, :-1])
    embeddings[:, 4:] += 0.5 * vectors.sum(0)
    expected = plain.lm.model(inputs_embeds=embeddings).logits[:, 4:]
    torch.testing.assert_close(torch.stack(output.logits, 1), expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_lm_steer_transforms_the_output_embeddings(plain):
    with seeded(0):
        matrices = torch.randn(2, 16, 16)
    steered = LMSteer(plain, 0.5).steered([{"matrix": matrix} for matrix in matrices])
    embeddings = plain.lm.model.get_output_embeddings().weight
    transformed = torch.stack([row + 0.5 * matrices.sum(0) @ row for row in embeddings])
    expected = plain.lm.model.base_model(IDS).last_hidden_state @ transformed.T
    torch.testing.assert_close(logits(steered.lm.model), expected, atol=1e-4, rtol=1e-4)


def test_lora_steers_and_merges_as_peft_does(plain):
    import peft

    baseline = MergedLora(plain, 0.7, rank=2, density=0.5, merge_seed=3)
    lessons = [plain.lessons(["a", "why b"], [behaviour], 3) for behaviour in BEHAVIOURS]
    changes = [baseline.learn(each, Distillation(steps=3), seed=0) for each in lessons]
    is_gpt2 = plain.lm.model.config.model_type == "gpt2"
    config = peft.LoraConfig(r=2, lora_alpha=2, fan_in_fan_out=is_gpt2)
    reference = peft.get_peft_model(copy.deepcopy(plain.lm.model), config, "A")
    reference.add_adapter("B", config)
    for adapter, change in zip("AB", changes, strict=True):
        for name, weight in change.items():
            layer, _, factor = name.rpartition(".")
            reference.base_model.model.get_submodule(f"{layer}.lora_{factor}.{adapter}").weight.data = weight

    def assert_equal_to(adapter, chosen):
        reference.set_adapter(adapter)
        steered = logits(baseline.steered(chosen).lm.model)
        torch.testing.assert_close(steered, logits(reference), atol=1e-3, rtol=1e-3)
        assert (steered - logits(plain.lm.model)).abs().max() > 0.1

    reference.add_weighted_adapter(["A"], [0.7], "alone", "cat")
    assert_equal_to("alone", changes[:1])
    if not is_gpt2:  # there peft draws its masks for transposed matrices
        with pytest.MonkeyPatch.context() as patch, seeded(0):
            drawn = torch.Generator().manual_seed(3)  # apart from the draws that start peft's new adapter
            patch.setattr(torch, "bernoulli", lambda shares: shares.bernoulli(generator=drawn))
            full_rank = {"combination_type": "dare_linear_svd", "svd_rank": 16, "density": 0.5}
            reference.add_weighted_adapter(["A", "B"], [0.7, 0.7], "merged", **full_rank)
        assert_equal_to("merged", changes)
