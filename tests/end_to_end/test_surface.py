"""The public surface changes only on purpose. `python tests/end_to_end/test_surface.py` adds what is new."""

import inspect
import runpy
from argparse import _SubParsersAction
from pathlib import Path
from pkgutil import resolve_name

import pytest

from vislab.cli.arguments import make_parser
from vislab.config.presets import CONFIGS, find_config
from vislab.datasets.registry import SOURCES
from vislab.runs.store.identity import flatten
from vislab.splits.named import NAMED
from vislab.training.jobs import config_flag, resolve

PROMISED = Path(__file__).with_name("surface.txt")
# By its path, since tests/support is not importable when this file runs as a script.
NAMES = runpy.run_path(str(Path(__file__).parents[1] / "support" / "public_names.py"))["NAMES"]


def commands(parser):
    yield parser.prog, [flag for action in parser._actions[1:] for flag in action.option_strings]
    for action in parser._actions:
        for below in action.choices.values() if isinstance(action, _SubParsersAction) else ():
            yield from commands(below)


def arguments(function):
    """Those that can be given by position are numbered."""
    if isinstance(function, type) and issubclass(function, Exception):
        return []
    every = inspect.signature(function).parameters.values()
    parameters = [of for of in every if of.name != "self" and "*" not in str(of).partition(":")[0]]
    return [f"{at}:" * (of.kind == of.POSITIONAL_OR_KEYWORD) + of.name for at, of in enumerate(parameters)]


def surface():
    found = dict(commands(make_parser()))
    for module, names in NAMES.items():
        found |= {f"{module}.{name}": arguments(resolve_name(f"{module}.{name}")) for name in names.split()}
    found |= {f"dataset {name}": list(inspect.signature(kind).parameters) for name, kind in SOURCES.items()}
    for kind in ("model", "tokenizer", "data", "study"):
        found[f"configs/{kind}"] = sorted(path.stem for path in (CONFIGS / kind).glob("*.yaml"))
    found["configs"] = sorted(path.stem for path in CONFIGS.glob("*.yaml"))
    for name in ("dit", "fsq"):
        keys = flatten(resolve([config_flag(find_config(name))]))
        found[f"keys of {name}"] = [key for key in keys if not key.startswith("trainer.")]
    return found | {"splits": list(NAMED)}


def promised():
    lines = (line.partition(" =") for line in PROMISED.read_text(encoding="utf-8").splitlines())
    return {name: words.split() for name, _, words in lines}


def lost(before, now):
    return [name for name in before if name not in now] + [
        f"{name} {word}" for name, words in before.items() for word in words if word not in now.get(name, ())
    ]


@pytest.fixture(scope="module")
def today():
    return surface()


def test_nothing_that_was_promised_is_gone(today):
    assert not lost(promised(), today)


def test_all_that_is_public_is_promised(today):
    assert not lost(today, promised()), (
        "If this is meant to stay for good, run python tests/end_to_end/test_surface.py"
    )


@pytest.mark.parametrize("package", NAMES)
def test_every_name_that_a_package_exports_is_listed(package):
    listed = {name.partition(".")[0] for name in NAMES[package].split()}
    exported = set(getattr(resolve_name(package), "__all__", listed))
    assert exported == listed, "Make tests/support/public_names.py and the package's __all__ agree"


if __name__ == "__main__":
    now = surface()
    assert not lost(promised(), now), lost(promised(), now)
    PROMISED.write_text("".join(" ".join([name, "=", *words]) + "\n" for name, words in now.items()))
