"""The denoising loss and its sampler, apart from any network."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.errors import require
from vislab.models.paths import TIMESTEPS, DDPMPath, FlowPath, Path, per_item
from vislab.models.sampling.solver import Denoiser, solve

Prediction = Literal["flow", "noise", "velocity", "data", "epsilon", "v_prediction"]
ALIASES = {"epsilon": "noise", "v_prediction": "velocity"}  # the names in diffusers
LEAST_T = 0.1  # bounds the weight of the loss on the data


class Diffusion:
    """A denoiser is shown x_t = alpha_t * x + sigma_t * eps, and regresses one of these:

    prediction   path   target
    flow         flow   eps - x
    data         flow   x, under the loss of the flow that it implies, (x_t - x) / t
    noise        DDPM   eps
    velocity     DDPM   alpha_t * eps - sigma_t * x
    """

    def __init__(self, prediction: Prediction, shift: float = 1.0) -> None:
        require(0.01 <= shift <= 100, f"objective.shift must be 0.01 to 100, but is {shift}.")
        self.prediction = ALIASES.get(prediction, prediction)
        self.path: Path
        if self.prediction in ("flow", "data"):
            self.path = FlowPath(shift)
        else:
            require(shift == 1, "objective.shift is for flow matching. Set prediction to data or flow.")
            self.path = DDPMPath("epsilon" if self.prediction == "noise" else "v_prediction")

    def check(self, steps: int | None) -> None:
        self.path.check_steps(steps or self.path.default_steps)

    def loss(self, denoise: Denoiser, x: Tensor) -> Tensor:
        eps = torch.randn_like(x)
        t = self.path.random_t(x)
        return self.loss_at(denoise, x, eps, t)

    def loss_at(self, denoise: Denoiser, x: Tensor, eps: Tensor, t: Tensor) -> Tensor:
        x_t = self.path.sample(x, eps, t)
        predicted = denoise(x_t, self.path.timestep(t)).float()
        if self.prediction == "data":
            return self.loss_of(predicted - x, t)
        target = eps if self.prediction == "noise" else self.path.velocity(x, eps, t)
        return F.mse_loss(predicted, target)

    def loss_of(self, error: Tensor, t: Tensor) -> Tensor:
        """Return the mean square of an error in the prediction. One in the data counts as error / t."""
        if self.prediction == "data":
            error = error / per_item(t, error).clamp_min(LEAST_T)
        return error.square().mean()

    def sample(self, denoise: Denoiser, x_1: Tensor, steps: int | None = None, **solving: Any) -> Tensor:
        """Carry standard normal noise `x_1` to the data. The keywords are those of `solve`."""

        def predict(x_t: Tensor, timestep: Tensor) -> Tensor:
            predicted = denoise(x_t, timestep.float())
            if self.prediction == "data":  # the scheduler expects the flow
                t = per_item(timestep / TIMESTEPS, x_t)
                return (x_t - predicted) / t
            return predicted

        scheduler = self.path.scheduler(steps or self.path.default_steps)
        return solve(predict, scheduler, x_1, **solving)


class TimeEmbedding(nn.Module):
    """Embeds timesteps (batch,) as (batch, width)."""

    frequencies: Tensor

    def __init__(self, width: int, waves: int = 32) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(-1, -3.5, waves), persistent=False)
        self.mlp = nn.Sequential(nn.Linear(2 * waves, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, timestep: Tensor) -> Tensor:
        angle = timestep[:, None] * self.frequencies
        return self.mlp(torch.cat([angle.cos(), angle.sin()], dim=1))
