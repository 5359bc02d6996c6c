"""`vislab explain`."""

import json
from argparse import Namespace

from vislab.cli.flags import (
    Commands,
    add_command,
    add_moved_root,
    add_trust,
    path,
)
from vislab.progress import note


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, explain, "say why a run's held-out cells fail")
    add = parser.add_argument
    add("folder", type=path, metavar="RUN")
    add("--out", type=path, metavar="DIR", help="for the page, figures and JSON (default: RUN/explain)")
    add("--json", action="store_true")
    add_moved_root(parser)
    add_trust(parser)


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
