"""The modules in a user's own Trainer, and Lightning's callbacks in `vislab fit`."""

import json
import logging
import os
import runpy
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import ROOT, TINY, assert_same_training, call, checkpoint, fit
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from vislab import load_run
from vislab.errors import VislabError
from vislab.models import Backbone, Captions, Denoising
from vislab.models.generator import Generator
from vislab.runs.store.packing import open_folder
from vislab.studies import run_study
from vislab.tokenizers import FSQ
from vislab.training import DataModule, Evaluation, Optimizer, TrainGenerator, TrainTokenizer

CELL = "shape=triangle,color=blue,size=small"
TINY_TOKENIZER = {"config": "fsq", "trainer": {"max_steps": 120}}
NEVER_IMPROVES = {"monitor": "level0/accuracy", "mode": "max", "min_delta": 2, "patience": 2}


def module(objective=None, **arguments):
    """The one of conftest's TINY."""
    tiny = {
        "backbone": Backbone(16, 4, 2),
        "optimizer": Optimizer(warmup=0),
        "evaluation": Evaluation(every=3, samples=2, final_samples=3, judge_steps=3),
        "tokenizer_config": TINY_TOKENIZER,
    }
    return TrainGenerator(objective or Denoising(), **tiny | arguments)


def data(**arguments):
    return DataModule(options={"per_cell": 20}, batch_size=8, **arguments)


def trainer(**arguments):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(**{"max_steps": 6, "accelerator": "cpu", **quiet} | arguments)


@pytest.fixture(scope="module")
def in_float32(tmp_path_factory):
    """A run of `vislab fit` in Lightning's default precision."""
    return fit(tmp_path_factory.mktemp("float32") / "run", "--trainer.precision=32-true")


def callbacks(*named):
    specs = [{"class_path": name, "init_args": arguments} for name, arguments in named]
    return f"--trainer.callbacks={json.dumps(specs)}"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)


def test_a_plain_trainer_trains_on_captions_and_its_checkpoint_takes_prompts():
    class NeedsEveryGradient(Callback):
        def on_after_backward(self, trainer, module):  # as DDP does
            assert all(weight.grad is not None for weight in module.generator.parameters())

    captioned = module(
        conditioning=Captions(encoder="random"),
        evaluation=Evaluation(samples=1),
        tokenizer_config={"config": "pixels"},
    )
    own = trainer(max_steps=3, callbacks=[NeedsEveryGradient()], num_sanity_val_steps=0)
    own.fit(captioned, datamodule=data())
    assert "level1/new_wording_accuracy" in own.callback_metrics
    images = captioned.run.sample(prompt="a red circle", n=1)
    assert not torch.equal(images, captioned.run.sample(prompt="a blue triangle", n=1))
    loaded = TrainGenerator.load_from_checkpoint(own.checkpoint_callback.best_model_path)
    assert torch.equal(loaded.run.sample(prompt="a red circle", n=1), images)


def test_a_plain_trainer_gives_the_weights_of_vislab_fit_and_resumes_exactly(in_float32):
    levels, filters = logging.getLogger("lightning.pytorch").level, list(warnings.filters)
    saver = ModelCheckpoint(save_top_k=-1, filename="{step}")
    trainer(callbacks=[saver]).fit(whole := module(), datamodule=data())
    torch.testing.assert_close(whole.state_dict(), checkpoint(in_float32)["state_dict"], rtol=0, atol=0)
    assert logging.getLogger("lightning.pytorch").level == levels
    assert not any(
        "predict returned None" in str(rule[1]) for rule in warnings.filters if rule not in filters
    )

    halfway = f"{saver.dirpath}/step=3.ckpt"
    trainer(enable_checkpointing=False).fit(resumed := module(), data(), ckpt_path=halfway)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    with pytest.raises(VislabError, match=r"data\.split.*init_from"):
        trainer().fit(module(), data(split="shapes2d-dev"), ckpt_path=halfway)


def test_the_best_checkpoint_is_the_best_and_opens_without_the_cache(monkeypatch, tmp_path):
    planted, seen = {3: 0.2, 6: 0.9, 9: 0.4, 12: 0.5}, {}

    class Remember(Callback):
        def on_validation_end(self, trainer, module):
            seen[trainer.global_step] = module.run.sample(CELL, 2)

    monkeypatch.setattr(
        TrainGenerator,
        "logged_metrics",
        lambda self, _: {"level1/accuracy": planted.get(self.global_step, 0)},
    )
    best, stop = (
        ModelCheckpoint(monitor="level1/accuracy", mode="max"),
        EarlyStopping("level1/accuracy", mode="max", patience=2),
    )
    fitted = trainer(max_steps=30, callbacks=[best, stop, Remember()], num_sanity_val_steps=0)
    fitted.fit(module(), datamodule=data())
    assert fitted.global_step == 12

    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "another cache"))
    monkeypatch.setattr(FSQ, "loss", None)
    loaded = TrainGenerator.load_from_checkpoint(best.best_model_path)
    run = load_run(best.best_model_path, device="cpu")
    assert run.step == 6 and "selected on held-out cells" in run.evaluate(1)["warnings"][-1]
    for opened in (loaded.run, run):
        torch.testing.assert_close(opened.sample(CELL, 2), seen[6])
    assert not torch.allclose(seen[6], seen[12])

    before = {name: value.clone() for name, value in loaded.generator.state_dict().items()}
    loaded.generator.backbone.requires_grad_(False)
    trainer(max_steps=1, enable_checkpointing=False, num_sanity_val_steps=0).fit(loaded, datamodule=data())
    after = loaded.generator.state_dict()
    assert torch.equal(before["backbone.position"], after["backbone.position"])
    assert not torch.equal(before["objective.out.weight"], after["objective.out.weight"])


def test_a_run_folders_checkpoint_loads_as_a_module(in_float32):
    loaded = TrainGenerator.load_from_checkpoint(in_float32 / "checkpoints" / "last.ckpt")
    loaded.run.bf16 = (run := load_run(in_float32, device="cpu")).bf16
    torch.testing.assert_close(loaded.run.sample(CELL, 2), run.sample(CELL, 2))
    (tested,) = trainer().test(loaded, datamodule=data(), verbose=False)
    final = json.loads((in_float32 / "result.json").read_text())["levels"]["0"]
    assert tested["level0/accuracy.color"] == pytest.approx(final["accuracy.color"])


def test_a_class_without_an_import_path_trains_and_is_given_again_to_load():
    class Local(Denoising):
        pass

    saver = ModelCheckpoint()
    trainer(max_steps=3, callbacks=[saver]).fit(fitted := module(Local()), datamodule=data())
    with pytest.raises(VislabError, match="trust=True"):
        TrainGenerator.load_from_checkpoint(saver.best_model_path)
    loaded = TrainGenerator.load_from_checkpoint(saver.best_model_path, objective=Local())
    torch.testing.assert_close(loaded.state_dict(), fitted.state_dict())


def test_loggers_get_the_settings_each_factor_and_the_true_learning_rate():
    logger, recipe = CSVLogger("logs"), Optimizer(lr=0.01, warmup=2, cooldown=0.5)
    fitted = trainer(logger=logger, log_every_n_steps=1, callbacks=[LearningRateMonitor("step")])
    fitted.fit(module(optimizer=recipe), datamodule=data())
    rows = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    assert rows["lr-AdamW/pg1"].dropna().tolist() == pytest.approx(
        [0.01 / 3, 0.02 / 3, 0.01, 0.01, 0.02 / 3, 0.01 / 3]
    )
    assert rows.dropna(subset="level2/accuracy.shape").step.tolist() == [3, 6]
    assert logger.experiment.hparams["model.backbone.width"] == 16


def test_a_tokenizer_from_a_plain_trainer_serves_a_generator(in_float32):
    saver, recipe = ModelCheckpoint(), Optimizer(lr=0.004, cooldown=0.6)
    fitted = TrainTokenizer(FSQ(), optimizer=recipe, every=120)
    source = DataModule(options={"per_cell": 20}, batch_size=32)
    trainer(max_steps=120, callbacks=[saver]).fit(fitted, datamodule=source)
    torch.testing.assert_close(
        TrainTokenizer.load_from_checkpoint(saver.best_model_path).state_dict(), fitted.state_dict()
    )
    generator = module(tokenizer_config=saver.best_model_path)
    trainer().fit(generator, datamodule=data())
    torch.testing.assert_close(generator.state_dict(), checkpoint(in_float32)["state_dict"], rtol=0, atol=0)


def test_mistakes_in_a_plain_trainer_are_named():
    with pytest.raises(VislabError, match="DataModule"):
        trainer().fit(module())
    with pytest.raises(VislabError, match="cooldown needs"):
        trainer(max_steps=-1).fit(module(optimizer=Optimizer(cooldown=0.5)), datamodule=data())


def test_the_example_script_stops_early(monkeypatch, capsys, tmp_path):
    (tmp_path / "srun").touch(0o755)  # as on a cluster, where Lightning then reads sys.argv
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    class Tiny(TrainGenerator):
        def __init__(self, objective: Denoising, tokenizer_config=None, **arguments):
            evaluation = Evaluation(samples=1, judge_steps=3)
            super().__init__(
                objective, Backbone(16, 1, 2), evaluation=evaluation, tokenizer_config=TINY_TOKENIZER
            )

    monkeypatch.setattr("vislab.training.TrainGenerator", Tiny, raising=False)
    monkeypatch.setattr("vislab.training.DataModule", data, raising=False)
    monkeypatch.setattr("lightning.Trainer", lambda **given: trainer(**given | {"val_check_interval": 2}))
    names = runpy.run_path(str(ROOT / "examples" / "own_trainer.py"))
    assert 6 <= names["trainer"].global_step < 100
    assert "Stopped at step" in capsys.readouterr().out


def test_early_stopping_finishes_a_run_at_the_same_step_after_a_break(tmp_path, monkeypatch, capsys):
    flags = ["--trainer.max_steps=30", callbacks(("EarlyStopping", NEVER_IMPROVES))]
    whole = fit(tmp_path / "whole", *flags)
    assert load_run(whole).step == 9
    assert [cell["n"] for cell in json.loads((whole / "result.json").read_text())["cells"]] == [3] * 8
    assert "selected_on" not in json.loads((whole / "provenance.json").read_text())

    calls, loss = iter(range(7)), Generator.loss
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Generator, "loss", lambda *args: 1 / (7 - next(calls, 7)) and loss(*args))
        fit(tmp_path / "broken", *flags)
    assert_same_training(fit(tmp_path / "broken", *flags), whole)
    (whole / "result.json").unlink()  # as after a kill between the stop and the last evaluation
    assert load_run(fit(whole, *flags)).step == 9


def test_fit_takes_a_model_checkpoint_whose_file_stands_for_the_run(tmp_path, trained, refused, vislab):
    best = {
        "monitor": "level2/accuracy",
        "mode": "max",
        "dirpath": "best",
        "filename": "{step}",
        "save_top_k": -1,
    }
    run = fit(tmp_path / "run", callbacks(("ModelCheckpoint", best)))
    assert_same_training(run, trained)
    assert "run_files" not in checkpoint(run)
    assert json.loads((run / "provenance.json").read_text())["selected_on"] == ["level2/accuracy"]
    assert "selected on held-out cells" in vislab("evaluate", "best/step=3.ckpt")
    assert "--out" in refused("fit", "--ckpt_path", "best/step=3.ckpt")
    call("fit", "--ckpt_path", "best/step=3.ckpt", "--out", "again")
    assert_same_training(tmp_path / "again", trained)


def gradients_of_the_first_step(**arguments):
    found = []

    class Watch(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            if trainer.global_step:
                weight = module.generator.objective.out.weight
                found.append(trainer.optimizers[0].state[weight]["exp_avg"] / 0.1)  # Adam's first moment

    fitted = module(optimizer=Optimizer(warmup=0))
    options = {
        "max_steps": 1,
        "precision": "32-true",
        "num_sanity_val_steps": 0,
        "enable_checkpointing": False,
    }
    trainer(callbacks=[Watch()], **options | arguments).fit(fitted, datamodule=data())
    return found[0]


def test_accumulation_averages_distinct_batches_and_clipping_bounds_them(monkeypatch):
    each, loss = [], Generator.loss

    def watched(self, *args):
        losses = loss(self, *args)
        each.append(torch.autograd.grad(losses["loss"], self.objective.out.weight, retain_graph=True)[0])
        return losses

    monkeypatch.setattr(Generator, "loss", watched)
    accumulated = gradients_of_the_first_step(accumulate_grad_batches=3)
    assert len(each) == 3 and not torch.allclose(each[0], each[1])
    torch.testing.assert_close(accumulated, torch.stack(each).mean(0))
    clip = partial(gradients_of_the_first_step, gradient_clip_val=1e-3)
    torch.testing.assert_close(clip(gradient_clip_algorithm="value"), each[0].clamp(-1e-3, 1e-3))
    assert 0.5e-3 < clip().norm() <= 1e-3 < each[0].norm()


def test_a_run_with_accumulation_resumes_exactly_wherever_it_is_stopped(tmp_path):
    flags = ["--trainer.accumulate_grad_batches=2", "--trainer.gradient_clip_val=0.1"]
    whole = fit(tmp_path / "whole", *flags)
    for step in (1, 2, 3, 4):  # the limit runs out in the first batch of a step
        assert (
            checkpoint(fit(tmp_path / "broken", *flags, "--trainer.max_time=00:00:00:00"))["global_step"]
            <= step
        )
    assert_same_training(fit(tmp_path / "broken", *flags), whole)


def test_the_help_shows_vislabs_own_configs_and_keys_first(capsys):
    for words, first, later in [
        (["fit"], "maskgit-jepa", "--trainer.accelerator"),
        (["study"], "objectives", "--seeds SEEDS  "),
    ]:
        with pytest.raises(SystemExit):
            call(*words, "--help")
        text = capsys.readouterr().out
        assert text.index(first) < text.index(later)


class NormalisedBackbone(Backbone):
    def build(self, *args, **kwargs):
        super().build(*args, **kwargs)
        self.batch_norm = torch.nn.BatchNorm1d(self.width)

    def forward(self, tokens, *args, **kwargs):
        return super().forward(self.batch_norm(tokens.mT).mT, *args, **kwargs)


def test_the_ema_has_the_generators_batch_statistics():
    trainer(enable_checkpointing=False).fit(fitted := module(backbone=NormalisedBackbone(16, 1, 2)), data())
    statistics = [model.backbone.batch_norm.running_var for model in (fitted.ema, fitted.generator)]
    assert torch.equal(*statistics) and (statistics[0] != 1).all()


def test_a_subclass_keeps_its_own_optimiser():
    class WithSGD(TrainGenerator):
        def configure_optimizers(self):
            return torch.optim.SGD(self.generator.parameters(), lr=0.01, weight_decay=0.1)

    own = trainer(enable_checkpointing=False, max_steps=1)
    own.fit(WithSGD(**module().base_arguments, tokenizer_config=TINY_TOKENIZER), data())
    assert [(group["lr"], group["weight_decay"]) for group in own.optimizers[0].param_groups] == [(0.01, 0.1)]


def test_checkpoints_pass_between_a_plain_trainer_and_the_command_line(in_float32, tmp_path, monkeypatch):
    saver = ModelCheckpoint()
    trainer(max_steps=4, callbacks=[EarlyStopping(**NEVER_IMPROVES), saver]).fit(module(), data())
    assert load_run(saver.best_model_path).step == 4  # though it validates every third step
    call("fit", "--ckpt_path", saver.best_model_path, "--out", tmp_path / "on", "--trainer.max_steps=5")
    assert load_run(tmp_path / "on").step == 5

    last = in_float32 / "checkpoints" / "last.ckpt"
    trainer(max_steps=7, enable_checkpointing=False).fit(module(), data(), ckpt_path=last)
    monkeypatch.setenv("PL_GLOBAL_SEED", "5")
    (tested,) = trainer().test(TrainGenerator.load_from_checkpoint(last), data(), verbose=False)
    stored = json.loads((in_float32 / "result.json").read_text())
    assert tested["level0/accuracy.color"] == pytest.approx(stored["levels"]["0"]["accuracy.color"])


@pytest.mark.parametrize(
    "settings", [{"max_steps": -1, "max_epochs": 1}, {"min_epochs": 2}, {"check_val_every_n_epoch": 5}]
)
def test_settings_that_count_epochs_are_refused_without_epochs(settings):
    with pytest.raises(VislabError, match="limit_train_batches"):
        trainer(**settings).fit(module(), data())


def test_a_stopped_run_goes_on_with_more_patience_and_waits_for_min_steps(tmp_path):
    impatient = callbacks(("EarlyStopping", NEVER_IMPROVES | {"patience": 1}))
    stopped = fit(tmp_path / "stopped", "--trainer.max_steps=12", "--trainer.min_steps=7", impatient)
    assert load_run(stopped).step == 7
    patient = callbacks(("EarlyStopping", NEVER_IMPROVES | {"patience": 9}))
    call("fit", "--ckpt_path", stopped / "checkpoints" / "last.ckpt", "--out", tmp_path / "on", patient)
    assert load_run(tmp_path / "on").step == 12


def test_a_study_that_stopped_early_can_be_lengthened(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "vislab.studies.report.build.write_report",
        lambda study, **_: (study / "summary.csv").write_text("arm"),
    )
    stopping = [{"class_path": "EarlyStopping", "init_args": NEVER_IMPROVES | {"patience": 1}}]
    study = {"base": TINY | {"trainer.callbacks": stopping}, "arms": ["dit"]}
    for steps in (9, 12):
        run_study(study, tmp_path / "study", settings={"trainer.max_steps": steps})
    assert pd.read_csv(tmp_path / "study" / "results.csv").step.max() == 6


def test_training_on_from_a_loaded_checkpoint_records_the_earlier_steps(trained):
    loaded, own = (
        TrainGenerator.load_from_checkpoint(trained / "checkpoints" / "last.ckpt"),
        trainer(max_steps=2),
    )
    own.fit(loaded, data())
    own.save_checkpoint("more.ckpt")
    assert open_folder(Path("more.ckpt"))[0].phases() == [{"step": 0, "earlier_steps": 6}]
    trainer(max_steps=3).fit(loaded, data(), ckpt_path="more.ckpt")
    assert len(loaded.phases) == 1


def test_a_truncated_checkpoint_is_named(trained):
    Path("cut.ckpt").write_bytes((trained / "checkpoints" / "last.ckpt").read_bytes()[:9999])
    with pytest.raises(VislabError, match=r"cut\.ckpt is damaged"):
        trainer().fit(module(), data(), ckpt_path="cut.ckpt")
