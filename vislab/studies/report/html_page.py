"""Filling a report's template, and embedding its pictures so that the page stays under 10 MB."""

import base64
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image, ImageSequence

from vislab.datasets.images import open_image
from vislab.datasets.video.files import RATE, write_clip

MOST_BYTES = 10_000_000
WEBP_SIDE = 16383  # the most that the format allows
# From best to smallest: WebP's quality, the scale of the sides, and the step between kept frames.
COMPRESSIONS = (
    (85, 1, 1),
    (60, 1, 1),
    (60, 0.7, 1),
    (50, 0.5, 1),
    (50, 0.35, 2),
    (40, 0.25, 4),
    (30, 0.1, 64),
)
Picture = Any
"""A PNG file, or pixels as (frames, height, width, 3). Several frames play."""


def render(template: str, content: Mapping[str, Any]) -> str:
    """The page. A template embeds a picture with the filter `data_url`."""
    pictures: list[Picture] = []
    text = _fill(template, content, pictures.append, compressed=True)
    room = MOST_BYTES - len(text.encode())
    urls = _within(room, map(_lossless, pictures))
    compressed = urls is None
    remaining = iter(_compressed_urls(pictures, room) if urls is None else urls)
    return _fill(template, content, lambda _: next(remaining), compressed)


def _fill(
    template: str, content: Mapping[str, Any], data_url: Callable[[Picture], object], compressed: bool
) -> str:
    templates = Environment(
        loader=PackageLoader("vislab.studies.report"), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["data_url"] = data_url
    return templates.get_template(template).render(content, compressed=compressed)


def _within(room: int, urls: Iterable[str]) -> list[str] | None:
    """All of them, or None as soon as they take more bytes than that."""
    kept = []
    for url in urls:
        room -= len(url)
        if room <= 0:
            return None
        kept.append(url)
    return kept


def _compressed_urls(pictures: Sequence[Picture], room: int) -> list[str]:
    """All at the best compression that fits. Small files, such as charts, stay as they are."""
    small = room / 3 / max(sum(isinstance(picture, Path) for picture in pictures), 1)

    def url(picture: Picture, compression: tuple[int, float, int]) -> str:
        is_small = isinstance(picture, Path) and picture.stat().st_size < small
        return _lossless(picture) if is_small else _lossy(picture, *compression)

    for compression in COMPRESSIONS[:-1]:
        if urls := _within(room, (url(picture, compression) for picture in pictures)):
            return urls
    return [_lossy(picture, *COMPRESSIONS[-1]) for picture in pictures]


def _frames(picture: Picture) -> list[Image.Image]:
    if not isinstance(picture, Path):
        return list(map(Image.fromarray, picture))
    with open_image(picture) as image:
        return [frame.convert("RGB") for frame in ImageSequence.Iterator(image)]


def _lossless(picture: Picture) -> str:
    if isinstance(picture, Path):
        return _data_url("png", picture.read_bytes())
    buffer = io.BytesIO()
    write_clip(buffer, _frames(picture), "png")
    return _data_url("png", buffer.getvalue())


def _lossy(picture: Picture, quality: int, scale: float, step: int) -> str:
    frames = _frames(picture)[::step]
    scale = min(scale, WEBP_SIDE / max(frames[0].size))
    width, height = (max(int(side * scale), 1) for side in frames[0].size)
    first, *rest = (frame.resize((width, height)) for frame in frames)
    buffer = io.BytesIO()
    animation = {"save_all": True, "append_images": rest, "duration": step * 1000 // RATE, "loop": 0}
    first.save(buffer, "webp", quality=quality, method=0, **animation)
    return _data_url("webp", buffer.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
