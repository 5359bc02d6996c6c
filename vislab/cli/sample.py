"""`vislab sample`."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

from vislab.cli.flags import Commands, add_command, add_sampling, add_trust, count, path, sampling_changes
from vislab.errors import VislabError, require
from vislab.limits import check_limit
from vislab.progress import note

if TYPE_CHECKING:
    from torch import Tensor

    from vislab.datasets.source import Table
    from vislab.runs.exact import Requests
    from vislab.runs.run import Run

POINTS = 7


def add_commands(commands: Commands) -> None:
    parser = add_command(
        commands, sample, "draw images or clips of a cell or a prompt into a labelled folder"
    )
    add = parser.add_argument
    add("folder", type=path, metavar="RUN")
    request = parser.add_mutually_exclusive_group(required=True).add_argument
    request("--factors", metavar="CELL", help="such as shape=triangle,color=blue,size.radius=0.2")
    request("--prompt", metavar="TEXT", help="any caption, for a run that trained on captions")
    add("-n", type=count, default=64, help="how many, at each point of a sweep (default: 64)")
    add("--out", type=path, required=True, metavar="DIR", help="a new or empty folder")
    add("--seed", type=int, default=0, metavar="N")
    add_sampling(parser)
    add_trust(parser)
    sweeps = parser.add_argument_group("sweeps")
    sweeps.add_argument("--to", metavar="VALUES", help="go from --factors to these, with the same noise")
    sweeps.add_argument("--points", type=count, metavar="N", help=f"with both ends (default: {POINTS})")
    clips = parser.add_argument_group("clips")
    clips.add_argument("--format", choices=["gif", "mp4", "png"], help="(default: gif; png loses nothing)")
    clips.add_argument("--context", type=path, metavar="FILE", help="continue this MP4, GIF or animated PNG")
    clips.add_argument("--stride", type=count, metavar="N", help="take every Nth of its frames (default: 1)")
    clips.add_argument("--frames", type=count, metavar="N", help="how many frames to add to the context")


def sample(args: Namespace) -> None:
    from vislab.datasets.labelled.folder import write_folder
    from vislab.extras import import_extra
    from vislab.io.files import require_empty
    from vislab.runs.loading import load_run

    is_sweep = args.to is not None
    require_empty(args.out)
    require(args.context or not (args.frames or args.stride), "--frames and --stride go with --context.")
    require(is_sweep or not args.points, "--points goes with --to.")
    require(not (is_sweep and args.context), "A sweep takes no --context.")
    require(args.prompt is None or not (is_sweep or args.context), "--to and --context go with --factors.")
    if args.format == "mp4":
        import_extra("av", "video")
    run = load_run(args.folder, trust=args.trust)
    is_video = len(run.item_shape) == 4
    require(is_video or not (args.format or args.context), "--format and --context go with a run on clips.")
    batches, table, subject = _of_cells(run, args) if args.prompt is None else _of_prompt(run, args)
    images = chain(next(batches), chain.from_iterable(batches))  # a bad setting fails before any writing
    write_folder(args.out, table, images, args.format or ("gif" if is_video else "png"))
    note(f"Wrote {args.n} {'clip' if is_video else 'image'}{'s' * (args.n != 1)} {subject} to {args.out}")


def _of_cells(run: "Run", args: Namespace) -> tuple[Iterator["Tensor"], "Table", str]:
    """Batches of samples, their labels, and a few words on what they show."""
    if args.to is not None:
        points = args.points or POINTS
        check_limit("generated images", points * args.n, "The sweep")
        requests = run.exact.sweep(args.factors, args.to, points)
        subject = f"at each of {points} points"
    else:
        requests = run.exact.single(args.factors)
        subject = f"of a cell at level {run.split.level(run.split.space.cell(requests.classes[0].tolist()))}"
    if args.context:
        batches = _continued(run, args)
    else:  # as `run.sample` draws them, but a batch at a time
        batches = run.draw_requests(requests, args.n, args.seed, sampling_changes(args))
    return batches, _table(run, requests, args.n), subject


def _of_prompt(run: "Run", args: Namespace) -> tuple[Iterator["Tensor"], "Table", str]:
    """The same for a prompt, which goes into the column `text`."""
    import numpy as np

    from vislab.datasets.source import Table
    from vislab.splits import FactorSpace

    text = args.prompt.encode(errors="replace").decode()  # a shell may pass bytes that are no UTF-8
    table = Table(FactorSpace({"text": [text]}), list(map(str, range(args.n))), np.zeros((args.n, 1), int))
    return run.draw_prompt(text, args.n, args.seed, sampling_changes(args)), table, "of the prompt"


def _continued(run: "Run", args: Namespace) -> Iterator["Tensor"]:
    import torch

    from vislab.datasets.images import to_floats
    from vislab.datasets.video.files import read_clip

    side = run.tokenizer.image_size
    try:  # a GIF merges equal frames, and its length tells how to part them again
        clip = read_clip(args.context, side, frames=run.item_shape[0])
    except VislabError:  # it is of another length than the run's clips
        clip = read_clip(args.context, side)
    spaced = clip[:: -(args.stride or 1)][::-1]  # up to its last frame
    context = to_floats(spaced, side).expand(args.n, -1, -1, -1, -1)
    following = run.predict(context, args.factors, args.frames, args.seed, **sampling_changes(args))
    return (torch.cat(parts, dim=1) for parts in zip(context.split(1), following.split(1), strict=True))


def _table(run: "Run", requests: "Requests", n: int) -> "Table":
    """The labels of n samples of each request, with the exact values that were asked for."""
    from vislab.datasets.source import Table

    labels = requests.classes.repeat_interleave(n, dim=0).numpy()
    table = Table(run.split.space, list(map(str, range(len(labels)))), labels)
    if not requests.values.isfinite().any():
        return table
    for factor, names in run.exact.names.items():
        for name, column in zip(names, requests.values[:, run.exact.columns(factor)].T, strict=True):
            if column.isfinite().all():
                table.exact.setdefault(factor, {})[name] = column.repeat_interleave(n).numpy()
    return table
