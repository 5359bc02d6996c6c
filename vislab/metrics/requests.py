"""What another lab's model is asked to draw: the very labels and exact values that vislab's models get."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vislab.datasets.registry import Data
from vislab.datasets.source import Rows, Table
from vislab.errors import require
from vislab.metrics.judges.shapes.detector import Detector
from vislab.metrics.scores import classes_of
from vislab.models.conditioning import Condition, Conditioning
from vislab.models.noise import Noise
from vislab.progress import slices
from vislab.runtime import derive_seed, seeded
from vislab.splits import Split


class Request(NamedTuple):
    condition: Condition
    targets: tuple[Tensor, ...]
    """What the images are judged by: their cells' numbers and, for scenes, their layouts."""


def conditions(table: Table, rows: Rows) -> Condition:
    return Condition(torch.from_numpy(table.labels[rows]), torch.from_numpy(table.exact_values(rows)))


def value_bank(split: Split, numbers: Sequence[int]) -> Conditioning:
    """A conditioning of which only the bank of exact values is used."""
    conditioning = Conditioning(embedding="mlp")  # whose weights a stored ruler has
    with seeded(0):
        conditioning.build(split.space, numbers, width=1)
    return conditioning


def fit_value_bank(conditioning: Conditioning, data: Data) -> None:
    """From the seen training images. Of a value that is held out whole, it reads the labels and no pixel."""
    table = data.source.table
    held_out = conditions(table, data.rows("train")) if data.split.unseen_values else None
    conditioning.fit_value_bank(conditions(table, data.rows("train", [0])), held_out)


def fitted_value_bank(data: Data) -> Conditioning:
    bank = value_bank(data.split, data.source.table.exact_numbers)
    fit_value_bank(bank, data)
    return bank


class Requests:
    """`detector` is the judge of a dataset of scenes, whose requests are layouts."""

    def __init__(self, split: Split, bank: Conditioning, detector: Detector | None) -> None:
        self.split, self.bank, self.detector = split, bank, detector

    def draw(self, per_cell: int, seed: int, batch_size: int) -> Iterator[Request]:
        """Cell by cell. Request i of a cell depends on the cell, the seed and i alone."""
        numbers = range(per_cell * len(self.split.space))
        for batch in slices(len(numbers), batch_size, "Scoring"):
            places = [divmod(number, per_cell) for number in numbers[batch]]
            noise = Noise(derive_seed("sample", seed, cell, index) for cell, index in places)
            cells = torch.tensor([cell for cell, _ in places])
            classes = classes_of(cells, self.split)
            if self.detector:
                layouts, exact = self.detector.random_scenes(cells, noise)
                yield Request(Condition(classes, exact), (cells, layouts))
            else:
                yield Request(self.bank.sample_values(classes, noise), (cells,))

    def read(self, cells: Any, count: int) -> tuple[Tensor, ...]:
        """The targets of `count` images, from a list of cells or scenes, or from a tensor of labels."""
        require(
            isinstance(cells, Sequence | Tensor) and not isinstance(cells, str),
            "`cells` must be a list with a cell for each image. For one cell, give [cell] * len(images).",
        )
        require(len(cells) == count, f"There are {count} images, but {len(cells)} cells.")
        if self.detector:
            return self.detector.read_scenes(cells)
        space = self.split.space
        labels = cells.cpu() if isinstance(cells, Tensor) else torch.tensor(list(map(space.codes, cells)))
        require(
            labels.shape == (count, len(space.names)) and not labels.is_floating_point(),
            f"Labels must be integers of shape ({count}, {len(space.names)}), as load_dataset gives them.",
        )
        require(
            ((labels >= 0) & (labels < torch.tensor(space.shape))).all(),
            f"A label is no position in its factor's list of values: {space.factors}.",
        )
        strides = torch.empty(space.shape, device="meta").stride()
        return ((labels.long() * torch.tensor(strides)).sum(1),)
