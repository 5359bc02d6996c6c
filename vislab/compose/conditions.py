"""What a term asks of a run: a cell that may leave factors out, a scene, or nothing."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from vislab.datasets.objects2d import read_layout
from vislab.errors import require
from vislab.training.requests import scene_condition
from vislab.training.run import Run


class Asked(NamedTuple):
    run: Run
    codes: dict[str, int]
    """Of the factors that are given."""
    layout: Tensor | None = None

    @classmethod
    def read(cls, run: Run, condition: Any, base: "Asked | None" = None) -> "Asked":
        """What the condition leaves open is as in the base."""
        if condition is None or (isinstance(condition, str) and condition.strip().lower() == "null"):
            return cls(run, {})
        space = run.split.space
        if run.jury.detector is None:
            inherited = {
                name: value for name, value in (base.cell if base else {}).items() if name in space.names
            }
            return cls(run, space.partial_codes(inherited) | space.partial_codes(condition))
        require(isinstance(condition, str), "A scene is text, such as `red circle at 0,3`.")
        layout = read_layout(condition)
        if base and base.layout is not None and layout.any():
            layout = layout.where(layout > 0, base.layout)
        return cls(run, {}, layout)

    @property
    def cell(self) -> dict[str, str]:
        return {name: self.run.split.space.factors[name][code] for name, code in self.codes.items()}

    @property
    def classes(self) -> list[int]:
        return [self.codes.get(name, 0) for name in self.run.split.space.names]

    def check(self) -> None:
        settings = self.run.generator.conditioner.settings
        shown = set(self.run.split.space.names) - set(settings.hidden)
        if self.layout is None and shown:
            settings.require_trained(len(shown & set(self.codes)), len(self.classes))

    def embed(self, picks: Tensor) -> Tensor:
        """For each row of uniform numbers, which choose the exact values."""
        conditioner, names = self.run.generator.conditioner, self.run.split.space.names
        if self.layout is not None:
            return conditioner(scene_condition(self.layout.to(picks.device).expand(len(picks), -1)))
        classes = torch.tensor([self.classes] * len(picks), device=picks.device)
        known = torch.tensor([name in self.codes for name in names])
        return conditioner(conditioner.pick(classes, picks[:, : len(names)]), known)
