"""The columns of dSprites, MPI3D and Cars3D."""

import numpy as np

from vislab.splits.builtin.grid import Column, Grid, angles, numbered

DSPRITES = Grid(
    "dsprites",
    {
        "shape": Column(["square", "ellipse", "heart"]),
        "scale": numbered(6, value=np.linspace(0.5, 1, 6)),
        "orientation": angles(np.linspace(0, 2 * np.pi, 40)),
        "x": numbered(32, value=np.linspace(0, 1, 32)),
        "y": numbered(32, value=np.linspace(0, 1, 32)),
    },
)
CARS3D = Grid(
    "cars3d",
    {
        "car": numbered(183),
        "azimuth": angles(np.linspace(0, 2 * np.pi, 24, endpoint=False)),
        "elevation": numbered(4, value=np.linspace(0, 1, 4)),
    },
)


def _mpi3d(name: str, colors: list[str], shapes: list[str]) -> Grid:
    columns = {
        "color": Column(colors),
        "shape": Column(shapes),
        "size": Column(["small", "large"]),
        "camera": Column(["top", "center", "bottom"]),
        "background": Column(["purple", "sea-green", "salmon"]),
        "horizontal": numbered(40, value=np.linspace(0, 1, 40)),
        "vertical": numbered(40, value=np.linspace(0, 1, 40)),
    }
    return Grid(name, columns)


MPI3D = _mpi3d(
    "mpi3d",
    ["white", "green", "red", "blue", "brown", "olive"],
    ["cone", "cube", "cylinder", "hexagonal", "pyramid", "sphere"],
)
MPI3D_EARLY = _mpi3d(
    "the early mpi3d of 460,800 images",
    ["green", "red", "blue", "brown"],
    ["cone", "cube", "hexagonal", "sphere"],
)
MPI3D_COMPLEX = _mpi3d(
    "mpi3d-complex",
    ["yellow", "green", "olive", "red"],
    ["coffee-cup", "tennis-ball", "croissant", "beer-cup"],
)
GRIDS = {grid.name: grid for grid in (DSPRITES, CARS3D, MPI3D, MPI3D_COMPLEX)}
