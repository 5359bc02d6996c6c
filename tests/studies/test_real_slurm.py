"""Studies that meet faults on a real one-node Slurm. Run them with `pytest -m slurm`."""

import os
import signal
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import yaml
from conftest import TINY, call, command
from slurm_cluster import cluster, wait_until

pytestmark = pytest.mark.slurm

GATE = """
import os, pathlib, submitit, time
from lightning import Callback

class Gate(Callback):
    '''Holds a run after its first checkpoint, for as long as the file `closed` exists.'''

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 4 and os.path.exists("closed"):
            job_id = submitit.JobEnvironment().job_id
            pathlib.Path("arrived").write_text(f"{job_id} {os.getpid()}")
            while os.path.exists("closed"):
                time.sleep(0.2)
"""
ONE_AT_A_TIME = "exclusive=true"
TABLES = ("results.csv", "losses.csv", "summary.csv")


@pytest.fixture(scope="module")
def config():
    with cluster() as file:
        yield file


@pytest.fixture(autouse=True)
def login_node(config, tmp_path, monkeypatch, drawn_marks):
    monkeypatch.setenv("SLURM_CONF", str(config))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    slurm("scancel", f"--user={os.getuid()}")


def slurm(*words):
    return subprocess.check_output(words, text=True).strip()


def state_of(job_id):
    return slurm("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job_id}")


def arrival():
    """Wait until a run stands at the gate, and return its job and its process."""
    wait_until(lambda: Path("arrived").exists() and Path("arrived").read_text())
    job_id, process_id = Path("arrived").read_text().split()
    Path("arrived").unlink()
    return job_id, int(process_id)


def preempt():
    slurm("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")


def assert_rows_of_an_undisturbed_study(monkeypatch, tables=TABLES):
    monkeypatch.setenv("VISLAB_CACHE", str(Path("other cache").resolve()))
    call("study", "mine.yaml", "--out", "undisturbed", "--workers", 1)
    for name in tables:
        assert Path("out", name).read_text() == Path("undisturbed", name).read_text()


@contextmanager
def waiting_command(*options):
    """`vislab study --wait` as a process, which takes Ctrl-C even if the tests run in the background."""
    words = command("study", "./out", "--wait", "--slurm", *options)
    take_interrupt = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, preexec_fn=take_interrupt) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, text):
    assert any(text in line for line in process.stderr)


def test_a_study_that_meets_every_fault_ends_with_the_same_rows(monkeypatch, vislab, in_process):
    Path("gate.py").write_text(GATE)
    base = TINY | {"trainer.callbacks": [{"class_path": "gate.Gate"}]}
    Path("mine.yaml").write_text(yaml.safe_dump({"base": base, "arms": ["dit", "maskgit"], "seeds": [0]}))
    Path("closed").touch()
    assert "5 submitted" in vislab(
        "study", "mine.yaml", "--out", "out", "--slurm", ONE_AT_A_TIME, "time=0:02:00"
    )

    # The first run meets its time limit, and the second is killed, as when memory runs out.
    first_id, _ = arrival()
    second_id, process_id = arrival()
    assert "timed-out" in "".join(log.read_text() for log in Path("out/slurm").glob("*_log.err"))
    slurm("scontrol", "update", f"job={first_id}", "TimeLimit=10")
    os.kill(process_id, signal.SIGKILL)
    assert arrival()[0] == first_id and state_of(second_id) == "FAILED"

    # It is preempted by requeueing.
    preempt()
    assert arrival()[0] == first_id and "Restarts=2" in slurm("scontrol", "show", "job", first_id)

    # A later command submits the killed run again, and Ctrl-C cancels both.
    with waiting_command() as process:
        read_until(process, "maskgit/seed0: job")
        read_until(process, "1 pending")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and "Traceback" not in process.stderr.read()
    wait_until(lambda: not slurm("squeue", "--noheader"), 60)

    # The first run is suspended, and then preempted by cancelling.
    with waiting_command(ONE_AT_A_TIME, "partition=cancel", "array_parallelism=1") as process:
        job_id, _ = arrival()
        slurm("scontrol", "suspend", job_id)
        read_until(process, "1 suspended")
        slurm("scontrol", "resume", job_id)
        preempt()
        wait_until(lambda: state_of(job_id) == "PREEMPTED")
        Path("closed").unlink()
        read_until(process, "dit/seed0: job")
        assert "FAILED" not in process.stderr.read() and process.wait() == 0

    assert Path("out/report.html").exists()
    assert_rows_of_an_undisturbed_study(monkeypatch)


def test_a_language_study_is_submitted_from_within_an_allocation(monkeypatch, in_process):
    sizes = {"length": 3, "lengths": [3], "columns": 3, "strings": 20, "base_steps": 3, "samples": 4}
    content = {"task": "vislab.text.Letters", "arms": {"base": sizes | {"experts": []}}}
    Path("mine.yaml").write_text(yaml.safe_dump(content))
    options = ("setup=echo $SLURM_CPU_BIND $SLURM_MEM_BIND >> 'my bindings'", "srun_args=--cpu-bind=none")
    submit = command("study", "mine.yaml", "--out", "out", "--slurm", *options)
    subprocess.run(
        ["srun", "--cpus-per-task=1", "--cpu-bind=threads", "--mem-bind=none", *submit], check=True
    )
    call("study", "./out", "--slurm", "--wait")
    assert Path("my bindings").read_text() == "\n\n"
    assert_rows_of_an_undisturbed_study(monkeypatch, ["results.csv"])


def test_two_ranks_train_as_the_tasks_of_one_job():
    Path("mine.yaml").write_text(yaml.safe_dump({"base": TINY | {"trainer.devices": 2}, "arms": ["dit"]}))
    call("study", "mine.yaml", "--out", "out", "--slurm", ONE_AT_A_TIME, "--wait")
    assert '"ranks": 2' in Path("out/runs/dit/seed0/provenance.json").read_text()
