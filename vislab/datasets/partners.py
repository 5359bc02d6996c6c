"""The object that a clip's striker hits. No factor describes it, but it must stay the same object."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypedDict

import torch
from torch import Tensor

from vislab.splits.table import Rows

USUAL = 0.95  # the share of clips that must have a partner, for the judge to ask for one


class Partner(TypedDict):
    kind: str
    """Its colour and shape."""
    centres: list[list[float]]
    """Its x and y in each frame, as fractions of the image's sides."""
    reach: float
    """Half the side of a square that covers it, in the same unit."""


@dataclass
class Partners:
    """The partners of all clips of a dataset."""

    kinds: list[str]
    labels: Tensor
    """(clips,): the position of each one's kind, or -1 for a clip without a partner."""
    centres: Tensor
    """(clips, frames, 2)"""
    reach: Tensor
    """(clips,)"""

    @classmethod
    def collect(cls, partners: Sequence[Partner | None], frames: int) -> Self | None:
        """None, unless nearly every clip has a partner."""
        kinds = [partner["kind"] for partner in partners if partner]
        if len(kinds) < USUAL * len(partners):
            return None
        kinds = sorted(set(kinds))
        absent = Partner(kind="", centres=[[0.0, 0.0]] * frames, reach=0.0)
        return cls(
            kinds,
            torch.tensor([kinds.index(partner["kind"]) if partner else -1 for partner in partners]),
            torch.tensor([(partner or absent)["centres"] for partner in partners]),
            torch.tensor([(partner or absent)["reach"] for partner in partners]),
        )

    def erased(self, clips: Tensor, rows: Rows) -> Tensor:
        """The clips of these rows, with each frame's median colour painted over the partner."""
        side = clips.shape[-1]
        pixel_centres = (torch.arange(side) + 0.5) / side
        distances = (pixel_centres - self.centres[rows, :, :, None]).abs()  # (clips, frames, 2, side)
        columns, lines = (distances < self.reach[rows, None, None, None]).unbind(2)
        covered = lines[:, :, None, :, None] & columns[:, :, None, None, :]
        background = clips.flatten(3).median(3).values[..., None, None]
        return torch.where(covered.to(clips.device), background, clips)
