"""Running a planned study: what is missing runs, and what is finished is reported."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from vislab.config.presets import is_study_folder
from vislab.errors import VislabError, listing, require, require_positive
from vislab.io.files import PathLike, exclusive
from vislab.io.json_files import write_json
from vislab.progress import note
from vislab.studies.generator_plan import GeneratorPlan
from vislab.studies.grid import parse_seeds
from vislab.studies.plan import Plan, TaskPlan
from vislab.studies.report import build
from vislab.studies.results import collect, read_description
from vislab.studies.spec import Study, arguments_of, read_study, stored_study, study_from
from vislab.studies.workers.pool import run_here, run_local
from vislab.studies.workers.slurm import Submission
from vislab.studies.workers.stages import Stage
from vislab.training.trainer import silence_warnings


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
    carry_out(plan_study(spec, folder, arguments_of([settings or {}])), partial(launch, threads=threads))
    return pd.read_csv(folder / "summary.csv", converters={"arm": str})


def open_study(name: str, out: Path | None) -> tuple[Study, Path]:
    """The study that a name, a file or a study folder stands for, and the folder in which it runs."""
    if is_study_folder(name):
        folder = Path(name).expanduser()
        return stored_study(folder), out or folder
    study = read_study(name)
    return study, out or Path("runs", study.name)


@silence_warnings()
def plan_study(study: Study, out: Path, changes: Sequence[str]) -> Plan[Any]:
    """Check the study against its folder `out`. `changes` are arguments that every arm gets."""
    return TaskPlan(study.task, study, out, changes) if study.task else GeneratorPlan(study, out, changes)


def carry_out(
    plan: Plan[Any], launch: Callable[[list[Stage]], list[str] | None], *, on_slurm: bool = False
) -> None:
    """Run what is unfinished, and report on every finished run in the folder, even if some failed.

    `launch` returns the names of the stages that failed, or None while Slurm still works on some.
    """
    out = plan.out
    with exclusive(out):
        Submission.of(out).make_way(plan.arms, on_slurm=on_slurm)
        about = plan.description(read_description(out) if (out / "study.json").exists() else {})
        write_json(out / "study.json", about)
        for warning in about["warnings"]:
            note(warning)
        done = sum(map(plan.is_done, plan.jobs))
        note(f"Study {plan.study.name}: {len(plan.jobs)} runs, of which {done} are finished.")
        if plan.targets:
            note(f"Lengthening {listing(f'{arm} to {steps} steps' for arm, steps in plan.targets.items())}.")
        if (failed := launch(plan.stages())) is None:
            return
        failure = f"These failed: {listing(failed)}. The same command tries them again." if failed else ""
        try:
            has_results = collect(out, planned=plan.arms)
        except VislabError as error:
            raise VislabError(f"{failure} {error}".strip()) from None
        if has_results:
            build.write_report(out, trust=True)
    require(not failed, failure)
