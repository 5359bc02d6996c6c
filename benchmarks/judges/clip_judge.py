"""What the judge of rendered clips makes of test clips, and of each corruption in one of their frames.

Clips with a faulty partner are rendered anew, so their faults are not the ones that the judge trained on.

Usage: python benchmarks/judges/clip_judge.py CLIPS
"""

import sys
from dataclasses import replace

import mitsuba
import numpy as np
import torch

from vislab.datasets.registry import open_data
from vislab.datasets.render.collisions import RGB, arrange, simulate
from vislab.datasets.render.kubric import photograph, scene
from vislab.metrics.judges.clips import MOTION_CORRUPTIONS
from vislab.metrics.judges.corruptions import CORRUPTIONS, partners
from vislab.metrics.judges.store import cached_judges, load_jury

MISLEADING = {
    "of another cell": lambda _, other: other,
    "with red and blue swapped": lambda own, _: own.flip(1),
}
RENDERED = 128
FRAMES = 4  # as in the study `kubric`


def faulty_partners(source) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    """New clips by their fault, and their labels."""
    mitsuba.set_variant("scalar_rgb")
    space = source.table.space

    def film(bodies) -> torch.Tensor:
        scenes = (scene(mitsuba, bodies, frame, source.image_size) for frame in range(source.frames))
        frames = np.stack([photograph(mitsuba, loaded)[0] for loaded in scenes])
        return torch.from_numpy(frames[..., :3]).movedim(-1, 1) / 255

    versions, labels = [], []
    for number in range(RENDERED):
        striker, partner = arrange(space, number, np.random.RandomState([1, number]))
        simulate([striker, partner], source.frames)
        other_color = "green" if partner.labels["color"] == "yellow" else "yellow"
        recoloured = replace(partner, color=[channel / 255 for channel in RGB[other_color]])
        recoloured.path = partner.path
        versions.append(torch.stack([film([striker, partner]), film([striker, recoloured]), film([striker])]))
        labels.append(space.codes({name: striker.labels[name] for name in space.names}))
    sound, other, alone = torch.stack(versions, dim=1)
    one = (torch.arange(RENDERED), torch.randint(source.frames, (RENDERED,)))
    return {
        "rendered anew": sound,
        "without a partner": alone,
        "one frame without a partner": sound.index_put(one, alone[one]),
        "one frame with a partner of the other colour": sound.index_put(one, other[one]),
    }, torch.tensor(labels)


def show(judge, versions: dict[str, torch.Tensor], labels: torch.Tensor) -> None:
    for name, clips in versions.items():
        classes, well_formed, *_ = judge.read(clips)
        right = (classes == labels).all(1)
        passed = right & well_formed
        print(f"{name}: {right.float().mean():.1%} right, {passed.float().mean():.1%} well formed")


torch.manual_seed(0)
source = open_data("kubric", sys.argv[1], options={"frames": FRAMES}).source
judge, rows = load_jury(cached_judges(source)).main, source.table.some_per_cell("test", 16)
clips = source.images(rows)
shown = {"real": clips} | {
    name: torch.cat([*map(spoil, clips.split(1))]) for name, spoil in MOTION_CORRUPTIONS.items()
}
one = (torch.arange(len(rows)), torch.randint(source.frames, (len(rows),)))
for name, corrupt in (CORRUPTIONS | MISLEADING).items():
    others = clips[partners(torch.from_numpy(source.table.cells[rows]))]
    shown[f"one frame {name}"] = clips.index_put(one, corrupt(clips[one], others[one]))
show(judge, shown, torch.from_numpy(source.table.labels[rows]))
show(judge, *faulty_partners(source))
