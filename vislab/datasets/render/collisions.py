"""One object slides into another: random scenes under given factors, and their physics by MuJoCo."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vislab.errors import require_known
from vislab.extras import import_extra
from vislab.splits import FactorSpace
from vislab.splits.builtin.videos import KUBRIC_VALUES

RGB = {  # CLEVR's
    "blue": (42, 75, 215),
    "brown": (129, 74, 25),
    "cyan": (41, 208, 208),
    "gray": (87, 87, 87),
    "green": (29, 105, 20),
    "purple": (129, 38, 192),
    "red": (173, 35, 35),
    "yellow": (255, 238, 51),
}
SIZES = {"large": 1.5, "small": 1.0}  # an object's height and width
COLOR_JITTER, SIZE_JITTER = 0.08, 0.08
SECONDS, STEPS = 2 / 3, 480  # of a clip


@dataclass
class Body:
    """An object on the floor. z points up, and x to the camera's right."""

    labels: dict[str, str]
    color: list[float]
    size: float
    start: list[float]
    """x, y and the angle about z."""
    push: list[float]
    """The initial velocity of those three."""
    path: NDArray[np.float64] = field(init=False)
    """(frames, 2, 3): the pose and the velocity in each frame."""


def require_renderable(space: FactorSpace) -> None:
    for name, values in space.factors.items():
        require_known("factor of kubric", [name], KUBRIC_VALUES)
        require_known(name, values, KUBRIC_VALUES[name])


def arrange(space: FactorSpace, number: int, random: np.random.RandomState) -> list[Body]:
    """A striker of the cell with that number, and a small partner at rest in its way.

    The partner's shape and colour lie outside the space where they can, so it shows no held-out pair.
    """

    def body(given: dict[str, str], options: dict[str, list[str]], start: list[float]) -> Body:
        labels = {name: str(random.choice(values)) for name, values in options.items()} | given
        color = np.array(RGB[labels["color"]]) / 255 + random.uniform(-COLOR_JITTER, COLOR_JITTER, 3)
        size = SIZES[labels["size"]] + random.uniform(-SIZE_JITTER, SIZE_JITTER)
        return Body(labels, color.clip(0, 1).tolist(), size, [*start, random.uniform(-0.3, 0.3)], [0, 0, 0])

    cell = space.cell(map(int, np.unravel_index(number % len(space), space.shape)))
    lane, aside = random.uniform(-0.25, 0.25), random.uniform(-0.3, 0.3)
    striker = body(cell, KUBRIC_VALUES, [random.uniform(-1.5, -1.3), lane])
    spare = {
        name: [value for value in values if value not in space.factors.get(name, ())] or values
        for name, values in KUBRIC_VALUES.items()
    }
    spare["color"] = [color for color in spare["color"] if color in ("green", "yellow")] or spare["color"]
    partner = body({"size": "small"}, spare, [random.uniform(0.6, 0.8), lane + aside])
    striker.push[0] = random.uniform(4, 5)
    if striker.labels["direction"] == "left":
        striker.start[0] *= -1
        striker.push[0] *= -1
        partner.start[0] *= -1
    return [striker, partner]


def _xml(body: Body) -> str:
    half = body.size / 2
    geometry = {
        "cube": f'type="box" size="{half} {half} {half}"',
        "cylinder": f'type="cylinder" size="{half} {half}"',
        "sphere": f'type="sphere" size="{half}"',
    }[body.labels["shape"]]
    mass = body.size**2 * (1.3 if body.labels["material"] == "metal" else 1)
    joints = '<joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/><joint axis="0 0 1"/>'
    return f'<body pos="0 0 {half}">{joints}<geom {geometry} mass="{mass}"/></body>'


def simulate(bodies: list[Body], frames: int) -> list[dict[str, Any]]:
    """Fill in each body's path, and return the collisions as Kubric lists them."""
    mujoco = import_extra("mujoco", "render")
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><option timestep="{SECONDS / STEPS}"/>'
        '<default><joint damping="1"/><geom condim="1" solref="-8000 -25"/></default>'
        f"<worldbody>{''.join(map(_xml, bodies))}</worldbody></mujoco>"
    )
    data = mujoco.MjData(model)
    data.qpos[:] = np.ravel([body.start for body in bodies])
    data.qvel[:] = np.ravel([body.push for body in bodies])
    states, collisions = [], []
    touching = False
    for step in range(STEPS):
        states.append(np.stack([data.qpos, data.qvel]))
        mujoco.mj_step(model, data)
        if data.ncon and not touching:
            contact = data.contact[0]
            collisions.append(
                {
                    "instances": contact.geom.tolist(),
                    "frame": step * frames / STEPS,
                    "position": contact.pos.tolist(),
                    "contact_normal": contact.frame[:3].tolist(),
                }
            )
        touching = data.ncon > 0
    frame_states = np.array(states)[np.arange(frames) * STEPS // frames]
    for body, path in zip(bodies, np.split(frame_states, len(bodies), axis=2), strict=True):
        body.path = path
    return collisions
