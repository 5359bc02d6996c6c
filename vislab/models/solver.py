"""From noise to data with any denoiser and any scheduler of diffusers, and an annealed Langevin corrector."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from vislab.errors import require

Denoiser = Callable[[Tensor, Tensor], Tensor]
"""Noisy vectors (batch, ...) and the scheduler's times (batch,), to a prediction of the same shape."""
CORRECTOR_STEP = 0.05


class Corrector(NamedTuple):
    """A sum of noisy scores is not the score of the noised product (Du et al., arXiv 2302.11552).

    Langevin steps at each noise level pull the samples toward the product of the noised distributions.
    """

    steps: int
    size: float
    """As a share of the noise's variance at that level."""
    normal: Callable[[], Tensor]


def _noise_in(scheduler: Any, x: Tensor, predicted: Tensor, time: Tensor) -> tuple[float, Tensor]:
    """The scale s and the noise e of x = a * data + s * e, as a prediction implies them."""
    name = type(scheduler).__name__
    if name == "FlowMatchEulerDiscreteScheduler":
        scale = float(time) / scheduler.config.num_train_timesteps
        return scale, x + (1 - scale) * predicted
    require(
        name in ("DDIMScheduler", "DDPMScheduler"),
        f"The corrector takes a DDIM, DDPM or FlowMatchEulerDiscrete scheduler, and not {name}.",
    )
    kept = float(scheduler.alphas_cumprod[int(time)])
    a, s = kept**0.5, (1 - kept) ** 0.5
    noises = {"epsilon": predicted, "v_prediction": a * predicted + s * x, "sample": (x - a * predicted) / s}
    return s, noises[scheduler.config.prediction_type]


def solve(
    denoise: Denoiser, scheduler: Any, x: Tensor, corrector: Corrector | None = None, **stepping: Any
) -> Tensor:
    """Follow the scheduler's timesteps, which are set already. `stepping` goes to its `step`."""
    for time in scheduler.timesteps:
        times = time.to(x.device).expand(len(x))
        if corrector:
            for _ in range(corrector.steps):
                scale, noise = _noise_in(scheduler, x, denoise(x, times).float(), time)
                x = x + scale * ((2 * corrector.size) ** 0.5 * corrector.normal() - corrector.size * noise)
        shown = scheduler.scale_model_input(x, time) if hasattr(scheduler, "scale_model_input") else x
        x = scheduler.step(denoise(shown, times).float(), time, x, **stepping).prev_sample
    return x
