"""Slurm's commands: submitting an array, listing the queue, and cancelling."""

import os
import subprocess
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from vislab.errors import MachineFault, VislabError, one_line
from vislab.extras import import_extra
from vislab.studies.workers.slurm_job import REQUEUES, SlurmJob

DAY = 24 * 60  # in minutes
WARNING_SECONDS = 90  # before its time limit, a job is requeued
OF_AN_ALLOCATION = (
    *("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "PMI_", "PMIX_"),
    *("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
)
CONNECTION = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")  # by which commands reach the cluster
SBATCH_NAMES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE"}  # other options' variables have their names


def executor_for(logs: Path, options: Mapping[str, Any]) -> Any:
    """Return submitit's executor. It refuses a machine without Slurm, and an unknown option."""
    minutes = options.get("time", DAY)
    parameters = {"time": minutes, "signal_delay_s": min(WARNING_SECONDS, 10 * (minutes or DAY)), **options}
    parameters["additional_parameters"] = {"requeue": True, **options.get("additional_parameters", {})}
    submitit = import_extra("submitit", "cluster")
    try:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=REQUEUES)
        executor.update_parameters(**parameters)
    except (RuntimeError, ValueError) as error:
        raise VislabError(f"--slurm: {one_line(error)}") from None
    return executor


def submit(jobs: Sequence[SlurmJob], logs: Path, options: Mapping[str, Any]) -> list[str]:
    """Submit the jobs as one array, and return their ids."""
    executor = executor_for(logs, options)
    hidden = {name: os.environ.pop(name) for name in _misleading_variables(options)}
    try:
        return [job.job_id for job in executor.submit_array(jobs)]
    except RuntimeError as error:
        advice = "Any jobs that it took go on, and the next command submits the rest."
        raise VislabError(f"Slurm did not take {jobs[0].name} ({one_line(error)}). {advice}") from None
    finally:
        os.environ.update(hidden)


def _misleading_variables(options: Mapping[str, Any]) -> set[str]:
    """Those of an allocation that this process is in, and those that sbatch would prefer to the options."""
    names = {f"SBATCH_{SBATCH_NAMES.get(key, key.upper())}" for key in options}
    if "SLURM_JOB_ID" in os.environ:
        names |= {name for name in os.environ if name.startswith(OF_AN_ALLOCATION)}
    return names.intersection(os.environ).difference(CONNECTION)


def queued(user: str) -> dict[str, str]:
    """Return the state of each job that has not ended, such as `suspended` or `pending (Priority)`."""
    listed = call("squeue", "--all", "--array", "--noheader", "--format=%i|%T|%r", f"--user={user}")
    states = {}
    for line in filter(lambda line: "|" in line, listed.splitlines()):
        job_id, state, reason = line.strip().split("|", 2)
        has_reason = state == "PENDING" and reason != "None"
        states[job_id] = f"pending ({reason})" if has_reason else state.lower()
    return states


def cancel(job_ids: Collection[str]) -> None:
    if job_ids:
        call("scancel", "--quiet", *job_ids)


def call(*command: str) -> str:
    """Run a command without the user's own filters, such as SQUEUE_STATES, which would hide jobs."""
    environment = {
        name: os.environ[name] for name in os.environ if not name.startswith(("SQUEUE_", "SCANCEL_"))
    }
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    if ended.returncode:
        raise MachineFault(f"Slurm's {command[0]} failed: {one_line(ended.stderr)}")
    return ended.stdout
