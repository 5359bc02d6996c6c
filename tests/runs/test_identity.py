"""Every setting, and the code of a user's class, makes a run another run, unless it is listed as harmless."""

import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import TINY_FLAGS, call, checkpoint, fit
from lightning import Trainer

from vislab import load_run
from vislab.config.arguments import config_flag
from vislab.config.classes import instantiate
from vislab.config.presets import find_config
from vislab.errors import VislabError
from vislab.models import Objective
from vislab.runs.job import Job
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import KEYS, Role, is_known, is_under, length_matters, require_continues
from vislab.training.jobs import make_job, resolve
from vislab.training.optimizer import Optimizer
from vislab.user_code import code_fingerprint

OWN = '''
from lightning import Callback

from own_helpers import factor
from vislab.datasets.builtin.shapes2d import Shapes2D
from vislab.tokenizers import Pixels
from vislab.training import TrainGenerator


class Patches(Pixels):
    def to_latents(self, images):
        return super().to_latents(images) * 1.0


class Images(Shapes2D):
    brightness = 1


class Meddler(Callback):
    """It may change anything."""

    def on_train_start(self, trainer, module):
        factor()


class Module(TrainGenerator):
    kind = 1
'''
HEAD = """
from dataclasses import dataclass

from vislab.models import Mixture


@dataclass
class Shape:
    components: int = 2
    scales: tuple[float, float] = (0.1, 1.0)


class Head(Mixture):
    def __init__(self, shape: Shape = Shape()) -> None:
        super().__init__(shape.components, shape.scales[0])
        self.shape = shape
"""
QUICK = ["--tokenizer.config=pixels", "--tokenizer.trainer.max_steps=0", "--data.options.image_size=16"]
QUICK += ["--trainer.max_steps=2", "--model.sampling.steps=1"]
OWN_HEAD = ["--model.objective.head=own_head.Head", "--model.objective.head.shape.components=3"]
MEDDLER = "--trainer.callbacks=own.Meddler"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A working folder with a user's classes."""
    files = {"own": OWN, "own_head": HEAD, "own_helpers": "SCALE = 1\ndef factor():\n    return SCALE\n"}
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in files:
        sys.modules.pop(name, None)


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def job_of(*flags, model="dit"):
    return make_job(resolve([config_flag(find_config(model)), *TINY_FLAGS, *flags]))


@pytest.fixture(scope="module")
def plain_job():
    return job_of()


@pytest.mark.parametrize("name", inspect.signature(Trainer).parameters)
def test_each_argument_of_the_trainer_shapes_a_run_or_is_listed_as_harmless(name, plain_job):
    assert is_known(f"trainer.{name}"), "Decide in vislab/runs/store/identity.py whether this shapes a run."
    value = [{"class_path": "some.Class"}] if name in ("callbacks", "plugins") else 3
    for job in (plain_job, plain_job.tokenizer):
        changed = job.with_trainer(**{name: value})
        assert (changed.key == job.key) == (f"trainer.{name}" in KEYS[Role.HARMLESS])


def test_an_alias_names_the_same_run():
    assert (
        job_of("--model.objective.prediction=epsilon").key == job_of("--model.objective.prediction=noise").key
    )


@pytest.mark.parametrize("section", ["trainer", "data"])
def test_a_setting_that_nobody_listed_shapes_a_run(section, plain_job):
    config = plain_job.config | {section: plain_job.config[section] | {"novel": 1}}
    assert Job(config, plain_job.tokenizer, plain_job.opened).key != plain_job.key


def test_callbacks_count_for_a_generator_and_its_tokenizer_unless_they_only_watch(home, plain_job):
    jobs = [plain_job, job_of(MEDDLER), job_of("--tokenizer.trainer.callbacks=own.Meddler")]
    assert len({job.key for job in jobs}) == 3
    assert [job.tokenizer.key == plain_job.tokenizer.key for job in jobs] == [True, True, False]
    assert job_of("--trainer.callbacks+=LearningRateMonitor").key == plain_job.key


@pytest.mark.parametrize(
    ("flags", "file", "old", "new"),
    [
        (OWN_HEAD, "own_head.py", "scales[0]", "scales[1]"),
        ([*QUICK, "--tokenizer.model.tokenizer=own.Patches"], "own.py", "* 1.0", "* 2.0"),
        (["--data.dataset=own.Images"], "own.py", "brightness = 1", "brightness = 2"),
        ([MEDDLER], "own_helpers.py", "SCALE = 1", "SCALE = 2"),
        (["--model=own.Module"], "own.py", "kind = 1", "kind = 2"),
    ],
)
def test_the_code_of_a_users_class_is_part_of_a_run(flags, file, old, new, home):
    config = job_of(*flags, model="givt").config
    before = make_job(config).key
    edit(file, old, new)
    assert make_job(config).key != before


def test_but_not_its_comments_or_its_neighbours(home):
    before = code_fingerprint("own.Meddler")
    edit("own.py", "It may change anything.", "It changes nothing.")
    edit("own.py", "        factor()\n", "        factor(  )  # once\n")
    edit("own.py", "class Images", "import math\nTWO = 2\nclass Added: ...\nclass Images")
    edit("own_helpers.py", "def factor", "def unused(): ...\ndef factor")
    assert before and code_fingerprint("own.Meddler") == before
    edit("own_helpers.py", "def unused(): ...", "if True: SCALE += 1")
    assert code_fingerprint("own.Meddler") != before
    assert not any(
        map(code_fingerprint, ["torch.nn.GELU", "vislab.models.Mixture", "own.csv", "no.such.Class"])
    )


def test_an_edited_tokenizer_without_weights_gets_new_tokens(home):
    flags = [*QUICK, "--tokenizer.model.tokenizer=own.Patches"]
    first = load_run(fit(home / "first", *flags), trust=True).tokenizer.std
    edit("own.py", "* 1.0", "* 2.00")
    del sys.modules["own"]
    fit(home / "second", *flags)
    torch.testing.assert_close(load_run(home / "second", trust=True).tokenizer.std, 2 * first)


def test_a_head_that_takes_a_dataclass_loads_as_it_trained_and_its_edit_is_noticed(home, refused, capsys):
    run = fit(home / "run", *QUICK, *OWN_HEAD, model="givt")
    code = (
        "import sys, vislab; shape = vislab.load_run('run', trust=True).generator.objective.head.shape;"
        "assert 'lightning' not in sys.modules; print(shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == (
        "Shape(components=3, scales=(0.1, 1.0))\n"
    )
    edit("own_head.py", "scales[0]", "scales[1]")
    assert "the code of own_head.Head was edited" in refused("fit", "--config", run / "config.yaml")
    load_run(run, trust=True)
    assert "trained with other code" in capsys.readouterr().err
    shutil.rmtree(run / "checkpoints")  # as if the head had crashed before its first checkpoint
    (run / "result.json").unlink()
    call("fit", "--config", run / "config.yaml")
    assert RunFolder(run).finished


@pytest.mark.parametrize(
    "arguments",
    [
        {"init_args": {"head": {"class_path": "own_head.Head"}}},
        {"init_args": {"head": "own_head.Head"}},
        {"init_args": {"head": '{"class_path": "own_head.Head"}'}},
        {"init_args": {"head": "head.yaml"}},
        {"init_args": {"head.class_path": "own_head.Head"}},
        {"init_args": '{"head": "own_head.Head"}'},
        {"dict_kwargs": {"head": "own_head.Head"}},
        {"init_args": {"jepa": {"layers": [{"class_path": "own_head.Head"}]}}},
    ],
)
def test_no_spelling_of_a_nested_class_is_imported_without_trust(arguments, home):
    (home / "head.yaml").write_text("class_path: own_head.Head")
    with pytest.raises(VislabError, match="trust=True"):
        instantiate({"class_path": "vislab.models.Masked", **arguments}, Objective, trust=False)
    assert "own_head" not in sys.modules


def as_released(run):
    """Store a run as version 1 did."""
    provenance, stored = json.loads((run / "provenance.json").read_text()), checkpoint(run)
    for record in (provenance, stored):
        del record["identity_version"], record["phases"]
        record["settings"] = {
            key: value
            for key, value in record["settings"].items()
            if not is_under(key, "trainer.callbacks", "code")
        }
    (run / "provenance.json").write_text(json.dumps(provenance))
    torch.save(stored, run / "checkpoints" / "last.ckpt")
    return provenance["settings"]


def test_a_run_of_the_release_with_a_users_classes_goes_on(home, refused, capsys):
    flags = ["--config=givt", *TINY_FLAGS, *QUICK, *OWN_HEAD]
    call("fit", *flags, MEDDLER, "--out", "run")
    settings = as_released(home / "run")
    assert not any("callbacks" in key or key.startswith("code") for key in settings)
    run = home / "run"
    call("fit", *flags, MEDDLER, "--out", run)
    assert f"{run.name} is finished already" in capsys.readouterr().err
    assert "trainer.callbacks: stored" in refused("fit", *flags, "--out", run)
    call("fit", "--ckpt_path", run / "checkpoints" / "last.ckpt", "--trainer.max_steps=3")
    assert checkpoint(run)["global_step"] == 3


@pytest.mark.parametrize("cooldown", [0, 0.1, 0.25, 0.5, 1])
def test_the_length_matters_once_it_has_changed_a_learning_rate(cooldown):
    rate = Optimizer(warmup=0, cooldown=cooldown).rate
    for step in range(21):
        differs = any(rate(done, 20) != rate(done, 50) for done in range(step))
        assert (
            length_matters({"trainer.max_steps": 20, "model.optimizer.cooldown": cooldown}, step) == differs
        )


def test_a_class_in_the_running_script_counts_but_the_scripts_work_does_not(tmp_path, monkeypatch):
    script = tmp_path / "script.py"
    script.write_text("SCALE = 1\nclass Mine:\n    scale = SCALE\nprint(Mine, range(3))\n")
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(script), raising=False)
    before = code_fingerprint("__main__.Mine")
    edit(script, "range(3)", "range(5)")
    assert before and code_fingerprint("__main__.Mine") == before
    edit(script, "SCALE = 1", "SCALE = 0")
    assert code_fingerprint("__main__.Mine") != before


@pytest.mark.parametrize("key", ["model.evaluation.judge.class_path", "tokenizer.model.tokenizer.class_path"])
def test_a_checkpoint_does_not_go_on_under_edited_code_that_its_ceilings_came_from(key):
    stored = {
        key: "own.Part",
        "model.objective.class_path": "own.Loss",
        "code.own.Part": "a",
        "code.own.Loss": "a",
    }
    require_continues("It", stored, stored | {"code.own.Loss": "b"})
    with pytest.raises(VislabError, match=r"the code of own\.Part was edited"):
        require_continues("It", stored, stored | {"code.own.Part": "b"})
