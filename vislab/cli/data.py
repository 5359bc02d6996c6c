"""`vislab data`."""

import json
import sys
from argparse import Namespace

from vislab.cli.flags import (
    Commands,
    add_command,
    add_data,
    add_encoder,
    add_group,
    add_template,
    add_trust,
    chosen_data,
    count,
    path,
    setting,
)
from vislab.cli.tables import print_table
from vislab.errors import require
from vislab.progress import note

TABLE_ROWS = 400  # cells that `data inspect` prints


def add_commands(commands: Commands) -> None:
    group = add_group(commands, "data", "inspect, export or get a dataset; write a split or its prompts")

    parser = add_command(group, inspect, "count a dataset's images by cell and level", device=False)
    add = parser.add_argument
    add("dataset", metavar="NAME")
    add("--sheet", type=path, metavar="FILE.png", help="save a contact sheet")
    add("--json", action="store_true")
    add_data(parser)

    parser = add_command(group, export, "write images of every cell as a labelled folder", device=False)
    add = parser.add_argument
    add("dataset", metavar="NAME")
    add("--per-cell", type=count, required=True, metavar="N")
    add("--out", type=path, required=True, metavar="DIR", help="a new or empty folder")
    add_data(parser)

    parser = add_command(group, ruler, "write a dataset's split, judges and ceilings as one file")
    add = parser.add_argument
    add("dataset", metavar="NAME")
    add("--out", type=path, required=True, metavar="FILE")
    add("--judges-from", type=path, metavar="RUN|STUDY", help="take these judges, not the cache's")
    add_trust(parser, "let them import classes from outside vislab")
    add_encoder(parser, nearest=False)
    add_data(parser)

    parser = add_command(group, split, "write a split from lists of words", device=False)
    add = parser.add_argument
    about = "a factor and its values, as color=red,blue; repeatable"
    add("--factor", type=setting, action="append", required=True, metavar="NAME=A,B", help=about)
    about = "a cell to hold out, as factor=value,factor=value; repeatable"
    add("--hold-out", action="append", default=[], metavar="CELL", help=about)
    add("--out", type=path, required=True, metavar="FILE")

    parser = add_command(group, prompts, "print prompts for every cell, as JSON lines", device=False)
    add = parser.add_argument
    add("--split", required=True, metavar="NAME|FILE")
    add_template(parser, required=True)
    add("-n", type=count, default=8, help="prompts of each cell (default: 8)")
    add("--seed", type=int, default=0, metavar="N", help="from which each prompt's own seed follows")

    parser = add_command(group, download, "fetch a dataset from its makers, and check it", device=False)
    add = parser.add_argument
    add("dataset", metavar="NAME", help="shapes3d, dsprites, cars3d or cmnist")
    add("--out", type=path, required=True, metavar="DIR")
    add("--url", help="a mirror of the file or, for several, of their folder")

    parser = add_command(group, render, "render scenes that stand in for a dataset", device=False)
    add = parser.add_argument
    add("dataset", choices=["shapes3d", "kubric"])
    add("-n", type=count, required=True, help="how many scenes")
    add("--out", type=path, required=True, metavar="DIR", help="a new or empty folder")
    add("--seed", type=int, default=0, metavar="N")
    add = parser.add_argument_group("kubric").add_argument
    add("--split", metavar="NAME|FILE", help="spread the scenes over this split's cells")
    add("--frames", type=count, metavar="N", help="of a clip (default: 8)")
    add("--image-size", type=count, metavar="N", help="side in pixels (default: 32)")
    add("--workers", type=count, metavar="N", help="processes (default: one for each core)")


def inspect(args: Namespace) -> None:
    from vislab.datasets.inspect.counts import describe
    from vislab.datasets.inspect.sheets import save_contact_sheet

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
    from vislab.datasets.inspect.export import write_some

    note(f"Wrote {write_some(chosen_data(args), args.per_cell, args.out)} images to {args.out}")


def ruler(args: Namespace) -> None:
    from vislab.metrics.scorer import scorer_for

    scorer = scorer_for(
        args.dataset,
        chosen_data(args),
        args.encoder,
        encoder_size=args.encoder_size,
        gallery_size=args.gallery,
        judges_from=args.judges_from,
        trust=args.trust,
    )
    scorer.save(args.out)
    note(f"Wrote {args.out}, with the fingerprint {scorer.fingerprint}.")


def split(args: Namespace) -> None:
    from vislab.splits import FactorSpace, Split, load_split

    factors = {name.strip(): [word.strip() for word in words.split(",")] for name, words in args.factor}
    require(len(factors) == len(args.factor), "A factor is given twice. List all its values in one --factor.")
    for name, values in factors.items():
        require(all(values), f"The factor {name} has an empty value. Write {name}=first,second.")
    made = Split.explicit(FactorSpace(factors), args.hold_out)
    require(
        not args.out.exists() or load_split(args.out) == made,
        f"{args.out} holds another split. Name a new file.",
    )
    made.save(args.out)
    note(f"Wrote {args.out}: {len(made.space)} cells, with {(made.levels > 0).sum()} held out.")


def prompts(args: Namespace) -> None:
    from vislab.splits import load_split
    from vislab.splits.prompts import Prompts
    from vislab.splits.templates import Templates

    templates = Templates(args.template, load_split(args.split).space)
    sys.stdout.writelines(Prompts(templates, args.n, args.seed).json_lines())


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
