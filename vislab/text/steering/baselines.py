"""The baselines of steering tokens. Each learns one change to the model for a behaviour, and adds changes up.

They learn from the same lessons as the tokens. A steered model then reads the question alone.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.errors import VislabError, one_line, require
from vislab.extras import import_extra
from vislab.progress import slices
from vislab.runtime import derive_seed, seeded
from vislab.text.lm.models import Answer, Ids
from vislab.text.lm.passes import run
from vislab.text.lm.tuning import optimise
from vislab.text.steering.distillation import Distillation, Lesson
from vislab.text.steering.steerer import Steerer

Change = dict[str, Tensor]
"""What a baseline has learned for one behaviour."""


class _StopForward(Exception):
    """Ends a forward pass whose later blocks are not needed."""


@dataclass
class Baseline(ABC):
    plain: Steerer
    """The teacher. Its model stays as it is."""
    strength: float
    """The factor of each behaviour's change when it steers."""
    shares_prefix: ClassVar = True
    """Whether the steered model can read the prompts' common prefix in a pass of its own."""

    @abstractmethod
    def steered(self, changes: Sequence[Change]) -> Steerer:
        """The model under all of these behaviours."""

    def _frozen_copy(self) -> Steerer:
        """One that shares the weights' memory, and can take hooks and adapters of its own."""
        lm = self.plain.lm
        shared = {id(weight): nn.Parameter(weight.data, False) for weight in lm.model.parameters()}
        return Steerer(replace(lm, model=copy.deepcopy(lm.model, shared)), self.plain.system)

    def _bare_prompts(self, lessons: Sequence[Lesson]) -> list[Ids]:
        return [self.plain.prompt(lesson.question, [], "instructions") for lesson in lessons]


@dataclass
class ActivationAddition(Baseline):
    """Contrastive activation addition (CAA, arXiv 2312.06681).

    The vector is the mean residual stream on instructed answers, less that on uninstructed ones, both read
    after the bare question. It is added at the last token of the prompt and at each generated one.
    """

    layer: int | None
    """How many blocks come before the vector. By default half of them."""
    shares_prefix: ClassVar = False  # the prefix's last token would get the vector

    def learn(self, lessons: Sequence[Lesson], uninstructed: Sequence[Answer]) -> Change:
        prompts = self._bare_prompts(lessons)
        positive = self._mean_activation(prompts, [lesson.answer for lesson in lessons])
        negative = self._mean_activation(prompts, uninstructed)
        return {"vector": positive - negative}

    def steered(self, changes: Sequence[Change]) -> Steerer:
        vector = self.strength * torch.stack([change["vector"] for change in changes]).sum(0)

        def add_vector(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            residual = inputs[0].clone()
            residual[:, -1] += vector
            return residual, *inputs[1:]

        steerer = self._frozen_copy()
        self._block(steerer.lm.model).register_forward_pre_hook(add_vector)
        return steerer

    @torch.no_grad()
    def _mean_activation(self, prompts: Sequence[Ids], answers: Sequence[Answer]) -> Tensor:
        """Over the positions that predict an answer, which are those to be steered, and then over answers."""
        lm = self.plain.lm
        residuals: list[Tensor] = []

        def read_and_stop(_: nn.Module, inputs: tuple[Any, ...]) -> None:
            residuals.append(inputs[0])
            raise _StopForward

        means = []
        with self._block(lm.model).register_forward_pre_hook(read_and_stop):
            for batch in slices(len(prompts), 16, "Reading activations"):
                pairs = zip(prompts[batch], answers[batch], strict=True)
                ids, mask = lm.padded([prompt + answer.ids[:-1] for prompt, answer in pairs])
                with suppress(_StopForward):
                    run(lm.model, ids, mask)
                for residual, answer in zip(residuals.pop(), answers[batch], strict=True):
                    means.append(residual[-len(answer.ids) :].float().mean(0))
        return torch.stack(means).mean(0)

    def _block(self, model: Any) -> nn.Module:
        depth = model.config.get_text_config().num_hidden_layers
        layer = depth // 2 if self.layer is None else self.layer
        lists = (module for module in model.modules() if isinstance(module, nn.ModuleList))
        return next(blocks for blocks in lists if len(blocks) == depth)[layer]


@dataclass
class LMSteer(Baseline):
    """LM-Steer (arXiv 2305.12798): each output embedding e becomes e + W e. The matrices W add up."""

    def learn(
        self, lessons: Sequence[Lesson], recipe: Distillation, seed: int, checkpoint: Path | None = None
    ) -> Change:
        lm = self.plain.lm
        width = lm.model.get_output_embeddings().weight.shape[1]
        matrix = torch.zeros(width, width, device=lm.device, requires_grad=True)
        student = self._with_matrix(matrix)
        logits = partial(student.lm.answer_logits, embed=student.embed)  # with `embed`, a prefix is read once
        loss = recipe.loss(lessons, self.plain.teacher_logits, self._bare_prompts(lessons), logits)
        optimise([matrix], loss, recipe.steps, recipe.lr, seed, "Learning LM-Steer", checkpoint=checkpoint)
        return {"matrix": matrix.detach()}

    def steered(self, changes: Sequence[Change]) -> Steerer:
        return self._with_matrix(self.strength * torch.stack([change["matrix"] for change in changes]).sum(0))

    def _with_matrix(self, matrix: Tensor) -> Steerer:
        def transform(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            (hidden,) = inputs
            return hidden + hidden @ matrix.to(hidden.dtype)  # h . (e + W e) = (h + h W) . e

        steerer = self._frozen_copy()
        steerer.lm.model.get_output_embeddings().register_forward_pre_hook(transform)
        return steerer


@dataclass
class MergedLora(Baseline):
    """A LoRA adapter for each behaviour (arXiv 2106.09685), merged by DARE (arXiv 2311.03099).

    DARE keeps a random share of the entries of each adapter's update B A, rescales them, and adds them up.
    """

    rank: int
    density: float
    """The share that DARE keeps. An adapter that steers alone is kept whole."""
    merge_seed: int

    def learn(
        self, lessons: Sequence[Lesson], recipe: Distillation, seed: int, checkpoint: Path | None = None
    ) -> Change:
        peft = import_extra("peft", "text")
        student = self._frozen_copy().lm
        is_transposed = student.model.config.model_type == "gpt2"
        config = peft.LoraConfig(r=self.rank, lora_alpha=self.rank, fan_in_fan_out=is_transposed)
        try:
            with seeded(derive_seed("lora", seed, lessons[0].behaviours[0].name), student.device):
                peft.get_peft_model(student.model, config)
        except ValueError as error:
            raise VislabError(f"peft cannot adapt {student.name}: {one_line(error)}") from None
        adapter = {}
        for name, layer in student.model.named_modules():
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                adapter[f"{name}.A"] = layer.lora_A["default"].weight
                adapter[f"{name}.B"] = layer.lora_B["default"].weight
        prompts = self._bare_prompts(lessons)
        loss = recipe.loss(lessons, self.plain.teacher_logits, prompts, student.answer_logits)
        weights = adapter.values()
        optimise(weights, loss, recipe.steps, recipe.lr, seed, "Learning LoRA", checkpoint=checkpoint)
        return {name: weight.detach() for name, weight in adapter.items()}

    def steered(self, changes: Sequence[Change]) -> Steerer:
        steerer = self._frozen_copy()
        model = steerer.lm.model
        with seeded(self.merge_seed, model.device):
            for name, layer in model.named_modules():
                if f"{name}.A" in changes[0]:
                    merged = self._merged([change[f"{name}.B"] @ change[f"{name}.A"] for change in changes])
                    layer.register_forward_hook(partial(_add_update, merged.to(model.dtype)))
        return steerer

    def _merged(self, updates: list[Tensor]) -> Tensor:
        if len(updates) == 1:
            return self.strength * updates[0]
        # `add_weighted_adapter` would merge A and B apart, and so pair one adapter's B with another's A.
        dare_linear = import_extra("peft.utils.merge_utils", "text").dare_linear
        return dare_linear(updates, updates[0].new_full([len(updates)], self.strength), self.density)


def require_layer(layer: int, config: Any) -> None:
    depth = config.get_text_config().num_hidden_layers
    require(
        0 <= layer < depth, f"The model has {depth} blocks, so layer must be 0 to {depth - 1}, not {layer}."
    )


def _add_update(update: Tensor, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    """Beside the layer's weight. Added to a weight in bfloat16, much of a small update would round away."""
    return output + F.linear(inputs[0], update)
