"""Samples against real images in an encoder's features: retrieval accuracy, and quality by level."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vislab.datasets.registry import Data
from vislab.datasets.source import Rows, Source
from vislab.io.cache import cached
from vislab.io.digests import fingerprint
from vislab.metrics.features.distances import frechet, kernel, nearest
from vislab.metrics.features.encoders import Encoder
from vislab.metrics.projection import Projection, cached_projection
from vislab.metrics.scores import RETRIEVAL, Batch, Score, source_batches, summarise
from vislab.runtime import load_tensors, save_tensors, weights_fingerprint
from vislab.splits import Split

PER_CELL = 128
BLANKS = 32  # pictures of uniform noise, and as many of one flat colour
NO_CELL = -1  # what a query retrieves if it is nearest to a decoy


class Pool(NamedTuple):
    features: Tensor
    """The encoder's summaries, in which quality is measured."""
    cells: Tensor
    keys: Tensor
    """What retrieval compares: the projected features or, in the plain form, the summaries."""

    @classmethod
    def of(cls, encoder: Encoder, projection: Projection | None, batches: Iterable[Batch]) -> "Pool":
        pools = []
        for images, cells in batches:
            features = encoder(images)
            keys = projection(torch.cat(features, dim=1)) if projection else features.summary
            pools.append(cls(features.summary, cells, keys))
        return cls.joined(pools)

    @classmethod
    def joined(cls, pools: Iterable["Pool"]) -> "Pool":
        return cls(*map(torch.cat, zip(*pools, strict=True)))

    def first(self, counts: Tensor) -> "Pool":
        """The first `counts[cell]` items of each cell."""
        cells, order = self.cells.sort(stable=True)
        rank_in_cell = torch.arange(len(cells)) - torch.searchsorted(cells, cells)
        kept = order[rank_in_cell < counts[cells]]
        return Pool(*(part[kept] for part in self))

    def to_list(self) -> list[Tensor]:
        """As files store it, without keys that only repeat the features."""
        return list(self[:2] if torch.equal(self.keys, self.features) else self)

    @classmethod
    def from_list(cls, parts: list[Tensor]) -> "Pool":
        return cls(parts[0], parts[1], parts[2] if len(parts) > 2 else parts[0])


@dataclass
class Gallery:
    """Real images of every cell, which samples retrieve.

    In the plain form, queries search the test images, and the ceiling is that of training images. A
    projection has learned from the training images, so there the two parts change places.
    """

    encoder: Encoder
    per_cell: int
    reference: Pool
    """Real images of the test part."""
    controls: dict[str, Pool]
    """Training images, their reconstructions and an untrained model's samples, measured as samples are."""
    projection: Projection | None = None
    test_controls: dict[str, Pool] = field(default_factory=dict)
    """With a projection: reconstructions of test images, which stand in for those of training images."""
    blanks: list[Tensor] = field(default_factory=list)
    """The keys of uniform noise, and those of flat colours."""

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
        projection = cached_projection(encoder, source) if encoder.projected else None
        test = source.table.some_per_cell("test", per_cell)
        train = source.table.some_per_cell("train", per_cell)
        reference, real = (_real_pool(encoder, projection, source, rows) for rows in (test, train))
        gallery = cls(encoder, per_cell, reference, {"real_": real}, projection)
        gallery.blanks = [gallery.pool([batch]).keys for batch in _blank_batches(source)]
        if reconstruct:

            def reconstructed(rows: Rows) -> Pool:
                batches = source_batches(source, rows, "Encoding reconstructions")
                return gallery.pool((reconstruct(images), cells) for images, cells in batches)

            gallery.controls["reconstruction_"] = reconstructed(train)
            if projection:
                gallery.test_controls["reconstruction_"] = reconstructed(test)
        return gallery

    def pool(self, batches: Iterable[Batch]) -> Pool:
        return Pool.of(self.encoder, self.projection, batches)

    def state_dict(self) -> dict[str, Any]:
        pools = {"reference": self.reference, **self.controls}
        return {
            "encoder": self.encoder.record,
            "per_cell": self.per_cell,
            "pools": {name: pool.to_list() for name, pool in pools.items()},
            "projection": list(self.projection or ()),
            "test_controls": {name: pool.to_list() for name, pool in self.test_controls.items()},
            "blanks": self.blanks,
        }

    @classmethod
    def from_state_dict(cls, stored: dict[str, Any]) -> "Gallery":
        pools, test_controls = (
            {name: Pool.from_list(parts) for name, parts in stored.get(group, {}).items()}
            for group in ("pools", "test_controls")
        )
        encoder, reference = Encoder(**stored["encoder"]), pools.pop("reference")
        projection = Projection(*stored["projection"]) if encoder.projected else None
        blanks = stored.get("blanks", [])
        return cls(encoder, stored["per_cell"], reference, pools, projection, test_controls, blanks)

    @property
    def fingerprint(self) -> str:
        """Of the real images' features, and of the projection."""
        pools = {"reference": self.reference, **self.controls}
        tensors = {name: pool.features for name, pool in pools.items()}
        return weights_fingerprint(tensors | (self.projection._asdict() if self.projection else {}))

    def save(self, path: Path) -> None:
        save_tensors(path, self.state_dict())

    @classmethod
    def load(cls, path: Path) -> "Gallery":
        return cls.from_state_dict(load_tensors(path))

    @property
    def searched(self) -> Pool:
        """The real images that queries retrieve, equally many a cell: a larger one would attract more."""
        pool = self.controls["real_"] if self.projection else self.reference
        counts = pool.cells.bincount()
        return pool.first(counts.clamp_max(counts[counts > 0].min()))

    def retrieve(self, keys: Tensor) -> Tensor:
        """Return the cell of each query's nearest real image, or `NO_CELL`."""
        _, cells, known = self.searched
        if self.projection:
            known = torch.cat([known, self.projection.decoys])
            cells = torch.cat([cells, torch.full((len(self.projection.decoys),), NO_CELL)])
        return cells[nearest(keys, known)]

    def summary(self, split: Split, samples: Pool, scores: Iterable[Score] = ()) -> dict[str, Any]:
        """`summarise` of `scores` and the retrieval accuracies, with the retrieval table and quality."""
        pools = {"": samples, **self.controls}
        queries = pools | {"real_": self.reference, **self.test_controls} if self.projection else pools
        names = dict(enumerate(map(split.space.format, split.space.cells()))) | {NO_CELL: "none"}
        gallery_cells = self.searched.cells
        known_cells = set(gallery_cells.tolist())

        def score(prefix: str, cell: int, found: Counter[int]) -> Score:
            level, n = int(split.levels.flat[cell]), found.total()
            return Score(cell=names[cell], level=level, metric=prefix + RETRIEVAL, value=found[cell] / n, n=n)

        tables = {prefix: self._table(pool) for prefix, pool in queries.items()}
        retrieved = [
            score(prefix, cell, found)
            for prefix, table in tables.items()
            for cell, found in table.items()
            if cell in known_cells
        ]
        if blanks := [Counter(self.retrieve(keys).tolist()) for keys in self.blanks]:
            for cell in sorted(known_cells):  # the kind of picture that would score more there
                retrieved.append(score("blank_", cell, max(blanks, key=itemgetter(cell))))
        table = {
            names[cell]: {names[match]: hits / found.total() for match, hits in found.items()}
            for cell, found in tables[""].items()
        }
        return summarise(split, [*scores, *retrieved]) | {
            "encoder": self.encoder.record | {"label": self.encoder.label},
            "retrieval": {
                "chance": 1 / len(known_cells),
                "gallery_per_cell": len(gallery_cells) // len(known_cells),
                "scores": retrieved,
                "table": table,
            },
            "quality": self.quality(split, pools),
        }

    def _table(self, queries: Pool) -> dict[int, Counter[int]]:
        """For each cell that was asked for, how often each cell was retrieved."""
        table: dict[int, Counter[int]] = {}
        matches = self.retrieve(queries.keys)
        for cell, match in sorted(zip(queries.cells.tolist(), matches.tolist(), strict=True)):
            table.setdefault(cell, Counter())[match] += 1
        return table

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


def _real_pool(encoder: Encoder, projection: Projection | None, source: Source, rows: Rows) -> Pool:
    """It is computed once."""

    def build(folder: Path) -> None:
        pool = Pool.of(encoder, projection, source_batches(source, rows, "Encoding real images"))
        save_tensors(folder / "pool.pt", {"pool": pool.to_list()})

    projected = projection and weights_fingerprint(projection._asdict())
    key = fingerprint(encoder.fingerprint, projected, source.fingerprint, rows.tolist())
    return Pool.from_list(load_tensors(cached("features", key, build) / "pool.pt")["pool"])


def _blank_batches(source: Source) -> list[Batch]:
    """Uniform noise and flat colours, in the shape of the dataset's images or clips."""
    frames = [source.frames] if source.frames > 1 else []
    stream = torch.Generator().manual_seed(0)
    noise = torch.rand(BLANKS, *frames, 3, source.image_size, source.image_size, generator=stream)
    colours = torch.rand(BLANKS, *[1] * len(frames), 3, 1, 1, generator=stream)
    return [(images, torch.full((BLANKS,), NO_CELL)) for images in (noise, colours.expand_as(noise))]
