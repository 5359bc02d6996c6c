"""Distances: between images, to the nearest feature vector, and between two sets of such vectors."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.runtime import full_precision

BLOCK = 512  # rows of a matrix over all pairs that exist at once


def psnr(squared_error: float) -> float:
    """In dB, from the mean squared error of pixels from 0 to 1."""
    return -10 * math.log10(max(squared_error, 1e-10))


def nearest(queries: Tensor, known: Tensor) -> Tensor:
    """For each query, the position of the known vector at the least cosine distance."""
    with full_precision(queries.device):
        directions = F.normalize(known)
        return torch.cat([(part @ directions.T).argmax(1) for part in queries.split(BLOCK)])


def frechet(first: Tensor, second: Tensor) -> float:
    """The squared 2-Wasserstein distance between Gaussians fitted to two sets. Small sets inflate it.

    With covariances A'A and B'B, the trace of the root of their product is the nuclear norm of AB'.
    That is exact with fewer vectors than dimensions, too.
    """
    first, second = first.double(), second.double()
    a, b = (torch.linalg.qr((x - x.mean(0)) / (len(x) - 1) ** 0.5, mode="r")[1] for x in (first, second))
    spread = a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.T).sum()
    return float((first.mean(0) - second.mean(0)).square().sum() + spread)


def kernel(first: Tensor, second: Tensor) -> float:
    """The squared MMD under (x.y / d + 1)^3, as in KID. It is unbiased, and so can be negative."""

    def total(x: Tensor, y: Tensor) -> float:
        return sum(float((part @ y.T / x.shape[1] + 1).pow(3).sum()) for part in x.split(BLOCK))

    def self_mean(x: Tensor) -> float:
        """The kernel's mean over the pairs of two different vectors of one set."""
        return (total(x, x) - float((x.square().mean(1) + 1).pow(3).sum())) / (len(x) * (len(x) - 1))

    first, second = first.double(), second.double()
    return self_mean(first) + self_mean(second) - 2 * total(first, second) / (len(first) * len(second))
