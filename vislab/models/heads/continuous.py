"""Heads that draw a token's vector: from a Gaussian mixture (GIVT), or by diffusion (MAR)."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.errors import require_positive
from vislab.models.backbone import modulate, zero_linear
from vislab.models.diffusion import Diffusion, Prediction, TimeEmbedding
from vislab.models.heads.base import Composable, Head
from vislab.models.noise import Noise
from vislab.models.sampling.composition import Terms
from vislab.runtime import autocast
from vislab.tokenizers.base import Tokens, TokenSpace


class Mixture(Head):
    """A mixture of Gaussians with diagonal covariances. Temperature multiplies their scales.

    Args:
        components: How many Gaussians.
        min_scale: Floor of their standard deviations, on vectors whose own is 1.
    """

    composes = False

    def __init__(self, components: int = 8, min_scale: float = 0.1) -> None:
        super().__init__()
        require_positive("Mixture", components=components, min_scale=min_scale)
        self.components, self.min_scale = components, min_scale

    def build(self, space: TokenSpace, width: int) -> None:
        self.dim = space.dim
        self.out = nn.Linear(width, self.components * (1 + 2 * space.dim))

    def parameters_at(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log weights (..., components), and means and scales (..., components, dim), in float32."""
        with autocast(hidden.device, bf16=False):
            outputs = self.out(hidden.float()).unflatten(-1, (self.components, -1))
        logits, mean, scale = outputs.split([1, self.dim, self.dim], dim=-1)
        return logits[..., 0].log_softmax(-1), mean, self.min_scale + F.softplus(scale)

    @staticmethod
    def log_density(x: Tensor, log_weight: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
        per_dim = -((x[..., None, :] - mean) / scale).square() / 2 - scale.log() - math.log(2 * math.pi) / 2
        return (log_weight + per_dim.sum(-1)).logsumexp(-1)

    def loss(self, hidden: Tensor, target: Tokens) -> Tensor:
        return -self.log_density(target.vectors, *self.parameters_at(hidden)).mean()

    def sample(self, hidden: Tensor, terms: Terms, noise: Noise, temperature: float) -> tuple[Tensor, Tensor]:
        log_weight, mean, scale = self.parameters_at(hidden)
        candidates = mean + temperature * scale * noise.normal(hidden.shape[1], 1, self.dim)
        component = noise.choice(log_weight)
        sampled = candidates.take_along_dim(component[..., None, None], dim=2)[:, :, 0]
        return sampled, self.log_density(sampled, log_weight, mean, scale)


class TokenDiffusion(Composable):
    """A small MLP that denoises one token, given its hidden vector. Temperature scales the first noise.

    Args:
        prediction: What the MLP regresses: the flow, the noise, the velocity or the data.
        depth: Its residual blocks.
        steps: Denoising steps for each token. By default as for DiT.
        repeats: Noise draws for each token in training.
    """

    has_confidence = False

    def __init__(
        self, prediction: Prediction = "data", depth: int = 2, steps: int | None = None, repeats: int = 2
    ) -> None:
        super().__init__()
        require_positive("TokenDiffusion", depth=depth, steps=steps, repeats=repeats)
        self.diffusion = Diffusion(prediction)
        self.depth, self.steps, self.repeats = depth, steps, repeats
        self.diffusion.check(steps)

    def build(self, space: TokenSpace, width: int) -> None:
        self.dim = space.dim
        self.embed = nn.Linear(space.dim, width)
        self.time = TimeEmbedding(width)
        self.modulation = zero_linear(width, 3 * self.depth * width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
            for _ in range(self.depth)
        )
        self.out = zero_linear(width, space.dim)

    def predict(self, hidden: Tensor, *inputs: Tensor) -> Tensor:
        """Denoise. The inputs are noisy tokens x_t (batch, n, dim), and their timesteps (batch,)."""
        x_t, timestep = inputs
        adaln_input = F.silu(hidden + self.time(timestep)[:, None])
        modulations = self.modulation(adaln_input).chunk(self.depth, dim=-1)
        h = self.embed(x_t) + hidden
        for block, modulation in zip(self.blocks, modulations, strict=True):
            shift, scale, gate = modulation.chunk(3, dim=-1)
            h = h + gate * block(modulate(h, shift, scale))
        return self.out(h)

    def loss(self, hidden: Tensor, target: Tokens) -> Tensor:
        hidden = torch.cat([hidden[:, None]] * self.repeats)
        x = torch.cat([target.vectors[:, None]] * self.repeats)
        return self.diffusion.loss(partial(self.predict, hidden), x)

    def draw(
        self, predict: Callable[..., Tensor], n: int, noise: Noise, temperature: float
    ) -> tuple[Tensor, None]:
        x_1 = temperature * noise.normal(n, self.dim)
        return self.diffusion.sample(predict, x_1, self.steps), None
