"""What each command does with its arguments."""

import json
from argparse import Namespace
from collections import Counter
from functools import partial
from pathlib import Path

from vislab.cli.common import chosen_data, data_options, print_table, sampling_changes, typed
from vislab.progress import note


def study(args: Namespace) -> None:
    from vislab.studies import workers

    if args.slurm is None and not args.dry_run:
        workers.warm_up()
    from vislab.studies.runner import describe, plan, run_study
    from vislab.studies.spec import read_study
    from vislab.training.config import overrides

    spec = read_study(args.name).narrowed(args.arms and args.arms.split(","), args.seeds)
    out = args.out or Path("runs", spec.name)
    data = {"root": args.root and str(args.root.resolve()), "split": args.split, "hold_out": args.hold_out}
    data |= {f"options.{name}": value for name, value in data_options(args).items()}
    jobs = plan(spec, out, overrides({f"data.{k}": v for k, v in data.items() if v} | dict(args.set)))
    if args.dry_run:
        print(describe(jobs))
    elif args.slurm is None:
        run_study(spec, out, jobs, partial(workers.run_local, workers=args.workers, threads=args.threads))
    else:
        options = typed(args.slurm)
        run_study(
            spec,
            out,
            jobs,
            partial(workers.run_slurm, options=options, threads=args.threads, logs=out / "slurm"),
        )


def report(args: Namespace) -> None:
    from vislab.studies.report import write_report

    write_report(args.folder)


def sample(args: Namespace) -> None:
    import numpy as np

    from vislab.datasets.folder import write_folder
    from vislab.datasets.source import Table
    from vislab.storage import require_empty
    from vislab.training.run import load_run

    require_empty(args.out)
    run = load_run(args.folder, trust=args.trust)
    space, images = run.split.space, run.sample(args.factors, args.n, args.seed, **sampling_changes(args))
    labels = np.tile(space.codes(args.factors), (args.n, 1))
    write_folder(args.out, Table(space, list(map(str, range(args.n))), labels), images)
    note(f"Wrote {args.n} images of a cell at level {run.split.level(args.factors)} to {args.out}")


def inspect(args: Namespace) -> None:
    from vislab.datasets.overview import describe, save_contact_sheet

    data = chosen_data(args)
    about = describe(data)
    if args.sheet:
        save_contact_sheet(data, args.sheet)
    if args.json:
        return print(json.dumps(about, indent=2))
    cells = sorted(about["cells"], key=lambda cell: cell["level"])
    print_table(
        [*about["factors"], "Level", "Images"],
        ([*c["factors"].values(), c["level"], c["count"]] for c in cells),
    )
    for level, number in Counter(cell["level"] for cell in cells).items():
        images = sum(cell["count"] for cell in cells if cell["level"] == level)
        print(f"Level {level}: {images} images in {number} {'cell' if number == 1 else 'cells'}")
    for reason, number in about["dropped"].items():
        print(f"Dropped {number}: {reason}")
    for warning in about["warnings"]:
        print(warning)
    print(f"Fingerprints: data {about['fingerprint']}, split {about['split_fingerprint']}")


def export(args: Namespace) -> None:
    from vislab.datasets import overview

    note(f"Wrote {overview.export(chosen_data(args), args.per_cell, args.out)} images to {args.out}")


def download(args: Namespace) -> None:
    from vislab.datasets import download, shapes3d
    from vislab.splits.shapes3d import FILE

    download.download(args.url or shapes3d.URL, shapes3d.SHA256, args.out / FILE)
    note(f"Use it with --root {args.out}")


def render(args: Namespace) -> None:
    from vislab.datasets import render_shapes3d

    note(f"Wrote {args.n} scenes to {render_shapes3d.render(args.n, args.out, args.seed)}")
