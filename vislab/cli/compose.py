"""`vislab compose`."""

import json
from argparse import Namespace
from collections import Counter
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vislab.cli.flags import Commands, add_command, add_sampling, add_trust, count, path, sampling_changes
from vislab.cli.tables import print_table
from vislab.errors import require
from vislab.progress import note

if TYPE_CHECKING:
    from torch import Tensor

    from vislab.runs.run import Run

SHOWN = 8  # of the judge's readings


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, compose, "draw from base + sum(weight * (term - base))")
    add = parser.add_argument
    add("folder", type=path, metavar="RUN")
    about = (
        "[not] [WEIGHT *] CONDITION [in REGION] [from RUN], where CONDITION is a cell, a scene or a caption"
    )
    add("terms", nargs="+", type=str.lstrip, metavar="TERM", help=about)
    add("--base", metavar="TERM", help="a condition, empty or null (default: empty, or else null)")
    add("--out", type=path, metavar="FILE.png", help="the picture")
    add("--diagnose", action="store_true", help="measure how far the terms overlap")
    add("-n", type=count, default=16, help="how many images (default: 16)")
    add("--seed", type=int, default=0, metavar="N")
    add("--json", action="store_true")
    add_sampling(parser)
    add_trust(parser)


def compose(args: Namespace) -> None:
    require(args.out or args.diagnose, "Name a picture with --out FILE.png, or ask for --diagnose.")
    require(len(args.terms) > 1 or not args.diagnose, "--diagnose compares terms, so give at least two.")
    from vislab import compose as composing
    from vislab.compose.terms import read_term
    from vislab.datasets.inspect.sheets import require_picture, save_grid
    from vislab.runs.loading import load_run

    if args.out:
        require_picture(args.out)
    runs: dict[Path, Run] = {}

    def load(name: str | Path) -> "Run":  # once each, so that one run's terms are one batch
        path = Path(name).expanduser()
        if path.resolve() not in runs:
            runs[path.resolve()] = load_run(path, trust=args.trust)
        return runs[path.resolve()]

    terms = [read_term(text, load(args.folder), load) for text in args.terms]
    base = None if args.base is None else read_term(args.base, load(args.folder), load)
    result: dict[str, Any] = {"terms": args.terms}
    if args.diagnose:
        result |= composing.diagnose(terms, base, max(args.n, 64), args.seed, **sampling_changes(args))
    if args.out:
        images = composing.compose(terms, base, args.n, args.seed, **sampling_changes(args))
        save_grid(args.out, images)
        note(f"Wrote {args.n} images to {args.out}")
        result["read"] = dict(Counter(_readings(terms[0].model, images)).most_common())
    if args.json:
        return print(json.dumps(result, indent=2))
    if args.diagnose:
        rows = []
        for i, j in combinations(range(len(terms)), 2):
            shared = f"{100 * result['by_position'][i][j]:.0f}"
            cosine = f"{result['in_mean'][i][j]:+.2f}"
            overlapping = "yes" if [i, j] in result["overlapping"] else "no"
            rows.append([f"{args.terms[i]}\n{args.terms[j]}", shared, cosine, overlapping])
        print_table(["Terms", "Shared positions %", "Cosine of means", "Overlapping"], rows)
    if args.out:
        print_table(["The judge reads most often", "Images"], list(result["read"].items())[:SHOWN])


def _readings(run: "Run", images: "Tensor") -> list[str]:
    readings = (run.jury.main.read(batch) for batch in images.split(run.batch_size))
    return [text for reading in readings for text in run.prompts.describe(reading)]
