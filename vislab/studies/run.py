"""Running a planned study: what is missing runs, and what is finished is reported."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from vislab.config.arguments import overrides
from vislab.config.presets import is_study_folder
from vislab.config.specs import class_path
from vislab.errors import VislabError, listing, require, require_positive
from vislab.io.files import PathLike, exclusive
from vislab.io.json_files import write_json
from vislab.progress import note
from vislab.runs.store.identity import IDENTITY_VERSION
from vislab.studies.experiments import trial_tasks
from vislab.studies.plan import Plan, plan
from vislab.studies.results import STUDY_FORMAT, collect, read_description
from vislab.studies.seeds import parse_seeds
from vislab.studies.setups import describe_arms
from vislab.studies.spec import Study, read_study, study_from
from vislab.studies.stored import stored_study
from vislab.studies.workers.pool import Task, run_here, run_local
from vislab.studies.workers.tasks import tasks_for, with_checks, with_explanations, with_probes


def run_study(
    study: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    *,
    seeds: Iterable[int] | None = None,
    arms: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    threads: int = 1,
) -> pd.DataFrame:
    """Run a study as `vislab study` does, and return its `summary.csv`: a row for each arm, seed and level.

    Args:
        study: The name or file of a study, what such a file would hold, or a study folder to go on with.
        out: The study folder. By default `runs/NAME`.
        seeds: The seeds to run, in place of the study's own.
        arms: The arms to run. By default all.
        settings: Dotted keys that change every arm, as `--set` does.
        workers: Processes that run side by side. A script then needs `if __name__ == "__main__"`, and its
            classes must lie in another file. By default the runs take turns in this process.
        threads: CPU threads of each run.
    """
    require_positive("run_study", workers=workers, threads=threads)
    folder = None if out is None else Path(out).expanduser()
    if isinstance(study, Mapping):
        if folder is None:
            raise VislabError("run_study: a study without a file needs `out`.")
        spec = study_from(study, "study")
    else:
        spec, folder = open_study(str(study), folder)
    spec = spec.narrowed(arms, None if seeds is None else parse_seeds(",".join(map(str, seeds))))
    launch = partial(run_local, workers=workers) if workers else run_here
    jobs = plan(spec, folder, overrides(settings or {}))
    carry_out(spec, folder, jobs, partial(launch, threads=threads))
    return pd.read_csv(folder / "summary.csv", converters={"arm": str})


def open_study(name: str, out: Path | None) -> tuple[Study, Path]:
    """The study that a name, a file or a study folder stands for, and the folder in which it runs."""
    if is_study_folder(name):
        folder = Path(name).expanduser()
        return stored_study(folder), out or folder
    study = read_study(name)
    return study, out or Path("runs", study.name)


def carry_out(study: Study, out: Path, jobs: Plan, launch: Callable[[list[Task]], list[str]]) -> None:
    """Run what is unfinished, and report on every finished run in `out`, even if some failed."""
    from vislab.studies.report.build import write_report

    with exclusive(out):
        earlier = read_description(out) if (out / "study.json").exists() else {}
        warnings = [warning for job in jobs.values() if not study.task for warning in job.data.warnings()]
        about: dict[str, Any] = {
            "name": study.name,
            "description": study.description,
            "compare": study.compare,
            "grid_claims": study.grid_claims,
            "identity_version": IDENTITY_VERSION,
            "seeds": sorted({*earlier.get("seeds", ()), *study.seeds}),
            "explain": study.explain,
        }
        if study.task:
            about["task"] = {name: getattr(study.task, name) for name in ("metrics", "judged", "levels")}
            about["task"]["class_path"] = class_path(study.task)
        for key, added in (("arms", study.arms), ("warnings", warnings)):
            about[key] = list(dict.fromkeys([*earlier.get(key, []), *added]))
        if probes := earlier.get("probes", {}) | study.probes:
            about["probes"] = probes
        for key, by_arm in describe_arms(study, jobs).items():
            about[key] = earlier.get(key, {}) | by_arm
        if grid := about.get("grid"):  # in the file's order, whichever arms ran first: effects depend on it
            about["grid"] = {arm: grid[arm] for arm in [*study.grid, *grid] if arm in grid}
        about |= {"sources": earlier.get("sources", {}) | jobs.sources, "lengthening": jobs.targets}
        write_json(out / "study.json", {"format_version": STUDY_FORMAT} | earlier | about)
        for warning in about["warnings"]:
            note(warning)
        done = sum(jobs.is_done(*run) for run in jobs)
        note(f"Study {study.name}: {len(jobs)} runs, of which {done} are finished.")
        if jobs.targets:
            note(f"Lengthening {listing(f'{arm} to {steps} steps' for arm, steps in jobs.targets.items())}.")
        if study.task:
            tasks = trial_tasks(jobs)
        else:
            tasks = with_checks(tasks_for(jobs), jobs, out)
            tasks = with_probes(tasks, jobs, study.probes, earlier.get("probes", {}))
        if study.explain:
            tasks = with_explanations(tasks, jobs)
        failed = launch(tasks)
        failure = f"These failed: {listing(failed)}. The same command tries them again." if failed else ""
        try:
            has_results = collect(out, planned=jobs.arms)
        except VislabError as error:
            raise VislabError(f"{failure} {error}".strip()) from None
        if has_results:
            write_report(out, trust=True)
    require(not failed, failure)
