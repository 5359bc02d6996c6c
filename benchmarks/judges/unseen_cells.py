"""Delete a folder's held-out images, and set the judge's estimate for them beside its true accuracy.

Usage: python benchmarks/judges/unseen_cells.py ROOT CELL [CELL ...]

The cells are those of --hold-out. It also scores a perfect sampler, which returns the deleted images, and one
that returns test images of the nearest seen cell.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from vislab.datasets.labelled.folder import write_folder
from vislab.datasets.registry import open_data
from vislab.metrics import load_scorer
from vislab.metrics.scores import ESTIMATED


def main(root: str, *hold_out: str) -> None:
    whole = open_data("folder", root, hold_out=hold_out)
    source, split, table = whole.source, whole.split, whole.source.table
    seen = whole.rows(levels=[0])
    with tempfile.TemporaryDirectory() as scratch:
        write_folder(Path(scratch), table.take(seen), source.images(seen))
        scorer = load_scorer("folder", root=scratch, split=split)

    rows = table.some_per_cell("test", 128)
    seen_rows = np.random.default_rng(0).permutation(whole.rows("test", [0]))
    distances = (table.labels[rows, None] != table.labels[seen_rows]).sum(2)
    nearest = seen_rows[(distances + np.random.default_rng(1).random(distances.shape)).argmin(1)]
    labels = torch.from_numpy(table.labels[rows])
    perfect, memoriser = (scorer.score(source.images(drawn), labels) for drawn in (rows, nearest))
    for level in list(perfect["levels"])[1:]:
        scores = perfect["levels"][level]
        estimate = f"{scores[ESTIMATED]:.1%}" if ESTIMATED in scores else "cannot be made"
        print(
            f"level {level}: estimate {estimate}, true accuracy {scores['accuracy']:.1%}, "
            f"seen cells in their place {memoriser['levels'][level]['accuracy']:.1%}"
        )
        for factor in split.space.names:
            estimated = scores.get(f"{ESTIMATED}.{factor}", float("nan"))
            print(f"  {factor}: estimate {estimated:.1%}, true accuracy {scores[f'accuracy.{factor}']:.1%}")
    print(*perfect["warnings"], sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
