"""LightningCLI's parser with vislab's sections. It merges and checks configs, and builds their objects."""

import copy
import re
import warnings
from argparse import ArgumentError
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import yaml
from jsonargparse import ArgumentParser
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from vislab.config.arguments import PARSER_MODE
from vislab.config.specs import Config, without_default_classes
from vislab.errors import VislabError

T = TypeVar("T")
NOISE = re.compile(
    r"Parser key|Does not validate|Subtypes:|Errors:|Problem with given|Expected a path|NoneType|Given value"
)
TRAINER_DEFAULTS = {
    "devices": 1,
    "max_steps": 1000,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}


@dataclass
class TokenizerChoice:
    """A generator's tokenizer. It is trained on the run's data with the run's seed, once, and cached.

    Args:
        config: The name or file of a tokenizer's config, or a run whose tokenizer is taken. By default the
            one that the dataset's shipped config names, and else `patches`.
        model: Changes to that config's `model` section.
        data: Changes to its `data` section, of which only `batch_size` can differ from the generator's.
        trainer: Changes to its `trainer` section.
        stored: What `config` said when a run was made, as that run's config.yaml keeps it. It is read in
            place of the file, unless you name another `config`.
    """

    config: str | None = None
    model: dict[str, Any] | None = None
    data: dict[str, Any] | None = None
    trainer: dict[str, Any] | None = None
    stored: dict[str, Any] | None = None


@contextmanager
def config_errors() -> Iterator[None]:
    """Reduce the parser's nested report to the lines that name the key."""
    try:
        with warnings.catch_warnings():  # its advice is about version 5, which vislab does not take
            warnings.filterwarnings("ignore", "(?s).*(JSONARGPARSE_DEPRECATION_WARNINGS|kept init_args)")
            yield
    except (ArgumentError, ValueError) as error:
        cause: BaseException | None = error
        while cause is not None:  # a check of ours, which the parser has wrapped
            if isinstance(cause, VislabError):
                raise cause from None
            cause = cause.__cause__
        report = str(error)
        keys = ".".join(re.findall(r'Parser key "(.+)":', report))
        lines = [line.strip(" -") for line in report.splitlines() if not NOISE.search(line)]
        problem = re.sub(r"<class '(\w+)'>|typing\.Literal", r"\1", " ".join(filter(None, lines)))
        if "Expected a str" in problem:
            problem += ". Write a name that looks like a number or a boolean in quotes."
        raise VislabError(f"Bad config{f' in {keys}' if keys else ''}: {problem}") from None


class Parser(LightningCLI):
    """It only parses. With a `command`, that is a subcommand and its arguments."""

    def __init__(self, model_class: type, data_class: type, command: Sequence[str] | None = None) -> None:
        strict = {"exit_on_error": False, "allow_abbrev": False, "parser_mode": PARSER_MODE}
        subcommands = {name: dict(strict) for name in self.subcommands()} if command else {}
        super().__init__(
            model_class,
            data_class,
            subclass_mode_model=True,
            save_config_callback=None,
            seed_everything_default=0,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={"prog": "vislab", **strict, **subcommands},
            args=list(command) if command else None,
            run=bool(command),
        )

    def parse(self, arguments: Sequence[str]) -> Config:
        with config_errors():
            return _plain(self.parser, self.parser.parse_args(arguments))

    def parsed_command(self) -> tuple[Config, str | None]:
        """The command's config, and its `--ckpt_path`."""
        assert self.subcommand is not None
        parsed = self.config[self.subcommand]
        return _plain(self._parser(self.subcommand), parsed), parsed.ckpt_path

    def build(self, config: Config) -> Any:
        """A namespace with the `model`, the `data`, and the arguments of the `trainer`."""
        with config_errors():
            return self.parser.instantiate(self.parser.parse_object(copy.deepcopy(config)))

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """vislab's sections come first, and so first in the help."""
        parser.add_subclass_arguments(
            cast(type, self._model_class),
            "model",
            fail_untyped=False,
            required=True,
            skip={"tokenizer_config"},
        )
        parser.add_lightning_class_args(cast(type, self._datamodule_class), "data")
        parser.add_argument("--tokenizer", type=TokenizerChoice, default=TokenizerChoice())
        parser.add_lightning_class_args(self.trainer_class, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        with config_errors():
            self.config = parser.parse_args(args) if args else parser.get_defaults()

    def instantiate_classes(self) -> None:
        pass

    def _set_seed(self) -> None:
        """Every random stream derives from the seed, so the global ones need none."""

    def _parse_ckpt_path(self) -> None:
        """A checkpoint never overrides the command line."""

    def _run_subcommand(self, subcommand: str) -> None:
        pass


def from_arguments(kind: type[T], arguments: Sequence[str]) -> T:
    """An object whose settings are plain values, from flags."""
    parser = ArgumentParser(exit_on_error=False, allow_abbrev=False, parser_mode=PARSER_MODE)
    parser.add_class_arguments(kind)
    with config_errors():
        return kind(**parser.parse_args(list(arguments)).as_dict())


def _plain(parser: LightningArgumentParser, parsed: Any) -> Config:
    dumped = yaml.safe_load(parser.dump(parsed, skip_unset=False, skip_validation=True))
    dumped["model"] = without_default_classes(dumped["model"])
    return {key: dumped[key] for key in ("seed_everything", "data", "tokenizer", "model", "trainer")}
