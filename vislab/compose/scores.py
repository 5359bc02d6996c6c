"""Score composition for any denoiser, with any scheduler of diffusers."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vislab.compose.terms import Term, region_mask, require_terms
from vislab.errors import require
from vislab.models import Sampling, Terms
from vislab.models.sampling.composition import add_up
from vislab.models.sampling.solver import CORRECTOR_STEP, solve


@dataclass(frozen=True)
class _Network:
    """A user's denoiser, with the shape and dtype of its condition. Terms with equal ones share a batch."""

    model: Any
    condition_type: tuple[torch.Size, torch.dtype] | None

    def __call__(self, condition: Tensor, x_t: Tensor, timestep: Tensor) -> Tensor:
        output = self.model(x_t, timestep, condition) if self.condition_type else self.model(x_t, timestep)
        predicted = getattr(output, "sample", output)  # as the models of diffusers wrap it
        shapes = f"{tuple(predicted.shape)} for {tuple(x_t.shape)}"
        require(predicted.shape == x_t.shape, f"A denoiser gave {shapes}.")
        return predicted


def _network_and_condition(term: Term, batch: int) -> tuple[_Network, Tensor]:
    condition = term.condition
    if condition is None:
        return _Network(term.model, None), torch.zeros(batch)
    require(
        isinstance(condition, Tensor) and condition.shape[:1] in ((1,), (batch,)),
        f"A denoiser's condition is None, or a tensor with 1 or {batch} rows.",
    )
    shape = condition.shape[1:]
    return _Network(term.model, (shape, condition.dtype)), condition.expand(batch, *shape)


@torch.no_grad()
def compose_scores(
    terms: Sequence[Term],
    base: Term,
    scheduler: Any,
    noise: Tensor,
    steps: int = 50,
    *,
    corrector: int = 0,
    corrector_step: float = CORRECTOR_STEP,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Carry standard normal `noise` (batch, ...) to samples of p_base * prod((p_term / p_base) ** weight).

    That is exact where each expert changes coordinates of its own. A term's model is called as
    `model(x, times, condition)`, or without a condition if that is None, and predicts what the scheduler
    expects. A condition has one row, or one for each sample. Terms of one model go through it as one batch.
    `generator` seeds the corrector and a stochastic scheduler.
    """
    require_terms(terms, base)
    require(base is not None, "compose_scores needs a base.")
    Sampling(steps, corrector=corrector, corrector_step=corrector_step if corrector else None)  # validates
    conditions = [_network_and_condition(term, len(noise)) for term in (base, *terms)]
    weights = [
        term.weight if term.region is None else term.weight * region_mask(term.region, noise.shape).to(noise)
        for term in terms
    ]
    groups = Terms.by_model(conditions, weights).items()

    def denoise(x_t: Tensor, timestep: Tensor) -> Tensor:
        x_t = x_t.to(noise.dtype)
        return add_up(group.predict(network, group.conditions, x_t, timestep) for network, group in groups)

    def randn_like(x_t: Tensor) -> Tensor:
        return torch.randn(x_t.shape, generator=generator, device=(generator or noise).device).to(noise)

    scheduler.set_timesteps(steps)
    settings: dict[str, Any] = {"corrector": corrector, "corrector_step": corrector_step}
    if "generator" in inspect.signature(scheduler.step).parameters:
        settings["generator"] = generator
    x_1 = noise.float() * getattr(scheduler, "init_noise_sigma", 1)
    samples = solve(denoise, scheduler, x_1, randn_like=randn_like, **settings)
    require(samples.isfinite().all(), "A sample is not finite. Lower the weights or the corrector's step.")
    return samples.to(noise.dtype)
