"""What runs inside a Slurm job: one stage, which leaves its outcome in a file."""

import os
import pickle
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vislab.errors import MachineFault
from vislab.extras import import_extra
from vislab.io.json_files import read_json, write_json
from vislab.progress import note
from vislab.studies.workers.stages import Failure, Stop, attempt

REQUEUES = 10  # of a job that meets its time limit


def write_outcome(file: Path, failure: Failure) -> None:
    write_json(file, {"error": failure and str(failure), "stops_the_study": isinstance(failure, Stop)})


def read_outcome(file: Path) -> Failure:
    outcome = read_json(file, None, "error", "stops_the_study")
    return Stop(outcome["error"]) if outcome["stops_the_study"] else outcome["error"]


@dataclass
class SlurmJob:
    """A job that ends without an outcome was lost, whatever the cause, and is submitted again."""

    name: str
    pickled_work: bytes
    """Unpickling it imports torch, which must wait until submitit has set its signal handlers."""
    threads: int
    outcome: Path
    needs: list[Path]
    """The outcomes of stages that must have succeeded."""
    after: list[Path]
    """The outcomes of stages that must have ended."""

    def __call__(self) -> None:
        note(f"This job's stage: {self.name}")
        if self.outcome.exists() or not self.may_start():
            return note("It has ended already, or an earlier stage was lost or failed.")
        terminations = []  # Slurm sends SIGTERM when it cancels or preempts, and kills the job soon after
        signal.signal(signal.SIGTERM, lambda number, _: terminations.append(number))
        failure = attempt(self.work, self.threads)
        note(f"FAILED. {failure}" if failure else "Done.")
        is_first_rank = os.environ.get("SLURM_PROCID", "0") == "0"
        if is_first_rank and not (failure and terminations):
            write_outcome(self.outcome, failure)

    def may_start(self) -> bool:
        if not all(file.exists() for file in self.needs + self.after):
            return False
        is_stopped = any(isinstance(read_outcome(file), Stop) for file in self.after)
        return not is_stopped and not any(map(read_outcome, self.needs))

    def work(self) -> None:
        from vislab.runtime import keep_freed_memory

        keep_freed_memory()
        try:
            pickle.loads(self.pickled_work)()
        except import_extra("submitit.core.utils", "cluster").UncompletedJobError:
            raise MachineFault(f"It met its time limit {REQUEUES + 1} times. Raise --slurm time.") from None

    def checkpoint(self) -> Any:
        """What submitit runs after requeueing at the time limit. The work resumes from its own files."""
        return import_extra("submitit", "cluster").helpers.DelayedSubmission(self)
