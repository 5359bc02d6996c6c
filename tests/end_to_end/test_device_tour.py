"""Every objective and command on the last GPU: a pretend one, and a real one if there is any."""

import json
import os
import re
import subprocess
import sys

import pytest
import torch
from conftest import ROOT
from device_tour import STOPS
from torch.utils import backend_registration

REAL = f"cuda:{torch.cuda.device_count() - 1}" if torch.cuda.is_available() else "mps"
needs_pretending = pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="This torch cannot define a device in Python.",
)
needs_gpu = pytest.mark.skipif(
    not (torch.cuda.is_available() or torch.backends.mps.is_available()), reason="There is no GPU."
)
DEVICES = [
    pytest.param("pretend:1", marks=needs_pretending),
    pytest.param(REAL, marks=[pytest.mark.gpu, needs_gpu], id="real"),
]


@pytest.fixture(scope="module", params=DEVICES)
def tour(request, tmp_path_factory):
    """The device, the folder, and what happened at each stop. A pretend device needs a process of its own."""
    folder = tmp_path_factory.mktemp("tour")
    command = [sys.executable, ROOT / "tests" / "support" / "device_tour.py", request.param]
    environment = os.environ | {"VISLAB_CACHE": str(folder / "cache")}
    ended = subprocess.run(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True)
    assert ended.returncode == 0, ended.stderr
    (folder / "log.txt").write_text(ended.stderr)
    return request.param, folder, json.loads((folder / "tour.json").read_text())


@pytest.mark.parametrize("name", [*STOPS, "load_run"])
def test_it_runs_on_that_device_alone_and_no_training_step_waits(tour, name):
    device, _, stops = tour
    stop = stops[name]
    assert stop["error"] is None, stop["error"]
    assert stop["devices"] == ["mps:0" if device == "mps" else device]
    assert stop["waits"] == []


def test_a_wait_is_noticed(tour):
    device, _, stops = tour
    if device == "mps":
        pytest.skip("Torch does not report waits on MPS.")
    assert stops["waiting"]["waits"]


def test_each_run_prints_its_device_and_precision(tour):
    device, folder, _ = tour
    for kind in ("tokenizer", "generator"):
        line = rf"The {kind} of seed 0 runs on {device}.* in (32-true|bf16-mixed)\."
        assert re.search(line, (folder / "log.txt").read_text())


def test_a_diverged_run_names_the_step_and_leaves_no_checkpoint(tour):
    _, folder, stops = tour
    assert "The loss is not finite at step 1." in stops["diverging"]["error"]
    assert not (folder / "diverging" / "checkpoints" / "last.ckpt").exists()


def test_a_run_from_a_gpu_opens_on_the_cpu(tour, vislab):
    scores = json.loads(vislab("evaluate", tour[1] / "givt", "-n", 1, "--json", "--device", "cpu"))
    assert len(scores["cells"]) == 8


def test_the_doctor_names_a_wrong_result_and_a_crash_and_passes_the_rest(tour):
    device, folder, stops = tour
    if not device.startswith("pretend"):
        pytest.skip("Faults are planted in the pretend GPU.")
    assert stops["doctor"]["error"] is None, stops["doctor"]["error"]
    status, text = json.loads((folder / "doctor.json").read_text())
    checks = {check["name"]: check for check in json.loads(text)["checks"]}
    assert status == 1 and [name for name in checks if checks[name]["failures"]] == ["tokenizer", "judge"]
    assert checks["tokenizer"]["failures"][0].startswith("latents: ")
    assert checks["judge"]["failures"] == ["RuntimeError: No kernel in <path> for <name>"]
    assert any(frame.startswith("vislab.metrics.judges.learned:") for frame in checks["judge"]["traceback"])
    assert list(checks["dit"]["differences"]) == ["loss", "gradients", "samples", "fall of the loss"]
    assert "/" not in text
