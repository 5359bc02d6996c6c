"""The condition of a scene whose objects stand at free coordinates."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from vislab.errors import require, require_known, require_positive
from vislab.models.conditioning import Conditioning, FactorEmbedding
from vislab.splits import FactorSpace

KINDS = 4
NUMBERS = KINDS + 2  # of an object: a 1 for its kind, then x and y as shares of the image's side
FREQUENCIES = (0.5, 1.0, 2.0, 4.0)  # in waves over the image's side
FEATURES = KINDS * (1 + 4 * len(FREQUENCIES))


class ObjectEmbedding(FactorEmbedding):
    """For each place, Fourier features of every object's offset from it, summed by kind and embedded."""

    centres: Tensor
    frequencies: Tensor

    def __init__(
        self, classes: int, numbers: int, places: int, embedding: nn.Module, width: int, reach: float | None
    ) -> None:
        super().__init__(classes, numbers, 1, embedding, width)
        self.reach = reach
        side = math.isqrt(places)
        axis = (torch.arange(side) + 0.5) / side
        self.register_buffer("centres", torch.cartesian_prod(axis, axis).flip(1), persistent=False)
        self.register_buffer("frequencies", torch.tensor(FREQUENCIES), persistent=False)

    def forward(self, classes: Tensor, exact: Tensor) -> Tensor:
        kinds, positions = exact.unflatten(1, (-1, NUMBERS)).split([KINDS, 2], dim=2)
        offsets = positions[:, None] - self.centres[:, None]  # (batch, places, objects, 2)
        angles = (2 * math.pi * offsets[..., None] * self.frequencies).flatten(3)
        features = torch.cat([torch.ones_like(angles[..., :1]), angles.cos(), angles.sin()], dim=3)
        if self.reach:
            features = features * (1 - offsets.square().sum(3, keepdim=True) / self.reach**2).clamp_min(0)
        return self.mlp((kinds.mT[:, None] @ features).flatten(2))


class Coordinates(Conditioning):
    """Conditioning on any number of objects, each a kind and a position, for the dataset `objects2d-free`.

    Args:
        entry: With `adaln`, the objects' coordinates modulate every block. With `grid`, each token gets
            their offsets from itself, which suits a `LocalBackbone`.
        reach: With `grid`, an object's features fade to nothing at this distance, as a share of the image's
            side. By default every token hears of every object.
        null: Chance that the scene is withheld in training.
        embedding: As in `Conditioning`. A config that leaves it out keeps that class's `linear`.
    """

    def __init__(
        self,
        *,
        entry: Literal["adaln", "grid"] = "adaln",
        reach: float | None = None,
        null: float = 0.0,
        embedding: Literal["mlp", "linear"] = "mlp",
    ) -> None:
        super().__init__(null=null, entry=entry, embedding=embedding)
        require_known("entry of Coordinates", [entry], ("adaln", "grid"))
        require_positive("Coordinates", reach=reach)
        require(entry == "grid" or not reach, "Coordinates: reach needs the entry grid.")
        self.reach = reach

    def build(self, space: FactorSpace, numbers: Sequence[int], width: int, places: int = 1) -> None:
        require(
            space.names == ["objects"] and numbers[0] and numbers[0] % NUMBERS == 0,
            "The conditioning Coordinates needs the dataset objects2d-free.",
        )
        self.numbers = list(numbers)
        embedding = self.make_embedding(FEATURES, width)
        objects = ObjectEmbedding(space.shape[0], numbers[0], places, embedding, width, self.reach)
        self.factors = nn.ModuleList([objects])
        self.register_buffer("shown", torch.tensor([True]), persistent=False)
