"""The ranks that a study or Slurm starts."""

import subprocess
import sys

from conftest import TINY_FLAGS, assert_same_training, fit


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
