"""What a pretrained autoencoder keeps of CelebA's test faces, as the judge of 32 × 32 faces reads them.

The autoencoder is shown each face at 32 and at 64 pixels. The larger reconstruction is then shrunk to 32.

Usage: python benchmarks/judges/celeba_autoencoder.py ROOT [NAME] > FILE.csv
"""

import sys

import pandas as pd
import torch
from torch.nn import functional as F

from vislab.datasets.registry import open_data
from vislab.metrics.features.distances import psnr
from vislab.metrics.features.encoders import DEFAULT_ENCODER, Encoder
from vislab.metrics.judges.store import cached_judges, load_jury
from vislab.tokenizers import Pretrained

FACES = 20  # a cell
JUDGED_SIZE = 32


def main(root: str, name: str = "stabilityai/sd-vae-ft-mse") -> None:
    sources = {
        size: open_data("celeba", root, options={"image_size": size, "hair_color": True}).source
        for size in (JUDGED_SIZE, 64)
    }
    source = sources[JUDGED_SIZE]
    encoder = Encoder.find(DEFAULT_ENCODER, JUDGED_SIZE)
    judge = load_jury(cached_judges(source, None, encoder)).judges["linear"]
    rows = source.table.some_per_cell("test", FACES)
    labels = torch.from_numpy(source.table.labels[rows])

    pictures = {"real": source.images(rows)}
    for size, shown in sources.items():
        tokenizer = Pretrained(name)
        tokenizer.build(size)
        rebuilt = torch.cat([tokenizer.reconstruct(batch) for batch in shown.images(rows).split(8)])
        pictures[f"autoencoder at {size} px"] = F.interpolate(rebuilt, JUDGED_SIZE, mode="area")

    measured = []
    for kind, images in pictures.items():
        classes, well_formed, *_ = judge.read(images)
        is_right = (classes == labels).all(1)
        error = F.mse_loss(images, pictures["real"]).item()
        measured.append(
            {
                "pictures": kind,
                "n": len(rows),
                "psnr": psnr(error) if error else None,
                "accuracy": is_right.float().mean().item(),
                "well_formed_accuracy": (is_right & well_formed).float().mean().item(),
            }
        )
    pd.DataFrame(measured).round(4).to_csv(sys.stdout, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
