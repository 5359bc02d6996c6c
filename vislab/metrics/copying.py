"""Each sample beside its nearest training images, so that copying shows."""

from pathlib import Path

import torch
from torch import Tensor

from vislab.datasets.inspect.sheets import SHEET_COLUMNS, save_sheet
from vislab.datasets.registry import Data
from vislab.datasets.source import Rows, Source
from vislab.metrics.features.distances import nearest
from vislab.metrics.features.encoders import Encoder
from vislab.metrics.scores import source_batches

SHOWN = SHEET_COLUMNS // 3  # samples of a cell


def save_nearest(path: Path, encoder: Encoder, data: Data, images: Tensor, cells: Tensor) -> None:
    """A sheet of triples: a sample, and its nearest training image by the encoder and by pixels.

    An encoder sees through a shift, and pixels see through the blur that a tokenizer adds to a copy.
    """
    source = data.source
    rows = data.rows("train", levels=[0])
    by_encoder = nearest(encoder(images).summary, encoder.summaries(source, rows))
    by_pixels = _by_pixels(images, source, rows)
    neighbours = [source.images(rows[positions.numpy()]) for positions in (by_encoder, by_pixels)]
    triples = torch.stack([images, *neighbours], dim=1)
    save_sheet(path, data.split, triples.flatten(0, 1), cells.repeat_interleave(3).tolist(), group=3)


def _by_pixels(images: Tensor, source: Source, rows: Rows) -> Tensor:
    batches = source_batches(source, rows, "Looking for copies")
    distances = [torch.cdist(images.flatten(1), real.flatten(1)) for real, _ in batches]
    return torch.cat(distances, 1).argmin(1)
