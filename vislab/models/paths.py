"""Paths from data x, at t = 0, to standard normal noise eps, at t = 1:

    x_t = alpha_t * x + sigma_t * eps

Each item of a batch has its own t. A network is told t as a timestep, on diffusers' scale of 0 to 1,000.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from vislab.errors import require
from vislab.limits import check_limit

TIMESTEPS = 1000


def per_item(values: Tensor, like: Tensor) -> Tensor:
    """Reshape values (batch,) so that they broadcast over a batch like this one."""
    return values.view(-1, *[1] * (like.ndim - 1))


class Path(ABC):
    default_steps: int

    @abstractmethod
    def random_t(self, x: Tensor) -> Tensor:
        """Draw a t for each item of a training batch."""

    @abstractmethod
    def timestep(self, t: Tensor) -> Tensor: ...

    @abstractmethod
    def sample(self, x: Tensor, eps: Tensor, t: Tensor) -> Tensor:
        """Return x_t."""

    @abstractmethod
    def velocity(self, x: Tensor, eps: Tensor, t: Tensor) -> Tensor:
        """Return the direction in which x_t moves as t grows."""

    @abstractmethod
    def scheduler(self, steps: int) -> Any:
        """Return a scheduler of diffusers that goes from t = 1 to t = 0 in so many steps."""

    def check_steps(self, steps: int) -> None:
        check_limit("sampling steps", steps, "The diffusion")


class FlowPath(Path):
    """The straight line of flow matching, sampled by Euler steps:

    alpha_t = 1 - t,    sigma_t = t,    velocity = eps - x

    Training and sampling spread u evenly over 0 to 1, and take t / (1 - t) = shift * u / (1 - u), as in
    Esser et al., arXiv 2403.03206, eq. 23.
    """

    default_steps = 12

    def __init__(self, shift: float = 1.0) -> None:
        self.shift = shift

    def random_t(self, x: Tensor) -> Tensor:
        u = torch.rand(len(x), device=x.device)
        return u if self.shift == 1 else self.shift * u / (1 + (self.shift - 1) * u)

    def timestep(self, t: Tensor) -> Tensor:
        return (t * TIMESTEPS).float()

    def sample(self, x: Tensor, eps: Tensor, t: Tensor) -> Tensor:
        return x.lerp(eps, per_item(t, x))

    def velocity(self, x: Tensor, eps: Tensor, t: Tensor) -> Tensor:
        return eps - x

    def scheduler(self, steps: int) -> Any:
        from diffusers import FlowMatchEulerDiscreteScheduler

        scheduler = FlowMatchEulerDiscreteScheduler(TIMESTEPS, shift=self.shift)
        scheduler.set_timesteps(sigmas=[1 - step / steps for step in range(steps)])
        return scheduler


class DDPMPath(Path):
    """DDPM's linear schedule, sampled by DDIM without clipping, since latents have no fixed range:

    alpha_t^2 + sigma_t^2 = 1,    velocity = alpha_t * eps - sigma_t * x
    """

    default_steps = 50

    def __init__(self, prediction_type: str) -> None:
        self.prediction_type = prediction_type
        self.schedule = self.scheduler(TIMESTEPS)

    def random_t(self, x: Tensor) -> Tensor:
        return torch.randint(TIMESTEPS, (len(x),), device=x.device) / (TIMESTEPS - 1)

    def timestep(self, t: Tensor) -> Tensor:
        return (t * (TIMESTEPS - 1)).round().float()

    def sample(self, x: Tensor, eps: Tensor, t: Tensor) -> Tensor:
        return self.schedule.add_noise(x, eps, self.timestep(t).long())

    def velocity(self, x: Tensor, eps: Tensor, t: Tensor) -> Tensor:
        return self.schedule.get_velocity(x, eps, self.timestep(t).long())

    def scheduler(self, steps: int) -> Any:
        from diffusers import DDIMScheduler

        scheduler = DDIMScheduler(
            TIMESTEPS, prediction_type=self.prediction_type, clip_sample=False, timestep_spacing="trailing"
        )
        scheduler.set_timesteps(steps)
        return scheduler

    def check_steps(self, steps: int) -> None:
        super().check_steps(steps)
        require(
            TIMESTEPS % steps == 0,
            f"DDIM takes equal strides, so its steps must divide {TIMESTEPS}, and {steps} does not.",
        )
