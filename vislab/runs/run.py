"""A trained generator with all that it needs to draw images and have them judged."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vislab.config.specs import Config
from vislab.datasets.inspect.sheets import shown_cells
from vislab.datasets.registry import Data
from vislab.errors import VislabError, require, require_positive
from vislab.limits import check_limit
from vislab.metrics.copying import SHOWN, save_nearest
from vislab.metrics.evaluator import Evaluator
from vislab.metrics.gallery import Pool
from vislab.metrics.gauge import Gauge, gauge_for
from vislab.metrics.judges.jury import Jury
from vislab.metrics.metric import METRIC_IMAGES, Metric, metric_scores
from vislab.metrics.scores import NEW_WORDING, Score
from vislab.models import Captions
from vislab.runs.continuation import roll_out
from vislab.runs.exact import ExactValues, Requests
from vislab.runs.prompts import captions_of
from vislab.runs.sampler import Changes, Sampler
from vislab.runs.store.lineage import Lineage, TrainingData
from vislab.runtime import on_device
from vislab.splits.space import CellLike


@dataclass(repr=False, eq=False, kw_only=True)
class Run(Sampler):
    """What `load_run` gives: a generator's EMA weights, its tokenizer, its judges and its split."""

    evaluator: Evaluator
    seed: int
    final_samples: int
    metrics: Sequence[Metric] = ()
    step: int | None = None
    lineage: Lineage = field(default_factory=Lineage)
    training_data: TrainingData = field(default_factory=TrainingData)
    tokenizer_spec: Config = field(default_factory=dict)
    """The class and the settings that made the tokenizer."""

    @property
    def jury(self) -> Jury:
        return self.evaluator.jury

    @property
    def warnings(self) -> Sequence[str]:
        return self.evaluator.warnings

    @property
    def exact(self) -> ExactValues:
        return ExactValues(self.prompts, self.generator.conditioner, self.training_data)

    def train_on(self, data: Data, selected_on: Iterable[str]) -> None:
        """Record the data that it trains on, and the held-out metrics by which callbacks select it."""
        self.training_data = TrainingData(opened=data)
        self.lineage.add_selection(selected_on)
        self.evaluator.warnings = data.warnings() + self.lineage.caveats(self.split)

    def gauge(self) -> Gauge:
        return gauge_for(self.jury, self.item_shape, lambda: self.training_data.open().source)

    def require_room(self, n: int, owner: str) -> None:
        require_positive(owner, n=n)
        check_limit("numbers in one tensor of samples", n * math.prod(self.item_shape), owner)

    def sample(
        self,
        factors: CellLike | None = None,
        n: int = 16,
        seed: int = 0,
        *,
        prompt: str | None = None,
        **sampling: Any,
    ) -> Tensor:
        """Images (n, 3, size, size) from 0 to 1, on the CPU. Keywords replace sampling settings.

        `factors` may give exact values, such as `size.radius`, in place of a class or within one.
        A run that trained on captions also takes any text as `prompt`, in place of `factors`.
        Clips are (n, frames, 3, size, size).
        The random draws of image i depend on the cell, the seed and i alone.
        """
        self.require_room(n, "sample")
        if prompt is not None and factors is None:
            return torch.cat(list(self.draw_prompt(prompt, n, seed, sampling)))
        if prompt is not None or factors is None:
            raise VislabError("Give sample either factors or a prompt.")
        return torch.cat(list(self.draw_requests(self.exact.single(factors), n, seed, sampling)))

    def prompt_tokens(self, prompt: str) -> list[str]:
        """The tokens into which the text encoder cuts a prompt: the last axis of `cross.N.pattern`."""
        return captions_of(self.generator).encoder.tokens(prompt, "The prompt")

    def sweep(
        self, start: CellLike, end: CellLike, *, points: int = 7, n: int = 4, seed: int = 0, **sampling: Any
    ) -> Tensor:
        """Images (points, n, 3, size, size) whose exact values go in even steps from `start` to `end`.

        `end` needs only what changes. Image i has the same noise at every point, that of `sample(start)`.
        """
        require_positive("sweep", points=points, n=n)
        self.require_room(points * n, "sweep")
        batches = self.draw_requests(self.exact.sweep(start, end, points), n, seed, sampling)
        return torch.cat(list(batches)).unflatten(0, (points, n))

    def draw_requests(
        self, requests: Requests, n: int, seed: int, changes: Changes = None
    ) -> Iterator[Tensor]:
        """In batches, n images of the first request, then n of the second from the same noise, and so on."""
        cell = self.split.space.cell(requests.classes[0].tolist())
        numbers = list(self.numbers_of(cell, n)) * len(requests.values)
        values = requests.values.repeat_interleave(n, dim=0) if requests.values.isfinite().any() else None
        for images, _ in self.draw(numbers, n, seed, changes, values):
            yield images

    def measure(self, images: Tensor) -> dict[str, Tensor]:
        """The exact values (n,) that these images or clips show, by names such as `size.radius`.

        A judge that measures none gets a regression on its features, which needs the dataset.
        """
        fits = (
            isinstance(images, Tensor) and images.is_floating_point() and images.shape[1:] == self.item_shape
        )
        require(
            fits and len(images), f"measure takes one or more floats of shape {self.item_shape}, stacked."
        )
        with on_device(self.device):
            return self.gauge().measure(images)

    def predict(
        self, context: Tensor, factors: CellLike, frames: int | None = None, seed: int = 0, **sampling: Any
    ) -> Tensor:
        """The frames (n, frames, 3, size, size) that follow the clips `context`, by default a clip's rest.

        For more than that, it rolls on from its own last frames.
        """
        known, shape = self.generator.conditioner.context or 0, self.item_shape
        require(known, "This model never trained with context. Train one with model.conditioning.context: 2.")
        require_positive("predict", frames=frames)
        fits = isinstance(context, Tensor) and context.is_floating_point() and context.shape[2:] == shape[1:]
        require(
            fits and len(context) and context.shape[1] >= known,
            f"The context must be floats (n, frames, 3, {shape[-1]}, {shape[-1]}) of {known} or more frames.",
        )
        self.require_room(len(context) * math.ceil((frames or 1) / shape[0]), "predict")
        settings = self.sampling_with(sampling)
        self.generator.check(settings)
        request = self.exact.single(factors)
        cell = self.split.space.cell(request.classes[0].tolist())
        streams = self.batches(range(len(context)), len(context), seed)
        predicted = []
        for clips, (_, noise) in zip(context.float().split(self.batch_size), streams, strict=True):
            condition = self.prompts.conditions(self.generator, [cell] * len(clips), noise)
            condition = condition.with_values(request.values)
            predicted.append(roll_out(self, clips, condition, frames or shape[0] - known, noise, settings))
        return torch.cat(predicted)

    def evaluate(self, n: int | None = None, seed: int | None = None, **sampling: Any) -> dict[str, Any]:
        """Judge n new samples of every cell. By default this repeats the run's final evaluation."""
        require_positive("evaluate", n=n)
        n = n or self.final_samples
        seed = self.seed if seed is None else seed
        check_limit("samples", n * len(self.split.space), "evaluate")
        with on_device(self.device):
            scores = self.evaluator.scores(self.draw_with_targets(self.all_numbers(n), n, seed, sampling))
        scores += self.metric_scores(n, seed, sampling) + self.new_wording_scores(n, seed, sampling)
        return self.result(scores, n, seed, sampling)

    def new_wording_scores(self, n: int, seed: int, changes: Changes = None, prefix: str = "") -> list[Score]:
        """Return the accuracy of a captioned run in wordings that it never trained on."""
        conditioner = self.generator.conditioner
        if not (isinstance(conditioner, Captions) and conditioner.wordings.new):
            return []
        with conditioner.new_wordings(), on_device(self.device):
            scores = self.evaluator.scores(self.draw_with_targets(self.all_numbers(n), n, seed, changes))
        return [
            {**score, "metric": prefix + NEW_WORDING} for score in scores if score["metric"] == "accuracy"
        ]

    def metric_scores(self, n: int, seed: int, changes: Changes = None, prefix: str = "") -> list[Score]:
        """Return the scores of the user's metrics, on the first samples of each cell."""
        n = min(n, METRIC_IMAGES)
        by_cell = (
            (cell, self.draw_all(range(cell * n, (cell + 1) * n), n, seed, changes)[0])
            for cell in range(len(self.split.space))
        )
        return metric_scores(self.metrics, self.split, by_cell, prefix)

    def pool(self, n: int, seed: int, changes: Changes = None) -> Pool | None:
        """With a gallery, return its encoder's features of n samples a cell, or of as many as it holds."""
        if not (gallery := self.evaluator.gallery):
            return None
        n = min(n, gallery.per_cell)
        with on_device(self.device):
            return gallery.pool(self.draw(self.all_numbers(n), n, seed, changes))

    def result(self, scores: list[Score], n: int, seed: int, changes: Changes = None) -> dict[str, Any]:
        """Return what `result.json` holds, from the scores of n samples a cell."""
        result = self.evaluator.result(scores, self.pool(n, seed, changes))
        return result | {"tokenizer_saw_held_out": self.lineage.get("tokenizer_saw_held_out")}

    def save_nearest(self, path: Path, seed: int | None = None, changes: Changes = None) -> None:
        """Draw samples beside their nearest training images, which the gallery's encoder finds."""
        assert self.evaluator.gallery is not None
        data = self.training_data.open()
        numbers = [cell * SHOWN + index for cell in shown_cells(self.split) for index in range(SHOWN)]
        images, cells = self.draw_all(numbers, SHOWN, self.seed if seed is None else seed, changes)
        with on_device(self.device):
            save_nearest(path, self.evaluator.gallery.encoder, data, images, cells)
