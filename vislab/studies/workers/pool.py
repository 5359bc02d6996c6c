"""Running a study's stages on this machine: in this process, or in a process each."""

import multiprocessing
import multiprocessing.forkserver
import multiprocessing.resource_tracker
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, cast

from vislab import progress
from vislab.processes import follow_parent, ignoring_interrupt
from vislab.studies.workers.monitor import Monitor
from vislab.studies.workers.slots import slots
from vislab.studies.workers.stages import Schedule, Stage, attempt

REPORT_SECONDS = 0.2  # between two reports of a worker's progress, each of which wakes the parent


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
            pipe.send(("progress", (label, done, total)))

    with progress.redirected(report, lambda message: pipe.send(("note", message))):
        pipe.send(("end", attempt(work, threads)))


def run_here(stages: Sequence[Stage], threads: int) -> list[str]:
    """Run the stages one by one in this process, and return the names of those that failed."""
    import torch

    schedule = Schedule(stages)
    earlier_threads = torch.get_num_threads()
    try:
        with Monitor(schedule, workers=1) as monitor:
            while schedule.ready:
                monitor.start(stage := schedule.take())
                with progress.redirected(partial(monitor.update, stage)):
                    monitor.end(stage, attempt(stage.work, threads))
    finally:
        torch.set_num_threads(earlier_threads)
    return schedule.failed


def run_local(stages: Sequence[Stage], workers: int | None, threads: int) -> list[str]:
    """Run the stages side by side, and return the names of those that failed."""
    warm_up()
    free = slots({stage.demand for stage in stages}, workers, threads)
    schedule = Schedule(stages)
    running: dict[Connection, tuple[Stage, Any, str | None]] = {}
    try:
        with Monitor(schedule, workers=len(free)) as monitor:
            while schedule.ready or running:
                while schedule.ready and free:
                    stage = schedule.take()
                    slot = max(free, key=free.count)  # on the GPU with the most room
                    free.remove(slot)
                    reader, process = _start(stage, threads, None if stage.demand == "no GPU" else slot)
                    running[reader] = (stage, process, slot)
                    monitor.start(stage)
                for reader in cast(list[Connection], wait(list(running), timeout=1)):
                    stage, process, slot = running[reader]
                    kind, content = _receive(reader, process)
                    if kind == "progress":
                        monitor.update(stage, *content)
                    elif kind == "note":
                        progress.note(content)
                    else:
                        process.join()
                        del running[reader]
                        free.append(slot)
                        monitor.end(stage, content)
                monitor.show()
    finally:
        for _, process, _ in running.values():
            process.kill()
    return schedule.failed


def _start(stage: Stage, threads: int, device: str | None) -> tuple[Connection, Any]:
    """Start the stage's process, and return the pipe through which it reports."""
    processes = context()
    reader, writer = processes.Pipe(duplex=False)
    process = processes.Process(target=_worker, args=(stage.work, threads, device, writer))
    with ignoring_interrupt() if processes.get_start_method() == "spawn" else nullcontext():
        process.start()
    writer.close()
    return reader, process


def _receive(reader: Connection, process: Any) -> tuple[str, Any]:
    try:
        return reader.recv()
    except EOFError:
        process.join()
        return "end", f"Its process ended with status {process.exitcode}, perhaps out of memory."
