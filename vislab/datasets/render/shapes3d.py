"""Scenes with the six factors of Shapes3D, rendered by Mitsuba into a file of the same layout."""

import colorsys
import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vislab import __version__
from vislab.errors import require, require_seed
from vislab.extras import import_extra
from vislab.io.files import atomic, exclusive, require_empty
from vislab.progress import track
from vislab.splits.builtin.shapes3d import COLUMNS, FILE, GRID, SHAPES

SIZE, SAMPLES = 64, 36  # pixels a side, and rays a pixel
FLOOR, WALL, OBJECT = [1, 0, 0], [0, 1, 0], [0, 0, 1]
BRIGHTNESS = np.array([[0.7], [0.6], [0.95]])  # of those three, so that an object shows in a room of its hue
SKY = np.array([0.3, 0.58, 0.78])


def choose(count: int, seed: int) -> NDArray[np.int64]:
    """(count, 6): distinct scenes in the original's order, spread evenly over object hue, scale and shape.

    Each round visits all 320 objects, capsules last, and each object meets the rooms in an order of its own.
    """
    require(0 < count <= math.prod(GRID), f"Shapes3D has 1 to {math.prod(GRID):,} scenes, not {count:,}.")
    require_seed("shapes3d", seed)
    floors, walls, hues, scales, shapes, angles = GRID
    rng = np.random.RandomState(seed)
    objects = hues * scales * shapes
    orders = np.stack([rng.permutation(floors * walls * angles) for _ in range(objects)])
    visit, object_index = np.divmod(np.arange(count), objects)
    shape, hue, scale = np.unravel_index(object_index, (shapes, hues, scales))
    floor, wall, angle = np.unravel_index(orders[object_index, visit], (floors, walls, angles))
    codes = np.stack([floor, wall, hue, scale, shape, angle])
    return codes.T[np.ravel_multi_index(tuple(codes), GRID).argsort()]


def scene(mi: Any, scale: float, shape: float, orientation: float) -> dict[str, Any]:
    """A matte object in a roofless room, under white light. y points up.

    Floor, walls and object each reflect one colour channel, and no light bounces. So the three channels
    of one rendering are their shadings, from which `paint` makes the scene in any hues.
    """
    move = mi.ScalarTransform4f()

    def matte(color: list[int], kind: str, **geometry: Any) -> dict[str, Any]:
        reflectance = {"type": "rgb", "value": color}
        return {"type": kind, "bsdf": {"type": "diffuse", "reflectance": reflectance}, **geometry}

    def flat(height: float, radius: float) -> Any:
        return move.translate([0, height, 0]).rotate([1, 0, 0], -90).scale(radius)

    def ball(height: float, radius: float) -> dict[str, Any]:
        return matte(OBJECT, "sphere", center=[0, height * scale, 0], radius=radius * scale)

    def tube(low: float, high: float, radius: float) -> dict[str, Any]:
        ends = {"p0": [0, low * scale, 0], "p1": [0, high * scale, 0]}
        return matte(OBJECT, "cylinder", **ends, radius=radius * scale)

    parts = {
        "cube": [matte(OBJECT, "cube", to_world=move.scale(0.85 * scale).translate([0, 1, 0]))],
        "cylinder": [tube(0, 2.1, 0.7), matte(OBJECT, "disk", to_world=flat(2.1 * scale, 0.7 * scale))],
        "sphere": [ball(1, 1)],
        "capsule": [ball(0.7, 0.7), tube(0.7, 1.6, 0.7), ball(1.6, 0.7)],
    }[SHAPES[int(shape)]]
    parts.append(matte(FLOOR, "rectangle", to_world=flat(0, 9)))
    for turn in (-90, 0, 90):
        wall = move.rotate([0, 1, 0], turn).translate([0, 0, -5]).scale([5, 2.6, 1])
        parts.append(matte(WALL, "rectangle", to_world=wall))
    angle = math.radians(orientation)
    eye = [6.5 * math.sin(angle), 3, 6.5 * math.cos(angle)]
    return {
        "type": "scene",
        "integrator": {"type": "direct", "hide_emitters": True},
        "sensor": {
            "type": "perspective",
            "fov": 38,
            "to_world": move.look_at(eye, [0, 1.15, 0], [0, 1, 0]),
            "film": {
                "type": "hdrfilm",
                "width": SIZE,
                "height": SIZE,
                "pixel_format": "rgba",
                "rfilter": {"type": "box"},
            },
            "sampler": {"type": "multijitter", "sample_count": SAMPLES},
        },
        "sun": {"type": "directional", "direction": [0.45, -0.7, -0.55], "irradiance": 2.0},
        "sky": {"type": "constant", "radiance": 0.6},
        **{f"part{index}": part for index, part in enumerate(parts)},
    }


def paint(shading: NDArray[np.float32], hues: NDArray[np.float64]) -> NDArray[np.uint8]:
    colors = BRIGHTNESS * (0.02 + 0.98 * np.array([colorsys.hsv_to_rgb(hue, 1, 1) for hue in hues]) ** 2.2)
    linear = shading[..., :3] @ colors + (1 - shading[..., 3:]) * SKY
    return (255 * linear.clip(0, 1) ** (1 / 2.2)).round().astype(np.uint8)


def render(count: int, out: Path, seed: int = 0) -> Path:
    import h5py

    mi = import_extra("mitsuba", "render")
    mi.set_variant("scalar_rgb")

    @cache
    def shading(*geometry: float) -> NDArray[np.float32]:
        loaded = mi.load_dict(scene(mi, *geometry), parallel=False)
        return np.array(mi.render(loaded))

    codes = choose(count, seed)
    labels = np.stack([values[column] for values, column in zip(COLUMNS.values(), codes.T, strict=True)], 1)
    require_empty(out)
    with exclusive(out), atomic(out / FILE) as scratch, h5py.File(scratch, "w") as file:
        file.attrs.update(renderer=f"vislab {__version__}, Mitsuba {mi.__version__}", seed=seed)
        file["labels"] = labels
        image = (SIZE, SIZE, 3)
        images = file.create_dataset("images", (count, *image), "u1", chunks=(1, *image), compression="gzip")
        for row in track(range(count), "Rendering"):
            images[row] = paint(shading(*labels[row, 3:].tolist()), labels[row, :3])
    return out / FILE
