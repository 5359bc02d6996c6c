"""Convert a made-up file of MPI3D's full size, and measure the memory. Linux only.

It needs 13 GB of free space in the temporary folder.
Usage: python benchmarks/streaming.py
"""

import os
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from vislab.datasets.builtin.mpi3d import Mpi3D
from vislab.splits.builtin.grids import MPI3D

SHAPE, SLAB_ROWS = (len(MPI3D), 64, 64, 3), 1600
BYTES = 256 ** np.arange(3)


def write_images(path: Path) -> None:
    """Black images, whose first pixel holds their row."""
    slab = np.zeros((SLAB_ROWS, *SHAPE[1:]), np.uint8)
    with (
        ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("images.npy", "w", force_zip64=True) as stream,
    ):
        np.lib.format.write_array_header_1_0(stream, {"descr": "|u1", "fortran_order": False, "shape": SHAPE})
        for start in range(0, SHAPE[0], SLAB_ROWS):
            slab[:, 0, 0] = np.arange(start, start + SLAB_ROWS)[:, None] // BYTES % 256
            stream.write(slab.tobytes())


def peak_gigabytes() -> float:
    """Resident memory of every kind, mapped pages of the cache included."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if shutil.disk_usage(scratch).free < 1.02 * np.prod(SHAPE):
            sys.exit(f"{scratch} has under 13 GB free. Set TMPDIR to another disk.")
        os.environ["VISLAB_CACHE"], path = f"{scratch}/cache", Path(scratch, "mpi3d.npz")
        write_images(path)
        print(f"Before converting: a peak of {peak_gigabytes():.2f} GB", flush=True)

        start = time.monotonic()
        pixels = Mpi3D(path, factors=list(MPI3D.columns)).pixels
        seconds = time.monotonic() - start
        print(
            f"Converted {len(pixels):,} images in {seconds:.0f} s, with a peak of {peak_gigabytes():.2f} GB"
        )

        rows = np.linspace(0, SHAPE[0] - 1, 200).astype(int)
        assert (pixels[rows, 0, 0] @ BYTES == rows).all()


if __name__ == "__main__":
    main()
