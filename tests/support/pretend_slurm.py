"""Slurm's commands as shell scripts that only keep a queue. A test runs the jobs, or loses them."""

import os
import pickle
import re
import signal
from pathlib import Path

SCRIPTS = {
    "srun": "",
    "squeue": 'test -e down && { echo "Unable to contact slurm controller" >&2; exit 1; }\n'
    'grep "$SQUEUE_STATES" queue; exit 0',
    "scancel": 'shift; for id; do grep -v "^$id|" queue > left; mv left queue; done',
    "sbatch": r"""
test -e full && { echo QOSMaxSubmitJobPerUserLimit >&2; exit 1; }
echo >> submitted; id=$(wc -l < submitted | tr -d ' '); cp "$1" $id.sh; env > $id.env
last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' $id.sh)
if [ "$last" ]; then seq -f "${id}_%g|PENDING|None" 0 $last; else echo "$id|PENDING|None"; fi >> queue
echo Submitted batch job $id
""",
}


class PretendSlurm:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        folder.mkdir()
        (folder / "queue").touch()
        for name, script in SCRIPTS.items():
            (folder / name).write_text(f'#!/bin/sh\ncd "$(dirname "$0")"\n{script}\n')
            (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    @property
    def queue(self):
        """Each job's id, and its state and reason as squeue prints them."""
        return dict(line.split("|", 1) for line in (self.folder / "queue").read_text().splitlines())

    def set_state(self, job_id, state):
        """Without a state, the job leaves the queue."""
        queue = self.queue | {job_id: state}
        (self.folder / "queue").write_text(
            "".join(f"{job}|{state}\n" for job, state in queue.items() if state)
        )

    def script(self, job_id):
        return (self.folder / f"{job_id.partition('_')[0]}.sh").read_text()

    def environment(self, job_id):
        return dict(re.findall(r"(?m)^(\w+)=(.*)", (self.folder / f"{job_id}.env").read_text()))

    def job(self, job_id):
        logs = Path(re.search(r"(?m)^#SBATCH --output='?([^'\n]*)", self.script(job_id))[1]).parent
        return pickle.loads((logs / f"{job_id}_submitted.pkl").read_bytes()).function

    def id_of(self, name):
        return next(job_id for job_id in self.queue if self.job(job_id).name == name)

    def awaited_by(self, job_id):
        match = re.search(r"afterany:(\S+)", self.script(job_id))
        return match[1].split(":") if match else []

    def run(self, job_id):
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            self.job(job_id)()
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)
        self.set_state(job_id, None)

    def run_all(self):
        while self.queue:
            self.run(next(job for job in self.queue if not self.queue.keys() & self.awaited_by(job)))
