"""The remedies, against exact answers."""

import copy

import numpy as np
import pytest
import torch
from conftest import randomise
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions
from torch.nn import functional as F

from vislab import models
from vislab.datasets.builtin.shapes2d import SHAPES, Shapes2D, paint, shape_coverage
from vislab.errors import VislabError
from vislab.metrics.judges.shapes.geometric import GeometricJudge
from vislab.models import Backbone, Conditioning, LocalBackbone, Noise, Sampling, Site, TokenSpace
from vislab.models.conditioning import Condition
from vislab.models.generator import Generator
from vislab.runs.prompts import CellPrompts
from vislab.runtime import seeded
from vislab.splits import FactorSpace, Split
from vislab.tokenizers import Posed

SPACE = FactorSpace({"a": ["x", "y"], "b": ["x", "y", "z"]})
PROMPTS = CellPrompts(Split.explicit(SPACE, ["a=y,b=z"]))
CODEBOOK = torch.randn(32, 3, generator=torch.Generator().manual_seed(0))
TOKENS = TokenSpace((1, 2, 2), 3, CODEBOOK)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def built(head):
    head.build(TOKENS, 8)
    return randomise(head)


def generator(objective, backbone=None, tokens=TOKENS, **conditioning):
    """The factor b has one exact value: 0, 10 or 50."""
    parts = (copy.deepcopy(objective), backbone or Backbone(16, 2, 2), Conditioning(**conditioning))
    model = randomise(Generator(*parts, tokens, SPACE, [0, 1])).eval()
    classes = torch.tensor([[0, 0], [1, 1], [0, 2]])
    model.conditioner.fit_value_bank(Condition(classes, torch.tensor([[0.0], [10], [50]])))
    return model


def embedded(model, a, b, value=None):
    value = (0.0, 10.0, 50.0)[b] if value is None else value
    return model.conditioner(Condition(torch.tensor([[a, b]]), torch.tensor([[value]])))


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_distance_head_is_a_gaussian_restricted_to_the_codes(diagonal):
    head, hidden = built(models.Distance(diagonal=diagonal)), torch.randn(5, 8)
    gaussian = distributions.Normal(head.vector(hidden), 0.1 + F.softplus(head.scale(hidden)))
    expected = gaussian.log_prob(CODEBOOK[:, None]).sum(2).T.log_softmax(1)
    torch.testing.assert_close(head.predict(hidden).log_softmax(1), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [models.SoftCategorical, models.Distance])
def test_soft_labels_and_regression_enter_the_loss_as_written(kind):
    head, hidden = built(kind(regression=3, soft_labels=0.5)), torch.randn(5, 8)
    target = TOKENS.complete(torch.randint(32, (5,)))
    labels = (-torch.cdist(target.vectors, CODEBOOK).square() / (2 * 0.5**2)).softmax(1)
    cross_entropy = -(labels * head.predict(hidden).log_softmax(1)).sum(1).mean()
    error = (head.vector(hidden) - target.vectors).square().mean()
    torch.testing.assert_close(head.loss(hidden, target), cross_entropy + 3 * error)
    assert torch.equal(built(kind()).labels(target), target.ids)


def test_label_smoothing_spreads_its_share_of_the_label_over_all_codes():
    head, hidden = built(models.SmoothedCategorical(smoothing=0.2)), torch.randn(5, 8)
    target = TOKENS.complete(torch.randint(32, (5,)))
    labels = 0.8 * F.one_hot(target.ids, 32) + 0.2 / 32
    expected = -(labels * head.predict(hidden).log_softmax(1)).sum(1).mean()
    torch.testing.assert_close(head.loss(hidden, target), expected)


@pytest.mark.parametrize(("bits", "digits"), [(1, [2] * 5), (2, [4, 4, 2]), (9, [32])])
def test_a_bitwise_head_draws_each_id_as_often_as_its_loss_says(bits, digits):
    head, hidden = built(models.Bitwise(bits=bits)), torch.randn(1, 8)
    assert head.levels.tolist() == digits
    chances = torch.stack([(-head.loss(hidden, TOKENS.complete(id[None]))).exp() for id in torch.arange(32)])
    ids, log_p = head.draw(lambda: head.predict(hidden.expand(2, 10_000, 8)), 10_000, Noise(range(2)), 1)
    torch.testing.assert_close(log_p.exp(), chances[ids])
    torch.testing.assert_close(ids.flatten().bincount(minlength=32) / 20_000, chances, atol=0.012, rtol=0)


def test_a_local_backbone_is_local_and_equivariant_and_has_its_sites():
    backbone = LocalBackbone(width=8, depth=2, kernel=3)
    backbone.grid = (1, 11, 12)
    backbone.build(Conditioning(), 2)
    randomise(backbone)
    condition, spot = torch.randn(1, 2, 8), torch.zeros(1, 11, 12, 8)
    spot[0, 5, 5] = torch.randn(8)

    def response(x):
        outputs = backbone(torch.cat([x, 0 * x]).flatten(1, 2), condition.expand(2, -1, -1))
        return (outputs[0] - outputs[1]).unflatten(0, (11, 12))

    expected = torch.zeros(11, 12, dtype=torch.bool)
    expected[3:8, 3:8] = True
    assert torch.equal(response(spot).abs().amax(2) > 1e-6, expected)
    torch.testing.assert_close(response(spot.roll(1, 2)), response(spot).roll(1, 1), atol=1e-5, rtol=0)
    sites = [name for name, part in backbone.blocks[0].named_modules() if isinstance(part, Site)]
    assert sites == ["neurons", "residual"]


def test_a_hybrid_block_is_the_transformers_after_a_convolution_over_the_grid():
    backbone = models.HybridBackbone(width=8, depth=1)
    backbone.grid = (1, 2, 3)
    backbone.build(Conditioning(), 2)
    hybrid, plain = randomise(backbone).blocks[0], Backbone(width=8).make_block()
    plain.load_state_dict(hybrid.state_dict(), strict=False)
    with torch.no_grad():  # each token takes in the one below it
        hybrid.convolution.weight.zero_()[:, 0, 2, 1] = 1
        hybrid.convolution.bias.zero_()
    x, adaln_input = torch.randn(2, 6, 8), torch.randn(2, 1, 8)
    below = torch.cat([x[:, 3:], torch.zeros(2, 3, 8)], dim=1)
    torch.testing.assert_close(hybrid(x, adaln_input, None), plain(x + below, adaln_input, None))


def test_with_a_full_convolution_each_neuron_reads_a_tokens_neighbours():
    backbone = models.HybridBackbone(width=8, depth=1, convolution="full")
    backbone.grid = (1, 4, 5)
    backbone.build(Conditioning(), 2)
    up, spot = randomise(backbone).blocks[0].up, torch.zeros(1, 4, 5, 8)
    spot[0, 1, 3, 0] = 1
    response = (up(spot.flatten(1, 2)) - up.bias).view(4, 5, 16)
    expected = torch.zeros(4, 5, 16)
    expected[:3, 2:] = up.weight[:, 0].flip(1, 2).movedim(0, 2)
    torch.testing.assert_close(response, expected)


@pytest.mark.parametrize(("interaction", "expected"), [(0, 0), (2, 4)])
def test_the_independence_loss_is_the_squared_interaction_of_two_factors(interaction, expected):
    objective = models.CoInD("noise")

    def denoise(backbone, condition, noisy, time):
        a, b = condition[:, :1], condition[:, 1:]
        return noisy.sin() + time[:, None, None] / 1000 + a * noisy + 3 * b + interaction * a * b

    objective.denoise = denoise
    tokens, known = TOKENS.complete(torch.randint(32, (6, 4))), torch.ones(6, 2, 1)
    assert objective.independence_loss(None, tokens, known, 0 * known) == pytest.approx(expected, abs=1e-4)


def test_it_sets_one_factor_against_all_the_rest():
    """Only all three together interact here, which no pair of factors would show."""
    objective = models.CoInD("noise")
    objective.denoise = lambda backbone, condition, noisy, time: noisy + condition.prod(1, keepdim=True)
    tokens, known = TOKENS.complete(torch.randint(32, (6, 4))), torch.ones(6, 3, 1)
    assert objective.independence_loss(None, tokens, known, 0 * known) == pytest.approx(1, abs=1e-4)


def test_coind_adds_its_loss_to_that_of_dit():
    tokens = TOKENS.complete(torch.randint(32, (6, 4)))
    condition = Condition(torch.randint(2, (6, 2)), torch.rand(6, 1))
    losses = []
    for objective in (models.Denoising(), models.CoInD(weight=2)):
        model = generator(objective, dropout=0.2)
        with seeded(0):
            losses.append(model.loss(tokens, condition, model))
    plain, coind = losses
    assert coind["independence"] > 0
    torch.testing.assert_close(coind["loss"], plain["loss"] + 2 * coind["independence"])


@pytest.mark.parametrize("guidance", [1, 3])
def test_contrast_guidance_subtracts_the_request_with_each_factor_changed(guidance):
    model, sampling = generator(models.Denoising(), null=0.1), Sampling(guidance=guidance, contrast=0.25)
    terms = PROMPTS.terms(model, Noise(range(40)), sampling, torch.zeros(40, dtype=torch.int64))
    assert terms.coefficients == (*([-2] if guidance == 3 else []), guidance + 0.5, -0.25, -0.25)
    *_, request, other_a, other_b = terms.conditions.split(40)
    torch.testing.assert_close(request, embedded(model, 0, 0).expand_as(request))
    torch.testing.assert_close(other_a, embedded(model, 1, 0).expand_as(request))
    is_b = torch.stack([(other_b - embedded(model, 0, b)).abs().amax((1, 2)) < 1e-5 for b in (1, 2)])
    assert is_b.any(0).all()
    assert is_b.any(1).all()


def test_overprompting_moves_a_value_away_from_the_other_classes_unless_it_is_given():
    model, values = generator(models.Denoising()), torch.tensor([[torch.nan], [torch.nan], [48]])
    terms = PROMPTS.terms(
        model, Noise(range(3)), Sampling(overprompt=0.2), torch.tensor([0, 2, 2]), values=values
    )
    expected = [embedded(model, 0, 0, -6.0), embedded(model, 0, 2, 59.0), embedded(model, 0, 2, 48.0)]
    torch.testing.assert_close(terms.conditions, torch.cat(expected))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: models.SmoothedCategorical(smoothing=1), "smoothing"),
        (lambda: models.Distance(regression=-1), "regression"),
        (lambda: models.SoftCategorical(soft_labels=float("nan")), "soft_labels"),
        (lambda: models.Distance().build(TokenSpace((1, 1, 1), 3), 8), "discrete tokens"),
        (lambda: models.Bitwise().build(TokenSpace((1, 1, 1), 3, CODEBOOK[:6]), 8), "power of two"),
        (lambda: LocalBackbone(kernel=4), "odd"),
        (lambda: generator(models.Causal(), LocalBackbone()), "causal"),
        (lambda: generator(models.Masked(), LocalBackbone(), entry="prefix"), "prefix"),
        (lambda: generator(models.Masked(), LocalBackbone(), TokenSpace((2, 2, 2), 3, CODEBOOK)), "clips"),
        (lambda: generator(models.Causal(), models.HybridBackbone()), "causal"),
        (
            lambda: generator(models.Masked(), models.HybridBackbone(), entry="prefix"),
            "HybridBackbone has no",
        ),
        (lambda: models.HybridBackbone(convolution="wide"), "convolution"),
        (lambda: models.Denoising("velocity", shift=2), "flow matching"),
        (lambda: models.Denoising(shift=float("nan")), "shift must be"),
        (lambda: generator(models.CoInD()), "dropout"),
        (lambda: generator(models.CoInD(), dropout=0.2, hidden=["a"]), "hidden"),
        (lambda: Sampling(contrast=-1), "contrast"),
        (lambda: Sampling(contrast=1, guidance=0), "guidance"),
        (lambda: Sampling(overprompt=1, compose="seen"), "compose"),
        (lambda: generator(models.Denoising(), quantised=True).check(Sampling(overprompt=1)), "exact values"),
        (lambda: generator(models.Denoising(), hidden=["b"]).check(Sampling(overprompt=1)), "exact values"),
        (lambda: generator(models.Masked(models.Mixture())).check(Sampling(contrast=1)), "contrast"),
        (lambda: Posed(noise=-1), "noise"),
        (lambda: Posed(noise=float("inf")), "noise"),
        (lambda: models.Coordinates(entry="prefix"), "entry"),
    ],
)
def test_what_cannot_act_is_refused(make, cause):
    with pytest.raises(VislabError, match=cause):
        make()


def drawn(shape, centre, radius, color=(0.1, 0.2, 0.9)):
    covered = shape_coverage(shape, torch.tensor([centre]), torch.tensor([radius]), 32)
    return paint(covered, torch.tensor([color]))


@given(st.sampled_from(list(SHAPES)), st.floats(0.4, 0.6), st.floats(0.4, 0.6), st.floats(0.25, 0.35))
def test_posed_measures_centre_size_and_colour(shape, x, y, radius):
    tokenizer = Posed(dim=2)
    tokenizer.build(32)
    own, half = (tokenizer.to_latents(drawn(shape, (x, y), r)).flatten()[2:] for r in (radius, radius / 2))
    assert own[:2].tolist() == pytest.approx([2 * x - 1, 2 * y - 1], abs=0.01)
    assert (own[2] - half[2]).item() == pytest.approx(np.log(2), abs=0.08)
    assert own[3:].tolist() == pytest.approx([-0.9, -0.8, -0.1], abs=0.05)


def test_posed_refuses_batches_of_one():
    tokenizer = Posed()
    tokenizer.build(32)
    with pytest.raises(VislabError, match="batch_size of at least 2"):
        tokenizer.train().loss(torch.rand(1, 3, 32, 32))


def test_posed_restores_a_large_triangle_after_seeing_only_small_ones():
    source, tokenizer = Shapes2D(per_cell=32), Posed(width=32)
    is_large_triangle = (source.table.labels[:, 0] == 1) & (source.table.labels[:, 2] == 0)
    seen, held_out = (source.images(np.flatnonzero(rows)) for rows in (~is_large_triangle, is_large_triangle))
    tokenizer.build(32)
    assert tokenizer.reconstruct(torch.ones(2, 3, 32, 32)).eq(1).all()
    optimizer = torch.optim.Adam(tokenizer.train().parameters(), 0.01, fused=True)
    for _ in range(150):
        optimizer.zero_grad()
        tokenizer.loss(seen[torch.randint(len(seen), (16,))]).backward()
        optimizer.step()
    reading = GeometricJudge().read(tokenizer.eval().reconstruct(held_out))
    assert torch.equal(reading.classes, torch.from_numpy(source.table.labels[is_large_triangle]))
    assert reading.well_formed.float().mean() > 0.9
