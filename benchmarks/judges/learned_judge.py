"""What the learned judge makes of a folder's test images, of changed ones, and of images with no object.

Usage: python benchmarks/judges/learned_judge.py ROOT [ROOT ...]

Each figure is the share of images that are read as their cell, and in brackets as well formed too.
"""

import io
import sys
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from vislab.datasets.labelled.folder import Folder
from vislab.metrics.judges.changes import CHANGES, border_color
from vislab.metrics.judges.learned import LearnedJudge
from vislab.metrics.judges.store import cached_judges, load_jury
from vislab.runtime import seeded


def smaller(images: Tensor) -> Tensor:
    """By 30%, about the centre."""
    margin = round(0.15 * images.shape[-1])
    small = F.interpolate(images, images.shape[-1] - 2 * margin, mode="bilinear", antialias=True)
    return F.pad(small, [margin] * 4, mode="replicate")


def on_grey(images: Tensor) -> Tensor:
    is_background = (images - border_color(images)[..., None, None]).abs().amax(1, keepdim=True) < 0.1
    return images.where(~is_background, 0.5)


def as_jpeg(images: Tensor) -> Tensor:
    decoded = []
    for pixels in (images * 255).round().byte().movedim(1, -1).numpy():
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG")
        decoded.append(np.asarray(Image.open(file)))
    return torch.from_numpy(np.stack(decoded)).movedim(-1, 1) / 255


VARIANTS: dict[str, Callable[[Tensor], Tensor]] = {
    "real": torch.clone,
    "30% smaller": smaller,
    "on grey": on_grey,
    "JPEG": as_jpeg,
}


def main(*roots: str) -> None:
    for root in roots:
        source = Folder(root)
        judge = load_jury(cached_judges(source)).main
        assert isinstance(judge, LearnedJudge)
        rows = source.table.rows("test")
        images, labels = source.images(rows), torch.from_numpy(source.table.labels[rows])
        print(f"{root}: {len(rows)} test images")
        for name, change in VARIANTS.items():
            reading = judge.read(change(images))
            right = (reading.classes == labels).all(1)
            print(
                f"  {name}: {right.float().mean():.1%} ({(right & reading.well_formed).float().mean():.1%})"
            )
        with seeded(0):
            noise = judge.read(torch.rand_like(images))
        print(f"  noise that is read as some cell: {(noise.classes >= 0).all(1).float().mean():.1%}")
        for factor, stands in zip(source.table.space.names, judge.stands, strict=True):
            through = [change for change, stood in zip(CHANGES, stands, strict=True) if stood]
            print(f"  {factor} is read through changes of: {', '.join(through) or 'nothing'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
