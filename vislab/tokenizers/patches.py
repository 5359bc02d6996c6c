"""The default tokenizer: principal components of patches, under product quantisation."""

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F

from vislab.errors import require, require_positive
from vislab.limits import check_limit
from vislab.tokenizers.base import require_whole_patches
from vislab.tokenizers.clustered import Clustered, equal_groups


class Patches(Clustered):
    """A token holds the first principal components of a square patch. It takes any picture.

    It is fitted in seconds, with no gradient steps. Being linear, it restores combinations that it never saw
    about as well as those that it did.

    Args:
        dim: The number of components that are kept.
        codes: Size of each group's codebook, or null for continuous tokens.
        groups: Product codes: the components are dealt out to so many groups, each with a code of its own.
            With null, a token is one code.
        patch: Side of the square of pixels that one token stands for.
    """

    mean_patch: Tensor
    components: Tensor

    def __init__(
        self, *, dim: int = 32, codes: int | None = 128, groups: int | None = 4, patch: int = 8
    ) -> None:
        super().__init__(codes)
        require_positive("Patches", dim=dim, patch=patch)
        numbers = 3 * patch**2
        require(dim <= numbers, f"Patches: dim must be at most {numbers}, the numbers in a patch of {patch}.")
        check_limit("weights", numbers**2, "Patches")
        self.dim, self.patch = dim, patch
        self.group_dims = equal_groups("Patches", dim, groups, codes)

    def build(self, image_size: int) -> None:
        require_whole_patches(image_size, self.patch)
        self.register_buffer("mean_patch", torch.zeros(3 * self.patch**2))
        self.register_buffer("components", torch.eye(self.dim, 3 * self.patch**2))
        super().build(image_size)

    def patches(self, images: Tensor) -> Tensor:
        """(batch, height, width, numbers)."""
        return F.pixel_unshuffle(images, self.patch).movedim(1, -1)

    def fit_statistics(self, images: Tensor) -> None:
        patches = self.patches(images).flatten(0, 2).double()
        _, directions = torch.linalg.eigh(torch.cov(patches.T, correction=0))
        strongest = directions.T.flip(0)[: self.dim]
        groups = len(self.group_dims or [self.dim])
        self.mean_patch.copy_(patches.mean(0))
        # Dealt out in turn, so that the groups have like shares of the variance.
        self.components.copy_(rearrange(strongest, "(turn group) n -> (group turn) n", group=groups))

    def unquantised(self, images: Tensor) -> Tensor:
        return F.linear(self.patches(images) - self.mean_patch, self.components).movedim(-1, 1)

    def from_latents(self, latents: Tensor) -> Tensor:
        patches = latents.movedim(1, -1) @ self.components + self.mean_patch
        return F.pixel_shuffle(patches.movedim(-1, 1), self.patch)
