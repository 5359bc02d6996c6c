"""What a study consists of, as its YAML file says or as its folder has kept it."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from vislab.config.arguments import overrides
from vislab.config.classes import import_class
from vislab.config.presets import find_config
from vislab.config.specs import Config
from vislab.errors import VislabError, listing, one_line, require, require_known
from vislab.io.yaml_files import inline, read_yaml, typed
from vislab.limits import check_limit
from vislab.studies.grid import Grid, arms_by_entry, chosen_arms, parse_seeds
from vislab.studies.probing import Entries, make_probe
from vislab.studies.results import read_description, stored_runs
from vislab.studies.task import Task
from vislab.training.jobs import flag_for
from vislab.user_code import code_fingerprint

KEYS = ("description", "task", "base", "arms", "grid", "seeds", "compare", "probes", "explain")
ARM_NAME = re.compile(r"\w[\w.+-]*")
Written = tuple[str, str, str]


@dataclass
class Study:
    name: str
    description: str
    arms: dict[str, list[str]]
    """Each arm's arguments to `vislab fit`."""
    seeds: list[int]
    compare: list[tuple[str, str, str]]
    """Claims such as ("dit", ">", "maskgit")."""
    probes: Entries
    task: type[Task] | None = None
    """Set if the arms are not image generators. Their arguments are then the task's settings."""
    skipped: dict[str, list[str]] = field(default_factory=dict)
    """The arms that this command does not run. Their stored runs are still reported, and so checked."""
    grid: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each arm of a grid: the `arm` that it repeats, and its `values` as they were written."""
    explain: bool = False
    """Whether the first seed of each arm is explained."""
    grid_claims: list[dict[str, Any]] = field(default_factory=list)
    """The claims on entries of `arms`: each as it was `written`, and as `compare` has it `at_points`."""
    lost: list[str] = field(default_factory=list)
    """In a study that is read from its folder, the arms whose settings that folder does not keep."""

    def narrowed(self, arms: Sequence[str] | None, seeds: list[int] | None) -> "Study":
        require(
            arms or not self.lost,
            f"The folder keeps no run of {listing(self.lost)}, and so not its settings. Go on with the "
            f"others by --arms {','.join(self.arms)}, or name a study's file, and this folder as --out.",
        )
        chosen = chosen_arms("arm", arms, list(self.arms), self.grid)
        kept = {arm: arguments for arm, arguments in self.arms.items() if arm in chosen}
        check_limit("runs", len(kept) * len(seeds or self.seeds), "The study")
        skipped = self.skipped | {arm: arguments for arm, arguments in self.arms.items() if arm not in kept}
        return replace(self, arms=kept, seeds=seeds or self.seeds, skipped=skipped)


def read_study(name: str) -> Study:
    path = find_config(name, ["study"])
    content = read_yaml(path, as_written=True)
    try:
        return _study(path, _mapping("A study", content))
    except VislabError as error:
        raise VislabError(f"{path}: {one_line(error)}") from None


def study_from(content: Mapping[str, Any], name: str) -> Study:
    """From what its file would hold. Config files are found from the working folder."""
    return _study(Path(f"{name}.yaml"), _mapping("A study", dict(content)))


def stored_study(folder: Path) -> Study:
    """Read the study that a folder holds."""
    about, stored = read_description(folder), stored_runs(folder)
    outside = {run.arm for run in stored if run.is_outside}
    configs = about.get("configs", {})
    advice = "Name the study's file, and this folder as --out."
    require(configs, f"{folder} keeps the settings of no arm. {advice}")
    task = None
    if "task" in about:
        path = about["task"]["class_path"]
        require(path, f"{folder} does not name its task. {advice}")
        task = import_class(str(path), Task, trust=True)

    def arguments(config: Config) -> list[str]:
        settings = {key: value for key, value in config.items() if key != "seed_everything"}
        return overrides(settings) if task else [f"--config={inline(settings)}"]

    names = [arm for arm in about["arms"] if arm not in outside]
    return Study(
        name=about["name"],
        description=about.get("description", ""),
        arms={arm: arguments(configs[arm]) for arm in names if arm in configs},
        seeds=sorted({*about.get("seeds", ()), *(run.seed for run in stored if run.arm not in outside)}),
        compare=[tuple(claim) for claim in about["compare"] if claim not in about.get("outside_claims", ())],
        probes={name: _with_code(entry) for name, entry in about.get("probes", {}).items()},
        task=task,
        grid=about.get("grid", {}),
        explain=about.get("explain", False),
        grid_claims=about.get("grid_claims", []),
        lost=[arm for arm in names if arm not in configs],
    )


def _study(path: Path, content: Mapping[str, Any]) -> Study:
    require_known("key", content, KEYS)
    base = _mapping("base", content.get("base"))
    grid = _mapping("grid", content.get("grid"))
    named = _named("arms", content.get("arms"))
    require(named or grid, "A study needs `arms` or a `grid`.")
    for key, values in grid.items():
        require(isinstance(values, list) and values, f"grid: {key} needs a list of values.")
    seeds = parse_seeds(",".join(map(str, _list(content.get("seeds", 0)))))
    check_limit("runs", max(len(named), 1) * math.prod(map(len, grid.values())) * len(seeds), "The study")
    task = import_class(str(content["task"]), Task, trust=True) if "task" in content else None
    require(not (task and content.get("probes")), "Probes are for image generators, not for a `task`.")
    explain = typed(content.get("explain", False))
    require(isinstance(explain, bool), f"explain must be true or false, but is {explain!r}.")
    require(not (task and explain), "`explain` is for image generators, not for a `task`.")
    arms: dict[str, list[str]] = {}
    points = {}
    for (arm, written), values in product((named or {"": {}}).items(), product(*grid.values())):
        point = dict(zip(grid, values, strict=True))
        labels = [_label(key, value) for key, value in point.items()]
        name = "+".join(filter(None, [arm, *labels]))
        require(ARM_NAME.fullmatch(name), f"The arm {name!r} names a folder: use letters, digits and . + - _")
        require(name.lower() not in map(str.lower, arms), f"Two arms are named {name!r}.")
        settings = {"config": arm} if written is None and not task else _mapping(f"The arm {arm}", written)
        arms[name] = arguments_of([base, settings, point], path.parent)
        if point:
            points[name] = {"arm": arm, "values": point}
    made = _claims(content.get("compare"), list(arms), points)
    claims = list(dict.fromkeys(claim for at_points in made.values() for claim in at_points))
    on_grid = [{"written": claim, "at_points": made[claim]} for claim in made if len(made[claim]) > 1]
    probes = _probes(content.get("probes"), list(arms), points)
    description = str(content.get("description") or "").strip()
    return Study(
        path.stem,
        description,
        arms,
        seeds,
        claims,
        probes,
        task,
        grid=points,
        explain=explain,
        grid_claims=on_grid,
    )


def _claims(listed: Any, arms: list[str], grid: Grid) -> dict[Written, list[Written]]:
    """What each claim stands for. One that names an entry of `arms` is made at every point of the grid."""
    entries = arms_by_entry(grid)
    points = max(map(len, entries.values()), default=1)
    made = {}
    for text in _list(listed):
        first, relation, second = read_claim(text, [*entries, *arms])
        pairs = zip(*(entries.get(name, [name] * points) for name in (first, second)), strict=True)
        made[first, relation, second] = [
            (one, relation, other) for one, other in dict.fromkeys(pairs) if one != other or first == second
        ]
    return made


def _probes(listed: Any, arms: list[str], grid: Grid) -> Entries:
    entries = {}
    for name, written in _named("probes", listed).items():
        require(re.fullmatch(r"\w[\w-]*", name), f"The probe {name!r} names a file: use letters, digits, - _")
        settings = _mapping(f"The probe {name}", written)
        kind = str(settings.pop("probe", name))
        claims = _claims(settings.pop("compare", None), arms, grid)
        factors = settings.get("factors")
        settings = typed(settings)
        if isinstance(factors, list):  # names, though they may look like numbers
            settings["factors"] = list(map(str, factors))
        compare = [claim for at_points in claims.values() for claim in at_points]
        entry = {"probe": kind, "settings": make_probe(kind, settings).settings, "compare": compare}
        entries[name] = _with_code(entry)
    return entries


def _with_code(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Add the fingerprint of a user's probe as it is now, so that an edit to it is noticed."""
    code = code_fingerprint(entry["probe"])
    return {**entry, "code": code} if code else entry


def _label(key: str, written: Any) -> str:
    """The part of an arm's name that a point of the grid gives. Stored studies name their folders so."""
    value = typed(written)
    if isinstance(value, float) and isinstance(yaml.safe_load(str(written)), str):
        value = written  # `1e-3` is not spelt out
    return re.sub(r"[^\w.-]+", "_", f"{key.rpartition('.')[2]}-{value}").strip("_")


def arguments_of(layers: Sequence[Mapping[str, Any]], near: Path = Path()) -> list[str]:
    """All config files, and then all single settings, each in the order of the layers."""
    files = [find_config(str(name), near=near) for layer in layers for name in _list(layer.get("config"))]
    changes = [overrides({k: v for k, v in layer.items() if k != "config"}) for layer in layers]
    return [flag_for(file) for file in files] + [change for layer in changes for change in layer]


def read_claim(text: Any, arms: list[str]) -> tuple[str, str, str]:
    match = re.fullmatch(r"\s*(\S+?)\s*([>=])\s*(\S+)\s*", str(text))
    if match is None:
        raise VislabError(f"compare: write {text!r} as `arm > arm` or `arm = arm`.")
    require_known("arm in `compare`", (match[1], match[3]), arms)
    return match[1], match[2], match[3]


def _mapping(what: str, value: Any) -> dict[str, Any]:
    require(value is None or isinstance(value, dict), f"{what} must hold `key: value` pairs.")
    return {str(key): item for key, item in (value or {}).items()}


def _named(what: str, value: Any) -> dict[str, Any]:
    """Settings by name. A plain list gives names without settings."""
    return dict.fromkeys(map(str, value)) if isinstance(value, list) else _mapping(what, value)


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
