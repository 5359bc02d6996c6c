"""A study folder's files: its description, its runs, and `results.csv`."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from vislab.errors import VislabError, listing, one_line, require
from vislab.io.files import write_text
from vislab.io.json_files import read_json, write_json
from vislab.progress import note
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import Identity, differences, explain
from vislab.runs.store.migrate import current_study
from vislab.studies import lengthening
from vislab.studies.consistency import (
    LENGTH,
    StoredRun,
    arm_identity,
    by_arm,
    require_alike,
    require_comparable,
    stored_run,
)
from vislab.studies.probing import summaries

STUDY_FORMAT = 1
MEND = "Restore it, or remove it and repeat the study's command, which writes it again from the runs."
TOKENIZER_FACTS = ("tokenizer_saw_held_out", "tokenizer_builds_in")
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
LOSSES = {"arm": str, "seed": int, "step": int, "metric": str, "value": float, "n": int}


def read_description(study: Path) -> dict[str, Any]:
    require((study / "study.json").exists(), f"{study} is not a study folder: it has no study.json.")
    return current_study(read_json(study / "study.json", STUDY_FORMAT, "name", "arms", "compare"), study)


def run_folders(study: Path, arm: str = "*") -> Iterator[tuple[str, int, RunFolder]]:
    """Arm, seed and folder of each run that has started, by seed."""
    seeded = []
    for path in study.glob(f"runs/{arm}/seed*"):
        if match := re.fullmatch(r"seed(\d+)", path.name):
            seeded.append((int(match[1]), path))
    runs = [(path.parent.name, seed, RunFolder(path)) for seed, path in sorted(seeded)]
    return ((name, seed, folder) for name, seed, folder in runs if folder.started)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_text(path, table.to_csv(index=False, lineterminator="\n", float_format="%.9g"))


def stored_runs(study: Path) -> list[StoredRun]:
    """One for each run that has started, and one for each that has rows in `results.csv`."""
    runs = [stored_run(arm, seed, folder) for arm, seed, folder in run_folders(study)]
    if not (study / "results.csv").exists():
        return runs
    identities = read_description(study).get("settings", {})
    finished = {(run.arm, run.seed) for run in runs if run.counts}
    listed = read_csv(study / "results.csv", {"arm": str, "seed": int}).drop_duplicates()
    for arm, seed in zip(listed.arm, listed.seed.tolist(), strict=True):
        if arm in identities:
            runs.append(StoredRun(arm, seed, identities[arm], counts=(arm, seed) not in finished))
    return runs


def probes_in_table(study: Path) -> set[str]:
    has_table = (study / "probes.csv").exists() and (study / "results.csv").exists()
    return set(read_csv(study / "probes.csv", {"probe": str}).probe) if has_table else set()


def require_averageable(runs: Sequence[StoredRun], targets: Mapping[str, int]) -> dict[str, Identity]:
    """Refuse an arm whose results are not all of one kind of run, and give the identity of each arm.

    `targets` are the lengths to which arms are being lengthened.
    """
    lengthening.require_complete(targets, runs)
    identities = {}
    for arm, own in by_arm(runs).items():
        counted = [run for run in own if run.counts]
        rows = [run for run in own if run.folder is None]
        require_alike(counted)
        require_alike(counted + rows, ignoring=LENGTH if arm in targets else ())
        if counted:
            identities[arm] = arm_identity(counted)
    return identities


def read_whole(path: Path, columns: dict[str, type] = COLUMNS) -> pd.DataFrame:
    """A table of the study. Whole runs may be missing from it, but no part of one."""
    table = read_csv(path, columns)
    about = read_description(path.parent)
    written = about.get("rows", {}).get(path.name, {})
    for (arm, seed), rows in table.groupby(["arm", "seed"]).size().items():
        run = f"{arm}/seed{seed}"
        require(rows >= written.get(run, 0), f"{path} lacks some rows of {run}. {MEND}")
    if columns == COLUMNS:  # a run's losses may end before its last step
        for arm, ends in table.groupby(["arm", "seed"]).step.max().groupby("arm").unique().items():
            may_stop_early = "trainer.callbacks" in about.get("settings", {}).get(arm, {})
            require(
                len(ends) == 1 or may_stop_early,
                f"{path} holds runs of {arm} that end at steps {listing(ends)}. {MEND}",
            )
    return table


def read_csv(path: Path, columns: dict[str, type] = COLUMNS) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, usecols=list(columns), dtype=columns, keep_default_na=False)
    except ValueError as error:
        raise VislabError(f"{path} is not as vislab wrote it ({one_line(error)}). {MEND}") from None
    require(len(table), f"{path} holds no results. {MEND}")
    return table


def collect(study: Path, *, planned: Mapping[str, Identity] | None = None) -> bool:
    """Write the CSV files from all finished runs, and say whether there are any.

    Nothing is written unless the runs of each arm are alike and as `planned`, and the claims can be judged.
    """
    about = read_description(study)
    runs = stored_runs(study)
    targets = lengthening.under_way(about.pop("lengthening", {}), runs)
    identities = require_averageable(runs, targets)
    for arm, settings in (planned or {}).items():
        changed = differences(identities.get(arm, settings), settings)
        require(not changed, f"The finished runs of {arm} are not as planned ({explain(changed)}).")
    about["compare"] += [claim for claim in about.get("outside_claims", []) if claim not in about["compare"]]
    require_comparable(identities, about.get("sources", {}), about["compare"])

    finished = [(run.arm, run.seed, run.folder) for run in runs if run.folder and run.counts]
    outdated = {(arm, seed) for arm, seed, _ in finished if arm in targets}
    from_scratch = not (study / "results.csv").exists()
    about["settings"] = identities
    _keep_facts(about, runs)
    counts = about.setdefault("rows", {})
    probed = partial(summaries, entries=about.get("probes", {}))
    kinds: list[tuple[str, dict[str, type], list[str], Callable[[RunFolder], pd.DataFrame]]] = [
        ("probes.csv", PROBED, ["probe", "position"], probed),
        ("quality.csv", QUALITY, ["level", "metric"], _quality),
        ("losses.csv", LOSSES, ["metric", "step"], _losses),
        ("results.csv", COLUMNS, ["step", "cell", "metric"], _measurements),
    ]
    for name, columns, order, rows_of in kinds:
        path = study / name  # it keeps the rows of runs whose folders were removed
        tables = dict(list(read_csv(path, columns).groupby(["arm", "seed"]))) if path.exists() else {}
        tables = {run: rows for run, rows in tables.items() if not from_scratch and run not in outdated}
        for arm, seed, folder in finished:
            if len(rows := rows_of(folder)):
                tables[arm, seed] = rows.assign(arm=arm, seed=seed)
                counts.setdefault(name, {})[f"{arm}/seed{seed}"] = len(rows)
        if tables:
            table = pd.concat(tables.values())[list(columns)]
            write_csv(path, table.sort_values(["arm", "seed", *order]))
        else:
            path.unlink(missing_ok=True)
    write_json(study / "study.json", about)
    return (study / "results.csv").exists()


def _keep_facts(about: dict[str, Any], runs: Sequence[StoredRun]) -> None:
    """Copy into `study.json` what a reader must know of each arm, which outlasts its runs as the rows do."""
    without_folder = {run.arm for run in runs if run.counts and not run.folder}
    finished = [(run.arm, run.folder.provenance()) for run in runs if run.counts and run.folder]
    for key in ("faults", "caveats"):
        kept = {arm: listed for arm, listed in about.get(key, {}).items() if arm in without_folder}
        for arm, provenance in finished:
            if provenance.get(key):
                kept[arm] = list(dict.fromkeys([*kept.get(arm, []), *provenance[key]]))
        about[key] = kept
    for arm, provenance in reversed(finished):
        if facts := {key: provenance[key] for key in TOKENIZER_FACTS if key in provenance}:
            about.setdefault("tokenizers", {})[arm] = facts


def _measurements(folder: RunFolder) -> pd.DataFrame:
    """A run's rows for `results.csv`. What is measured once, such as ceilings, gets the last step."""
    measured = read_csv(folder / "metrics.csv", dict(list(COLUMNS.items())[2:]))
    result = read_json(folder / "result.json")
    retrieved = result.get("retrieval", {}).get("scores", [])
    once = pd.DataFrame(folder.ceilings() + retrieved + result.get("continuation", []))
    return pd.concat([measured, once.assign(step=measured.step.max())])


def _losses(folder: RunFolder) -> pd.DataFrame:
    """Some runs have none, such as those of outside arms and tasks. Damaged ones hold up no result."""
    try:
        return read_csv(folder / "losses.csv", dict(list(LOSSES.items())[2:]))
    except FileNotFoundError:
        return pd.DataFrame()
    except VislabError:
        note(f"{folder / 'losses.csv'} is damaged, and was left out.")
        return pd.DataFrame()


def _quality(folder: RunFolder) -> pd.DataFrame:
    result = read_json(folder / "result.json")
    return pd.DataFrame(
        {
            "level": int(level),
            "encoder": result["encoder"]["label"],
            "metric": name,
            "value": value,
            "n": scores["n"],
        }
        for level, scores in result.get("quality", {}).items()
        for name, value in scores.items()
        if name != "n"
    )
