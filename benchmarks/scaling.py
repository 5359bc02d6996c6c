"""Time and peak memory of a small study from an empty cache, at multiples of each of its sizes. Linux only.

Usage: python benchmarks/scaling.py [MULTIPLE ...]    (default: 10)
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from cold_start import memory_gb

from vislab.datasets import Source, Table
from vislab.splits import FactorSpace

FLAGS = """
--arms dit --workers 1 --hold-out a=0,b=0 --set data.dataset=scaling.Noise model.backbone.depth=1
trainer.max_steps=20 tokenizer.trainer.max_steps=20 model.evaluation.judge_steps=20
"""
BASE = {"images": 4000, "cells": 8, "samples": 64, "runs": 1}


class Noise(Source):
    image_size = 32

    def __init__(self, images: int, cells: int) -> None:
        labels = np.stack(np.divmod(np.arange(images) % cells, 2), axis=1)
        self.table = Table(
            FactorSpace({"a": range(cells // 2), "b": range(2)}), list(map(str, range(images))), labels
        )
        self.fingerprint = f"{images} {cells}"

    def images(self, rows):
        return torch.rand(len(rows), 3, 32, 32, generator=torch.Generator().manual_seed(int(rows[0])))


def measure(images, cells, samples, runs):
    sizes = (
        f"data.options.images={images} data.options.cells={cells} model.evaluation.final_samples={samples}"
    )
    with tempfile.TemporaryDirectory() as scratch:
        flags = f"--seeds 0-{runs - 1} {FLAGS} {sizes}"
        command = [
            sys.executable,
            "-m",
            "vislab",
            "study",
            "demo",
            "--out",
            f"{scratch}/study",
            *flags.split(),
        ]
        start, peak, environment = time.monotonic(), 0.0, os.environ | {"VISLAB_CACHE": scratch}
        study = subprocess.Popen(
            command,
            env=environment,
            cwd=Path(__file__).parent,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        while study.poll() is None:
            peak = max(peak, memory_gb(study.pid, "Pss_Anon"))  # without mapped files
            time.sleep(0.3)
    assert study.returncode == 0
    return f"{time.monotonic() - start:.0f} s, {peak:.2f} GB"


if __name__ == "__main__":
    print(f"{BASE}: {measure(**BASE)}", flush=True)
    for name, size in BASE.items():
        for multiple in map(int, sys.argv[1:] or [10]):
            print(f"{multiple * size} {name}: {measure(**BASE | {name: multiple * size})}", flush=True)
