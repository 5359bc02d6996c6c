"""Image files as people have them, read as square RGB."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps
from torch import Tensor
from torch.nn import functional as F

from vislab.errors import VislabError, require

LOW_BYTES = "it has 16 or more bits and no value above 255, so it would be black; save it with 8 bits"
RESIZES = ("pad", "stretch", "crop")  # the ways in which an image that is not square becomes so


def require_size(dataset: str, size: int) -> None:
    require(8 <= size <= 1024, f"{dataset}: image_size must be 8 to 1024, but is {size}.")


def require_resize(dataset: str, resize: str) -> None:
    require(resize in RESIZES, f"{dataset}: resize must be pad, stretch or crop, but is {resize!r}.")


@contextmanager
def open_image(path: Path | BinaryIO, name: str | None = None) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path) as opened:
            yield opened
    except (OSError, ValueError, SyntaxError, EOFError, IndexError, Image.DecompressionBombError) as error:
        problem = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else error
        raise VislabError(
            f"{name or path} cannot be read as an image ({problem}). Replace it or leave it out."
        ) from None


def read_image(
    path: Path | BinaryIO, size: int, name: str | None = None, resize: str = "pad", is_mask: bool = False
) -> NDArray[np.uint8]:
    """In a mask, 1 is white."""
    with open_image(path, name) as opened:
        if _only_low_bytes(opened, path):
            raise ValueError(LOW_BYTES)
        return square(to_rgb(opened).point(lambda value: 255 * value) if is_mask else opened, size, resize)


def read_whole_image(path: Path | BinaryIO, name: str | None = None) -> Tensor:
    """At its own size, as floats (3, height, width) from 0 to 1."""
    with open_image(path, name) as opened:
        return torch.from_numpy(np.array(to_rgb(opened))).permute(2, 0, 1) / 255


def _only_low_bytes(image: ImageFile.ImageFile, path: Path | BinaryIO) -> bool:
    """Whether a colour PNG of 16 bits holds values, but none above 255. Pillow keeps only the high bytes."""
    layout = image.tile[0].args if image.format == "PNG" and image.tile else None
    if layout not in ("RGB;16B", "RGBA;16B") or np.asarray(image)[..., :3].any():
        return False
    with Image.open(path) as swapped:
        swapped.tile = [tile._replace(args=f"{image.mode};16L") for tile in swapped.tile]
        return bool(np.asarray(swapped)[..., :3].any())


def to_rgb(image: Image.Image) -> Image.Image:
    """Upright, in eight bits, and with transparency laid over white."""
    image = _eight_bit(ImageOps.exif_transpose(image)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def square(image: Image.Image, size: int, resize: str) -> NDArray[np.uint8]:
    """(size, size, 3), resized in one of the `RESIZES`."""
    image = to_rgb(image)
    if resize == "pad" and image.width != image.height:
        return np.asarray(_padded(image, size))
    to_size = ImageOps.fit if resize == "crop" else Image.Image.resize
    return np.asarray(to_size(image, (size, size), Image.Resampling.BICUBIC))


def _padded(image: Image.Image, size: int) -> Image.Image:
    """Centre the image between two bars in the median colour of its long edges, so a background goes on."""
    width, height = (max(round(size * side / max(image.size)), 1) for side in image.size)
    scaled = image.resize((width, height), Image.Resampling.BICUBIC)
    pixels = np.asarray(scaled)
    long_edges = pixels[[0, -1]] if width > height else pixels[:, [0, -1]]
    color = np.median(long_edges, axis=(0, 1)).astype(int)
    canvas = Image.new("RGB", (size, size), tuple(color.tolist()))
    canvas.paste(scaled, ((size - width) // 2, (size - height) // 2))
    return canvas


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow clips deep grey images at 255 where it should scale them."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image, dtype=np.float64)
    top = 1 if image.mode == "F" else 65535
    if not ((values >= 0) & (values <= top)).all():
        raise ValueError(f"its values do not lie between 0 and {top}")
    if image.mode != "F" and 0 < values.max() <= 255:
        raise ValueError(LOW_BYTES)
    return Image.fromarray((values * 255 / top).round().astype(np.uint8))


def to_pil(image: Tensor) -> Image.Image:
    """From floats (3, height, width) between 0 and 1."""
    return Image.fromarray(image.mul(255).round().to("cpu", torch.uint8).permute(1, 2, 0).numpy())


def to_frames(item: Tensor) -> list[Image.Image]:
    """Of a clip (frames, 3, height, width), or of an image, which has one."""
    return [to_pil(frame) for frame in item.reshape(-1, *item.shape[-3:])]


def to_floats(pixels: NDArray[np.uint8], size: int) -> Tensor:
    """From bytes (..., side, side, 3) to floats (..., 3, size, size)."""
    planes = pixels.reshape(-1, *pixels.shape[-3:]).transpose(0, 3, 1, 2)
    if pixels.shape[-2] != size:
        planes = F.interpolate(torch.from_numpy(planes), size, mode="bicubic", antialias=True).numpy()
    floats = planes.astype(np.float32, order="C")
    floats /= 255
    return torch.from_numpy(floats).view(*pixels.shape[:-3], 3, size, size)
