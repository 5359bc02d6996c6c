"""Tokens of several codes: the tokenizers that make them, and the chain of heads that draws them."""

import itertools

import numpy as np
import pytest
import torch
from conftest import randomise, sample_tokens
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.decomposition import TruncatedSVD

from vislab import models
from vislab.datasets.builtin.shapes2d import Shapes2D
from vislab.errors import VislabError
from vislab.models import Backbone, Conditioning, Noise, Sampling, Terms
from vislab.models.conditioning import Condition
from vislab.models.generator import Generator
from vislab.models.heads.product_codes import Chain
from vislab.models.sampling.experts import Expert
from vislab.runtime import seeded
from vislab.splits import FactorSpace
from vislab.tokenizers import Matte, Patches
from vislab.tokenizers.base import TokenSpace
from vislab.tokenizers.outlines import random_outlines

IMAGES = Shapes2D(per_cell=4).images(np.arange(32))
ALONE = Terms((1,), torch.empty(0))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def space_of(codes, *group_dims):
    return TokenSpace((1, 2, 2), sum(group_dims), torch.randn(codes, sum(group_dims)), group_dims=group_dims)


def fitted(tokenizer):
    tokenizer.build(32)
    tokenizer.fit_statistics(IMAGES)
    tokenizer.fit_codebook(IMAGES)
    tokenizer.fit_scale(tokenizer.encode_raw(IMAGES))
    return tokenizer


def generator(objective, space):
    factors = FactorSpace({"a": ["x", "y"]})
    return randomise(Generator(objective, Backbone(8, 1), Conditioning(), space, factors, [0])).eval()


@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), st.integers(2, 4))
def test_a_vector_snaps_to_the_nearest_of_all_products(group_dims, codes):
    with seeded(codes):
        space, vectors = space_of(codes, *group_dims), torch.randn(5, 4, sum(group_dims))
    every_id = torch.tensor(list(itertools.product(range(codes), repeat=len(group_dims))))
    nearest = torch.cdist(vectors, space.complete(every_id).vectors[None]).argmin(-1)
    tokens = space.complete(vectors)
    assert torch.equal(tokens.ids, every_id[nearest])
    assert torch.equal(space.complete(tokens.vectors).ids, tokens.ids)


def test_patches_restore_what_scikit_learns_decomposition_does():
    tokenizer = fitted(Patches(dim=6, codes=None, shuffle_channels=False))
    colors, patterns = tokenizer.colors_and_patterns(IMAGES)
    svd = TruncatedSVD(6, algorithm="arpack")
    expected = svd.inverse_transform(svd.fit_transform(patterns.flatten(0, 2).double().numpy()))
    restored = tokenizer.colors_and_patterns(tokenizer.from_latents(tokenizer.to_latents(IMAGES)))
    torch.testing.assert_close(restored[0], colors)
    np.testing.assert_allclose(restored[1].flatten(0, 2), expected, atol=1e-4)


def test_a_faint_pattern_keeps_much_of_its_weight():
    tokenizer = fitted(Patches(codes=None))
    bold, faint = (tokenizer.to_latents(images)[:, 3:].norm() for images in (IMAGES, IMAGES / 10))
    assert faint > bold / 3


def test_shuffled_channels_let_patches_code_a_colour_that_they_never_saw():
    def error(shuffle_channels):
        tokenizer = fitted(Patches(dim=24, codes=None, shuffle_channels=shuffle_channels))
        green = IMAGES[:, [1, 0, 2]]
        return (tokenizer.reconstruct(green) - green).square().mean()

    assert error(True) < error(False) / 2


def test_more_groups_restore_better():
    def error(groups):
        return (fitted(Patches(dim=8, codes=8, groups=groups)).reconstruct(IMAGES) - IMAGES).square().mean()

    assert error(None) > error(2) > error(8)


@pytest.mark.parametrize(("tokenizer", "shape"), [(Patches(groups=3), (16, 6)), (Matte(groups=2), (4, 3))])
def test_ids_and_vectors_decode_alike(tokenizer, shape):
    tokens = fitted(tokenizer).encode(IMAGES)
    assert tokens.ids.shape[1:] == tokenizer.space().id_shape == shape
    direct = tokenizer.from_latents(tokenizer.to_latents(IMAGES)).clamp(0, 1)
    for form in tokens:
        torch.testing.assert_close(tokenizer.decode(form), direct, atol=1e-4, rtol=0)


def test_matte_has_as_many_colours_as_it_is_told():
    assert len(fitted(Matte(colors=4)).centres[:, -3:].unique(dim=0)) == 4


def test_made_up_outlines_are_single_shapes_of_many_sizes():
    from scipy import ndimage

    outlines = random_outlines(200, 32)[:, 0]
    assert np.mean([ndimage.label(outline > 0.5)[1] == 1 for outline in outlines]) > 0.95
    assert 0 < outlines.mean((1, 2)).min() < 0.03 < 0.35 < outlines.mean((1, 2)).max() < 0.9


@pytest.mark.parametrize("head", [models.Categorical, models.Distance])
@pytest.mark.parametrize("reads", ["ids", "vectors"])
def test_the_chain_draws_from_the_distribution_that_its_loss_scores(head, reads):
    space, chain, draws = space_of(3, 2, 1), Chain(head(), reads), 4000
    chain.build(space, 8)
    hidden = torch.randn(1, 8)
    randomise(chain, 0.4).requires_grad_(False)
    every_id = torch.tensor(list(itertools.product(range(3), repeat=2)))
    log_p = torch.stack([-2 * chain.loss(hidden, space.complete(ids[None])) for ids in every_id])
    assert log_p.exp().sum() == pytest.approx(1, abs=1e-5)

    ids, confidence = chain.sample(hidden.expand(1, draws, 8), ALONE, Noise([0]), 1)
    drawn = 3 * ids[0, :, 0] + ids[0, :, 1]
    torch.testing.assert_close(confidence[0], log_p[drawn], atol=1e-4, rtol=0)
    assert stats.chisquare(drawn.bincount(minlength=9), draws * log_p.double().softmax(0)).pvalue > 0.001


@pytest.mark.parametrize("objective", [models.Masked, models.Causal])
def test_it_learns_that_the_codes_of_a_token_agree(objective):
    """Heads that drew each group on its own would be right a quarter of the time."""
    space = space_of(4, 1, 1)
    model = Generator(
        objective(), Backbone(16, 1), Conditioning(), space, FactorSpace({"a": ["x", "y"]}), [0]
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    condition = Condition(torch.zeros(16, 1, dtype=torch.long), torch.zeros(16, 0))
    for _ in range(80):
        optimizer.zero_grad()
        model.loss(space.complete(torch.randint(4, (16, 4, 1)).expand(-1, -1, 2)), condition, model)[
            "loss"
        ].backward()
        optimizer.step()
    ids = sample_tokens(model, condition.classes, Noise(range(16)), Sampling())
    assert (ids[..., 0] == ids[..., 1]).float().mean() > 0.9
    assert len(ids.unique()) == 4


def test_a_model_composed_with_itself_draws_its_own_tokens():
    model = generator(models.Masked(), space_of(5, 2, 2, 1))
    condition = model.embed(Condition(torch.zeros(6, 1, dtype=torch.long), torch.zeros(6, 0)))

    def drawn(*weights):
        experts = [Expert(model.objective, model.backbone, Terms((weight,), condition)) for weight in weights]
        return model.objective.sample_together(experts, Noise(range(6)), Sampling(order="confidence"))

    assert torch.equal(drawn(1), drawn(0.5, 0.5))
    assert not torch.equal(drawn(1), drawn(3, 3))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Patches(dim=30, groups=4), "multiple of groups"),
        (lambda: Patches(dim=64, patch=4), "at most 48"),
        (lambda: Matte(made_up=1.5), "0 to 1"),
        (lambda: Matte(criterion="squared-error"), "made_up to 0"),
        (lambda: space_of(4, 1, 1).codes("My head"), "My head needs one code for each token"),
        (lambda: generator(models.Masked(models.Ordinal()), space_of(4, 1, 1)), "needs a lattice"),
    ],
)
def test_settings_that_cannot_act_are_refused(make, message):
    with pytest.raises(VislabError, match=message):
        make()
