import json
import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from conftest import ROOT, TINY, TINY_FLAGS, assert_same_training, call, kill_once
from transformers import LlamaConfig

from vislab import load_run
from vislab.errors import VislabError
from vislab.studies.run import plan_study
from vislab.studies.spec import read_study
from vislab.studies.workers.pool import run_local
from vislab.studies.workers.stages import Stage

SET_TINY = ["--set", *(flag.removeprefix("--") for flag in TINY_FLAGS), "tokenizer.trainer.max_steps=1"]
ARMS = {
    "dit": None,
    "maskgit": None,
    "confident": {"config": "maskgit", "model.sampling.order": "confidence"},
}

NEED_DATA = {
    "folder",
    "captions",  # T5, from the hub
    *("dsprites", "mpi3d", "cars3d", "cmnist", "coverage", "coind"),
    *(name + size for name in ("shapes3d", "celeba", "kubric", "covla") for size in ("", "-gpu")),
}
QUICKLY_CHECKED = {"demo", "smoke", "letters", "steering", "points24"}
SHIPPED = [
    pytest.param(name, marks=[] if name in QUICKLY_CHECKED else pytest.mark.slow)
    for name in sorted({path.stem for path in (ROOT / "configs" / "study").glob("*.yaml")} - NEED_DATA)
]


def write_study(folder, **content):
    folder.mkdir(exist_ok=True)
    (folder / "mine.yaml").write_text(yaml.safe_dump({"base": TINY, **content}, sort_keys=False))
    return folder / "mine.yaml"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    file = write_study(folder, description="<b>&", arms=ARMS, seeds=[0, 1], compare=["dit > maskgit"])
    call("study", file, "--out", folder / "out")
    return file, folder / "out"


def test_results_have_every_cell_and_both_ceilings(study):
    results = pd.read_csv(study[1] / "results.csv")
    assert list(results.columns) == ["arm", "seed", "step", "cell", "level", "metric", "value", "n"]
    assert results.equals(results.sort_values(["arm", "seed", "step", "cell", "metric"]))
    assert results.value.between(0, 1).all()
    top = results[(results.cell == "shape=triangle,color=blue,size=small") & (results.arm == "dit")]
    assert set(top.level) == {2}
    assert top[top.metric == "accuracy"][["seed", "step", "n"]].to_numpy().tolist() == [
        [0, 3, 2],
        [0, 6, 3],
        [1, 3, 2],
        [1, 6, 3],
    ]
    assert {"well_formed_accuracy", "learned_accuracy", "real_accuracy", "reconstruction_accuracy"} < set(
        top.metric
    )


def test_the_report_is_self_contained_and_can_be_redrawn(study, tmp_path, vislab, drawn_marks):
    page = (study[1] / "report.html").read_text()
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert (page.count('<tr class="held-out">'), page.count('alt="Samples of')) == (3 * 4, 3 * 8)
    assert "&lt;b&gt;&amp;" in page
    assert {"accuracy.pdf", "samples.png", "claims.tex"} <= {
        path.name for path in (study[1] / "figures").iterdir()
    }
    moved = shutil.copytree(study[1], tmp_path / "moved", ignore=shutil.ignore_patterns("report.html"))
    vislab("report", moved)
    assert (moved / "report.html").read_text() == page
    assert {"accuracy", "samples"} <= set(drawn_marks)
    shutil.rmtree(moved / "runs")
    assert "maskgit" in vislab("report", moved)


def test_runs_share_what_they_can(study, tmp_path):
    stages = {stage.key: stage for stage in plan_study(read_study(str(study[0])), tmp_path, []).stages()}
    needs = {stage.name: [stages[need.key].name for need in stage.needs] for stage in stages.values()}
    assert len(stages) == 6 + 2 + 2 + 1
    assert needs["maskgit/seed1"] == ["tokenizer of dit/seed1", "judge"]
    assert [earlier.name for earlier in stages["maskgit/seed1"].after] == ["inputs of dit/seed1"]
    assert needs["confident/seed1"] == ["maskgit/seed1"]
    trained, resampled = (study[1] / "runs" / arm / "seed1" for arm in ("maskgit", "confident"))
    assert_same_training(trained, resampled)
    assert set(pd.read_csv(resampled / "metrics.csv").step) == {6}
    assert load_run(resampled).sampling.order == "confidence"


def test_an_interrupted_study_runs_only_what_is_missing(study, tmp_path, drawn_marks):
    file, whole = study
    out = shutil.copytree(whole, tmp_path / "out", ignore=shutil.ignore_patterns("results.csv"))
    shutil.rmtree(out / "runs" / "confident" / "seed1")
    (out / "runs" / "dit" / "seed1" / "result.json").unlink()
    finished = {path: path.stat().st_mtime_ns for path in out.glob("runs/*/*/result.json")}
    call("study", file, "--out", out)
    assert (out / "results.csv").read_text() == (whole / "results.csv").read_text()
    assert len(finished) == 4
    assert finished == {path: path.stat().st_mtime_ns for path in finished}


@pytest.mark.slow
def test_a_killed_study_ends_with_the_same_results(study, tmp_path, drawn_marks):
    file, whole = study
    out, empty_cache = tmp_path / "out", os.environ | {"VISLAB_CACHE": str(tmp_path / "cache")}
    started = out / "runs" / "dit" / "seed1" / "provenance.json"  # with one worker, after all of seed 0
    kill_once(started, "study", file, "--out", out, "--workers", 1, env=empty_cache)
    assert not (out / "results.csv").exists()
    finished = {path: path.stat().st_mtime_ns for path in out.glob("runs/*/*/result.json")}
    call("study", file, "--out", out)
    assert (out / "results.csv").read_text() == (whole / "results.csv").read_text()
    assert finished
    assert finished == {path: path.stat().st_mtime_ns for path in finished}


def test_another_config_is_refused_even_on_a_new_seed(study, refused):
    error = refused("study", study[0], "--out", study[1], "--seeds", 7, "--set", "model.ema=0.5")
    assert "model.ema: stored 0.99, requested 0.5" in error


def test_the_results_of_removed_runs_are_guarded(study, tmp_path, refused):
    out = shutil.copytree(study[1], tmp_path / "out", ignore=shutil.ignore_patterns("runs"))
    error = refused("study", study[0], "--out", out, "--seeds", 7, "--set", "model.ema=0.5")
    assert "model.ema: stored 0.99, requested 0.5" in error
    (out / "results.csv").write_text("".join((out / "results.csv").read_text().splitlines(True)[:-1]))
    assert "lacks some rows of maskgit/seed1" in refused("report", out)


def test_a_truncated_table_is_mended_and_a_lost_sample_left_out(study, tmp_path, vislab, drawn_marks):
    out = shutil.copytree(study[1], tmp_path / "out")
    (out / "results.csv").write_text("".join((out / "results.csv").read_text().splitlines(True)[:300]))
    (out / "runs" / "dit" / "seed0" / "samples" / "000003.png").unlink()
    vislab("study", study[0], "--out", out)
    assert (out / "results.csv").read_text() == (study[1] / "results.csv").read_text()
    assert "<h3>dit, seed 1" in (out / "report.html").read_text()


def test_one_failed_run_does_not_stop_the_others(tmp_path, capsys, drawn_marks):
    file = write_study(tmp_path, arms={"wild": {"config": "dit", "model.optimizer.lr": 1e30}, "dit": None})
    with pytest.raises(SystemExit, match="2"):
        call("study", file, "--out", tmp_path / "out", "--workers", 1)
    assert "wild/seed0: FAILED. The loss is not finite" in capsys.readouterr().err
    assert set(pd.read_csv(tmp_path / "out" / "results.csv").arm) == {"dit"}


def test_nor_does_a_worker_that_dies():
    dying = Stage("dying", os.abort)
    assert run_local([dying, Stage("after", int, [dying]), Stage("apart", int)], 1, 1) == ["dying", "after"]


def test_a_dry_run_lists_the_grid_and_writes_nothing(tmp_path, vislab):
    file = write_study(tmp_path, arms=["dit"], grid={"model.optimizer.lr": [0.1, 0.2]})
    text = vislab("study", file, "--dry-run", "--seeds", "3-4", "--out", tmp_path / "out")
    assert text.count("to run") == 4
    assert text.endswith("dit+lr-0.2, against dit+lr-0.1:\n  model.optimizer.lr: 0.1 -> 0.2\n")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_studies_are_valid(name, tmp_path, vislab, monkeypatch):
    for module in ("composition.letters", "steering.study", "reasoning.study"):
        monkeypatch.setattr(f"vislab.text.{module}.revision", str)  # which would ask the hub
    monkeypatch.setattr(
        "vislab.text.steering.study.configuration", lambda _: LlamaConfig(num_hidden_layers=32)
    )
    assert "to run" in vislab("study", name, "--dry-run", "--seeds", 0, "--out", tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arms: [dit]\nseed: [1]", "Did you mean 'seeds'"),
        ("arms: [dit, maskgti]", "Did you mean 'maskgit'"),
        ("arms: {../x: {config: dit}}", "names a folder"),
        ("arms: {a: {config: dit}, a: {config: mar}}", "duplicate key 'a'"),
        ("arms: {a: {config: dit, model.backbone.widht: 8}}", "widht"),
        ("arms: [dit]\ncompare: [dit > mar]", "Unknown arm"),
        ("arms: [dit]\nseeds: [one]", "whole numbers"),
        ("arms: {a: {config: dit, data.split: shapes2d-dev}, dit: }\ncompare: [a > dit]", "different splits"),
        ("arms: [dit", "line 1"),
        ("- dit", "key: value"),
    ],
)
def test_mistakes_in_a_study_are_named(tmp_path, refused, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    assert message in refused("study", tmp_path / "mine.yaml", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_users_folder_runs_from_flags_alone(tmp_path, vislab, refused, drawn_marks):
    images = tmp_path / "my images"
    vislab("data", "export", "shapes2d", "--per-cell", 5, "--out", images)
    table = pd.read_csv(images / "metadata.csv")[["file_name", "shape", "color"]]
    table.assign(color=table.color.map({"red": "<i>", "blue": "$a,b_"})).to_csv(
        images / "metadata.csv", sep=";"
    )
    small = [word for word in SET_TINY if "per_cell" not in word]
    assert "No cell is held out" in refused("study", "folder", "--root", images, "--out", tmp_path / "out")
    data = ["--root", images, "--hold-out", "shape=circle,color=<i>"]
    vislab("study", "folder", *data, "--arms", "dit", "--seeds", 0, "--out", tmp_path / "out", *small)
    results = pd.read_csv(tmp_path / "out" / "results.csv")
    assert set(results[results.level == 1].cell) == {"shape=circle,color=<i>"}
    assert "<i>" not in (tmp_path / "out" / "report.html").read_text()
    provenance = json.loads((tmp_path / "out" / "runs" / "dit" / "seed0" / "provenance.json").read_text())
    assert provenance["conditioning"] == "quantised"


def test_the_example_adds_a_head_from_a_users_file(tmp_path, monkeypatch, vislab, drawn_marks):
    monkeypatch.chdir(ROOT / "examples")
    assert len(Path("laplace_head.py").read_text().splitlines()) < 40
    vislab("study", "laplace.yaml", "--seeds", 0, "--out", tmp_path, *SET_TINY)
    assert "laplace $>$ givt" in (tmp_path / "figures" / "claims.tex").read_text()
    with pytest.raises(VislabError, match="trust=True"):
        load_run(tmp_path / "runs" / "laplace" / "seed0")
    assert (
        type(load_run(tmp_path / "runs" / "laplace" / "seed0", trust=True).generator.objective.head).__name__
        == "Laplace"
    )


def test_results_outlive_their_run_folders(study, tmp_path, drawn_marks):
    out = shutil.copytree(study[1], tmp_path / "out")
    shutil.rmtree(out / "runs" / "maskgit")
    call("study", study[0], "--out", out, "--arms", "dit")
    assert (out / "results.csv").read_text() == (study[1] / "results.csv").read_text()
