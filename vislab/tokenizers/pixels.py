"""Pixels as one more tokenizer."""

from torch import Tensor
from torch.nn import functional as F

from vislab.errors import require_positive
from vislab.tokenizers.base import Tokenizer, require_whole_patches


class Pixels(Tokenizer):
    """Each token is a square patch of the image. Nothing is learned and nothing is lost.

    Args:
        patch: Side of a patch in pixels.
    """

    def __init__(self, patch: int = 4) -> None:
        super().__init__()
        require_positive("Pixels", patch=patch)
        self.patch = patch

    def to_latents(self, images: Tensor) -> Tensor:
        require_whole_patches(images.shape[-1], self.patch)
        return F.pixel_unshuffle(images, self.patch)

    def from_latents(self, latents: Tensor) -> Tensor:
        return F.pixel_shuffle(latents, self.patch)
