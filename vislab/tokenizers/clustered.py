"""Tokenizers that learn continuous latents first, and then a codebook by k-means.

So the discrete and the continuous form of such a tokenizer differ in the quantisation alone.
"""

import warnings
from abc import abstractmethod

import torch
from einops import rearrange
from torch import Tensor

from vislab.errors import require, require_positive
from vislab.runtime import seeded
from vislab.tokenizers.base import MAX_CODES, Tokenizer, TokenSpace


def kmeans(vectors: Tensor, count: int) -> Tensor:
    """`count` cluster centres. With fewer distinct vectors, some centres repeat."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    model = KMeans(min(count, len(vectors)), n_init=1, max_iter=20, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        centres = torch.from_numpy(model.fit(vectors.numpy()).cluster_centers_)
    return centres[torch.arange(count) % len(centres)]


def equal_groups(owner: str, dim: int, groups: int | None, codes: int | None) -> tuple[int, ...] | None:
    """The lengths of the pieces of a product code, or None if a token is one code or none."""
    require_positive(owner, groups=groups)
    if not groups or not codes:
        return None
    require(dim % groups == 0, f"{owner}: dim must be a multiple of groups, {groups}, but is {dim}.")
    return (dim // groups,) * groups


class Clustered(Tokenizer):
    """Continuous tokens, or with `codes` discrete ones. With `group_dims`, each piece is clustered apart."""

    centres: Tensor

    def __init__(self, codes: int | None) -> None:
        super().__init__()
        require(
            codes is None or 2 <= codes <= MAX_CODES,
            f"{type(self).__name__}: codes must be 2 to {MAX_CODES}, or null.",
        )
        self.codes = codes

    def build(self, image_size: int) -> None:
        if self.codes:
            dim = self.eval().unquantised(torch.zeros(1, 3, image_size, image_size)).shape[1]
            self.register_buffer("centres", torch.randn(self.codes, dim))
        super().build(image_size)

    @abstractmethod
    def unquantised(self, images: Tensor) -> Tensor:
        """The latents (batch, dim, height, width) before quantisation."""

    def codebook_sample(self, images: Tensor) -> Tensor:
        """The latents to which the codebook is fitted, for a batch of training images."""
        return self.unquantised(images)

    @torch.no_grad()
    def fit_codebook(self, images: Tensor) -> None:
        if self.codes:
            with seeded(0):
                latents = torch.cat([self.codebook_sample(batch) for batch in images.split(256)])
            self.centres.copy_(self.cluster(rearrange(latents, "b d h w -> (b h w) d").cpu()))

    def cluster(self, vectors: Tensor) -> Tensor:
        pieces = vectors.split(self.group_dims or vectors.shape[1], dim=1)
        return torch.cat([kmeans(piece, len(self.centres)) for piece in pieces], dim=1)

    def codebook(self) -> Tensor | None:
        return self.centres if self.codes else None

    def to_latents(self, images: Tensor) -> Tensor:
        latents = self.unquantised(images)
        if not self.codes:
            return latents
        _, dim, height, width = latents.shape
        unscaled = TokenSpace((1, height, width), dim, self.centres, group_dims=self.group_dims)
        return unscaled.complete(latents.movedim(1, -1)).vectors.movedim(-1, 1)

    def fit_scale(self, raw: Tensor) -> None:
        """One scale for all dimensions, which preserves the distances that the decoder and k-means saw."""
        super().fit_scale(raw)
        self.std.fill_(self.std.square().mean().sqrt())
