"""A generator as a world model: it predicts what follows some frames, and rolls on from its own."""

from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from vislab.datasets.overview import SHEET_COLUMNS, save_sheet, shown_cells
from vislab.datasets.selection import Data
from vislab.metrics.distances import psnr
from vislab.metrics.scores import Score, cell_score
from vislab.models import Noise, Sampling
from vislab.models.conditioning import Condition
from vislab.progress import slices
from vislab.runtime import autocast, derive_seed
from vislab.training.inputs import conditions

if TYPE_CHECKING:
    from vislab.training.run import Run

CLIPS = 16  # of each cell
METRICS = ("continuation_psnr", "repeat_psnr", "reconstruction_psnr")


@torch.no_grad()
def roll(
    run: "Run", clips: Tensor, condition: Condition, frames: int, noise: Noise, sampling: Sampling
) -> Tensor:
    """That many frames after the last ones of `clips`. A round's last tokens are the next one's context."""
    model, (_, height, width) = run.generator, run.tokenizer.grid
    known = model.conditioner.settings.context or 0
    context, parts = run.tokenizer.encode(clips[:, -known:].to(run.device)).vectors, list[Tensor]()
    while sum(part.shape[1] for part in parts) < frames:
        with autocast(run.device, run.bf16):
            terms = model.guided(condition, sampling.guidance, context)
            drawn = model.objective.sample(model.backbone, terms, noise, sampling)
        new = run.tokenizer.space().complete(drawn).vectors[:, known * height * width :]
        context = torch.cat([context, new], dim=1)[:, -context.shape[1] :]
        parts.append(run.tokenizer.decode(new).cpu())
    return torch.cat(parts, dim=1)[:, :frames]


def measure(run: "Run", data: Data, sheet: Path) -> list[Score]:
    """The PSNR of predicted frames of test clips, of their last context frame, and of their reconstructions.

    The sheet shows a few clips, each beside its continuation.
    """
    source, known = data.source, run.generator.conditioner.settings.context or 0
    rows, cells = source.table.some_per_cell("test", CLIPS), source.table.cells
    shown = set(source.table.first_per_cell(rows, SHEET_COLUMNS // 2).tolist())
    pictured, pairs = set(shown_cells(run.split, cells[rows])), dict[int, Tensor]()
    errors = torch.zeros(len(run.split.space), 1 + len(METRICS))
    for at in slices(len(rows), run.batch_size, "Continuing clips"):
        part = rows[at]
        real = source.images(part)
        context, future = real[:, :known], real[:, known:]
        noise = Noise((derive_seed("continue", run.seed, row) for row in part.tolist()), run.device)
        told = Condition(*(of.to(run.device) for of in conditions(source.table, part)))
        predicted = roll(run, context, told, future.shape[1], noise, run.sampling)
        guesses = (predicted, context[:, -1:], run.tokenizer.reconstruct(future).cpu())
        squared = [(guess - future).square().flatten(1).mean(1) for guess in guesses]
        errors.index_add_(
            0, torch.from_numpy(cells[part]), torch.column_stack([torch.ones(len(part)), *squared])
        )
        both = torch.stack([real, torch.cat([context, predicted], dim=1)], dim=1)
        pairs |= {
            row: of
            for row, of in zip(part.tolist(), both, strict=True)
            if row in shown and cells[row] in pictured
        }
    save_sheet(
        sheet, run.split, torch.cat(list(pairs.values())), cells[list(pairs)].repeat(2).tolist(), group=2
    )
    return [
        cell_score(run.split, cell, metric, psnr(total / n), int(n))
        for cell, (n, *totals) in zip(run.split.cells(), errors.tolist(), strict=True)
        for metric, total in zip(METRICS, totals, strict=True)
        if n
    ]
