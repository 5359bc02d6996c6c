"""A study on Slurm: its stages are submitted at once, and any later command finds them and goes on."""

import getpass
import pickle
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from time import sleep
from typing import Any
from uuid import uuid4

from vislab.errors import MachineFault, listing, require
from vislab.io.digests import fingerprint
from vislab.io.json_files import read_json, write_json
from vislab.processes import deferring_interrupt
from vislab.progress import note
from vislab.runs.store.identity import PHASES, Identity, differences, explain
from vislab.studies.workers import slurm_queue
from vislab.studies.workers.slurm_job import SlurmJob, read_outcome, write_outcome
from vislab.studies.workers.slurm_options import read_options
from vislab.studies.workers.stages import Schedule, Stage, Stop, in_order

SLURM_FORMAT = 1
RESUBMISSIONS = 10  # of a job that is lost
LONGEST_ARRAY = 1000  # that Slurm takes by default
POLL_SECONDS = 10


@dataclass
class Submission:
    """A study's jobs, from their submission until they are collected, as `slurm/jobs.json` holds them."""

    folder: Path
    options: Sequence[Sequence[str]] = ()
    """Keys and values, as they were typed."""
    threads: int = 1
    user: str = ""
    token: str = ""
    """Keeps the outcomes of these jobs apart from those of an earlier submission."""
    arms: dict[str, Identity] = field(default_factory=dict)
    jobs: dict[str, str] = field(default_factory=dict)
    """Slurm's id for each stage's key."""
    losses: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, study: Path) -> "Submission":
        folder, names = study.resolve() / "slurm", [entry.name for entry in fields(cls)[1:]]
        if not (folder / "jobs.json").exists():
            return cls(folder)
        stored = read_json(folder / "jobs.json", SLURM_FORMAT, *names)
        return cls(folder, **{name: stored[name] for name in names})

    def save(self) -> None:
        content = {name: value for name, value in vars(self).items() if name != "folder"}
        write_json(self.folder / "jobs.json", {"format_version": SLURM_FORMAT, **content})

    def close(self) -> None:
        """Forget the jobs, so that the next command submits whatever is unfinished. The options stay."""
        self.token, self.arms, self.jobs, self.losses = "", {}, {}, {}
        self.save()
        shutil.rmtree(self.folder / "outcomes", ignore_errors=True)

    @property
    def job_name(self) -> str:
        study = self.folder.parent
        own_name = re.sub(r"[^\w.-]", "_", f"{study.name}-{fingerprint(str(study))[:4]}")
        return read_options(self.options).get("job_name", own_name)

    @property
    def cancelling(self) -> str:
        return f"To cancel them: scancel --name={shlex.quote(self.job_name)}"

    def outcome_of(self, stage: Stage) -> Path:
        return self.folder / "outcomes" / f"{fingerprint(self.token, stage.key)}.json"

    def queued(self) -> dict[str, str]:
        """Return, by its stage's key, the state of each job that Slurm still holds."""
        states = slurm_queue.queued(self.user) if self.jobs else {}
        return {key: states[job_id] for key, job_id in self.jobs.items() if job_id in states}

    def cancel(self, keys: Sequence[str]) -> None:
        slurm_queue.cancel([self.jobs[key] for key in keys])

    def make_way(self, arms: Mapping[str, Identity], *, on_slurm: bool) -> None:
        """Refuse a command that would clash with queued jobs. If none is queued, it starts afresh."""
        clash = None if on_slurm else "Add --slurm to see their state, and to collect them."
        for arm in self.arms.keys() & arms.keys() if on_slurm else ():
            changed = differences(self.arms[arm], {**arms[arm], PHASES: self.arms[arm].get(PHASES)})
            if changed:
                clash = f"They train another {arm} ({explain(changed, 'submitted', 'requested')})."
        if self.jobs and clash:
            is_busy = shutil.which("squeue") and self.queued()
            require(not is_busy, f"{self.folder.parent} has jobs on Slurm. {clash} {self.cancelling}")
            self.close()

    def submit(self, stages: Sequence[Stage], unfinished: set[str]) -> None:
        """Submit stages, given in order. Those that wait for the same jobs, and are alike, form an array."""
        arrays: dict[tuple[frozenset[str], int, int], list[Stage]] = {}
        for stage in stages:
            awaited = frozenset(earlier.key for earlier in stage.earlier) & unfinished
            arrays.setdefault((awaited, stage.nodes, stage.ranks), []).append(stage)
        for (awaited, nodes, ranks), members in arrays.items():
            options = self.options_for(sorted(self.jobs[key] for key in awaited), nodes, ranks)
            for start in range(0, len(members), LONGEST_ARRAY):
                array = members[start : start + LONGEST_ARRAY]
                jobs = [self.job_for(stage, awaited) for stage in array]
                with deferring_interrupt():  # or a job might run of which there is no record
                    job_ids = slurm_queue.submit(jobs, self.folder, options)
                    self.jobs |= {stage.key: job_id for stage, job_id in zip(array, job_ids, strict=True)}
                    self.save()

    def options_for(self, awaited_ids: Sequence[str], nodes: int, ranks: int) -> dict[str, Any]:
        """A job starts however the awaited ones end, and then reads their outcomes."""
        chosen = read_options(self.options)
        options = {"job_name": self.job_name, "nodes": nodes, "ntasks_per_node": ranks, **chosen}
        if "cpus_per_gpu" not in chosen:  # Slurm takes only one of the two
            options.setdefault("cpus_per_task", self.threads)
        if awaited_ids:
            own_dependency = ":".join(["afterany", *awaited_ids])
            options["dependency"] = ",".join(filter(None, [chosen.get("dependency"), own_dependency]))
        return options

    def job_for(self, stage: Stage, awaited: frozenset[str]) -> SlurmJob:
        needs = [self.outcome_of(earlier) for earlier in stage.needs if earlier.key in awaited]
        after = [self.outcome_of(earlier) for earlier in stage.after if earlier.key in awaited]
        return SlurmJob(
            stage.name, pickle.dumps(stage.work), self.threads, self.outcome_of(stage), needs, after
        )


def check_options(options: Sequence[Sequence[str]], study: Path) -> None:
    """Refuse a mistake before the study is planned."""
    require("%" not in str(study.resolve()), f"Slurm takes a % in {study} for a pattern. Name another --out.")
    slurm_queue.executor_for(study / "slurm", read_options(options))


def run_slurm(
    stages: Sequence[Stage],
    study: Path,
    arms: Mapping[str, Identity],
    options: Sequence[Sequence[str]] = (),
    threads: int | None = None,
    wait: bool = False,
) -> list[str] | None:
    """Submit the stages that have no job. Once all have ended, return the names of those that failed.

    Without `options` and `threads`, those of the study's last submission are taken.
    """
    submission = Submission.of(study)
    if options and submission.jobs and read_options(options) != read_options(submission.options):
        note("The new options of --slurm apply only to jobs that are submitted from now on.")
    if options:
        submission.options, submission.threads = options, 1
    elif submission.options:
        note(f"As last time: --slurm {shlex.join(map('='.join, submission.options))}")
    submission.threads = threads or submission.threads
    if not submission.jobs:
        submission.user, submission.token = getpass.getuser(), uuid4().hex
    submission.arms |= arms

    schedule = Schedule(stages)
    try:
        has_ended = _follow(submission, schedule) if wait else _look(submission, schedule)
    except (Stop, KeyboardInterrupt) as error:
        if wait or isinstance(error, Stop):
            submission.cancel(list(submission.queued()))
            note("The study's jobs are cancelled.")
        if isinstance(error, Stop):
            submission.close()
        raise
    if not has_ended:
        return None
    submission.close()
    return schedule.failed


def _look(submission: Submission, schedule: Schedule) -> bool:
    if not (states := _advance(submission, schedule)):
        return True
    print(_describe(states, schedule))
    print(f"The jobs go on without this command. {submission.cancelling}")
    print("Repeat it to see their state, to submit lost jobs again, and at the end to write the report.")
    return False


def _follow(submission: Submission, schedule: Schedule) -> bool:
    shown = None
    while True:
        try:
            if not (states := _advance(submission, schedule)):
                return True
            state = _describe(states, schedule)
        except MachineFault as error:  # a controller that does not answer has lost no job
            state = f"{error} Trying again."
        if state != shown:
            note(shown := state)
        sleep(POLL_SECONDS)


def _advance(submission: Submission, schedule: Schedule) -> dict[str, str]:
    """Take in the outcomes, submit what has no job, and return the state of each job that is left."""
    states = submission.queued()  # first, so that a job that ends meanwhile is not taken for lost
    _take_outcomes(submission, schedule, states)
    pending = [key for key in states if states[key].startswith("pending")]
    stages = in_order(list(schedule.stages.values()))
    unfinished = [stage for stage in stages if stage.key not in schedule.errors]

    missing: dict[str, Stage] = {}
    for stage in unfinished:
        awaits_lost_job = any(earlier.key in missing for earlier in stage.earlier)
        if stage.key not in states or (awaits_lost_job and stage.key in pending):
            missing[stage.key] = stage
    needless = [key for key in pending if key in missing or key in schedule.errors]
    submission.cancel(needless)
    for key, stage in missing.items():
        if (job_id := submission.jobs.pop(key, None)) and stage in schedule.ready:
            submission.losses[key] = submission.losses.get(key, 0) + 1
            note(f"{stage.name}: job {job_id} ended without a result, and is submitted again.")
    submission.submit(list(missing.values()), {stage.key for stage in unfinished})
    return {key: states[key] for key in states if key not in needless} | dict.fromkeys(missing, "submitted")


def _take_outcomes(submission: Submission, schedule: Schedule, states: Mapping[str, str]) -> None:
    def is_given_up(stage: Stage) -> bool:
        return stage.key not in states and submission.losses.get(stage.key, 0) >= RESUBMISSIONS

    def has_ended(stage: Stage) -> bool:
        return submission.outcome_of(stage).exists() or is_given_up(stage)

    while stage := next(filter(has_ended, schedule.ready), None):
        schedule.ready.remove(stage)
        if not (file := submission.outcome_of(stage)).exists():
            write_outcome(file, f"It was lost {RESUBMISSIONS + 1} times, perhaps for lack of memory.")
        failure = read_outcome(file)
        if isinstance(failure, str):
            failure += f" Its log: {submission.folder}/{submission.jobs.get(stage.key)}_0_log.*"
        schedule.end(stage, failure)


def _describe(states: Mapping[str, str], schedule: Schedule) -> str:
    by_state: dict[str, list[str]] = {}
    for key, state in states.items():
        by_state.setdefault(state, []).append(schedule.stages[key].name if key in schedule.stages else key)
    return "\n".join(f"{len(names)} {state}: {listing(names, 6)}" for state, names in by_state.items())
