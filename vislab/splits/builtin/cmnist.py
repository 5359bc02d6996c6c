"""The factors of Colored MNIST, with the colours of CoInD (arXiv 2503.01145)."""

from vislab.splits.space import FactorSpace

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
