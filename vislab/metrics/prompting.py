"""Asking a text-to-image model for a list of prompts, and keeping its images so that a killed job goes on."""

import inspect
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.datasets.images import read_whole_image, to_pil
from vislab.errors import require
from vislab.io.digests import fingerprint
from vislab.io.files import atomic, exclusive, require_empty, write_text
from vislab.metrics.scores import Batch
from vislab.progress import note, update
from vislab.runtime import derive_seed, isolated_random_state
from vislab.splits import Split
from vislab.splits.prompts import Prompt, Prompts

Draw = Callable[[Sequence[Prompt]], Tensor]
REQUEST = ".prompts"  # a file with the fingerprint of the words and the seed that a folder was drawn for
ROUNDING = 0.02  # by which two drawings of one prompt and seed may differ in the mean, as on two GPUs
LOCAL_ROUNDING = 0.1  # the same, in any of 8 × 8 regions
WITNESSES = 8  # cells whose first images are drawn again, to recognise the model


def seeded_call(pipeline: Callable[..., Any], prompts: Sequence[Prompt]) -> Any:
    """A pipeline that takes `generator`, as those of diffusers do, gets one for each prompt."""
    options = {}
    with suppress(KeyError, ValueError):  # it has no such argument, or no signature
        if inspect.signature(pipeline).parameters["generator"].default in (None, inspect.Parameter.empty):
            options["generator"] = [torch.Generator().manual_seed(prompt.seed) for prompt in prompts]
    with isolated_random_state(derive_seed(*(prompt.seed for prompt in prompts))):
        return pipeline([prompt.text for prompt in prompts], **options)


def drawn_batches(draw: Draw, prompts: Prompts, split: Split, batch_size: int) -> Iterator[Batch]:
    for batch in _batches(prompts, split, batch_size):
        yield draw(batch), torch.tensor([prompt.cell for prompt in batch])


def kept_batches(draw: Draw, prompts: Prompts, split: Split, batch_size: int, out: Path) -> Generator[Batch]:
    """The same, through a labelled folder. Only the batches of which it lacks an image are drawn."""
    request = fingerprint(list(prompts.space.factors.items()), prompts.templates.texts, prompts.seed)
    if not (out / REQUEST).exists():
        require_empty(out)
    with exclusive(out):
        require(
            not any(out.glob("[!.]*.png")) or (out / REQUEST).read_bytes() == request.encode(),
            f"{out} holds images of other words, templates or another seed. Name a new folder.",
        )
        witnesses = [prompts[number] for number in _witnesses(split)]
        if kept := [prompt for prompt in witnesses if (out / prompt.file_name).exists()]:
            _require_same_model(draw, kept, out)
        write_text(out / REQUEST, request)
        with atomic(out / "metadata.jsonl") as scratch, scratch.open("w", encoding="utf-8") as file:
            file.writelines(prompts.json_lines())

        for batch in _batches(prompts, split, batch_size):
            paths = [out / prompt.file_name for prompt in batch]
            drawn = None if all(map(Path.exists, paths)) else draw(batch)
            images = []
            for place, path in enumerate(paths):
                if drawn is None or path.exists():
                    images.append(read_whole_image(path))
                else:
                    images.append(drawn[place])
                    with atomic(path) as scratch:
                        to_pil(drawn[place].clamp(0, 1)).save(scratch)
            cells = torch.tensor([prompt.cell for prompt in batch])
            if len({image.shape for image in images}) == 1:
                yield torch.stack(images), cells
            else:
                yield from zip((image[None] for image in images), cells.split(1), strict=True)


def _witnesses(split: Split) -> list[int]:
    """The first prompts of the cells of the highest levels, on which models differ most."""
    return np.argsort(-split.levels.ravel().astype(int), kind="stable")[:WITNESSES].tolist()


def _batches(prompts: Prompts, split: Split, batch_size: int) -> Iterator[list[Prompt]]:
    """Each witness is drawn alone, so that it can be drawn again under any batch size."""
    witnesses, total, done = _witnesses(split), len(prompts), 0
    others = (number for number in range(total) if number not in witnesses)
    try:
        while numbers := witnesses[done : done + 1] or list(islice(others, batch_size)):
            update("Drawing and judging", done, total)
            yield [prompts[number] for number in numbers]
            done += len(numbers)
    finally:
        update("Drawing and judging", total, total)


def _are_alike(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return False
    difference = (first - second).abs().mean(0, keepdim=True)
    return bool(difference.mean() < ROUNDING and F.adaptive_avg_pool2d(difference, 8).max() < LOCAL_ROUNDING)


def _require_same_model(draw: Draw, witnesses: Sequence[Prompt], out: Path) -> None:
    """Draw their images again. A model that does not follow its seed cannot be recognised."""
    for prompt in witnesses:
        again = draw([prompt])[0].clamp(0, 1)
        if not _are_alike(again, read_whole_image(out / prompt.file_name)):
            follows_seeds = _are_alike(again, draw([prompt])[0].clamp(0, 1))
            require(
                not follows_seeds,
                f"{out} holds images of another model, or of other settings. Name a new folder.",
            )
            return note(
                f"Going on with the images in {out}. This model ignores seeds, so they may be another's."
            )
    note(f"Going on with the images in {out}.")
