"""Progress and notes on standard error: bars on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

T = TypeVar("T")
QUIET_SECONDS = 1.5  # work that ends sooner shows nothing
LINE_SECONDS = 15.0  # between two plain lines about the same work


class Display:
    """Shows any number of labelled pieces of work at once."""

    def __init__(self) -> None:
        self.due: dict[str, float] = {}
        self.bars: Progress | None = None
        self.tasks: dict[str, TaskID] = {}

    def __call__(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done >= total:
            self.drop(label)
        elif now >= self.due.setdefault(label, now + QUIET_SECONDS):
            if sys.stderr.isatty():
                self.draw(label, done, total)
            else:
                print(f"{label}: {done}/{total}", file=sys.stderr, flush=True)
                self.due[label] = now + LINE_SECONDS

    def draw(self, label: str, done: int, total: int) -> None:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        if self.bars is None:
            self.bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self.bars.start()
        if label not in self.tasks:
            self.tasks[label] = self.bars.add_task(escape(label))
        self.bars.update(self.tasks[label], completed=done, total=total)

    def drop(self, label: str) -> None:
        self.due.pop(label, None)
        if self.bars is not None and label in self.tasks:
            self.bars.remove_task(self.tasks.pop(label))
            if not self.tasks:
                self.bars.stop()
                self.bars = None


def _print(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


_show_progress: Callable[[str, int, int], None] = Display()
_show_note: Callable[[str], None] = _print


@contextmanager
def redirected(
    progress: Callable[[str, int, int], None], notes: Callable[[str], None] = _print
) -> Iterator[None]:
    """Hand all progress and notes to these functions, as a study's worker hands them to its parent."""
    global _show_progress, _show_note
    earlier = _show_progress, _show_note
    _show_progress, _show_note = progress, notes
    try:
        yield
    finally:
        _show_progress, _show_note = earlier


def update(label: str, done: int, total: int) -> None:
    _show_progress(label, done, total)


def track(items: Sequence[T], label: str) -> Iterator[T]:
    try:
        for done, item in enumerate(items):
            update(label, done, len(items))
            yield item
    finally:
        update(label, len(items), len(items))


def slices(count: int, size: int, label: str) -> Iterator[slice]:
    """Slices that cut `count` items into batches of `size`, with a progress bar."""
    return (slice(start, start + size) for start in track(range(0, count, size), label))


def note(message: str) -> None:
    _show_note(message)


def duration(seconds: float) -> str:
    """In words, such as `40 s`, `3 min 20 s` or `2 h 5 min`."""
    if round(seconds) < 60:
        return f"{seconds:.0f} s"
    if round(seconds, -1) < 3600:
        return "{:.0f} min {:.0f} s".format(*divmod(round(seconds, -1), 60)).removesuffix(" 0 s")
    return "{} h {} min".format(*divmod(round(seconds / 60), 60)).removesuffix(" 0 min")
