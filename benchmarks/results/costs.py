"""Time a training step and a sample of each arm in a study of `remedy-corners`, on one core, as CSV.

A step is the forward and backward pass of the arm's batch, without the optimiser.

Usage: python benchmarks/results/costs.py runs/remedy-corners > docs/results/all-cells/remedy-costs.csv
"""

import copy
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

from vislab import load_run
from vislab.io.json_files import read_json
from vislab.models.conditioning import Condition

CORNER, SAMPLES = "+split-shapes2d", 128


def best_milliseconds(work: Callable[[], object], rounds: int) -> float:
    seconds = []
    for _ in range(rounds):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return 1000 * min(seconds)


def costs(folder: Path) -> tuple[float, float]:
    run = load_run(folder, device="cpu")
    batch_size = read_json(folder / "provenance.json")["settings"]["data.batch_size"]
    cell = run.split.cells()[0]
    tokens = run.tokenizer.encode(run.sample(cell, batch_size))
    model = copy.deepcopy(run.generator).train().requires_grad_()
    classes = torch.zeros(batch_size, len(run.split.space.names), dtype=torch.int64)
    condition = Condition(classes, torch.rand(batch_size, sum(model.conditioner.numbers)))
    step = best_milliseconds(lambda: model.loss(tokens, condition, model)["loss"].backward(), 20)
    return step, best_milliseconds(lambda: run.sample(cell, SAMPLES), 3) / SAMPLES


torch.set_num_threads(1)
print("arm,step_ms,sample_ms")
for arm in sorted(Path(sys.argv[1], "runs").glob(f"*{CORNER}")):
    step_ms, sample_ms = costs(min(arm.glob("seed*")))
    print(f"{arm.name.removesuffix(CORNER)},{step_ms:.2f},{sample_ms:.3f}")
