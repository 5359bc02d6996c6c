"""Stored runs and studies go on with their own settings, whatever the defaults and shipped configs become."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import ROOT, call
from outlines import arguments, restore

from vislab import load_run
from vislab.config import presets
from vislab.config.old_values import OLD_VALUES
from vislab.errors import VislabError
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import differences
from vislab.runs.store.migrate import load_checkpoint
from vislab.splits import Split, load_split
from vislab.studies import run_study
from vislab.studies.results import read_description
from vislab.tokenizers.store import load_tokenizer
from vislab.training import TrainGenerator

RUN = Path("study/runs/dit/seed0")
RELEASES = pytest.mark.parametrize("release", ["v1", "v2"])


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Work in a copy of what a release stored, with no shipped config left, and no report."""

    def enter(release):
        monkeypatch.chdir(restore(ROOT / "tests" / "stored" / release, tmp_path / "stored"))
        monkeypatch.setattr(presets, "CONFIGS", tmp_path / "no configs")
        monkeypatch.setattr("vislab.studies.report.build.write_report", lambda *_, **__: None)

    return enter


def provenance(run):
    return json.loads(Path(run, "provenance.json").read_text())


def assert_kept(before, run, *but):
    after = provenance(run)
    assert set(
        differences(before["settings"], {key: after["settings"][key] for key in before["settings"]})
    ) == set(but)
    assert after["settings"]["model.conditioning.embedding"] == before["settings"].get(
        "model.conditioning.embedding", "mlp"
    )
    assert after["settings"]["model.sampling.eta"] == before["settings"].get("model.sampling.eta", 0)
    assert after["fingerprints"]["data"] == before["fingerprints"]["data"]


@RELEASES
def test_reading_writes_the_old_values_out_and_changes_no_file(release, enter):
    enter(release)
    files = {path: path.read_bytes() for path in RUN.rglob("*") if path.is_file()}
    folder = RunFolder(RUN)
    checkpoint = load_checkpoint(folder.checkpoint)
    embedding, tokenizer = {"v1": ("mlp", "FSQ"), "v2": ("linear", "Matte")}[release]
    for config in (folder.config(), checkpoint["config"]):
        assert config["model"]["init_args"]["conditioning"]["embedding"] == embedding
        assert config["tokenizer"]["stored"]["model.tokenizer.class_path"] == f"vislab.tokenizers.{tokenizer}"
        assert config["tokenizer"]["stored"]["model.cells"] == "all"
    assert checkpoint["settings"] == folder.identity()
    assert folder.identity()["tokenizer.trainer.strategy"] == "auto"
    assert files == {path: path.read_bytes() for path in files}


def test_every_setting_that_was_added_has_its_old_value():
    today = arguments()
    for line in (ROOT / "tests" / "stored" / "v2" / "arguments.txt").read_text().splitlines():
        owner, _, released = line.partition(":")
        added = set(today[owner]) - set(released.split())
        assert added <= set(OLD_VALUES.get(owner, ())), f"Add {added} of {owner} to OLD_VALUES."
        assert set(released.split()) <= set(today[owner]), f"Stored configs name settings that {owner} lost."


def test_a_line_in_the_table_reaches_the_config_the_settings_and_the_tokenizers_file(enter, monkeypatch):
    enter("v2")
    monkeypatch.setitem(
        OLD_VALUES,
        "vislab.tokenizers.Matte",
        OLD_VALUES["vislab.tokenizers.Matte"] | {"width": 1, "novel": 2},
    )
    monkeypatch.setitem(OLD_VALUES, "vislab.models.Categorical", {"novel": 3})
    monkeypatch.setitem(OLD_VALUES, "model.optimizer", {"novel": 4})
    monkeypatch.setitem(OLD_VALUES, "shapes2d", {"per_cell": 1, "novel": 5})
    folder = RunFolder(Path("study/runs/maskgit/seed0"))
    config = folder.config()
    for settings in (folder.identity(), read_description(Path("study"))["settings"]["maskgit"]):
        assert settings["tokenizer.model.tokenizer.width"] == 128
        assert settings["tokenizer.model.tokenizer.novel"] == 2
        assert settings["model.objective.head.novel"] == 3
        assert settings["model.optimizer.novel"] == settings["tokenizer.model.optimizer.novel"] == 4
    assert config["tokenizer"]["stored"]["model.tokenizer.novel"] == 2
    assert config["model"]["init_args"]["objective"]["init_args"]["head"]["init_args"]["novel"] == 3
    assert config["model"]["init_args"]["optimizer"]["novel"] == 4
    assert config["data"]["options"] == {"per_cell": 10, "image_size": 16, "novel": 5}
    with pytest.raises(VislabError, match="novel"):  # which Matte does not take
        load_tokenizer(folder / "tokenizer.pt", trust=False)


@RELEASES
def test_a_study_is_lengthened_and_takes_a_new_seed_like_its_others(release, enter, monkeypatch):
    enter(release)
    monkeypatch.setattr("vislab.studies.generator_work.cached_judges", None)
    monkeypatch.setattr("vislab.runs.starting.cached_judges", None)
    before, judges = provenance(RUN), (RUN / "judge.pt").read_bytes()
    run_study("study", seeds=[0, 1], settings={"trainer.max_steps": 3})
    assert_kept(before, RUN, "trainer.max_steps")
    seeds = ("seed_everything", "tokenizer.seed_everything")
    assert_kept(before, RUN.with_name("seed1"), "trainer.max_steps", *seeds)
    assert {path.read_bytes() for path in RUN.parent.glob("*/judge.pt")} == {judges}
    ends = pd.read_csv("study/results.csv").groupby(["arm", "seed"]).step.max()
    assert set(ends.drop("noise", errors="ignore")) == {3} and ends["dit"].index.tolist() == [0, 1]
    assert set(pd.read_csv("study/probes.csv").seed) == {0, 1}

    shutil.rmtree(RUN.with_name("seed1"))
    (RUN / "config.yaml").unlink()  # by now, study.json has the arm's config
    run_study("study", seeds=[1])
    assert_kept(before, RUN.with_name("seed1"), "trainer.max_steps", *seeds)


@RELEASES
def test_a_task_takes_a_new_seed(release, enter):
    enter(release)
    run_study("task", seeds=[1])
    assert set(pd.read_csv("task/results.csv").seed) == {0, 1}


def test_other_settings_are_refused_with_the_command_that_goes_on(enter, refused, vislab):
    enter("v2")
    Path("study.yaml").write_text(f"arms: {{dit: {{config: {RUN}/config.yaml, model.ema: 0.5}}}}")
    message = refused("study", "study.yaml", "--out", "study", "--dry-run")
    assert "model.ema: stored 0.99" in message and message.endswith("vislab study ./study\n")
    assert f"vislab fit --config {RUN / 'config.yaml'}" in refused(
        "fit", "--config", RUN / "config.yaml", "--model.ema=0.5"
    )
    shutil.rmtree(RUN.parent)
    assert "no run of dit" in refused("study", "./study", "--dry-run")
    assert vislab("study", "./study", "--dry-run", "--arms", "maskgit").startswith("done")


def test_a_packed_checkpoint_goes_on_with_its_tokenizer_and_its_pictures(enter):
    enter("v2")
    assert TrainGenerator.load_from_checkpoint("packed.ckpt").generator.conditioner.embedding == "mlp"
    call("fit", "--ckpt_path=packed.ckpt", "--trainer.max_steps=3", "--out=longer")
    before, after = load_run("packed.ckpt"), load_run("longer")
    assert after.step == 3 and RunFolder(Path("longer")).phases() == []
    assert after.jury.fingerprints == before.jury.fingerprints
    torch.testing.assert_close(after.tokenizer.state_dict(), before.tokenizer.state_dict(), rtol=0, atol=0)


def test_a_run_of_today_keeps_its_tokenizers_config_too(trained, tmp_path, monkeypatch, capsys, refused):
    monkeypatch.setattr(presets, "CONFIGS", tmp_path)
    config = ["--config", trained / "config.yaml"]
    call("fit", *config)
    assert "finished already" in capsys.readouterr().err
    assert "Unknown config name or file 'vq'" in refused("fit", *config, "--tokenizer.config=vq")


def test_columns_that_a_split_overruled_are_dropped(enter):
    enter("v2")
    file = Path("cropped/config.yaml")
    text = file.read_text().replace("split: null", "split: cropped/split.json")
    text = text.replace("hold_out: end=top,tint=green", "hold_out: null")
    file.write_text(text.replace("  options:\n", "  options:\n    factors: [tint]\n"))
    call("fit", "--ckpt_path=cropped/checkpoints/last.ckpt", "--trainer.max_steps=3")
    assert load_run("cropped").step == 3


def test_retrieval_had_no_projection(enter):
    enter("v1")
    folder, gallery = RunFolder(Path("clips")), load_run("clips").evaluator.gallery
    assert gallery.projection is None and gallery.encoder.pinned.endswith("+plain")
    assert folder.config()["model"]["init_args"]["evaluation"]["encoder"].endswith("+plain")
    described = f"revision {gallery.encoder.revision}{gallery.encoder.suffix} at 64 px"
    assert folder.provenance()["settings"]["model.evaluation.encoder"] == described


def test_a_folders_images_were_cropped_and_its_clips_were_not(enter):
    enter("v2")
    folder, file = RunFolder(Path("cropped")), Path("cropped/config.yaml")
    assert folder.config()["data"]["options"]["resize"] == "crop"
    file.write_text(file.read_text().replace("  options:\n", "  options:\n    frames: 2\n"))
    assert "resize" not in folder.config()["data"]["options"]


def test_the_first_releases_phases_come_from_its_kept_checkpoints(enter):
    enter("v1")
    folder, stored = RunFolder(RUN), provenance(RUN)
    shutil.copy(folder.checkpoint, folder.kept(2))
    for cooldown, phases in ((0.0, []), (1.0, [{"step": 2, "trainer.max_steps": 2}])):
        stored["settings"] |= {"trainer.max_steps": 4, "model.optimizer.cooldown": cooldown}
        (RUN / "provenance.json").write_text(json.dumps(stored))
        assert folder.phases() == phases


def test_a_later_identity_is_refused(enter):
    enter("v2")
    RunFolder(RUN).record(identity_version=9)
    with pytest.raises(VislabError, match=r"identity version 9.*Upgrade"):
        load_run(RUN)


def test_a_stored_run_keeps_the_factors_and_the_split_that_it_had(enter):
    enter("v2")
    folder, file = RunFolder(Path("cropped")), Path("cropped/config.yaml")
    options = folder.config()["data"]["options"]
    assert (options["factors"], options["part_column"]) == (["end", "tint"], "none")
    text = file.read_text().replace("hold_out: end=top,tint=green", "hold_out: null")
    file.write_text(text.replace("dataset: folder", "dataset: cmnist"))
    space = load_split("cmnist").space
    assert Split.explicit(space, folder.config()["data"]["hold_out"]) == Split.band(space, 2)
