"""What a worker does at each stage of a study of image generators."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_only

from vislab import explain as explaining
from vislab.config.specs import Config
from vislab.errors import require
from vislab.faults import Fault
from vislab.io.files import exclusive
from vislab.io.json_files import write_json
from vislab.io.yaml_files import dump_yaml
from vislab.metrics.judges.store import cached_judges, load_jury
from vislab.processes import call_tethered
from vislab.runs import inputs
from vislab.runs.job import Job
from vislab.runs.starting import jury_of
from vislab.runs.store.identity import Identity, differences, explain
from vislab.runtime import on_device
from vislab.studies import probing
from vislab.studies.lengthening import length_of
from vislab.studies.report.doubts import Doubt, doubts_at
from vislab.studies.report.figures import reconstructions
from vislab.studies.report.warnings import finding
from vislab.studies.statistics import by_level, per_seed
from vislab.studies.workers.stages import Stop
from vislab.tokenizers import Tokenizer
from vislab.tokenizers.store import load_tokenizer
from vislab.training.execute import assemble, execute, trained_tokenizer
from vislab.training.trainer import ignores_slurm


class Judges(NamedTuple):
    """The judges of the study's earlier runs on the same data, and a file that holds them, if any is left."""

    fingerprints: Identity
    file: Path | None


def train_tokenizer(job: Job) -> None:
    with on_device(job.device) if job.device.index is not None else nullcontext():
        trained_tokenizer(job)


def train_judges(job: Job) -> Path:
    with on_device(job.device):
        return cached_judges(job.data.source, job.model["evaluation"]["judge_steps"], job.encoder)


def _tokenizer_of(job: Job) -> tuple[Tokenizer, Config]:
    tokenizer, spec = load_tokenizer(trained_tokenizer(job) / "tokenizer.pt", trust=True)
    return tokenizer.for_clips(job.data.source.frames).to(job.device), spec


def make_inputs(judges: Judges, job: Job) -> None:
    """Put the run's tokens, ceilings and gallery into the cache, as the run itself would."""
    data, evaluation = job.data, assemble(job).model.design.evaluation
    job.judge = judges.file
    with on_device(job.device):
        tokenizer, spec = _tokenizer_of(job)
        tokens = inputs.training_tokens(tokenizer, spec, data)
        if not job.ancestor:
            tokenizer.fit_scale(tokens.vectors)
        inputs.ceilings(tokenizer, spec, data, jury_of(job, evaluation))
        if job.encoder:
            inputs.gallery(tokenizer, spec, data, job.encoder, evaluation.gallery)


def check_tokenizer(picture: Path, job: Job) -> None:
    """Draw the reconstructions of the job's tokenizer, and stop the study if they are poor at some level."""
    data = job.data
    with on_device(job.device):
        tokenizer, spec = _tokenizer_of(job)
        jury = jury_of(job, assemble(job).model.design.evaluation)
        ceilings = inputs.ceilings(tokenizer, spec, data, jury)  # cached, so the runs do not repeat it
        reconstructions.draw(picture, tokenizer, data)

    if not ceilings:  # the dataset is too small to have test images
        return
    scores = per_seed(by_level(pd.DataFrame(ceilings).assign(arm="", seed=job.seed, step=0)))
    raised = [doubt for level in scores.level for doubt in doubts_at(scores, "", level)]
    if poor := [doubt for doubt in raised if doubt.fault is Fault.POOR_TOKENIZER]:
        raise Stop(_poor_tokenizer_message(poor, picture, tokenizer, job))


def _poor_tokenizer_message(poor: list[Doubt], picture: Path, tokenizer: Tokenizer, job: Job) -> str:
    name = job.config["tokenizer"]["config"]
    mends = {}
    patch = tokenizer.image_size // tokenizer.grid[-1]
    if "tokenizer.model.tokenizer.patch" in job.settings and patch >= 4:
        mends[f"tokenizer.model.tokenizer.patch={patch // 2}"] = "for finer tokens, which take longer"
    mends["tokenizer.config=NAME"] = "for another tokenizer"
    mends[f"tokenizer.config={name}"] = "to go on with this one"
    return "\n".join(
        [
            f"The study stopped before any generator trained, as the tokenizer {name} loses too much.",
            *map(finding, poor),
            f"See real images beside their reconstructions in {picture}",
            "Repeat the same command with one of these (from Python, in `settings`):",
            *(f"  --set {setting}   {purpose}" for setting, purpose in mends.items()),
        ]
    )


def train(job: Job, stops: Sequence[int], judges: Judges) -> None:
    """Train a run to each of its arm's stops that it has not passed, and then to its end."""
    folder = job.folder
    if judges.fingerprints and not folder.checkpoint.exists():
        job.judge = _judge_file(job, judges)
    stored_steps = length_of(folder) if folder.checkpoint.exists() else 0
    for steps in [*(stop for stop in stops if stop >= stored_steps), job.steps]:
        phase = job if steps == job.steps else job.with_trainer(max_steps=steps)
        if folder.finished and steps == stored_steps:
            continue
        if folder.started and not folder.checkpoint.exists():  # it has not trained, so any length will do
            rank_zero_only(folder.start)(phase.stored_config, phase.settings)
        fit(phase, folder.checkpoint if folder.checkpoint.exists() else None)


def _judge_file(job: Job, judges: Judges) -> Path | None:
    """Return the study's own file. A run that is a command of its own can only take the cache's judges."""
    if judges.file and not is_launched(job):
        return judges.file
    cached = {f"judge.{name}": value for name, value in load_jury(train_judges(job)).fingerprints.items()}
    changed = differences(judges.fingerprints, cached)
    require(
        not changed,
        f"The cache holds other judges than the study's runs had ({explain(changed, second='cached')}). "
        "Set VISLAB_CACHE to the cache that they used, or name a new folder with --out.",
    )
    return None


def is_launched(job: Job) -> bool:
    """Say whether the job runs as a command of its own. Lightning starts ranks by repeating a command."""
    return job.ranks > 1 and (ignores_slurm(job) or not SLURMEnvironment.detect())


def fit(job: Job, checkpoint: Path | None) -> None:
    """Train on from the checkpoint. The last one of a run that differs only in sampling is just evaluated."""
    if is_launched(job):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "job.yaml").write_text(dump_yaml(job.stored_config), encoding="utf-8")
            command = [sys.executable, "-m", "vislab", "fit", f"--config={Path(scratch, 'job.yaml')}"]
            call_tethered([*command, *([f"--ckpt_path={checkpoint}"] if checkpoint else [])])
    else:
        execute("fit", job, checkpoint, alone=job.ranks * job.config["trainer"]["num_nodes"] == 1)
    ended = job.folder.finished and length_of(job.folder) == job.steps
    rank_zero_only(require)(ended, "It stopped before its last step.")


def reopen(job: Job) -> None:
    """Make way for the longer weights of another run. The earlier ones stay as a kept checkpoint."""
    with exclusive(job.folder.path):
        if job.folder.finished:
            job.folder.reopen()
        job.folder.checkpoint.unlink(missing_ok=True)
        job.folder.start(job.stored_config, job.settings)


def probe_run(entries: probing.Entries, job: Job) -> None:
    with on_device(job.device):
        for name, entry in entries.items():
            if not (file := probing.file_of(job.folder, name)).exists():
                chosen = probing.make_probe(entry["probe"], entry["settings"])
                write_json(file, chosen.run(job.folder.path, root=job.config["data"]["root"], trust=True))


def explain_run(job: Job) -> None:
    with on_device(job.device):
        explaining.explain(job.folder.path, root=job.config["data"]["root"], trust=True)
