"""The diffusion process, apart from any network. The schedules are those of diffusers."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.errors import require
from vislab.limits import check_limit
from vislab.models.sampling.solver import Ancestral, Corrector, Denoiser, solve
from vislab.runtime import send

Prediction = Literal["flow", "noise", "velocity", "data", "epsilon", "v_prediction"]
ALIASES = {"epsilon": "noise", "v_prediction": "velocity"}  # the names in diffusers
TIMES = 1000
LEAST_NOISE = 0.1  # x-prediction's loss is weighted by 1 / noise_level**2, with the level clamped to this


def _per_item(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))


class Diffusion:
    """With data x and noise e, a denoiser is shown a * x + s * e and predicts:

    - `flow`: e - x, where a = 1 - s and s is uniform. Sampled by Euler steps.
    - `data`: x itself, on the same path and under the loss of the flow that it implies.
    - `noise`: e, where a^2 + s^2 = 1 follows DDPM's linear schedule. Sampled by DDIM, without
      clipping, since latents have no fixed range.
    - `velocity`: a * e - s * x, likewise.
    """

    def __init__(self, prediction: Prediction) -> None:
        self.prediction = ALIASES.get(prediction, prediction)
        self.flow_matching = prediction in ("flow", "data")
        self.default_steps = 12 if self.flow_matching else 50
        self.schedule = None if self.flow_matching else self.scheduler()

    def scheduler(self) -> Any:
        from diffusers import DDIMScheduler, FlowMatchEulerDiscreteScheduler

        if self.flow_matching:
            return FlowMatchEulerDiscreteScheduler(TIMES)
        kind = "epsilon" if self.prediction == "noise" else "v_prediction"
        return DDIMScheduler(TIMES, prediction_type=kind, clip_sample=False, timestep_spacing="trailing")

    def check(self, steps: int | None) -> None:
        check_limit("sampling steps", steps or 0, "The diffusion")
        require(
            self.flow_matching or steps is None or TIMES % steps == 0,
            f"DDIM takes equal strides, so its steps must divide {TIMES}, and {steps} does not.",
        )

    def loss(self, denoise: Denoiser, x: Tensor) -> Tensor:
        noise = torch.randn_like(x)
        return self.loss_at(denoise, x, noise, self.noise_levels(x))

    def noise_levels(self, x: Tensor) -> Tensor:
        """A random one for each item of a training batch."""
        if self.schedule is None:
            return torch.rand(len(x), device=x.device)
        return torch.randint(TIMES, (len(x),), device=x.device) / (TIMES - 1)

    def add_noise(self, x: Tensor, noise: Tensor, noise_level: Tensor) -> tuple[Tensor, Tensor]:
        """What a denoiser is shown: the noisy vectors, and the time."""
        if self.schedule is None:
            return x.lerp(noise, _per_item(noise_level, x)), (noise_level * TIMES).float()
        time = (noise_level * (TIMES - 1)).round().long()
        return self.schedule.add_noise(x, noise, time), time.float()

    def weighted(self, error: Tensor, noise_level: Tensor) -> Tensor:
        """An error in the prediction, as the loss counts it."""
        if self.prediction == "data":
            return error / _per_item(noise_level, error).clamp_min(LEAST_NOISE)
        return error

    def loss_at(self, denoise: Denoiser, x: Tensor, noise: Tensor, noise_level: Tensor) -> Tensor:
        """`noise_level` (batch,) runs from 0, clean data, to 1, pure noise."""
        noisy, time = self.add_noise(x, noise, noise_level)
        predicted = denoise(noisy, time).float()
        if self.prediction == "data":
            return self.weighted(predicted - x, noise_level).square().mean()
        if self.schedule is None:
            return F.mse_loss(predicted, noise - x)
        target = noise if self.prediction == "noise" else self.schedule.get_velocity(x, noise, time.long())
        return F.mse_loss(predicted, target)

    def sample(
        self,
        denoise: Denoiser,
        x: Tensor,
        steps: int | None = None,
        corrector: Corrector | None = None,
        ancestral: Ancestral | None = None,
    ) -> Tensor:
        """Carry standard normal noise `x` to the data."""
        scheduler = self.scheduler()
        steps = steps or self.default_steps
        if self.flow_matching:
            scheduler.set_timesteps(sigmas=[1 - step / steps for step in range(steps)])
        else:
            scheduler.set_timesteps(steps)

        def predict(noisy: Tensor, time: Tensor) -> Tensor:
            """What the scheduler expects."""
            predicted = denoise(noisy, time.float())
            if self.prediction == "data":
                return (noisy - predicted) / _per_item(time / TIMES, noisy)
            return predicted

        return solve(predict, scheduler, x, corrector, ancestral=ancestral)


class TimeEmbedding(nn.Module):
    """Times (batch,) to (batch, width)."""

    def __init__(self, width: int, waves: int = 32) -> None:
        super().__init__()
        self.waves = waves
        self.mlp = nn.Sequential(nn.Linear(2 * waves, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, time: Tensor) -> Tensor:
        angle = time[:, None] * send(torch.logspace(-1, -3.5, self.waves), time.device)
        return self.mlp(torch.cat([angle.cos(), angle.sin()], dim=1))
