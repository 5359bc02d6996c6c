"""The loss that a run records is the loss that it trained on."""

import shutil

import pandas as pd
import pytest
import torch
from conftest import assert_same_training, checkpoint, fit
from lightning import Callback

from vislab.models.generator import Generator
from vislab.training import run_writer
from vislab.training.losses import LossCurve


def test_a_point_is_the_mean_of_its_window_and_no_step_reads_a_number():
    curve, unreadable = LossCurve(), LossCurve()
    for step in range(1, 31):
        curve.add(step, {"loss": torch.tensor(float(step), requires_grad=True)})
        unreadable.add(step, {"loss": torch.empty((), device="meta")})  # a sync with the host would raise
    assert [(row["step"], row["value"], row["n"]) for row in curve.rows()] == [(25, 13, 25), (30, 28, 5)]


def test_a_run_that_broke_within_a_window_records_each_step_once(tmp_path, trained, monkeypatch):
    seen, loss = [], Generator.loss

    def breaks_once(*args):
        losses = loss(*args)
        seen.append(losses["loss"].item())
        assert len(seen) != 5, "planted"
        return losses

    monkeypatch.setattr(Generator, "loss", breaks_once)
    with pytest.raises(AssertionError, match="planted"):
        fit(tmp_path / "run")
    older = shutil.copytree(tmp_path / "run", tmp_path / "older")
    run = fit(tmp_path / "run")
    assert (run / "losses.csv").read_text() == (trained / "losses.csv").read_text()
    mean = (sum(seen[:3]) + sum(seen[5:])) / 6  # steps 4 and 5 were repeated
    assert pd.read_csv(run / "losses.csv").to_numpy().tolist() == [[6, "loss", pytest.approx(mean), 6]]

    without_losses = {key: value for key, value in checkpoint(older).items() if key != "losses"}
    torch.save(without_losses, older / "checkpoints" / "last.ckpt")
    assert pd.read_csv(fit(older) / "losses.csv").n.tolist() == [3]


NOTED = []


class NotesLosses(Callback):
    def on_train_batch_end(self, trainer, *_):
        NOTED.append(trainer.callback_metrics["train/loss"].item())


def test_a_callback_reads_the_loss_of_every_step_and_a_logger_that_of_its_own_steps(tmp_path):
    NOTED.clear()
    fit(tmp_path / "watched", f"--trainer.callbacks={__name__}.NotesLosses")
    assert len(set(NOTED)) == 6

    run = fit(tmp_path / "run", "--trainer.log_every_n_steps=2")
    logged = pd.read_csv(run / "logs" / "version_0" / "metrics.csv")["train/loss"].dropna()
    assert logged.tolist() == pytest.approx(NOTED[1::2])


def test_a_checkpoint_by_the_clock_saves_the_work_and_changes_nothing(tmp_path, trained, monkeypatch):
    calls, loss = [], Generator.loss

    def breaks_once(*args):
        calls.append(None)
        assert len(calls) != 3, "planted"
        return loss(*args)

    monkeypatch.setattr(Generator, "loss", breaks_once)
    monkeypatch.setattr(run_writer, "SAVE_SECONDS", 0)
    monkeypatch.setattr(run_writer, "CLOCK_STEPS", 2)
    with pytest.raises(AssertionError, match="planted"):
        fit(tmp_path / "run")
    assert checkpoint(tmp_path / "run")["global_step"] == 2  # the first evaluation is at step 3

    run = fit(tmp_path / "run")
    assert_same_training(run, trained)
    for table in ("metrics.csv", "losses.csv"):
        assert (run / table).read_text() == (trained / table).read_text()
