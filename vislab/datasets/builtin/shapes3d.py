"""Shapes3D, from `3dshapes.h5` or any file of its layout."""

from collections.abc import Sequence

from vislab.datasets.array_images import ArrayImages, chosen_space, square_bytes
from vislab.datasets.images import require_size
from vislab.io.digests import fingerprint
from vislab.io.files import PathLike
from vislab.splits import FactorSpace
from vislab.splits.builtin.shapes3d import SHAPES3D, open_file, read_codes

URL = "https://storage.googleapis.com/3d-shapes/3dshapes.h5"
SHA256 = "0a0f6ed98baff276a50f3a081a7434d788da63cb135a98189b2a5b5769be1785"
RENDERED = "The images are scenes rendered by vislab, not the original Shapes3D."


class Shapes3D(ArrayImages):
    """One object in a room.

    Args:
        root: The h5 file, or the folder that holds it.
        image_size: Images are resized to this side.
        factors: Any of the six columns. By default object_hue, shape and scale, without capsules.
        space: The factors and values to keep.
    """

    default_split = "shapes3d"

    def __init__(
        self,
        root: PathLike,
        image_size: int = 64,
        factors: Sequence[str] | None = None,
        space: FactorSpace | None = None,
    ) -> None:
        require_size("shapes3d", image_size)
        file = open_file(root)
        self.image_size = image_size
        _, self.stored_size = square_bytes(file, "images", "Shapes3D", 3)
        self.caveats = [RENDERED] if "renderer" in file.attributes else []
        space = chosen_space(SHAPES3D, self.default_split, factors, space)
        super().__init__(file, "images", *SHAPES3D.table(space, read_codes(file)))

    def identify(self, digest: str) -> None:
        self.content = fingerprint(digest, self.rows.tolist())
        self.fingerprint = fingerprint(self.content, self.image_size, self.table.digest)
