"""Bands, weights, examples, whole values, and a split for each seed."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import TINY, fit
from hypothesis import given
from hypothesis import strategies as st

from vislab import load_run
from vislab.datasets import load_dataset
from vislab.datasets.registry import open_data
from vislab.errors import VislabError
from vislab.metrics.requests import fitted_value_bank
from vislab.splits import FactorSpace, Split, load_split
from vislab.studies import run_study

SHAPES = load_split("shapes2d")
BASE = "shape=circle,color=red,size=large"
SQUARE = FactorSpace({"a": range(3), "b": ["x", "y", "z"]})


def cell_counts(split, **selection):
    items = load_dataset("shapes2d", split=split, per_cell=50, **selection)
    return np.bincount(items.source.table.cells[items.rows], minlength=8).tolist()


def test_a_band_follows_the_diagonal():
    assert Split.band(SQUARE, 2).levels.tolist() == [[0, 0, 1], [1, 0, 0], [1, 1, 0]]
    assert Split.band(SQUARE, 2, wrap=True).levels.tolist() == [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
    deeper = Split.band(FactorSpace(SQUARE.factors | {"c": [0, 1]}), 1)
    assert (deeper.levels == 1 - np.eye(3)[..., None]).all()


def test_weights_thin_each_part_of_a_cell_and_nothing_else():
    split = SHAPES.with_weights({"color=red": 0.5, BASE: 0.1})
    assert cell_counts(SHAPES, levels=[0], part="train") == [40, 40, 40, 0, 40, 0, 0, 0]
    assert cell_counts(split, levels=[0], part="train") == [4, 20, 40, 0, 20, 0, 0, 0]
    assert cell_counts(split, levels=[0]) == [5, 25, 50, 0, 25, 0, 0, 0]
    assert cell_counts(split, levels=[1, 2]) == cell_counts(SHAPES, levels=[1, 2])
    assert cell_counts(SHAPES.with_weights({BASE: 1e-6}), levels=[0], part="train")[0] == 1
    assert SHAPES.weights is None and SHAPES.with_weights({BASE: 1}) == SHAPES


def test_examples_join_the_training_images_and_leave_their_own_level():
    split = SHAPES.with_examples(3)
    assert cell_counts(split, levels=[0], part="train") == [40, 40, 40, 3, 40, 3, 3, 3]
    assert cell_counts(split, levels=[0], part="test") == [10, 10, 10, 0, 10, 0, 0, 0]
    assert cell_counts(split, levels=[2])[7] == 47
    assert "3 images of each held-out cell" in open_data("shapes2d", split=split).warnings()[0]


@given(st.integers(0, 99), st.floats(0.001, 1), st.integers(0, 3), st.booleans())
def test_every_kind_survives_its_manifest_and_has_its_own_fingerprint(
    tmp_path_factory, seed, weight, examples, whole
):
    plain = Split.whole_values(SQUARE, {"b": ["y"]}) if whole else Split.random(SQUARE, 0.4, seed)
    split = plain.with_weights([(plain.cells(0)[seed % 4], weight)]).with_examples(examples)
    path = tmp_path_factory.getbasetemp() / "kinds.json"
    split.save(path)
    loaded = load_split(path)
    assert loaded == split and (loaded.examples, loaded.unseen_values) == (examples, plain.unseen_values)
    assert (split == plain) == (weight == 1 and not examples)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"weights": {"a=0": 0.5}}, "weights must be a list"),
        ({"weights": [{"cell": "a=0", "weight": 2}]}, "at most 1"),
        ({"weights": [{"cell": "a=0", "weight": "0.5"}]}, "at most 1"),
        ({"weights": [{"cell": "a=0,b=x", "weight": 0.5}]}, "is held out"),
        ({"examples": 1.5}, "whole number"),
        ({"examples": True}, "whole number"),
        ({"examples": 1, "held_out": []}, "No cell is held out"),
        ({"held_out": ["b=x"]}, "No seen cell has b=x"),
        ({"held_out": ["b=x", "b=y", "b=z"], "whole_values": True}, "No seen cell"),
        ({"whole_values": "yes"}, "true or false"),
    ],
)
def test_a_manifest_with_a_mistake_is_refused(tmp_path, change, cause):
    factors = [{"name": name, "values": values} for name, values in SQUARE.factors.items()]
    (tmp_path / "split.json").write_text(json.dumps({"factors": factors, "held_out": ["a=0,b=x"]} | change))
    with pytest.raises(VislabError, match=cause):
        load_split(tmp_path / "split.json")


def test_a_whole_value_may_be_one_number_and_not_nothing():
    assert Split.whole_values(SQUARE, {"a": 1}).unseen_values == {"a": ["1"]}
    with pytest.raises(VislabError, match="No value of a is listed"):
        Split.whole_values(SQUARE, {"a": []})


def test_a_whole_value_is_asked_for_by_its_own_exact_values():
    data = open_data("shapes2d", hold_out=["size=small"], options={"per_cell": 20})
    table = data.source.table
    radius, small = table.exact["size"]["radius"], table.labels[:, 2] == 1
    assert not small[data.rows("train", [0])].any()
    _, color, size = fitted_value_bank(data).factors
    assert set(size.bank[1].flatten().tolist()) <= set(radius[small].tolist())
    assert set(size.bank[0].flatten().tolist()) <= set(radius[~small].tolist())
    assert set(color.bank[..., 0].flatten().tolist()) <= set(table.exact["color"]["r"][~small].tolist())


def test_a_whole_value_needs_exact_conditioning(tmp_path, capsys):
    with pytest.raises(VislabError, match="shape has no exact values"):
        open_data("shapes2d", hold_out=["shape=triangle"])
    with pytest.raises(SystemExit):
        fit(tmp_path / "a", "--data.hold_out=size=small", "--model.conditioning.quantised=true")
    assert "only exact values can ask for" in capsys.readouterr().err
    brief = ["--trainer.max_steps=1", "--tokenizer.trainer.max_steps=1"]
    run = load_run(fit(tmp_path / "b", "--data.hold_out=size=small", *brief))
    assert run.split.unseen_values == {"size": ["small"]}
    large, small = run.generator.conditioner.factors[2].bank
    assert torch.all(small.max() < large.min())


@pytest.mark.usefixtures("drawn_marks")
def test_each_seed_of_a_study_draws_its_own_split(tmp_path):
    base = TINY | {"trainer.max_steps": 1, "model.sampling.steps": 1, "tokenizer.trainer.max_steps": 1}
    study = {"base": base, "arms": ["dit"], "grid": {"data.coverage": [0.5, 0.75]}, "seeds": [0, 1]}
    summary = run_study(study, tmp_path)
    splits = {
        (coverage, seed): load_split(tmp_path / f"runs/dit+coverage-{coverage}/seed{seed}/split.json")
        for coverage in (0.5, 0.75)
        for seed in (0, 1)
    }
    assert splits == {key: Split.random(SHAPES.space, 1 - key[0], key[1]) for key in splits}
    assert len({split.fingerprint for split in splits.values()}) == 4
    assert set(summary["data.coverage"]) == {0.5, 0.75}
    results = pd.read_csv(tmp_path / "results.csv").query("arm == 'dit+coverage-0.5' and seed == 1")
    assert results.cell.map(splits[0.5, 1].level).tolist() == results.level.tolist()
    assert "drawn for each seed" in (tmp_path / "report.html").read_text(encoding="utf-8")

    unlike = study | {"compare": ["dit+coverage-0.5 > dit+coverage-0.75"]}
    with pytest.raises(VislabError, match="different splits"):
        run_study(unlike, tmp_path)
    with pytest.raises(VislabError, match="give no split"):
        run_study(study, tmp_path / "both", settings={"data.split": "shapes2d-dev"})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda space: Split.whole_values(space, ["a=1"]), "by factor"),
        (lambda space: Split.whole_values(space, {"a": ["1", "2"]}), "every cell"),
        (lambda space: Split.explicit(space, []).with_weights("a=1"), "by cell"),
        (lambda space: Split.explicit(space, []).with_weights([0.1, 0.2]), "by cell"),
        (lambda space: Split.random(space, 0.25, seed=-1), "the seed"),
    ],
)
def test_an_argument_of_the_wrong_form_is_told_the_right_one(build, message):
    with pytest.raises(VislabError, match=message):
        build(FactorSpace({"a": ["1", "2"], "b": ["x", "y"]}))
