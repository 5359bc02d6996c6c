"""The device setting, sharing GPUs, and what Windows does differently."""

import errno
import os
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from conftest import TINY_FLAGS, assert_same_training, fit

from vislab.config.arguments import config_flag
from vislab.config.presets import find_config
from vislab.datasets.registry import open_data
from vislab.errors import MachineFault, VislabError
from vislab.io.cache import cached
from vislab.metrics.judges import learned, store
from vislab.metrics.scores import batch_size
from vislab.runtime import best_device
from vislab.studies.workers.pool import run_local
from vislab.studies.workers.slots import demand_of, slots
from vislab.studies.workers.stages import Stage
from vislab.training.jobs import make_job, resolve
from vislab.training.losses import UNCHECKED_BATCHES, DivergenceCheck

ANY_DEVICE = [flag for flag in TINY_FLAGS if "accelerator" not in flag]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--device gpu0", "take auto, cpu, mps, cuda or cuda:N, and not 'gpu0'"),
        ("--device=cuda:99", "There is no device cuda:99"),
        ("--device cuda --trainer.accelerator cpu", "set to cuda, and trainer.accelerator to cpu"),
        ("--device cuda:1 --trainer.devices 2", "set to cuda:1, and trainer.devices to 2"),
    ],
)
def test_a_device_that_cannot_be_used_is_refused(flags, message, tmp_path, refused):
    error = refused("fit", "--config=dit", *ANY_DEVICE, "--out", tmp_path / "run", *flags.split())
    assert message in error and error.count("\n") == 1
    assert "VISLAB_DEVICE" not in os.environ


def test_the_flag_overrides_the_variable_for_one_command(trained, monkeypatch, vislab, refused):
    monkeypatch.setenv("VISLAB_DEVICE", "cuda:99")
    vislab("evaluate", trained, "-n", 1, "--device", "cpu")
    assert "There is no device cuda:99" in refused("evaluate", trained, "-n", 1)


def test_a_gpu_takes_larger_batches():
    assert (batch_size(32), batch_size(32, device=torch.device("cuda"))) == (128, 1024)


def test_on_a_gpu_a_bad_loss_is_noticed_between_checkpoints_too():
    class GpuLoss(float):
        is_cpu = False

        def detach(self):
            return self

    check = DivergenceCheck()
    for step in range(UNCHECKED_BATCHES - 1):
        check.add(step, GpuLoss("nan" if step >= 7 else 1))
    with pytest.raises(VislabError, match="not finite at step 7"):
        check.add(UNCHECKED_BATCHES - 1, GpuLoss(1))


def test_an_interrupted_judge_goes_on_to_the_same_weights(monkeypatch, tmp_path):
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(learned, "CHECKPOINT_SECONDS", 0)
    source = open_data("shapes2d", options={"per_cell": 10, "image_size": 16}).source
    uninterrupted = learned.train_judge(source, 4)
    loss, calls = learned.LearnedJudge.loss, []

    def fail_once(*args):
        calls.append(args)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return loss(*args)

    monkeypatch.setattr(learned.LearnedJudge, "loss", fail_once)
    with pytest.raises(KeyboardInterrupt):
        store.cached_judges(source, 4)
    file = store.cached_judges(source, 4)
    assert store.load_jury(file).fingerprints["learned"] == uninterrupted.fingerprint
    assert len(calls) == 4 + 1
    assert not file.with_name("checkpoint.pt").exists()


# Sharing GPUs


@pytest.mark.parametrize(
    ("flag", "demand"),
    [
        ("--trainer.devices=1", "part of a GPU"),
        ("--data.batch_size=512", "a GPU"),
        ("--model.backbone.width=384", "a GPU"),
        ("--trainer.accelerator=cpu", "no GPU"),
        ("--trainer.devices=2", "its own choice"),
    ],
)
def test_what_a_run_takes_of_a_gpu(flag, demand):
    assert demand_of(make_job(resolve([config_flag(find_config("dit")), *ANY_DEVICE, flag]))) == demand


@pytest.mark.parametrize(
    ("setting", "demands", "workers", "wanted"),
    [
        ("auto", {"part of a GPU"}, None, ["cuda:0", "cuda:1"] * 4),
        ("auto", {"part of a GPU", "a GPU"}, None, ["cuda:0", "cuda:1"]),
        ("auto", {"a GPU"}, 3, ["cuda:0", "cuda:1", "cuda:0"]),
        ("cuda:1", {"part of a GPU"}, None, ["cuda:1"] * 4),
        ("auto", {"part of a GPU", "its own choice"}, None, [None]),
        ("auto", {"no GPU"}, None, [None] * 8),
        ("cpu", {"a GPU"}, None, [None] * 8),
        ("mps", {"part of a GPU"}, None, ["mps"] * 2),
        ("mps", {"a GPU"}, None, ["mps"]),
    ],
)
def test_workers_on_two_gpus_of_16_gb(setting, demands, workers, wanted, monkeypatch):
    monkeypatch.setenv("VISLAB_DEVICE", setting)
    monkeypatch.setattr("vislab.studies.workers.slots.cores", lambda: 32)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: SimpleNamespace(total_memory=16e9))
    monkeypatch.setattr("torch.mps.device_count", lambda: 1)
    assert slots(demands, workers, threads=1) == wanted


def test_a_worker_gets_its_device(monkeypatch):
    monkeypatch.setattr("vislab.studies.workers.pool.slots", lambda *_: ["cuda:1"])
    check = "import vislab.runtime; assert str(vislab.runtime.requested_device()) == 'cuda:1'"
    assert run_local([Stage("check", partial(exec, check))], None, 1) == []


# Windows


def test_a_table_that_is_open_in_a_spreadsheet_does_not_end_training(trained, tmp_path, monkeypatch, refused):
    replace = Path.replace

    def refuse_metrics(scratch, path):
        if path.name == "metrics.csv":
            raise PermissionError(errno.EACCES, "Access is denied", str(path))
        return replace(scratch, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refuse_metrics)
        assert "Training goes on" in refused("fit", "--config=dit", *TINY_FLAGS, "--out", tmp_path)
    assert_same_training(tmp_path, trained)
    assert not (tmp_path / "result.json").exists()
    assert (fit(tmp_path) / "metrics.csv").read_text() == (trained / "metrics.csv").read_text()


def test_a_file_that_is_still_mapped_does_not_hide_a_builds_error(monkeypatch):
    def refuse(path, **_):
        raise PermissionError(errno.EACCES, "The file is in use", path)

    def build(folder):
        (folder / "pixels.npy").touch()
        monkeypatch.setattr(os, "unlink", refuse)
        raise VislabError("An image is damaged.")

    with pytest.raises(VislabError, match="An image is damaged"):
        cached("test", "mapped", build)


def test_a_large_file_is_checked_again_if_only_its_modification_time_tells(monkeypatch):
    monkeypatch.setattr("vislab.io.cache.LARGE", 0)

    def build(folder):
        (folder / "data").write_text("whole")

    folder = cached("test", "modified", build)
    (folder / "data").write_text("whale")
    now = (folder / "data").stat().st_ctime
    os.utime(folder / "checksums.json", (now + 10, now + 10))  # so the file's ctime is before the seal
    os.utime(folder / "data", (now + 20, now + 20))
    assert (cached("test", "modified", build) / "data").read_text() == "whole"


def test_a_missing_device_is_the_machines_fault(monkeypatch):
    monkeypatch.setenv("VISLAB_DEVICE", "cuda:99")
    with pytest.raises(MachineFault):
        best_device()


@pytest.mark.parametrize(("devices", "device"), [("[1]", "cuda:1"), ("2,3", "cuda:2"), ("2", "cuda")])
def test_a_runs_other_work_goes_to_the_first_gpu_that_it_names(monkeypatch, devices, device):
    job = make_job(resolve([config_flag(find_config("dit")), *ANY_DEVICE, f"--trainer.devices={devices}"]))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert str(job.device) == device
