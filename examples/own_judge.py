"""A judge that finds each image's nearest real image in pixels.

vislab fit --config dit --model.evaluation.judge own_judge.NearestNeighbour
"""

import numpy as np
import torch
from torch import Tensor

from vislab.datasets import Source
from vislab.metrics import Judge, Reading


class NearestNeighbour(Judge):
    """An image is well formed if it is no farther from a real one than real ones are from each other.

    Args:
        images: The most training images to keep.
    """

    def __init__(self, images: int = 2000) -> None:
        self.images = images

    def fit(self, source: Source) -> None:
        rows = np.sort(np.random.default_rng(0).permutation(source.table.rows("train"))[: self.images])
        self.pixels = source.images(rows).flatten(1)  # attributes that are tensors are stored with the run
        self.classes = torch.from_numpy(source.table.labels[rows])
        distances = torch.cdist(self.pixels, self.pixels).fill_diagonal_(torch.inf)
        self.farthest = distances.amin(1).quantile(0.99)

    def read(self, images: Tensor) -> Reading:
        distance, nearest = torch.cdist(images.flatten(1), self.pixels).min(1)
        return Reading(self.classes[nearest], well_formed=distance <= self.farthest)
