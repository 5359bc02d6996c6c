"""Clips as files: MP4 through PyAV, and GIF and animated PNG through Pillow."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from vislab.datasets.images import open_image, read_image, square
from vislab.errors import VislabError, require
from vislab.extras import import_extra
from vislab.io.files import reading

Footage = Path | list[Path]
"""A video file, or an image file for each frame."""
RATE = 10  # frames a second, in the files that vislab writes


def is_movie(path: Path) -> bool:
    return path.suffix.lower() in (".mp4", ".mov", ".m4v")


@contextmanager
def _movie(path: Path) -> Iterator[tuple[Any, Any]]:
    av = import_extra("av", "video")
    with (
        reading(path, "video", (av.FFmpegError, OSError)),
        path.open("rb") as file,
        av.open(file, format="mp4", metadata_errors="ignore") as container,
    ):
        require(container.streams.video, f"{path} holds no video.")
        yield container, container.streams.video[0]


def count_frames(footage: Footage) -> int:
    """How many frames there are. It refuses what is missing or cut short, without decoding a pixel."""
    if isinstance(footage, list):
        for path in footage:
            require(path.is_file(), f"The frame {path} is missing.")
            with open_image(path) as image:
                image.verify()
        return len(footage)
    require(footage.is_file(), f"The video {footage} is missing.")
    if not is_movie(footage):
        with open_image(footage) as image:
            return getattr(image, "n_frames", 1)
    with _movie(footage) as (container, stream):
        packets = [packet.is_discard for packet in container.demux(stream) if _whole(packet)]
        require(
            packets and len(packets) >= stream.frames,
            f"{footage} is truncated: it holds {len(packets)} of its {stream.frames} frames.",
        )
        return packets.count(False)


def frame_size(path: Path | BinaryIO) -> tuple[int, int]:
    """The width and height of an image or a clip, without decoding a pixel."""
    if isinstance(path, Path) and is_movie(path):
        with _movie(path) as (_, stream):
            return stream.width, stream.height
    with open_image(path) as image:
        return image.size


def _whole(packet: Any) -> bool:
    return packet.size > 0 and not packet.is_corrupt


def read_frames(footage: Footage, wanted: Sequence[int], size: int) -> dict[int, NDArray[np.uint8]]:
    """The frames with these numbers. Each is resized whole, so that no object is cropped away."""
    if isinstance(footage, list):
        return {index: read_image(footage[index], size, resize="stretch") for index in wanted}
    numbers = set(wanted)
    decoded = {}
    with _movie(footage) as (container, stream):
        for index, frame in enumerate(container.decode(stream)):
            if index in numbers:
                decoded[index] = square(frame.to_image(), size, "stretch")
            if len(decoded) == len(numbers):
                return decoded
    raise VislabError(f"{footage} is damaged: its frame {min(numbers - set(decoded))} cannot be decoded.")


def read_clip(path: Path, size: int, frames: int | None = None) -> NDArray[np.uint8]:
    """A whole file, as (frames, size, size, 3). With `frames`, one of another length is refused."""
    if is_movie(path):
        clip = list(read_frames(path, range(count_frames(path)), size).values())
    else:
        clip = []
        durations: list[Any] = []
        with open_image(path) as image:
            for frame in ImageSequence.Iterator(image):
                clip.append(square(frame, size, "stretch"))
                durations.append(frame.info.get("duration"))
        if frames and len(clip) < frames and image.format == "GIF" and all(durations):
            unit = math.gcd(*durations, 1000 // RATE)  # a GIF keeps equal frames as one that lasts longer
            if sum(durations) == frames * unit:
                clip = list(np.repeat(clip, np.array(durations) // unit, axis=0))
    require(frames in (None, len(clip)), f"{path} has {len(clip)} frames, and a clip here has {frames}.")
    return np.stack(clip)


def write_clip(file: Path | BinaryIO, frames: Sequence[Image.Image], kind: str) -> None:
    """`kind` is gif, mp4 or png. Only a PNG loses nothing."""
    first, *rest = frames
    if kind != "mp4":
        # Alternate the blend mode, or Pillow would merge equal frames.
        unmerged = {"blend": [index % 2 for index in range(len(frames))]}
        options: dict[str, Any] = {
            "save_all": True,
            "append_images": rest,
            "duration": 1000 // RATE,
            "loop": 0,
        }
        return first.save(file, kind, **(options | unmerged if rest else {}))
    av = import_extra("av", "video")
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", RATE, options={"crf": "10"})
        stream.width, stream.height = (side + side % 2 for side in first.size)  # players need even sides
        for frame in [*map(av.VideoFrame.from_image, frames), None]:
            container.mux(stream.encode(frame))
