"""Time `compose` against the number of terms, on runs that trained on Objects2D.

Usage: python benchmarks/composing.py RUN [RUN ...]
"""

import sys
import time

import torch

from vislab import load_run
from vislab.compose import Term, compose

torch.set_num_threads(1)
for path in sys.argv[1:]:
    run = load_run(path, device="cpu")
    terms = [Term(run, f"red circle at {place // 4},{place % 4}") for place in range(16)]
    best = dict.fromkeys((2, 4, 8, 16), float("inf"))
    for _ in range(3):
        for count in best:
            start = time.process_time()
            compose(terms[:count], n=32)
            best[count] = min(best[count], time.process_time() - start)
    print(path, *(f"{count} terms: {1000 * seconds:.0f} ms" for count, seconds in best.items()), sep="  ")
