"""Collision clips, rendered by Mitsuba into folders of Kubric's layout."""

import json
import math
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vislab import progress
from vislab.datasets.render.collisions import SECONDS, Body, arrange, require_renderable, simulate
from vislab.errors import require, require_seed
from vislab.extras import import_extra
from vislab.io.files import exclusive, require_empty
from vislab.io.json_files import read_json, write_json
from vislab.processes import cores, follow_parent
from vislab.splits import FactorSpace

SETTINGS, RENDER_FORMAT = "render.json", 1
EYE, TARGET, FIELD_OF_VIEW = [0, -9, 7.5], [0, 0, 0.55], 23
RAYS = 16  # of a pixel
PALETTE = [0, 0, 0, 230, 60, 60, 60, 120, 230]


def scene(mi: Any, bodies: list[Body], frame: int, size: int) -> Any:
    move = mi.ScalarTransform4f()
    parts = {}
    for number, body in enumerate(bodies, 1):
        x, y, angle = body.path[frame, 0]
        place = move.translate([x, y, 0]).rotate([0, 0, 1], math.degrees(angle)).scale(body.size / 2)
        color = {"type": "rgb", "value": [channel**2.2 for channel in body.color]}
        metal = {"type": "roughconductor", "alpha": 0.3, "specular_reflectance": color}
        bsdf = metal if body.labels["material"] == "metal" else {"type": "diffuse", "reflectance": color}
        shapes = {
            "cube": [("cube", move.translate([0, 0, 1]))],
            "cylinder": [("cylinder", move.scale([1, 1, 2])), ("disk", move.translate([0, 0, 2]))],
            "sphere": [("sphere", move.translate([0, 0, 1]))],
        }[body.labels["shape"]]
        for kind, local in shapes:
            parts[f"{kind}_{number}"] = {"type": kind, "to_world": place @ local, "bsdf": bsdf}
    film = {"type": "hdrfilm", "width": size, "height": size, "rfilter": {"type": "box"}}
    described = {
        "type": "scene",
        "integrator": {"type": "path", "max_depth": 3, "block_size": 32},
        "sensor": {
            "type": "perspective",
            "fov": FIELD_OF_VIEW,
            "to_world": move.look_at(EYE, TARGET, [0, 0, 1]),
            "film": film,
            "sampler": {"type": "ldsampler", "sample_count": RAYS},
        },
        "sun": {"type": "directional", "direction": [0.25, 0.5, -0.83], "irradiance": 1.4},
        "sky": {"type": "constant", "radiance": 0.9},
        "floor_0": {"type": "rectangle", "to_world": move.scale(40), "bsdf": {"type": "diffuse"}},
    }
    return mi.load_dict(described | parts, parallel=False, optimize=False)


def photograph(mi: Any, loaded: Any) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The frame in RGBA, and the number of the body in each pixel, which is 0 for the floor."""
    linear = np.array(mi.render(loaded))
    rgba = np.dstack([linear.clip(0, 1) ** (1 / 2.2), np.ones(linear.shape[:2])])
    integrator = mi.load_dict({"type": "aov", "aovs": "index:shape_index", "block_size": 32})
    sampler = mi.load_dict({"type": "stratified", "sample_count": 1, "jitter": False})
    camera = loaded.sensors()[0]
    centres = mi.load_dict(
        {
            "type": "perspective",
            "fov": FIELD_OF_VIEW,
            "to_world": camera.world_transform(),
            "film": camera.film(),
            "sampler": sampler,
        }
    )
    index = np.array(mi.render(loaded, sensor=centres, integrator=integrator))[..., -1].round().astype(int)
    numbers = np.array([0, *(int(shape.id().rpartition("_")[2]) for shape in loaded.shapes())], np.uint8)
    return (255 * rgba).round().astype(np.uint8), numbers[index]


def project(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Points (n, 3) to the image's (x, y), from 0 to 1 with the origin at its top left."""
    forward = np.subtract(TARGET, EYE) / math.dist(TARGET, EYE)
    local = (points - EYE) @ np.stack([[1, 0, 0], np.cross(forward, [1, 0, 0]), forward]).T
    return 0.5 + local[:, :2] / local[:, 2:] / (2 * math.tan(math.radians(FIELD_OF_VIEW / 2)))


def instance(body: Body, visibility: NDArray[np.int64]) -> dict[str, Any]:
    (x, y, angle), (dx, dy, _) = body.path.transpose(1, 2, 0)
    positions = np.stack([x, y, 0 * x + body.size / 2], axis=1)
    tracks = {
        "positions": positions,
        "quaternions": np.stack([np.cos(angle / 2), 0 * x, 0 * x, np.sin(angle / 2)], axis=1),
        "velocities": np.stack([dx, dy, 0 * x], axis=1),
        "image_positions": project(positions),
        "visibility": visibility,
    }
    return {
        "shape": body.labels["shape"],
        "size": round(body.size, 5),
        "size_label": body.labels["size"],
        "material": body.labels["material"],
        "color": np.round(body.color, 5).tolist(),
        "color_label": body.labels["color"],
        **{name: values.round(5).tolist() for name, values in tracks.items()},
    }


@dataclass
class Renderer:
    out: Path
    space: FactorSpace
    seed: int
    frames: int
    size: int

    @property
    def flags(self) -> dict[str, Any]:
        shape = {"frames": self.frames, "image_size": self.size}
        return {"renderer": "vislab", "seed": self.seed, **shape, "factors": self.space.factors}

    def folder(self, number: int) -> Path:
        return self.out / f"scene_{number:06d}"

    def __call__(self, number: int) -> None:
        """A scene depends on the seed and its number alone. Its folder gets its name once it is whole."""
        mi = import_extra("mitsuba", "render")
        mi.set_variant("scalar_rgb")
        import_extra("drjit", "render").set_thread_count(1)
        bodies = arrange(self.space, number, np.random.RandomState([self.seed, number]))
        collisions = simulate(bodies, self.frames)
        shots = [photograph(mi, scene(mi, bodies, frame, self.size)) for frame in range(self.frames)]
        areas = [np.bincount(numbers.ravel(), minlength=len(bodies) + 1)[1:] for _, numbers in shots]
        visibility = np.array(areas).T  # (bodies, frames), in pixels
        order = np.argsort(-visibility.sum(1), kind="stable")  # Kubric lists the most visible first
        rank = order.argsort()

        scratch = self.out / f".{self.folder(number).name}"
        scratch.mkdir(exist_ok=True)
        for frame, (rgba, numbers) in enumerate(shots):
            Image.fromarray(rgba).save(scratch / f"rgba_{frame:05d}.png")
            segmentation = Image.fromarray(np.append(0, rank + 1).astype(np.uint8)[numbers])
            segmentation.putpalette(PALETTE)
            segmentation.save(scratch / f"segmentation_{frame:05d}.png")
        events = [event | {"instances": rank[event["instances"]].tolist()} for event in collisions]
        (scratch / "events.json").write_text(json.dumps({"collisions": events}))
        metadata = {
            "flags": self.flags,
            "metadata": {
                "resolution": [self.size, self.size],
                "frame_rate": self.frames / SECONDS,
                "num_frames": self.frames,
                "num_instances": len(bodies),
            },
            "camera": {"field_of_view": math.radians(FIELD_OF_VIEW), "positions": [EYE] * self.frames},
            "instances": [instance(bodies[index], visibility[index]) for index in order],
        }
        (scratch / "metadata.json").write_text(json.dumps(metadata))
        shutil.rmtree(self.folder(number), ignore_errors=True)
        scratch.rename(self.folder(number))

    def render(self, count: int, workers: int | None = None) -> None:
        """Render those of the first `count` scenes that are not there yet."""
        require_renderable(self.space)
        require_seed("kubric", self.seed)
        require(2 <= self.frames <= 240, f"A clip has 2 to 240 frames, not {self.frames}.")
        require(8 <= self.size <= 1024, f"The image size must be 8 to 1024, but is {self.size}.")
        for library in ("mitsuba", "mujoco"):
            import_extra(library, "render")
        if not (self.out / SETTINGS).exists():
            require_empty(self.out)
        with exclusive(self.out):
            if (self.out / SETTINGS).exists():
                earlier = read_json(self.out / SETTINGS, RENDER_FORMAT)
                changed = [
                    key
                    for key, value in self.flags.items()
                    if json.dumps(earlier.get(key)) != json.dumps(value)
                ]
                require(
                    not changed,
                    f"{self.out} was rendered with other {', '.join(changed)}. Name a new folder.",
                )
            write_json(self.out / SETTINGS, {"format_version": RENDER_FORMAT, **self.flags})
            missing = [
                number for number in range(count) if not (self.folder(number) / "metadata.json").exists()
            ]
            spawn = multiprocessing.get_context("spawn")
            pool = ProcessPoolExecutor(workers or cores(), spawn, initializer=follow_parent)
            try:
                for _ in zip(progress.track(missing, "Rendering"), pool.map(self, missing), strict=True):
                    pass
            finally:
                pool.shutdown(cancel_futures=True)
