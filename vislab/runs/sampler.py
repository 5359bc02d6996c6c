"""The one sampling loop: for cells, compositions, ablations and the rollouts of clips."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vislab.errors import require
from vislab.metrics.scores import Batch, Judged, batch_size
from vislab.models import Noise, Sampling, Terms
from vislab.models.conditioning import Condition
from vislab.models.generator import Generator
from vislab.models.sampling.experts import Expert
from vislab.progress import track
from vislab.runs.prompts import CellPrompts, captions_of
from vislab.runtime import autocast, derive_seed, on_device
from vislab.splits import Split
from vislab.splits.space import CellLike
from vislab.tokenizers import Tokenizer

Changes = Mapping[str, Any] | None
"""To the run's sampling settings."""
MakeTerms = Callable[[], Terms | Mapping[Generator, Terms]]
"""Embeds a batch's conditions: the run's own terms, or those of each model of a composition."""


@dataclass(repr=False, eq=False, kw_only=True)
class Sampler:
    """Sample number `cell * per_cell + i` is image i of that cell, and has a random stream of its own."""

    generator: Generator
    tokenizer: Tokenizer
    prompts: CellPrompts
    sampling: Sampling
    bf16: bool = False

    @property
    def split(self) -> Split:
        return self.prompts.split

    @property
    def device(self) -> torch.device:
        return next(self.generator.parameters()).device

    @property
    def item_shape(self) -> tuple[int, ...]:
        """Of one image or clip."""
        frames, side = self.tokenizer.grid[0], self.tokenizer.image_size
        return (frames, 3, side, side) if frames > 1 else (3, side, side)

    @property
    def batch_size(self) -> int:
        return batch_size(self.tokenizer.image_size, self.tokenizer.grid[0], device=self.device)

    def sampling_with(self, changes: Changes = None) -> Sampling:
        return self.sampling.changed(changes, self.generator.objective.sampling_options)

    def all_numbers(self, per_cell: int) -> range:
        return range(per_cell * len(self.split.space))

    def numbers_of(self, cell: CellLike, n: int) -> range:
        space = self.split.space
        first = n * int(np.ravel_multi_index(space.codes(cell), space.shape))
        return range(first, first + n)

    def batches(
        self, numbers: Sequence[int], per_cell: int, seed: int, by_cell: bool = False
    ) -> Iterator[tuple[Tensor, Noise]]:
        """The cell and the random stream of each of these samples. With `by_cell`, a batch has one cell."""
        groups = [numbers]
        if by_cell:
            groups = [list(group) for _, group in groupby(numbers, lambda number: number // per_cell)]
        size = self.batch_size
        batches = [group[start : start + size] for group in groups for start in range(0, len(group), size)]
        for batch in track(batches, "Sampling"):
            places = [divmod(number, per_cell) for number in batch]
            noise = Noise((derive_seed("sample", seed, cell, index) for cell, index in places), self.device)
            yield torch.tensor([cell for cell, _ in places]), noise

    @torch.no_grad()
    def sample_tokens(self, make_terms: MakeTerms, noise: Noise, sampling: Sampling) -> Tensor:
        """One batch, as ids or vectors."""
        with autocast(self.device, self.bf16):
            terms = make_terms()
            by_model = {self.generator: terms} if isinstance(terms, Terms) else terms
            experts = [Expert(model.objective, model.backbone, own) for model, own in by_model.items()]
            objective, backbone, first_terms = experts[0]
            if len(experts) == 1:
                return objective.sample(backbone, first_terms, noise, sampling)
            return objective.sample_together(experts, noise, sampling)

    def decode(self, tokens: Tensor) -> Tensor:
        """To images or clips on the CPU."""
        return self.tokenizer.to(self.device).decode(tokens).cpu()

    def draw_with_targets(
        self,
        numbers: Sequence[int],
        per_cell: int,
        seed: int,
        changes: Changes = None,
        *,
        values: Tensor | None = None,
    ) -> Iterator[Judged]:
        """Batches of images, with all that they were asked to show.

        `values` has a row of exact values for each sample, with NaN for those to draw from its class.
        """
        sampling = self.sampling_with(changes)
        self.prompts.check(self.generator, sampling)
        done = 0
        for cells, noise in self.batches(numbers, per_cell, seed, by_cell=sampling.compose is not None):
            batch_values = None if values is None else values[done : done + len(cells)]
            done += len(cells)
            request = (cells, *self.prompts.sample_targets(cells, noise))
            make_terms = partial(
                self.prompts.terms, self.generator, noise, sampling, *request, values=batch_values
            )
            yield (self.decode(self.sample_tokens(make_terms, noise, sampling)), *request)

    def draw(
        self,
        numbers: Sequence[int],
        per_cell: int,
        seed: int,
        changes: Changes = None,
        values: Tensor | None = None,
    ) -> Iterator[Batch]:
        """Batches of images, with their cells."""
        for images, cells, *_ in self.draw_with_targets(numbers, per_cell, seed, changes, values=values):
            yield images, cells

    def draw_prompt(self, prompt: str, n: int, seed: int, changes: Changes = None) -> Iterator[Tensor]:
        """Batches of images for any caption. Image i has the same noise whatever the caption is."""
        model, sampling = self.generator, self.sampling_with(changes)
        with on_device(self.device):
            condition = captions_of(model).of_prompt(prompt, self.batch_size)
        model.check(sampling)
        for name in ("compose", "contrast"):
            require(
                not getattr(sampling, name),
                f"sampling.{name} changes the factors of a cell, and a prompt has none. Turn it off, or "
                "write the other captions as terms of `vislab compose`.",
            )
        for _, noise in self.batches(range(n), n, seed):
            noise.uniform(len(self.split.space.names))  # `compose` draws these too, and gives equal images
            batch = Condition(*(part[: len(noise)] for part in condition))
            make_terms = partial(model.guided, batch, sampling.guidance)
            yield self.decode(self.sample_tokens(make_terms, noise, sampling))

    def draw_all(self, numbers: Sequence[int], per_cell: int, seed: int, changes: Changes = None) -> Batch:
        images, cells = zip(*self.draw(numbers, per_cell, seed, changes), strict=True)
        return torch.cat(images), torch.cat(cells)
