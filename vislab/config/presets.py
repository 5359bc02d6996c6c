"""The configs and studies that ship with vislab."""

from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from vislab.errors import unknown

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_names(folder: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / folder).glob("*.yaml"))


def is_study_folder(name: str) -> bool:
    """A shipped study's name means that study. A folder of the same name is `./NAME`."""
    return name not in shipped_names("study") and (Path(name).expanduser() / "study.json").is_file()


def with_model_settings(path: Path, earlier: Sequence[Path]) -> list[Path]:
    """A config, and what a recipe sets for one model alone if this config completes such a pair.

    So `standard` and `dit`, in either order, are followed by `standard/dit.yaml`.
    """
    pairs = [pair for other in earlier for pair in permutations([path.resolve(), other.resolve()])]
    shipped = [(recipe, model) for recipe, model in pairs if recipe.parent == model.parent.parent == CONFIGS]
    files = [recipe.with_suffix("") / model.name for recipe, model in shipped]
    return [path, *(file for file in files if file.is_file())]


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
