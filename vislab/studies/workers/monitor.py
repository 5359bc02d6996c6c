"""A study's one progress display: what each worker does, and the time that is left."""

import sys
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from time import monotonic
from typing import TYPE_CHECKING

from vislab.progress import LINE_SECONDS, QUIET_SECONDS, duration, note
from vislab.studies.workers.stages import Failure, Schedule, Stage

if TYPE_CHECKING:
    from rich.live import Live

DRAW_SECONDS = 0.5  # between two drawings on a terminal
BAR_WIDTH = 20


@dataclass
class Loop:
    """A loop that a stage is in, such as its training. A resumed one begins above 0."""

    began: float
    first: int
    done: int
    total: int
    seconds_left: float = 0

    def advance(self, done: int) -> None:
        self.done = done
        if done > self.first:
            self.seconds_left = (monotonic() - self.began) * (self.total - done) / (done - self.first)


class Monitor:
    """It draws bars on a terminal, and elsewhere writes a plain line from time to time.

    A stage is expected to take as long as those of its kind and arm have taken, or else those of its kind.
    """

    def __init__(self, schedule: Schedule, workers: int) -> None:
        self.schedule, self.workers = schedule, workers
        self.began = monotonic()
        self.started: dict[Stage, float] = {}
        self.loops: dict[Stage, dict[str, Loop]] = {}
        self.seconds: dict[Stage, float] = {}
        """What each stage took, if it succeeded."""
        self.is_terminal = sys.stderr.isatty()
        self.due = self.began + (QUIET_SECONDS if self.is_terminal else LINE_SECONDS)
        self.live: Live | None = None

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *_: object) -> None:
        if self.live:
            self.live.stop()

    def start(self, stage: Stage) -> None:
        self.started[stage], self.loops[stage] = monotonic(), {}

    def update(self, stage: Stage, label: str, done: int, total: int) -> None:
        if done >= total:
            self.loops[stage].pop(label, None)
        else:
            self.loops[stage].setdefault(label, Loop(monotonic(), done, done, total)).advance(done)
        self.show()

    def end(self, stage: Stage, failure: Failure) -> None:
        seconds = monotonic() - self.started.pop(stage)
        del self.loops[stage]
        if not failure:
            self.seconds[stage] = seconds
        self.schedule.end(stage, failure, seconds)

    def time_left(self) -> tuple[float, bool]:
        """Return the seconds, and whether they count every stage: a kind that has not run yet is unknown."""
        elapsed = {stage: monotonic() - started for stage, started in self.started.items()}
        in_loops = {
            stage: max((loop.seconds_left for loop in loops.values()), default=0)
            for stage, loops in self.loops.items()
        }
        projected = {stage: elapsed[stage] + left for stage, left in in_loops.items() if left}
        taken, so_far = _means(self.seconds), _means(projected)

        left, is_whole = [], True
        for stage in self.schedule.unfinished:
            alike = [(stage.kind, stage.arm), (stage.kind, None)]
            known = [means[key] for key in alike for means in (taken, so_far) if key in means]
            is_whole &= bool(known)
            expected = known[0] if known else 0
            left.append(max(expected - elapsed.get(stage, 0), in_loops.get(stage, 0)))
        return max([sum(left) / self.workers, *left]), is_whole

    def show(self) -> None:
        if monotonic() < self.due:
            return
        self.due = monotonic() + (DRAW_SECONDS if self.is_terminal else LINE_SECONDS)
        seconds, is_whole = self.time_left()
        headline = f"{len(self.schedule.errors)} of {len(self.schedule.stages)} stages have ended"
        if seconds >= 1:
            headline += f", {'about' if is_whole else 'at least'} {duration(seconds)} left"
        rows = [(headline, len(self.schedule.errors), len(self.schedule.stages))]
        for stage, loops in self.loops.items():
            label, loop = next(iter(loops.items()), ("", None))  # the outermost
            if loop:
                rows.append((f"{stage.name}: {label} {loop.done}/{loop.total}", loop.done, loop.total))
            else:
                rows.append((stage.name, 0, 1))
        if self.is_terminal:
            self.draw(rows)
        else:
            note("; ".join(text for text, _, _ in rows))

    def draw(self, rows: list[tuple[str, int, int]]) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 1))
        for text, done, total in rows:
            table.add_row(ProgressBar(total, done, BAR_WIDTH), Text(text))
        if self.live is None:
            self.live = Live(
                console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
            )
            self.live.start()
        self.live.update(table, refresh=True)


def _means(seconds: dict[Stage, float]) -> dict[tuple[str, str | None], float]:
    """By kind and arm, and under the arm None for all of a kind."""
    groups: dict[tuple[str, str | None], list[float]] = defaultdict(list)
    for stage, value in seconds.items():
        groups[stage.kind, stage.arm].append(value)
        groups[stage.kind, None].append(value)
    return {key: fmean(values) for key, values in groups.items()}
