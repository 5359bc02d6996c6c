"""The tokenizer interface, and the space of tokens that a generator works in."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import torch
from einops import rearrange
from torch import Tensor, nn

from vislab.config.specs import Configurable
from vislab.errors import VislabError, require
from vislab.runtime import full_precision, send

MAX_CODES = 2**16
NOT_FINITE = "A sample is not finite. Lower the guidance or the learning rate."


class Tokens(NamedTuple):
    """Tokens as vectors, and as ids too if there is a codebook."""

    vectors: Tensor
    """(..., dim), standardised."""
    ids: Tensor | None
    """(...), or (..., groups) for product codes, or None if the tokenizer does not quantise."""

    def at(self, index: Any) -> "Tokens":
        return Tokens(self.vectors[index], None if self.ids is None else self.ids[index])


def nearest_codes(vectors: Tensor, codebook: Tensor) -> Tensor:
    """Vectors (..., dim) to the ids (...) of the nearest codes."""
    with full_precision(vectors.device):
        norms = codebook.square().sum(1)
        chunks = vectors.float().flatten(0, -2).split(1024)
        nearest = [torch.addmm(norms, chunk, codebook.T, alpha=-2).argmin(1) for chunk in chunks]
    return torch.cat(nearest).view(vectors.shape[:-1])


def median_color(images: Tensor) -> Tensor:
    """(3, 1, 1): the colour of a plain background."""
    return images.transpose(0, 1).flatten(1).median(1).values[:, None, None]


def require_whole_patches(image_size: int, patch: int) -> None:
    require(
        image_size % patch == 0,
        f"image_size {image_size} is not a multiple of the tokenizer's patch, {patch}.",
    )


class TokenSpace(nn.Module):
    """What a generator must know of a tokenizer.

    Attributes:
        grid: (frames, height, width) in tokens. An image is a clip of one frame.
        dim: Length of a token's vector.
        codebook: (codes, dim), the vector of each id, or None for continuous tokens.
        levels: The number of values in each dimension, if the codebook is such a lattice.
        group_dims: For product codes, the lengths of the pieces into which a vector is cut. Each piece has
            an id of its own, which picks a row of that piece's columns of the codebook.
    """

    codebook: Tensor | None
    group_of_column: Tensor

    def __init__(
        self,
        grid: tuple[int, int, int],
        dim: int,
        codebook: Tensor | None = None,
        levels: tuple[int, ...] | None = None,
        group_dims: tuple[int, ...] | None = None,
    ) -> None:
        super().__init__()
        self.grid, self.dim, self.levels, self.group_dims = grid, dim, levels, group_dims
        self.length = math.prod(grid)
        self.register_buffer("codebook", codebook, persistent=False)
        if codebook is not None and group_dims:
            groups = torch.repeat_interleave(torch.tensor(group_dims))
            self.register_buffer("group_of_column", send(groups, codebook.device), persistent=False)

    @property
    def id_shape(self) -> tuple[int, ...]:
        """Of the ids of one image or clip."""
        return (self.length, len(self.group_dims)) if self.group_dims else (self.length,)

    def _codebook(self, needed_by: str) -> Tensor:
        if self.codebook is None:
            raise VislabError(f"{needed_by} needs discrete tokens. Use a tokenizer such as patches or vq.")
        return self.codebook

    def codes(self, needed_by: str) -> Tensor:
        """The codebook. Unless each token is one code, an error that names `needed_by`."""
        require(
            not self.group_dims,
            f"{needed_by} needs one code for each token, and this tokenizer has product codes. "
            "Use a tokenizer such as vq or fsq.",
        )
        return self._codebook(needed_by)

    def groups(self, needed_by: str) -> list["TokenSpace"]:
        """The space of each piece of a product code. A token of one code is one piece."""
        codebooks = self._codebook(needed_by).split(self.group_dims or self.dim, dim=1)
        return [TokenSpace(self.grid, codebook.shape[1], codebook) for codebook in codebooks]

    def complete(self, drawn: Tensor) -> Tokens:
        """Vectors and ids, given either. With a codebook, vectors are quantised to the nearest code."""
        if drawn.is_floating_point():
            require(drawn.isfinite().all(), NOT_FINITE)
            if self.codebook is None:
                return Tokens(drawn.float(), None)
            drawn = self._nearest(drawn, self.codebook)
        codebook = self._codebook("Decoding ids")
        if not self.group_dims:
            return Tokens(codebook[drawn], drawn)
        ids = drawn.reshape(-1, len(self.group_dims)).long()
        rows = ids.gather(1, self.group_of_column.expand(len(ids), -1))
        return Tokens(codebook.gather(0, rows).view(*drawn.shape[:-1], self.dim), drawn)

    def _nearest(self, vectors: Tensor, codebook: Tensor) -> Tensor:
        if not self.group_dims:
            return nearest_codes(vectors, codebook)
        pairs = zip(
            vectors.split(self.group_dims, dim=-1), codebook.split(self.group_dims, dim=1), strict=True
        )
        return torch.stack([nearest_codes(piece, codes) for piece, codes in pairs], dim=-1)


class Tokenizer(Configurable, nn.Module, ABC):
    """A subclass implements `to_latents` and `from_latents`; and `loss` if it learns; and `codebook`
    if it quantises. This class flattens the grid, and standardises vectors on the way in and out.
    A clip goes through frame by frame, so any tokenizer of images serves.
    """

    builds_in: str | None = None
    """What a specialised tokenizer assumes of the pictures, in a sentence for the report."""
    levels: tuple[int, ...] | None = None
    group_dims: tuple[int, ...] | None = None
    """For product codes, as in `TokenSpace`."""
    architecture: dict[str, Any] | None = None
    """What `build` fetched besides weights. It is stored with them, and set again before `build`."""
    mean: Tensor
    std: Tensor

    @abstractmethod
    def to_latents(self, images: Tensor) -> Tensor:
        """Images (batch, 3, size, size) from 0 to 1, to latents (batch, dim, height, width)."""

    @abstractmethod
    def from_latents(self, latents: Tensor) -> Tensor:
        """Latents (batch, dim, height, width) to images (batch, 3, size, size)."""

    def codebook(self) -> Tensor | None:
        """(codes, dim): every latent that `to_latents` can give, or None if they are continuous."""
        return None

    def origin(self) -> str | None:
        """What identifies the weights that `build` would fetch, if it fetches any."""
        return None

    def loss(self, images: Tensor) -> Tensor:
        """The scalar that training minimises on a batch of images."""
        raise NotImplementedError(f"{type(self).__name__} has trainable weights, so it needs a loss.")

    def fit_statistics(self, images: Tensor) -> None:
        """Before training, estimate statistics from a sample of the training images."""

    def fit_codebook(self, images: Tensor) -> None:
        """Before each evaluation, fit a codebook that training does not learn, to the same sample."""

    @property
    def is_fitted_to_data(self) -> bool:
        """Whether it learns from the training images even without a gradient step."""
        methods = ("fit_statistics", "fit_codebook")
        return any(getattr(type(self), name) is not getattr(Tokenizer, name) for name in methods)

    def build(self, image_size: int) -> None:
        """Find the shape of the tokens. A subclass may extend this to load or create its weights."""
        blank = torch.zeros(1, 3, image_size, image_size)
        with torch.no_grad():
            latents = self.eval().to_latents(blank)
            require(
                self.from_latents(latents).shape == blank.shape,
                f"{type(self).__name__} cannot restore images of side {image_size}. Choose an image_size "
                "that is a multiple of the side of its tokens.",
            )
        _, dim, height, width = latents.shape
        self.image_size = image_size
        self.grid = (1, height, width)
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("std", torch.ones(dim))

    def for_clips(self, frames: int) -> Self:
        self.grid = (frames, *self.grid[1:])
        return self

    def fit_scale(self, raw: Tensor) -> None:
        """Choose the scale at which these vectors from `encode_raw` have mean 0 and variance 1."""
        std, mean = torch.std_mean(raw.flatten(0, -2), dim=0, correction=0)
        self.mean.copy_(mean)
        self.std.copy_(std.clamp_min(max(0.01 * float(std.max()), 1e-6)))  # do not amplify a dead dimension

    def space(self) -> TokenSpace:
        codebook = self.codebook()
        scaled = None if codebook is None else (codebook.detach() - self.mean) / self.std
        return TokenSpace(self.grid, len(self.mean), scaled, self.levels, self.group_dims)

    @torch.no_grad()
    def encode_raw(self, images: Tensor) -> Tensor:
        """Vectors (batch, tokens, dim) before scaling, as the cache keeps them."""
        with full_precision(images.device):
            latents = self.to_latents(images.flatten(0, -4))
        return rearrange(latents, "(b t) d h w -> b (t h w) d", b=len(images))

    def from_raw(self, raw: Tensor) -> Tokens:
        return self.space().complete((raw - self.mean) / self.std)

    def encode(self, images: Tensor) -> Tokens:
        """Images to vectors (batch, tokens, dim) and, if the tokenizer quantises, their ids."""
        return self.from_raw(self.encode_raw(images))

    @torch.no_grad()
    def decode(self, tokens: Tensor) -> Tensor:
        """Ids or vectors to images or clips from 0 to 1."""
        frames, height, width = self.grid
        latents = self.space().complete(tokens).vectors * self.std + self.mean
        with full_precision(tokens.device):
            images = self.from_latents(rearrange(latents, "b (t h w) d -> (b t) d h w", h=height, w=width))
        require(images.isfinite().all(), "The tokenizer decoded an image that is not finite. Train it again.")
        return (images.unflatten(0, (len(tokens), -1)) if frames > 1 else images).clamp(0, 1)

    def reconstruct(self, images: Tensor) -> Tensor:
        return self.decode(self.encode(images.to(self.mean.device)).vectors)
