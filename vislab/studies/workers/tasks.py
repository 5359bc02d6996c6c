"""From a plan of generators to the tasks of its workers. Each checks that it still is what was planned."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_only

from vislab import explain as explaining
from vislab.datasets.registry import Data
from vislab.errors import require
from vislab.io.digests import fingerprint
from vislab.io.files import exclusive
from vislab.io.yaml_files import dump_yaml
from vislab.metrics.judges.store import cached_judges, judges_key, load_jury
from vislab.processes import call_tethered
from vislab.runs.job import Job
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import Identity, Role, differences, explain, role_of
from vislab.runtime import on_device
from vislab.studies import probing
from vislab.studies.consistency import Record, arm_identity, only, require_as_planned, without
from vislab.studies.plan import Plan
from vislab.studies.report import explained
from vislab.studies.report.figures import reconstructions
from vislab.studies.tokenizer_check import check_reconstructions
from vislab.studies.workers.pool import Task
from vislab.studies.workers.slots import demand_of
from vislab.training.execute import execute, trained_tokenizer
from vislab.training.trainer import ignores_slurm

Run = tuple[str, int]


@dataclass
class Order:
    """A job as a worker gets it: with its planned identity, and without its open dataset."""

    job: Job
    planned: Identity

    @classmethod
    def of(cls, job: Job) -> "Order":
        opened: dict[str, Data] = {}
        tokenizer = replace(job.tokenizer, opened=opened) if isinstance(job.tokenizer, Job) else job.tokenizer
        return cls(Job(job.config, tokenizer, opened), job.settings)

    def checked(self) -> Job:
        """The job, once the worker has opened its data and read its code anew."""
        require_as_planned(self.planned, self.job.settings)
        return self.job


@dataclass
class Judges:
    """The judges of the study's earlier runs on the same data, and a file that holds them, if any is left."""

    fingerprints: Identity
    file: Path | None


def tasks_for(jobs: Plan) -> list[Task]:
    """Tokenizers and judges first, each once. Runs that differ only in sampling train once, too."""
    shared: dict[str, Task] = {}
    tasks: dict[Run, Task] = {}
    reopenings: dict[Task, Task] = {}
    judges: dict[str, Judges] = {}
    trainers = _trainers(jobs)
    missing = [run for run in jobs if not jobs.is_done(*run)]
    positions = {seed: position for position, seed in enumerate(dict.fromkeys(seed for _, seed in jobs))}
    for arm, seed in sorted(missing, key=lambda run: (positions[run[1]], trainers[run] != run)):
        job, trainer = jobs[arm, seed], trainers[arm, seed]
        order, new_task = Order.of(job), partial(Task, demand=demand_of(job))
        task = new_task(f"{arm}/seed{seed}", partial(_take_weights, order, jobs[trainer].folder))
        tasks[arm, seed] = task
        task.ranks, task.nodes = job.ranks, job.config["trainer"]["num_nodes"]
        if trainer != (arm, seed):
            task.needs = [tasks[trainer]] if trainer in tasks else []
            if job.folder.started and Plan.stored_steps(job.folder) < job.steps:
                reopening = new_task(f"reopening {task.name}", partial(_reopen, order), task.needs)
                task.needs = [reopening]
                reopenings[task] = reopening
            continue
        if arm not in judges:
            judges[arm] = _earlier_judges(job, jobs.stored)
        task.work = partial(_train, order, jobs.stops(arm), judges[arm])
        if job.folder.checkpoint.exists():  # it has its own tokenizer and judge
            continue
        if isinstance(job.tokenizer, Job):
            tokenizer_task = new_task(f"tokenizer of {task.name}", partial(_tokenizer, order))
            task.needs.append(shared.setdefault(job.tokenizer.key, tokenizer_task))
        if judges[arm].file and not _is_launched(job):  # it takes the study's
            continue
        key = judges_key(job.data.source, job.model["evaluation"]["judge_steps"], job.encoder)
        task.needs.append(shared.setdefault(key, new_task("judge", partial(_judge, order))))
    runs = [step for task in tasks.values() for step in (reopenings.get(task), task) if step]
    return [*shared.values(), *runs]


def with_checks(tasks: list[Task], jobs: Plan, study: Path) -> list[Task]:
    """In a study without runs, no generator trains until the first seed's default tokenizers have passed."""
    if jobs.stored:
        return tasks
    by_name = {task.name: task for task in tasks}
    first_seed = next(seed for _, seed in jobs)
    trainers = _trainers(jobs)
    checks: dict[Path, Task] = {}
    for arm in jobs.default_tokenizers:
        job = jobs[arm, first_seed]
        trainer = by_name[
            "{}/seed{}".format(*trainers[arm, first_seed])
        ]  # it needs the tokenizer and the judge
        if isinstance(job.tokenizer, Job):
            work = partial(_check, Order.of(job), study.resolve())
            check = Task(f"reconstructions of {trainer.name}", work, trainer.needs, demand=demand_of(job))
            checks.setdefault(reconstructions.picture_of(study, job.settings), check)
    for arm, seed in jobs:
        by_name[f"{arm}/seed{seed}"].after = list(checks.values())
    return [*checks.values(), *tasks]  # first, so that each starts as soon as it can


def with_probes(
    tasks: list[Task], jobs: Plan, entries: probing.Entries, earlier: probing.Entries
) -> list[Task]:
    """The tasks, and after them one for each run that lacks a probe's result.

    A lengthened run loses its results, so it also repeats the `earlier` entries, which its file has dropped.
    """
    by_name = {task.name: task for task in tasks}
    probes = []
    for (arm, seed), job in jobs.items():
        wanted = {**earlier, **entries} if arm in jobs.targets else entries
        run = by_name.get(f"{arm}/seed{seed}")
        if wanted and (run or not all(probing.file_of(job.folder, name).exists() for name in wanted)):
            work = partial(_probe, Order.of(job), wanted)
            needs = [run] if run else []
            probes.append(Task(f"probes of {arm}/seed{seed}", work, needs, demand=demand_of(job)))
    return tasks + probes


def with_explanations(tasks: list[Task], jobs: Plan) -> list[Task]:
    """The tasks, and after them one for the first seed of each arm, unless its last weights are explained."""
    by_name = {task.name: task for task in tasks}
    first_seed = min(seed for _, seed in jobs)
    explanations = []
    for arm in jobs.arms:
        job, name = jobs[arm, first_seed], f"{arm}/seed{first_seed}"
        run = by_name.get(name)
        if run or (job.folder.checkpoint.exists() and not explained.is_current(job.folder)):
            work = partial(_explain, Order.of(job))
            needs = [run] if run else []
            explanations.append(Task(f"explanation of {name}", work, needs, demand=demand_of(job)))
    return tasks + explanations


def _trainers(jobs: Plan) -> dict[Run, Run]:
    """For each run, the one that trains its weights: the furthest of those with the same weights."""
    groups: dict[str, list[Run]] = {}
    for (arm, seed), job in jobs.items():
        training = {key: value for key, value in job.settings.items() if role_of(key) is not Role.SAMPLING}
        if "trainer.callbacks" in job.settings:  # one may stop training by what the samples score
            training = job.settings
        groups.setdefault(fingerprint(training, jobs.stops(arm)), []).append((arm, seed))

    def progress(run: Run) -> tuple[bool, int]:
        folder = jobs[run].folder
        if not folder.checkpoint.exists():
            return False, -folder.finished  # one whose weights were removed has none to give
        return jobs.is_done(*run), 1 + len(folder.measured_steps())

    trainers = {}
    for runs in groups.values():
        furthest = max(runs, key=progress)
        for run in runs:
            has_curve = len(jobs[run].folder.measured_steps()) > 1
            trainers[run] = run if has_curve and jobs[run].folder.checkpoint.exists() else furthest
    return trainers


def _earlier_judges(job: Job, records: Sequence[Record]) -> Judges:
    keys = ["data.fingerprint", "model.evaluation.judge_steps"]
    keys += ["model.evaluation.encoder"] if job.data.source.photographs else []
    alike = [record for record in records if only(record.identity, *keys) == only(job.settings, *keys)]
    judged = [record for record in alike if only(record.identity, "judge")]
    judged.sort(key=lambda record: len(only(record.identity, "judge")))
    files = [record.folder / "judge.pt" for record in reversed(judged) if record.folder]
    fingerprints = without(only(arm_identity(judged), "judge"), "judge.own")
    return Judges(fingerprints, next(filter(Path.exists, files), None))


def _tokenizer(order: Order) -> None:
    job = order.checked()
    with on_device(job.device) if job.device.index is not None else nullcontext():
        trained_tokenizer(job)


def _judge(order: Order) -> Path:
    job = order.checked()
    with on_device(job.device):
        return cached_judges(job.data.source, job.model["evaluation"]["judge_steps"], job.encoder)


def _check(order: Order, study: Path) -> None:
    check_reconstructions(order.checked(), study)


def _probe(order: Order, entries: probing.Entries) -> None:
    job = order.checked()
    with on_device(job.device):
        probing.probe_run(job.folder, job.config["data"]["root"], entries)


def _explain(order: Order) -> None:
    job = order.checked()
    with on_device(job.device):
        explaining.explain(job.folder.path, root=job.config["data"]["root"], trust=True)


def _train(order: Order, stops: Sequence[int], judges: Judges) -> None:
    """Train a run to each of its arm's stops that it has not passed, and then to its end."""
    job = order.checked()
    folder = job.folder
    if judges.fingerprints and not folder.checkpoint.exists():
        job.judge = _judge_file(order, judges)
    stored_steps = Plan.stored_steps(folder) if folder.checkpoint.exists() else 0
    for steps in [*(stop for stop in stops if stop >= stored_steps), job.steps]:
        stage = job if steps == job.steps else job.with_trainer(max_steps=steps)
        if folder.finished and steps == stored_steps:
            continue
        if folder.started and not folder.checkpoint.exists():  # it has not trained, so any length will do
            rank_zero_only(folder.start)(stage.stored_config, stage.settings)
        _fit(stage, folder.checkpoint if folder.checkpoint.exists() else None)


def _judge_file(order: Order, judges: Judges) -> Path | None:
    """The study's own file. A run that is a command of its own can only take the cache's judges."""
    if judges.file and not _is_launched(order.job):
        return judges.file
    cached = {f"judge.{name}": value for name, value in load_jury(_judge(order)).fingerprints.items()}
    changed = differences(judges.fingerprints, cached)
    require(
        not changed,
        f"The cache holds other judges than the study's runs had ({explain(changed, second='cached')}). "
        "Set VISLAB_CACHE to the cache that they used, or name a new folder with --out.",
    )
    return None


def _take_weights(order: Order, trainer: RunFolder) -> None:
    """Evaluate the last checkpoint of a run that differs only in sampling."""
    _fit(order.checked(), trainer.checkpoint)


def _reopen(order: Order) -> None:
    """Make way for the longer weights of another run. The earlier ones stay as a kept checkpoint."""
    job = order.checked()
    with exclusive(job.folder.path):
        if job.folder.finished:
            job.folder.reopen()
        job.folder.checkpoint.unlink(missing_ok=True)
        job.folder.start(job.stored_config, job.settings)


def _is_launched(job: Job) -> bool:
    """Whether it runs as a command of its own. Lightning starts ranks by repeating a command."""
    return job.ranks > 1 and (ignores_slurm(job) or not SLURMEnvironment.detect())


def _fit(job: Job, checkpoint: Path | None) -> None:
    if _is_launched(job):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "job.yaml").write_text(dump_yaml(job.stored_config), encoding="utf-8")
            command = [sys.executable, "-m", "vislab", "fit", f"--config={Path(scratch, 'job.yaml')}"]
            call_tethered([*command, *([f"--ckpt_path={checkpoint}"] if checkpoint else [])])
    else:
        execute("fit", job, checkpoint, alone=job.ranks * job.config["trainer"]["num_nodes"] == 1)
    ended = job.folder.finished and Plan.stored_steps(job.folder) == job.steps
    rank_zero_only(require)(ended, "It stopped before its last step.")
