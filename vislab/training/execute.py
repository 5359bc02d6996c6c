"""Carrying out a job in its run folder: from scratch, or from a checkpoint."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer

from vislab.errors import require
from vislab.io.cache import cached
from vislab.io.files import exclusive
from vislab.progress import note
from vislab.runs.job import Job
from vislab.runs.loading import read_run
from vislab.runs.starting import check_design, new_run
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import Phase, is_longer, require_continues
from vislab.runs.store.migrate import load_checkpoint
from vislab.runs.store.packing import open_folder
from vislab.runtime import device_label, on_device
from vislab.tokenizers import Tokenizer
from vislab.tokenizers.store import load_tokenizer
from vislab.training.jobs import parser
from vislab.training.module import Trainable
from vislab.training.run_files import run_files
from vislab.training.run_writer import phases_from
from vislab.training.trainer import make_trainer, silence_warnings


def assemble(job: Job) -> Any:
    """The module, the data module and the trainer's arguments, checked."""
    built = parser().build(job.config)
    built.data.opened = job.opened
    check(built.model, job)
    return built


def check(module: Any, job: Job) -> None:
    """Refuse a mistaken config, without training anything."""
    if job.tokenizer:
        check_design(job, module.design, _untrained_tokenizer(job))
    module.check(job)


def prepare(module: Any, job: Job, resumed: RunFolder | None = None) -> None:
    """Make the job's inputs, or read those of the `resumed` run, and hand them to the module."""
    if job.tokenizer and resumed:
        numbers = job.data.source.table.exact_numbers
        module.build(read_run(resumed, module.design, numbers, trust=True, data=job.data))
    elif job.tokenizer:
        device, bf16 = module.trainer.strategy.root_device, "bf16" in module.trainer.precision
        module.build(new_run(job, module.design, trained_tokenizer(job), device, bf16))
    module.load_data(job)


def _untrained_tokenizer(job: Job) -> Tokenizer:
    """A generator's tokenizer, for its shape alone. One that is trained already comes as it is."""
    if isinstance(job.tokenizer, Job):
        return assemble(job.tokenizer).model.built(job.tokenizer)
    assert job.tokenizer is not None
    return load_tokenizer(job.tokenizer / "tokenizer.pt", trust=True)[0]


@silence_warnings()
def execute(subcommand: str, job: Job, checkpoint: Path | None = None, *, alone: bool = False) -> None:
    """Run one of the four subcommands. Without a `checkpoint`, the run folder's last one is used, if any."""
    built, folder, fitting = assemble(job), job.folder, subcommand == "fit"
    module: Trainable = built.model
    trainer = make_trainer(job, dict(vars(built.trainer)), module, alone=alone, fitting=fitting)
    writing = fitting and trainer.is_global_zero
    own = checkpoint is None or checkpoint.resolve().parent == folder.checkpoint.resolve().parent
    longer = writing and checkpoint is not None and own and folder.started
    longer = longer and is_longer(folder.identity(), job.settings)
    if writing and not longer:
        folder.check(job.settings)
    with exclusive(folder.path) if writing else nullcontext(), on_device(trainer.strategy.root_device):
        if fitting and folder.finished and not longer:
            folder.check_weights()
            return note(f"{folder.path} is finished already.")
        if checkpoint is None or (fitting and not own):
            checkpoint = folder.checkpoint if folder.checkpoint.exists() else checkpoint
        require(
            fitting or checkpoint, f"{folder.path} has no checkpoint. Name a run with --out or --ckpt_path."
        )
        resumed, module.phases = _resumed_run(checkpoint, job, fitting) if checkpoint else (None, [])
        if longer and folder.finished:
            folder.reopen()
        if trainer.is_global_zero:
            note(_announcement(job, trainer))
        prepare(module, job, resumed)
        if writing:
            run_files(module, folder).start()
        getattr(trainer, subcommand)(module, datamodule=built.data, ckpt_path=checkpoint, weights_only=True)


def _announcement(job: Job, trainer: Trainer) -> str:
    kind = "generator" if job.tokenizer else "tokenizer"
    device = device_label(trainer.strategy.root_device)
    ranks = f", with {trainer.world_size} ranks" if trainer.world_size > 1 else ""
    return f"The {kind} of seed {job.seed} runs on {device} in {trainer.precision}{ranks}."


def _resumed_run(checkpoint: Path, job: Job, fitting: bool) -> tuple[RunFolder, list[Phase]]:
    """The run that a checkpoint belongs to, if the job can go on from it, and the job's earlier phases."""
    stored = load_checkpoint(checkpoint)
    folder, _ = open_folder(checkpoint)
    require_continues(str(checkpoint), stored["settings"], job.settings)
    step = stored["global_step"]
    require(not fitting or step <= job.steps, f"{checkpoint} is at step {step}, past trainer.max_steps.")
    return folder, phases_from(stored, job.settings)


def trained_tokenizer(job: Job) -> RunFolder:
    """The finished run of a generator's tokenizer, from the cache if it has one."""
    tokenizer = job.tokenizer
    assert tokenizer is not None
    if not isinstance(tokenizer, Job):
        return tokenizer

    def build(path: Path) -> None:
        require(
            not torch.distributed.is_available() or not torch.distributed.is_initialized(),
            "A tokenizer cannot train inside a distributed Trainer. Train it first, and name its run.",
        )
        (path / "result.json").unlink(missing_ok=True)  # the outputs of an unsealed entry are not trusted
        execute("fit", tokenizer.moved(path), alone=True)

    return RunFolder(cached("tokenizers", tokenizer.key, build))
