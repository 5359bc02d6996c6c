"""The parser of configs in LightningCLI's format. It checks them, fills in defaults, and builds objects."""

import copy
import re
import warnings
from argparse import ArgumentError
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, make_dataclass
from typing import Any, Literal, TypeVar

import yaml
from jsonargparse import ArgumentParser, set_dumper, set_loader

from vislab.config.arguments import Argument, FlagText
from vislab.config.merging import as_text, merge
from vislab.config.specs import Config, without_default_classes
from vislab.errors import VislabError, one_line, require
from vislab.io.yaml_files import dump_yaml, inline, typed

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
SECTIONS = ("seed_everything", "data", "tokenizer", "model", "trainer")

set_loader("vislab", lambda text: typed(FlagText(text).read("config")), exceptions=(yaml.YAMLError,))
set_dumper("vislab", dump_yaml)
set_dumper("vislab-plain", lambda content: content)  # the plain data itself, and no text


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
        problem = problem or one_line(report)
        if "Expected a str" in problem:
            problem += ". Write a name that looks like a number or a boolean in quotes."
        raise VislabError(f"Bad config{f' in {keys}' if keys else ''}: {problem}") from None


class Parser:
    """Reads the arguments of `vislab fit`. `takes_text(dataset, option)` says which options are text."""

    def __init__(
        self, model: type, data: type, trainer: type, takes_text: Callable[[str, str], bool]
    ) -> None:
        self.takes_text = takes_text
        sections = {"model": model, "data": data, "tokenizer": TokenizerChoice, "trainer": trainer}
        self.outermost = make_dataclass("Sections", [*sections.items(), ("ckpt_path", str | None)])
        parser = self.parser = _strict_parser("vislab {fit,validate,test,predict}")
        parser.add_argument("-c", "--config", action="config", help="The name or file of a config.")
        parser.add_argument("--seed_everything", type=bool | int, default=0, help="Seeds every random draw.")
        parser.add_subclass_arguments(
            model, "model", fail_untyped=False, required=True, skip={"tokenizer_config"}
        )
        parser.add_class_arguments(data, "data", fail_untyped=False)
        parser.add_argument("--tokenizer", type=TokenizerChoice, default=TokenizerChoice())
        parser.add_class_arguments(trainer, "trainer", fail_untyped=False, instantiate=False)
        parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})
        parser.add_argument("--ckpt_path", type=str | None, help="The checkpoint to go on from.")
        parser.add_argument("--weights_only", type=Literal[True] | None, help="A checkpoint never runs code.")

    def parse(self, arguments: Iterable[Argument]) -> tuple[Config, str | None]:
        """Return the whole config, with every default, and its `ckpt_path`."""
        given = self._merged(arguments)
        with config_errors():
            parsed = self.parser.parse_object(copy.deepcopy(given))
            whole: Any = self.parser.dump(parsed, "vislab-plain", skip_unset=False, skip_validation=True)
        config = {name: whole[name] for name in SECTIONS}
        config["model"] = without_default_classes(config["model"])
        # These take any value, so the parser has read their text as YAML once more.
        config["tokenizer"] |= given["tokenizer"]
        config["data"]["options"] = given["data"].get("options") or None
        return config, whole["ckpt_path"]

    def show(self, arguments: Iterable[Argument], flags: Sequence[str]) -> None:
        """Print what flags such as `--help` and `--print_config` ask for, and exit."""
        with config_errors():
            self.parser.parse_args([f"--config={inline(self._merged(arguments))}", *flags])

    def build(self, config: Config) -> Any:
        """Return a namespace with the `model`, the `data`, and the arguments of the `trainer`."""
        with config_errors():
            return self.parser.instantiate(self.parser.parse_object(copy.deepcopy(config)))

    def _merged(self, arguments: Iterable[Argument]) -> Config:
        settings = merge(arguments, self.outermost)
        for name in ("data", "tokenizer", "trainer"):
            require(isinstance(settings.setdefault(name, {}), dict), f"{name} must hold `key: value` pairs.")
        data = settings["data"]
        if isinstance(options := data.get("options"), dict):
            dataset = str(data.get("dataset", self.parser.get_default("data.dataset")))
            for name, value in options.items():
                options[name] = as_text(value) if self.takes_text(dataset, name) else typed(value)
        return settings


def from_arguments(kind: type[T], arguments: Iterable[Argument]) -> T:
    """Return an object whose settings are plain values."""
    parser = _strict_parser()
    parser.add_class_arguments(kind)
    with config_errors():
        return kind(**parser.parse_object(merge(arguments, kind)).as_dict())


def _strict_parser(command: str = "vislab") -> ArgumentParser:
    return ArgumentParser(prog=command, exit_on_error=False, allow_abbrev=False, parser_mode="vislab")
