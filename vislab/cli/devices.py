"""The flag `--device`."""

import os
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

VARIABLE = "VISLAB_DEVICE"


def add_device(parser: ArgumentParser) -> None:
    about = f"cpu, mps, cuda or cuda:N (default: ${VARIABLE}, or else the best there is)"
    parser.add_argument("--device", metavar="NAME", help=about)


def take_device(args: list[str]) -> tuple[str | None, list[str]]:
    """The flag's value and the other arguments, for the commands that Lightning parses."""
    parser = ArgumentParser(f"vislab {args[0]}", add_help=False, allow_abbrev=False)
    add_device(parser)
    parsed, others = parser.parse_known_args(args)
    return parsed.device, others


def device_setting(name: str | None) -> AbstractContextManager[None]:
    """The flag sets the variable while its command runs, so that workers, ranks and Slurm jobs inherit it."""
    return nullcontext() if name is None else variable_setting(VARIABLE, name)


@contextmanager
def variable_setting(variable: str, value: str) -> Iterator[None]:
    earlier = os.environ.get(variable)
    os.environ[variable] = value
    try:
        yield
    finally:
        del os.environ[variable]
        if earlier is not None:
            os.environ[variable] = earlier
