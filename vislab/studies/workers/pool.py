"""Running a study's tasks, each in a process of its own: on this machine, or on Slurm."""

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
from dataclasses import dataclass, field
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
    """Raised by a task's work, it ends the whole study at once. Any other error fails only that task."""


Failure = str | Stop | None


@dataclass(eq=False)
class Task:
    name: str
    work: Callable[[], object]
    needs: list["Task"] = field(default_factory=list)
    ranks: int = 1
    nodes: int = 1
    demand: Demand = field(default="a GPU", kw_only=True)
    after: list["Task"] = field(default_factory=list, kw_only=True)
    """Tasks that must end first. Unlike its `needs`, they may fail."""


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


class Outcomes:
    """Which tasks have ended, and how."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.waiting, self.total = list(tasks), len(tasks)
        self.errors: dict[Task, str | None] = {}

    def ready(self) -> list[Task]:
        """The tasks that can start. A task whose dependency has failed is marked as failed here."""
        for task in list(self.waiting):
            if failed := [need.name for need in task.needs if self.errors.get(need)]:
                self.waiting.remove(task)
                self.end(task, f"It needs {failed[0]}, which failed.")
        return [
            task
            for task in self.waiting
            if all(earlier in self.errors for earlier in task.needs + task.after)
        ]

    def end(self, task: Task, error: Failure) -> None:
        if isinstance(error, Stop):
            raise error
        self.errors[task] = error
        status = f"FAILED. {error}" if error else "done"
        progress.note(f"[{len(self.errors)}/{self.total}] {task.name}: {status}")

    @property
    def failed(self) -> list[str]:
        return [task.name for task, error in self.errors.items() if error]


def run_here(tasks: Sequence[Task], threads: int) -> list[str]:
    """Run the tasks one by one in this process, and return the names of those that failed."""
    import torch

    outcomes = Outcomes(tasks)
    earlier_threads = torch.get_num_threads()
    try:
        while ready := outcomes.ready():
            outcomes.waiting.remove(ready[0])
            outcomes.end(ready[0], attempt(ready[0].work, threads))
    finally:
        torch.set_num_threads(earlier_threads)
    return outcomes.failed


def run_local(tasks: Sequence[Task], workers: int | None, threads: int) -> list[str]:
    """Run the tasks side by side, and return the names of those that failed."""
    free = slots({task.demand for task in tasks}, workers, threads)
    outcomes = Outcomes(tasks)
    processes = context()
    running: dict[Any, tuple[Task, Any, str | None]] = {}
    try:
        while (ready := outcomes.ready()) or running:
            for task in ready[: len(free)]:
                outcomes.waiting.remove(task)
                slot = max(free, key=free.count)  # on the GPU with the most room
                free.remove(slot)
                device = None if task.demand == "no GPU" else slot
                reader, writer = processes.Pipe(duplex=False)
                process = processes.Process(target=_worker, args=(task.work, threads, device, writer))
                with ignoring_interrupt() if processes.get_start_method() == "spawn" else nullcontext():
                    process.start()
                writer.close()
                running[reader] = (task, process, slot)
            for reader in cast(list[Connection], wait(list(running))):
                task, process, slot = running[reader]
                try:
                    message = reader.recv()
                except EOFError:
                    process.join()
                    message = f"Its process ended with status {process.exitcode}, perhaps out of memory."
                if isinstance(message, tuple):
                    progress.update(f"{task.name}: {message[0]}", *message[1:])
                    continue
                process.join()
                del running[reader]
                free.append(slot)
                outcomes.end(task, message)
    finally:
        for _, process, _ in running.values():
            process.kill()
    return outcomes.failed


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


def run_slurm(tasks: Sequence[Task], options: Mapping[str, Any], threads: int, logs: Path) -> list[str]:
    """Submit each task as a Slurm job once its needs are met, and wait for all of them."""
    submitit = import_extra("submitit", "cluster")
    outcomes = Outcomes(tasks)
    running: dict[Task, Any] = {}
    try:
        while (ready := outcomes.ready()) or running:
            for task in ready:
                outcomes.waiting.remove(task)
                shape = {"cpus_per_task": threads, "nodes": task.nodes, "ntasks_per_node": task.ranks}
                try:
                    executor = submitit.SlurmExecutor(logs, max_num_timeout=REQUEUES)
                    executor.update_parameters(**{"job_name": task.name, "time": 24 * 60, **shape, **options})
                    running[task] = executor.submit(SlurmJob(task.work, threads))
                except (RuntimeError, ValueError) as error:
                    raise VislabError(f"Slurm did not take {task.name}. {error}") from None
            time.sleep(1)
            for task, job in list(running.items()):
                if job.done():
                    del running[task]
                    failure = job.exception()
                    outcomes.end(task, str(failure) if failure else next(filter(None, job.results()), None))
    finally:
        for job in running.values():
            job.cancel(check=False)
    return outcomes.failed
