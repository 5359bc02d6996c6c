"""CoInD (Gaudi et al., arXiv 2503.01145): train a denoiser so that its factors add up.

If factors are independent given the image, then for one factor a and all the rest b, the scores obey

    s(x | a) + s(x | b) = s(x | a, b) + s(x)

on every cell, seen or not. The added loss is the squared gap between the two sides, on the seen images.
"""

import math

import torch
from torch import Tensor

from vislab.errors import require
from vislab.models.backbone import Backbone
from vislab.models.conditioning import Conditioning
from vislab.models.diffusion import Prediction
from vislab.models.objectives.base import Embed
from vislab.models.objectives.denoising import Denoising
from vislab.runtime import send
from vislab.splits import FactorSpace
from vislab.tokenizers.base import Tokens


class CoInD(Denoising):
    """Diffusion with the independence loss, which takes four more passes. It needs `conditioning.dropout`.

    Args:
        prediction: As in `Denoising`.
        weight: Weight of the independence loss, against the denoising loss.
    """

    def __init__(self, prediction: Prediction = "data", *, weight: float = 0.5) -> None:
        super().__init__(prediction)
        require(0 < weight < math.inf, f"CoInD: weight must be above 0, but is {weight}.")
        self.weight = weight

    def check_conditioning(self, conditioning: Conditioning, space: FactorSpace) -> None:
        require(
            len(space.names) > 1 and not conditioning.hidden,
            "CoInD needs two or more factors, of which conditioning.hidden names none.",
        )
        require(conditioning.dropout, "CoInD needs partial conditions. Train with conditioning.dropout: 0.2.")
        self.worded_factors = len(space.names) if conditioning.is_text else 0

    def regularise(
        self, losses: dict[str, Tensor], backbone: Backbone, tokens: Tokens, embed: Embed
    ) -> dict[str, Tensor]:
        if self.worded_factors:  # a caption has no token for each factor, so each part is worded anew
            is_a = send(_one_factor(len(tokens.vectors), self.worded_factors), tokens.vectors.device)
            gap = self.squared_gap(backbone, tokens, [embed(is_a), embed(~is_a), embed(True), embed(False)])
        else:
            gap = self.independence_loss(backbone, tokens, whole=embed(True), null=embed(False))
        return {"loss": losses["loss"] + self.weight * gap, "denoising": losses["loss"], "independence": gap}

    def independence_loss(self, backbone: Backbone, tokens: Tokens, whole: Tensor, null: Tensor) -> Tensor:
        """Return the squared gap, from the embedded conditions (batch, factors, width) of all and of none."""
        is_a = send(_one_factor(*whole.shape[:2]), whole.device)[..., None]
        only_a, only_b = whole.where(is_a, null), whole.where(~is_a, null)
        return self.squared_gap(backbone, tokens, [only_a, only_b, whole, null])

    def squared_gap(self, backbone: Backbone, tokens: Tokens, conditions: list[Tensor]) -> Tensor:
        """Noise each image once, and denoise it under its four conditions: a, b, both and none."""
        x, path = tokens.vectors, self.diffusion.path
        t = path.random_t(x)
        x_t = path.sample(x, torch.randn_like(x), t)
        predicted = self.denoise(
            backbone, torch.cat(conditions), x_t.repeat(4, 1, 1), path.timestep(t).repeat(4)
        )

        s_a, s_b, s_ab, s_null = predicted.float().chunk(4)
        return self.diffusion.loss_of(s_a + s_b - s_ab - s_null, t)


def _one_factor(batch: int, factors: int) -> Tensor:
    """Choose the factor a of each image at random, as a mask (batch, factors)."""
    return torch.rand(batch, factors).argsort(1) == 0
