"""What every pool of worker processes needs."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

TETHERED = "VISLAB_TETHERED"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _on_interrupt(handler: Any) -> Iterator[None]:
    earlier = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or earlier in (signal.SIG_IGN, None):
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)


def ignoring_interrupt() -> AbstractContextManager[None]:
    """For the moment of starting a process, which then ignores Ctrl-C from its first instruction on."""
    return _on_interrupt(signal.SIG_IGN)


@contextmanager
def deferring_interrupt() -> Iterator[None]:
    """For steps that must not be parted. Ctrl-C takes effect once they have ended."""
    interrupts = []
    try:
        with _on_interrupt(lambda number, _: interrupts.append(number)):
            yield
    finally:
        if interrupts:
            raise KeyboardInterrupt


def quit_on_interrupt() -> AbstractContextManager[None]:
    """For a command's imports. In those of torch, KeyboardInterrupt is lost or becomes another error."""

    def leave(*_: object) -> None:
        print("vislab: Interrupted before anything ran.", file=sys.stderr, flush=True)
        os._exit(128 + signal.SIGINT)

    return _on_interrupt(leave)


class TimeIsUp(BaseException):
    """Like Ctrl-C, it passes through code that catches errors."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `TimeIsUp` in a block that takes longer. On Windows there is no limit."""

    def give_up(*_: object) -> None:
        raise TimeIsUp

    if sys.platform == "win32":
        yield
        return
    earlier = signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def follow_parent() -> None:
    """End this process when its parent ends, even by SIGKILL. Only the parent handles Ctrl-C."""

    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def call_tethered(command: Sequence[str]) -> None:
    """Run a command of vislab that ends when this process does, with all the ranks that it has started.

    They share a pipe as their standard input, whose other end closes even on SIGKILL.
    """
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | {TETHERED: "1"}) as process:
        process.wait()


def follow_tether() -> None:
    """The command's half of `call_tethered`. In any other command it does nothing."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    if TETHERED in os.environ:
        threading.Thread(target=wait, daemon=True).start()
