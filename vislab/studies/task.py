"""What a study's `task` names: an experiment on something other than an image generator."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from vislab.faults import Fault
from vislab.io.cache import cached
from vislab.io.digests import fingerprint
from vislab.io.files import exclusive
from vislab.io.json_files import write_json
from vislab.metrics.scores import Score
from vislab.progress import note
from vislab.runs.store.folder import RunFolder, environment
from vislab.runs.store.identity import Identity, code_settings
from vislab.runtime import best_device, device_label, keep_freed_memory
from vislab.studies.results import write_csv
from vislab.studies.statistics import TRAINED, UNDERTRAINED
from vislab.studies.workers.stages import Stage
from vislab.user_code import code_of


class CachedStage(Stage):
    """A stage that `build`s a folder in the cache. Runs share it if all that it is `shaped_by` is equal."""

    def __init__(
        self, name: str, shaped_by: Any, build: Callable[[Path], object], needs: Sequence[Stage] = ()
    ) -> None:
        super().__init__(name, self.folder, needs, key=fingerprint(name, shaped_by, *code_of(build)))
        self.build = build

    def folder(self) -> Path:
        """Return the folder, which is built first if the cache lacks it."""
        keep_freed_memory()
        return cached("stages", self.key, self.build)


@dataclass
class Outcome:
    """What one run of a task measured."""

    scores: list[Score] = field(default_factory=list)
    examples: list[dict[str, Any]] = field(default_factory=list)
    """Each with a `cell`, a `prompt`, an `output`, and whether that is `right`."""
    warnings: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    """What bars a verdict on this run, such as a leak."""

    def check_training(self, subject: str, seen_accuracy: float, n: int) -> None:
        """Add the score `undertrained`, which is 1 if `subject` fails on what it was trained for."""
        is_undertrained = seen_accuracy < TRAINED
        self.scores.append(Score(cell="all", level=0, metric=UNDERTRAINED, value=float(is_undertrained), n=n))
        if is_undertrained:
            self.warnings.append(f"Undertrained: {subject} scores under {TRAINED:.0%} on seen cells.")


@dataclass
class Task(ABC):
    """A subclass's fields are the settings of an arm."""

    metrics: ClassVar[dict[str, str]]
    """A caption for each rate that `measure` gives."""
    judged: ClassVar[Sequence[str]] = ("accuracy",)
    """The metrics on which claims are judged."""
    levels: ClassVar[Sequence[str]]

    @abstractmethod
    def inputs(self) -> dict[str, str]:
        """Refuse a mistake, and fingerprint the models and files that settings of these names stand for."""

    def stages(self, seed: int) -> list[CachedStage]:
        """Return all the stages that must end before `measure` starts."""
        return []

    @abstractmethod
    def measure(self, seed: int, folder: Path) -> Outcome:
        """Score one seed. It may keep files of its own in the run's folder."""

    @cached_property
    def settings(self) -> dict[str, Any]:
        return asdict(self) | self.inputs()

    def shaping(self, *names: str) -> dict[str, Any]:
        return {name: self.settings[name] for name in names}


@dataclass
class TaskJob:
    """All that decides what one run of a task will be, as a `Job` does for a generator."""

    task: Task
    seed: int
    folder: RunFolder

    @cached_property
    def settings(self) -> Identity:
        kind = type(self.task)
        settings = {"seed_everything": self.seed, **self.task.settings}
        if not kind.__module__.startswith("vislab."):
            settings["task.class_path"] = f"{kind.__module__}.{kind.__qualname__}"
        return json.loads(json.dumps(settings | code_settings(settings)))

    @property
    def stored_config(self) -> dict[str, Any]:
        return {"seed_everything": self.seed, **asdict(self.task)}

    def run(self) -> None:
        folder, device = self.folder, best_device()
        folder.check(self.settings)
        keep_freed_memory()
        with exclusive(folder.path):
            folder.start(self.stored_config, self.settings)
            precision = "bfloat16" if self.settings.get("dtype") == "bfloat16" else "32-true"
            folder.record(**environment(device, precision, 1))
            note(f"The experiment of seed {self.seed} runs on {device_label(device)} in {precision}.")
            outcome = self.task.measure(self.seed, folder.path)
            write_csv(folder / "metrics.csv", pd.DataFrame(outcome.scores).assign(step=0))
            write_json(folder / "ceilings.json", [])
            folder.record(faults=outcome.faults)
            folder.finish(asdict(outcome))
