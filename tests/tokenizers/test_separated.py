"""Tokenizers that keep colour apart from geometry."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vislab.datasets.builtin.shapes2d import SHAPES, Night, paint, shape_coverage
from vislab.errors import VislabError
from vislab.runtime import seeded
from vislab.tokenizers import Matte, PerChannel

IMAGES = Night(per_cell=8).images(np.arange(64))
DARK = (0.05, 0.05, 0.1)
COLORS = st.tuples(*[st.floats(0.5, 1)] * 3)


def built(kind, images=IMAGES, **settings):
    settings = {"patch": 8, **({"colors": None} if kind is Matte else {})} | settings
    tokenizer = kind(**settings)
    with seeded(0):
        tokenizer.build(32)
    tokenizer.fit_statistics(images)
    tokenizer.fit_codebook(images)
    return tokenizer


def drawn(shape, color):
    covered = shape_coverage(shape, torch.tensor([[0.47, 0.55]]), torch.tensor([0.2]), 32)
    return paint(covered, torch.tensor([color]), DARK), covered


def test_the_background_is_taken_from_the_data():
    assert built(Matte).background.flatten().tolist() == pytest.approx(DARK, abs=1 / 255)


@given(st.sampled_from(list(SHAPES)), COLORS, COLORS)
def test_a_matte_tells_coverage_from_colour(shape, color, other):
    (image, covered), (recoloured, _) = drawn(shape, color), drawn(shape, other)
    tokenizer = built(Matte, image, codes=None)
    coverage, ink = tokenizer.matte(image)
    torch.testing.assert_close(coverage[:, 0], covered, atol=0.15, rtol=0)
    expected = (torch.tensor(color) - torch.tensor(DARK))[None, :, None, None].expand_as(ink)
    torch.testing.assert_close(ink, expected, atol=0, rtol=0.2)  # in empty patches too
    geometry, recoloured_geometry = (tokenizer.to_latents(x)[:, :-3] for x in (image, recoloured))
    torch.testing.assert_close(geometry, recoloured_geometry, atol=1e-2, rtol=0)


def test_swapping_two_channels_swaps_their_latents():
    tokenizer, images = built(PerChannel, torch.ones_like(IMAGES), codes=None), IMAGES[:4]
    latents = tokenizer.to_latents(images).unflatten(1, (3, -1))
    torch.testing.assert_close(tokenizer.to_latents(images.flip(1)).unflatten(1, (3, -1)), latents.flip(1))


@pytest.mark.parametrize("kind", [Matte, PerChannel])
def test_the_discrete_form_is_the_continuous_one_snapped(kind):
    whole = {"groups": None, "dim": 4, "made_up": 0} if kind is Matte else {}
    discrete, continuous = built(kind, codes=64, **whole), built(kind, codes=None, **whole)
    assert continuous.encode(IMAGES).ids is None
    vectors = continuous.encode_raw(IMAGES).flatten(0, 1)
    distances = torch.cdist(vectors, discrete.codebook(), compute_mode="donot_use_mm_for_euclid_dist")
    snapped = discrete.encode_raw(IMAGES).flatten(0, 1)
    torch.testing.assert_close((snapped - vectors).norm(dim=1), distances.amin(1), atol=1e-3, rtol=0)
    assert (snapped - vectors).square().mean() < 0.2 * vectors.var(0).mean()
    discrete.fit_scale(snapped)
    tokens = discrete.encode(IMAGES)
    torch.testing.assert_close(discrete.decode(tokens.ids), discrete.decode(tokens.vectors))


@pytest.mark.parametrize("kind", [Matte, PerChannel])
def test_blank_images_and_more_codes_than_tokens_are_no_trouble(kind):
    blank = torch.ones(2, 3, 32, 32)
    tokenizer = built(kind, blank)
    assert tokenizer.reconstruct(blank).isfinite().all()
    assert tokenizer.train().loss(blank).isfinite()


@pytest.mark.parametrize("settings", [{"codes": 1}, {"noise": -1}, {"dim": 0}, {"patch": 5}, {"overlap": -1}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(VislabError, match=next(iter(settings))):
        built(Matte, **settings)
