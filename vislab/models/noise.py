"""The random numbers of sampling."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from vislab.errors import require
from vislab.runtime import send
from vislab.tokenizers.base import NOT_FINITE


class Noise:
    """One random stream per sample, so that its draws depend neither on its batch nor on the device.

    Each method returns a tensor of shape (samples, *shape).
    """

    def __init__(self, seeds: Iterable[int], device: torch.device | str = "cpu") -> None:
        self.streams = [torch.Generator().manual_seed(seed) for seed in seeds]
        self.device = torch.device(device)

    def __len__(self) -> int:
        return len(self.streams)

    def normal(self, *shape: int) -> Tensor:
        """Standard normal numbers."""
        return self._draw(torch.randn, shape)

    def uniform(self, *shape: int) -> Tensor:
        """Uniform numbers from 0 to 1."""
        return self._draw(torch.rand, shape)

    def gumbel(self, *shape: int) -> Tensor:
        """Standard Gumbel numbers, -log(-log(u)) for uniform u."""
        return -(-self.uniform(*shape).clamp_min(1e-20).log()).log()

    def choice(self, logits: Tensor) -> Tensor:
        """Draw from the last axis of logits (samples, ..., classes), with one uniform number a draw."""
        cumulative = logits.float().softmax(-1).cumsum(-1)
        target = self.uniform(*logits.shape[1:-1], 1) * cumulative[..., -1:]
        require(cumulative[..., -1].isfinite().all(), NOT_FINITE)  # after the draws, since it waits for a GPU
        return torch.searchsorted(cumulative, target, right=True)[..., 0].clamp_max(logits.shape[-1] - 1)

    def _draw(self, function: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        """Draw on the CPU, which a GPU that still works on the pass before need not wait for."""
        return send(torch.stack([function(shape, generator=stream) for stream in self.streams]), self.device)
