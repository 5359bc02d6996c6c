"""Judging a generator's samples, beside its ceilings, its floors and its gallery."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from vislab.datasets.inspect.overview import shown_cells
from vislab.datasets.registry import Data
from vislab.metrics.copying import SHOWN, save_nearest
from vislab.metrics.features.gallery import Gallery, Pool
from vislab.metrics.metric import METRIC_IMAGES, Metric, metric_scores
from vislab.metrics.scores import Jury, Score, summarise
from vislab.runs.sampler import Changes, Sampler
from vislab.runtime import on_device


@dataclass(repr=False, eq=False, kw_only=True)
class Evaluator(Sampler):
    jury: Jury
    seed: int
    final_samples: int
    ceilings: list[Score] = field(default_factory=list)
    """The scores of real, reconstructed and untrained images."""
    metrics: Sequence[Metric] = ()
    gallery: Gallery | None = None
    warnings: Sequence[str] = ()
    tokenizer_saw_held_out: bool | None = None
    """None where that is not known."""

    def all_numbers(self, per_cell: int) -> range:
        return range(per_cell * len(self.split.space))

    def tally(self, numbers: Sequence[int], per_cell: int, seed: int, changes: Changes = None) -> Tensor:
        """The judges' counts for these samples. Ranks can add theirs up."""
        with on_device(self.device):
            return self.jury.tally(self.split, self.draw_with_targets(numbers, per_cell, seed, changes))

    def metric_scores(self, n: int, seed: int, changes: Changes = None, prefix: str = "") -> list[Score]:
        """Of the user's metrics, on the first samples of each cell."""
        n = min(n, METRIC_IMAGES)
        by_cell = (
            (cell, self.draw_all(range(cell * n, (cell + 1) * n), n, seed, changes)[0])
            for cell in range(len(self.split.space))
        )
        return metric_scores(self.metrics, self.split, by_cell, prefix)

    def measure_floors(self, n: int) -> None:
        """Before the first step, keep the scores of n samples a cell as `untrained_` metrics."""
        samples = self.draw_with_targets(self.all_numbers(n), n, self.seed)
        floors = self.jury.ceiling("untrained", self.split, samples)
        self.ceilings = self.ceilings + floors + self.metric_scores(n, self.seed, prefix="untrained_")
        if self.gallery:
            self.gallery.controls["untrained_"] = self.pool(self.gallery, self.final_samples, self.seed)

    def pool(self, gallery: Gallery, n: int, seed: int, changes: Changes = None) -> Pool:
        """The encoder's features of n samples a cell, or of as many as the gallery holds."""
        n = min(n, gallery.per_cell)
        with on_device(self.device):
            return Pool.of(gallery.encoder, self.draw(self.all_numbers(n), n, seed, changes))

    def summary(self, scores: list[Score], n: int, seed: int, changes: Changes = None) -> dict[str, Any]:
        """The scores of n samples a cell, with the ceilings and what the gallery says of the first few."""
        scores = scores + self.ceilings if scores else []
        about = {
            "judges": self.jury.fingerprints,
            "warnings": list(self.warnings),
            "tokenizer_saw_held_out": self.tokenizer_saw_held_out,
        }
        if self.gallery is None:
            return summarise(self.split, scores) | about
        pool = self.pool(self.gallery, n, seed, changes)
        return self.gallery.summary(self.split, pool, scores) | about

    def save_nearest(self, path: Path, data: Data, seed: int | None = None, changes: Changes = None) -> None:
        """A picture of samples beside their nearest training images."""
        assert self.gallery is not None
        numbers = [cell * SHOWN + index for cell in shown_cells(self.split) for index in range(SHOWN)]
        images, cells = self.draw_all(numbers, SHOWN, self.seed if seed is None else seed, changes)
        with on_device(self.device):
            save_nearest(path, self.gallery.encoder, data, images, cells)
