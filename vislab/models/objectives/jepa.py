"""The JEPA loss: predict, at masked positions, the hidden states of a teacher that sees every token."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.config.specs import Configurable
from vislab.errors import require
from vislab.models.backbone import Backbone


class Jepa(Configurable, nn.Module):
    """The teacher is an EMA of the generator's weights.

    Args:
        layers: The blocks, counted from 0, whose outputs are predicted. Each has its own predictor.
        weight: Weight of the mean of their losses, against the token loss.
        teacher_decay: The decay of an EMA that serves as the teacher alone, and has no warm-up. By default
            the teacher is the EMA that draws the samples, whose decay is `model.ema`.
    """

    def __init__(
        self, layers: Sequence[int] = (1, 2), weight: float = 0.6, *, teacher_decay: float | None = None
    ) -> None:
        super().__init__()
        require(weight >= 0, f"Jepa: weight must not be negative, but is {weight}.")
        require(
            0 <= (teacher_decay or 0) < 1,
            f"Jepa: teacher_decay must be 0 to below 1, but is {teacher_decay}.",
        )
        self.layers, self.weight, self.teacher_decay = sorted(set(layers)), weight, teacher_decay

    def build(self, backbone: Backbone) -> None:
        width, depth = backbone.width, backbone.depth
        require(
            self.layers and all(0 <= layer < depth for layer in self.layers),
            f"Jepa: layers must be among the backbone's blocks, 0 to {depth - 1}, but are {self.layers}.",
        )
        self.predictors = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
            for _ in self.layers
        )

    def forward(
        self, states: list[Tensor], targets: list[Tensor], masked: Tensor | tuple[Tensor, ...]
    ) -> dict[str, Tensor]:
        """The loss, and the least variance of a layer's targets across images, which is 0 in a collapse."""
        losses, variances = [], []
        for predictor, state, target in zip(self.predictors, states, targets, strict=True):
            target = F.layer_norm(target.float(), target.shape[-1:])
            losses.append(F.mse_loss(predictor(state[masked]).float(), target[masked]))
            variances.append((target - target.mean(0)).square().mean())
        return {"jepa": torch.stack(losses).mean(), "target_variance": torch.stack(variances).min()}
