"""How often the scene judge passes real scenes, scenes with a planted error, and images that show no scene.

python benchmarks/judges/scene_judge.py > docs/results/scenes/judge.csv

The judge's bounds were set on the scenes of seed 0. These are of another seed.
"""

import argparse
import csv
import sys
from itertools import product

import numpy as np
import torch

from vislab.datasets.builtin.scenes import TASKS, scatter
from vislab.metrics.judges.corruptions import CORRUPTIONS, partners
from vislab.metrics.judges.garbage import GARBAGE
from vislab.metrics.judges.shapes.scene import SceneJudge

CIRCLE, SQUARE, TRIANGLE = range(3)
SETTINGS = {
    "6x6": {},
    "6x6 lattice": {"lattice": True},
    "10x10 distractors": {"values": 10, "distractors": 2},
}


def planted(source):
    """Yield the name of a change, the kind of error that it is, the changed images, and their rows."""
    rows = np.arange(len(source.table.ids))
    kinds, colors, places = source.kinds, source.colors, source.places(rows)
    values = source.table.space.shape[0]

    def changed(tensor, slots, new):
        tensor = tensor.clone()
        tensor[:, slots] = new
        return tensor

    yield "a circle removed", "missing", source.render(changed(kinds, 0, -1), colors, places), rows
    for name, shape in (("square", SQUARE), ("triangle", TRIANGLE)):
        yield (
            f"a circle made a {name}",
            "missing",
            source.render(changed(kinds, 0, shape), colors, places),
            rows,
        )

    grid = torch.cartesian_prod(source.axis, source.axis)
    occupied = places.where(kinds[..., None] >= 0, places[:, :1])
    more_places = scatter(grid, source.gap, torch.rand(len(rows), kinds.shape[1] + 1), occupied)
    more_kinds, more_colors = (torch.cat([part, part[:, :1]], dim=1) for part in (kinds, colors))
    yield "a circle added", "extra", source.render(more_kinds, more_colors, more_places), rows

    other = (colors[:, 0] + torch.randint(1, values, (len(rows),))) % values
    is_new = rows if source.task == "counting" else rows[other != colors[:, 1]]
    recolored = source.render(kinds, changed(colors, 0, other), places)
    yield "a circle in a third colour", "recolored", recolored[is_new], is_new

    if source.task != "counting":
        differ = rows[colors[:, 0] != colors[:, 1]]
        swapped = source.render(kinds, changed(colors, [0, 1], colors[:, [1, 0]]), places)
        yield "colours swapped", "swapped", swapped[differ], differ
        leaked = source.render(kinds, changed(colors, 1, colors[:, 0]), places)
        yield "the circle's colour on both", "leaked", leaked[differ], differ
    if source.task == "relations":
        labels = source.table.labels
        other_relation = (labels[:, 1] + torch.randint(1, values, (len(rows),)).numpy()) % values
        yield "another relation", "misplaced", source.images(rows - labels[:, 1] + other_relation), rows


def spoilt(source, images):
    """Yield images that show no scene, or a damaged one."""
    others = images[partners(torch.from_numpy(source.table.cells))]
    yield "uniform noise", torch.rand_like(images)
    yield "smeared", torch.stack([images.roll(shift, 3) for shift in range(-3, 4)]).mean(0)
    for name in ("noise", "blank", "blurred", "blended"):
        yield "noise added" if name == "noise" else name, CORRUPTIONS[name](images, others)
    size = images.shape[-1]
    for kind in GARBAGE:
        if kind.__name__ != "mosaic":  # which deals out whole objects, and so can be a real scene
            yield kind.__name__, torch.cat([kind(part)[..., :size, :size] for part in images.split(12)])


def rates(source, images, rows, kind=None):
    judge = SceneJudge.for_source(source)
    asked = torch.from_numpy(source.table.labels[rows])
    reading = judge.read(images.clamp(0, 1))
    passed = (reading.classes == asked).all(1)
    named = judge.errors(reading, asked)[:, judge.error_kinds.index(kind)] if kind else None
    shares = (passed, passed & reading.well_formed, named)
    return [len(rows), *("" if share is None else f"{share.float().mean():.4f}" for share in shares)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scenes", type=int, default=400, help="of each task and setting")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["task", "setting", "images", "kind", "n", "passed", "well_formed", "named"])
    for task, (setting, options) in product(TASKS, SETTINGS.items()):
        per_cell = max(args.scenes // options.get("values", 6) ** 2, 1)
        source = TASKS[task](per_cell=per_cell, seed=args.seed, **options)
        rows = np.arange(len(source.table.ids))
        real = source.images(rows)
        writer.writerow([task, setting, "real", "", *rates(source, real, rows)])
        for name, kind, images, changed_rows in planted(source):
            writer.writerow([task, setting, name, kind, *rates(source, images, changed_rows, kind)])
        for name, images in spoilt(source, real):
            writer.writerow([task, setting, name, "", *rates(source, images, rows)])


if __name__ == "__main__":
    main()
