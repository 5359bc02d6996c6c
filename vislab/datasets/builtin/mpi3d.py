"""MPI3D, whose files hold no labels: an image's row gives them."""

from collections.abc import Sequence

from vislab.datasets.array_images import ArrayImages, chosen_space, square_bytes
from vislab.datasets.images import require_size
from vislab.errors import require
from vislab.io.array_files import open_arrays
from vislab.io.files import PathLike
from vislab.splits import FactorSpace
from vislab.splits.builtin.grid import Grid
from vislab.splits.builtin.grids import MPI3D, MPI3D_COMPLEX, MPI3D_EARLY

EARLY = (
    "The file has 460,800 images, and is labelled as the early MPI3D of cones, cubes, prisms and spheres. "
    "If it shows cups, balls and croissants, use the dataset `mpi3d-complex`."
)


class Mpi3D(ArrayImages):
    """One object on a robot's arm.

    Args:
        root: The npz file, or a folder that holds only one.
        image_size: Images are resized to this side.
        factors: Any of the seven columns. By default color, shape and size, of four colours and shapes.
        space: The factors and values to keep.
    """

    default_split = "mpi3d"
    editions: Sequence[Grid] = (MPI3D, MPI3D_EARLY)

    def __init__(
        self,
        root: PathLike,
        image_size: int = 64,
        factors: Sequence[str] | None = None,
        space: FactorSpace | None = None,
    ) -> None:
        require_size(self.default_split, image_size)
        file = open_arrays(root, "Get it from https://github.com/rr-learning/disentanglement_dataset.")
        count, self.stored_size = square_bytes(file, "images", "MPI3D", 3)
        grids = {len(grid): grid for grid in self.editions}
        require(
            count in grids,
            f"{file.path} has {count:,} images, but {self.default_split} has "
            f"{' or '.join(f'{size:,}' for size in grids)}, and only their order gives their labels. "
            "Use the whole file, or save the labels with the images and read them as the dataset `arrays`.",
        )
        grid = grids[count]
        self.image_size = image_size
        self.caveats = [EARLY] if grid is MPI3D_EARLY else []
        space = chosen_space(grid, self.default_split, factors, space)
        super().__init__(file, "images", *grid.table(space))


class Mpi3DComplex(Mpi3D):
    """The edition with everyday objects. Nothing in its file tells it from the early edition."""

    default_split = "mpi3d-complex"
    editions = (MPI3D_COMPLEX,)
