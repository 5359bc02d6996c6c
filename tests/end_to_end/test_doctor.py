"""`vislab doctor`. The tour of devices has a quick visit with planted faults."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import ROOT, call
from test_device_tour import needs_pretending

from vislab import doctor
from vislab.config.presets import shipped_names


def test_every_shipped_model_is_checked():
    assert {config for config, _ in doctor.OBJECTIVES.values()} == set(shipped_names("model"))


def test_a_missing_device_fails_and_the_versions_are_still_given(capsys, refused):
    with pytest.raises(SystemExit, match="1"):
        call("doctor", "--device", "cuda:99")
    output = capsys.readouterr().out
    assert "device: MachineFault: There is no device cuda:99" in output and "torch 2." in output
    assert "not 'gpu0'" in refused("doctor", "--device", "gpu0")


def test_a_message_loses_paths_and_names(monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: Path("/home/Ada L"))
    monkeypatch.setenv("LOGNAME", "ada")
    monkeypatch.setattr("platform.node", lambda: "node7")
    message = "Ada at node7: /home/Ada L/x.so, 'C:\\Users\\Ada L\\y' and /scratch/lab\nfailed to adapt"
    assert doctor.anonymous(message) == "<name> at <name>: <path> <path> and <path> failed to adapt"


def test_a_few_samples_may_differ_but_no_number_may_be_nan():
    check, expected = doctor.Check("dit"), torch.ones(16, 3)
    check.compare("samples", expected.index_fill(0, torch.arange(3), 2), expected, share=0.75)
    assert not check.failures
    check.compare("samples", expected.index_fill(0, torch.arange(5), 2), expected, share=0.75)
    check.compare("loss", torch.tensor([torch.nan]), torch.ones(1))
    assert len(check.failures) == 2 and check.differences == {"samples": 1, "loss": None}


@pytest.mark.slow
@needs_pretending
def test_a_sound_gpu_passes_and_each_planted_fault_is_named(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "tests" / "support" / "doctor_visits.py"], cwd=tmp_path, check=True
    )
    visits = json.loads((tmp_path / "doctor.json").read_text())
    status, text = visits.pop("sound")
    assert status == 0 and all(check["differences"] for check in json.loads(text)["checks"][1:]), text
    expected = {
        "forward": ["judge: features", "dit: loss", "dit: samples"],
        "backward": ["dit: gradients"],
        "not finite": ["judge: features: nan", "dit: VislabError: A sample is not finite"],
        "optimiser": ["dit: fall of the loss"],
    }
    for name, (status, text) in visits.items():
        assert status == 1 and all(f"\n{line}" in text for line in expected[name]), text
