"""The standard recipe is the defaults. It learns, and the shipped claims compare like with like."""

import json

import pytest
from conftest import ROOT, call

from vislab.config.presets import shipped_names
from vislab.runs.store.identity import flatten, is_under
from vislab.studies.spec import read_study
from vislab.training.jobs import flag_for, resolve

STUDIES = [name for name in shipped_names("study") if not read_study(name).task]
CONDITIONER = [f"model.conditioning.{key}" for key in ("class_path", "embedding", "entry", "hidden")]


def test_it_still_learns_the_seen_cells_and_composes(tmp_path):
    """As shipped, but for the size of its evaluation. The mirrored corner is the one for tuning."""
    evaluation = '--model.evaluation={"every": 100000, "samples": 2, "final_samples": 32}'
    flags = ["--config=dit", "--config=shapes2d-mirror", evaluation, "--trainer.accelerator=cpu"]
    call("fit", *flags, "--out", tmp_path)
    seen, near, _ = json.loads((tmp_path / "result.json").read_text())["levels"].values()
    assert seen["accuracy"] > 0.95
    assert seen["well_formed_accuracy"] > 0.7 > 0.1 > seen["untrained_accuracy"]
    assert near["accuracy"] > 0.7  # MaskGIT stays below 0.4


def test_naming_it_changes_nothing():
    standard, dit = flag_for(ROOT / "configs/standard.yaml"), flag_for(ROOT / "configs/model/dit.yaml")
    assert resolve([standard, dit]) == resolve([dit]) == resolve([dit, standard])


@pytest.mark.parametrize("name", STUDIES)
def test_the_arms_of_a_shipped_claim_share_their_tokenizer_and_conditioner(name):
    """But for the part that the study is about."""
    study = read_study(name)
    shared = {"tokenizers": CONDITIONER, "conditioning": ["tokenizer"]}.get(name, ["tokenizer", *CONDITIONER])
    settings = {}
    for arm in {arm for first, _, second in study.compare for arm in (first, second)}:
        config = flatten(resolve(study.arms[arm]))
        settings[arm] = {key: value for key, value in config.items() if is_under(key, *shared)}
        assert "tokenizer.config" in config and "model.conditioning.entry" in config
    for first, _, second in study.compare:
        assert settings[first] == settings[second], f"{first} and {second}"
