"""A model under a probe, with the real images that it is shown."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vislab.datasets.registry import Data
from vislab.datasets.source import Rows
from vislab.errors import VislabError, listing, require
from vislab.metrics.requests import conditions
from vislab.probes.hooks import Pass, network_of
from vislab.probes.network import Network
from vislab.runs.run import Run
from vislab.runtime import derive_seed

ABSENT = -1


@dataclass
class Subject:
    """What a probe measures: a run or an `Adapter`, and the dataset that it trained on."""

    run: Run | Network
    data: Data

    @property
    def network(self) -> Network:
        return network_of(self.run)

    def vislab_run(self, purpose: str) -> Run:
        """The run, for what an adapter cannot do."""
        if not isinstance(self.run, Run):
            raise VislabError(f"{purpose} needs a vislab run, and takes no adapter.")
        return self.run

    def test_images(self, n: int) -> tuple[Tensor, list[dict[str, str]]]:
        """Up to n images of each cell that nothing trained on, and the cell of each."""
        table = self.data.source.table
        rows = table.some_per_cell("test", n)
        return self.data.source.images(rows), [table.space.cell_at(cell) for cell in table.cells[rows]]

    def rounds(self, n: int) -> Rows:
        """Up to n rounds (rounds, *space.shape), each with a test image of every cell that has one left."""
        table = self.data.source.table
        rows = table.some_per_cell("test", n)
        cells = table.cells[rows]
        rank = np.arange(len(rows)) - np.searchsorted(cells, cells)
        rounds = np.full((rank.max() + 1, len(table.space)), ABSENT)
        rounds[rank, cells] = rows
        return rounds.reshape(-1, *table.space.shape)

    def anchored(self, rounds: Rows) -> Rows:
        """For each place in the rounds, an image of one and the same cell: the first seen one."""
        by_cell = rounds.reshape(len(rounds), -1)
        usable = (self.run.split.levels.ravel() == 0) & (by_cell[0] != ABSENT)
        require(usable.any(), "No seen cell has a test image. Add images.")
        anchor_rows = by_cell[:, usable.argmax()]
        per_round = np.resize(anchor_rows[anchor_rows != ABSENT], len(rounds))
        return per_round.repeat(by_cell.shape[1]).reshape(rounds.shape)

    @torch.no_grad()
    def embed(self, rows: Rows) -> Any:
        """The embedded conditions of these images, as in training."""
        return self.network.embed(conditions(self.data.source.table, rows))

    def passes(
        self, image_rows: Rows, condition_rows: Rows, draws: Rows, noise_level: float, seed: int
    ) -> Iterator[Pass]:
        """Batches of some rows' images under other rows' conditions. `draws` seed the masks or the noise."""
        size = self.run.batch_size
        for start in range(0, len(image_rows), size):
            span = slice(start, start + size)
            images = self.data.source.images(image_rows[span])
            tokens = self.network.encode(images)
            seeds = [derive_seed("probe", seed, draw) for draw in draws[span].tolist()]
            yield Pass(self.run, tokens, self.embed(condition_rows[span]), noise_level, seeds)

    def pooled_by_site(self, batch: Pass, names: list[str]) -> list[Tensor]:
        """Each activation's mean over the image's tokens, on the CPU."""
        activations = batch.record(names)
        means = [self.network.image_tokens(activations[name]).mean(-2).cpu() for name in names]
        for name, mean in zip(names, means, strict=True):
            require(mean.isfinite().all(), f"{name} is not finite at noise {batch.noise_level}.")
        return means

    def pooled(self, batch: Pass, names: list[str]) -> Tensor:
        """The same for sites of one width, as (batch, sites, ...)."""
        return torch.stack(self.pooled_by_site(batch, names), dim=1)

    def common_width(self, names: list[str]) -> int:
        """The length of these sites' last axis, which must be the same in all."""
        row = np.arange(1)
        activations = next(self.passes(row, row, row, 0.5, 0)).record(names)
        widths = [activations[name].shape[-1] for name in names]
        require(
            len(set(widths)) == 1,
            f"This probe compares layers of one width, but these have {listing(widths)}. "
            "Choose some with `layers`.",
        )
        return widths[0]
