"""Image files as people have them, read as square RGB."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from vislab.errors import VislabError, require


def require_size(dataset: str, size: int) -> None:
    require(8 <= size <= 1024, f"{dataset}: image_size must be 8 to 1024, but is {size}.")


def read_image(path: Path | BinaryIO, size: int, name: str | None = None) -> NDArray[np.uint8]:
    """(size, size, 3): upright, transparency laid over white, cropped to the centre and resized."""
    try:
        with Image.open(path) as opened:
            image = _eight_bit(ImageOps.exif_transpose(opened)).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        problem = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else error
        raise VislabError(
            f"{name or path} cannot be read as an image ({problem}). Replace it or remove its row."
        ) from None
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC))


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow clips deep grey images at 255 where it should scale them."""
    if not image.mode.startswith(("I", "F")):
        return image
    values, top = np.asarray(image, dtype=np.float64), 1 if image.mode == "F" else 65535
    if not ((values >= 0) & (values <= top)).all():
        raise ValueError(f"its values do not lie between 0 and {top}")
    return Image.fromarray((values * 255 / top).round().astype(np.uint8))


def to_pil(image: Tensor) -> Image.Image:
    """From floats (3, height, width) between 0 and 1."""
    return Image.fromarray(image.mul(255).round().to("cpu", torch.uint8).permute(1, 2, 0).numpy())


def to_floats(pixels: NDArray[np.uint8], size: int) -> Tensor:
    """From bytes (n, side, side, 3) to floats (n, 3, size, size)."""
    planes = pixels.transpose(0, 3, 1, 2)
    if pixels.shape[1] != size:
        planes = F.interpolate(torch.from_numpy(planes), size, mode="bicubic", antialias=True).numpy()
    floats = planes.astype(np.float32, order="C")
    floats /= 255
    return torch.from_numpy(floats)
