"""The commands and their flags."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from vislab import __version__
from vislab.cli import commands, composing, explaining, probing, sampling, scoring
from vislab.cli.common import count, path
from vislab.cli.devices import add_device
from vislab.cli.text import add_text
from vislab.config.presets import shipped_names
from vislab.errors import VislabError
from vislab.studies.seeds import parse_seeds

LIGHTNING = {
    "fit": "train one tokenizer or generator (LightningCLI)",
    "validate": "judge a checkpoint as during training",
    "test": "judge a checkpoint as after training",
    "predict": "write samples of every cell from a checkpoint",
}
WITHOUT_NETWORKS = ("report", "inspect", "export", "download", "render", "points24")
"""The commands that take no --device."""


def seeds(text: str) -> list[int]:
    try:
        return parse_seeds(text)
    except VislabError as error:
        raise ArgumentTypeError(str(error)) from None


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ArgumentTypeError(f"write {text!r} as KEY=VALUE")
    return key, value


def shield_weights(args: list[str]) -> list[str]:
    """argparse takes `-0.5*TERM` for a flag. Behind a space it is an argument, whose type strips it again."""
    composes = args[:1] == ["compose"] or args[:2] == ["text", "compose"]
    return [f" {arg}" if composes and re.match(r"-[\d.][-+.\deE]*\*", arg) else arg for arg in args]


def add_data(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("data")
    group.add_argument("--root", type=path, metavar="PATH", help="where the dataset's files lie")
    group.add_argument("--split", metavar="NAME|FILE", help="a split's name or manifest")
    group.add_argument(
        "--hold-out",
        action="append",
        default=[],
        metavar="CELL",
        help="a cell to hold out, as factor=value,factor=value; repeatable",
    )
    group.add_argument(
        "--image-size", type=count, metavar="N", help="side of the images in pixels (default: the dataset's)"
    )
    group.add_argument("--columns", metavar="A,B", help="the columns or attributes that are factors")
    group.add_argument(
        "--option",
        type=setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="another option of the dataset; repeatable",
    )


def add_study(parser: ArgumentParser) -> None:
    many: dict[str, Any] = {"type": setting, "action": "extend", "metavar": "KEY=VALUE"}
    parser.add_argument("--out", type=path, metavar="DIR", help="the study folder (default: runs/NAME)")
    parser.add_argument("--seeds", type=seeds, help="such as 0,1,2 or 10-14 (default: the study's own)")
    parser.add_argument("--set", **many, nargs="+", default=[], help="change a config key in every arm")
    parser.add_argument("--arms", metavar="A,B", help="run only these arms")
    parser.add_argument("--dry-run", action="store_true", help="list the runs and how the arms differ")
    parser.add_argument(
        "--workers", type=count, metavar="N", help="runs at once (default: as many as the cores or GPUs hold)"
    )
    parser.add_argument(
        "--threads", type=count, default=1, metavar="N", help="CPU threads of each run (default: 1)"
    )
    parser.add_argument("--slurm", **many, nargs="*", help="run on Slurm, with options such as partition=gpu")
    add_data(parser)


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        type=setting,
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="change a sampling setting: steps, guidance, temperature, order, corrector and others",
    )
    parser.add_argument("--trust", action="store_true", help="let the run import classes from outside vislab")


def add_encoder(parser: ArgumentParser, nearest: bool = True) -> None:
    group = parser.add_argument_group("retrieval and quality")
    group.add_argument(
        "--encoder", metavar="NAME", help="a model of timm, DINOv2 or V-JEPA 2, on the hub or in a folder"
    )
    group.add_argument("--encoder-size", type=count, metavar="N", help="side of the images that it is shown")
    group.add_argument("--gallery", type=count, metavar="N", help="real images of each cell to compare with")
    if nearest:
        about = "save samples beside their nearest training images"
        group.add_argument("--nearest", type=path, metavar="FILE.png", help=about)


def step_and_folder(text: str) -> tuple[int, Path]:
    step, _, folder = text.partition("=")
    if not (step.isdecimal() and folder):
        raise ArgumentTypeError(f"write {text!r} as STEP=DIR")
    return int(step), path(folder)


def add_outside_arm(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("--samples as an arm of a study")
    many: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    group.add_argument("--into", type=path, metavar="STUDY", help="a study folder; needs --arm and --seed")
    group.add_argument("--arm", metavar="NAME", help="the model's name in the report")
    group.add_argument(
        "--conditioning", choices=["exact", "quantised"], help="whether it got exact values, or only classes"
    )
    group.add_argument("--step", type=int, metavar="N", help="the training step of --samples")
    group.add_argument(
        "--earlier", type=step_and_folder, **many, metavar="STEP=DIR", help="samples of earlier steps"
    )
    group.add_argument(
        "--setup", type=setting, **many, metavar="KEY=VALUE", help="what the report says of it"
    )
    group.add_argument("--compare", action="append", metavar="CLAIM", help="such as 'dit > unet'; repeatable")


def add_scoring(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-n", type=count, help="samples of each cell from RUN (default: as in its final evaluation)"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="(default: the run's)")
    parser.add_argument("--json", action="store_true")
    add_run(parser)
    add_encoder(parser)


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(
        "vislab", description="Can this generative model draw a combination of factors that it never saw?"
    )
    parser.add_argument("--version", action="version", version=f"vislab {__version__}")
    top = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(under: Any, name: str, run: Callable[[Namespace], None], about: str) -> ArgumentParser:
        sub = under.add_parser(name, help=about, description=about[0].upper() + about[1:] + ".")
        sub.set_defaults(run=run)
        if name not in WITHOUT_NETWORKS:
            add_device(sub)
        return sub

    sub = command(top, "demo", commands.study, "train DiT and MaskGIT on Shapes2D, and report which composes")
    sub.set_defaults(name="demo")
    add_study(sub)

    sub = command(top, "study", commands.study, "run a study's arms over seeds, and write its report")
    sub.add_argument(
        "name",
        metavar="NAME|FILE|DIR",
        help=f"a study's file, a study folder to go on with, or one of: {', '.join(shipped_names('study'))}",
    )
    sub.epilog = (
        "A study's file has the keys description, base, arms, grid, seeds, compare and probes. "
        "`vislab fit --help` lists the configs and keys of an arm."
    )
    add_study(sub)

    sub = command(top, "report", commands.report, "redraw a study's report from its results")
    sub.add_argument("folder", type=path, metavar="DIR")
    sub.add_argument("--trust", action="store_true", help="let a probe from outside vislab draw its figure")
    sub.add_argument("--arms", metavar="A,B", help="show only these arms, in this order")
    sub.add_argument(
        "--labels",
        type=setting,
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=TEXT",
        help="what to call arms and keys of the grid, such as dit=DiT",
    )
    sub.add_argument(
        "--size",
        metavar="WIDTH[xHEIGHT]",
        help="of figures: column (the default), page, or inches; the height is that of a row of curves",
    )

    sub = command(top, "sample", sampling.sample, "draw images or clips of one cell into a labelled folder")
    sampling.add_sample(sub)
    add_run(sub)

    sub = command(top, "explain", explaining.explain, "say why a run's held-out cells fail")
    explaining.add_explain(sub)

    sub = command(
        top, "evaluate", scoring.evaluate, "judge a run, or a labelled folder of any model's samples"
    )
    which = sub.add_mutually_exclusive_group(required=True)
    which.add_argument("folder", type=path, nargs="?", metavar="RUN")
    which.add_argument(
        "--samples", type=path, metavar="DIR", help="images with a metadata.csv of what each should show"
    )
    sub.add_argument("--dataset", metavar="NAME", help="the dataset that --samples imitates")
    sub.add_argument("--ruler", type=path, metavar="FILE", help="score by this file of `vislab data ruler`")
    add_scoring(sub)
    add_outside_arm(sub)
    add_data(sub)

    sub = command(top, "compose", composing.compose, "draw from base + sum(weight * (term - base))")
    sub.add_argument("folder", type=path, metavar="RUN")
    sub.add_argument(
        "terms",
        nargs="+",
        type=str.lstrip,
        metavar="TERM",
        help="[not] [WEIGHT *] CONDITION [in REGION] [from RUN], as in 'color=blue' or 'red circle at 0,3'",
    )
    sub.add_argument(
        "--base", metavar="TERM", help="a condition, empty or null (default: empty, or else null)"
    )
    sub.add_argument("--out", type=path, metavar="FILE.png", help="the picture")
    sub.add_argument("--diagnose", action="store_true", help="measure how far the terms overlap")
    sub.add_argument("-n", type=count, default=16, help="how many images (default: 16)")
    sub.add_argument("--seed", type=int, default=0, metavar="N")
    sub.add_argument("--json", action="store_true")
    add_run(sub)

    probe = top.add_parser("probe", help="look into a run").add_subparsers(required=True, metavar="COMMAND")
    for name, about in probing.ABOUT.items():
        probing.add_probe(command(probe, name, probing.probe, about), name)
    sub = command(probe, "retrieval", scoring.retrieval, "find the cell of each sample's nearest real image")
    sub.add_argument("folder", type=path, metavar="RUN")
    sub.add_argument("--root", type=path, metavar="PATH", help="where the dataset's files lie now")
    add_scoring(sub)

    data = top.add_parser("data", help="inspect, export, download or render a dataset").add_subparsers(
        required=True, metavar="COMMAND"
    )
    sub = command(data, "inspect", commands.inspect, "count a dataset's images by cell and level")
    sub.add_argument("dataset", metavar="NAME")
    sub.add_argument("--sheet", type=path, metavar="FILE.png", help="save a contact sheet")
    sub.add_argument("--json", action="store_true")
    add_data(sub)

    sub = command(data, "export", commands.export, "write images of every cell as a labelled folder")
    sub.add_argument("dataset", metavar="NAME")
    sub.add_argument("--per-cell", type=count, required=True, metavar="N")
    sub.add_argument("--out", type=path, required=True, metavar="DIR", help="a new or empty folder")
    add_data(sub)

    sub = command(data, "ruler", scoring.ruler, "write a dataset's split, judges and ceilings as one file")
    sub.add_argument("dataset", metavar="NAME")
    sub.add_argument("--out", type=path, required=True, metavar="FILE")
    sub.add_argument(
        "--judges-from", type=path, metavar="RUN|STUDY", help="take these judges, not the cache's"
    )
    sub.add_argument("--trust", action="store_true", help="let them import classes from outside vislab")
    add_encoder(sub, nearest=False)
    add_data(sub)

    sub = command(data, "download", commands.download, "fetch a dataset from its makers, and check it")
    sub.add_argument("dataset", metavar="NAME", help="shapes3d, dsprites, cars3d or cmnist")
    sub.add_argument("--out", type=path, required=True, metavar="DIR")
    sub.add_argument("--url", help="a mirror of the file or, for several, of their folder")

    sub = command(data, "render", commands.render, "render scenes that stand in for a dataset")
    sub.add_argument("dataset", choices=["shapes3d", "kubric"])
    sub.add_argument("-n", type=count, required=True, help="how many scenes")
    sub.add_argument("--out", type=path, required=True, metavar="DIR", help="a new or empty folder")
    sub.add_argument("--seed", type=int, default=0, metavar="N")
    clips = sub.add_argument_group("kubric")
    clips.add_argument("--split", metavar="NAME|FILE", help="spread the scenes over this split's cells")
    clips.add_argument("--frames", type=count, metavar="N", help="of a clip (default: 8)")
    clips.add_argument("--image-size", type=count, metavar="N", help="side in pixels (default: 32)")
    clips.add_argument("--workers", type=count, metavar="N", help="processes (default: one for each core)")

    language = top.add_parser("text", help="compose, steer or teach language models")
    add_text(partial(command, language.add_subparsers(required=True, metavar="COMMAND")))

    for name, about in LIGHTNING.items():
        top.add_parser(name, help=about)
    return parser
