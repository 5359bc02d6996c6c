import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from vislab.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"

ROOT = Path(__file__).parents[1]
TINY = {
    "data.options.per_cell": 20,
    "data.batch_size": 8,
    "trainer.max_steps": 6,
    "trainer.accelerator": "cpu",
    "tokenizer.config": "fsq",
    "tokenizer.trainer.max_steps": 120,  # with far fewer, all tokens are equal and tests prove little
    "model.backbone": {"width": 16, "depth": 4, "heads": 2},
    "model.optimizer.warmup": 0,
    "model.evaluation": {"every": 3, "samples": 2, "final_samples": 3, "judge_steps": 3},
}
TINY_FLAGS = [
    f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in TINY.items()
]
TINY_SETTINGS = [flag.removeprefix("--") for flag in TINY_FLAGS]
CACHES = (
    *("VISLAB_CACHE", "XDG_CACHE_HOME", "HF_HOME", "MPLCONFIGDIR"),
    *("TORCH_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"),
)
FOREIGN = ("HF_", "HUGGINGFACE_", "TRANSFORMERS_", "SLURM_", "PL_")
"""Variables that name further caches, or that make Lightning take a test for a cluster's job."""


def pytest_configure(config):
    """Give the tests and their subprocesses empty caches, before any library reads where its own is."""
    scratch = tempfile.TemporaryDirectory(prefix="vislab-caches-", ignore_cleanup_errors=True)
    config.add_cleanup(scratch.cleanup)
    for name in list(os.environ):
        if name.startswith(FOREIGN):
            del os.environ[name]
    os.environ |= {name: str(Path(scratch.name, name)) for name in CACHES} | {"HF_HUB_OFFLINE": "1"}


def call(*args):
    main([str(arg) for arg in args])


@pytest.fixture
def vislab(capsys):
    """Run a command in this process, and give its standard output."""

    def run(*args):
        capsys.readouterr()
        call(*args)
        return capsys.readouterr().out

    return run


@pytest.fixture
def refused(capsys):
    """Run a command that must exit with status 2, and give its message."""

    def run(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            call(*args)
        out, err = capsys.readouterr()
        assert (ended.value.code, out) == (2, "")
        return err

    return run


@pytest.fixture
def drawn_marks(monkeypatch):
    """By name, the footnotes of a report's figures. They are not rendered, which takes most of its time."""
    marks = {}

    def save(figure, stem, footnotes):
        marks[stem.name] = list(footnotes)
        stem.parent.mkdir(exist_ok=True)
        stem.with_suffix(".png").touch()

    monkeypatch.setattr("vislab.studies.report.build.save_figure", save)
    return marks


@pytest.fixture
def in_process(monkeypatch):
    """Run a study's stages one after another in this process, which spares the start of a worker."""

    def run_local(stages, **_):
        for stage in stages:
            stage.work()
        return []

    monkeypatch.setattr("vislab.studies.workers.pool.run_local", run_local)


@pytest.fixture(autouse=True)
def no_estimate(monkeypatch):
    """A dry run times nothing, which would take seconds. Its own tests override this fixture."""
    monkeypatch.setattr("vislab.cli.study.note_estimate", lambda *_: None)


def fit(out, *extra, model="dit"):
    call("fit", "--config", model, *TINY_FLAGS, "--out", out, *extra)
    return out


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A finished run, which tests must leave as it is."""
    return fit(tmp_path_factory.mktemp("trained") / "run")


def command(*args):
    return [sys.executable, "-m", "vislab", *map(str, args)]


def kill_once(path, *args, **options):
    """Start a command, and SIGKILL it as soon as `path` exists."""
    process = subprocess.Popen(command(*args), **options)
    while not path.exists():
        assert process.poll() is None
        time.sleep(0.005)
    process.kill()
    process.wait()


def checkpoint(run):
    return torch.load(run / "checkpoints" / "last.ckpt", weights_only=True)


def assert_same_training(first, second):
    for key in ("state_dict", "optimizer_states"):
        one, other = (checkpoint(run)[key] for run in (first, second))
        if key == "optimizer_states":
            one, other = one[0]["state"], other[0]["state"]
        torch.testing.assert_close(one, other, rtol=0, atol=0)


def sample_tokens(model, classes, noise, sampling):
    """From a generator alone, without a run."""
    model.check(sampling)
    with torch.no_grad():
        terms = model.guided(model.conditioner.sample_values(classes, noise), sampling.guidance)
        return model.objective.sample(model.backbone, terms, noise, sampling)


def randomise(module, scale=0.3):
    """An untrained adaLN-Zero network ignores its input, which would let many faults pass."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in module.parameters():
            weight.copy_(scale * torch.randn(weight.shape, generator=generator))
    return module
