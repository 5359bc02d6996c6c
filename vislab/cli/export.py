"""`vislab export`."""

from argparse import Namespace

from vislab.cli.flags import Commands, add_command, add_trust, path
from vislab.progress import note


def add_commands(commands: Commands) -> None:
    about = "write a run as safetensors with its config and a model card, ready for the hub"
    parser = add_command(commands, export, about, device=False)
    parser.add_argument("folder", type=path, metavar="RUN")
    parser.add_argument("--out", type=path, required=True, metavar="DIR", help="a new or empty folder")
    add_trust(parser)


def export(args: Namespace) -> None:
    from vislab.runs.exporting import export_run

    export_run(args.folder, args.out, trust=args.trust)
    note(f"Wrote {args.out}. Add a licence to its README.md before you share it.")
