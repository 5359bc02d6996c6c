"""A study folder's files: its description, its runs, and `results.csv`."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from vislab.errors import VislabError, one_line, require
from vislab.storage import read_json, write_json, write_text
from vislab.studies.probing import summaries
from vislab.training.folder import RunFolder

STUDY_FORMAT = 1
MEND = "Restore it, or remove it and repeat the study's command, which writes it again from the runs."
COLUMNS = {
    "arm": str,
    "seed": int,
    "step": int,
    "cell": str,
    "level": int,
    "metric": str,
    "value": float,
    "n": int,
}
QUALITY = {"arm": str, "seed": int, "level": int, "encoder": str, "metric": str, "value": float, "n": int}
PROBED = {"arm": str, "seed": int, "probe": str, "position": int, "metric": str, "value": float}


def read_description(study: Path) -> dict[str, Any]:
    require((study / "study.json").exists(), f"{study} is not a study folder: it has no study.json.")
    return read_json(study / "study.json", STUDY_FORMAT, "name", "arms", "compare")


def run_folders(study: Path, arm: str = "*") -> Iterator[tuple[str, int, RunFolder]]:
    """Arm, seed and folder of each run that has started, by seed."""
    found = [
        (int(m[1]), path)
        for path in study.glob(f"runs/{arm}/seed*")
        if (m := re.fullmatch(r"seed(\d+)", path.name))
    ]
    return (
        (path.parent.name, seed, RunFolder(path)) for seed, path in sorted(found) if RunFolder(path).started
    )


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_text(path, table.to_csv(index=False, lineterminator="\n", float_format="%.9g"))


def unseeded(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not key.endswith("seed_everything")}


def arm_settings(study: Path) -> dict[str, dict[str, Any]]:
    """Of each arm that has a run, or whose runs were removed and have left their results."""
    left = read_description(study).get("settings", {}) if (study / "results.csv").exists() else {}
    return left | {arm: unseeded(folder.provenance()["settings"]) for arm, _, folder in run_folders(study)}


def read_whole(path: Path, columns: dict[str, type] = COLUMNS) -> pd.DataFrame:
    """A table of the study. Whole runs may be missing from it, but no part of one."""
    table, written = read_csv(path, columns), read_description(path.parent).get("rows", {}).get(path.name, {})
    for (arm, seed), rows in table.groupby(["arm", "seed"]).size().items():
        run = f"{arm}/seed{seed}"
        require(rows >= written.get(run, 0), f"{path} lacks some rows of {run}. {MEND}")
    return table


def read_csv(path: Path, columns: dict[str, type] = COLUMNS) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, usecols=list(columns), dtype=columns, keep_default_na=False)
    except ValueError as error:
        raise VislabError(f"{path} is not as vislab wrote it ({one_line(error)}). {MEND}") from None
    require(len(table), f"{path} holds no results. {MEND}")
    return table


def collect(study: Path) -> bool:
    """Write the CSV files from all finished runs, and say whether there are any."""
    about, finished = read_description(study), [run for run in run_folders(study) if run[2].finished]
    settings, counts = about.setdefault("settings", {}), about.setdefault("rows", {})
    if not (study / "results.csv").exists():
        settings.clear()
    settings |= {arm: unseeded(folder.provenance()["settings"]) for arm, _, folder in finished}
    probed = partial(summaries, entries=about.get("probes", {}))
    kinds: list[tuple[str, dict[str, type], list[str], Callable[[RunFolder], pd.DataFrame]]] = [
        ("probes.csv", PROBED, ["probe", "position"], probed),
        ("quality.csv", QUALITY, ["level", "metric"], _quality),
        ("results.csv", COLUMNS, ["step", "cell", "metric"], _measurements),
    ]
    for name, columns, order, rows_of in kinds:
        path = study / name  # in which the rows of a run whose folder was removed stay
        tables = dict(list(read_csv(path, columns).groupby(["arm", "seed"]))) if path.exists() else {}
        for arm, seed, folder in finished:
            if len(rows := rows_of(folder)):
                tables[arm, seed] = rows.assign(arm=arm, seed=seed)
                counts.setdefault(name, {})[f"{arm}/seed{seed}"] = len(rows)
        if tables:
            write_csv(path, pd.concat(tables.values())[list(columns)].sort_values(["arm", "seed", *order]))
    write_json(study / "study.json", about)
    return (study / "results.csv").exists()


def _measurements(folder: RunFolder) -> pd.DataFrame:
    """What is measured once, such as ceilings and retrieval, stands at the last step."""
    measured = read_csv(folder / "metrics.csv", dict(list(COLUMNS.items())[2:]))
    result = read_json(folder / "result.json")
    retrieved = result.get("retrieval", {}).get("scores", [])
    once = pd.DataFrame(folder.ceilings() + retrieved + result.get("continuation", []))
    return pd.concat([measured, once.assign(step=measured.step.max())])


def _quality(folder: RunFolder) -> pd.DataFrame:
    result = read_json(folder / "result.json")
    return pd.DataFrame(
        {
            "level": int(level),
            "encoder": result["encoder"]["label"],
            "metric": name,
            "value": value,
            "n": of["n"],
        }
        for level, of in result.get("quality", {}).items()
        for name, value in of.items()
        if name != "n"
    )
