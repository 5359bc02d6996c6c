"""The learned judge of a dataset in which some cells have no images.

A network that never saw a blue triangle learns that triangles are red. So this judge reads each factor from
a view of the image that hides the others, if one is enough: its silhouette, or its palette.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.datasets.source import Rows, Source
from vislab.metrics.judges.base import Reading
from vislab.metrics.judges.changes import LOST, border_color
from vislab.metrics.judges.learned import LearnedJudge, augment
from vislab.runtime import CPU, full_precision

SILHOUETTE, PALETTE, WHOLE = range(3)
"""The views, in the order in which they are preferred."""
BINS = 5  # of a palette, for each of red, green and blue
PALETTE_GAIN = 8  # so that its linear layer converges as soon as the networks do


def silhouette(images: Tensor) -> Tensor:
    """(n, 1, side, side): each pixel's distance from the background colour, as a share of the largest."""
    distance = (images - border_color(images)[..., None, None]).abs().amax(1, keepdim=True)
    return distance / distance.amax((2, 3), keepdim=True).clamp_min(0.1)


def palette(images: Tensor) -> Tensor:
    """(n, BINS ** 3): a histogram of the object's colours, which keeps neither its shape nor its size."""
    steps = images.flatten(2)[..., None] * (BINS - 1)
    red, green, blue = (1 - (steps - torch.arange(BINS)).abs()).clamp_min(0).unbind(1)
    weights = silhouette(images).flatten(1) ** 2
    counts = torch.einsum("np,npr,npg,npb->nrgb", weights, red, green, blue)
    return F.normalize(counts.flatten(1), p=1)


class SilhouetteJudge(LearnedJudge):
    """A learned judge that is blind to colour."""

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return super().outputs(silhouette(images).expand_as(images))


class FactorwiseJudge(LearnedJudge):
    """Whether an image shows an object, and a well-formed one, is still read from the whole image."""

    views: Tensor
    """(factors,): the view from which each factor is read."""

    def __init__(self, shape: Sequence[int], image_size: int) -> None:
        super().__init__(shape, image_size)
        self.by_silhouette = SilhouetteJudge(shape, image_size)
        self.by_palette = nn.Linear(BINS**3, sum(shape))
        self.register_buffer("views", torch.full((len(shape),), WHOLE))

    def palette_logits(self, images: Tensor) -> list[Tensor]:
        with full_precision(CPU):
            features = PALETTE_GAIN * palette(images.float().cpu()).sqrt()
            return list(self.by_palette(features).split(self.shape, dim=1))

    def classes_by_view(self, images: Tensor) -> Tensor:
        """(views, n, factors)"""
        views = self.by_silhouette(images)[2], self.palette_logits(images), self(images)[2]
        return torch.stack([torch.stack([part.argmax(1) for part in logits], dim=1) for logits in views])

    @torch.no_grad()
    def read(self, images: Tensor) -> Reading:
        whole = super().read(images)
        classes = self.classes_by_view(images).take_along_dim(self.views[None, None], dim=0)[0]
        return Reading(classes.where(whole.classes >= 0, -1), whole.well_formed)

    def add_heads(self) -> None:
        super().add_heads()
        self.by_silhouette.add_heads()

    def loss(self, source: Source, rows: Rows) -> Tensor:
        logits = self.palette_logits(augment(source.images(rows)))
        labels = torch.from_numpy(source.table.labels[rows]).T
        palette_loss = sum(map(F.cross_entropy, logits, labels))
        return super().loss(source, rows) + self.by_silhouette.loss(source, rows) + palette_loss

    def choose_heads(self, real: Tensor, labels: Tensor) -> None:
        """Also give each factor the first view that reads it in real images about as well as any."""
        super().choose_heads(real, labels)
        self.by_silhouette.choose_heads(real, labels)
        accuracy = (self.classes_by_view(real) == labels).float().mean(1)
        is_enough = accuracy >= accuracy.amax(0) - LOST
        self.views = is_enough.int().argmax(0)
        stands_by_view = torch.stack([self.by_silhouette.stands, torch.ones_like(self.stands), self.stands])
        self.stands = stands_by_view[self.views, torch.arange(len(self.shape))]
