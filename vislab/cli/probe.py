"""`vislab probe`."""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import fields
from pathlib import Path

from vislab.cli.evaluate import add_scoring, run_with_gallery, show_scores
from vislab.cli.flags import (
    Commands,
    add_command,
    add_group,
    add_moved_root,
    add_trust,
    count,
    path,
    sampling_changes,
)
from vislab.cli.tables import print_table
from vislab.progress import note

ABOUT = {
    "heads": "measure which factors each attention head responds to",
    "circuits": "find each concept's influential neurons, and their overlap",
    "ablate": "remove or patch the heads or neurons so found, and sample again",
    "decode": "read each factor linearly off each layer, on held-out cells",
    "trace": "find where held-out cells fail, by repairing one site at a time",
}
TABLE_CELLS = 12  # the most whose retrieval table fits a terminal


def add_commands(commands: Commands) -> None:
    group = add_group(commands, "probe", "look into a run")
    for name, about in ABOUT.items():
        _add_probe_flags(add_command(group, probe, about, name), name)
    parser = add_command(group, retrieval, "find the cell of each sample's nearest real image")
    parser.add_argument("folder", type=path, metavar="RUN")
    add_moved_root(parser)
    add_scoring(parser)


def _numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"write {text!r} like 0,2") from None


def _add_probe_flags(parser: ArgumentParser, name: str) -> None:
    add = parser.add_argument
    parser.set_defaults(probe=name)
    add("folders", type=path, nargs="+", metavar="RUN")
    add("--out", type=path, metavar="DIR", help="for the JSON and figures (default: under runs/probes)")
    add("--json", action="store_true")
    add("--over-training", action="store_true", help="probe every checkpoint that the run kept")
    add("-n", type=count, help=f"{'samples' if name in ('ablate', 'trace') else 'images'} of each cell")
    noise = {"decode": 0, "trace": 1}.get(name, 0.5)
    add("--noise", type=float, metavar="X", help=f"share of masked tokens, or noise level (default: {noise})")
    add("--layers", type=_numbers, metavar="0,2", help="(default: all)")
    add("--factors", type=lambda text: text.split(","), metavar="A,B", help="(default: all)")
    add("--seed", type=int, metavar="N")
    add_moved_root(parser)
    add_trust(parser)
    if name == "heads":
        add("--floor", type=float, metavar="X", help="the least response that counts (default: 0.1)")
        add("--cell", help="the cell whose attention maps are drawn (default: the farthest held out)")
    if name in ("circuits", "ablate"):
        add("--share", type=float, metavar="X", help="of a layer (default: 0.1 of neurons, 0.25 of heads)")
    if name == "circuits":
        add("--steps", type=count, metavar="N", help="of the integrated gradients (default: 4)")
        add("--patch", type=count, metavar="N", help="check N neurons of each layer by real patching")
    if name == "ablate":
        add("--units", choices=["neurons", "heads", "cross-heads"], help="(default: neurons)")
        add("--method", choices=["mean", "zero", "patch"], help="(default: mean)")
        add("--controls", type=count, metavar="N", help="random sets for each found one (default: 3)")


def probe(args: Namespace) -> None:
    from vislab.io.digests import fingerprint
    from vislab.probes import PROBES
    from vislab.probes.figures import labels
    from vislab.runs.store.exported import open_run

    probe_class = PROBES[args.probe]
    flags = {field.name: getattr(args, field.name) for field in fields(probe_class)}
    chosen = probe_class(**{name: value for name, value in flags.items() if value is not None})
    files = [path if path.is_file() else open_run(path)[1] for path in args.folders]
    written = [(str(file.resolve()), file.stat().st_mtime_ns) for file in files if file.is_file()]
    key = fingerprint(chosen.settings, args.over_training, written)[:8]
    out = args.out or Path("runs", "probes", f"{args.probe}-{key}")
    document = chosen.run(
        args.folders, out, over_training=args.over_training, root=args.root, trust=args.trust
    )
    results = document["runs"]
    if args.json:
        print(json.dumps(document, indent=2))
    else:
        names = labels([result["run"] for result in results])
        keys = dict.fromkeys(key for result in results for key in result["summary"])
        header = [f"{name}\nstep {result['step']}" for name, result in zip(names, results, strict=True)]
        rows = ([key, *(_percent(result["summary"].get(key)) for result in results)] for key in keys)
        print_table(["In %", *header], rows)
    note(f"JSON and figures: {out}")


def _percent(value: float | None) -> str:
    return "–" if value is None else f"{100 * value:.1f}"


def retrieval(args: Namespace) -> None:
    run = run_with_gallery(args)
    seed = run.seed if args.seed is None else args.seed
    if run.evaluator.gallery and args.n:
        run.evaluator.gallery.per_cell = args.n
    result = run.result([], args.n or run.final_samples, seed, sampling_changes(args))
    show_scores(result, args.json)
    table = result["retrieval"]["table"]
    if not args.json and len(table) <= TABLE_CELLS:
        header = ["Asked for, and % retrieved in cell number", *map(str, range(1, len(table) + 1)), "none"]
        rows = []
        for number, (requested, shares) in enumerate(table.items(), 1):
            percents = [f"{100 * shares.get(cell, 0):.0f}" for cell in [*table, "none"]]
            rows.append([f"{number} {requested}", *percents])
        print_table(header, rows)
