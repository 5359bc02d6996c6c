"""From a study to a checked job for each arm and seed, which fits what the study's folder holds already."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vislab.config.arguments import keys_set_by
from vislab.config.parser import from_arguments
from vislab.config.presets import CONFIGS
from vislab.datasets.registry import Data
from vislab.errors import VislabError, require
from vislab.io.digests import fingerprint
from vislab.io.files import require_empty
from vislab.runs.job import Job
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import STEPS, Config, Identity, differences, explain, is_under, unseeded
from vislab.studies import lengthening, probing
from vislab.studies.consistency import (
    DATA,
    LENGTH,
    NEW_FOLDER,
    PHASES,
    Record,
    arm_identity,
    by_arm,
    only,
    require_alike,
    require_comparable,
    without,
)
from vislab.studies.experiments import Experiment, Trial
from vislab.studies.results import probes_in_table, read_description, require_averageable, stored_records
from vislab.studies.spec import Study
from vislab.training.execute import assemble
from vislab.training.jobs import make_job, resolve
from vislab.training.trainer import silence_warnings

INHERITED = ("model.init_from.weights", "tokenizer.weights")
SET_BY_STUDY = {
    "seed_everything": "A study sets the seed of each run: use `seeds` or --seeds.",
    "trainer.default_root_dir": "A study sets the folder of each run: use --out.",
}


class Plan(dict[tuple[str, int], Any]):
    """By arm and seed: all Jobs, or all Trials."""

    def __init__(self) -> None:
        super().__init__()
        self.stored: list[Record] = []
        """What the study's folder holds."""
        self.arms: dict[str, Identity] = {}
        """What the runs of each arm of this command will be."""
        self.sources: dict[str, str] = {}
        """A fingerprint of each arm's `data` settings."""
        self.targets: dict[str, int] = {}
        """The new length of each arm that is being lengthened."""
        self.default_tokenizers: list[str] = []
        """The arms whose tokenizer the user neither chose nor changed."""

    def stops(self, arm: str) -> list[int]:
        return [phase["step"] for phase in self.arms[arm].get(PHASES, [])]

    def is_done(self, arm: str, seed: int) -> bool:
        folder = self[arm, seed].folder
        return folder.finished and (arm not in self.targets or self.stored_steps(folder) == self.targets[arm])

    @staticmethod
    def stored_steps(folder: RunFolder) -> int:
        return folder.provenance()["settings"][STEPS]


@silence_warnings()
def plan(study: Study, out: Path, changes: Sequence[str]) -> Plan:
    """A checked job for every arm and seed. A mistake in any of them stops the study before it starts."""
    jobs = Plan()
    about = _description(study, out)
    jobs.stored = stored_records(out) if about else []
    opened: dict[str, Data] = {}
    runs = {}
    for arm, arguments in study.arms.items():
        folders = {seed: out.resolve() / "runs" / arm / f"seed{seed}" for seed in study.seeds}
        try:
            runs[arm] = _runs(study, [*arguments, *changes], folders, opened)
            jobs.arms[arm] = unseeded(runs[arm][study.seeds[0]].settings)
        except VislabError as error:
            raise VislabError(f"Arm {arm}: {error}") from None
        if not study.task:
            jobs.sources[arm] = _source(runs[arm][study.seeds[0]].config)
            if not any(map(_chooses_tokenizer, [*arguments, *changes])):
                jobs.default_tokenizers.append(arm)
    jobs.update({(arm, seed): runs[arm][seed] for seed in study.seeds for arm in study.arms})

    stored = by_arm(jobs.stored)
    for arm in (arm for arm in study.arms if arm in stored):
        _require_same_arm(out, jobs.arms[arm], stored[arm])
    for (arm, seed), job in jobs.items() if not study.task else ():
        started_from = only(job.folder.identity(), *INHERITED) if job.folder.started else {}
        changed = differences(started_from, only(job.settings, *started_from))
        require(not changed, f"{arm}/seed{seed} began from other weights ({explain(changed)}). {NEW_FOLDER}")
    skipped = {arm: records for arm, records in stored.items() if arm not in study.arms}
    skipped_steps = _check_skipped(study, changes, jobs, skipped, opened)
    if not study.task:
        _plan_lengths(jobs, lengthening.under_way(about.get("lengthening", {}), jobs.stored), skipped_steps)
    identities = require_averageable([run for records in skipped.values() for run in records], jobs.targets)
    for arm, identity in jobs.arms.items():
        judges = only(arm_identity(stored.get(arm, [])), "judge")
        identities[arm] = identity | judges
    require_comparable(identities, about.get("sources", {}) | jobs.sources, study.compare)
    if not study.task:
        _require_same_encoder(study, jobs, identities)
    return jobs


def _description(study: Study, out: Path) -> dict[str, Any]:
    """The folder's `study.json`, which must be this study's. An empty folder has none."""
    if not (out / "study.json").exists():
        require_empty(out)
        return {}
    about = read_description(out)
    require(
        about["name"] == study.name, f"{out} holds the study {about['name']}. Name a new folder with --out."
    )
    probing.require_same(out, about.get("probes", {}), study.probes, probes_in_table(out))
    return about


def _runs(
    study: Study, arguments: Sequence[str], folders: dict[int, Path], opened: dict[str, Data]
) -> dict[int, Any]:
    if study.task:
        experiment = from_arguments(study.task, arguments)
        return {seed: Trial(experiment, seed, RunFolder(path)) for seed, path in folders.items()}
    _refuse_ignored(arguments)
    config = resolve(arguments)
    require("objective" in config["model"]["init_args"], "An arm must train a generator.")
    jobs = {
        seed: make_job(config | {"seed_everything": seed}, opened).moved(folders[seed]) for seed in folders
    }
    first = jobs[study.seeds[0]]
    split = first.data.split
    require(
        split.levels.any() or split.weights is not None,
        "No cell is held out. Name some with --hold-out or --split.",
    )
    model = assemble(first).model
    for entry in study.probes.values():
        probe = probing.make_probe(entry["probe"], entry["settings"])
        probe.check(split, model.parts["backbone"].depth, model.parts["objective"], model.sampling)
    return jobs


def _refuse_ignored(arguments: Sequence[str]) -> None:
    """A config file may hold these keys, as a run's own does. Given by themselves, they would do nothing."""
    for argument in arguments:
        key, _, text = argument.removeprefix("--").partition("=")
        nested = key == "trainer" and "default_root_dir" in text
        key = "trainer.default_root_dir" if nested else key
        require(key not in SET_BY_STUDY, f"{key} cannot be set. {SET_BY_STUDY.get(key)}")


def _chooses_tokenizer(argument: str) -> bool:
    """What a shipped config says of the tokenizer is not the user's choice."""
    is_shipped = argument.startswith("--config=") and Path(argument.partition("=")[2]).is_relative_to(CONFIGS)
    return not is_shipped and any(is_under(key, "tokenizer") for key in keys_set_by(argument))


def _source(config: Config) -> str:
    data = {key: value or None for key, value in config["data"].items() if key != "batch_size"}
    return fingerprint({key: value for key, value in data.items() if value or key != "coverage"})


def _require_same_arm(out: Path, requested: Identity, records: Sequence[Record]) -> None:
    """Refuse stored runs that differ from the requested ones, other than by being shorter."""
    for record in records:
        changed = without(differences(record.identity, requested), PHASES)
        if STEPS in changed and record.steps < requested[STEPS]:
            del changed[STEPS]
        folder = out if len(out.parts) > 1 else f"./{out}"
        advice = f"{NEW_FOLDER} To go on with the folder's own settings: vislab study {folder}"
        if list(changed) == [STEPS]:
            advice = f"Set {STEPS} to {record.steps} to lengthen all runs, or name a new folder with --out."
        require(
            not changed, f"{out} holds another {record.arm} ({record.name}: {explain(changed)}). {advice}"
        )
    require_alike(records, ignoring=LENGTH)


def _check_skipped(
    study: Study,
    changes: Sequence[str],
    jobs: Plan,
    skipped: dict[str, list[Record]],
    opened: dict[str, Data],
) -> dict[str, int]:
    """Refuse stored arms that this command skips, if their data has changed. Give their lengths."""
    compared = {arm for first, _, second in study.compare for arm in (first, second)}
    steps = {}
    for arm in (arm for arm in study.skipped if arm in skipped):
        try:
            requested = _skipped_arm(study, study.skipped[arm], changes)
            if isinstance(requested, Experiment):
                current = requested.inputs() if arm in compared else {}
            else:
                job = Job(requested, opened=opened)
                jobs.sources[arm], steps[arm] = _source(requested), job.steps
                current = _data_identity(job) if arm in compared else {}
        except VislabError as error:
            require(arm not in compared, f"Arm {arm}, which `compare` names: {error}")
            continue
        changed = differences(only(arm_identity(skipped[arm]), *current), current)
        require(
            not changed,
            f"The stored arm {arm} ran on other data ({explain(changed)}). {NEW_FOLDER}",
        )
    return steps


def _data_identity(job: Job) -> Identity:
    fingerprints = dict(zip(DATA, (job.data.source.fingerprint, job.data.split.fingerprint), strict=True))
    return only(unseeded(fingerprints | {"data.coverage": job.config["data"].get("coverage")}), *DATA)


def _skipped_arm(study: Study, arguments: Sequence[str], changes: Sequence[str]) -> Config | Experiment:
    if study.task:
        return from_arguments(study.task, [*arguments, *changes])
    try:
        return resolve([*arguments, *changes])
    except VislabError:  # a change to the model may fit only the arms that were named
        return resolve([*arguments, *(change for change in changes if not change.startswith("--model"))])


def _plan_lengths(jobs: Plan, under_way: dict[str, int], skipped_steps: dict[str, int]) -> None:
    """Find the arms that are to be lengthened, and the stops on every arm's way."""
    stored = by_arm(jobs.stored)
    steps = {arm: identity[STEPS] for arm, identity in jobs.arms.items()}
    for arm, target in under_way.items():
        require(
            steps.get(arm, target) >= target,
            f"The study is partly lengthened, so repeat it with {STEPS} of {arm} at {target}.",
        )
    if any(record.steps < steps.get(record.arm, 0) for record in jobs.stored):
        requested = skipped_steps | steps
        jobs.targets = {
            run.arm: requested[run.arm] for run in jobs.stored if run.steps < requested.get(run.arm, 0)
        }
    jobs.targets = under_way | jobs.targets
    lengthening.require_whole(jobs.targets, jobs.stored, jobs)

    stops = {arm: lengthening.stops_of(stored.get(arm, []), steps[arm]) for arm in steps}
    settled = [(steps[arm], arm_stops) for arm, arm_stops in stops.items() if arm_stops is not None]
    for record in (record for record in jobs.stored if record.arm not in steps):
        settled.append((record.steps, [phase["step"] for phase in record.identity.get(PHASES, [])]))
    for arm, arm_stops in stops.items():
        if arm_stops is None:
            arm_stops = lengthening.inherited_stops(jobs.arms[arm], settled)
        if arm_stops:
            jobs.arms[arm][PHASES] = lengthening.phases_of(arm_stops)


def _require_same_encoder(study: Study, jobs: Plan, identities: dict[str, Identity]) -> None:
    """On photographs, the encoder is the judge. Before any run has judges, only the settings show that."""
    photographs = {job.data.source.fingerprint for job in jobs.values() if job.data.source.photographs}
    for first, _, second in study.compare:
        pair = [identities[arm] for arm in (first, second) if arm in identities]
        sources = {identity["data.fingerprint"] for identity in pair}
        encoders = {identity.get("model.evaluation.encoder") for identity in pair}
        require(
            len(encoders) < 2 or len(sources) > 1 or not sources <= photographs,
            f"{first} and {second} have different judges, so they cannot be compared. "
            "Give both the same model.evaluation.encoder, or drop the claim from `compare`.",
        )


def describe(jobs: Plan) -> str:
    """The runs, and the settings in which the arms differ from the first."""
    lines = []
    for (arm, seed), job in jobs.items():
        state = "done" if jobs.is_done(arm, seed) else "longer" if job.folder.finished else "to run"
        lines.append(f"{state:6}  {arm}/seed{seed}")
    (first, base), *others = jobs.arms.items()
    for arm, settings in others:
        changed = differences(base, settings)
        lines.append(f"\n{arm}, against {first}:")
        lines += [f"  {key}: {old} -> {new}" for key, (old, new) in changed.items()]
    return "\n".join([*lines, *lengthening.warnings(jobs.arms)])
