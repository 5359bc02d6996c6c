"""CLEVRER. A clip shows one collision, and its cell is that of the faster of the two objects."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.source import Table
from vislab.datasets.video.clips import Clip, Clips, Scene, field, numbers
from vislab.datasets.video.files import count_frames
from vislab.errors import VislabError, require
from vislab.io.files import PathLike, walk
from vislab.io.json_files import read_json
from vislab.splits import FactorSpace
from vislab.splits.builtin.videos import CLEVRER
from vislab.splits.space import plain

FILE = re.compile(r"(annotation)_(\d+)\.json|(video)_(\d+)\.mp4")
FIRST_VALIDATION = 10_000
MARGIN = 5  # frames around a clip in which an object counts as shown, as it may peek in before it is marked


class Clevrer(Clips):
    """The official videos and annotations.

    Args:
        root: A folder below which `video_00000.mp4` and `annotation_00000.json` and the others lie.
        image_size: Frames are resized to this side.
        frames: Frames of a clip.
        stride: From one frame of a clip to the next, in the video's frames.
        factors: Any of shape, color and material. By default all.
        skip_damaged: Leave out the scenes that cannot be used, and do not refuse them.
        space: The factors and values to keep.
    """

    default_split = "clevrer"
    known = tuple(CLEVRER.names)
    motion = known  # a single frame does not tell which of its objects is the one that strikes

    def __init__(
        self,
        root: PathLike,
        image_size: int = 64,
        frames: int = 8,
        stride: int = 4,
        factors: Sequence[str] | None = None,
        skip_damaged: bool = False,
        space: FactorSpace | None = None,
    ) -> None:
        super().__init__(root, image_size, frames, stride, factors or CLEVRER.names, space)
        paths: dict[str, dict[str, Path]] = {"annotation": {}, "video": {}}
        for folder, names in walk(self.root):
            for match in filter(None, map(FILE.fullmatch, names)):
                kind, number = filter(None, match.groups())
                path, name = folder / match[0], f"{int(number):05d}"
                twin = paths[kind].setdefault(name, path)
                require(twin == path, f"{twin} and {path} have the same number. Keep one.")
        self.annotations, self.videos = paths.values()
        require(self.annotations, f"{self.root} holds no annotation_00000.json or the like.")
        files = {
            name: [path, *([self.videos[name]] if name in self.videos else [])]
            for name, path in sorted(self.annotations.items())
        }
        self.labels_only = not self.videos.keys() & self.annotations.keys()
        self.index(files, skip_damaged)
        if unlabelled := len(self.videos.keys() - self.annotations.keys()):
            self.table.dropped["a video without annotations"] = unlabelled

    def footage(self, name: str) -> Path:
        if name not in self.videos:
            raise VislabError(f"The video video_{name}.mp4 is missing from {self.root}.")
        return self.videos[name]

    def parts(self, scenes: list[str], table: Table) -> NDArray[np.int64]:
        return np.array([0 if int(name) < FIRST_VALIDATION else 2 for name in scenes])

    def read(self, name: str) -> Scene:
        path = self.annotations[name]
        content = read_json(path)
        stated = field(content, "scene_index", path)
        require(stated == int(name), f"{path} describes the scene {stated}. Give it its own name back.")
        looks = {}
        for record in field(content, "object_property", path):
            object_id = field(record, "object_id", path)
            looks[object_id] = {factor: plain(field(record, factor, path)) for factor in self.names}
        frames = [
            {field(state, "object_id", path): state for state in field(frame, "objects", path)}
            for frame in field(content, "motion_trajectory", path)
        ]
        for index, frame in enumerate(frames):
            require(
                frame.keys() == looks.keys(), f"{path}: frame {index} lists other objects than the scene."
            )
        if not self.labels_only:
            length = count_frames(self.footage(name))
            require(
                length == len(frames), f"{self.footage(name)} has {length} frames, and {path} {len(frames)}."
            )
        visible = {
            key: np.array([field(frame[key], "inside_camera_view", path) for frame in frames], bool)
            for key in looks
        }
        window = self.window(len(frames), path)
        clips: list[Clip | str] = []
        for collision in field(content, "collision", path):
            impact = field(collision, "frame_id", path)
            before = frames[max(impact - 2, 0)]
            striker = max(
                field(collision, "object_ids", path),
                key=lambda key: np.square(numbers(before[key].get("velocity"), (3,), "velocity", path)).sum(),
            )
            span = window[-1] + 1
            starts = range(max(impact - span + 2, 0), min(impact, len(frames) - span + 1))
            usable = [start for start in starts if visible[striker][start : start + span].all()]
            start = min(usable, key=lambda start: abs(start + span // 2 - impact), default=None)
            if start is None:
                clips.append("the striking object is out of view around its collision")
            elif any(not isinstance(clip, str) and clip["frames"][0] == start for clip in clips):
                clips.append("another collision has the same frames")
            else:
                around = slice(max(start - MARGIN, 0), start + span + MARGIN)
                others = [looks[key] for key in looks if visible[key][around].any()]
                clip_frames = [start + offset for offset in window]
                clips.append(Clip(frames=clip_frames, values=looks[striker], exact={}, others=others))
        note = "The videos are missing. The counts come from the annotations, and nothing can train yet."
        return Scene(length=len(frames), clips=clips, note=note if self.labels_only else None)
