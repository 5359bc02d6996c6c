"""Score composition for any denoiser, with any scheduler of diffusers."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from vislab.compose.terms import Term, region_mask, require_terms
from vislab.errors import require
from vislab.models import Sampling, Terms
from vislab.models.sampling.composition import added
from vislab.models.sampling.solver import CORRECTOR_STEP, Corrector, solve


def _predict(
    model: Any, conditional: bool, dtype: torch.dtype, condition: Tensor, x: Tensor, time: Tensor
) -> Tensor:
    output = model(x.to(dtype), time, *([condition] if conditional else []))
    predicted = getattr(output, "sample", output)  # as the models of diffusers wrap it
    require(predicted.shape == x.shape, f"A denoiser gave {tuple(predicted.shape)} for {tuple(x.shape)}.")
    return predicted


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
    conditions = []
    for term in (base, *terms):
        conditional = term.condition is not None
        rows = term.condition if conditional else noise.new_zeros(1)
        require(
            isinstance(rows, Tensor) and rows.shape[:1] in ((1,), noise.shape[:1]),
            f"A denoiser's condition is None, or a tensor with 1 or {len(noise)} rows.",
        )
        batchable = (term.model, conditional, rows.shape[1:], rows.dtype)
        conditions.append((batchable, rows.expand(len(noise), *rows.shape[1:])))
    weights = [
        term.weight if term.region is None else term.weight * region_mask(term.region, noise.shape).to(noise)
        for term in terms
    ]
    parts = [
        partial(group.predict, partial(_predict, model, conditional, noise.dtype), group.conditions)
        for (model, conditional, *_), group in Terms.by_model(conditions, weights).items()
    ]

    def normal() -> Tensor:
        return torch.randn(noise.shape, generator=generator, device=(generator or noise).device).to(noise)

    scheduler.set_timesteps(steps)
    stochastic = "generator" in inspect.signature(scheduler.step).parameters
    stepping: dict[str, Any] = {"generator": generator} if stochastic else {}
    start = noise.float() * getattr(scheduler, "init_noise_sigma", 1)
    samples = solve(added(parts), scheduler, start, Corrector(corrector, corrector_step, normal), **stepping)
    require(samples.isfinite().all(), "A sample is not finite. Lower the weights or the corrector's step.")
    return samples.to(noise.dtype)
