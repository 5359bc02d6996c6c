"""An objective with a sampling setting of its own: flow matching, sampled on a shifted grid of times.

vislab fit --model.objective own_objective.ShiftedFlow --model.sampling.options.shift 3
"""

from typing import Any

import torch
from torch import Tensor, nn

from vislab.models import Backbone, Noise, Objective, Sampling, Terms, Tokens, TokenSpace


class ShiftedFlow(Objective):
    sampling_options = {"shift": 1.0}  # noqa: RUF012 (above 1, more of the steps lie at high noise)

    def build(self, space: TokenSpace, backbone: Backbone) -> None:
        self.shape = (space.length, space.dim)
        self.embed = nn.Linear(space.dim, backbone.width)
        self.embed_time = nn.Linear(1, backbone.width)
        self.out = nn.Linear(backbone.width, space.dim)

    def velocity(self, backbone: Backbone, x: Tensor, condition: Tensor, time: Tensor) -> Tensor:
        return self.out(backbone(self.embed(x), condition, self.embed_time(time[:, None])))

    def loss(self, backbone: Backbone, tokens: Tokens, condition: Tensor, teacher: Any) -> dict[str, Tensor]:
        data, noise = tokens.vectors, torch.randn_like(tokens.vectors)
        time = torch.rand(len(data), device=data.device)
        predicted = self.velocity(backbone, data.lerp(noise, time[:, None, None]), condition, time)
        return {"loss": (predicted.float() - (noise - data)).square().mean()}

    def sample(self, backbone: Backbone, terms: Terms, noise: Noise, sampling: Sampling) -> Tensor:
        shift = (sampling.options or {})["shift"]
        times = torch.linspace(1, 0, (sampling.steps or 12) + 1, device=noise.device)
        times = shift * times / (1 + (shift - 1) * times)
        x = noise.normal(*self.shape)
        for time, step in zip(times, times.diff(), strict=False):
            batch = terms.spread(x)  # one copy for each term of guidance or composition
            x = x + step * terms.mix(
                self.velocity(backbone, batch, terms.conditions, time.expand(len(batch)))
            )
        return x

    def check(self, sampling: Sampling) -> None:
        sampling.accept_only("steps", "guidance", "compose")
