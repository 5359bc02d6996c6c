"""How samples become a result, whether a run of vislab's drew them or another lab's model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vislab.datasets.registry import Data
from vislab.io.cache import cached
from vislab.io.digests import fingerprint
from vislab.io.json_files import read_json, write_json
from vislab.metrics.gallery import Gallery, Pool
from vislab.metrics.judges.jury import Jury, Watcher
from vislab.metrics.judges.leave_out import estimated_cells
from vislab.metrics.scores import ESTIMATED, Judged, Score, cell_score, judged_batches, summarise
from vislab.splits import Split

CEILING_IMAGES = 512  # a cell, at most


@dataclass(repr=False, eq=False, kw_only=True)
class Evaluator:
    """A split and its judges, with all that the scores of samples are set beside."""

    split: Split
    jury: Jury
    ceilings: list[Score] = field(default_factory=list)
    """The scores of real and reconstructed images and, as floors, those of an untrained model."""
    gallery: Gallery | None = None
    warnings: Sequence[str] = ()

    def scores(self, batches: Iterable[Judged], watch: Watcher | None = None) -> list[Score]:
        """Return the judges' accuracies for each cell that these samples are meant to show."""
        return self.jury.scores(self.split, self.jury.tally(self.split, batches, watch))

    def result(self, scores: list[Score], pool: Pool | None) -> dict[str, Any]:
        """Return what `vislab evaluate --json` prints. A gallery needs the samples' features, in `pool`."""
        scores = scores + self.ceilings if scores else []
        if self.gallery and pool:
            result = self.gallery.summary(self.split, pool, scores)
        else:
            result = summarise(self.split, scores)
        return result | {"judges": self.jury.fingerprints, "warnings": list(self.warnings)}


def real_ceiling(jury: Jury, data: Data) -> list[Score]:
    """How the judges score real images that nothing trained on. It is computed once."""
    rows = data.source.table.some_per_cell("test", CEILING_IMAGES)

    def build(folder: Path) -> None:
        batches = judged_batches(data.source, rows, "Judging real images")
        write_json(folder / "real.json", jury.ceiling("real", data.split, batches))

    key = fingerprint(jury.fingerprints, data.source.fingerprint, data.split.fingerprint, rows.tolist())
    return read_json(cached("ceilings", key, build) / "real.json") + estimated_ceiling(jury, data)


def estimated_ceiling(jury: Jury, data: Data) -> list[Score]:
    """For the held-out cells without test images. Each level is taken to cost as much as the first."""
    if jury.estimate is None:
        return []
    split, scores = data.split, []
    cells = map(split.space.cell_at, estimated_cells(data.source.table))
    for cell in filter(split.level, cells):
        rates = {f"{ESTIMATED}.{name}": rate ** split.level(cell) for name, rate in jury.estimate.items()}
        rates[ESTIMATED] = math.prod(rates.values())
        scores += [cell_score(split, cell, metric, rate, 0) for metric, rate in rates.items()]
    return scores
