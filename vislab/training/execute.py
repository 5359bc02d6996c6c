"""Carrying out a job in its run folder: from scratch, or from a checkpoint."""

import copy
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from vislab.errors import require
from vislab.progress import note
from vislab.runtime import keep_freed_memory, load_tensors
from vislab.storage import cached, exclusive
from vislab.tokenizers.store import load_tokenizer
from vislab.training.config import config_errors, parser
from vislab.training.folder import RunFolder, differences, environment, explain
from vislab.training.job import Job
from vislab.training.module import Trainable
from vislab.training.trainer import make_trainer, quieten

# Settings that may differ from those of a checkpoint that is loaded.
FREE = (
    "trainer.",
    "data.batch_size",
    "model.optimizer.",
    "model.ema",
    "model.sampling.",
    "model.every",
    "model.evaluation.",
)
JUDGING = ("judge_steps", "encoder", "gallery")  # but for these: a run keeps its judges


def assemble(job: Job) -> Any:
    """The module, the data module and the trainer's arguments, checked."""
    with config_errors():
        made = parser().instantiate(parser().parse_object(copy.deepcopy(job.config)))
    its = job.tokenizer
    if isinstance(its, Job):
        made.model.check(job, assemble(its).model.built(its))
    else:
        made.model.check(job, its and load_tokenizer(its / "tokenizer.pt", trust=True)[0])
    return made


def execute(subcommand: str, job: Job, checkpoint: Path | None = None, *, alone: bool = False) -> None:
    """Run one of the four subcommands. Without a `checkpoint`, the run folder's last one is used, if any."""
    quieten()
    keep_freed_memory()
    made, folder, fitting = assemble(job), job.folder, subcommand == "fit"
    module: Trainable = made.model
    module.trainer = trainer = make_trainer(
        job, dict(vars(made.trainer)), module, alone=alone, fitting=fitting
    )
    writing = fitting and trainer.is_global_zero
    own = checkpoint is None or checkpoint.resolve().parent == folder.checkpoint.resolve().parent
    longer = writing and checkpoint is not None and own and extends(job)
    if writing and not longer:
        folder.check(job.settings)
    with exclusive(folder.path) if writing else nullcontext():
        if fitting and folder.finished and not longer:
            folder.check_weights()
            return note(f"{folder.path} is finished already.")
        if checkpoint is None or (fitting and not own):
            checkpoint = folder.checkpoint if folder.checkpoint.exists() else checkpoint
        require(
            fitting or checkpoint, f"{folder.path} has no checkpoint. Name a run with --out or --ckpt_path."
        )
        origin = origin_of(checkpoint, job, fitting) if checkpoint else None
        if longer and folder.finished:
            folder.reopen()
        module.prepare(job, None if origin else trained_tokenizer(job), origin)
        if writing:
            folder.start(job.config, job.settings)
            folder.record(**environment(trainer.strategy.root_device, trainer.precision, trainer.world_size))
            module.write_inputs(folder)
        getattr(trainer, subcommand)(module, datamodule=made.data, ckpt_path=checkpoint, weights_only=True)


def extends(job: Job) -> bool:
    """Whether the job is the run in its folder with more steps, and nothing else changed."""
    changed = differences(job.folder.provenance()["settings"], job.settings) if job.folder.started else {}
    return list(changed) == ["trainer.max_steps"] and changed["trainer.max_steps"][0] < job.steps


def origin_of(checkpoint: Path, job: Job, fitting: bool) -> RunFolder:
    """The run that a checkpoint belongs to, if the job can go on from it."""
    stored, origin = load_tensors(checkpoint), RunFolder(checkpoint.resolve().parent.parent)
    require(
        origin.started, f"{checkpoint} is not in a run folder's `checkpoints`, so its tokenizer is missing."
    )
    changed = differences(stored["settings"], job.settings)
    fixed = {key: pair for key, pair in changed.items() if not key.startswith(FREE) or key.endswith(JUDGING)}
    require(not fixed, f"{checkpoint} is from another kind of run: {explain(fixed)}.")
    step = stored["global_step"]
    require(not fitting or step <= job.steps, f"{checkpoint} is at step {step}, past trainer.max_steps.")
    return origin


def trained_tokenizer(job: Job) -> RunFolder | None:
    """The finished run of a generator's tokenizer, from the cache if it has one."""
    its = job.tokenizer
    if not isinstance(its, Job):
        return its

    def build(path: Path) -> None:
        (path / "result.json").unlink(missing_ok=True)  # the outputs of an unsealed entry are not trusted
        execute("fit", its.moved(path), alone=True)

    return RunFolder(cached("tokenizers", its.key, build))
