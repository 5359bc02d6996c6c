"""Training a study for longer: all runs of an arm reach the new length under the same schedule.

Without a cooldown, a run that goes on from its checkpoint equals one that was trained straight. With one,
its learning rate has fallen and rises again. The length at which that happened is a *stop* of the arm, and
every run of the arm, a later seed's too, is first trained to each stop and then lengthened.
"""

from collections.abc import Collection, Mapping, Sequence

from vislab.errors import listing, require
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import PHASES, STEPS, Identity, Phase, length_matters
from vislab.studies.consistency import StoredRun, by_arm

RETRAIN = "Remove that run's folder, and it is trained again like the others."


def length_of(folder: RunFolder) -> int:
    return folder.provenance()["settings"][STEPS]


def phases_of(stops: Sequence[int]) -> list[Phase]:
    return [{"step": stop, STEPS: stop} for stop in stops]


def stops_by_arm(arms: Mapping[str, Identity], runs: Sequence[StoredRun]) -> dict[str, list[int]]:
    """Return the stops on each arm's way. For a fair comparison, a new arm takes those of arms as long."""
    stored = by_arm(runs)
    lengths = {arm: identity.get(STEPS, 0) for arm, identity in arms.items()}
    stops = {arm: _stops_of(stored.get(arm, []), lengths[arm]) for arm in arms}
    settled = [(lengths[arm], stops[arm] or []) for arm in arms]
    settled += [(run.steps, _steps_of_phases(run.identity)) for run in runs if run.arm not in arms]

    def inherited(arm: str) -> list[int]:
        longest = max((others for length, others in settled if length == lengths[arm]), key=len)
        return [stop for stop in longest if length_matters(arms[arm] | {STEPS: stop}, stop)]

    return {arm: inherited(arm) if own is None else own for arm, own in stops.items()}


def _steps_of_phases(identity: Identity) -> list[int]:
    return [phase["step"] for phase in identity.get(PHASES, [])]


def _stops_of(runs: Sequence[StoredRun], steps: int) -> list[int] | None:
    """The stops on an arm's way to this length, or None if no run of it has trained."""
    trained = [run for run in runs if _step_reached(run) and (run.folder or run.steps == steps)]
    histories = [(run, _past_stops(run, steps)) for run in trained]
    if not histories:
        return None
    leader, stops = max(histories, key=lambda pair: len(pair[1]))
    for run, past in histories:
        ahead = stops[len(past) :]
        can_follow = not ahead or (run.steps <= ahead[0] and _step_reached(run) < ahead[0])
        require(
            past == stops[: len(past)] and can_follow,
            f"{leader.name} and {run.name} cannot be averaged: the first is lengthened at step "
            f"{listing(stops)}, the second {f'at step {listing(past)}' if past else 'is trained straight'}, "
            "and their schedule depends on the length. Remove the runs of one kind, and results.csv.",
        )
    return stops


def _step_reached(run: StoredRun) -> int:
    if run.folder is None or run.counts:
        return run.steps
    return max(run.folder.measured_steps(), default=0) if run.folder.checkpoint.exists() else 0


def _past_stops(run: StoredRun, steps: int) -> list[int]:
    """The stops that a run has passed, and its current end if that has already shaped its training."""
    phases, stops = run.identity.get(PHASES, []), _steps_of_phases(run.identity)
    require(
        phases == phases_of(stops),
        f"{run.name} went on from a checkpoint with other settings ({listing(phases)}). {RETRAIN}",
    )
    if run.steps < steps and length_matters(run.identity, _step_reached(run)):
        stops.append(run.steps)
    return stops


def under_way(targets: Mapping[str, int], runs: Sequence[StoredRun]) -> dict[str, int]:
    """The target lengths of an unfinished lengthening. They apply once some run's config has its target."""
    begun = any(run.folder and run.steps == targets.get(run.arm) for run in runs)
    return dict(targets) if begun else {}


def targets_of(
    lengths: Mapping[str, int],
    begun: Mapping[str, int],
    runs: Sequence[StoredRun],
    planned: Collection[tuple[str, int]],
) -> dict[str, int]:
    """Return the new length of each arm that is lengthened, by this command or by one that has `begun`.

    `lengths` are those that this command asks for, and `planned` are the arms and seeds that it runs.
    Refuse it if it would leave a shorter run in the tables, or if a run lacks its checkpoint.
    """
    arms = {arm for arm, _ in planned}
    for arm, target in begun.items():
        require(
            arm not in arms or lengths[arm] >= target,
            f"The study is partly lengthened, so repeat it with {STEPS} of {arm} at {target}.",
        )
    longer = {run.arm: lengths[run.arm] for run in runs if run.steps < lengths.get(run.arm, 0)}
    targets = {**begun, **longer} if arms & set(longer) else dict(begun)
    shorter = [run for run in runs if run.counts and run.steps < targets.get(run.arm, 0)]
    left = [run for run in shorter if (run.arm, run.seed) not in planned]
    seeds = sorted({seed for _, seed in planned} | {run.seed for run in left})
    require(
        not left,
        "A study is lengthened as a whole, and this command leaves out "
        f"{listing((run.name for run in left), 4)}. "
        f"Repeat it without --arms, and with --seeds {','.join(map(str, seeds))}.",
    )
    for run in shorter:
        require(
            run.folder is None or run.folder.checkpoint.exists(),
            f"{run.name} has no checkpoint to go on from. {RETRAIN}",
        )
    return targets


def require_complete(targets: Mapping[str, int], runs: Sequence[StoredRun]) -> None:
    shorter = [run.name for run in runs if run.counts and run.steps < targets.get(run.arm, 0)]
    require(
        not shorter,
        f"The study is only partly lengthened, so its tables stay as they were. Still shorter: "
        f"{listing(shorter, 4)}. Repeat the command, or give those runs up: remove them and results.csv.",
    )


def warnings(arms: Mapping[str, Identity]) -> list[str]:
    """Warnings about lengthened arms that differ from arms trained in one go."""
    by_stops: dict[str, list[str]] = {}
    for arm, identity in arms.items():
        if PHASES in identity:
            by_stops.setdefault(listing(_steps_of_phases(identity)), []).append(arm)
    return [
        f"Lengthened at step {stops}, after a cooldown or with a callback, and so not the same as runs "
        f"trained straight: {listing(names)}."
        for stops, names in by_stops.items()
    ]
