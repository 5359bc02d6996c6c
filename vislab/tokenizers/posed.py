"""A tokenizer that keeps an object's position and size apart from its outline, as `Matte` does its colour.

The outline is coded in the object's own frame, as by a spatial transformer (Jaderberg et al., arXiv
1506.02025). So a change of size moves the latents of every shape in the same way.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.errors import require, require_positive
from vislab.limits import check_limit
from vislab.tokenizers.base import Tokenizer, median_color

WINDOW = 2.5  # half the side of the object's frame, in spreads; a triangle's corners lie at 2
SIDE = 16  # points along that frame
LEAST_SPREAD = 0.02


def lattice(side: int, device: torch.device) -> Tensor:
    """(side, side, 2): the centres of pixels as (x, y), from -1 to 1."""
    axis = (2 * torch.arange(side, device=device) + 1) / side - 1
    return torch.stack(torch.meshgrid(axis, axis, indexing="xy"), dim=2)


class Posed(Tokenizer):
    """One continuous token for one flat object on a plain background: outline, centre, size and colour.

    Centre, size and colour are measured, by the ink's moments. Only the code of the outline is learned.

    Args:
        dim: Numbers that code the outline. Six more hold the centre, the log of the size, and the colour.
        noise: Standard deviation of the noise on that code in training, whose own is 1.
        width: Neurons in each hidden layer.
    """

    builds_in = "It assumes one flat object on a plain background, and measures its place, size and colour."
    background: Tensor

    def __init__(self, *, dim: int = 4, noise: float = 0.5, width: int = 128) -> None:
        super().__init__()
        require_positive("Posed", dim=dim, width=width)
        require(0 <= noise < math.inf, f"Posed: noise must be finite and start at 0, but is {noise}.")
        check_limit("weights", width * (width + 2 * dim + 2 * SIDE**2), "Posed")
        self.dim, self.noise, self.width = dim, noise, width

    def build(self, image_size: int) -> None:
        self.image_size = image_size
        self.encoder = nn.Sequential(
            nn.Flatten(),
            nn.Linear(SIDE**2, self.width),
            nn.SiLU(),
            nn.Linear(self.width, self.dim),
            nn.BatchNorm1d(self.dim, affine=False),
        )
        self.decoder = nn.Sequential(
            nn.Linear(self.dim, self.width),
            nn.SiLU(),
            nn.Linear(self.width, self.width),
            nn.SiLU(),
            nn.Linear(self.width, SIDE**2),
            nn.Unflatten(1, (1, SIDE, SIDE)),
        )
        self.register_buffer("background", torch.ones(3, 1, 1))
        super().build(image_size)

    def fit_statistics(self, images: Tensor) -> None:
        self.background.copy_(median_color(images))

    def matte(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The ink's coverage (batch, 1, size, size), and its colour (batch, 3, 1, 1)."""
        ink = images - self.background
        strength = ink.square().sum(1, keepdim=True) ** 4  # so that soft edges count for little
        color = (ink * strength).sum((2, 3), keepdim=True) / (strength.sum((2, 3), keepdim=True) + 1e-30)
        coverage = (ink * color).sum(1, keepdim=True) / (color.square().sum(1, keepdim=True) + 1e-3)
        return F.threshold(coverage, 0.02, 0).clamp_max(1), color

    def pose(self, coverage: Tensor) -> tuple[Tensor, Tensor]:
        """The centroid (batch, 1, 1, 2), and the root mean squared distance from it (batch, 1, 1, 1)."""
        pixels = lattice(self.image_size, coverage.device)
        shares = coverage.movedim(1, 3) / (coverage.sum((2, 3), keepdim=True) + 1e-6)
        centre = (shares * pixels).sum((1, 2), keepdim=True)
        spread = (shares * (pixels - centre).square()).sum((1, 2, 3), keepdim=True).sqrt()
        return centre, spread.clamp_min(LEAST_SPREAD)

    def code(self, coverage: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
        frame = centre + WINDOW * spread * lattice(SIDE, coverage.device)
        code = self.encoder(F.grid_sample(coverage, frame, align_corners=False)).float()
        return code + self.noise * torch.randn_like(code) if self.training else code

    def logits(self, code: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
        """Of the coverage. The decoder gives a signed distance in spreads, so edges are sharp at any size."""
        pixels = (lattice(self.image_size, code.device) - centre) / (WINDOW * spread)
        depth = F.grid_sample(self.decoder(code).float(), pixels, padding_mode="border", align_corners=False)
        return depth * spread * self.image_size

    def to_latents(self, images: Tensor) -> Tensor:
        coverage, color = self.matte(images)
        centre, spread = self.pose(coverage)
        parts = (self.code(coverage, centre, spread), centre, spread.log(), color)
        return torch.cat([part.flatten(1) for part in parts], dim=1)[..., None, None]

    def from_latents(self, latents: Tensor) -> Tensor:
        code, centre, log_spread, color = latents.split([self.dim, 2, 1, 3], dim=1)
        spread = log_spread.exp().clamp(LEAST_SPREAD, 2)
        coverage = self.logits(code.flatten(1), centre.movedim(1, 3), spread).sigmoid()
        return self.background + coverage * color

    def loss(self, images: Tensor) -> Tensor:
        require(len(images) > 1 or not self.training, "Posed needs a data.batch_size of at least 2.")
        coverage, _ = self.matte(images)
        centre, spread = self.pose(coverage)
        logits = self.logits(self.code(coverage, centre, spread), centre, spread)
        errors = F.binary_cross_entropy_with_logits(logits, coverage, reduction="none")
        return (errors / spread).mean()  # by the length of the outline, so that small shapes count as much
