"""What each command does with its arguments."""

import json
import re
from argparse import Namespace
from functools import partial

from vislab.cli.common import chosen_data, data_options, print_table, typed
from vislab.errors import require
from vislab.processes import quit_on_interrupt
from vislab.progress import note

TABLE_ROWS = 400  # cells that `data inspect` prints


def study(args: Namespace) -> None:
    from vislab.config.presets import find_config, is_study_folder
    from vislab.studies.workers import pool as workers

    with quit_on_interrupt():
        if args.slurm is None and not args.dry_run:
            content = b"" if is_study_folder(args.name) else find_config(args.name, ["study"]).read_bytes()
            tasks = re.findall(rb"(?m)^task: *(vislab\.\w+)\.", content)
            workers.warm_up(*map(bytes.decode, tasks))
        from vislab.config.arguments import overrides
        from vislab.studies.plan import describe, plan
        from vislab.studies.run import carry_out, open_study

    spec, out = open_study(args.name, args.out)
    spec = spec.narrowed(args.arms and args.arms.split(","), args.seeds)
    data = {"root": args.root and str(args.root.resolve()), "split": args.split, "hold_out": args.hold_out}
    data = {key: value for key, value in data.items() if value}
    for name, value in data_options(args).items():  # an option stays as typed, until its dataset is known
        typed_as = dict(args.option).get(name, value)
        data[f"options.{name}"] = value if isinstance(value, list) else typed_as
    changes = {f"data.{key}": value for key, value in data.items()} | dict(args.set)
    jobs = plan(spec, out, overrides(changes))
    if args.dry_run:
        return print(describe(jobs))
    if args.slurm is None:
        launch = partial(workers.run_local, workers=args.workers)
    else:
        launch = partial(workers.run_slurm, options=typed(args.slurm), logs=out / "slurm")
    carry_out(spec, out, jobs, partial(launch, threads=args.threads))


def report(args: Namespace) -> None:
    from vislab.studies.report.build import write_report

    arms = None if args.arms is None else args.arms.split(",")
    write_report(args.folder, trust=args.trust, arms=arms, labels=dict(args.labels), size=args.size)


def inspect(args: Namespace) -> None:
    from vislab.datasets.inspect.overview import describe, save_contact_sheet

    data = chosen_data(args)
    about = describe(data, None if args.json else TABLE_ROWS)
    if args.sheet:
        save_contact_sheet(data, args.sheet)
    if args.json:
        return print(json.dumps(about, indent=2))
    items = "clips" if data.source.frames > 1 else "images"
    print_table(
        [*about["factors"], "Level", items.title()],
        ([*cell["factors"].values(), cell["level"], cell["count"]] for cell in about["cells"]),
    )
    if len(about["cells"]) < len(data.split.space):
        shown = f"{len(about['cells'])} of {len(data.split.space)} cells are shown"
        print(f"{shown}. --json lists all that have {items}.")
    for level, total in about["levels"].items():
        cells = "1 cell" if total["cells"] == 1 else f"{total['cells']} cells"
        print(f"Level {level}: {total['count']} {items} in {cells}")
    for reason, number in about["dropped"].items():
        print(f"Dropped {number}: {reason}")
    for warning in about["warnings"]:
        print(warning)
    print(f"Fingerprints: data {about['fingerprint']}, split {about['split_fingerprint']}")


def export(args: Namespace) -> None:
    from vislab.datasets.inspect import overview

    note(f"Wrote {overview.export(chosen_data(args), args.per_cell, args.out)} images to {args.out}")


def download(args: Namespace) -> None:
    from vislab.datasets.builtin.download import download_dataset

    download_dataset(args.dataset, args.out, args.url)
    note(f"Use it with --root {args.out}")


def render(args: Namespace) -> None:
    if args.dataset == "kubric":
        from vislab.datasets.render.kubric import Renderer
        from vislab.splits import load_split

        space = load_split(args.split or "kubric").space
        renderer = Renderer(args.out, space, args.seed, args.frames or 8, args.image_size or 32)
        renderer.render(args.n, args.workers)
        return note(f"{args.out} holds the first {args.n} scenes.")
    require(
        not (args.split or args.frames or args.image_size or args.workers),
        "--split, --frames, --image-size and --workers go with kubric.",
    )
    from vislab.datasets.render import shapes3d as render_shapes3d

    note(f"Wrote {args.n} scenes to {render_shapes3d.render(args.n, args.out, args.seed)}")
