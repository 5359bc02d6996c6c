"""The splits that have names. Each dataset's card says where its splits are from."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from vislab.errors import unknown
from vislab.io.files import PathLike
from vislab.splits.builtin import celeba, cmnist, scenes, shapes3d, videos
from vislab.splits.builtin.grids import CARS3D, DSPRITES, MPI3D, MPI3D_COMPLEX, MPI3D_EARLY
from vislab.splits.builtin.shapes2d import FAMILY
from vislab.splits.space import FactorSpace
from vislab.splits.split import Split, read_manifest

SHAPES2D = FAMILY["shapes2d"].space
OBJECTS2D = FactorSpace({"objects": range(9)})
SCENES = {task: scenes.task_space(task) for task in scenes.FACTORS}


def _of_counts(space: FactorSpace) -> Split:
    """Train on scenes of at most one object."""
    return Split.explicit(space, space.cells()[2:], counts=True)


def _box(space: FactorSpace, **sides: Sequence[str] | int) -> Callable[[], Split]:
    """Hold out the cells that meet every condition. Each lists values, or is the index of the first."""
    return partial(Split.threshold, space, sides, len(sides) - 1)


def _at_most_one(space: FactorSpace, **past: Sequence[object] | int) -> Callable[[], Split]:
    """Train on the cells that meet at most one of the conditions."""
    return partial(Split.threshold, space, past, 1)


def _without(space: FactorSpace, **values: Sequence[str]) -> Callable[[], Split]:
    return partial(Split.whole_values, space, values)


def _cmnist_band() -> Split:
    """Digit d is seen in the colours d and d + 1. The 9 has only the last colour.

    Each digit has a tenth of the training images, so those with two colours keep half of each cell.
    """
    return Split.band(cmnist.SPACE, 2).with_weights({f"digit={digit}": 0.5 for digit in range(9)})


def _cmnist_nonuniform() -> Split:
    """Half of a digit's images lie in that band, and half are spread over all colours."""
    in_band = _cmnist_band().levels == 0
    chances = in_band / in_band.sum(1, keepdims=True) + 1 / len(cmnist.COLORS)
    weights = (chances / chances.max()).round(4)
    return Split.explicit(cmnist.SPACE, []).with_weights(zip(cmnist.SPACE.cells(), weights.flat, strict=True))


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
    "objects2d": partial(_of_counts, OBJECTS2D),
    "objects2d-dev": partial(_of_counts, FactorSpace({"objects": [0, 1, 9, 10]})),
    **{task: partial(Split.diagonals, space, 3) for task, space in SCENES.items()},
    **{f"{task}-dev": partial(Split.diagonals, space, 3, first=1) for task, space in SCENES.items()},
    "shapes3d": _at_most_one(shapes3d.SPACE, object_hue=6, shape=["sphere"], scale=6),
    "shapes3d-dev": _at_most_one(shapes3d.SPACE, object_hue=range(4), shape=["cube"], scale=range(2)),
    "dsprites": _at_most_one(
        DSPRITES.space("shape", "scale", x=[14], y=[14]), shape=["heart"], scale=3, x=["14..31"], y=["14..31"]
    ),
    "dsprites-element": _box(
        DSPRITES.space("shape", "scale", orientation=[14, 26], x=[21], y=[21]),
        shape=["ellipse"],
        scale=2,
        orientation=["14..25"],
        x=["21..31"],
        y=["21..31"],
    ),
    "dsprites-range": _box(DSPRITES.space("shape", x=[16]), shape=["square"], x=["16..31"]),
    "dsprites-composition": _box(
        DSPRITES.space("shape", orientation=[4], x=[3], y=[3]),
        orientation=["4..39"],
        x=["3..31"],
        y=["3..31"],
    ),
    "dsprites-blank-side": _without(DSPRITES.space("shape", x=[16]), x=["16..31"]),
    "dsprites-extrapolation": _without(
        DSPRITES.space("shape", "scale", orientation=[32], x=[25], y=[25]),
        scale=["4", "5"],
        orientation=["32..39"],
        x=["25..31"],
        y=["25..31"],
    ),
    # Over the objects that both sizes have.
    "mpi3d": _at_most_one(
        MPI3D_EARLY.space("color", "shape", "size"), color=["blue", "brown"], shape=["sphere"], size=["large"]
    ),
    "mpi3d-complex": _at_most_one(
        MPI3D_COMPLEX.space("color", "shape", "size"),
        color=["olive", "red"],
        shape=["beer-cup"],
        size=["large"],
    ),
    "mpi3d-element": _box(
        MPI3D.space("color", "shape", "size", "camera", "background", horizontal=[36], vertical=[36]),
        color=["olive"],
        shape=["cylinder"],
        size=["large"],
        camera=["center"],
        background=["sea-green"],
        horizontal=["36..39"],
        vertical=["36..39"],
    ),
    "mpi3d-range": _box(
        MPI3D.space("color", "shape", horizontal=[20]), shape=["cylinder"], horizontal=["0..19"]
    ),
    "mpi3d-blank-side": _without(MPI3D.space("color", "shape", horizontal=[20]), horizontal=["20..39"]),
    "mpi3d-composition": _box(
        MPI3D.space("color", "shape", horizontal=[6], vertical=[6]), horizontal=["6..39"], vertical=["6..39"]
    ),
    "mpi3d-orthotopic": _at_most_one(
        MPI3D.space("color", "shape", "camera", "background", horizontal=[34], vertical=[34]),
        color=["olive"],
        shape=["pyramid", "sphere"],
        camera=["bottom"],
        background=["salmon"],
        horizontal=["34..39"],
        vertical=["34..39"],
    ),
    "cars3d": _box(CARS3D.space("azimuth", "elevation"), azimuth=15, elevation=2),
    "cars3d-orthotopic": _at_most_one(
        CARS3D.space("car", azimuth=[15], elevation=[2]), car=113, azimuth=["15..23"], elevation=["2..3"]
    ),
    "celeba": partial(Split.corner, celeba.SPACE, "gender=female,hair=black,smiling=yes"),
    "celeba-dev": partial(Split.corner, celeba.SPACE, "gender=male,hair=black,smiling=no"),
    "cmnist": _cmnist_band,
    "cmnist-nonuniform": _cmnist_nonuniform,
    "cmnist-uniform": partial(Split.explicit, cmnist.SPACE, []),
    "kubric": _at_most_one(videos.KUBRIC, shape=["cube"], color=["blue"], size=["small"]),
    "kubric-dev": _at_most_one(videos.KUBRIC, shape=["cube"], color=["red"], size=["large"]),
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
