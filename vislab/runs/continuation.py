"""A generator as a world model: it predicts the frames after a context, and rolls out autoregressively."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from vislab.datasets.inspect.sheets import SHEET_COLUMNS, save_sheet, shown_cells
from vislab.datasets.registry import Data
from vislab.metrics.features.distances import psnr
from vislab.metrics.requests import conditions
from vislab.metrics.scores import Score, cell_score
from vislab.models import Noise, Sampling
from vislab.models.conditioning import Condition
from vislab.progress import slices
from vislab.runs.sampler import Sampler
from vislab.runtime import derive_seed

CLIPS = 16  # of each cell
METRICS = ("continuation_psnr", "repeat_psnr", "reconstruction_psnr")


@torch.no_grad()
def roll_out(
    sampler: Sampler, clips: Tensor, condition: Condition, frames: int, noise: Noise, sampling: Sampling
) -> Tensor:
    """That many frames after the last ones of `clips`. A round's last tokens are the next one's context."""
    model, tokenizer = sampler.generator, sampler.tokenizer.to(sampler.device)
    context_frames = model.conditioner.context or 0
    context = tokenizer.encode(clips[:, -context_frames:].to(sampler.device)).vectors
    predicted: list[Tensor] = []
    while sum(part.shape[1] for part in predicted) < frames:
        make_terms = partial(model.guided, condition, sampling.guidance, context)
        sampled = sampler.sample_tokens(make_terms, noise, sampling)
        new = tokenizer.space().complete(sampled).vectors[:, model.context_tokens :]
        context = torch.cat([context, new], dim=1)[:, -model.context_tokens :]
        predicted.append(sampler.decode(new))
    return torch.cat(predicted, dim=1)[:, :frames]


def measure(run: Sampler, data: Data, seed: int, sheet: Path) -> list[Score]:
    """The PSNR of predicted frames of test clips, of their last context frame, and of their reconstructions.

    The sheet shows a few clips, each beside its continuation.
    """
    source = data.source
    context_frames = run.generator.conditioner.context or 0
    rows = source.table.some_per_cell("test", CLIPS)
    cells = source.table.cells
    sheet_rows = set(source.table.first_per_cell(rows, SHEET_COLUMNS // 2).tolist())
    sheet_cells = set(shown_cells(run.split, cells[rows]))
    pairs: dict[int, Tensor] = {}
    errors = torch.zeros(len(run.split.space), 1 + len(METRICS))  # a count, and each metric's summed MSE
    for span in slices(len(rows), run.batch_size, "Continuing clips"):
        batch = rows[span]
        real = source.images(batch)
        context, future = real[:, :context_frames], real[:, context_frames:]
        noise = Noise((derive_seed("continue", seed, row) for row in batch.tolist()), run.device)
        condition = Condition(*(part.to(run.device) for part in conditions(source.table, batch)))
        predicted = roll_out(run, context, condition, future.shape[1], noise, run.sampling_with())
        guesses = (predicted, context[:, -1:], run.tokenizer.reconstruct(future).cpu())
        squared = [(guess - future).square().flatten(1).mean(1) for guess in guesses]
        per_clip = torch.column_stack([torch.ones(len(batch)), *squared])
        errors.index_add_(0, torch.from_numpy(cells[batch]), per_clip)
        continued = torch.cat([context, predicted], dim=1)
        for row, pair in zip(batch.tolist(), torch.stack([real, continued], dim=1), strict=True):
            if row in sheet_rows and cells[row] in sheet_cells:
                pairs[row] = pair
    clips = torch.cat(list(pairs.values()))
    save_sheet(sheet, run.split, clips, cells[list(pairs)].repeat(2).tolist(), group=2)
    return [
        cell_score(run.split, cell, metric, psnr(total / n), int(n))
        for cell, (n, *totals) in zip(run.split.cells(), errors.tolist(), strict=True)
        for metric, total in zip(METRICS, totals, strict=True)
        if n
    ]
