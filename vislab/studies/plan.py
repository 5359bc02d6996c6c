"""From a study to a checked job for each arm and seed, and from those to the stages that are still to do.

`Plan` holds what is the same for every study. `TaskPlan` and `GeneratorPlan` add what their arms need.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from vislab.config.parser import from_arguments
from vislab.config.specs import class_path
from vislab.errors import VislabError, require
from vislab.io.files import require_empty
from vislab.io.yaml_files import inline, typed
from vislab.runs.job import Job
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import (
    IDENTITY_VERSION,
    PHASES,
    STEPS,
    Identity,
    differences,
    explain,
    flatten,
    unseeded,
)
from vislab.studies import lengthening, probing
from vislab.studies.consistency import (
    LENGTH,
    NEW_FOLDER,
    arm_identity,
    by_arm,
    only,
    require_alike,
    require_comparable,
    without,
)
from vislab.studies.grid import Grid, is_number
from vislab.studies.results import (
    STUDY_FORMAT,
    probes_in_table,
    read_description,
    require_averageable,
    stored_runs,
)
from vislab.studies.spec import Study
from vislab.studies.task import Task, TaskJob
from vislab.studies.workers.stages import Stage

Run = tuple[str, int]
"""An arm and a seed."""
AnyJob = TypeVar("AnyJob", bound=Job | TaskJob)


class Plan(ABC, Generic[AnyJob]):
    """A job for every arm and seed. A mistake in any of them stops the study before it starts."""

    def __init__(self, study: Study, out: Path, changes: Sequence[str]) -> None:
        self.study, self.out, self.changes = study, out, changes
        self.about = _stored_description(study, out)
        self.stored = stored_runs(out) if self.about else []
        self.sources: dict[str, str] = {}
        """A fingerprint of each arm's `data` settings."""
        self.lengths: dict[str, int] = {}
        """The training steps that this command asks of each arm, even of one that it skips."""
        self.arms: dict[str, Identity] = {}
        """What the runs of each arm of this command will be."""
        jobs: dict[str, dict[int, AnyJob]] = {}
        for arm, arguments in study.arms.items():
            folders = {seed: out.resolve() / "runs" / arm / f"seed{seed}" for seed in study.seeds}
            try:
                jobs[arm] = self.make_jobs(arm, [*arguments, *changes], folders)
                self.arms[arm] = unseeded(jobs[arm][study.seeds[0]].settings)
            except VislabError as error:
                raise VislabError(f"Arm {arm}: {error}") from None
        self.jobs: dict[Run, AnyJob] = {(arm, seed): jobs[arm][seed] for seed in study.seeds for arm in jobs}

        self._require_same_arms()
        self._require_same_inputs()
        begun = lengthening.under_way(self.about.get("lengthening", {}), self.stored)
        self.targets = lengthening.targets_of(self.lengths, begun, self.stored, self.jobs)
        """The new length of each arm that is being lengthened."""
        self.stops = lengthening.stops_by_arm(self.arms, self.stored)
        for arm, stops in self.stops.items():
            self.arms[arm] |= {PHASES: lengthening.phases_of(stops)} if stops else {}

        self.identities = require_averageable(
            [run for run in self.stored if run.arm not in self.arms], self.targets
        )
        """Of every arm that the study will hold, with the judges of its stored runs."""
        stored = by_arm(self.stored)
        for arm, identity in self.arms.items():
            self.identities[arm] = identity | only(arm_identity(stored.get(arm, [])), "judge")
        require_comparable(self.identities, self.about.get("sources", {}) | self.sources, study.compare)

    @abstractmethod
    def make_jobs(self, arm: str, arguments: list[str], folders: dict[int, Path]) -> dict[int, AnyJob]:
        """Return the arm's checked job for each seed."""

    @abstractmethod
    def read_skipped(self, arm: str, *, with_inputs: bool) -> Identity:
        """Read the settings of an arm that this command skips. If asked, fingerprint its data anew."""

    @abstractmethod
    def unopened(self, job: AnyJob) -> AnyJob:
        """Return a copy that has read no file yet."""

    @abstractmethod
    def missing_stages(self) -> Iterable[Stage]:
        """Give what is still to do, most urgent first within a seed. A shared stage may come many times."""

    @abstractmethod
    def own_description(self) -> dict[str, Any]:
        """Return the entries of `study.json` that depend on the kind of study."""

    def _require_same_arms(self) -> None:
        """Refuse stored runs that differ from the requested ones, other than by being shorter."""
        own = [run for run in self.stored if run.arm in self.arms]
        for run in own:
            changed = without(differences(run.identity, self.arms[run.arm]), PHASES)
            if STEPS in changed and run.steps < self.arms[run.arm][STEPS]:
                del changed[STEPS]
            folder = self.out if len(self.out.parts) > 1 else f"./{self.out}"
            advice = f"{NEW_FOLDER} To go on with the folder's own settings: vislab study {folder}"
            if list(changed) == [STEPS]:
                advice = f"Set {STEPS} to {run.steps} to lengthen all runs, or name a new folder with --out."
            require(
                not changed, f"{self.out} holds another {run.arm} ({run.name}: {explain(changed)}). {advice}"
            )
        for runs in by_arm(own).values():
            require_alike(runs, ignoring=LENGTH)

    def _require_same_inputs(self) -> None:
        """Refuse a claim on a stored arm that this command skips, if that arm's data has changed."""
        compared = {arm for first, _, second in self.study.compare for arm in (first, second)}
        for arm, runs in by_arm(run for run in self.stored if run.arm in self.study.skipped).items():
            try:
                current = self.read_skipped(arm, with_inputs=arm in compared)
            except VislabError as error:
                require(arm not in compared, f"Arm {arm}, which `compare` names: {error}")
                continue
            changed = differences(only(arm_identity(runs), *current), current)
            require(not changed, f"The stored arm {arm} ran on other data ({explain(changed)}). {NEW_FOLDER}")

    def is_done(self, run: Run) -> bool:
        folder, target = self.jobs[run].folder, self.targets.get(run[0])
        return folder.finished and (target is None or lengthening.length_of(folder) == target)

    def stages(self) -> list[Stage]:
        """Return what is still to do, with each piece of work once, and seed by seed.

        What a seed's runs share comes one seed early, so that no worker has to wait for it.
        """
        by_key: dict[str, Stage] = {}
        for stage in self.missing_stages():
            by_key.setdefault(stage.key, stage)
        position = {seed: number for number, seed in enumerate(self.study.seeds)}

        def turn(stage: Stage) -> tuple[int, int]:
            return (position[stage.seed] - 1, 0) if stage.is_shared else (position[stage.seed], 1)

        return sorted(by_key.values(), key=turn)

    def stage(
        self, kind: str, run: Run, work: Callable[[AnyJob], object], name: str = "", **options: Any
    ) -> Stage:
        """Make a stage whose worker reads the run's data and code anew, and works if they are as planned."""
        (arm, seed), job = run, self.jobs[run]
        name = name or (run_name(run) if kind == "run" else f"{kind} of {run_name(run)}")
        checked_work = partial(_work_as_planned, work, self.unopened(job), job.settings)
        return Stage(name, checked_work, kind=kind, arm=arm, seed=seed, **options)

    def description(self, earlier: Mapping[str, Any]) -> dict[str, Any]:
        """Return `study.json`, in which this command adds to what the `earlier` ones wrote."""
        study = self.study
        first_jobs = {arm: self.jobs[arm, study.seeds[0]] for arm in study.arms}
        configs = {arm: job.stored_config for arm, job in first_jobs.items()}
        about: dict[str, Any] = {"format_version": STUDY_FORMAT, "warnings": [], "caveats": {}, **earlier}
        about |= {
            "name": study.name,
            "description": study.description,
            "compare": study.compare,
            "grid_claims": study.grid_claims,
            "identity_version": IDENTITY_VERSION,
            "seeds": sorted({*earlier.get("seeds", ()), *study.seeds}),
            "explain": study.explain,
            "lengthening": self.targets,
        }
        added: dict[str, Any] = {
            "arms": list(study.arms),
            "probes": study.probes,
            "grid": resolved_grid(study.grid, configs),
            "configs": configs,
            "sources": self.sources,
        }
        for key, entries in (added | self.own_description()).items():
            if isinstance(entries, list):
                about[key] = list(dict.fromkeys([*earlier.get(key, []), *entries]))
            elif entries:
                about[key] = earlier.get(key, {}) | entries
        if grid := about.get("grid"):  # in the file's order, whichever arms ran first: effects depend on it
            about["grid"] = {arm: grid[arm] for arm in [*study.grid, *grid] if arm in grid}
        return about

    def overview(self) -> str:
        """List the runs, and the settings in which the arms differ from the first."""
        lines = []
        for run, job in self.jobs.items():
            state = "done" if self.is_done(run) else "longer" if job.folder.finished else "to run"
            lines.append(f"{state:6}  {run_name(run)}")
        (first, base), *others = self.arms.items()
        for arm, settings in others:
            lines.append(f"\n{arm}, against {first}:")
            lines += [f"  {key}: {old} -> {new}" for key, (old, new) in differences(base, settings).items()]
        return "\n".join([*lines, *lengthening.warnings(self.arms)])


class TaskPlan(Plan[TaskJob]):
    """The plan of a study that names a `task`."""

    def __init__(self, task: type[Task], study: Study, out: Path, changes: Sequence[str]) -> None:
        self.task = task
        super().__init__(study, out, changes)

    def make_jobs(self, arm: str, arguments: list[str], folders: dict[int, Path]) -> dict[int, TaskJob]:
        task = from_arguments(self.task, arguments)
        return {seed: TaskJob(task, seed, RunFolder(path)) for seed, path in folders.items()}

    def read_skipped(self, arm: str, *, with_inputs: bool) -> Identity:
        task = from_arguments(self.task, [*self.study.skipped[arm], *self.changes])
        return task.inputs() if with_inputs else {}

    def unopened(self, job: TaskJob) -> TaskJob:
        return replace(job, task=replace(job.task))

    def missing_stages(self) -> Iterable[Stage]:
        for run, job in self.jobs.items():
            if not self.is_done(run):
                needs = job.task.stages(job.seed)
                for need in needs:
                    name, work = f"{need.name}, seed {job.seed}", partial(_build, need)
                    yield self.stage(
                        need.name, run, work, name, needs=need.needs, key=need.key, is_shared=True
                    )
                yield self.stage("run", run, TaskJob.run, needs=needs)

    def own_description(self) -> dict[str, Any]:
        declared = {name: getattr(self.task, name) for name in ("metrics", "judged", "levels")}
        return {"task": declared | {"class_path": class_path(self.task)}}


def run_name(run: Run) -> str:
    return "{}/seed{}".format(*run)


def resolved_grid(grid: Grid, configs: Mapping[str, Mapping[str, Any]]) -> Grid:
    """Return the grid of the arms in `configs`, with the values that they run with, which `--set` changes."""
    resolved = {}
    for arm in (arm for arm in configs if arm in grid):
        settings, values = flatten(configs[arm]), {}
        for key, written in grid[arm]["values"].items():
            value = settings.get(key, typed(written))
            values[key] = value if is_number(value) or isinstance(value, str) else inline(value)
        resolved[arm] = {"arm": grid[arm]["arm"], "values": values}
    return resolved


def _stored_description(study: Study, out: Path) -> dict[str, Any]:
    """Read the folder's `study.json`, which must be this study's. An empty folder has none."""
    if not (out / "study.json").exists():
        require_empty(out)
        return {}
    about = read_description(out)
    require(
        about["name"] == study.name, f"{out} holds the study {about['name']}. Name a new folder with --out."
    )
    probing.require_same(out, about.get("probes", {}), study.probes, probes_in_table(out))
    return about


def _work_as_planned(work: Callable[[AnyJob], object], job: AnyJob, planned: Identity) -> None:
    job = deepcopy(job)  # so that the stage does not keep the opened data alive
    changed = differences(planned, job.settings)
    require(
        not changed,
        f"Its files changed after the study began ({explain(changed, 'planned', 'now')}). {NEW_FOLDER}",
    )
    work(job)


def _build(stage: Stage, _: TaskJob) -> None:
    stage.work()
