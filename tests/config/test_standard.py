"""The standard recipe is the defaults. It learns, and the shipped claims compare like with like."""

import json
from functools import cache

import pytest
from conftest import ROOT, call

from vislab.config.merging import merge
from vislab.config.presets import shipped_names
from vislab.runs.store.identity import flatten, is_under
from vislab.studies.spec import read_study
from vislab.training.jobs import flag_for, parser, resolve

STUDIES = [name for name in shipped_names("study") if not read_study(name).task]
CONDITIONER = [f"model.conditioning.{key}" for key in ("class_path", "embedding", "entry", "hidden")]


@pytest.mark.slow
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
    assert {"tokenizer.config", "model.conditioning.entry"} <= set(flatten(resolve([dit])))
    assert resolve([standard, dit]) == resolve([dit]) == resolve([dit, standard])


@pytest.mark.parametrize("name", STUDIES)
def test_the_arms_of_a_shipped_claim_share_their_tokenizer_and_conditioner(name):
    """But for the part that the study is about."""
    study = read_study(name)
    exceptions = {"tokenizers": CONDITIONER, "conditioning": ["tokenizer"], "captions": ["tokenizer"]}
    shared = exceptions.get(name, ["tokenizer", *CONDITIONER])

    @cache
    def settings(arm, read):
        return {key: value for key, value in flatten(read(study.arms[arm])).items() if is_under(key, *shared)}

    def as_given(arguments):  # without the defaults, which take long to fill in
        return merge(arguments, parser().outermost)

    for first, _, second in study.compare:
        if settings(first, as_given) != settings(second, as_given):
            assert settings(first, resolve) == settings(second, resolve), f"{first} and {second}"
