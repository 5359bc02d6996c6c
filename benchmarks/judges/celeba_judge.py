"""Balanced accuracy of CelebA's linear judge on real faces that it did not train on.

Usage: python benchmarks/judges/celeba_judge.py ROOT [IMAGE_SIZE [ENCODER [ENCODER_SIZE]]]
"""

import sys

from sklearn.metrics import balanced_accuracy_score

from vislab.datasets.registry import open_data
from vislab.metrics.features.encoders import DEFAULT_ENCODER, Encoder
from vislab.metrics.judges.linear import train_linear_judge


def main(root: str, size: str = "64", name: str = DEFAULT_ENCODER, encoder_size: str = "") -> None:
    source = open_data("celeba", root, options={"image_size": int(size)}).source
    encoder = Encoder.find(name, source.image_size, int(encoder_size) if encoder_size else None)
    table, rows = source.table, source.table.rows("test")
    reading = train_linear_judge(source, encoder).read(source.images(rows))
    right, cells = reading.classes.numpy() == table.labels[rows], table.cells[rows]
    print(f"{encoder.label}, {len(rows)} test faces of side {size}")
    for axis, factor in enumerate(table.space.names):
        by_class = balanced_accuracy_score(table.labels[rows, axis], reading.classes[:, axis])
        by_cell = [right[cells == cell, axis].mean() for cell in set(cells)]
        print(f"{factor}: {by_class:.1%} balanced over values, {sum(by_cell) / len(by_cell):.1%} over cells")


if __name__ == "__main__":
    main(*sys.argv[1:])
