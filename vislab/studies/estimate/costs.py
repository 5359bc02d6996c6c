"""From the rates of each arm to what each stage costs, and to what the whole study does."""

import heapq
import math
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from vislab.datasets.inspect.sheets import SHEET_COLUMNS, SHEET_ROWS
from vislab.errors import mendable
from vislab.io.cache import diverted, is_cached
from vislab.processes import TimeIsUp, time_limit
from vislab.progress import duration, track
from vislab.runs.job import Job
from vislab.runtime import device_label, keep_freed_memory
from vislab.studies.estimate.rehearsal import Rates, rehearse
from vislab.studies.generator_plan import GeneratorPlan
from vislab.studies.plan import Plan
from vislab.studies.workers.slots import slots
from vislab.studies.workers.stages import Schedule, Stage

MEASURING_SECONDS = 20  # after which no further arm is timed
ARM_SECONDS = 60  # after which the timing of an arm is given up
# What is not timed, as it was on an AMD EPYC. None of it grows with a model or a dataset.
START_SECONDS, STAGE_SECONDS, FIGURE_SECONDS = 10, 1.5, 4
FIGURE_BYTES = 2e6  # of a report or an explanation
EXPLAINED_SAMPLES = 1500


def estimate(plan: Plan[Any], workers: int | None, threads: int) -> str:
    """Say what the stages that are left will take on this machine. Nothing is left in the cache."""
    if not isinstance(plan, GeneratorPlan):
        return "A task's time is not estimated. Once it runs, it shows the time left."
    if not (stages := plan.stages()):
        return "Only the report is left to write."
    jobs = {stage.arm: plan.jobs[stage.arm, stage.seed] for stage in stages}
    try:
        workers = len(slots({stage.demand for stage in stages}, workers, threads))
        rates = _measure(jobs, threads)
    except TimeIsUp:
        return f"No estimate: a few steps and samples of one arm take over {ARM_SECONDS} s on this machine."
    except Exception as error:  # the plan has been shown, and is still right
        return f"No estimate, as a few steps failed here: {mendable(error) or repr(error)}"

    first_arm = next(iter(rates))
    costs = {
        stage: _cost(stage, plan.jobs[stage.arm, stage.seed], rates.get(stage.arm, rates[first_arm]))
        for stage in stages
    }
    seconds = {stage: STAGE_SECONDS + costs[stage][0] for stage in stages}
    total = START_SECONDS + makespan(seconds, workers) + FIGURE_SECONDS
    in_cache = sum(costs[stage][1] for stage in stages if stage.is_shared)
    in_folder = sum(costs[stage][1] for stage in stages if not stage.is_shared) + FIGURE_BYTES
    lines = [
        f"Time: about {duration(total)} on {device_label(jobs[first_arm].device)}, with --workers {workers}.",
        f"Disk: about {_size(in_folder)} in {plan.out}, and {_size(in_cache)} more in the cache.",
    ]
    if any(stage.kind == "probes" for stage in stages):
        lines.append("The probes come on top.")
    if any(job.encoder for job in jobs.values()):
        lines.append("The encoder's passes over the dataset come on top.")
    if len(rates) < len(jobs):
        lines.append(f"{len(jobs) - len(rates)} arms were not timed, and count as {first_arm} does.")
    return "\n".join(lines)


def _measure(jobs: Mapping[str, Job], threads: int) -> dict[str, Rates]:
    rates, earlier_threads = {}, torch.get_num_threads()
    keep_freed_memory()  # as a worker does
    torch.set_num_threads(threads)
    try:
        _warm_up(next(iter(jobs.values())))
        began = time.monotonic()
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, diverted(Path(scratch)):
            for arm in track(list(jobs), "Timing a few steps of each arm"):
                with time_limit(ARM_SECONDS):
                    rates[arm] = rehearse(jobs[arm], Path(scratch))
                shutil.rmtree(Path(scratch, "run"))
                if time.monotonic() > began + MEASURING_SECONDS:
                    break
    finally:
        torch.set_num_threads(earlier_threads)
    return rates


def _warm_up(job: Job) -> None:
    """A GPU loads each kernel when it first runs. That would count as the cost of every batch of samples."""
    if job.device.type == "cpu":
        return
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        diverted(Path(scratch)),
        time_limit(ARM_SECONDS),
    ):
        rehearse(job, Path(scratch))


def _cost(stage: Stage, job: Job, rates: Rates) -> tuple[float, float]:
    """Return the stage's seconds, and the bytes that it adds."""
    if stage.kind == "judge" and not is_cached("judges", stage.key):
        return rates.judge, 0
    if stage.kind == "tokenizer" and not is_cached("tokenizers", stage.key):
        return rates.tokenizer, rates.tokenizer_bytes
    if stage.kind == "explanation":
        return EXPLAINED_SAMPLES * rates.sample + FIGURE_SECONDS, FIGURE_BYTES
    if stage.kind not in ("run", "evaluation"):
        return 0, 0

    evaluation, cells = job.model["evaluation"], len(job.data.split.space)
    steps = job.steps - max(job.folder.measured_steps(), default=0) if stage.kind == "run" else 0
    evaluations = math.ceil(steps / evaluation["every"])  # the untrained model's, and all but the final one
    samples = cells * (evaluations * evaluation["samples"] + evaluation["final_samples"])
    samples += SHEET_COLUMNS * min(cells, SHEET_ROWS)
    kept_checkpoints = steps // evaluation["keep_every"] if evaluation["keep_every"] else 0
    new_bytes = 0 if job.folder.checkpoint.exists() else rates.run_bytes
    return steps * rates.step + samples * rates.sample, new_bytes + kept_checkpoints * rates.checkpoint_bytes


def makespan(seconds: Mapping[Stage, float], workers: int) -> float:
    """Return how long the workers take over these stages, if each stage takes its seconds."""
    schedule, now = Schedule(list(seconds), quiet=True), 0.0
    running: list[tuple[float, str]] = []
    while schedule.ready or running:
        while schedule.ready and len(running) < workers:
            stage = schedule.take()
            heapq.heappush(running, (now + seconds[stage], stage.key))
        now, key = heapq.heappop(running)
        schedule.end(schedule.stages[key], None)
    return now


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{math.ceil(count / 1e6)} MB"
