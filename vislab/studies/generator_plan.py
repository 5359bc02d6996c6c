"""The plan of a study of image generators: the checks of its arms, and which stages its runs share."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from vislab.config.arguments import keys_set_by
from vislab.config.presets import CONFIGS
from vislab.datasets.registry import Data, data_names
from vislab.errors import VislabError, require
from vislab.io.digests import fingerprint
from vislab.metrics.judges.store import judges_key
from vislab.runs.job import Job
from vislab.runs.store.identity import Identity, Role, differences, explain, is_under, role_of, unseeded
from vislab.studies import generator_work as work
from vislab.studies import probing
from vislab.studies.consistency import DATA, NEW_FOLDER, arm_identity, only, without
from vislab.studies.lengthening import length_of
from vislab.studies.plan import Plan, Run, run_name
from vislab.studies.report.figures import explanations, reconstructions
from vislab.studies.spec import Study
from vislab.studies.workers.slots import demand_of
from vislab.studies.workers.stages import Stage
from vislab.training.execute import assemble
from vislab.training.jobs import make_job, resolve

INHERITED = ("model.init_from.weights", "tokenizer.weights")
SHAPE_INPUTS = (
    *("tokenizer", "data.fingerprint", "data.split"),
    *(f"model.evaluation.{key}" for key in ("judge_steps", "judge", "encoder", "gallery")),
)
"""The settings on which a run's tokens, ceilings and gallery depend."""
SET_BY_STUDY = {
    "seed_everything": "A study sets the seed of each run: use `seeds` or --seeds.",
    "trainer.default_root_dir": "A study sets the folder of each run: use --out.",
}


class GeneratorPlan(Plan[Job]):
    def __init__(self, study: Study, out: Path, changes: Sequence[str]) -> None:
        self.opened: dict[str, Data] = {}
        super().__init__(study, out, changes)
        for run, job in self.jobs.items():
            started_from = only(job.folder.identity(), *INHERITED) if job.folder.started else {}
            changed = differences(started_from, only(job.settings, *started_from))
            require(
                not changed, f"{run_name(run)} began from other weights ({explain(changed)}). {NEW_FOLDER}"
            )
        self._require_same_encoder()

    def make_jobs(self, arm: str, arguments: list[str], folders: dict[int, Path]) -> dict[int, Job]:
        _refuse_ignored(arguments)
        config = resolve(arguments)
        require("objective" in config["model"]["init_args"], "An arm must train a generator.")
        jobs = {
            seed: make_job(config | {"seed_everything": seed}, self.opened).moved(folder)
            for seed, folder in folders.items()
        }
        first = jobs[self.study.seeds[0]]
        split = first.data.split
        require(
            split.levels.any() or split.weights is not None,
            "No cell is held out. Name some with --hold-out or --split.",
        )
        design = assemble(first).model.design
        for entry in self.study.probes.values():
            probe = probing.make_probe(entry["probe"], entry["settings"])
            probe.check(split, design.parts["backbone"].depth, design.parts["objective"], design.sampling)
        self._note_request(arm, first)
        return jobs

    def read_skipped(self, arm: str, *, with_inputs: bool) -> Identity:
        arguments = self.study.skipped[arm]
        try:
            config = resolve([*arguments, *self.changes])
        except VislabError:  # a change to the model may fit only the arms that were named
            config = resolve([*arguments, *(flag for flag in self.changes if not flag.startswith("--model"))])
        job = Job(config, opened=self.opened)
        self._note_request(arm, job)
        if not with_inputs:
            return {}
        current = {"data.fingerprint": job.data.source.fingerprint, "data.split": job.data.split.fingerprint}
        return only(unseeded(current | {"data.coverage": config["data"].get("coverage")}), *DATA)

    def _note_request(self, arm: str, job: Job) -> None:
        """Keep the data and the length that this command asks of the arm."""
        data = {key: value or None for key, value in job.config["data"].items() if key != "batch_size"}
        self.sources[arm] = fingerprint({key: data[key] for key in data if data[key] or key != "coverage"})
        self.lengths[arm] = job.steps

    def _require_same_encoder(self) -> None:
        """On photographs, the encoder is the judge. Until a run has judges, only the settings show that."""
        sources = [job.data.source for job in self.jobs.values()]
        photographs = {source.fingerprint for source in sources if source.photographs}
        for first, _, second in self.study.compare:
            pair = [self.identities[arm] for arm in (first, second) if arm in self.identities]
            datasets = {identity["data.fingerprint"] for identity in pair}
            encoders = {identity.get("model.evaluation.encoder") for identity in pair}
            require(
                len(encoders) < 2 or len(datasets) > 1 or not datasets <= photographs,
                f"{first} and {second} have different judges, so they cannot be compared. "
                "Give both the same model.evaluation.encoder, or drop the claim from `compare`.",
            )

    def own_description(self) -> dict[str, Any]:
        return {
            "warnings": [warning for job in self.jobs.values() for warning in job.data.warnings()],
            "datasets": {arm: data_names(job.config["data"]) for (arm, _), job in self.jobs.items()},
        }

    def unopened(self, job: Job) -> Job:
        opened: dict[str, Data] = {}
        tokenizer = replace(job.tokenizer, opened=opened) if isinstance(job.tokenizer, Job) else job.tokenizer
        return Job(job.config, tokenizer, opened)

    def stage(
        self, kind: str, run: Run, work: Callable[[Job], object], name: str = "", **options: Any
    ) -> Stage:
        return super().stage(kind, run, work, name, demand=demand_of(self.jobs[run]), **options)

    def missing_stages(self) -> Iterable[Stage]:
        """What runs share comes first, then the runs, and then what is made of the runs."""
        checks = list(self._tokenizer_checks())
        shared: list[Stage] = []
        runs: list[Stage] = []
        finishing: dict[Run, list[Stage]] = {run: [] for run in self.jobs}  # empty for a run that is done
        missing = [run for run in self.jobs if not self.is_done(run)]
        inputs = self._shared_inputs([run for run in missing if self.trainers[run] == run], checks)
        for run in sorted(missing, key=lambda run: self.trainers[run] != run):
            arm, job, trainer = run[0], self.jobs[run], self.trainers[run]
            if trainer == run:
                fit = partial(work.train, stops=self.stops[arm], judges=self.judges[arm])
                needs = self._tokenizer_and_judge(run)
                shared += needs
            else:
                fit = partial(work.fit, checkpoint=self.jobs[trainer].folder.checkpoint)
                needs = finishing[trainer]
                if job.folder.started and length_of(job.folder) < job.steps:
                    needs = [self.stage("reopening", run, work.reopen, needs=needs)]
                    runs += needs
            after = [*checks, inputs[run]] if run in inputs else checks
            shape = {"ranks": job.ranks, "nodes": job.config["trainer"]["num_nodes"]}
            kind = "run" if trainer == run else "evaluation"
            finishing[run] = [self.stage(kind, run, fit, run_name(run), needs=needs, after=after, **shape)]
            runs += finishing[run]
        made_of_runs = [*self._probes(finishing), *self._explanations(finishing)]
        return [*checks, *shared, *inputs.values(), *runs, *made_of_runs]

    @cached_property
    def trainers(self) -> dict[Run, Run]:
        """For each run, the one that trains its weights. Runs that differ only in sampling train once."""
        groups: dict[str, list[Run]] = {}
        for (arm, seed), job in self.jobs.items():
            training = {key: job.settings[key] for key in job.settings if role_of(key) is not Role.SAMPLING}
            if "trainer.callbacks" in job.settings:  # one may stop training by what the samples score
                training = job.settings
            groups.setdefault(fingerprint(training, self.stops[arm]), []).append((arm, seed))

        def progress(run: Run) -> tuple[bool, int]:
            folder = self.jobs[run].folder
            if not folder.checkpoint.exists():
                return False, -folder.finished  # one whose weights were removed has none to give
            return self.is_done(run), 1 + len(folder.measured_steps())

        trainers = {}
        for runs in groups.values():
            furthest = max(runs, key=progress)
            for run in runs:
                folder = self.jobs[run].folder
                has_trained = folder.checkpoint.exists() and len(folder.measured_steps()) > 1
                trainers[run] = run if has_trained else furthest
        return trainers

    @cached_property
    def judges(self) -> dict[str, work.Judges]:
        """For each arm, the judges of the study's earlier runs on the same data."""
        judges = {}
        for arm, settings in self.arms.items():
            keys = ["data.fingerprint", "model.evaluation.judge_steps"]
            if self.jobs[arm, self.study.seeds[0]].data.source.photographs:
                keys.append("model.evaluation.encoder")
            alike = [run for run in self.stored if only(run.identity, *keys) == only(settings, *keys)]
            judged = [run for run in alike if only(run.identity, "judge")]
            judged.sort(key=lambda run: len(only(run.identity, "judge")))
            files = [run.folder / "judge.pt" for run in reversed(judged) if run.folder]
            fingerprints = without(only(arm_identity(judged), "judge"), "judge.own")
            judges[arm] = work.Judges(fingerprints, next(filter(Path.exists, files), None))
        return judges

    def _tokenizer_and_judge(self, run: Run) -> list[Stage]:
        """Return the stages that must end before the run can train."""
        job = self.jobs[run]
        if job.folder.checkpoint.exists():  # it has its own of both
            return []
        stages = []
        if isinstance(job.tokenizer, Job):
            stages.append(
                self.stage("tokenizer", run, work.train_tokenizer, key=job.tokenizer.key, is_shared=True)
            )
        if not self.judges[run[0]].file or work.is_launched(job):  # otherwise it takes the study's
            key = judges_key(job.data.source, job.model["evaluation"]["judge_steps"], job.encoder)
            stages.append(self.stage("judge", run, work.train_judges, "judge", key=key, is_shared=True))
        return stages

    def _shared_inputs(self, runs: Sequence[Run], checks: Sequence[Stage]) -> dict[Run, Stage]:
        """Make tokens and ceilings before the runs that share them, or all but one would wait for a lock."""
        keys = {}
        for run in runs:
            if not self.jobs[run].folder.checkpoint.exists():
                shaping = only(self.jobs[run].settings, *SHAPE_INPUTS)
                keys[run] = fingerprint("inputs", shaping)
        stages: dict[str, Stage] = {}
        sharers = Counter(keys.values())
        for run, key in keys.items():
            if sharers[key] > 1 and key not in stages:
                make, needs = partial(work.make_inputs, self.judges[run[0]]), self._tokenizer_and_judge(run)
                stages[key] = self.stage(
                    "inputs", run, make, needs=needs, after=checks, key=key, is_shared=True
                )
        return {run: stages[key] for run, key in keys.items() if key in stages}

    def _tokenizer_checks(self) -> Iterator[Stage]:
        """In a study without runs, no generator trains until the first seed's default tokenizers pass."""
        for arm, arguments in self.study.arms.items():
            trainer = self.trainers[arm, self.study.seeds[0]]
            job = self.jobs[trainer]
            is_chosen = any(map(_chooses_tokenizer, [*arguments, *self.changes]))
            if not self.stored and not is_chosen and isinstance(job.tokenizer, Job):
                picture = reconstructions.picture_of(self.out.resolve(), job.settings)
                check, needs = partial(work.check_tokenizer, picture), self._tokenizer_and_judge(trainer)
                yield self.stage(
                    "reconstructions", trainer, check, needs=needs, key=str(picture), is_shared=True
                )

    def _probes(self, finishing: Mapping[Run, list[Stage]]) -> Iterator[Stage]:
        """A lengthened run loses its results, so it also repeats probes that the study's file has dropped."""
        for run, job in self.jobs.items():
            dropped = self.about.get("probes", {}) if run[0] in self.targets else {}
            entries = {**dropped, **self.study.probes}
            if any(finishing[run] or not probing.file_of(job.folder, name).exists() for name in entries):
                probe = partial(work.probe_run, entries)
                yield self.stage("probes", run, probe, needs=finishing[run])

    def _explanations(self, finishing: Mapping[Run, list[Stage]]) -> Iterator[Stage]:
        """Explain the first seed of each arm, unless its last weights are explained already."""
        for arm in self.arms if self.study.explain else ():
            run = arm, min(self.study.seeds)
            job, needs = self.jobs[run], finishing[run]
            if needs or (job.folder.checkpoint.exists() and not explanations.is_current(job.folder)):
                yield self.stage("explanation", run, work.explain_run, needs=needs)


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
