"""What the probes need of a model, and how a run of vislab's own provides it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from vislab.metrics.scores import batch_size
from vislab.models import Noise, Tokens
from vislab.models.attention import Site
from vislab.models.conditioning import Condition
from vislab.runs.run import Run
from vislab.splits import Split
from vislab.splits.space import CellLike

Hook = Callable[[Tensor], Tensor | None]
"""Gets an activation, and gives its replacement or None."""


class Network(ABC):
    """Named sites, and one pass over images under a condition. Each kind has its own form of those two."""

    split: Split
    depth: int
    batch_size: int
    item_shape: tuple[int, ...]
    """Of one image or clip."""

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @abstractmethod
    def sites(self) -> list[str]: ...

    @abstractmethod
    def attach(self, site: str, hook: Hook) -> RemovableHandle: ...

    @abstractmethod
    def image_tokens(self, activation: Tensor) -> Tensor:
        """An activation (..., tokens, width) without the tokens that stand before the image's."""

    @abstractmethod
    def encode(self, images: Tensor) -> Any:
        """Images from 0 to 1, in the form that `loss` takes."""

    @abstractmethod
    def embed(self, condition: Condition) -> Any:
        """Labels and exact values, in the form that `loss` takes."""

    @abstractmethod
    def request(self, cells: Sequence[CellLike], noise: Noise) -> Condition:
        """The labels of these cells, with exact values drawn from the training images of each class."""

    @abstractmethod
    def swap(self, condition: Any, donors: Any, axis: int) -> Any:
        """An embedded condition with one factor taken from another."""

    @abstractmethod
    def loss(self, inputs: Any, condition: Any, noise_level: float, noise: Noise) -> Any:
        """Run one pass, and give the mean loss."""

    def evaluating(self) -> AbstractContextManager[None]:
        """Switches dropout and the like off, where they may be on."""
        return nullcontext()


class RunNetwork(Network):
    """A run's backbone. It takes tokens, and conditions embedded as (batch, factors, width)."""

    def __init__(self, run: Run) -> None:
        self.run, self.backbone = run, run.generator.backbone
        self.split, self.depth = run.split, self.backbone.depth
        self.item_shape = run.item_shape
        # That of a CPU on any device, since a probe keeps every layer's activations and gradients.
        self.batch_size = batch_size(run.tokenizer.image_size, run.tokenizer.grid[0])

    @property
    def device(self) -> torch.device:
        return self.run.device

    def sites(self) -> list[str]:
        return [name for name, part in self.backbone.named_modules() if isinstance(part, Site)]

    def attach(self, site: str, hook: Hook) -> RemovableHandle:
        return self.backbone.get_submodule(site).register_forward_hook(lambda _, __, output: hook(output))

    def image_tokens(self, activation: Tensor) -> Tensor:
        return activation[..., -self.backbone.tokens :, :]

    def encode(self, images: Tensor) -> Tokens:
        return self.run.tokenizer.encode(images.to(self.device))

    def embed(self, condition: Condition) -> Tensor:
        return self.run.generator.conditioner(Condition(*(part.to(self.device) for part in condition)))

    def request(self, cells: Sequence[CellLike], noise: Noise) -> Condition:
        return self.run.prompts.conditions(self.run.generator, cells, noise)

    def swap(self, condition: Tensor, donors: Tensor, axis: int) -> Tensor:
        swapped = torch.arange(len(self.split.space.names), device=donors.device)[:, None] == axis
        return donors.where(swapped, condition)

    def loss(self, inputs: Tokens, condition: Tensor, noise_level: float, noise: Noise) -> Tensor:
        return self.run.generator.objective.loss_at(self.backbone, inputs, condition, noise_level, noise)


class CaptionNetwork(RunNetwork):
    """A captioned run's backbone. Every cell has its first wording, so that only factors vary."""

    def embed(self, condition: Condition) -> Any:
        """A caption is embedded only in `loss`, since a factor can no longer be swapped after that."""
        classes = condition.classes.to(self.device)
        return self.run.generator.conditioner.pick_values(classes, torch.zeros_like(classes))

    def swap(self, condition: Any, donors: Any, axis: int) -> Tensor:
        swapped = torch.arange(len(self.split.space.names), device=self.device) == axis
        with torch.no_grad():
            return self.run.generator.conditioner.replaced(condition, donors, swapped)

    def loss(self, inputs: Tokens, condition: Any, noise_level: float, noise: Noise) -> Tensor:
        if isinstance(condition, Condition):
            with torch.no_grad():
                condition = self.run.generator.conditioner(condition)
        return super().loss(inputs, condition, noise_level, noise)
