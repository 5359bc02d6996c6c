"""Each sample beside its nearest training image, so that copying shows."""

from pathlib import Path

import torch
from torch import Tensor

from vislab.datasets.overview import save_sheet
from vislab.datasets.selection import Data
from vislab.metrics.distances import nearest
from vislab.metrics.encoders import Encoder

PAIRS = 6  # of a cell


def save_nearest(path: Path, encoder: Encoder, data: Data, images: Tensor, cells: Tensor) -> None:
    """A sheet in which each sample is followed by the nearest of all images that a generator trains on."""
    rows = data.rows("train", levels=[0])
    found = rows[nearest(encoder(images).summary, encoder.summaries(data.source, rows)).numpy()]
    pairs = torch.stack([images, data.source.images(found)], dim=1).flatten(0, 1)
    save_sheet(path, data.split, pairs, cells.repeat_interleave(2).tolist(), group=2)
