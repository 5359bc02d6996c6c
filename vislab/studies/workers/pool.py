"""A study's stages, and running them: in this process, in a process each, or on Slurm."""

import multiprocessing
import multiprocessing.forkserver
import multiprocessing.resource_tracker
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass
from graphlib import TopologicalSorter
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, cast

from vislab import progress
from vislab.errors import VislabError, mendable
from vislab.extras import import_extra
from vislab.processes import follow_parent, ignoring_interrupt
from vislab.studies.workers.slots import Demand, slots

REPORT_SECONDS = 0.2  # between two reports of a worker's progress, each of which wakes the parent
REQUEUES = 10  # of a Slurm job that meets its time limit


class Stop(VislabError):
    """Raised by a stage's work, it ends the whole study at once. Any other error fails only that stage."""


Failure = str | Stop | None


@dataclass(eq=False)
class Stage:
    """A piece of a study's work that one worker does, such as training a tokenizer, a judge or a run."""

    name: str
    work: Callable[[], object]
    needs: Sequence["Stage"] = ()
    _: KW_ONLY
    after: Sequence["Stage"] = ()
    """Stages that must end first. Unlike its `needs`, they may fail."""
    key: str = ""
    """Stages with the same key do the same work, and stand for each other. By default it is the name."""
    demand: Demand = "a GPU"
    ranks: int = 1
    nodes: int = 1

    def __post_init__(self) -> None:
        self.key = self.key or self.name


class Schedule:
    """Which stages can start, and which have failed."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = {stage.key: stage for stage in stages}
        self.position = {stage: number for number, stage in enumerate(stages)}
        self.graph = TopologicalSorter(
            {stage.key: [earlier.key for earlier in (*stage.needs, *stage.after)] for stage in stages}
        )
        self.graph.prepare()
        self.ready = [self.stages[key] for key in self.graph.get_ready()]
        self.errors: dict[str, str | None] = {}

    def take(self) -> Stage:
        """Hand out the earliest of the stages that are ready."""
        self.ready.remove(stage := min(self.ready, key=self.position.__getitem__))
        return stage

    def end(self, stage: Stage, error: Failure) -> None:
        """Note how the stage ended. If it failed, so do the stages that need it."""
        if isinstance(error, Stop):
            raise error
        self.errors[stage.key] = error
        status = f"FAILED. {error}" if error else "done"
        progress.note(f"[{len(self.errors)}/{len(self.stages)}] {stage.name}: {status}")
        self.graph.done(stage.key)
        for later in [self.stages[key] for key in self.graph.get_ready()]:
            if failed := [self.stages[need.key].name for need in later.needs if self.errors[need.key]]:
                self.end(later, f"It needs {failed[0]}, which failed.")
            else:
                self.ready.append(later)

    @property
    def failed(self) -> list[str]:
        return [self.stages[key].name for key, error in self.errors.items() if error]


def context() -> Any:
    """Workers fork from a server that has imported torch and Lightning once, where that is safe."""
    if sys.platform != "linux" or Path("/dev/nvidiactl").exists() or Path("/dev/kfd").exists():
        return multiprocessing.get_context("spawn")
    return multiprocessing.get_context("forkserver")


def warm_up(*modules: str) -> None:
    """Start the fork server, so that it imports torch and `modules` while this process does its own."""
    if context().get_start_method() == "forkserver":
        context().set_forkserver_preload(["vislab.studies.workers.preload", *modules])
        multiprocessing.resource_tracker.ensure_running()  # first, since that unblocks signals
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # until `preload` can take Ctrl-C
        try:
            multiprocessing.forkserver.ensure_running()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def attempt(work: Callable[[], object], threads: int) -> Failure:
    """Do the work, and say what went wrong, if anything."""
    import torch

    torch.set_num_threads(threads)
    try:
        work()
    except Stop as stop:
        return stop
    except Exception as error:
        return mendable(error) or traceback.format_exc()
    return None


def _worker(work: Callable[[], object], threads: int, device: str | None, pipe: Connection) -> None:
    from vislab.runtime import keep_freed_memory

    follow_parent()
    keep_freed_memory()
    if device is not None:
        os.environ["VISLAB_DEVICE"] = device
    reported: dict[str, float] = {}

    def report(label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done >= total or now >= reported.get(label, 0) + REPORT_SECONDS:
            reported[label] = now
            pipe.send((label, done, total))

    progress.sink = report
    pipe.send(attempt(work, threads))


def run_here(stages: Sequence[Stage], threads: int) -> list[str]:
    """Run the stages one by one in this process, and return the names of those that failed."""
    import torch

    schedule = Schedule(stages)
    earlier_threads = torch.get_num_threads()
    try:
        while schedule.ready:
            stage = schedule.take()
            schedule.end(stage, attempt(stage.work, threads))
    finally:
        torch.set_num_threads(earlier_threads)
    return schedule.failed


def run_local(stages: Sequence[Stage], workers: int | None, threads: int) -> list[str]:
    """Run the stages side by side, and return the names of those that failed."""
    warm_up()
    free = slots({stage.demand for stage in stages}, workers, threads)
    schedule = Schedule(stages)
    processes = context()
    running: dict[Any, tuple[Stage, Any, str | None]] = {}
    try:
        while schedule.ready or running:
            while schedule.ready and free:
                stage = schedule.take()
                slot = max(free, key=free.count)  # on the GPU with the most room
                free.remove(slot)
                device = None if stage.demand == "no GPU" else slot
                reader, writer = processes.Pipe(duplex=False)
                process = processes.Process(target=_worker, args=(stage.work, threads, device, writer))
                with ignoring_interrupt() if processes.get_start_method() == "spawn" else nullcontext():
                    process.start()
                writer.close()
                running[reader] = (stage, process, slot)
            for reader in cast(list[Connection], wait(list(running))):
                stage, process, slot = running[reader]
                try:
                    message = reader.recv()
                except EOFError:
                    process.join()
                    message = f"Its process ended with status {process.exitcode}, perhaps out of memory."
                if isinstance(message, tuple):
                    progress.update(f"{stage.name}: {message[0]}", *message[1:])
                    continue
                process.join()
                del running[reader]
                free.append(slot)
                schedule.end(stage, message)
    finally:
        for _, process, _ in running.values():
            process.kill()
    return schedule.failed


@dataclass
class SlurmJob:
    """Slurm requeues it at its time limit, and the work then goes on from its own checkpoints."""

    work: Callable[[], object]
    threads: int

    def __call__(self) -> Failure:
        return attempt(self.work, self.threads)

    def checkpoint(self) -> Any:
        """What submitit runs after requeueing."""
        return import_extra("submitit", "cluster").helpers.DelayedSubmission(self)


def run_slurm(stages: Sequence[Stage], options: Mapping[str, Any], threads: int, logs: Path) -> list[str]:
    """Submit each stage as a Slurm job once its needs are met, and wait for all of them."""
    submitit = import_extra("submitit", "cluster")
    schedule = Schedule(stages)
    running: dict[Stage, Any] = {}
    try:
        while schedule.ready or running:
            while schedule.ready:
                stage = schedule.take()
                shape = {"cpus_per_task": threads, "nodes": stage.nodes, "ntasks_per_node": stage.ranks}
                defaults = {"job_name": stage.name, "time": 24 * 60, **shape}
                try:
                    executor = submitit.SlurmExecutor(logs, max_num_timeout=REQUEUES)
                    executor.update_parameters(**{**defaults, **options})
                    running[stage] = executor.submit(SlurmJob(stage.work, threads))
                except (RuntimeError, ValueError) as error:
                    raise VislabError(f"Slurm did not take {stage.name}. {error}") from None
            time.sleep(1)
            for stage, job in list(running.items()):
                if job.done():
                    del running[stage]
                    failure = job.exception()
                    schedule.end(stage, str(failure) if failure else next(filter(None, job.results()), None))
    finally:
        for job in running.values():
            job.cancel(check=False)
    return schedule.failed
