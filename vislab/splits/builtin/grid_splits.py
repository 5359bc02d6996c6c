"""The named splits of dSprites, MPI3D and Cars3D. Each card says where a split is from."""

from collections.abc import Callable, Sequence
from functools import partial

from vislab.splits.builtin.grids import CARS3D, DSPRITES, MPI3D, MPI3D_COMPLEX, MPI3D_EARLY
from vislab.splits.space import FactorSpace
from vislab.splits.split import Split


def _box(space: FactorSpace, **sides: Sequence[str] | int) -> Callable[[], Split]:
    """Hold out the cells that meet every condition. Each lists values, or is the index of the first."""
    return partial(Split.threshold, space, sides, len(sides) - 1)


def _at_most_one(space: FactorSpace, **past: Sequence[str] | int) -> Callable[[], Split]:
    return partial(Split.threshold, space, past, 1)


def _without(space: FactorSpace, **values: Sequence[str]) -> Callable[[], Split]:
    return partial(Split.whole_values, space, values)


SPLITS = {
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
}
