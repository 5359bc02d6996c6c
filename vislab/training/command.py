"""`vislab fit`, `validate`, `test` and `predict`: a command line like LightningCLI's."""

import re
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_only

from vislab.config.arguments import config_flag
from vislab.config.presets import find_config, shipped_names
from vislab.config.specs import Config
from vislab.errors import require
from vislab.io.yaml_files import inline
from vislab.progress import note
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import flatten
from vislab.runs.store.packing import open_folder
from vislab.runtime import keep_freed_memory
from vislab.training.execute import execute
from vislab.training.jobs import flag_for, make_job, parser, resolve, resolve_with_checkpoint

ALIASES = {"-c": "--config", "--out": "--trainer.default_root_dir"}
SHOWING = re.compile(r"(-h|--print_config|--([\w.]+\.)?help)(=|$)")


def run_command(args: list[str]) -> None:
    subcommand = args[0]
    if {"-h", "--help"} & set(args):
        print(overview(subcommand))
    config, checkpoint = parse_command(args)
    job = make_job(config)
    keep_freed_memory()
    execute(subcommand, job, checkpoint)
    recorded = job.folder.provenance().get("warnings") if job.folder.started else None
    for warning in recorded or job.data.warnings():
        rank_zero_only(note)(warning)
    if subcommand == "fit":
        rank_zero_only(note)(f"Run: {job.folder.path}")


def parse_command(args: list[str]) -> tuple[Config, Path | None]:
    """The config, and the checkpoint to start from."""
    subcommand, *words = expand(args)
    require(words, f"Name a config, as in: vislab {subcommand} --config dit")
    if shown := [word for word in words if SHOWING.match(word)]:
        parser().show([word for word in words if word not in shown], shown)
    config, checkpoint = resolve_with_checkpoint(words)
    return config, None if checkpoint in (None, "last") else Path(str(checkpoint))


def overview(subcommand: str) -> str:
    """vislab's own configs and keys, which the help shows before Lightning's."""
    lines = [
        f"vislab {subcommand} --config NAME|FILE [--config ...] [--KEY VALUE ...] [--out DIR]",
        "  [--device cpu|mps|cuda|cuda:N]",
        "",
        "Configs:",
    ]
    for title, folder in {
        "recipes": "",
        "models": "model",
        "tokenizers": "tokenizer",
        "data": "data",
    }.items():
        lines.append(f"  {title:12}{', '.join(shipped_names(folder))}")
    lines += ["", "Keys of a generator, at their defaults for `dit` (see docs/reference/configuration.md):"]
    for key, value in flatten(resolve([config_flag(find_config("dit"))])).items():
        if key != "model.class_path" and (not key.startswith("trainer.") or key == "trainer.max_steps"):
            lines.append(f"  --{key.removesuffix('.class_path'):34}{inline(value)}")
    return "\n".join([*lines, "", "All arguments, with those of Lightning's Trainer:", ""])


def expand(args: list[str]) -> list[str]:
    """Find configs by name, and read `--out`. A run's own config or checkpoint stands for that run."""
    command, *rest = args
    flags: list[list[str]] = []  # each a flag and, if it has one, its value
    for word in rest:
        if flags and len(flags[-1]) == 1 and not word.startswith("--"):
            flags[-1].append(word)
        else:
            flags.append(word.split("=", 1))
    flags = [[flag, *map(_folder, value)] if flag == "--out" else [flag, *value] for flag, *value in flags]
    flags = [[ALIASES.get(flag, flag), *value] for flag, *value in flags]
    given = {flag[0]: flag[1] for flag in flags if len(flag) == 2}
    if "--ckpt_path" in given and "--config" not in given:
        home, _ = open_folder(Path(given["--ckpt_path"]))
        require(home.started, f"{given['--ckpt_path']} is not the checkpoint of a run folder.")
        is_packed = home.checkpoint.parent != Path(given["--ckpt_path"]).resolve().parent
        require(
            not is_packed or command != "fit" or ALIASES["--out"] in given,
            f"{given['--ckpt_path']} is no run folder's own checkpoint. Name a new folder with --out.",
        )
        flags.insert(0, ["--config", str(home / "config.yaml")])
    words = [command]
    for flag in flags:
        if flag[0] == "--config" and len(flag) == 2:
            path = find_config(flag[1])
            words.append(flag_for(path))
            if (
                path.name == "config.yaml"
                and RunFolder(path.parent).started
                and ALIASES["--out"] not in given
            ):
                words.append(f"{ALIASES['--out']}={_folder(str(path.parent))}")
        else:
            words.append("=".join(flag))
    return words


def _folder(name: str) -> str:
    """A folder's name, spelt so that YAML does not read it as null."""
    require(name.strip(), "--out needs the name of a folder.")
    if name == "~":
        return str(Path.home())
    return f"./{name}" if name.strip().lower() in ("null", "---") or name.lstrip().startswith("#") else name
