import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
import torch
import yaml
from conftest import ROOT, TINY_FLAGS, assert_same_training, call, checkpoint, command, fit, kill_once

from vislab import load_run
from vislab.config.presets import find_config
from vislab.datasets.builtin.shapes2d import Shapes2D
from vislab.datasets.registry import open_data
from vislab.models.generator import Generator
from vislab.tokenizers import FSQ, VQ
from vislab.training.jobs import config_flag, resolve

MODELS = sorted(path.stem for path in (ROOT / "configs" / "model").glob("*.yaml"))
RANDOM_PARTS = ["--model.conditioning.dropout=0.2"]


def slow_but(quick, cases):
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]


@pytest.mark.parametrize("model", slow_but(["dit", "maskgit-jepa"], MODELS))
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, model):
    whole = fit(tmp_path / "whole", *RANDOM_PARTS, model=model)
    calls, loss = iter(range(4)), Generator.loss
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Generator, "loss", lambda *args: 1 / (4 - next(calls, 4)) and loss(*args))
        fit(tmp_path / "broken", *RANDOM_PARTS, model=model)
    assert checkpoint(tmp_path / "broken")["global_step"] == 3
    broken = fit(tmp_path / "broken", *RANDOM_PARTS, model=model)
    assert_same_training(whole, broken)
    assert (whole / "metrics.csv").read_text() == (broken / "metrics.csv").read_text()


def test_so_does_a_tokenizer_with_a_learned_codebook(tmp_path, monkeypatch):
    args = ["fit", "--config=vq", "--data.options.per_cell=20", "--trainer.accelerator=cpu"]
    args += ["--model.every=3", "--trainer.max_steps=6", "--out"]
    call(*args, tmp_path / "whole")
    calls, loss = iter(range(4)), VQ.loss
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(VQ, "loss", lambda *args: 1 / (4 - next(calls, 4)) and loss(*args))
        call(*args, tmp_path / "broken")
    assert checkpoint(tmp_path / "broken")["global_step"] == 3
    call(*args, tmp_path / "broken")
    assert_same_training(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["maskgit-jepa", "vq"])
def test_so_does_one_that_was_killed(tmp_path, model):
    tokenizer = ["--data.options.per_cell=20", "--model.every=20", "--trainer.accelerator=cpu"]
    flags = tokenizer if model == "vq" else [*TINY_FLAGS, "--model.evaluation.every=20"]
    args = ["fit", "--config", model, *flags, "--trainer.max_steps=60", "--out"]
    call(*args, tmp_path / "whole")
    kill_once(tmp_path / "killed" / "checkpoints" / "last.ckpt", *args, tmp_path / "killed")
    assert checkpoint(tmp_path / "killed")["global_step"] < 60
    call(*args, tmp_path / "killed")
    assert_same_training(tmp_path / "whole", tmp_path / "killed")


def test_a_run_can_be_made_longer_from_its_checkpoint(tmp_path, trained, refused):
    run = fit(tmp_path / "run", "--trainer.max_steps=3")
    assert "max_steps: stored 3, requested 6" in refused("fit", "--config=dit", *TINY_FLAGS, "--out", run)
    call("fit", "--ckpt_path", run / "checkpoints" / "last.ckpt", "--trainer.max_steps=6")
    assert_same_training(run, trained)
    assert (run / "checkpoints" / "step3.ckpt").exists()


def test_evaluating_does_not_disturb_training(tmp_path, trained):
    assert_same_training(trained, fit(tmp_path, "--model.evaluation.every=1"))


def test_the_average_follows_the_weights(tmp_path):
    states = [
        checkpoint(fit(tmp_path / str(steps), f"--trainer.max_steps={steps}"))["state_dict"]
        for steps in (1, 2)
    ]
    first, second = (state["generator.objective.out.weight"] for state in states)
    assert not torch.equal(first, second)
    torch.testing.assert_close(states[1]["ema.objective.out.weight"], 0.1 * first + 0.9 * second)


@pytest.mark.slow
def test_no_held_out_cell_reaches_the_batches_or_the_latent_statistics(tmp_path, monkeypatch):
    """Repainting and relabelling every held-out image changes nothing that the generator learns."""
    flags = ["--tokenizer.model.cells=seen", "--data.split=shapes2d-dev"]
    batches, loss = [], Generator.loss
    monkeypatch.setattr(Generator, "loss", lambda *args: batches.append(args[2].classes) or loss(*args))
    clean = fit(tmp_path / "clean", *flags)
    split = open_data("shapes2d", split="shapes2d-dev").split
    assert [split.space.cell(codes) for codes in torch.cat(batches).unique(dim=0)] == split.cells(level=0)

    made = Shapes2D.__init__

    def spoiled(self, per_cell: int):
        made(self, per_cell)
        held_out = split.levels.ravel()[self.table.cells] > 0
        self.color[held_out], self.radius[held_out], self.fingerprint = 0.5, 0.45, "spoiled"

    monkeypatch.setattr(Shapes2D, "__init__", spoiled)
    other = fit(tmp_path / "spoiled", *flags)
    assert_same_training(clean, other)
    torch.testing.assert_close(
        *(load_run(run).tokenizer.state_dict() for run in (clean, other)), rtol=0, atol=0
    )
    assert json.loads((clean / "provenance.json").read_text())["tokenizer_saw_held_out"] is False
    assert (clean / "ceilings.json").read_text() != (other / "ceilings.json").read_text()


def test_the_scale_comes_from_seen_cells(trained):
    data, tokenizer = (
        open_data("shapes2d", options={"per_cell": 20}),
        load_run(trained, device="cpu").tokenizer,
    )
    seen, every = (
        tokenizer.encode(data.source.images(data.rows("train", levels))).vectors for levels in ([0], None)
    )
    assert len(seen.flatten(0, 1).unique(dim=0)) > 10
    assert seen.mean((0, 1)).abs().max() < 1e-4 < every.mean((0, 1)).abs().max()
    assert json.loads((trained / "provenance.json").read_text())["tokenizer_saw_held_out"] is False


def test_tokenizer_and_tokens_are_computed_once(tmp_path, trained, monkeypatch):
    encoded, encode = [], FSQ.encode_raw
    monkeypatch.setattr(
        FSQ, "encode_raw", lambda self, images: encoded.append(len(images)) or encode(self, images)
    )
    monkeypatch.setattr(FSQ, "loss", None)
    fit(tmp_path, model="maskgit")
    assert not encoded


def test_a_tokenizer_run_can_be_given_to_a_generator(tmp_path, trained):
    call(
        "fit",
        "--config=fsq",
        "--data.options.per_cell=20",
        "--trainer.max_steps=120",
        "--trainer.accelerator=cpu",
        "--out",
        tmp_path / "fsq",
    )
    flags = [flag for flag in TINY_FLAGS if not flag.startswith("--tokenizer")]
    call("fit", "--config=dit", *flags, "--tokenizer.config", tmp_path / "fsq", "--out", tmp_path / "run")
    assert_same_training(tmp_path / "run", trained)


def test_a_printed_config_trains_the_same_run(tmp_path, trained, capsys):
    with pytest.raises(SystemExit):
        call("fit", "--config=dit", *TINY_FLAGS, "--print_config")
    (tmp_path / "printed.yaml").write_text(capsys.readouterr().out)
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": str(tmp_path / "mine")}}
    call(
        "fit",
        "--config",
        tmp_path / "printed.yaml",
        "--out",
        tmp_path / "run",
        "--trainer.logger",
        json.dumps(logger),
    )
    assert_same_training(tmp_path / "run", trained)
    assert "level2/accuracy" in next((tmp_path / "mine").rglob("metrics.csv")).read_text()


def test_validate_test_and_predict(tmp_path, trained, vislab):
    run = shutil.copytree(trained, tmp_path / "run")
    final = json.loads((run / "result.json").read_text())["levels"]["0"]["accuracy"]
    assert str(np.float32(final).item()) in vislab("test", "--config", run / "config.yaml")
    assert "level2/accuracy" in vislab("validate", "--ckpt_path", run / "checkpoints" / "last.ckpt")
    vislab("predict", "--config", run / "config.yaml")
    assert len(list((run / "predictions").glob("*.png"))) == 16


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model.backbone.widht=8"], "widht"),
        (["--trainer.max_step=8"], "max_step"),
        (["--tokenizer.trainer.max_step=8"], "max_step"),
        (["--data.options.image_sise=8"], "Did you mean 'image_size'"),
        (["--model.backbone.width=17"], "not a multiple of heads"),
        (["--model.conditioning.hidden=[colour]"], "Did you mean 'color'"),
        (["--model.sampling.guidance=2"], "null condition"),
        (["--data.options.image_size=36"], "not a multiple of the tokenizer's patch"),
        (["--config=maskgit", "--tokenizer.config=vae"], "needs discrete tokens"),
        (["--config=maskgit-jepa", "--model.backbone.depth=2"], "layers must be among"),
        (["--trainer.devices=two"], "trainer.devices must be"),
        (["--trainer.precision=bf16-true"], "trainer.precision must be"),
        (["--model.objective.prediction=noise", "--model.sampling.steps=7"], "must divide 1000"),
        (["--model.objective.prediction=x"], "in model.objective.prediction: Expected"),
        (["--config=ditt"], "Did you mean 'dit'"),
        (["--trainer.accelerator=abacus"], "abacus"),
        (["--ckpt_path=nowhere.ckpt"], "nowhere.ckpt does not exist"),
    ],
)
def test_mistakes_are_named_before_anything_trains(tmp_path, monkeypatch, refused, flags, message):
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "cache"))
    error = refused("fit", "--config=dit", *TINY_FLAGS, "--out", tmp_path / "run", *flags)
    assert message in error
    assert error.count("\n") == 1
    assert not (tmp_path / "cache").exists()


def test_a_misspelt_key_in_a_file_is_named(tmp_path, refused):
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"data": {"hold_ot": ["color=red,size=small"]}}))
    assert "hold_ot" in refused("fit", "--config=dit", "--config", tmp_path / "mine.yaml")


def test_other_results_and_files_are_never_overwritten(tmp_path, trained, refused):
    assert "lr: stored" in refused(
        "fit", "--config=dit", *TINY_FLAGS, "--model.optimizer.lr=0.5", "--out", trained
    )
    (tmp_path / "thesis.tex").touch()
    assert "already holds other files" in refused("fit", "--config=dit", *TINY_FLAGS, "--out", tmp_path)


def test_a_checkpoint_of_another_split_is_refused(tmp_path, trained, refused):
    flags = ["--data.split=shapes2d-dev", "--ckpt_path", trained / "checkpoints" / "last.ckpt"]
    assert "data.split" in refused("fit", "--config=dit", *TINY_FLAGS, *flags, "--out", tmp_path)


def test_a_diverging_loss_stops_the_run(tmp_path, refused):
    assert "loss is not finite" in refused(
        "fit", "--config=dit", *TINY_FLAGS, "--model.optimizer.lr=1e30", "--out", tmp_path
    )
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize("model", slow_but(["maskgit-jepa"], ["maskgit-jepa", "vq"]))
def test_two_ranks_stay_equal_and_count_each_sample_once(tmp_path, model):
    flags = ["--data.options.per_cell=20", "--trainer.max_steps=30"] if model == "vq" else TINY_FLAGS
    ranks = ["--trainer.accelerator=cpu", "--trainer.devices=2", "--trainer.callbacks=rank_dump.RankDump"]
    environment = os.environ | {"MASTER_ADDR": "127.0.0.1", "PYTHONPATH": str(ROOT / "tests" / "support")}
    if model != "vq":  # as under sbatch --ntasks=1, where the command must start its own ranks
        environment |= {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
    subprocess.run(
        command("fit", "--config", model, *flags, *ranks, "--out", tmp_path),
        env=environment,
        check=True,
        timeout=200,
    )
    first, second = (torch.load(tmp_path / f"rank{rank}.pt", weights_only=True) for rank in (0, 1))
    assert first.pop("seed") != second.pop("seed")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    if model != "vq":
        assert [cell["n"] for cell in json.loads((tmp_path / "result.json").read_text())["cells"]] == [3] * 8


def test_a_time_limit_is_for_each_command(tmp_path, trained):
    """A checkpoint that has used up the limit must not stop the next command at once."""
    run = fit(tmp_path, "--trainer.max_time=00:00:00:00")
    stored = checkpoint(run)
    assert stored["global_step"] < 6
    stored["callbacks"]["Timer"]["time_elapsed"]["train"] = 1e6
    torch.save(stored, run / "checkpoints" / "last.ckpt")
    assert_same_training(fit(run, "--trainer.max_time=00:01:00:00"), trained)


def test_sigterm_is_no_success(tmp_path, monkeypatch):
    loss = Generator.loss
    monkeypatch.setattr(Generator, "loss", lambda *args: signal.raise_signal(signal.SIGTERM) or loss(*args))
    with pytest.raises(SystemExit, match="143"):
        fit(tmp_path)


def test_a_config_may_leave_the_key_null_unquoted(tmp_path):
    (tmp_path / "null.yaml").write_text("model: {conditioning: {null: 0.1}, optimizer: {lr: 1e-3}}")
    model = resolve([config_flag(find_config("dit")), config_flag(tmp_path / "null.yaml")])["model"][
        "init_args"
    ]
    assert (model["conditioning"]["null"], model["optimizer"]["lr"]) == (0.1, 0.001)


def test_jepas_own_teacher_follows_its_decay_and_survives_a_break(tmp_path):
    def weights(run, prefix):
        return checkpoint(run)["state_dict"][f"{prefix}.objective.mask"]

    own = "--model.objective.jepa.teacher_decay=0.75"
    short = fit(tmp_path / "short", own, "--trainer.max_steps=5", model="maskgit-jepa")
    whole = fit(tmp_path / "whole", own, model="maskgit-jepa")
    expected = 0.75 * weights(short, "teacher") + 0.25 * weights(whole, "generator")
    torch.testing.assert_close(weights(whole, "teacher"), expected, atol=1e-8, rtol=1e-4)
    shared = fit(tmp_path / "shared", model="maskgit-jepa")
    assert not torch.equal(weights(whole, "generator"), weights(shared, "generator"))
    call("fit", "--ckpt_path", short / "checkpoints" / "last.ckpt", "--trainer.max_steps=6")
    assert_same_training(short, whole)


def test_going_on_without_a_time_limit_asks_for_no_timer(tmp_path, recwarn):
    fit(fit(tmp_path, "--trainer.max_time=00:00:00:00"))
    assert not [warning for warning in recwarn if "callbacks" in str(warning.message)]
