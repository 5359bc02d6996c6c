"""The parts of the generator, against exact answers."""

import copy
import math

import pytest
import torch
from conftest import randomise, sample_tokens
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import distributions
from torch.nn import functional as F

from vislab import models
from vislab.errors import VislabError
from vislab.models import Backbone, Conditioning, Sampling
from vislab.models.attention import Attention, KVCache
from vislab.models.conditioning import Condition
from vislab.models.generator import Generator
from vislab.models.noise import Noise
from vislab.models.objectives.masked import commit_counts
from vislab.models.sampling.composition import Terms
from vislab.splits import FactorSpace
from vislab.tokenizers import FSQ
from vislab.tokenizers.base import Tokens

SPACE = FactorSpace({"a": ["x", "y"], "b": ["x", "y"]})
LATTICE = FSQ([3, 5, 4])
LATTICE.build(32)
TOKENS = LATTICE.space()
OBJECTIVES = {
    "dit": models.Denoising(),
    "maskgit": models.Masked(),
    "givt": models.Masked(models.Mixture(), "vectors"),
    "mar": models.Masked(models.TokenDiffusion(), "vectors"),
    "ar": models.Causal(models.Ordinal()),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def generator(objective, **conditioning):
    parts = (copy.deepcopy(objective), Backbone(16, 4, 2), Conditioning(**conditioning))
    return randomise(Generator(*parts, TOKENS, SPACE, [0, 0])).eval()


def built_backbone(tokens, entry="adaln"):
    backbone = Backbone(16, 2, 2)
    backbone.grid = (1, 1, tokens)
    backbone.build(Conditioning(entry=entry), 2)
    return backbone


def built_conditioner(conditioner, *shape):
    conditioner.build(*shape)
    return conditioner


def batch(n):
    return TOKENS.complete(torch.randint(60, (n, 16))), Condition(torch.randint(2, (n, 2)), torch.zeros(n, 0))


def draw(model, seeds, **sampling):
    return sample_tokens(
        model, torch.zeros(len(seeds), 2, dtype=torch.long), Noise(seeds), Sampling(**sampling)
    )


@pytest.mark.parametrize("causal", [False, True])
def test_attention_equals_torchs(causal):
    layer, x = randomise(Attention(8, 2)), torch.randn(3, 5, 8)
    q, k, v = (part.unflatten(-1, (2, 4)).transpose(1, 2) for part in layer.qkv(x).chunk(3, -1))
    expected = layer.out(F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2))
    torch.testing.assert_close(layer(x, KVCache() if causal else None), expected)


@pytest.mark.parametrize(("tokens", "bf16", "error"), [(256, False, 1e-5), (16, True, 0.05)])
def test_the_fast_paths_equal_the_plain_one_within_rounding(tokens, bf16, error):
    backbone = randomise(built_backbone(tokens))
    x, condition, direction = torch.randn(2, tokens, 16), torch.randn(2, 1, 16), torch.randn(2, tokens, 16)

    def output_and_gradients(bf16):
        with torch.autocast("cpu", enabled=bf16):
            output = backbone(x, condition).float()
        return output, torch.cat([of.flatten() for of in torch.autograd.grad(output, weights, direction)])

    weights = list(backbone.parameters())
    fast = output_and_gradients(bf16)
    for block in backbone.blocks:  # a hook on the pattern rules out the fused kernel
        block.attention.pattern.register_forward_hook(lambda *_: None)
    for own, plain in zip(fast, output_and_gradients(bf16=False), strict=True):
        assert 0 < (own - plain).norm() < error * plain.norm()


@pytest.mark.parametrize("entry", ["adaln", "prefix", "grid", "cross-attention"])
def test_cached_keys_and_values_change_nothing(entry):
    backbone = randomise(built_backbone(6, entry))
    x, condition, memory = torch.randn(2, 6, 16), torch.randn(2, 6, 16), KVCache()
    stepwise = torch.cat([backbone(part, condition, cache=memory) for part in x.split([1, 3, 2], 1)], 1)
    torch.testing.assert_close(stepwise, backbone(x, condition, cache=KVCache()), atol=1e-4, rtol=0)
    assert not torch.allclose(stepwise, backbone(x, 2 * condition, cache=KVCache()), atol=1e-2)


@given(st.integers(1, 300), st.integers(1, 400))
def test_every_step_commits_tokens_and_none_is_left(tokens, steps):
    counts = commit_counts(tokens, steps)
    assert (sum(counts), len(counts)) == (tokens, min(steps, tokens))
    assert min(counts) >= 1


def test_the_masked_loss_is_on_hidden_tokens_which_the_model_cannot_see():
    model, (tokens, condition) = generator(models.Masked()), batch(4)
    masked = torch.arange(16).expand(4, 16) < 5
    model.objective.training_mask = lambda batch: masked
    embedded = model.conditioner(condition, torch.ones(4, 2, dtype=torch.bool))
    altered = Tokens(tokens.vectors, tokens.ids.where(~masked, 0))
    logits = model.objective.head.logits(model.backbone(model.objective.inputs(altered, masked), embedded))
    expected = F.cross_entropy(logits[:, :5].mT, tokens.ids[:, :5])
    torch.testing.assert_close(model.loss(tokens, condition, model)["loss"], expected)


@pytest.mark.parametrize("order", ["random", "confidence"])
@pytest.mark.parametrize("steps", [1, 5, 99])
def test_committed_tokens_stay_even_when_all_confidences_tie(order, steps):
    model, shown = generator(models.Masked()), []
    randomise(model.objective.head, scale=0)
    inputs = model.objective.inputs
    model.objective.inputs = lambda tokens, masked: (
        shown.append((tokens.ids.clone(), masked)) or inputs(tokens, masked)
    )
    final = draw(model, range(3), steps=steps, order=order, order_noise=0)
    left = 16
    for (ids, masked), count in zip(shown, commit_counts(16, steps), strict=True):
        assert masked.sum(1).tolist() == [left] * 3
        assert torch.equal(ids[~masked], final[~masked])
        left -= count


def test_confidence_order_commits_the_surest_tokens_first():
    model, masks = generator(models.Masked()), []
    sure = torch.arange(16.0)[:, None] * F.one_hot(torch.tensor(7), 60) + 20 * (torch.arange(60) == 7)
    model.backbone.forward = lambda x, condition: (sure / 3).expand(len(x), 16, 60)
    model.objective.head.logits = torch.nn.Identity()
    inputs = model.objective.inputs
    model.objective.inputs = lambda tokens, masked: masks.append(masked) or inputs(tokens, masked)
    draw(model, [1], steps=2, order="confidence", order_noise=0, temperature=0.8)
    assert masks[1][0].tolist() == [True] * 11 + [False] * 5


def test_log_uniform_masks_often_hide_few_tokens():
    hidden = generator(models.Masked(mask_ratios="log-uniform")).objective.training_mask(4000).sum(1)
    assert hidden.unique().tolist() == list(range(1, 17))
    assert (hidden <= 3).float().mean() == pytest.approx(math.log(4, 17), abs=0.04)


def test_block_masks_hide_neighbours():
    def edges(masks):
        hidden = generator(models.Masked(masks=masks)).objective.training_mask(500).view(-1, 4, 4)
        return (hidden.diff(dim=1).sum() + hidden.diff(dim=2).sum()) / 500, hidden.float().mean().item()

    (block, block_share), (random, random_share) = edges("block"), edges("random")
    assert block < 0.7 * random
    assert block_share == pytest.approx(random_share, abs=0.04)


def test_jepa_trains_the_student_towards_a_teacher_that_sees_all_tokens():
    model, (tokens, condition) = generator(models.Masked(jepa=models.Jepa([1], weight=0.5))), batch(4)
    teacher, masked = randomise(copy.deepcopy(model), 0.2), torch.arange(16).expand(4, 16) < 5
    model.objective.training_mask = lambda batch: masked
    randomise(model.objective.jepa, scale=0)
    losses = model.loss(tokens, condition, teacher)
    assert losses["jepa"].item() == pytest.approx(1, abs=1e-3)  # normalised targets against zeros
    torch.testing.assert_close(losses["loss"], losses["token"] + 0.5 * losses["jepa"])

    randomise(model.objective.jepa)
    loss = model.loss(tokens, condition, teacher)["jepa"]
    loss.backward()
    assert model.backbone.blocks[1].up.weight.grad.any()
    assert model.backbone.blocks[2].up.weight.grad is None
    assert all(weight.grad is None for weight in teacher.parameters())
    altered = Tokens(tokens.vectors, tokens.ids.where(~masked, 0))
    assert model.loss(altered, condition, teacher)["jepa"] != loss


def test_the_collapse_monitor_reads_zero_when_targets_ignore_the_image():
    model, (tokens, condition) = generator(models.Masked(jepa=models.Jepa())), batch(8)
    collapsed = copy.deepcopy(model)
    randomise(collapsed.objective.embed, scale=0)
    randomise(collapsed.conditioner, scale=0)
    assert model.loss(tokens, condition, collapsed)["target_variance"] < 1e-6
    assert model.loss(tokens, condition, model)["target_variance"] > 0.01


def test_the_mixture_likelihood_equals_torchs():
    head, hidden, x = models.Mixture(3), torch.randn(5, 8), 30 * torch.randn(5, 3)
    head.build(TOKENS, 8)
    log_weight, mean, scale = head.parameters_at(hidden)
    parts = distributions.Independent(distributions.Normal(mean, scale), 1)
    expected = -distributions.MixtureSameFamily(distributions.Categorical(logits=log_weight), parts).log_prob(
        x
    )
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(head.loss(hidden, Tokens(x, None)), expected.mean())


def test_the_ordinal_head_is_a_discretised_logistic():
    head = models.Ordinal()
    head.build(TOKENS, 8)
    head.out.bias.data = torch.tensor([0.3, -1.0] * 3)
    for probabilities, levels in zip(head.predict(torch.zeros(8)).exp(), (3, 5, 4), strict=True):
        edges = [-torch.inf, *(level + 0.5 for level in range(levels - 1)), torch.inf]
        expected = torch.tensor(stats.logistic((levels - 1) / 2 + 0.3, torch.e**-1).cdf(edges)).diff()
        torch.testing.assert_close(probabilities, F.pad(expected, (0, 5 - levels)).float())


def test_digits_are_the_coordinates_of_fsqs_codes():
    head = models.PerDimension()
    head.build(TOKENS, 8)
    ranks = torch.stack([column.unique(return_inverse=True)[1] for column in TOKENS.codebook.T], dim=1)
    assert torch.equal(torch.arange(60)[:, None] // head.place_values % head.levels, ranks)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_sample_does_not_depend_on_its_batch(name):
    model = generator(OBJECTIVES[name])
    together = draw(model, range(4))
    torch.testing.assert_close(draw(model, [2]), together[2:3], atol=1e-3, rtol=0)
    assert not torch.equal(together[2], together[3])


def test_the_composition_rule():
    base, first, second = torch.randn(3, 2, 1, 4)
    terms = Terms.compose(base, [(2.0, first), (-0.5, second)])
    torch.testing.assert_close(terms.mix(terms.conditions), base + 2 * (first - base) - 0.5 * (second - base))
    assert torch.equal(Terms.compose(base, [(1.0, first)]).conditions, first)


@pytest.mark.parametrize("name", ["dit", "maskgit", "mar", "ar"])
def test_guidance_moves_between_the_null_and_the_condition(name):
    model, other = generator(OBJECTIVES[name], null=0.1), torch.ones(2, 2, dtype=torch.long)
    assert torch.equal(
        draw(model, [0, 1], guidance=0), sample_tokens(model, other, Noise([0, 1]), Sampling(guidance=0))
    )
    torch.testing.assert_close(draw(model, [0], guidance=1 + 1e-6), draw(model, [0]), atol=1e-3, rtol=0)
    assert not torch.equal(draw(model, [0, 1], guidance=4), draw(model, [0, 1]))


@pytest.mark.parametrize(
    ("name", "null", "sampling", "message"),
    [
        ("dit", 0, {"guidance": 2}, "trained on the null condition"),
        ("givt", 0.1, {"guidance": 2}, "Mixture takes no guidance"),
        ("mar", 0, {"order": "confidence"}, "gives no confidence"),
        ("dit", 0, {"temperature": 0.5}, "takes no sampling temperature"),
        ("ar", 0, {"steps": 4}, "takes no sampling steps"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(name, null, sampling, message):
    with pytest.raises(VislabError, match=message):
        draw(generator(OBJECTIVES[name], null=null), [0], **sampling)


def test_exact_values_are_drawn_from_the_class_and_for_each_factor_apart():
    conditioner = built_conditioner(Conditioning(), SPACE, [1, 1], 8)
    classes = torch.tensor([[0, 0], [0, 1], [1, 0]] * 2)
    conditioner.fit_value_bank(Condition(classes, classes + torch.tensor([0.1] * 3 + [0.2] * 3)[:, None]))
    drawn = conditioner.sample_values(torch.ones(200, 2, dtype=torch.long), Noise(range(200))).exact
    torch.testing.assert_close(
        drawn.unique(dim=0), torch.tensor([[1.1, 1.1], [1.1, 1.2], [1.2, 1.1], [1.2, 1.2]])
    )


@pytest.mark.parametrize(
    ("settings", "reads_exact", "reads_class"),
    [({}, True, False), ({"quantised": True}, False, True), ({"hidden": ["b"]}, False, False)],
)
def test_what_the_conditioner_reads(settings, reads_exact, reads_class):
    conditioner = built_conditioner(Conditioning(**settings), SPACE, [0, 1], 8)
    condition = Condition(
        torch.tensor([[0, 0], [0, 0], [0, 1], [1, 0]]), torch.tensor([[0.1], [0.2], [0.1], [0.1]])
    )
    conditioner.fit_value_bank(condition)
    first, *others = conditioner(condition, torch.ones(4, 2, dtype=torch.bool))
    assert [not torch.allclose(first, other) for other in others] == [reads_exact, reads_class, True]


def test_factors_drop_out_independently_and_together():
    known = built_conditioner(Conditioning(dropout=0.2, null=0.1), SPACE, [0, 0], 8).drop(batch(20_000)[1])
    assert known.float().mean() == pytest.approx(0.9 * 0.8, abs=0.01)
    assert (~known).all(1).float().mean() == pytest.approx(0.1 + 0.9 * 0.2**2, abs=0.01)


@pytest.mark.parametrize("embedding", ["mlp", "linear"])
@pytest.mark.parametrize("timed", [False, True])
def test_only_linear_conditioning_makes_the_modulation_additive_in_the_factors(embedding, timed):
    model = generator(models.Denoising(), embedding=embedding)
    cells = Condition(torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]]), torch.zeros(4, 0))
    time = torch.randn(1, 16).expand(4, -1) if timed else None
    adaln_input = model.backbone.adaln_input(model.conditioner(cells), time)
    neither, second, first, both = model.backbone.blocks[0].modulation(adaln_input)
    assert (first - neither).norm() > 0.1
    assert torch.allclose(both, first + second - neither, atol=1e-5) == (embedding == "linear")


def test_eta_changes_a_denoisers_samples_whatever_their_batch_and_others_refuse_it():
    model = generator(models.Denoising())
    ancestral = draw(model, [0, 1, 2], eta=1)
    assert not torch.allclose(ancestral, draw(model, [0, 1, 2], eta=0), atol=0.01)
    torch.testing.assert_close(draw(model, [2], eta=1), ancestral[2:], atol=1e-4, rtol=0)
    assert torch.equal(draw(model, [0], eta=1), draw(model, [0]))
    with pytest.raises(VislabError, match="eta"):
        draw(generator(models.Masked()), [0], eta=1)
    with pytest.raises(VislabError, match="eta must be 0 to 1"):
        Sampling(eta=1.5)


def test_cross_attention_equals_torchs_and_is_the_conditions_only_way_in():
    backbone = randomise(built_backbone(6, "cross-attention"))
    layer, x, factors = backbone.cross[0], torch.randn(3, 6, 16), torch.randn(3, 2, 16)
    parts = (layer.query(F.layer_norm(x, [16])), *layer.key_value(factors).chunk(2, -1))
    mixed = F.scaled_dot_product_attention(*(part.unflatten(-1, (2, 8)).transpose(1, 2) for part in parts))
    torch.testing.assert_close(layer(x, factors), layer.out(mixed.transpose(1, 2).flatten(2)))
    assert not torch.allclose(backbone(x, factors), backbone(x, -factors), atol=1e-2)
    for layer in backbone.cross:
        layer.out.weight.data.zero_()
    torch.testing.assert_close(backbone(x, factors), backbone(x, -factors))
