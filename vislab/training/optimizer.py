"""How weights are updated: AdamW, its schedule, and the exponential moving average (EMA)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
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


class AdamW(torch.optim.AdamW):
    """torch's AdamW, bit for bit. A plain fused step skips the checks that slow a small model by a tenth.

    It has the same name, since `LearningRateMonitor` names its metrics after the class.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        is_plain = all(group["fused"] and not group["amsgrad"] for group in self.param_groups)
        if not is_plain or hasattr(self, "found_inf"):  # which a GradScaler sets
            return super().step(closure)
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                self.update(weights, group)
        return loss

    @torch.no_grad()
    def update(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        states = [self.state[weight] or self.new_state(weight) for weight in weights]
        steps = [state["step"] for state in states]
        torch._foreach_add_(steps, 1)
        torch._fused_adamw_(
            weights,
            [cast(Tensor, weight.grad) for weight in weights],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            steps,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            **{name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")},
        )

    def new_state(self, weight: Tensor) -> dict[str, Tensor]:
        self.state[weight] = {
            "step": weight.new_zeros((), dtype=torch.float32),
            "exp_avg": torch.zeros_like(weight),
            "exp_avg_sq": torch.zeros_like(weight),
        }
        return self.state[weight]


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
