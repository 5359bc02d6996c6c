"""DiT's objective: denoise all tokens at once."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from vislab.errors import require
from vislab.models.backbone import Backbone, zero_linear
from vislab.models.diffusion import Diffusion, Prediction, TimeEmbedding
from vislab.models.noise import Noise
from vislab.models.objectives.base import ComposableObjective, Teacher
from vislab.models.sampling.composition import add_up
from vislab.models.sampling.experts import Expert
from vislab.models.sampling.settings import Sampling
from vislab.models.sampling.solver import CORRECTOR_STEP
from vislab.tokenizers.base import Tokens, TokenSpace


class Denoising(ComposableObjective):
    """Diffusion on the tokens' vectors.

    Args:
        prediction: What the network regresses: the flow, the noise, the velocity or the data.
        shift: Above 1, flow matching trains and samples more at high noise, at which the layout of an image
            of many tokens is decided. This is the timestep shift of Stable Diffusion 3.
    """

    def __init__(self, prediction: Prediction = "data", *, shift: float = 1.0) -> None:
        super().__init__()
        self.diffusion = Diffusion(prediction, shift)

    def build(self, space: TokenSpace, backbone: Backbone) -> None:
        self.shape = (space.length, space.dim)
        self.embed = nn.Linear(space.dim, backbone.width)
        self.time = TimeEmbedding(backbone.width)
        self.out = zero_linear(backbone.width, space.dim)

    def denoise(self, backbone: Backbone, condition: Tensor, x_t: Tensor, timestep: Tensor) -> Tensor:
        return self.out(backbone(self.embed(x_t), condition, self.time(timestep)))

    def loss(
        self, backbone: Backbone, tokens: Tokens, condition: Tensor, teacher: Teacher
    ) -> dict[str, Tensor]:
        denoise = partial(self.denoise, backbone, condition)
        return {"loss": self.diffusion.loss(denoise, tokens.vectors)}

    def loss_at(
        self, backbone: Backbone, tokens: Tokens, condition: Tensor, level: float, noise: Noise
    ) -> Tensor:
        denoise = partial(self.denoise, backbone, condition)
        eps = noise.normal(*self.shape)
        t = condition.new_full((len(noise),), level)
        return self.diffusion.loss_at(denoise, tokens.vectors, eps, t)

    def sample_together(self, experts: Sequence[Expert], noise: Noise, sampling: Sampling) -> Tensor:
        def denoise(x_t: Tensor, timestep: Tensor) -> Tensor:
            return add_up(expert.denoise(x_t, timestep) for expert in experts)

        return self.diffusion.sample(
            denoise,
            noise.normal(*self.shape),
            sampling.steps,
            eta=1 if sampling.eta is None else sampling.eta,
            corrector=sampling.corrector or 0,
            corrector_step=sampling.corrector_step or CORRECTOR_STEP,
            randn_like=lambda _: noise.normal(*self.shape),
        )

    def check(self, sampling: Sampling) -> None:
        self.diffusion.check(sampling.steps)
        require(
            (sampling.temperature, sampling.order) == (1, "random"),
            "A denoising model draws all tokens at once, so it takes no sampling temperature or order.",
        )
