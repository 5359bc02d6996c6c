"""From noise to data along x_t = alpha_t * x + sigma_t * eps, with any scheduler of diffusers."""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from vislab.errors import require
from vislab.runtime import send

Denoiser = Callable[[Tensor, Tensor], Tensor]
"""Maps x_t (batch, ...) and the scheduler's timesteps (batch,) to a prediction of the shape of x_t."""
CORRECTOR_STEP = 0.05
FLOW = "FlowMatchEulerDiscreteScheduler"


def solve(
    denoise: Denoiser,
    scheduler: Any,
    x_t: Tensor,
    *,
    eta: float = 0,
    corrector: int = 0,
    corrector_step: float = CORRECTOR_STEP,
    randn_like: Callable[[Tensor], Tensor] = torch.randn_like,
    **stepping: Any,
) -> Tensor:
    """Follow the scheduler's timesteps, which are set already. Further keywords go to its `step`.

    `eta`, `corrector` and `corrector_step` are as in `Sampling`. Their fresh noise comes from `randn_like`.
    """
    for t, s in zip_longest(scheduler.timesteps, scheduler.timesteps[1:]):
        timestep = send(t, x_t.device).expand(len(x_t))

        # Correct x_t at its own noise level.
        for _ in range(corrector):
            eps = _implied_noise(scheduler, x_t, denoise(x_t, timestep).float(), t)
            x_t = x_t + _langevin_step(scheduler, t, corrector_step, eps, randn_like(x_t))

        # Take the scheduler's step from t to the next timestep, s.
        model_input = scheduler.scale_model_input(x_t, t) if hasattr(scheduler, "scale_model_input") else x_t
        predicted = denoise(model_input, timestep).float()
        x_s = scheduler.step(predicted, t, x_t, **stepping).prev_sample

        # Swap some of the noise that is left for fresh noise.
        if eta and s is not None:
            eps = _implied_noise(scheduler, x_t, predicted, t)
            x_s = x_s + _ancestral_change(scheduler, t, s, eta, eps, randn_like(x_t))
        x_t = x_s
    return x_t


def _langevin_step(scheduler: Any, t: Tensor, size: float, eps: Tensor, z: Tensor) -> Tensor:
    """Return h * score + sqrt(2 * h) * z, where h = size * sigma_t^2 and score = -eps / sigma_t.

    A sum of noisy scores is not the score of the noised product (Du et al., arXiv 2302.11552). These steps
    pull the samples toward the product of the noised distributions.
    """
    _, sigma_t = _scales(scheduler, t)
    return sigma_t * ((2 * size) ** 0.5 * z - size * eps)


def _ancestral_change(scheduler: Any, t: Tensor, s: Tensor, eta: float, eps: Tensor, z: Tensor) -> Tensor:
    """Return what turns the first of these steps into the second (Song et al., arXiv 2010.02502, eq. 16):

        x_s = alpha_s * x + sigma_s * eps
        x_s = alpha_s * x + sigma_s * (sqrt(1 - tau) * eps + sqrt(tau) * z)

    tau = eta^2 * (1 - SNR_t / SNR_s) is the share of fresh noise, and SNR_t = (alpha_t / sigma_t)^2.
    """
    alpha_t, sigma_t = _scales(scheduler, t)
    alpha_s, sigma_s = _scales(scheduler, s)
    tau = eta**2 * (1 - (alpha_t * sigma_s / (alpha_s * sigma_t)) ** 2)
    return sigma_s * (((1 - tau) ** 0.5 - 1) * eps + tau**0.5 * z)


def _scales(scheduler: Any, t: Tensor) -> tuple[float, float]:
    """Return alpha_t and sigma_t."""
    name = type(scheduler).__name__
    if name == FLOW:
        sigma_t = float(t) / scheduler.config.num_train_timesteps
        return 1 - sigma_t, sigma_t
    require(
        name in ("DDIMScheduler", "DDPMScheduler"),
        f"The corrector takes a DDIM, DDPM or FlowMatchEulerDiscrete scheduler, and not {name}.",
    )
    alpha_bar = float(scheduler.alphas_cumprod[int(t)])
    return alpha_bar**0.5, (1 - alpha_bar) ** 0.5


def _implied_noise(scheduler: Any, x_t: Tensor, predicted: Tensor, t: Tensor) -> Tensor:
    """Solve x_t = alpha_t * x + sigma_t * eps for eps, given what the scheduler takes the prediction for."""
    alpha_t, sigma_t = _scales(scheduler, t)
    if type(scheduler).__name__ == FLOW:  # eps - x
        return x_t + alpha_t * predicted
    if scheduler.config.prediction_type == "v_prediction":  # alpha_t * eps - sigma_t * x
        return alpha_t * predicted + sigma_t * x_t
    if scheduler.config.prediction_type == "sample":  # x
        return (x_t - alpha_t * predicted) / sigma_t
    return predicted
