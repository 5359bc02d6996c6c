"""How often real images, their reconstructions and blank pictures retrieve a cell, as rows of a CSV file.

With --dev, the test part is left alone, and the last training images of each cell are the queries.

Usage: python benchmarks/judges/retrieval.py DATASET ROOT OUT.csv --encoders NAME[:SIZE] ... [--gallery N]
           [--frames N] [--dev] [--tokenizer RUN]
"""

from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from vislab.datasets.registry import Data, open_data
from vislab.metrics.features.encoders import Encoder
from vislab.metrics.gallery import PER_CELL, Gallery
from vislab.metrics.scores import RETRIEVAL, source_batches
from vislab.splits.table import PARTS, Table
from vislab.tokenizers import Tokenizer
from vislab.tokenizers.store import load_tokenizer

IMAGES = {f"real_{RETRIEVAL}": "real", RETRIEVAL: "reconstruction", f"blank_{RETRIEVAL}": "blank"}


def set_development_part(table: Table, per_cell: int) -> None:
    """Test on up to a quarter of each cell's training images, and on none of the test part."""
    train = table.some_per_cell("train", len(table.ids))
    parts = np.where(table.parts == PARTS.index("test"), PARTS.index("valid"), table.parts)
    for cell in np.unique(table.cells):
        rows = train[table.cells[train] == cell]
        parts[rows[-min(per_cell, len(rows) // 4) :]] = PARTS.index("test")
    table.parts = parts


def measure(data: Data, encoder: Encoder, per_cell: int, tokenizer: Tokenizer | None) -> Iterator[dict]:
    gallery = Gallery.build(encoder, data, per_cell)
    queries = gallery.reference
    if tokenizer:
        rows = data.source.table.some_per_cell("test" if encoder.projected else "train", per_cell)
        batches = source_batches(data.source, rows, "Encoding reconstructions")
        queries = gallery.pool((tokenizer.reconstruct(images), cells) for images, cells in batches)
    retrieval = gallery.summary(data.split, queries)["retrieval"]
    for (metric, level), scores in pd.DataFrame(retrieval["scores"]).groupby(["metric", "level"]):
        if tokenizer or metric != RETRIEVAL:
            yield {
                "encoder": encoder.label,
                "gallery": retrieval["gallery_per_cell"],
                "images": IMAGES[metric],
                "level": level,
                "cells": len(scores),
                "n": scores.n.sum(),
                "mean": round(scores.value.mean(), 4),
                "best_cell": round(scores.value.max(), 4),
            }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    for name in ("dataset", "root", "out"):
        parser.add_argument(name)
    parser.add_argument("--encoders", nargs="+", required=True)
    parser.add_argument("--gallery", type=int, default=PER_CELL)
    parser.add_argument("--frames", type=int)
    parser.add_argument("--dev", action="store_true")
    parser.add_argument("--tokenizer", type=Path)
    args = parser.parse_args()

    options = {"image_size": 32} | ({"frames": args.frames} if args.frames else {})
    data = open_data(args.dataset, args.root, options=options)
    if args.dev:
        set_development_part(data.source.table, args.gallery)
    tokenizer = None
    if args.tokenizer:
        tokenizer, _ = load_tokenizer(args.tokenizer / "tokenizer.pt", trust=False)
        tokenizer.for_clips(data.source.frames)
    about = {"dataset": args.dataset, "part": "dev" if args.dev else "test"}
    for name, _, size in (text.partition(":") for text in args.encoders):
        encoder = Encoder.find(name, data.source.image_size, int(size) if size else None)
        rows = pd.DataFrame(about | row for row in measure(data, encoder, args.gallery, tokenizer))
        rows.to_csv(args.out, mode="a", header=not Path(args.out).exists(), index=False)
        print(rows.to_string(index=False))


if __name__ == "__main__":
    main()
