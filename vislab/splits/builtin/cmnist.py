"""The factors of Colored MNIST, with the colours of CoInD (arXiv 2503.01145)."""

from vislab.splits.space import FactorSpace
from vislab.splits.split import Split

COLORS = {
    "slate": (0.18, 0.31, 0.31),
    "green": (0.13, 0.55, 0.13),
    "orange": (1.0, 0.27, 0.0),
    "yellow": (1.0, 1.0, 0.0),
    "violet": (0.78, 0.08, 0.52),
    "lime": (0.0, 1.0, 0.0),
    "royal": (0.25, 0.41, 0.88),
    "aqua": (0.0, 1.0, 1.0),
    "blue": (0.0, 0.0, 1.0),
    "cream": (1.0, 0.87, 0.68),
}
SPACE = FactorSpace({"digit": range(10), "color": list(COLORS)})


def partial_support() -> Split:
    """Digit d is seen in the colours d and d + 1. The 9 has only the last colour.

    Each digit has a tenth of the training images, so those with two colours keep half of each cell.
    """
    band = Split.band(SPACE, 2)
    return band.with_weights({f"digit={digit}": 0.5 for digit in range(9)})


def uniform() -> Split:
    return Split.explicit(SPACE, [])


def nonuniform() -> Split:
    """Half of a digit's images lie in the band of `partial_support`, and half are spread over all colours."""
    in_band = partial_support().levels == 0
    chances = in_band / in_band.sum(1, keepdims=True) + 1 / len(COLORS)
    weights = (chances / chances.max()).round(4)
    return uniform().with_weights(zip(SPACE.cells(), weights.flat, strict=True))
