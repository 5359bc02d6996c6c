"""Slurm, through submitit's local executor, and the ranks that a study starts."""

import pickle
import subprocess
import sys
from functools import partial

import pytest
import submitit
from conftest import TINY_FLAGS, TINY_SETTINGS, assert_same_training, call, fit

from vislab.studies.workers import pool as workers

STALLS_ONCE = """
import pathlib, time
attempts = pathlib.Path("attempts")
with attempts.open("a") as file:
    file.write("x")
if attempts.read_text() == "x":
    time.sleep(60)
"""
TIME_LIMIT = """
from lightning import Callback

class AfterFourSteps(Callback):
    def on_train_start(self, trainer, module):
        self.first_step = trainer.global_step
        with open("first_steps", "a") as file:
            print(self.first_step, file=file)

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.first_step + 4:
            raise SystemExit(-1)  # as submitit's signal handler does, once it has requeued the job
"""


class LocalSlurm(submitit.LocalExecutor):
    def update_parameters(self, time, **_):
        super().update_parameters(timeout_min=time, signal_delay_s=1)


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    """Jobs run on this machine, and import from the working folder."""
    monkeypatch.setattr(submitit, "SlurmExecutor", LocalSlurm)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def test_a_job_is_requeued_at_its_time_limit(cluster, tmp_path):
    (tmp_path / "torch.py").write_text("set_num_threads = int")  # so that a job starts well within its limit
    stage = workers.Stage("stalling", partial(exec, STALLS_ONCE))
    assert workers.run_slurm([stage], {"time": 3 / 60}, 1, tmp_path / "logs") == []
    assert (tmp_path / "attempts").read_text() == "xx"


def test_a_requeued_run_goes_on_from_its_checkpoint(cluster, trained, tmp_path, monkeypatch):
    def requeue_the_run_once(stages, threads, **_):
        """In this process, since each job would take seconds to start. The cache has what the run needs."""
        job = workers.SlurmJob(stages[-1].work, threads)
        with pytest.raises(SystemExit):
            job()
        assert pickle.loads(pickle.dumps(job.checkpoint())).result() is None
        return []

    monkeypatch.setattr(workers, "run_slurm", requeue_the_run_once)
    monkeypatch.setattr("vislab.studies.report.build.write_report", lambda *_, **__: None)
    (tmp_path / "time_limit.py").write_text(TIME_LIMIT)
    (tmp_path / "one.yaml").write_text("{arms: [dit], seeds: [0]}")
    callback = 'trainer.callbacks=[{"class_path": "time_limit.AfterFourSteps"}]'
    call("study", "one.yaml", "--out", "out", "--set", *TINY_SETTINGS, callback, "--slurm", "time=5")
    assert (tmp_path / "first_steps").read_text().split() == ["0", "3"]
    assert_same_training(tmp_path / "out" / "runs" / "dit" / "seed0", trained)


def test_one_process_trains_among_six_slurm_tasks_and_two_ranks_are_refused(
    trained, tmp_path, monkeypatch, refused
):
    monkeypatch.setenv("SLURM_NTASKS", "6")
    assert_same_training(fit(tmp_path / "one"), trained)
    two_ranks = ["fit", "--config=dit", *TINY_FLAGS, "--trainer.devices=2", "--out", tmp_path / "two"]
    assert "--ntasks-per-node" in refused(*two_ranks)
    for name, value in {"NTASKS_PER_NODE": "6", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert "does not match" in refused(*two_ranks)


def test_a_command_that_a_worker_started_ends_with_that_worker():
    command = (
        "import time, vislab.cli as cli; "
        "cli.make_parser = lambda: (print('started', flush=True), time.sleep(20), print('outlived it')); "
        "cli.main(['report'])"
    )
    worker = f"import sys, vislab.processes as p; p.call_tethered([sys.executable, '-c', {command!r}])"
    with subprocess.Popen([sys.executable, "-c", worker], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "started\n"
        process.kill()
        assert process.stdout.read() == ""  # which reads until the command, too, has closed the pipe
