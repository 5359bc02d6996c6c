"""Ctrl-C ends a study with a message."""

import os
import signal
import subprocess
import sys
import time

import pytest


@pytest.mark.parametrize("delay", [0.1, 1.0])
def test_ctrl_c_in_a_studys_first_seconds_leaves_no_traceback(delay, tmp_path):
    announced = (
        "import signal, sys, vislab.cli; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); "  # which a background job has turned off
        "print(flush=True); vislab.cli.main(sys.argv[1:])"
    )
    arguments = [sys.executable, "-c", announced, "study", "smoke", "--out", tmp_path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, **pipes, text=True, start_new_session=True) as process:
        process.stdout.readline()
        time.sleep(delay)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, "Interrupted" in errors, "Traceback" in errors) == (130, True, False), errors
