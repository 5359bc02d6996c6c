"""`vislab demo`, `vislab study` and `vislab report`."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from typing import TYPE_CHECKING, Any

from vislab.cli.flags import (
    Commands,
    add_command,
    add_data,
    add_settings,
    add_trust,
    count,
    data_options,
    path,
    setting,
)
from vislab.config.presets import find_config, is_study_folder, shipped_names
from vislab.errors import VislabError, require
from vislab.processes import quit_on_interrupt
from vislab.progress import note
from vislab.studies.grid import parse_seeds

if TYPE_CHECKING:
    from vislab.studies.plan import Plan


def add_commands(commands: Commands) -> None:
    parser = add_command(
        commands, study, "train DiT and MaskGIT on Shapes2D, and report which composes", "demo"
    )
    parser.set_defaults(name="demo")
    _add_study_flags(parser)

    parser = add_command(commands, study, "run a study's arms over seeds, and write its report")
    about = f"a study's file, a study folder to go on with, or one of: {', '.join(shipped_names('study'))}"
    parser.add_argument("name", metavar="NAME|FILE|DIR", help=about)
    parser.epilog = (
        "A study's file has the keys description, base, arms, grid, seeds, compare, probes, explain and "
        "task. `vislab fit --help` lists the configs and keys of an arm."
    )
    _add_study_flags(parser)

    parser = add_command(commands, report, "redraw a study's report from its results", device=False)
    parser.add_argument("folder", type=path, metavar="DIR")
    add_trust(parser, "let a probe from outside vislab draw its figure")
    parser.add_argument("--arms", metavar="A,B", help="show only these arms, in this order")
    add_settings(parser, "--labels", "what to call arms and keys of the grid, such as dit=DiT", "NAME=TEXT")
    about = "of figures: column (the default), page, or inches; the height is that of a row of curves"
    parser.add_argument("--size", metavar="WIDTH[xHEIGHT]", help=about)


def _add_study_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=path, metavar="DIR", help="the study folder (default: runs/NAME)")
    add("--seeds", type=_seeds, help="such as 0,1,2 or 10-14 (default: the study's own)")
    add_settings(parser, "--set", "change a config key in every arm")
    add("--arms", metavar="A,B", help="run only these arms")
    add(
        "--dry-run",
        action="store_true",
        help="list the runs and how the arms differ, and estimate time and disk",
    )
    add(
        "--workers", type=count, metavar="N", help="runs at once (default: as many as the cores or GPUs hold)"
    )
    add("--threads", type=count, metavar="N", help="CPU threads of each run (default: 1)")
    about = (
        "submit to Slurm, with options such as partition=gpu; repeat it for the jobs' state and the report"
    )
    add("--slurm", type=setting, action="extend", nargs="*", metavar="KEY=VALUE", help=about)
    add("--wait", action="store_true", help="with --slurm, stay until the report is written")
    add_data(parser)


def _seeds(text: str) -> list[int]:
    try:
        return parse_seeds(text)
    except VislabError as error:
        raise ArgumentTypeError(str(error)) from None


def study(args: Namespace) -> None:
    from vislab.studies.workers import pool as workers

    on_slurm = args.slurm is not None
    require(on_slurm or not args.wait, "--wait goes with --slurm.")
    require(
        not (on_slurm and args.workers), "Slurm chooses how many jobs run at once, so leave out --workers."
    )
    with quit_on_interrupt():
        if not on_slurm and not args.dry_run:
            content = b"" if is_study_folder(args.name) else find_config(args.name, ["study"]).read_bytes()
            tasks = re.findall(rb"(?m)^task: *(vislab\.\w+)\.", content)
            workers.warm_up(*map(bytes.decode, tasks))
        from vislab.studies.run import carry_out, open_study, plan_study
        from vislab.studies.spec import arguments_of
        from vislab.studies.workers import slurm

    spec, out = open_study(args.name, args.out)
    if on_slurm:
        slurm.check_options(args.slurm, out)
    spec = spec.narrowed(args.arms and args.arms.split(","), args.seeds)
    data = {"root": args.root and str(args.root.resolve()), "split": args.split, "hold_out": args.hold_out}
    data = {key: value for key, value in data.items() if value}
    for name, value in data_options(args).items():  # an option stays as typed, until its dataset is known
        typed_as = dict(args.option).get(name, value)
        data[f"options.{name}"] = value if isinstance(value, list) else typed_as
    changes = {f"data.{key}": value for key, value in data.items()} | dict(args.set)
    plan = plan_study(spec, out, arguments_of([changes]))
    if args.dry_run:
        print(plan.overview(), flush=True)
        note_estimate(plan, args)
    elif on_slurm:
        choices = {"options": args.slurm, "threads": args.threads, "wait": args.wait}
        carry_out(plan, partial(slurm.run_slurm, study=out, arms=plan.arms, **choices), on_slurm=True)
    else:
        carry_out(plan, partial(workers.run_local, workers=args.workers, threads=args.threads or 1))


def note_estimate(plan: "Plan[Any]", args: Namespace) -> None:
    from vislab.studies.estimate.costs import estimate

    if args.slurm is None:
        note(estimate(plan, args.workers, args.threads or 1))
    else:
        note("For an estimate of time and disk, do the dry run on a compute node, without --slurm.")


def report(args: Namespace) -> None:
    from vislab.studies.report.build import write_report

    arms = None if args.arms is None else args.arms.split(",")
    write_report(args.folder, trust=args.trust, arms=arms, labels=dict(args.labels), size=args.size)
