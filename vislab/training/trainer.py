"""Lightning's Trainer, set up for a job."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from vislab.config.specs import Config, as_list
from vislab.errors import MachineFault, listing, require
from vislab.runs.job import Job
from vislab.runtime import best_device, has_bf16, requested_device
from vislab.training.module import Trainable
from vislab.training.run_files import AtomicCheckpointIO
from vislab.training.run_writer import LastRunWriter, RunWriter

PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
LIGHTNING_LOGGERS = ("lightning.pytorch", "lightning.fabric", "lightning.pytorch.utilities.rank_zero")
SILENCED = (
    ".*resuming from a checkpoint that ended",
    ".*callbacks used to create the checkpoint",  # RunWriter drops their states, but only after this warning
    ".*module.* in eval mode at the start of training",
    ".*configure_optimizers. returned .None",
    "predict returned None",
    "The `local_dir_use_symlinks` argument",
    ".*GPU available but not used",
    ".*`srun` command is available",
    ".*treespec, LeafSpec",
)


def make_trainer(job: Job, arguments: Config, module: Trainable, *, alone: bool, fitting: bool) -> Trainer:
    """The Trainer in which the module writes the job's run folder."""
    callbacks, plugins = as_list(arguments["callbacks"]), as_list(arguments["plugins"])
    has_checkpoints = any(isinstance(callback, Checkpoint) for callback in callbacks)
    if arguments["enable_checkpointing"] and not has_checkpoints:
        callbacks.append(ModelCheckpoint())
    arguments["enable_checkpointing"] = arguments["enable_checkpointing"] or has_checkpoints
    callbacks.append(LastRunWriter(module) if arguments["enable_checkpointing"] else RunWriter(module))
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(AtomicCheckpointIO())
    if alone:  # whatever cluster the calling process is a rank of
        plugins = [plugin for plugin in plugins if not isinstance(plugin, ClusterEnvironment)]
        plugins.append(LightningEnvironment())
        arguments["strategy"] = "auto"
    elif ignores_slurm(job) and not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins.append(LightningEnvironment())
    if requested_device():
        best_device()  # which refuses one that this machine lacks
    arguments |= device_arguments(arguments)
    arguments |= {"callbacks": callbacks, "plugins": plugins, "default_root_dir": job.folder.path}
    if arguments["logger"] is None:
        arguments["logger"] = fitting and CSVLogger(job.folder.path, name="logs")
    try:
        if arguments["precision"] is None:
            probe = Trainer(
                accelerator=arguments["accelerator"],
                devices=arguments["devices"][:1] if isinstance(arguments["devices"], list) else 1,
                logger=False,
                plugins=[LightningEnvironment()],
            )
            device = probe.strategy.root_device
            is_faster = has_bf16(device) and (device.type != "cpu" or module.is_wide)
            arguments["precision"] = "bf16-mixed" if is_faster else "32-true"
        trainer = Trainer(**arguments)
        if cluster := getattr(trainer.strategy, "cluster_environment", None):
            cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
    except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise MachineFault(f"Bad config in the section `trainer`. {error}") from None  # on this machine
    require(
        trainer.world_size == trainer.num_devices * trainer.num_nodes,
        f"The trainer is set to {trainer.num_devices * trainer.num_nodes} ranks, but the cluster started "
        f"{trainer.world_size}. Start one task for each device, as with srun --ntasks-per-node.",
    )
    require(trainer.precision in PRECISIONS, f"trainer.precision must be one of {listing(PRECISIONS)}.")
    module.trainer = trainer
    return trainer


@contextmanager
def silence_warnings() -> Iterator[None]:
    """Silence the libraries' advice and warnings on which a user of vislab cannot act."""
    loggers = [logging.getLogger(name) for name in LIGHTNING_LOGGERS]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            for message in SILENCED:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def device_arguments(arguments: Config) -> Config:
    """The Trainer's arguments that the requested device replaces. A config that names another is refused."""
    device, accelerator, devices = requested_device(), arguments["accelerator"], arguments["devices"]
    if device is None or not isinstance(accelerator, str):
        return {}
    fitting = ["auto", "cpu"] if device.type == "cpu" else ["auto", "gpu", device.type]
    require(
        accelerator in fitting,
        f"The device is set to {device}, and trainer.accelerator to {accelerator}. Leave out one of them.",
    )
    if device.index is None:
        return {"accelerator": device.type}
    require(
        devices in (1, "1", [device.index]),
        f"The device is set to {device}, and trainer.devices to {devices}. Use --device {device.type}.",
    )
    return {"accelerator": device.type, "devices": [device.index]}


def ignores_slurm(job: Job) -> bool:
    """Whether it runs under Slurm, whose tasks are not its ranks: it has one rank, or Slurm has one task."""
    if not SLURMEnvironment.detect() or job.config["trainer"]["num_nodes"] > 1:
        return False
    return (job.ranks == 1) != (int(os.environ["SLURM_NTASKS"]) == 1)
