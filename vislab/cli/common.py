"""What several commands do with their flags and their output."""

import json
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vislab.errors import require_known

if TYPE_CHECKING:
    from vislab.datasets.registry import Data


def count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 1_000_000:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1,000,000")
    return int(text)


def path(text: str) -> Path:
    return Path(text).expanduser()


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
    """Numbers as numbers, and all else as text."""

    def read(text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text

    return {key: read(value) for key, value in settings}


def sampling_changes(args: Namespace) -> dict[str, Any]:
    """The sampling settings of --set. The run validates them, except names that collide with arguments."""
    arguments = {"n", "seed", "factors", "context", "frames", "terms", "base", "self"}
    from vislab.models import Sampling

    require_known("sampling setting", arguments & set(dict(args.set)), vars(Sampling()))
    return typed(args.set)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(Text(name), overflow="fold") for name in header))
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console().print(table)
