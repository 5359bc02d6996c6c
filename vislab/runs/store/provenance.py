"""What a generator's run records of its tokenizer, its ancestors, and what may have leaked into it."""

import re
from collections.abc import Iterable
from typing import Any

from vislab.faults import Fault
from vislab.io.json_files import read_json
from vislab.runs.job import Job
from vislab.runs.store.ancestry import leak_warnings, tokenizer_lineage
from vislab.runs.store.folder import RunFolder
from vislab.splits import Split
from vislab.tokenizers import Tokenizer

Facts = dict[str, Any]
"""Keys of `provenance.json` that a run keeps when it is resumed."""
INHERITED = (
    "tokenizer",
    "tokenizer_saw_held_out",
    "tokenizer_builds_in",
    "ancestors",
    "selected_on",
    "trained_on_copies",
)


def stored_facts(folder: RunFolder) -> Facts:
    provenance = folder.provenance()
    return {key: provenance[key] for key in INHERITED if key in provenance}


def new_facts(job: Job, home: RunFolder, tokenizer: Tokenizer) -> Facts:
    """`home` is the run that the tokenizer comes from."""
    facts: Facts = {"tokenizer_saw_held_out": _tokenizer_saw_held_out(job, tokenizer)}
    if tokenizer.builds_in:
        facts["tokenizer_builds_in"] = tokenizer.builds_in
    if not home.is_generator:
        return facts | {"tokenizer": read_json(home / "result.json")}
    facts["tokenizer"] = home.provenance()["tokenizer"]
    if not job.ancestor:
        return facts | {"ancestors": tokenizer_lineage(home)}
    if home.provenance().get("trained_on_copies"):
        facts["trained_on_copies"] = True
    return facts | {
        "ancestors": job.ancestor.lineage(),
        "selected_on": home.provenance().get("selected_on", []),
    }


def held_out_monitors(callbacks: Iterable[object]) -> list[str]:
    """The held-out metrics by which these callbacks choose a checkpoint, or when to stop."""
    monitors = (getattr(callback, "monitor", None) for callback in callbacks)
    return [name for name in monitors if isinstance(name, str) and re.match(r"level[1-9]\d*/", name)]


def with_monitors(facts: Facts, monitors: Iterable[str]) -> Facts:
    selected_on = sorted({*monitors, *facts.get("selected_on", ())})
    return facts | {"selected_on": selected_on} if selected_on else facts


def faults(facts: Facts, split: Split) -> list[Fault]:
    """What bars a verdict on this run. Its `caveats` give the details."""
    found = {
        Fault.LEAK: leak_warnings(split, facts.get("ancestors", [])) or facts.get("trained_on_copies"),
        Fault.SELECTION: facts.get("selected_on"),
    }
    return [fault for fault in found if found[fault]]


def caveats(facts: Facts, split: Split) -> list[str]:
    """Why this run's held-out figures may be too high."""
    selections = [
        f"It was selected on held-out cells, by a callback that monitors {name}."
        for name in facts.get("selected_on", ())
    ]
    return leak_warnings(split, facts.get("ancestors", [])) + selections


def _tokenizer_saw_held_out(job: Job, tokenizer: Tokenizer) -> bool | None:
    """None where that is not known: for a tokenizer that was trained elsewhere or on other data."""
    settings, data = job.settings, job.data
    has_weights = tokenizer.is_fitted_to_data or any(True for _ in tokenizer.parameters())
    sees_all = not data.split.levels.any() or len(data.rows("train", [0])) == len(data.rows("train"))
    if not has_weights or sees_all:
        return False
    trained_here = tokenizer.is_fitted_to_data or settings["tokenizer.trainer.max_steps"] != 0
    if not trained_here or settings["tokenizer.data.fingerprint"] != settings["data.fingerprint"]:
        return None
    return settings["tokenizer.data.split"] != settings["data.split"]
