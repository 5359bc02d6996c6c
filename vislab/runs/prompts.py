"""From what is requested to the conditions that a generator gets: for cells, and for scenes of objects."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vislab.datasets.builtin import objects2d
from vislab.datasets.scenes import SceneFormat
from vislab.errors import VislabError, require
from vislab.metrics.judges.base import Reading
from vislab.metrics.scores import classes_of
from vislab.models import Captions, Conditioning, Noise, Sampling, Terms
from vislab.models.conditioning import Condition
from vislab.models.coordinates import Coordinates
from vislab.models.generator import Generator
from vislab.models.sampling.guidance import contrasted, overprompted
from vislab.splits import Split


@dataclass
class Prompt:
    """One term of a composition: some factors of a cell, a scene, a caption, or the null condition."""

    factors: dict[str, str] = field(default_factory=dict)
    layout: Tensor | None = None
    exact: dict[str, dict[str, float]] = field(default_factory=dict)
    """Exact values by factor and name. Those that it leaves open are drawn from the factor's class."""
    caption: str | None = None


NO_CAPTIONS = "This run trained without captions, so it takes no prompt. Train one with --config captions."


def is_caption(condition: Any) -> bool:
    """Whether a term is text that names no factor, as `color=red` does."""
    return isinstance(condition, str) and "=" not in condition


def captions_of(model: Generator) -> Captions:
    """The conditioner of a model that is given a prompt."""
    if not isinstance(model.conditioner, Captions):
        raise VislabError(NO_CAPTIONS)
    return model.conditioner


def seen_base(split: Split, codes: list[int]) -> list[int]:
    """The nearest seen cell that stays seen when any one factor takes its value from this cell."""
    bases = np.argwhere(split.levels == 0)
    for axis in np.eye(len(codes), dtype=bool):
        changed = np.where(axis, codes, bases)
        bases = bases[split.levels[tuple(changed.T)] == 0]
    cell = split.space.format(split.space.cell(codes))
    require(len(bases), f"sampling.compose: no seen cells add up to {cell}, one factor at a time.")
    return bases[(bases != codes).sum(1).argmin()].tolist()


@dataclass
class CellPrompts:
    """A request is a cell. Its exact values are drawn from the training images of each of its classes."""

    split: Split

    concrete_base = "seen"
    """The `sampling.compose` that needs no null condition."""
    default_base = "null"

    def check(self, model: Generator, sampling: Sampling) -> None:
        """Refuse a way of sampling that this model and dataset cannot honour."""
        model.check(sampling)
        require(
            sampling.compose in (None, self.concrete_base, "unconditional"),
            f"sampling.compose must be {self.concrete_base} or unconditional on this dataset, "
            f"but is {sampling.compose}.",
        )
        self.check_conditioning(model)
        if sampling.compose == "unconditional":
            model.conditioner.require_trained(0, len(self.split.space.names))
            model.conditioner.require_trained(1, len(self.split.space.names))

    def check_conditioning(self, model: Generator) -> None:
        require(model.conditioner.entry != "grid", GRID_NEEDS_SCENES)

    def sample_targets(self, cells: Tensor, noise: Noise) -> tuple[Tensor, ...]:
        """What else each image is asked to show, and is judged by, besides its cell."""
        return ()

    def terms(
        self,
        model: Generator,
        noise: Noise,
        sampling: Sampling,
        cells: Tensor,
        *targets: Tensor,
        values: Tensor | None = None,
    ) -> Terms:
        """The terms that draw these cells. To compose, they must all be the same cell.

        `values` (batch, numbers) are exact values to ask for, with NaN for those to draw from the class.
        """
        classes = classes_of(cells, self.split).to(noise.device)
        if sampling.compose is None:
            return self._direct(model, classes, noise, sampling, values)
        return self._one_term_per_factor(model, classes, noise, sampling, values)

    def _direct(
        self, model: Generator, classes: Tensor, noise: Noise, sampling: Sampling, values: Tensor | None
    ) -> Terms:
        requested = model.conditioner.sample_values(classes, noise)
        if sampling.overprompt:
            requested = overprompted(model.conditioner, requested, sampling.overprompt)
        requested = requested.with_values(values)
        terms = model.guided(requested, sampling.guidance)
        if sampling.contrast:
            return contrasted(model.conditioner, terms, requested, sampling.contrast, noise)
        return terms

    def _one_term_per_factor(
        self, model: Generator, classes: Tensor, noise: Noise, sampling: Sampling, values: Tensor | None
    ) -> Terms:
        conditioner, codes = model.conditioner, classes[0].tolist()
        picks = noise.uniform(len(codes))
        requested = conditioner.pick_values(classes, picks).with_values(values)
        axes = torch.eye(len(codes), dtype=torch.bool, device=classes.device)
        if sampling.compose == "seen":
            base_classes = classes.new_tensor(seen_base(self.split, codes)).expand_as(classes)
            seen = conditioner.pick_values(base_classes, picks)
            changed = base_classes[0] != classes[0]
            if values is not None:
                by_factor = values.split(conditioner.numbers, dim=1)
                changed |= changed.new_tensor([bool(part.isfinite().any()) for part in by_factor])
            base = conditioner(seen)
            experts = [conditioner.replaced(seen, requested, axis) for axis in axes[changed]]
        else:
            base = conditioner(requested, known=False)
            experts = [conditioner(requested, known=axis) for axis in axes[conditioner.shown]]
        return Terms.compose(base, [(sampling.guidance, expert) for expert in experts])

    def conditions(self, model: Generator, requests: Sequence[Any], noise: Noise) -> Condition:
        """For whole requests as a user writes them."""
        classes = torch.tensor([self.split.space.codes(cell) for cell in requests], device=noise.device)
        return model.conditioner.sample_values(classes, noise)

    def read(self, condition: Any, base: Prompt) -> Prompt:
        """A term as a user writes it. What it leaves open is as in the base."""
        if condition is None or (isinstance(condition, str) and condition.strip().lower() == "null"):
            return Prompt()
        return self._read(condition, base)

    def _read(self, condition: Any, base: Prompt) -> Prompt:
        require(
            not is_caption(condition),
            f"Cannot read the cell {condition!r}. Write factor=value,factor=value. {NO_CAPTIONS}",
        )
        space = self.split.space
        inherited = {name: value for name, value in base.factors.items() if name in space.names}
        inherited_codes, named_codes = space.partial_codes(inherited), space.partial_codes(condition)
        classes = {name: space.factors[name][code] for name, code in (inherited_codes | named_codes).items()}
        exact = {
            name: base.exact[name] for name in inherited if name in base.exact and name not in named_codes
        }
        return Prompt(classes, exact=exact)

    def classes(self, prompt: Prompt) -> list[int]:
        """With the first value for each factor that is left out."""
        codes = self.split.space.partial_codes(prompt.factors)
        return [codes.get(name, 0) for name in self.split.space.names]

    def require_trained(self, model: Generator, prompt: Prompt) -> None:
        shown = set(self.split.space.names) - set(model.conditioner.hidden)
        if prompt.layout is None and shown:
            model.conditioner.require_trained(len(shown & set(prompt.factors)), len(self.split.space.names))

    def embed(
        self, model: Generator, prompt: Prompt, picks: Tensor, *, values: Tensor | None = None
    ) -> Tensor:
        """Once for each row of uniform numbers, which choose the exact values that `values` leaves open."""
        names = self.split.space.names
        classes = torch.tensor([self.classes(prompt)] * len(picks), device=picks.device)
        known = torch.tensor([name in prompt.factors for name in names])
        condition = model.conditioner.pick_values(classes, picks[:, : len(names)])
        return model.conditioner(condition.with_values(values), known)

    def describe(self, reading: Reading) -> list[str]:
        """What a judge has read, in the words of a request."""
        space = self.split.space
        return [
            space.format(space.cell(codes)) if min(codes) >= 0 else "nothing"
            for codes in reading.classes.tolist()
        ]


@dataclass
class CaptionPrompts(CellPrompts):
    """A request is a cell, which the conditioner puts into words, or any caption."""

    def _read(self, condition: Any, base: Prompt) -> Prompt:
        if not is_caption(condition):
            return super()._read(condition, base)
        return Prompt(caption=re.sub(r"\\(?=from|in|not)", "", condition))

    def require_trained(self, model: Generator, prompt: Prompt) -> None:
        if prompt.caption is None:
            super().require_trained(model, prompt)

    def embed(
        self, model: Generator, prompt: Prompt, picks: Tensor, *, values: Tensor | None = None
    ) -> Tensor:
        if prompt.caption is None:
            return super().embed(model, prompt, picks)
        return model.conditioner(captions_of(model).of_prompt(prompt.caption, len(picks)))


GRID_NEEDS_SCENES = (
    "conditioning.entry: grid needs scenes with one token for each place. Use the config objects2d."
)


@dataclass
class ScenePrompts(CellPrompts):
    """A cell is a number of objects, and a request is a layout of that many."""

    scenes: SceneFormat = objects2d.GRID

    concrete_base = default_base = "empty"

    def condition(self, layouts: Tensor) -> Condition:
        return Condition(layouts.new_zeros(len(layouts), 1), self.scenes.exact_values(layouts))

    def check(self, model: Generator, sampling: Sampling) -> None:
        require(
            not (sampling.contrast or sampling.overprompt),
            "A scene has a layout, so it takes neither sampling.contrast nor sampling.overprompt.",
        )
        super().check(model, sampling)

    def check_conditioning(self, model: Generator) -> None:
        conditioner = model.conditioner
        require(not conditioner.is_text, "These scenes are asked for by their layout, and take no captions.")
        require(
            not (conditioner.quantised or conditioner.hidden),
            "A scene is judged by its layout, so its conditioning can be neither quantised nor hidden.",
        )
        if conditioner.entry != "grid":
            return
        if self.scenes is objects2d.GRID:
            require(model.backbone.tokens == objects2d.PLACES, GRID_NEEDS_SCENES)
        else:
            require(
                isinstance(conditioner, Coordinates),
                "With free coordinates, the entry grid needs the conditioning vislab.models.Coordinates.",
            )

    def sample_targets(self, cells: Tensor, noise: Noise) -> tuple[Tensor, ...]:
        counts = torch.tensor(objects2d.counts_of(self.split.space))[cells]
        return (self.scenes.random(counts, noise.uniform(2, self.scenes.slots).cpu()),)

    def terms(
        self,
        model: Generator,
        noise: Noise,
        sampling: Sampling,
        cells: Tensor,
        *targets: Tensor,
        values: Tensor | None = None,
    ) -> Terms:
        """When composing, each object is an expert."""
        layouts = targets[0].to(noise.device)
        if sampling.compose is None or not layouts.any():
            return model.guided(self.condition(layouts), 1 if sampling.compose else sampling.guidance)
        rank = (layouts > 0).cumsum(1)
        singles = [self.condition(layouts * (rank == number + 1)) for number in range(int(rank.max()))]
        base = model.conditioner(self.condition(0 * layouts), known=sampling.compose == "empty")
        return Terms.compose(base, [(sampling.guidance, model.conditioner(single)) for single in singles])

    def conditions(self, model: Generator, requests: Sequence[Any], noise: Noise) -> Condition:
        layouts = torch.stack([self.scenes.read(str(text)) for text in requests])
        return self.condition(layouts.to(noise.device))

    def _read(self, condition: Any, base: Prompt) -> Prompt:
        require(isinstance(condition, str), "A scene is text, such as `red circle at 0,3`.")
        layout = self.scenes.read(condition)
        if base.layout is not None and layout.any():
            layout = self.scenes.overlay(layout, base.layout)
        return Prompt(layout=layout)

    def embed(
        self, model: Generator, prompt: Prompt, picks: Tensor, *, values: Tensor | None = None
    ) -> Tensor:
        if prompt.layout is None:
            return super().embed(model, prompt, picks)
        return model.conditioner(self.condition(prompt.layout.to(picks.device).expand(len(picks), -1)))

    def describe(self, reading: Reading) -> list[str]:
        if reading.layout is None:
            return super().describe(reading)
        return [self.scenes.write(layout) for layout in reading.layout]


def prompts_for(split: Split, scenes: SceneFormat | None, conditioner: Conditioning) -> CellPrompts:
    if scenes:
        return ScenePrompts(split, scenes)
    return CaptionPrompts(split) if conditioner.is_text else CellPrompts(split)
