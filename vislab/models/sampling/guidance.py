"""Two kinds of guidance away from cells that differ in one factor. Neither needs a null condition."""

import torch
from torch import Tensor

from vislab.models.conditioning import Condition, Conditioning
from vislab.models.noise import Noise
from vislab.models.sampling.composition import Terms


def overprompted(conditioner: Conditioning, condition: Condition, amount: float) -> Condition:
    """Move each factor's exact values v, such as a colour's RGB, away from the other classes:

    v + amount * (mean of its own class - mean of the other classes)
    """
    moved = []
    for factor, classes, v in conditioner.by_factor(condition):
        if factor.numbers and factor.classes > 1:
            own_mean = factor.bank.mean(1)
            others_mean = (own_mean.sum(0) - own_mean) / (factor.classes - 1)
            v = v + amount * (own_mean - others_mean)[classes]
        moved.append(v)
    return Condition(condition.classes, torch.cat(moved, dim=1))


def contrasted(
    conditioner: Conditioning, terms: Terms, condition: Condition, w: float, noise: Noise
) -> Terms:
    """Add sum_f w * (request - contrast_f) to `terms`, of which the last must be the request.

    contrast_f is the request with another value of factor f, which each sample draws at random.
    """
    # Draw another value of every factor.
    counts = condition.classes.new_tensor(conditioner.class_counts)
    shifts = 1 + (noise.uniform(len(counts)) * (counts - 1)).long()
    others = conditioner.sample_values((condition.classes + shifts) % counts, noise)

    # Put it into the request, one factor at a time.
    one_hot: Tensor = torch.eye(len(counts), dtype=torch.bool, device=counts.device)
    contrasts = [
        conditioner.replaced(condition, others, f) for f in one_hot[conditioner.shown & (counts > 1)]
    ]

    *first, last = terms.coefficients
    coefficients = (*first, last + w * len(contrasts), *[-w] * len(contrasts))
    return Terms(coefficients, torch.cat([terms.conditions, *contrasts]))
