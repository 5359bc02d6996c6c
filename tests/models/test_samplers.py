"""Samplers recover distributions that are known."""

import copy

import pytest
import torch
from conftest import sample_tokens
from diffusers import DDIMScheduler, DDPMScheduler

from vislab import models
from vislab.models.conditioning import Condition
from vislab.models.diffusion import Diffusion
from vislab.models.generator import Generator
from vislab.models.noise import Noise
from vislab.splits import FactorSpace
from vislab.tokenizers.base import TokenSpace

MEAN, STD = 2.0, 0.5  # outside [-1, 1], where clipping would show
SLOW = pytest.mark.slow


def ideal_denoiser(prediction):
    """The exact posterior mean for Gaussian data."""

    def denoise(noisy, time):
        if prediction in ("flow", "data"):
            a, s = 1 - time / 1000, time / 1000
        else:
            kept = DDPMScheduler().alphas_cumprod[time.long()]
            a, s = kept.sqrt(), (1 - kept).sqrt()
        surprise = (noisy - a * MEAN) / (a**2 * STD**2 + s**2)
        x, noise = MEAN + a * STD**2 * surprise, s * surprise
        return {"flow": noise - x, "data": x, "noise": noise, "velocity": a * noise - s * x}[prediction]

    return denoise


@pytest.mark.parametrize("prediction", ["flow", "data", "noise", "velocity"])
def test_the_ideal_denoiser_minimises_the_loss_and_samples_the_gaussian(prediction):
    diffusion, ideal = Diffusion(prediction), ideal_denoiser(prediction)

    def loss(scale=1.0, shift=0.0):
        torch.manual_seed(0)
        return diffusion.loss(lambda *args: scale * ideal(*args) + shift, MEAN + STD * torch.randn(50_000))

    assert loss() < min(loss(scale=1.05), loss(scale=0.95), loss(shift=0.05), loss(shift=-0.05))
    std, mean = torch.std_mean(diffusion.sample(ideal, torch.randn(20_000), steps=200))
    assert (mean.item(), std.item()) == pytest.approx((MEAN, STD), abs=0.02)


@pytest.mark.parametrize("prediction", ["flow", "data", "noise", "velocity"])
def test_ancestral_sampling_forgets_its_start_and_still_samples_the_gaussian(prediction):
    torch.manual_seed(0)
    start = torch.randn(20_000)
    drawn = Diffusion(prediction).sample(ideal_denoiser(prediction), start, 200, eta=1)
    assert (drawn.mean().item(), drawn.std().item()) == pytest.approx((MEAN, STD), abs=0.03)
    assert torch.corrcoef(torch.stack([start, drawn]))[0, 1].abs() < 0.05


def test_a_shift_moves_the_times_of_training_and_sampling_alike_and_still_samples_the_gaussian():
    torch.manual_seed(0)
    diffusion = Diffusion("data", shift=3)
    times = torch.tensor([1, 0.9, 0.75, 0.5])  # with three times the odds of 1, 3/4, 1/2 and 1/4
    torch.testing.assert_close(diffusion.path.scheduler(4).timesteps, 1000 * times)
    quantiles = diffusion.path.random_t(torch.empty(50_000)).quantile(torch.tensor([1, 0.75, 0.5, 0.25]))
    torch.testing.assert_close(quantiles, times, atol=0.01, rtol=0)
    drawn = diffusion.sample(ideal_denoiser("data"), torch.randn(20_000), 400, eta=1)
    assert (drawn.mean().item(), drawn.std().item()) == pytest.approx((MEAN, STD), abs=0.03)


@pytest.mark.parametrize("eta", [0.4, 1])
def test_eta_is_that_of_diffusers_ddim(eta):
    start, fresh = torch.randn(2, 50, generator=torch.Generator().manual_seed(0))
    denoise, expected = ideal_denoiser("noise"), start
    scheduler = DDIMScheduler(clip_sample=False, timestep_spacing="trailing")
    scheduler.set_timesteps(10)
    for time in scheduler.timesteps:
        expected = scheduler.step(
            denoise(expected, time), time, expected, eta, variance_noise=fresh
        ).prev_sample
    drawn = Diffusion("noise").sample(denoise, start, 10, eta=eta, randn_like=lambda _: fresh)
    torch.testing.assert_close(drawn, expected, atol=1e-3, rtol=0)


def test_choice_follows_the_probabilities():
    probabilities = torch.tensor([0, 0.2, 0, 0.5, 0.3, 0])
    drawn = Noise(range(4)).choice(probabilities.log().expand(4, 5000, 6)).flatten().bincount(minlength=6)
    torch.testing.assert_close(drawn / 20_000, probabilities, atol=0.01, rtol=0)
    assert not drawn[probabilities == 0].any()


@pytest.mark.parametrize(
    "objective",
    [
        pytest.param(models.Denoising(), id="dit"),
        pytest.param(models.Masked(), id="maskgit"),
        pytest.param(models.Masked(models.Mixture(2), "vectors"), id="givt", marks=SLOW),
        pytest.param(models.Masked(models.TokenDiffusion(), "vectors"), id="mar", marks=SLOW),
        pytest.param(models.Masked(models.PerDimension(), "vectors"), id="per-dimension", marks=SLOW),
        pytest.param(models.Causal(), id="ar", marks=SLOW),
        pytest.param(models.Causal(models.Ordinal()), id="ar-ordinal"),
    ],
)
def test_a_trained_model_recovers_a_joint_distribution(objective):
    """Two tokens are always equal: 2 with chance 0.25 in one class and 0.75 in the other, else 0."""
    torch.manual_seed(0)
    space = TokenSpace((1, 1, 2), 1, torch.tensor([[-1.0], [0], [1]]), (3,))
    parts = (copy.deepcopy(objective), models.Backbone(32, 2, 2), models.Conditioning())
    model = Generator(*parts, space, FactorSpace({"class": [0, 1]}), [0])
    optimizer, steps = torch.optim.Adam(model.parameters(), betas=(0.9, 0.95), fused=True), 600
    for step in range(steps):
        classes = torch.randint(2, (128, 1))
        ids = 2 * (torch.rand(128, 1) < 0.25 + 0.5 * classes).expand(-1, 2)
        optimizer.param_groups[0]["lr"] = 3e-3 * (1 - step / steps)
        optimizer.zero_grad()
        model.loss(space.complete(ids), Condition(classes, torch.zeros(128, 0)), model)["loss"].backward()
        optimizer.step()
    for value, chance in enumerate((0.25, 0.75)):
        ids = space.complete(
            sample_tokens(model, torch.full((1000, 1), value), Noise(range(1000)), models.Sampling())
        ).ids
        joint = (3 * ids[:, 0] + ids[:, 1]).bincount(minlength=9) / 1000
        assert (joint[0].item(), joint[8].item()) == pytest.approx((1 - chance, chance), abs=0.08)
