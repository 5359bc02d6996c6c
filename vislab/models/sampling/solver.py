"""From noise to data with any denoiser and any scheduler of diffusers, and an annealed Langevin corrector."""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any, NamedTuple

from torch import Tensor

from vislab.errors import require
from vislab.runtime import send

Denoiser = Callable[[Tensor, Tensor], Tensor]
"""Noisy vectors (batch, ...) and the scheduler's times (batch,), to a prediction of the same shape."""
CORRECTOR_STEP = 0.05
FLOW = "FlowMatchEulerDiscreteScheduler"


class Corrector(NamedTuple):
    """A sum of noisy scores is not the score of the noised product (Du et al., arXiv 2302.11552).

    Langevin steps at each noise level pull the samples toward the product of the noised distributions.
    """

    steps: int
    size: float
    """As a share of the noise's variance at that level."""
    normal: Callable[[], Tensor]


class Ancestral(NamedTuple):
    """Each step swaps some of the predicted noise for fresh noise (Song et al., arXiv 2010.02502, eq. 16)."""

    eta: float
    normal: Callable[[], Tensor]

    def change(self, noise: Tensor, now: tuple[float, float], then: tuple[float, float]) -> Tensor:
        """What to add to a deterministic step between two levels, each given as (a, s)."""
        (signal, scale), (next_signal, next_scale) = now, then
        fresh = self.eta**2 * (1 - (signal * next_scale / (next_signal * scale)) ** 2)
        return next_scale * (((1 - fresh) ** 0.5 - 1) * noise + fresh**0.5 * self.normal())


def _scales(scheduler: Any, time: Tensor) -> tuple[float, float]:
    """The a and s of x = a * data + s * e at that time."""
    name = type(scheduler).__name__
    if name == FLOW:
        scale = float(time) / scheduler.config.num_train_timesteps
        return 1 - scale, scale
    require(
        name in ("DDIMScheduler", "DDPMScheduler"),
        f"The corrector takes a DDIM, DDPM or FlowMatchEulerDiscrete scheduler, and not {name}.",
    )
    alpha_bar = float(scheduler.alphas_cumprod[int(time)])
    return alpha_bar**0.5, (1 - alpha_bar) ** 0.5


def _noise_in(scheduler: Any, x: Tensor, predicted: Tensor, time: Tensor) -> tuple[float, Tensor]:
    """The scale s and the noise e of x = a * data + s * e, as a prediction implies them."""
    a, s = _scales(scheduler, time)
    if type(scheduler).__name__ == FLOW:
        return s, x + a * predicted
    noises = {"epsilon": predicted, "v_prediction": a * predicted + s * x, "sample": (x - a * predicted) / s}
    return s, noises[scheduler.config.prediction_type]


def solve(
    denoise: Denoiser,
    scheduler: Any,
    x: Tensor,
    corrector: Corrector | None = None,
    *,
    ancestral: Ancestral | None = None,
    **stepping: Any,
) -> Tensor:
    """Follow the scheduler's timesteps, which are set already. `stepping` goes to its `step`."""
    for time, next_time in zip_longest(scheduler.timesteps, scheduler.timesteps[1:]):
        times = send(time, x.device).expand(len(x))
        if corrector:
            for _ in range(corrector.steps):
                scale, noise = _noise_in(scheduler, x, denoise(x, times).float(), time)
                x = x + scale * ((2 * corrector.size) ** 0.5 * corrector.normal() - corrector.size * noise)
        model_input = scheduler.scale_model_input(x, time) if hasattr(scheduler, "scale_model_input") else x
        predicted = denoise(model_input, times).float()
        stepped = scheduler.step(predicted, time, x, **stepping).prev_sample
        if ancestral and next_time is not None:
            _, noise = _noise_in(scheduler, x, predicted, time)
            now, then = _scales(scheduler, time), _scales(scheduler, next_time)
            stepped = stepped + ancestral.change(noise, now, then)
        x = stepped
    return x
