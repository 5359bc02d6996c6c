"""`vislab explain`."""

import json
from argparse import ArgumentParser, Namespace

from vislab.cli.common import path
from vislab.progress import note


def add_explain(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=path, metavar="RUN")
    add("--out", type=path, metavar="DIR", help="for the page, figures and JSON (default: RUN/explain)")
    add("--json", action="store_true")
    add("--root", type=path, metavar="PATH", help="where the dataset's files lie now")
    add("--trust", action="store_true", help="let the run import classes from outside vislab")


def explain(args: Namespace) -> None:
    from vislab import explain as explaining
    from vislab.explain.files import PAGE
    from vislab.runs.store.folder import RunFolder
    from vislab.runtime import keep_freed_memory

    keep_freed_memory()
    explanation = explaining.explain(args.folder, args.out, root=args.root, trust=args.trust)
    print(json.dumps(explanation, indent=2) if args.json else "\n".join(explanation["sentences"]))
    for line in [*explanation["warnings"], *explanation["left_out"]]:
        note(line)
    note(f"Page: {(args.out or RunFolder(args.folder).explanation) / PAGE}")
