"""What CelebA's linear judge makes of real faces that it did not train on, and of pictures that should lose.

A cell's `impostors` is the share of faceless pictures that are read as that cell or, for faces, the largest
such share of any other seen cell's.

Usage: python benchmarks/judges/celeba_judge.py ROOT [IMAGE_SIZE [ENCODER [ENCODER_SIZE]]] > FILE.csv
"""

import sys

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.datasets.registry import Data, open_data
from vislab.metrics.features.encoders import DEFAULT_ENCODER, Encoder
from vislab.metrics.judges.corruptions import gaussian_blur
from vislab.metrics.judges.linear import train_linear_judge

REAL, BLURRED, FACELESS = 128, 64, 64  # faces a cell, faces a cell, and pictures of a kind


def faceless(faces: Tensor) -> dict[str, Tensor]:
    count, _, size, _ = faces.shape
    mean, std = faces.mean((2, 3), keepdim=True), faces.std((2, 3), keepdim=True)
    return {
        "uniform noise": torch.rand_like(faces),
        "noise in a face's colours": (mean + std * torch.randn(count, 1, size, size)).clamp(0, 1),
        "coarse noise": F.interpolate(torch.rand(count, 3, 8, 8), size, mode="bicubic").clamp(0, 1),
        "any flat colour": torch.rand_like(mean).expand_as(faces),
        "a face's mean colour": mean.expand_as(faces),
    }


def pictures(data: Data) -> dict[str, tuple[Tensor, Tensor]]:
    source, table = data.source, data.source.table
    real, few = (table.some_per_cell("test", count) for count in (REAL, BLURRED))
    faces, cells = source.images(few), torch.from_numpy(table.cells[few])
    found = {"real": (source.images(real), torch.from_numpy(table.cells[real]))}
    for share in (32, 16, 8):
        found[f"blurred by 1/{share}"] = gaussian_blur(faces, source.image_size / share), cells
    some = faces[torch.randperm(len(faces))[:FACELESS]]
    return found | {name: (images, torch.full((FACELESS,), -1)) for name, images in faceless(some).items()}


def main(root: str, size: str = "64", name: str = DEFAULT_ENCODER, encoder_size: str = "") -> None:
    data = open_data("celeba", root, options={"image_size": int(size)})
    encoder = Encoder.find(name, data.source.image_size, int(encoder_size) if encoder_size else None)
    judge = train_linear_judge(data.source, encoder)
    torch.manual_seed(1)
    rows, held_out = [], data.split.levels.ravel().nonzero()[0].tolist()
    for kind, (images, cells) in pictures(data).items():
        classes, well_formed, *_ = judge.read(images)
        for number, cell in enumerate(data.split.cells()):
            as_cell = (classes == torch.tensor(data.split.space.codes(cell))).all(1).float()
            own = cells == number
            others = [
                as_cell[cells == other].mean() for other in cells.unique() if other not in (number, *held_out)
            ]
            rows.append(
                {
                    "encoder": encoder.label,
                    "pictures": kind,
                    "cell": " ".join(cell.values()),
                    "level": data.split.level(cell),
                    "n": int(own.sum()),
                    "accuracy": as_cell[own].mean().item(),
                    "well_formed_accuracy": (as_cell * well_formed)[own].mean().item(),
                    "impostors": max(others).item(),
                }
            )
    pd.DataFrame(rows).round(4).to_csv(sys.stdout, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
