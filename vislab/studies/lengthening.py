"""Training a study for longer: all runs of an arm reach the new length under the same schedule.

Without a cooldown, a run that goes on from its checkpoint equals one that was trained straight. With one,
its learning rate has fallen and rises again. The length at which that happened is a *stop* of the arm, and
every run of the arm, a later seed's too, is first trained to each stop and then lengthened.
"""

from collections.abc import Collection, Mapping, Sequence

from vislab.errors import listing, require
from vislab.runs.store.identity import STEPS, Identity, Phase, length_matters
from vislab.studies.consistency import PHASES, Record

RETRAIN = "Remove that run's folder, and it is trained again like the others."


def phases_of(stops: Sequence[int]) -> list[Phase]:
    return [{"step": stop, STEPS: stop} for stop in stops]


def stops_of(records: Sequence[Record], steps: int) -> list[int] | None:
    """The stops on an arm's way to this length, or None if no run of it has trained."""
    trained = [
        record for record in records if _step_reached(record) and (record.folder or record.steps == steps)
    ]
    histories = [(record, _past_stops(record, steps)) for record in trained]
    if not histories:
        return None
    leader, stops = max(histories, key=lambda pair: len(pair[1]))
    for record, past in histories:
        ahead = stops[len(past) :]
        can_follow = not ahead or (record.steps <= ahead[0] and _step_reached(record) < ahead[0])
        require(
            past == stops[: len(past)] and can_follow,
            f"{leader.name} and {record.name} cannot be averaged: the first is lengthened at step "
            f"{listing(stops)}, the second {f'at step {listing(past)}' if past else 'is trained straight'}, "
            "and their schedule depends on the length. Remove the runs of one kind, and results.csv.",
        )
    return stops


def _step_reached(record: Record) -> int:
    if record.folder is None or record.counts:
        return record.steps
    return max(record.folder.measured_steps(), default=0) if record.folder.checkpoint.exists() else 0


def _past_stops(record: Record, steps: int) -> list[int]:
    """The stops that a run has passed, and its current end if that has already shaped its training."""
    phases = record.identity.get(PHASES, [])
    stops = [phase["step"] for phase in phases]
    require(
        phases == phases_of(stops),
        f"{record.name} went on from a checkpoint with other settings ({listing(phases)}). {RETRAIN}",
    )
    if record.steps < steps and length_matters(record.identity, _step_reached(record)):
        stops.append(record.steps)
    return stops


def inherited_stops(identity: Identity, others: Collection[tuple[int, list[int]]]) -> list[int]:
    """The stops of a new arm: those of the other arms of its length, so that the comparison is fair."""
    stops = max((stops for steps, stops in others if steps == identity[STEPS]), key=len, default=[])
    return [stop for stop in stops if length_matters(identity | {STEPS: stop}, stop)]


def under_way(targets: Mapping[str, int], records: Sequence[Record]) -> dict[str, int]:
    """The target lengths of an unfinished lengthening. They apply once some run's config has its target."""
    begun = any(record.folder and record.steps == targets.get(record.arm) for record in records)
    return dict(targets) if begun else {}


def require_whole(
    targets: Mapping[str, int], records: Sequence[Record], planned: Collection[tuple[str, int]]
) -> None:
    """Refuse a command that would leave a shorter run in the tables, or that lacks a run's checkpoint."""
    shorter = [record for record in records if record.counts and record.steps < targets.get(record.arm, 0)]
    left = [record for record in shorter if (record.arm, record.seed) not in planned]
    seeds = sorted({seed for _, seed in planned} | {record.seed for record in left})
    require(
        not left,
        "A study is lengthened as a whole, and this command leaves out "
        f"{listing((run.name for run in left), 4)}. "
        f"Repeat it without --arms, and with --seeds {','.join(map(str, seeds))}.",
    )
    for record in shorter:
        require(
            record.folder is None or record.folder.checkpoint.exists(),
            f"{record.name} has no checkpoint to go on from. {RETRAIN}",
        )


def require_complete(targets: Mapping[str, int], records: Sequence[Record]) -> None:
    shorter = [run.name for run in records if run.counts and run.steps < targets.get(run.arm, 0)]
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
            by_stops.setdefault(listing(phase["step"] for phase in identity[PHASES]), []).append(arm)
    return [
        f"Lengthened at step {stops}, after a cooldown or with a callback, and so not the same as runs "
        f"trained straight: {listing(names)}."
        for stops, names in by_stops.items()
    ]
