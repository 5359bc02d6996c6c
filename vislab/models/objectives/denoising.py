"""DiT's objective: denoise all tokens at once."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from vislab.errors import require
from vislab.models.backbone import Backbone, zero_linear
from vislab.models.diffusion import Diffusion, Prediction, TimeEmbedding
from vislab.models.objectives.base import ComposableObjective, Teacher
from vislab.models.sampling.experts import Expert, composed
from vislab.models.sampling.inputs import Noise, Sampling
from vislab.models.sampling.solver import CORRECTOR_STEP, Ancestral, Corrector
from vislab.tokenizers.base import Tokens, TokenSpace


class Denoising(ComposableObjective):
    """Diffusion on the tokens' vectors.

    Args:
        prediction: What the network regresses: the flow, the noise, the velocity or the data.
    """

    def __init__(self, prediction: Prediction = "data") -> None:
        super().__init__()
        self.diffusion = Diffusion(prediction)

    def build(self, space: TokenSpace, backbone: Backbone) -> None:
        self.shape = (space.length, space.dim)
        self.embed = nn.Linear(space.dim, backbone.width)
        self.time = TimeEmbedding(backbone.width)
        self.out = zero_linear(backbone.width, space.dim)

    def denoise(self, backbone: Backbone, condition: Tensor, noisy: Tensor, time: Tensor) -> Tensor:
        return self.out(backbone(self.embed(noisy), condition, self.time(time)))

    def loss(
        self, backbone: Backbone, tokens: Tokens, condition: Tensor, teacher: Teacher
    ) -> dict[str, Tensor]:
        return {"loss": self.diffusion.loss(partial(self.denoise, backbone, condition), tokens.vectors)}

    def loss_at(
        self, backbone: Backbone, tokens: Tokens, condition: Tensor, level: float, noise: Noise
    ) -> Tensor:
        denoise = partial(self.denoise, backbone, condition)
        noise_level = condition.new_full((len(noise),), level)
        return self.diffusion.loss_at(denoise, tokens.vectors, noise.normal(*self.shape), noise_level)

    def sample_together(self, experts: Sequence[Expert], noise: Noise, sampling: Sampling) -> Tensor:
        normal = partial(noise.normal, *self.shape)
        corrector = Corrector(sampling.corrector or 0, sampling.corrector_step or CORRECTOR_STEP, normal)
        eta = 1 if sampling.eta is None else sampling.eta
        ancestral = Ancestral(eta, normal) if eta else None
        denoise = composed(experts, "denoise")
        return self.diffusion.sample(denoise, normal(), sampling.steps, corrector, ancestral)

    def check(self, sampling: Sampling) -> None:
        self.diffusion.check(sampling.steps)
        require(
            (sampling.temperature, sampling.order) == (1, "random"),
            "A denoising model draws all tokens at once, so it takes no sampling temperature or order.",
        )
