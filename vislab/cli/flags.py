"""The flags that several commands share, and how they are read."""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer, _SubParsersAction
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from vislab.cli.devices import add_device
from vislab.errors import require_known

if TYPE_CHECKING:
    from vislab.datasets.registry import Data


Commands: TypeAlias = "_SubParsersAction[ArgumentParser]"


def add_group(commands: Commands, name: str, about: str) -> Commands:
    """Add a command, such as `data`, that has commands of its own."""
    return commands.add_parser(name, help=about).add_subparsers(required=True, metavar="COMMAND")


def add_command(
    commands: Commands, run: Callable[[Namespace], None], about: str, name: str = "", device: bool = True
) -> ArgumentParser:
    """Add a command that calls `run`, and is by default named after it. It takes --device if `device`."""
    parser = commands.add_parser(
        name or run.__name__, help=about, description=f"{about[0].upper()}{about[1:]}."
    )
    parser.set_defaults(run=run)
    if device:
        add_device(parser)
    return parser


def count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 1_000_000:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1,000,000")
    return int(text)


def path(text: str) -> Path:
    return Path(text).expanduser()


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ArgumentTypeError(f"write {text!r} as KEY=VALUE")
    return key, value


def add_settings(parser: _ActionsContainer, flag: str, about: str, metavar: str = "KEY=VALUE") -> None:
    """Add a repeatable flag that takes any number of KEY=VALUE pairs."""
    parser.add_argument(
        flag, type=setting, action="extend", nargs="+", default=[], metavar=metavar, help=about
    )


def add_trust(parser: ArgumentParser, about: str = "let the run import classes from outside vislab") -> None:
    parser.add_argument("--trust", action="store_true", help=about)


def add_moved_root(parser: ArgumentParser) -> None:
    parser.add_argument("--root", type=path, metavar="PATH", help="where the dataset's files lie now")


def add_encoder(parser: ArgumentParser, nearest: bool = True) -> None:
    group = parser.add_argument_group("retrieval and quality")
    group.add_argument(
        "--encoder",
        metavar="NAME",
        help="a model of timm, DINOv2 or V-JEPA 2, on the hub or in a folder; NAME+plain has no projection",
    )
    group.add_argument("--encoder-size", type=count, metavar="N", help="side of the images that it is shown")
    group.add_argument("--gallery", type=count, metavar="N", help="real images of each cell to compare with")
    if nearest:
        about = "save samples beside their nearest training images"
        group.add_argument("--nearest", type=path, metavar="FILE.png", help=about)


def add_template(parser: _ActionsContainer, required: bool = False) -> None:
    about = "a cell in words, as 'a photo of a {color} {object}'; repeatable"
    parser.add_argument("--template", action="append", required=required, metavar="TEXT", help=about)


def add_data(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("data").add_argument
    add("--root", type=path, metavar="PATH", help="where the dataset's files lie")
    add("--split", metavar="NAME|FILE", help="a split's name or manifest")
    about = "a cell to hold out, as factor=value,factor=value; repeatable"
    add("--hold-out", action="append", default=[], metavar="CELL", help=about)
    add("--image-size", type=count, metavar="N", help="side of the images in pixels (default: the dataset's)")
    add("--columns", metavar="A,B", help="the columns or attributes that are factors")
    about = "another option of the dataset; repeatable"
    add("--option", type=setting, action="append", default=[], metavar="KEY=VALUE", help=about)


def data_options(args: Namespace) -> dict[str, Any]:
    named = (("image_size", args.image_size), ("factors", args.columns))
    options = {name: value for name, value in named if value} | typed(args.option)
    for name in ("factors", "motion"):
        if isinstance(options.get(name), str):
            options[name] = [part.strip() for part in options[name].split(",")]
    return options


def chosen_data(args: Namespace) -> "Data":
    from vislab.datasets.registry import open_data

    return open_data(args.dataset, args.root, args.split, args.hold_out, data_options(args))


def typed(settings: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Read each value as JSON where it is that, such as a number, and keep it as text otherwise."""

    def read(text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text

    return {key: read(value) for key, value in settings}


def add_sampling(parser: ArgumentParser) -> None:
    about = "change a sampling setting: steps, guidance, temperature, order, corrector and others"
    add_settings(parser, "--set", about)


def sampling_changes(args: Namespace) -> dict[str, Any]:
    """The sampling settings of --set. The run validates them, except names that collide with arguments."""
    arguments = {"n", "seed", "factors", "prompt", "context", "frames", "terms", "base", "self"}
    from vislab.models import Sampling

    require_known("sampling setting", arguments & set(dict(args.set)), vars(Sampling()))
    return typed(args.set)
