"""The stages of a study's work, and which of them can start."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from graphlib import TopologicalSorter

from vislab.errors import VislabError, mendable
from vislab.progress import note
from vislab.studies.workers.slots import Demand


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
    kind: str = "run"
    """Such as `tokenizer`. Stages of the same kind and arm take about equally long."""
    arm: str = ""
    seed: int = 0
    is_shared: bool = False
    """Whether it makes something for several runs. Its arm and seed are then those of the first."""
    demand: Demand = "a GPU"
    ranks: int = 1
    nodes: int = 1

    def __post_init__(self) -> None:
        self.key = self.key or self.name

    @property
    def earlier(self) -> list["Stage"]:
        return [*self.needs, *self.after]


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


class Schedule:
    """Which stages can start, and which have failed. Unless it is `quiet`, it notes each that ends."""

    def __init__(self, stages: Sequence[Stage], *, quiet: bool = False) -> None:
        self.stages, self.quiet = {stage.key: stage for stage in stages}, quiet
        self.position = {stage: number for number, stage in enumerate(stages)}
        self.graph = TopologicalSorter(
            {stage.key: [earlier.key for earlier in stage.earlier] for stage in stages}
        )
        self.graph.prepare()
        self.ready = [self.stages[key] for key in self.graph.get_ready()]
        self.errors: dict[str, str | None] = {}
        """By key, for each stage that has ended."""

    def take(self) -> Stage:
        """Hand out the earliest of the stages that are ready."""
        self.ready.remove(stage := min(self.ready, key=self.position.__getitem__))
        return stage

    def end(self, stage: Stage, error: Failure, seconds: float | None = None) -> None:
        """Note how the stage ended, and what it took. If it failed, so do the stages that need it."""
        if isinstance(error, Stop):
            raise error
        self.errors[stage.key] = error
        if not self.quiet:
            done = "done" if seconds is None else f"done in {seconds:.0f} s"
            status = f"FAILED. {error}" if error else done
            note(f"[{len(self.errors)}/{len(self.stages)}] {stage.name}: {status}")
        self.graph.done(stage.key)
        for later in [self.stages[key] for key in self.graph.get_ready()]:
            if failed := [self.stages[need.key].name for need in later.needs if self.errors[need.key]]:
                self.end(later, f"It needs {failed[0]}, which failed.")
            else:
                self.ready.append(later)

    @property
    def unfinished(self) -> list[Stage]:
        return [stage for key, stage in self.stages.items() if key not in self.errors]

    @property
    def failed(self) -> list[str]:
        return [self.stages[key].name for key, error in self.errors.items() if error]


def in_order(stages: Sequence[Stage]) -> list[Stage]:
    """Return the stages as one worker would do them."""
    schedule, order = Schedule(stages, quiet=True), []
    while schedule.ready:
        order.append(schedule.take())
        schedule.end(order[-1], None)
    return order
