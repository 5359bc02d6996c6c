"""Asking a text-to-image model for a list of prompts, and keeping its images so that a killed job goes on."""

import inspect
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vislab.datasets.images import read_whole_image, to_pil
from vislab.errors import require
from vislab.io.digests import fingerprint
from vislab.io.files import atomic, exclusive, require_empty, write_text
from vislab.metrics.scores import Batch
from vislab.progress import note, update
from vislab.runtime import derive_seed, isolated_random_state
from vislab.splits.prompts import Prompt, Prompts

Draw = Callable[[Sequence[Prompt]], Tensor]
REQUEST = ".prompts"  # a file with the fingerprint of the words and the seed that a folder was drawn for
ROUNDING = 0.02  # by which two drawings of one prompt and seed may differ in the mean, as on two GPUs


def seeded_call(pipeline: Callable[..., Any], prompts: Sequence[Prompt]) -> Any:
    """A pipeline that takes `generator`, as those of diffusers do, gets one for each prompt."""
    options = {}
    with suppress(KeyError, ValueError):  # it has no such argument, or no signature
        if inspect.signature(pipeline).parameters["generator"].default in (None, inspect.Parameter.empty):
            options["generator"] = [torch.Generator().manual_seed(prompt.seed) for prompt in prompts]
    with isolated_random_state(derive_seed(*(prompt.seed for prompt in prompts))):
        return pipeline([prompt.text for prompt in prompts], **options)


def drawn_batches(draw: Draw, prompts: Prompts, batch_size: int) -> Iterator[Batch]:
    for batch in _batches(prompts, batch_size):
        yield draw(batch), torch.tensor([prompt.cell for prompt in batch])


def kept_batches(draw: Draw, prompts: Prompts, batch_size: int, out: Path) -> Generator[Batch]:
    """The same, through a labelled folder. Only the batches of which it lacks an image are drawn."""
    request = fingerprint(list(prompts.space.factors.items()), prompts.templates.texts, prompts.seed)
    if not (out / REQUEST).exists():
        require_empty(out)
    with exclusive(out):
        require(
            not any(out.glob("[!.]*.png")) or (out / REQUEST).read_bytes() == request.encode(),
            f"{out} holds images of other words, templates or another seed. Name a new folder.",
        )
        if (first := out / prompts[0].file_name).exists():
            _require_same_model(draw, prompts[0], first)
        write_text(out / REQUEST, request)
        with atomic(out / "metadata.jsonl") as scratch, scratch.open("w", encoding="utf-8") as file:
            file.writelines(prompts.json_lines())

        for batch in _batches(prompts, batch_size):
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


def _batches(prompts: Prompts, batch_size: int) -> Iterator[list[Prompt]]:
    """The first prompt is drawn alone, so that it is cheap to draw again."""
    total = len(prompts)
    try:
        for start, stop in pairwise(chain([0], range(1, total, batch_size), [total])):
            update("Drawing and judging", start, total)
            yield [prompts[number] for number in range(start, stop)]
    finally:
        update("Drawing and judging", total, total)


def _require_same_model(draw: Draw, prompt: Prompt, kept: Path) -> None:
    """Draw the folder's first image again. A model that does not follow its seed cannot be recognised."""

    def redraw() -> Tensor:
        return draw([prompt])[0].clamp(0, 1)

    def are_alike(first: Tensor, second: Tensor) -> bool:
        return first.shape == second.shape and bool((first - second).abs().mean() < ROUNDING)

    again = redraw()
    if are_alike(again, read_whole_image(kept)):
        return note(f"Going on with the images in {kept.parent}.")
    require(
        not are_alike(again, redraw()),
        f"{kept.parent} holds images of another model, or of other settings. Name a new folder.",
    )
    note(f"Going on with the images in {kept.parent}. This model ignores seeds, so they may be another's.")
