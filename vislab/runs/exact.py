"""Requests by exact value, such as `size.radius=0.15`, and sweeps between two requests."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vislab.errors import listing, require, unknown
from vislab.models import Conditioning
from vislab.runs.prompts import CellPrompts, Prompt, ScenePrompts
from vislab.runs.store.lineage import TrainingData
from vislab.splits.space import CellLike, parse_pairs, plain


class Requests(NamedTuple):
    """Whole requests that are drawn from the random numbers of the first one's cell."""

    classes: Tensor
    """(requests, factors)."""
    values: Tensor
    """(requests, numbers): exact values, with NaN where a sample draws its own from its class."""


@dataclass
class ExactValues:
    """Translates between the names of a run's exact values and the columns of its conditions."""

    prompts: CellPrompts
    conditioner: Conditioning
    training_data: TrainingData

    @cached_property
    def names(self) -> dict[str, list[str]]:
        return self.training_data.exact_names()

    def labels(self) -> list[str]:
        """Of every column, such as `size.radius`."""
        return [f"{factor}.{name}" for factor, names in self.names.items() for name in names]

    def columns(self, factor: str) -> slice:
        axis = self.prompts.split.space.names.index(factor)
        first = sum(self.conditioner.numbers[:axis])
        return slice(first, first + self.conditioner.numbers[axis])

    def require_given(self, factor: str) -> None:
        """Refuse a factor whose exact values never reach the generator."""
        columns = self.columns(factor)
        require(
            not self.conditioner.is_text, "This run is conditioned on captions, and takes no exact values."
        )
        require(not isinstance(self.prompts, ScenePrompts), "A scene has a layout, and no exact values.")
        require(columns.stop > columns.start, f"The dataset has no exact values for {factor}.")
        require(
            not self.conditioner.quantised,
            "This run's conditioning is quantised, so it takes classes and no exact values.",
        )
        require(factor not in self.conditioner.hidden, f"This run's conditioning hides {factor}.")

    def read(self, request: Any, base: Prompt) -> Prompt:
        """A term as a user writes it. What it leaves open is as in the base."""
        classes, given = self._separate(request)
        if not given:
            return self.prompts.read(request, base)
        space = self.prompts.split.space
        prompt, named_codes = self.prompts.read(classes, base), space.partial_codes(classes)
        for factor, new_values in given.items():
            values = prompt.exact[factor] = prompt.exact.get(factor, {}) | new_values
            missing = [f"{factor}.{name}" for name in self.names[factor] if name not in values]
            point = torch.tensor([values.get(name, math.nan) for name in self.names[factor]])
            if missing or factor in named_codes:
                require(factor in prompt.factors, f"Also give {listing(missing)}, or a class of {factor}.")
                self._require_consistent(factor, space.partial_codes(prompt.factors)[factor], point)
            else:
                prompt.factors[factor] = space.factors[factor][self._nearest_class(factor, point)]
        return prompt

    def row(self, prompt: Prompt) -> Tensor:
        """The prompt's exact values (numbers,), with NaN for those that it leaves open."""
        row = torch.full((sum(self.conditioner.numbers),), math.nan)
        for factor, values in prompt.exact.items():
            self.require_given(factor)
            row[self.columns(factor)] = torch.tensor(
                [values.get(name, math.nan) for name in self.names[factor]]
            )
        return row

    def single(self, request: CellLike) -> Requests:
        prompt = self._whole(request)
        return Requests(torch.tensor([self.prompts.classes(prompt)]), self.row(prompt)[None])

    def sweep(self, start: CellLike, end: CellLike, points: int) -> Requests:
        """Even steps from one request to another. Where an end names only a class, that is its mean."""
        require(type(points) is int and points >= 2, f"A sweep needs 2 or more points, not {points!r}.")
        require(not isinstance(self.prompts, ScenePrompts), "A scene has no exact values to sweep.")
        first = self._whole(start)
        last = self.read(end, first)
        require(
            not self.conditioner.is_text, "This run is conditioned on captions, and has no values to sweep."
        )
        require(last.factors and last != first, "A sweep must end at another value than it starts at.")
        codes = torch.tensor([self.prompts.classes(first), self.prompts.classes(last)])
        ends = torch.stack([self.row(first), self.row(last)])
        classes, values = codes[0].repeat(points, 1), ends[0].repeat(points, 1)
        shares = torch.linspace(0, 1, points)[:, None]
        for axis, factor in enumerate(self.prompts.split.space.names):
            same_class = first.factors[factor] == last.factors[factor]
            if same_class and first.exact.get(factor) == last.exact.get(factor):
                continue
            self.require_given(factor)
            columns = self.columns(factor)
            is_open = ends[:, columns].isnan()
            class_means = self._bank(factor).mean(1)[codes[:, axis]]
            start_point, end_point = torch.where(is_open, class_means, ends[:, columns])
            line = start_point.lerp(end_point, shares)
            if same_class:
                values[:, columns] = line.masked_fill(is_open.all(0), math.nan)
            else:
                values[:, columns] = line
                classes[1:, axis] = torch.tensor([self._nearest_class(factor, point) for point in line[1:]])
        return Requests(classes, values)

    def _whole(self, request: CellLike) -> Prompt:
        """A request that gives every factor."""
        space = self.prompts.split.space
        _, given = self._separate(request)
        prompt = self.read(request, Prompt()) if given else Prompt()
        return Prompt(space.cell(space.codes(prompt.factors or request)), exact=prompt.exact)

    def _separate(self, request: Any) -> tuple[dict[Any, Any], dict[str, dict[str, float]]]:
        """The classes of a request, and its exact values by factor and name."""
        if isinstance(request, str) and "=" in request and "." in request:
            pairs = parse_pairs(request)
        else:
            pairs = list(request.items()) if isinstance(request, Mapping) else []
        factors = {plain(name): name for name in self.prompts.split.space.names}
        classes: dict[Any, Any] = {}
        given: dict[str, dict[str, float]] = {}
        for key, value in pairs:
            owner, _, name = plain(key).rpartition(".")
            if plain(key) in factors or owner not in factors:
                require(key not in classes, f"{request!r} gives {key} twice.")
                classes[key] = value
                continue
            factor = factors[owner]
            self.require_given(factor)
            names = {plain(known): known for known in self.names[factor]}
            if name not in names:
                raise unknown("exact value", key, self.labels())
            require(names[name] not in given.get(factor, {}), f"{request!r} gives {key} twice.")
            given.setdefault(factor, {})[names[name]] = _number(key, value)
        return classes, given

    def _bank(self, factor: str) -> Tensor:
        """(classes, rows, numbers): exact values of the training images."""
        axis = self.prompts.split.space.names.index(factor)
        return self.conditioner.get_buffer(f"factors.{axis}.bank").cpu()

    def _nearest_class(self, factor: str, point: Tensor) -> int:
        """That of the nearest training value."""
        return int((self._bank(factor) - point).norm(dim=2).amin(1).argmin())

    def _require_consistent(self, factor: str, code: int, point: Tensor) -> None:
        """Refuse a value that belongs to another class, since its samples would get the wrong label."""
        own_values = self._bank(factor)[code]
        point = torch.where(point.isnan(), own_values.mean(0), point)
        low, high = own_values.aminmax(dim=0)
        nearest = self._nearest_class(factor, point)
        classes = self.prompts.split.space.factors[factor]
        require(
            nearest == code or ((low <= point) & (point <= high)).all(),
            f"These values of {factor} lie nearer to the class {classes[nearest]} than to {classes[code]}. "
            "Give all its values, and no class.",
        )


def _number(key: object, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    require(
        abs(number) <= torch.finfo(torch.float32).max, f"{key} must be a finite number, but is {value!r}."
    )
    return number
