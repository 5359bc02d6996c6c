"""Convert an h5 with Shapes3D's real chunking, read from it at random, and index CelebA's attributes.

The files are made up, and have the real ones' form. Linux only.
Usage: python benchmarks/reading.py [IMAGES]
"""

import os
import re
import sys
import tempfile
import threading
import time
import zlib
from pathlib import Path

import h5py
import numpy as np
import torch

from vislab.datasets import load_dataset
from vislab.splits import load_split
from vislab.splits.builtin.shapes3d import COLUMNS, GRID

CHUNK, FACES = (15000, 4, 4, 1), 202_599


def write_scenes(path: Path, count: int) -> None:
    codes = np.unravel_index(np.arange(count), GRID)
    chunk = zlib.compress((np.arange(np.prod(CHUNK)) // 240).astype(np.uint8).tobytes())
    with h5py.File(path, "w") as file:
        columns = [values[code] for values, code in zip(COLUMNS.values(), codes, strict=True)]
        file["labels"] = np.stack(columns, 1)
        images = file.create_dataset("images", (count, 64, 64, 3), "u1", chunks=CHUNK, compression="gzip")
        for where in images.iter_chunks():
            images.id.write_direct_chunk([side.start for side in where], chunk)


def write_attributes(root: Path) -> None:
    names = ["Male", "Black_Hair", "Blond_Hair", "Smiling", *(f"Other_{at}" for at in range(36))]
    values = np.random.default_rng(0).choice(["  1", " -1"], (FACES, 40)).tolist()
    rows = [f"{at:06d}.jpg" + "".join(row) for at, row in enumerate(values, 1)]
    (root / "list_attr_celeba.txt").write_text("\r\n".join([str(FACES), " ".join(names) + " ", *rows]))
    (root / "list_eval_partition.txt").write_text("".join(f"{row[:10]} 0\n" for row in rows))


def watch(peak: list[int]) -> None:
    """Anonymous memory only: pages of the mapped cache can always be dropped."""
    while found := re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text()):
        peak[0] = max(peak[0], 1024 * int(found[1]))
        time.sleep(0.02)


def main(count: int) -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VISLAB_CACHE"], root, peak = f"{scratch}/cache", Path(scratch), [0]
        write_scenes(root / "3dshapes.h5", count)
        threading.Thread(target=watch, args=[peak], daemon=True).start()
        start = time.monotonic()
        items = load_dataset("shapes3d", root=root)
        print(f"Converted {count:,} images in {time.monotonic() - start:.0f} s and {peak[0] / 1e9:.2f} GB")

        start = time.monotonic()
        for index in np.random.default_rng(0).integers(len(items), size=20_000).tolist():
            items[index]
        print(f"Random reads, one at a time: {20_000 / (time.monotonic() - start):,.0f} images a second")
        start, batches = time.monotonic(), iter(torch.utils.data.DataLoader(items, 64, shuffle=True))
        read = sum(len(images) for _, (images, _) in zip(range(1000), batches, strict=False))
        print(f"Through a shuffling DataLoader: {read / (time.monotonic() - start):,.0f} images a second")

        write_attributes(root)
        start = time.monotonic()
        load_split("celeba").ids("celeba", root)
        print(f"Indexed {FACES:,} faces in {time.monotonic() - start:.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 480_000)
