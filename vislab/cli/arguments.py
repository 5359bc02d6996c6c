"""The parser of the whole command line. Each command's file adds that command and its flags."""

import re
from argparse import ArgumentParser

from vislab import __version__
from vislab.cli import compose, data, doctor, evaluate, explain, export, probe, sample, study, text

LIGHTNING = {
    "fit": "train one tokenizer or generator (LightningCLI)",
    "validate": "judge a checkpoint as during training",
    "test": "judge a checkpoint as after training",
    "predict": "write samples of every cell from a checkpoint",
}


def make_parser() -> ArgumentParser:
    about = "Can this generative model draw a combination of factors that it never saw?"
    parser = ArgumentParser("vislab", description=about)
    parser.add_argument("--version", action="version", version=f"vislab {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (study, sample, explain, evaluate, compose, probe, export, data, text, doctor):
        module.add_commands(commands)
    for name, about in LIGHTNING.items():
        commands.add_parser(name, help=about)
    return parser


def shield_weights(args: list[str]) -> list[str]:
    """argparse takes `-0.5*TERM` for a flag. Behind a space it is an argument, whose type strips it again."""
    composes = args[:1] == ["compose"] or args[:2] == ["text", "compose"]
    return [f" {arg}" if composes and re.match(r"-[\d.][-+.\deE]*\*", arg) else arg for arg in args]
