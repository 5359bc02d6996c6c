"""What users do with a finished run."""

import json
import shutil

import numpy as np
import pytest
import torch

from vislab import load_run
from vislab.datasets.labelled.folder import Folder
from vislab.errors import VislabError
from vislab.runs.run import Run

CELL = "shape=triangle,color=blue,size=small"


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "mövéd run")


def test_a_moved_run_loads_alone_and_repeats_its_evaluation(copy, tmp_path, monkeypatch):
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "empty"))
    assert load_run(copy, device="cpu").evaluate() == json.loads((copy / "result.json").read_text())
    assert not (tmp_path / "empty").exists()


def test_evaluate_shows_both_ceilings_at_each_level(trained, vislab):
    levels = json.loads(vislab("evaluate", trained, "--json"))["levels"]
    assert list(levels) == ["0", "1", "2"]
    for scores in levels.values():
        assert (scores["real_accuracy"], scores["real_well_formed_accuracy"]) == (1, 1)
        assert scores["reconstruction_well_formed_accuracy"] < 0.5  # the tokenizer has hardly trained
        assert scores["well_formed_accuracy"] <= scores["accuracy"]
    assert vislab("evaluate", trained).count("reconstructions") == 3


def test_sample_writes_what_the_api_draws(trained, tmp_path, vislab):
    vislab("sample", trained, "--factors", CELL, "-n", 3, "--seed", 5, "--set", "steps=2", "--out", tmp_path)
    run, written = load_run(trained), Folder(tmp_path)
    assert written.table.space.factors == {"shape": ["triangle"], "color": ["blue"], "size": ["small"]}
    drawn = run.sample(CELL, n=3, seed=5, steps=2)
    torch.testing.assert_close(written.images(np.arange(3)), drawn, atol=1 / 255, rtol=0)
    torch.testing.assert_close(run.sample(CELL, n=200, seed=5, steps=2)[:3], drawn, atol=0.05, rtol=0)
    assert not torch.equal(run.sample(CELL, n=3, seed=6, steps=2), drawn)


def test_sample_writes_each_batch_before_it_draws_the_next(trained, tmp_path, vislab, monkeypatch):
    draw, written = Run.draw, []

    def watched(*args):
        for batch in draw(*args):
            written.append(len(list(tmp_path.glob("*.png"))))
            yield batch

    monkeypatch.setattr(Run, "draw", watched)
    monkeypatch.setattr(Run, "batch_size", 2)
    vislab("sample", trained, "--factors", CELL, "-n", 5, "--set", "steps=1", "--out", tmp_path)
    assert written == [0, 2, 4]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--factors", "shape=triangle"], "gives no color"),
        (["--factors", CELL.replace("blue", "bleu")], "Did you mean 'blue'"),
        (["--factors", CELL, "--set", "step=3"], "Did you mean 'steps'"),
        (["--factors", CELL, "--set", "steps=many"], "steps must be"),
        (["--factors", CELL, "-n", "0"], "whole number"),
    ],
)
def test_mistakes_in_sampling_are_named(trained, tmp_path, refused, args, message):
    assert message in refused("sample", trained, *args, "--out", tmp_path / "samples")
    assert not (tmp_path / "samples").exists()


@pytest.mark.parametrize(
    "name", ["checkpoints/last.ckpt", "tokenizer.pt", "judge.pt", "split.json", "provenance.json"]
)
def test_a_truncated_file_is_named(copy, refused, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:200])
    assert name in refused("evaluate", copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(format_version=2), "Upgrade vislab"),
        (
            lambda stored: stored["config"]["model"]["init_args"]["objective"].update(class_path="this.s"),
            "trust=True",
        ),
    ],
)
def test_newer_formats_and_foreign_code_are_refused(copy, change, message):
    path = copy / "checkpoints" / "last.ckpt"
    stored = torch.load(path, weights_only=True)
    change(stored)
    torch.save(stored, path)
    with pytest.raises(VislabError, match=message):
        load_run(copy)
