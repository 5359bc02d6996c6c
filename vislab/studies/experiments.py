"""Studies whose arms are not image generators. Such a study names its `task`, a subclass of Experiment."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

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
from vislab.studies.consistency import require_as_planned
from vislab.studies.report.doubts import TRAINED, UNDERTRAINED
from vislab.studies.results import write_csv
from vislab.studies.workers.pool import Task
from vislab.user_code import code_of


class Stage(NamedTuple):
    """Work that runs share. It is done once, into the cache."""

    name: str
    shaped_by: Any
    build: Callable[[Path], object]

    @property
    def key(self) -> str:
        return fingerprint(self.name, self.shaped_by, *code_of(self.build))

    def folder(self) -> Path:
        keep_freed_memory()
        return cached("stages", self.key, self.build)


@dataclass
class Outcome:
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
class Experiment(ABC):
    """A subclass's fields are the settings of an arm."""

    metrics: ClassVar[dict[str, str]]
    """A caption for each rate that `measure` gives."""
    judged: ClassVar[Sequence[str]] = ("accuracy",)
    """The metrics on which claims are judged."""
    levels: ClassVar[Sequence[str]]

    @abstractmethod
    def inputs(self) -> dict[str, str]:
        """Refuse a mistake, and fingerprint the models and files that settings of these names stand for."""

    @abstractmethod
    def stages(self, seed: int) -> list[list[Stage]]:
        """What `measure` needs. Each list needs the one before it, and its stages can run side by side."""

    @abstractmethod
    def measure(self, seed: int, folder: Path) -> Outcome:
        """It may keep files of its own in the run's folder."""

    @cached_property
    def settings(self) -> dict[str, Any]:
        return asdict(self) | self.inputs()

    def shaping(self, *names: str) -> dict[str, Any]:
        return {name: self.settings[name] for name in names}


@dataclass
class Trial:
    """One seed of one arm."""

    experiment: Experiment
    seed: int
    folder: RunFolder
    settings: Identity = field(init=False)
    """The settings at planning time."""

    def __post_init__(self) -> None:
        kind = type(self.experiment)
        settings = {"seed_everything": self.seed, **self.experiment.settings}
        if not kind.__module__.startswith("vislab."):
            settings["task.class_path"] = f"{kind.__module__}.{kind.__qualname__}"
        self.settings = json.loads(json.dumps(settings | code_settings(settings)))

    @property
    def stored_config(self) -> dict[str, Any]:
        return {"seed_everything": self.seed, **asdict(self.experiment)}

    def check(self) -> None:
        """Refuse to work if the task's files or its code are no longer the planned ones."""
        current = replace(self, experiment=replace(self.experiment))
        require_as_planned(self.settings, current.settings)

    def build(self, stage: Stage) -> None:
        self.check()
        stage.folder()

    def __call__(self) -> None:
        self.check()
        folder = self.folder
        folder.check(self.settings)
        keep_freed_memory()
        with exclusive(folder.path):
            folder.start(self.stored_config, self.settings)
            precision = "bfloat16" if self.settings.get("dtype") == "bfloat16" else "32-true"
            folder.record(**environment(best_device(), precision, 1))
            device = device_label(best_device())
            note(f"The experiment of seed {self.seed} runs on {device} in {precision}.")
            outcome = self.experiment.measure(self.seed, folder.path)
            write_csv(folder / "metrics.csv", pd.DataFrame(outcome.scores).assign(step=0))
            write_json(folder / "ceilings.json", [])
            folder.record(faults=outcome.faults)
            folder.finish(asdict(outcome))


def trial_tasks(trials: dict[tuple[str, int], Trial]) -> list[Task]:
    shared: dict[str, Task] = {}
    runs = []
    for (arm, seed), trial in trials.items():
        if not trial.folder.finished:
            needs: list[Task] = []
            for stages in trial.experiment.stages(seed):
                tasks = []
                for stage in stages:
                    task = Task(f"{stage.name}, seed {seed}", partial(trial.build, stage), needs)
                    tasks.append(shared.setdefault(stage.key, task))
                needs = needs + tasks
            runs.append(Task(f"{arm}/seed{seed}", trial, needs))
    return [*shared.values(), *runs]
