"""How weights are updated: AdamW, its schedule, and the exponential moving average (EMA)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from vislab.errors import require, require_positive


@dataclass
class Optimizer:
    """AdamW.

    Args:
        lr: The learning rate at its highest.
        warmup: Steps over which it rises from 0.
        cooldown: The last share of trainer.max_steps, over which it falls to 0.
        weight_decay: Applied to matrices only.
        beta2: Decay of the running mean of squared gradients.
    """

    lr: float = 3e-3
    warmup: int = 50
    cooldown: float = 0.0
    weight_decay: float = 0.0
    beta2: float = 0.95

    def __post_init__(self) -> None:
        require_positive("optimizer", lr=self.lr)
        require(self.warmup >= 0 and self.weight_decay >= 0, "optimizer: warmup and weight_decay start at 0.")
        require(0 <= self.cooldown <= 1 and 0 <= self.beta2 < 1, "optimizer: cooldown and beta2 are 0 to 1.")

    def rate(self, step: int, steps: int) -> float:
        falling = (steps - step) / (self.cooldown * steps) if self.cooldown and steps > 0 else 1
        return self.lr * min(1, (step + 1) / (self.warmup + 1), falling)


class Schedule(LRScheduler):
    """A function of the Trainer's step alone. It has no state, so a checkpoint never overrides the config."""

    def __init__(self, optimizer: torch.optim.Optimizer, current_rate: Callable[[], float]) -> None:
        self.current_rate = current_rate
        super().__init__(optimizer)

    def get_lr(self) -> list[float | torch.Tensor]:
        return [self.current_rate()] * len(self.optimizer.param_groups)

    def state_dict(self) -> dict[str, Any]:
        return {}


class EmaUpdate:
    """Moves `average` towards `network`. It lists their parts once, which is slower than an update."""

    def __init__(self, average: nn.Module, network: nn.Module) -> None:
        self.averaged_weights = list(average.parameters())
        self.weights = list(network.parameters())
        self.buffers = [
            (averaged_module, module, name)
            for averaged_module, module in zip(average.modules(), network.modules(), strict=True)
            for name, _ in module.named_buffers(recurse=False)
            if name != "bank"  # of exact values, which training never changes
        ]

    @torch.no_grad()
    def __call__(self, decay: float) -> None:
        torch._foreach_lerp_(self.averaged_weights, self.weights, 1 - decay)  # type: ignore[arg-type]
        for averaged_module, module, name in self.buffers:  # such as BatchNorm's, which are averages already
            getattr(averaged_module, name).copy_(getattr(module, name))
