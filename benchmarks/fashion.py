"""Write a labelled folder of Fashion-MNIST on black: 5 garments, each tinted in 5 colours.

Usage: python benchmarks/fashion.py ROOT OUT

ROOT holds the IDX files, which Debian's dataset-fashion-mnist puts in /usr/share/datasets/fashion-mnist.
"""

import csv
import itertools
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from vislab.datasets.builtin.idx import read_idx

GARMENTS = {"trouser": 1, "pullover": 2, "dress": 3, "bag": 8, "boot": 9}  # Fashion-MNIST's class numbers
COLORS = {
    "red": (1.0, 0.15, 0.15),
    "green": (0.15, 1.0, 0.15),
    "blue": (0.2, 0.4, 1.0),
    "yellow": (1.0, 0.9, 0.1),
    "magenta": (1.0, 0.2, 1.0),
}
PER_CELL = 200


def main(root: str, out: str) -> None:
    photos = read_idx(Path(root, "train-images-idx3-ubyte.gz"), (28, 28))
    labels = read_idx(Path(root, "train-labels-idx1-ubyte.gz"), ())
    Path(out).mkdir(parents=True)
    rows = [["file_name", "garment", "color"]]
    for garment, label in GARMENTS.items():
        chosen = photos[labels == label][: PER_CELL * len(COLORS)]
        for photo, color in zip(chosen, itertools.cycle(COLORS)):  # no photo appears in two colours
            tinted = np.pad(photo, 2)[..., None] * np.array(COLORS[color])  # 32 pixels a side
            name = f"{len(rows):05}.png"
            Image.fromarray(tinted.round().astype(np.uint8)).save(Path(out, name))
            rows.append([name, garment, color])
    with Path(out, "metadata.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
