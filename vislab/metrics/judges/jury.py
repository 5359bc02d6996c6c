"""From the judges' readings to the accuracies of each cell."""

import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from vislab.datasets.scenes import SceneFormat
from vislab.errors import require
from vislab.metrics.judges.base import Judge
from vislab.metrics.scores import CORE, PIXEL_PROBE, Judged, Score, cell_score, classes_of
from vislab.runtime import best_device, full_precision
from vislab.splits import Split

Watcher = Callable[[Tensor, Tensor, Tensor, Tensor], None]
"""It gets a batch's images, their cells, the classes that the first judge read, and which were right."""


class Jury:
    """A dataset's judges by name. The first gives the headline figures, and the others stand beside it."""

    file: Path
    """Where `load_jury` read it from."""

    def __init__(self, judges: Mapping[str, Judge], estimate: Mapping[str, float] | None = None) -> None:
        """`estimate` is the first judge's accuracy for each factor, one factor away from the cells it saw."""
        self.judges, self.estimate = dict(judges), estimate
        self.main = next(iter(judges.values()))
        self.pixel_probe = judges.get("pixel_probe")
        self.by_prefix = {
            "" if judge is self.main else f"{name}_": judge
            for name, judge in judges.items()
            if name != "pixel_probe"
        }

    @property
    def reads_layouts(self) -> bool:
        """Whether the dataset is of scenes."""
        return "detector" in self.judges

    @property
    def scenes(self) -> SceneFormat | None:
        """How the layouts are held, if the dataset is of scenes."""
        return getattr(self.judges.get("detector"), "scenes", None)

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: judge.fingerprint for name, judge in self.judges.items()}

    def metrics(self, split: Split) -> list[str]:
        judges = self.by_prefix.items()
        overall = [prefix + name for prefix, judge in judges for name in CORE[: 1 + judge.checks_form]]
        by_factor = ["accuracy", PIXEL_PROBE] if self.pixel_probe else ["accuracy"]
        errors = [f"error.{kind}" for kind in self.main.error_kinds]
        return overall + errors + [f"{name}.{factor}" for name in by_factor for factor in split.space.names]

    def tally(self, split: Split, batches: Iterable[Judged], watch: Watcher | None = None) -> Tensor:
        """(cells, 1 + metrics): images judged, then the hits of each metric. Tallies can be added."""
        counts = torch.zeros(len(split.space), 1 + len(self.metrics(split)), dtype=torch.int64)
        for images, cells, *layouts in batches:
            wanted = classes_of(cells, split)
            with full_precision(best_device()):  # a user's judge too
                readings = [judge.read(images.cpu()) for judge in self.by_prefix.values()]
            hits = [torch.ones_like(cells)]
            for judge, reading in zip(self.by_prefix.values(), readings, strict=True):
                require(
                    reading.classes.shape == wanted.shape and reading.well_formed.shape == cells.shape,
                    f"A judge must give classes of shape {tuple(wanted.shape)}, and well_formed of shape "
                    f"{tuple(cells.shape)}.",
                )
                right = (reading.classes == wanted).all(1)
                if reading.layout is not None:
                    right &= judge.same_layout(reading.layout, layouts[0])
                hits += [right, right & reading.well_formed] if judge.checks_form else [right]
                if watch and judge is self.main:
                    watch(images, cells, reading.classes, right)
            hits += [self.main.errors(readings[0], wanted), readings[0].classes == wanted]
            if self.pixel_probe:
                hits.append(self.pixel_probe.read(images.cpu()).classes == wanted)
            counts.index_add_(0, cells, torch.column_stack(hits))
        return counts

    def scores(self, split: Split, tally: Tensor) -> list[Score]:
        scores = []
        for cell, (n, *hits) in zip(split.cells(), tally.tolist(), strict=True):
            if not n:
                continue
            rates = {metric: hit / n for metric, hit in zip(self.metrics(split), hits, strict=True)}
            if self.pixel_probe:
                rates[PIXEL_PROBE] = math.prod(
                    rates.pop(f"{PIXEL_PROBE}.{name}") for name in split.space.names
                )
            scores += [cell_score(split, cell, metric, rate, n) for metric, rate in rates.items()]
        return scores

    def ceiling(self, name: str, split: Split, batches: Iterable[Judged]) -> list[Score]:
        """The scores of real, reconstructed or untrained images, as metrics that start with `name`."""
        scores = self.scores(split, self.tally(split, batches))
        return [{**score, "metric": f"{name}_{score['metric']}"} for score in scores]
