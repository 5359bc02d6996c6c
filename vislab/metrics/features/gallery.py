"""Samples against real images in an encoder's features: retrieval accuracy, and quality by level."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vislab.datasets.registry import Data
from vislab.metrics.features.distances import frechet, kernel, nearest
from vislab.metrics.features.encoders import Encoder
from vislab.metrics.scores import Batch, Score, source_batches, summarise
from vislab.runtime import load_tensors, save_tensors
from vislab.splits import Split

PER_CELL = 128
RETRIEVAL = "retrieval_accuracy"


class Pool(NamedTuple):
    features: Tensor
    cells: Tensor

    @classmethod
    def of(cls, encoder: Encoder, batches: Iterable[Batch]) -> "Pool":
        return cls.joined([cls(encoder(images).summary, cells) for images, cells in batches])

    @classmethod
    def joined(cls, pools: Iterable["Pool"]) -> "Pool":
        return cls(*map(torch.cat, zip(*pools, strict=True)))

    def first(self, counts: Tensor) -> "Pool":
        """The first `counts[cell]` items of each cell."""
        cells, order = self.cells.sort(stable=True)
        rank_in_cell = torch.arange(len(cells)) - torch.searchsorted(cells, cells)
        kept = order[rank_in_cell < counts[cells]]
        return Pool(self.features[kept], self.cells[kept])


@dataclass
class Gallery:
    encoder: Encoder
    per_cell: int
    reference: Pool
    """Real images of the test part."""
    controls: dict[str, Pool]
    """Other real images, their reconstructions and an untrained model's samples, measured as samples are."""

    @classmethod
    def build(
        cls,
        encoder: Encoder,
        data: Data,
        per_cell: int | None = None,
        reconstruct: Callable[[Tensor], Tensor] | None = None,
    ) -> "Gallery":
        source = data.source
        per_cell = per_cell or PER_CELL
        test = source.table.some_per_cell("test", per_cell)
        train = source.table.some_per_cell("train", per_cell)
        reference, real = (
            Pool(encoder.summaries(source, rows), torch.from_numpy(source.table.cells[rows]))
            for rows in (test, train)
        )
        controls = {"real_": real}
        if reconstruct:
            batches = source_batches(source, train, "Encoding reconstructions")
            controls["reconstruction_"] = Pool.of(encoder, ((reconstruct(x), cells) for x, cells in batches))
        return cls(encoder, per_cell, reference, controls)

    def state_dict(self) -> dict[str, Any]:
        pools = {name: list(pool) for name, pool in {"reference": self.reference, **self.controls}.items()}
        return {"encoder": self.encoder.record, "per_cell": self.per_cell, "pools": pools}

    @classmethod
    def from_state_dict(cls, stored: dict[str, Any]) -> "Gallery":
        pools = {name: Pool(*parts) for name, parts in stored["pools"].items()}
        return cls(Encoder(**stored["encoder"]), stored["per_cell"], pools.pop("reference"), pools)

    def save(self, path: Path) -> None:
        save_tensors(path, self.state_dict())

    @classmethod
    def load(cls, path: Path) -> "Gallery":
        return cls.from_state_dict(load_tensors(path))

    def summary(self, split: Split, samples: Pool, scores: Iterable[Score] = ()) -> dict[str, Any]:
        """`summarise` of `scores` and the retrieval accuracies, with the retrieval table and quality."""
        pools = {"": samples, **self.controls}
        space = split.space
        names = [space.format(cell) for cell in space.cells()]
        counts = self.reference.cells.bincount(minlength=len(space))
        least = int(counts[counts > 0].min())
        balanced = self.reference.first(counts.clamp_max(least))  # a larger cell would attract more queries
        tables: dict[str, dict[int, Counter[int]]] = {prefix: {} for prefix in pools}
        for prefix, pool in pools.items():
            nearest_cells = balanced.cells[nearest(pool.features, balanced.features)]
            for target, match in sorted(zip(pool.cells.tolist(), nearest_cells.tolist(), strict=True)):
                tables[prefix].setdefault(target, Counter())[match] += 1
        retrieved = [
            Score(
                cell=names[target],
                level=int(split.levels.flat[target]),
                metric=prefix + RETRIEVAL,
                value=row[target] / row.total(),
                n=row.total(),
            )
            for prefix, table in tables.items()
            for target, row in table.items()
            if counts[target]
        ]
        table = {
            names[target]: {names[match]: hits / row.total() for match, hits in row.items()}
            for target, row in tables[""].items()
        }
        return summarise(split, [*scores, *retrieved]) | {
            "encoder": self.encoder.record | {"label": self.encoder.label},
            "retrieval": {
                "chance": 1 / int((counts > 0).sum()),
                "gallery_per_cell": least,
                "scores": retrieved,
                "table": table,
            },
            "quality": self.quality(split, pools),
        }

    def quality(self, split: Split, pools: dict[str, Pool]) -> dict[str, dict[str, float]]:
        """By level. All sets are cut to the same number of each cell, so that their bias is the same."""
        pools = {prefix: pool for prefix, pool in pools.items() if prefix != "untrained_"}
        sets = (self.reference, *pools.values())
        counts = torch.stack([pool.cells.bincount(minlength=len(split.space)) for pool in sets]).amin(0)
        measured = {}
        for level in np.unique(split.levels):
            level_counts = counts * torch.from_numpy(split.levels.ravel() == level)
            if level_counts.sum() > 1:
                reference = self.reference.first(level_counts).features
                measured[str(level)] = {"n": len(reference)} | {
                    prefix + distance.__name__: distance(pool.first(level_counts).features, reference)
                    for prefix, pool in pools.items()
                    for distance in (frechet, kernel)
                }
        return measured
