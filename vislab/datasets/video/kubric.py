"""Kubric's output folders. A scene's cell is that of the object that moves fastest at its start."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.partners import Partner
from vislab.datasets.video.clips import Clip, Clips, Scene, field, numbers
from vislab.datasets.video.files import count_frames, frame_size
from vislab.errors import require
from vislab.io.files import PathLike, walk
from vislab.io.json_files import read_json
from vislab.splits import FactorSpace
from vislab.splits.builtin.videos import KUBRIC, KUBRIC_VALUES
from vislab.splits.space import plain

SCENE_FILE = re.compile(r"metadata\.json|rgba_.*")
FIELDS = {"shape": "shape", "color": "color_label", "size": "size_label", "material": "material"}
STILL = 0.002  # of the image's side, from one frame of a clip to the next
FRACTION = 2  # a point in view that lies farther out than this is given in pixels
COVER = 0.75  # half the side of a square that covers an object, over the root of its area
RENDERED = "The clips were rendered by vislab with MuJoCo and Mitsuba, not by Kubric."


class Kubric(Clips):
    """A clip from each scene.

    Args:
        root: A folder below which the scenes' folders lie.
        image_size: Frames are resized to this side.
        frames: Frames of a clip.
        stride: From one frame of a clip to the next, in the scene's frames. By default it spans the scene.
        factors: Any of shape, color, size, material and direction. By default all but material.
        skip_damaged: Leave out the scenes that cannot be used, and do not refuse them.
        space: The factors and values to keep.
    """

    default_split = "kubric"
    known = tuple(KUBRIC_VALUES)
    motion = ("direction",)

    def __init__(
        self,
        root: PathLike,
        image_size: int = 32,
        frames: int = 8,
        stride: int | None = None,
        factors: Sequence[str] | None = None,
        skip_damaged: bool = False,
        space: FactorSpace | None = None,
    ) -> None:
        super().__init__(root, image_size, frames, stride, factors or KUBRIC.names, space)
        files = {}
        for folder, names in walk(self.root):
            if scene_files := [folder / name for name in names if SCENE_FILE.fullmatch(name)]:
                files[folder.relative_to(self.root).as_posix()] = scene_files
        require(files, f"{self.root} holds no scene: a folder with rgba_00000.png and metadata.json.")
        self.index(files, skip_damaged)

    def footage(self, name: str, length: int | None = None) -> list[Path]:
        length = length or sum(1 for _ in (self.root / name).glob("rgba_*.png"))
        return [self.root / name / f"rgba_{frame:05d}.png" for frame in range(length)]

    def read(self, name: str) -> Scene:
        path = self.root / name / "metadata.json"
        require(path.exists(), f"{path.parent} has no metadata.json, so its job did not finish.")
        content = read_json(path)
        length = field(field(content, "metadata", path), "num_frames", path)
        require(type(length) is int and 0 < length < 100_000, f"{path}: num_frames is {length!r}.")
        count_frames(self.footage(name, length))
        window = self.window(length, path.parent)
        objects = [
            Tracked(instance, length, window, self.names, f"{path}, instance {index},")
            for index, instance in enumerate(field(content, "instances", path))
        ]
        size = frame_size(self.footage(name, 1)[0])
        for tracked in objects:
            tracked.areas /= np.prod(size)
        if _in_pixels(content, objects):
            resolution = content["metadata"].get("resolution") or size
            sides = numbers(np.broadcast_to(resolution, 2), (2,), "resolution", path)
            require((sides > 0).all(), f"{path}: resolution is {resolution!r}.")
            for tracked in objects:
                tracked.positions /= sides
        note = RENDERED if (content.get("flags") or {}).get("renderer") == "vislab" else None
        return Scene(length=length, clips=[self.clip(objects, window)], note=note)

    def clip(self, objects: list["Tracked"], window: list[int]) -> Clip | str:
        shown = [tracked for tracked in objects if tracked.visible[0]]
        lead = max(shown, key=lambda tracked: np.hypot(*tracked.steps[0]), default=None)
        if lead is None or np.hypot(*lead.steps[0]) < STILL:
            return "no visible object moves"
        if not lead.visible.all():
            return "the moving object is hidden in some frame"
        if "direction" in self.names and lead.directions[0] is None:
            return "the moving object sets off neither left nor right"
        others = [
            tracked.values | ({"direction": direction} if direction else {})
            for tracked in objects
            if tracked.visible.any()
            for direction in dict.fromkeys(tracked.directions)
        ]
        values = lead.values | {"direction": str(lead.directions[0])}
        second_objects = [tracked for tracked in objects if tracked is not lead and tracked.visible.any()]
        partner = second_objects[0].as_partner() if len(second_objects) == 1 else None
        return Clip(frames=window, values=values, exact=lead.exact, others=others, partner=partner)


class Tracked:
    """One instance, in the frames of a clip."""

    def __init__(
        self, instance: Any, length: int, window: list[int], factors: Sequence[str], where: str
    ) -> None:
        def read(name: str, *shape: int) -> NDArray[np.float64]:
            return numbers(field(instance, name, where), shape, name, where)

        self.values = {
            name: plain(field(instance, FIELDS[name], where)) for name in factors if name in FIELDS
        }
        self.kind = " ".join(str(instance.get(FIELDS[name], "")) for name in ("color", "shape"))
        self.areas = read("visibility", length)[window]
        self.visible = self.areas > 0
        self.positions = read("image_positions", length, 2)[window]
        self.exact: dict[str, dict[str, float]] = {}
        if "color" in factors and "color" in instance:
            self.exact["color"] = dict(zip("rgb", read("color", 3).tolist(), strict=True))
        if "size" in factors and "size" in instance:
            self.exact["size"] = {"size": float(read("size"))}

    def as_partner(self) -> Partner | None:
        """None, if it is out of view in some frame."""
        if not self.visible.all():
            return None
        reach = COVER * float(self.areas.max()) ** 0.5
        return Partner(kind=self.kind, centres=self.positions.tolist(), reach=reach)

    @property
    def steps(self) -> NDArray[np.float64]:
        return np.diff(self.positions, axis=0)

    @property
    def directions(self) -> list[str | None]:
        return [None if abs(x) < STILL else "right" if x > 0 else "left" for x in self.steps[:, 0]]


def _in_pixels(content: dict[str, Any], objects: list[Tracked]) -> bool:
    """Early Kubric gives `image_positions` in pixels, and later Kubric in fractions of the image's sides.

    The camera's principal point is in the same unit. Without it, the objects that are in view tell.
    """
    if intrinsics := (content.get("camera") or {}).get("K"):
        return abs(intrinsics[0][2]) > FRACTION
    in_view = [np.abs(position).max() for item in objects for position in item.positions[item.visible]]
    return bool(in_view) and bool(np.median(in_view) > FRACTION)
