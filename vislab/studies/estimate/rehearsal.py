"""Timing a few steps of a run's work, on a few of its images, from which its whole cost follows."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np
import torch

from vislab import progress
from vislab.datasets.registry import Data
from vislab.metrics.evaluator import CEILING_IMAGES
from vislab.metrics.judges.store import learned_steps
from vislab.metrics.scores import batch_size
from vislab.runs.job import Job
from vislab.splits.table import PARTS
from vislab.studies.generator_work import train_judges
from vislab.training.execute import execute, trained_tokenizer

STEPS = 10  # of each training
IMAGES = {"train": 512, "test": 128}


@dataclass
class Rates:
    """What the parts of one arm's work take, in seconds and in bytes."""

    judge: float
    tokenizer: float
    """Its training, and the tokens and ceilings that are made with it."""
    step: float
    sample: float
    """Drawing, decoding and judging one image."""
    tokenizer_bytes: float
    checkpoint_bytes: float
    run_bytes: float


class Stopwatch:
    """Times the work, and the turns of each loop that shows progress within it.

    On the CPU it counts this thread's time alone, so other programs on the machine do not lengthen it.
    """

    def __init__(self, work: Callable[[], object], device: torch.device) -> None:
        self.device = device
        self.loops: list[tuple[str, list[float]]] = []
        self.open: dict[str, list[float]] = {}
        began = self.now()
        with progress.redirected(self.stamp, notes=lambda _: None):
            work()
        self.seconds = self.now() - began

    def now(self) -> float:
        if self.device.type == "cpu":
            return time.thread_time()
        torch.accelerator.synchronize(self.device)
        return time.perf_counter()

    def stamp(self, label: str, done: int, total: int) -> None:
        self.open.setdefault(label, []).append(self.now())
        if done >= total and len(stamps := self.open.pop(label)) > 1:
            self.loops.append((label, np.diff(stamps).tolist()))

    def turns(self, *labels: str) -> list[float]:
        return [seconds for label, turns in self.loops if label in labels for seconds in turns]

    def turn(self, label: str) -> float:
        """The typical turn, since the first ones are slow."""
        return median(self.turns(label) or [0])


def rehearse(job: Job, scratch: Path) -> Rates:
    """Time the job's judge, tokenizer and run. New cache entries must be diverted to `scratch`."""
    short = _shortened(job, scratch / "run")
    data, few = job.data, short.data
    earlier_tokenizers, earlier_tokens = _bytes_in(scratch / "tokenizers"), _bytes_in(scratch / "tokens")
    judge = Stopwatch(lambda: train_judges(short), job.device)
    tokenizer = Stopwatch(lambda: trained_tokenizer(short), job.device)
    run = Stopwatch(lambda: execute("fit", short, alone=True), job.device)

    def ratio(count: Callable[[Data], int]) -> float:
        return count(data) / max(count(few), 1)

    more_training_images = ratio(lambda data: len(data.rows("train", [0])))
    more_test_images = ratio(lambda data: len(data.rows("test")))
    more_ceiling_images = ratio(lambda data: len(data.source.table.some_per_cell("test", CEILING_IMAGES)))

    judge_steps = learned_steps(data.source, job.model["evaluation"]["judge_steps"]) or 0
    judges = len(judge.turns("Training the judge")) / STEPS  # above 1 if further ones estimate its accuracy
    tokenizer_seconds = tokenizer.seconds + sum(tokenizer.turns("Reconstructing")) * (more_test_images - 1)
    if isinstance(job.tokenizer, Job):
        tokenizer_seconds += tokenizer.turn("Training the tokenizer") * max(job.tokenizer.steps - STEPS, 0)
    tokenizer_seconds += sum(run.turns("Tokenizing")) * more_training_images
    ceiling_seconds = sum(run.turns("Judging real images", "Judging reconstructions"))
    tokenizer_seconds += ceiling_seconds * more_ceiling_images

    floor_seconds = next(sum(turns) for label, turns in run.loops if label == "Sampling")
    token_bytes = (_bytes_in(scratch / "tokens") - earlier_tokens) * more_training_images
    return Rates(
        judge=judge.seconds + judge.turn("Training the judge") * judges * max(judge_steps - STEPS, 0),
        tokenizer=tokenizer_seconds,
        step=run.turn("Training the generator"),
        sample=floor_seconds / (short.model["evaluation"]["samples"] * len(data.split.space)),
        tokenizer_bytes=_bytes_in(scratch / "tokenizers") - earlier_tokenizers + token_bytes,
        checkpoint_bytes=short.folder.checkpoint.stat().st_size,
        run_bytes=_bytes_in(short.folder.path),
    )


def _shortened(job: Job, folder: Path) -> Job:
    """On one device, and without loggers or callbacks, it samples one batch and takes a few steps."""
    source = job.data.source
    opened = {key: _thinned(data) for key, data in job.opened.items() if data.source is source}
    alone = {"devices": 1, "num_nodes": 1, "strategy": "auto", "logger": False, "callbacks": None}
    tokenizer = job.tokenizer
    if isinstance(tokenizer, Job):
        steps = min(tokenizer.steps, STEPS)
        tokenizer = replace(tokenizer, opened=opened).with_trainer(max_steps=steps, **alone)

    batch = batch_size(source.image_size, source.frames, device=job.device)
    samples = math.ceil(batch / len(job.data.split.space))
    config = copy.deepcopy(job.config)
    model = config["model"]["init_args"]
    model["compile"] = False
    model["evaluation"] |= {"samples": samples, "final_samples": 1, "every": 2 * STEPS, "keep_every": None}
    if learned_steps(source, model["evaluation"]["judge_steps"]):
        model["evaluation"]["judge_steps"] = STEPS
    # It is out of time after its least steps, and so ends without a final evaluation.
    unfinished = {"min_steps": STEPS, "max_time": "00:00:00:00", "max_steps": 2 * STEPS}
    return Job(config, tokenizer, opened).with_trainer(**alone, **unfinished).moved(folder)


def _thinned(data: Data) -> Data:
    """The dataset with only a few images of each cell in its training and test parts."""
    table = data.source.table
    parts = np.full(len(table.ids), PARTS.index("valid"))
    for part in ("train", "test"):
        parts[table.some_per_cell(part, math.ceil(IMAGES[part] / len(table.space)))] = PARTS.index(part)
    source = copy.copy(data.source)
    source.table = copy.copy(table)
    source.table.parts = parts
    return replace(data, source=source)


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
