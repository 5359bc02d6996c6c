"""The configs and studies that ship with vislab."""

from collections.abc import Sequence
from pathlib import Path

from vislab.errors import unknown
from vislab.io.yaml_files import read_yaml

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
GENERAL_TOKENIZER = "patches"


def shipped_names(folder: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / folder).glob("*.yaml"))


def is_study_folder(name: str) -> bool:
    """A shipped study's name means that study. A folder of the same name is `./NAME`."""
    return name not in shipped_names("study") and (Path(name).expanduser() / "study.json").is_file()


def default_tokenizer(dataset: str) -> str:
    """The specialised tokenizer that a dataset's config names, or else the general one."""
    config = read_yaml(CONFIGS / "data" / f"{dataset}.yaml") if dataset in shipped_names("data") else {}
    return config.get("tokenizer", {}).get("config", GENERAL_TOKENIZER)


def find_config(
    name: str, kinds: Sequence[str] = ("model", "tokenizer", "data"), near: Path = Path()
) -> Path:
    """A file, relative to `near`, or else a config that ships with vislab."""
    shipped = {path.stem: path for kind in kinds for path in sorted((CONFIGS / kind).glob("*.yaml"))}
    shipped |= {path.stem: path for path in CONFIGS.glob("*.yaml") if "model" in kinds}
    for path in (near / Path(name).expanduser(), shipped.get(name), CONFIGS / f"{name}.yaml"):
        if path and path.is_file():
            return path
    raise unknown("config name or file", name, shipped)
