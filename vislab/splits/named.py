"""The splits that have names."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from vislab.errors import unknown
from vislab.io.files import PathLike
from vislab.splits.builtin import celeba, cmnist, grid_splits, shapes3d, videos
from vislab.splits.builtin.shapes2d import FAMILY
from vislab.splits.space import FactorSpace
from vislab.splits.split import Split, read_manifest

SHAPES2D = FAMILY["shapes2d"].space
OBJECTS2D = FactorSpace({"objects": range(9)})


def _at_most_one(space: FactorSpace) -> Split:
    return Split.explicit(space, space.cells()[2:], counts=True)


# Each trains on the cell given here and its neighbours. Level 2 is the opposite corner.
CORNERS = {
    "shapes2d": "shape=circle,color=red,size=large",  # the paper's: small blue triangle held out
    "shapes2d-dev": "shape=circle,color=blue,size=small",  # for tuning: large red triangle held out
    "shapes2d-large-blue-circle": "shape=triangle,color=red,size=small",
    "shapes2d-small-red-circle": "shape=triangle,color=blue,size=large",
    "shapes2d-small-red-triangle": "shape=circle,color=blue,size=large",  # for tuning: the paper's, mirrored
    "shapes2d-large-blue-triangle": "shape=circle,color=red,size=small",
    "shapes2d-small-blue-circle": "shape=triangle,color=red,size=large",
}
RELATIVES = {name: style for name, style in FAMILY.items() if name != "shapes2d"}
NAMED: dict[str, Callable[[], Split]] = {
    **{name: partial(Split.corner, SHAPES2D, cell) for name, cell in CORNERS.items()},
    **{name: partial(Split.corner, style.space, style.corner) for name, style in RELATIVES.items()},
    "objects2d": partial(_at_most_one, OBJECTS2D),
    "objects2d-dev": partial(_at_most_one, FactorSpace({"objects": [0, 1, 9, 10]})),
    "shapes3d": partial(
        Split.threshold, shapes3d.SPACE, {"object_hue": 6, "shape": ["sphere"], "scale": 6}, 1
    ),
    "shapes3d-dev": partial(
        Split.threshold, shapes3d.SPACE, {"object_hue": range(4), "shape": ["cube"], "scale": range(2)}, 1
    ),
    **grid_splits.SPLITS,
    "celeba": partial(Split.corner, celeba.SPACE, "gender=female,hair=black,smiling=yes"),
    "celeba-dev": partial(Split.corner, celeba.SPACE, "gender=male,hair=black,smiling=no"),
    "cmnist": cmnist.partial_support,
    "cmnist-nonuniform": cmnist.nonuniform,
    "cmnist-uniform": cmnist.uniform,
    "kubric": partial(
        Split.threshold, videos.KUBRIC, {"shape": ["cube"], "color": ["blue"], "size": ["small"]}, 1
    ),
    "kubric-dev": partial(
        Split.threshold, videos.KUBRIC, {"shape": ["cube"], "color": ["red"], "size": ["large"]}, 1
    ),
    "clevrer": partial(Split.explicit, videos.CLEVRER, ["shape=sphere,color=red", "shape=cube,color=green"]),
    "covla": partial(Split.explicit, videos.COVLA, ["time=day,turn=right", "time=night,turn=left"]),
    "covla-dev": partial(Split.explicit, videos.COVLA, ["time=day,turn=left", "time=night,turn=right"]),
}


def load_split(name: PathLike) -> Split:
    """A split by its name, or from a manifest file."""
    if isinstance(name, str) and name in NAMED:
        return NAMED[name]()
    path = Path(name).expanduser()
    if not path.is_file():
        raise unknown("split or manifest file", str(name), NAMED)
    return read_manifest(path)
