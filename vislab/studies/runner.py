"""From a study to its runs: plan them, share what they can share, and run what is missing."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_only

from vislab.datasets.selection import Data
from vislab.errors import VislabError, listing, require
from vislab.metrics.store import cached_judges, judges_key
from vislab.progress import note
from vislab.storage import exclusive, fingerprint, require_empty, write_json
from vislab.studies import probing
from vislab.studies.experiments import Trial, make_experiment, trial_tasks
from vislab.studies.results import STUDY_FORMAT, arm_settings, collect, read_description, unseeded
from vislab.studies.spec import Study
from vislab.studies.workers import Task
from vislab.training.config import make_job, resolve
from vislab.training.execute import assemble, execute, trained_tokenizer
from vislab.training.folder import RunFolder, differences, explain
from vislab.training.job import Config, Job
from vislab.training.trainer import quieten

Plan = dict[tuple[str, int], Any]
"""By arm and seed: all Jobs, or all Trials."""


def plan(study: Study, out: Path, changes: Sequence[str]) -> Plan:
    """A checked job for every arm and seed. A mistake in any of them stops the study before it starts."""
    quieten()
    if (out / "study.json").exists():
        name = read_description(out)["name"]
        require(name == study.name, f"{out} holds the study {name}. Name a new folder with --out.")
        probing.require_same(out, read_description(out).get("probes", {}), study.probes)
    else:
        require_empty(out)
    settings = arm_settings(out) if (out / "study.json").exists() else {}
    opened: dict[str, Data] = {}
    jobs: Plan = {}
    for arm, arguments in study.arms.items():
        folders = {seed: out.resolve() / "runs" / arm / f"seed{seed}" for seed in study.seeds}
        try:
            if study.task:
                experiment = make_experiment(study.task, [*arguments, *changes])
                jobs |= {(arm, seed): Trial(experiment, seed, RunFolder(at)) for seed, at in folders.items()}
            else:
                made = _generators(resolve([*arguments, *changes]), folders, study.probes, opened)
                jobs |= {(arm, job.seed): job for job in made}
            own = unseeded(jobs[arm, study.seeds[0]].settings)
        except VislabError as error:
            raise VislabError(f"Arm {arm}: {error}") from None
        changed = differences(settings.setdefault(arm, own), own)
        require(not changed, f"{out} holds another {arm} ({explain(changed)}). Name a new folder with --out.")
    for first, _, second in study.compare:
        splits = {settings[arm].get("data.split") for arm in (first, second) if arm in settings}
        require(len(splits) < 2, f"{first} and {second} have different splits, so they cannot be compared.")
    return {(arm, seed): jobs[arm, seed] for seed in study.seeds for arm in study.arms}


def _generators(
    config: Config, folders: dict[int, Path], probes: probing.Entries, opened: dict[str, Data]
) -> list[Job]:
    require("objective" in config["model"]["init_args"], "An arm must train a generator.")
    jobs = [make_job(config | {"seed_everything": seed}, opened).moved(at) for seed, at in folders.items()]
    split = jobs[0].data.split
    require(split.levels.any(), "No cell is held out. Name some with --hold-out or --split.")
    model = assemble(jobs[0]).model
    for entry in probes.values():
        probe = probing.make_probe(entry["probe"], entry["settings"])
        probe.check(split, model.parts[1].depth, model.parts[0], model.sampling)
    return jobs


def describe(jobs: Plan) -> str:
    """The runs, and the settings in which the arms differ from the first."""
    lines = [
        f"{'done' if job.folder.finished else 'to run':6}  {arm}/seed{seed}"
        for (arm, seed), job in jobs.items()
    ]
    (first, base), *others = {arm: unseeded(job.settings) for (arm, _), job in jobs.items()}.items()
    for arm, settings in others:
        lines.append(f"\n{arm}, against {first}:")
        lines += [f"  {key}: {old} -> {new}" for key, (old, new) in differences(base, settings).items()]
    return "\n".join(lines)


def tasks_for(jobs: Plan) -> list[Task]:
    """Tokenizers and judges first, each once. Runs that differ only in sampling train once, too."""
    shared: dict[str, Task] = {}
    trained: dict[str, tuple[Job, Task | None]] = {
        _training(job): (job, None) for job in jobs.values() if job.folder.finished
    }
    runs = []
    for (arm, seed), job in jobs.items():
        if job.folder.finished:
            continue
        sent, twin = _sendable(job), trained.get(_training(job))
        task = Task(f"{arm}/seed{seed}", partial(_fit, sent, twin and twin[0].folder.checkpoint))
        task.ranks, task.nodes = job.ranks, job.config["trainer"]["num_nodes"]
        runs.append(task)
        if twin:
            task.needs = [twin[1]] if twin[1] else []
            continue
        trained[_training(job)] = (job, task)
        if job.folder.checkpoint.exists():  # it has its own tokenizer and judge
            continue
        if isinstance(job.tokenizer, Job):
            name = f"tokenizer of {task.name}"
            task.needs.append(shared.setdefault(job.tokenizer.key, Task(name, partial(_tokenizer, sent))))
        judge = judges_key(job.data.source, job.model["evaluation"]["judge_steps"], job.encoder)
        task.needs.append(shared.setdefault(judge, Task("judge", partial(_judge, sent))))
    return [*shared.values(), *runs]


def with_probes(tasks: list[Task], jobs: Plan, entries: probing.Entries) -> list[Task]:
    """The tasks, and after them one for each run that lacks a probe's result."""
    probes = [
        Task(
            f"probes of {arm}/seed{seed}",
            partial(probing.probe_run, job.folder, job.config["data"]["root"], entries),
            [task for task in tasks if task.name == f"{arm}/seed{seed}"],
        )
        for (arm, seed), job in jobs.items()
        if not all(probing.file_of(job.folder, name).exists() for name in entries)
    ]
    return tasks + probes


def _training(job: Job) -> str:
    return fingerprint(
        {key: value for key, value in job.settings.items() if not key.startswith("model.sampling.")}
    )


def _sendable(job: Job) -> Job:
    """Without its open dataset, which a worker opens for itself."""
    opened: dict[str, Data] = {}
    tokenizer = replace(job.tokenizer, opened=opened) if isinstance(job.tokenizer, Job) else job.tokenizer
    return Job(job.config, tokenizer, opened)


def _tokenizer(job: Job) -> None:
    trained_tokenizer(job)


def _judge(job: Job) -> None:
    cached_judges(job.data.source, job.model["evaluation"]["judge_steps"], job.encoder)


def _fit(job: Job, checkpoint: Path | None) -> None:
    if job.ranks == 1 or SLURMEnvironment.detect():
        execute("fit", job, checkpoint, alone=job.ranks * job.config["trainer"]["num_nodes"] == 1)
    else:
        with tempfile.TemporaryDirectory() as scratch:  # Lightning starts ranks by repeating a command
            Path(scratch, "job.yaml").write_text(yaml.safe_dump(job.config), encoding="utf-8")
            command = [sys.executable, "-m", "vislab", "fit", f"--config={Path(scratch, 'job.yaml')}"]
            subprocess.call([*command, *([f"--ckpt_path={checkpoint}"] if checkpoint else [])])
    rank_zero_only(require)(job.folder.finished, "It stopped before its last step.")


def run_study(study: Study, out: Path, jobs: Plan, launch: Callable[[list[Task]], list[str]]) -> None:
    """Run what is unfinished, and report on every finished run in `out`, even if some failed."""
    from vislab.studies.report import write_report

    with exclusive(out):
        earlier = read_description(out) if (out / "study.json").exists() else {}
        warnings = [warning for job in jobs.values() if not study.task for warning in job.data.warnings()]
        about: dict[str, Any] = {
            "name": study.name,
            "description": study.description,
            "compare": study.compare,
        }
        if study.task:
            about["task"] = {"metrics": study.task.metrics, "levels": study.task.levels}
        for key, added in (("arms", study.arms), ("warnings", warnings)):
            about[key] = list(dict.fromkeys([*earlier.get(key, []), *added]))
        if probes := earlier.get("probes", {}) | study.probes:
            about["probes"] = probes
        write_json(out / "study.json", {"format_version": STUDY_FORMAT} | earlier | about)
        for warning in about["warnings"]:
            note(warning)
        done = sum(job.folder.finished for job in jobs.values())
        note(f"Study {study.name}: {len(jobs)} runs, of which {done} are finished.")
        failed = launch(trial_tasks(jobs) if study.task else with_probes(tasks_for(jobs), jobs, study.probes))
        if collect(out):
            write_report(out)
    require(not failed, f"These failed: {listing(failed)}. The same command tries them again.")
