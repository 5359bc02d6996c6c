"""Which runs a study may average, and which arms it may compare."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from vislab.errors import require
from vislab.io.digests import fingerprint
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import (
    PHASES,
    STEPS,
    Identity,
    differences,
    explain,
    identity_in_study,
    is_under,
)

LENGTH = (STEPS, PHASES)
DATA = ("data.fingerprint", "data.split")
JUDGES = ("judge", "model.evaluation.judge", "model.evaluation.judge_steps")
OUTSIDE = "outside"
"""The section that only the identity of a model from outside vislab has."""
NEW_FOLDER = "Undo the change, or name a new folder with --out."


@dataclass
class StoredRun:
    """One run of a study, as known from its own folder or from its rows in `results.csv`."""

    arm: str
    seed: int
    identity: Identity
    """Without the seed, and with the run's judges and earlier phases."""
    folder: RunFolder | None = None
    counts: bool = True
    """Whether it would go into the tables now. Stored rows count until a finished run replaces them."""

    @property
    def name(self) -> str:
        return f"{self.arm}/seed{self.seed}" + ("" if self.folder else " in results.csv")

    @property
    def is_outside(self) -> bool:
        return bool(only(self.identity, OUTSIDE))

    @property
    def steps(self) -> int:
        return self.identity.get(STEPS, 0)


def only(identity: Identity, *prefixes: str) -> Identity:
    return {key: value for key, value in identity.items() if is_under(key, *prefixes)}


def without(identity: Identity, *prefixes: str) -> Identity:
    return {key: value for key, value in identity.items() if not is_under(key, *prefixes)}


def stored_run(arm: str, seed: int, folder: RunFolder) -> StoredRun:
    provenance = folder.provenance()
    require(
        provenance["seed"] == seed,
        f"{folder.path} holds a run of seed {provenance['seed']}. Rename the folder, or remove it.",
    )
    identity, finished = identity_in_study(provenance), folder.finished
    if not (finished or folder.checkpoint.exists()):  # until it trains, it would take new code and judges
        identity = without(identity, "code", "judge")
    return StoredRun(arm, seed, identity, folder, finished)


def by_arm(runs: Iterable[StoredRun]) -> dict[str, list[StoredRun]]:
    grouped: dict[str, list[StoredRun]] = {}
    for run in runs:
        grouped.setdefault(run.arm, []).append(run)
    return grouped


def arm_identity(runs: Sequence[StoredRun]) -> Identity:
    """The merged identity of an arm's runs, which must differ only in their seed."""
    identity: Identity = {}
    for run in runs:
        identity |= run.identity
    return identity


def require_alike(runs: Sequence[StoredRun], *, ignoring: Sequence[str] = ()) -> None:
    """Refuse runs of one arm that differ in more than their seed."""
    kinds = {fingerprint(without(run.identity, *ignoring)): run for run in reversed(runs)}
    for second, first in combinations(kinds.values(), 2):
        changed = without(differences(first.identity, second.identity), *ignoring)
        if list(changed) == [STEPS]:
            advice = f"To lengthen the others, repeat the study with {STEPS} at {max(changed[STEPS])}."
        else:
            advice = "Remove the runs that do not belong, and results.csv if it holds their rows."
        require(
            not changed,
            f"{first.name} and {second.name} are unlike runs, and cannot be averaged "
            f"({explain(changed, 'first', 'second')}). {advice}",
        )


def require_comparable(
    arms: Mapping[str, Identity], sources: Mapping[str, str], claims: Iterable[Sequence[Any]]
) -> None:
    """Refuse arms whose data or judges differ though the study does not vary them.

    `sources` has a fingerprint of each arm's `data` settings, as the study gives them.
    """
    first_on: dict[str, str] = {}
    for arm in (arm for arm in arms if arm in sources):
        first = first_on.setdefault(sources[arm], arm)
        changed = differences(only(arms[first], *DATA), only(arms[arm], *DATA))
        require(
            not changed,
            f"The arms {first} and {arm} name the same data, but it changed between them "
            f"({explain(changed, first, arm)}). {NEW_FOLDER}",
        )
    for first, _, second in claims:
        if first not in arms or second not in arms:
            continue
        changed = differences(arms[first], arms[second])
        changed = {key: changed[key] for key in changed if "." in key}  # a task's own settings may differ
        require(
            "data.split" not in changed,
            f"{first} and {second} have different splits, so they cannot be compared.",
        )
        edited = only(changed, "code")
        require(
            not edited,
            f"{first} and {second} cannot be compared ({explain(edited, first, second)}). {NEW_FOLDER}",
        )
        judge_keys = ["judge"] if only(arms[first] | arms[second], OUTSIDE) else JUDGES
        judges = {} if "data.fingerprint" in changed else only(changed, *judge_keys)
        require(
            not judges,
            f"{first} and {second} have different judges, so they cannot be compared "
            f"({explain(judges, first, second)}). Give both the same, or drop the claim from `compare`.",
        )
