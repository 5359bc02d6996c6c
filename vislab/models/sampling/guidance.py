"""Two ways to press a request further from its neighbours. Neither needs a null condition in training."""

import torch
from torch import Tensor

from vislab.models.conditioning import Condition, Conditioning
from vislab.models.sampling.composition import Terms
from vislab.models.sampling.inputs import Noise


def overprompted(conditioner: Conditioning, condition: Condition, amount: float) -> Condition:
    """Exact values, each moved by `amount` times the step from the other classes' mean to its class's."""
    moved = []
    for factor, classes, exact in conditioner.by_factor(condition):
        if factor.numbers and factor.classes > 1:
            means = factor.bank.mean(1)
            others = (means.sum(0) - means) / (factor.classes - 1)
            exact = exact + amount * (means - others)[classes]
        moved.append(exact)
    return Condition(condition.classes, torch.cat(moved, dim=1))


def contrasted(
    conditioner: Conditioning, terms: Terms, condition: Condition, weight: float, noise: Noise
) -> Terms:
    """`terms`, plus `weight * (request - request with another value of the factor)` for each factor.

    Each sample draws its other values at random. The last of `terms` must be the request.
    """
    counts = condition.classes.new_tensor([factor.classes for factor, *_ in conditioner.by_factor(condition)])
    shifts = 1 + (noise.uniform(len(counts)) * (counts - 1)).long()
    others = conditioner(conditioner.sample_values((condition.classes + shifts) % counts, noise))
    requested = conditioner(condition)
    axes: Tensor = torch.eye(len(counts), dtype=torch.bool, device=counts.device)
    contrasts = [others.where(axis[:, None], requested) for axis in axes[conditioner.shown & (counts > 1)]]
    *first, last = terms.coefficients
    coefficients = (*first, last + weight * len(contrasts), *[-weight] * len(contrasts))
    return Terms(coefficients, torch.cat([terms.conditions, *contrasts]))
