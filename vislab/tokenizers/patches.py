"""The default tokenizer: principal components of patches, under product quantisation."""

from itertools import cycle, permutations

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F

from vislab.errors import require, require_positive
from vislab.limits import check_limit
from vislab.tokenizers.base import require_whole_patches
from vislab.tokenizers.clustered import Clustered, equal_groups

LONGEST = 10  # for a compressed pattern: beyond any real one, and a stray sample still has finite pixels


class Patches(Clustered):
    """A token holds a square patch's mean colour, and the first principal components of what remains.

    It takes any picture, and is fitted in seconds, with no gradient steps.

    Args:
        dim: The number of components that are kept. Three more numbers hold the colour.
        codes: Size of each group's codebook, or null for continuous tokens.
        groups: Product codes: the components are dealt out to so many groups, each with a code of its own.
            Red, green and blue are three more. With null, a token is one code.
        patch: Side of the square of pixels that one token stands for.
        knee: The components' vector of length r gets the length log(1 + r / k), where k is this share of the
            typical r. So a faint pattern weighs nearly as much in a generator's loss as a bold one.
        shuffle_channels: Fit it to images whose red, green and blue are in any order, so that it can code
            a pattern in a colour that no seen cell gives it.
    """

    components: Tensor
    typical_length: Tensor

    def __init__(
        self,
        *,
        dim: int = 27,
        codes: int | None = 64,
        groups: int | None = 9,
        patch: int = 8,
        knee: float = 0.1,
        shuffle_channels: bool = True,
    ) -> None:
        super().__init__(codes)
        require_positive("Patches", dim=dim, patch=patch)
        require(0.01 <= knee <= 10, f"Patches: knee must be 0.01 to 10, but is {knee}.")
        numbers = 3 * patch**2
        require(dim <= numbers, f"Patches: dim must be at most {numbers}, the numbers in a patch of {patch}.")
        check_limit("weights", numbers**2, "Patches")
        self.dim, self.patch, self.knee, self.shuffle_channels = dim, patch, knee, shuffle_channels
        if pattern_dims := equal_groups("Patches", dim, groups, codes):
            self.group_dims = (1, 1, 1, *pattern_dims)

    def build(self, image_size: int) -> None:
        require_whole_patches(image_size, self.patch)
        self.register_buffer("components", torch.eye(self.dim, 3 * self.patch**2))
        self.register_buffer("typical_length", torch.tensor(1.0))
        super().build(image_size)

    def colors_and_patterns(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Each patch's mean (batch, 3, height, width), and its pixels less that (batch, height, width, n)."""
        colors = F.avg_pool2d(images, self.patch)
        patterns = images - F.interpolate(colors, scale_factor=self.patch)
        return colors, F.pixel_unshuffle(patterns, self.patch).movedim(1, -1)

    def varied(self, images: Tensor) -> Tensor:
        """What it is fitted to. The images take the six orders of the channels in turn."""
        if not self.shuffle_channels:
            return images
        orders = cycle(map(list, permutations(range(3))))
        return torch.stack([image[next(orders)] for image in images])

    def fit_statistics(self, images: Tensor) -> None:
        patterns = self.colors_and_patterns(self.varied(images))[1].flatten(0, 2).double()
        _, directions = torch.linalg.eigh(patterns.T @ patterns)
        strongest = directions.T.flip(0)[: self.dim]
        groups = len(self.group_dims) - 3 if self.group_dims else 1
        # Dealt out in turn, so that the groups have like shares of the variance.
        self.components.copy_(rearrange(strongest, "(turn group) n -> (group turn) n", group=groups))
        self.typical_length.fill_(patterns.square().sum(1).mean().sqrt().clamp_min(1e-3))

    def codebook_sample(self, images: Tensor) -> Tensor:
        return self.unquantised(self.varied(images))

    def unquantised(self, images: Tensor) -> Tensor:
        colors, patterns = self.colors_and_patterns(images)
        vectors = F.linear(patterns, self.components) / (self.knee * self.typical_length)
        compressed = F.normalize(vectors, dim=-1) * vectors.norm(dim=-1, keepdim=True).log1p()
        return torch.cat([colors, compressed.movedim(-1, 1)], dim=1)

    def from_latents(self, latents: Tensor) -> Tensor:
        colors, compressed = latents[:, :3], latents[:, 3:].movedim(1, -1)
        lengths = compressed.norm(dim=-1, keepdim=True).clamp_max(LONGEST).expm1()
        vectors = F.normalize(compressed, dim=-1) * lengths * self.knee * self.typical_length
        patterns = F.pixel_shuffle((vectors @ self.components).movedim(-1, 1), self.patch)
        return patterns + F.interpolate(colors, scale_factor=self.patch)
