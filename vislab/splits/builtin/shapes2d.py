"""The Shapes2D family: what each member looks like, and so what its factors' values are called."""

from collections.abc import Mapping
from dataclasses import dataclass

from vislab.splits.space import FactorSpace

RGB = tuple[float, float, float]
RADII = {"large": 0.32, "small": 0.17}


@dataclass(frozen=True)
class Style:
    """Lengths are shares of the image's side. Each jitter is uniform, up to that much either way."""

    shapes: tuple[str, str]
    colors: Mapping[str, RGB]
    background: RGB
    color_jitter: float = 0.1
    radius_jitter: float = 0.03
    position_jitter: float = 0.08

    @property
    def space(self) -> FactorSpace:
        return FactorSpace({"shape": self.shapes, "color": list(self.colors), "size": list(RADII)})

    @property
    def corner(self) -> dict[str, str]:
        """The cell of all first values, opposite the small second shape in the second colour."""
        return {name: values[0] for name, values in self.space.factors.items()}


WIDER_JITTER = (0.15, 0.04, 0.11)
FAMILY = {
    "shapes2d": Style(("circle", "triangle"), {"red": (0.9, 0.1, 0.1), "blue": (0.1, 0.1, 0.9)}, (1, 1, 1)),
    "shapes2d-night": Style(
        ("square", "cross"), {"yellow": (0.9, 0.8, 0.1), "cyan": (0.1, 0.8, 0.9)}, (0.05, 0.05, 0.1)
    ),
    "shapes2d-fog": Style(
        ("circle", "diamond"),
        {"green": (0.2, 0.65, 0.2), "purple": (0.6, 0.2, 0.75)},
        (0.85, 0.85, 0.85),
        *WIDER_JITTER,
    ),
    # Nothing is ever tuned on these two.
    "shapes2d-sand": Style(
        ("hexagon", "star"), {"orange": (0.9, 0.45, 0.1), "teal": (0.1, 0.5, 0.5)}, (0.95, 0.9, 0.75)
    ),
    "shapes2d-slate": Style(
        ("square", "wedge"),
        {"pink": (0.85, 0.4, 0.6), "lime": (0.55, 0.85, 0.2)},
        (0.2, 0.22, 0.3),
        *WIDER_JITTER,
    ),
}
