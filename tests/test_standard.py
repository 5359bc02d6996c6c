"""The standard recipe learns, and its search can be repeated."""

import json

import pytest
from conftest import ROOT, call

from vislab.studies.spec import read_study
from vislab.training.jobs import resolve

STARTS = set((ROOT / "configs" / "search").glob("start*"))


def test_it_still_learns_the_seen_cells_and_composes(tmp_path):
    """As shipped, but for the size of its evaluation. The mirrored corner is the one for tuning."""
    configs = ["--config=standard", "--config=dit", "--config=shapes2d-mirror", "--data.options.per_cell=500"]
    evaluation = '--model.evaluation={"every": 1000, "samples": 2, "final_samples": 32, "judge_steps": 1}'
    call("fit", *configs, evaluation, "--trainer.accelerator=cpu", "--out", tmp_path)
    seen, near, _ = json.loads((tmp_path / "result.json").read_text())["levels"].values()
    assert seen["well_formed_accuracy"] > 0.85 > 0.1 > seen["untrained_well_formed_accuracy"]
    assert near["accuracy"] > 0.7  # MaskGIT stays below 0.4


@pytest.mark.parametrize("names", [("standard", "dit"), ("dit", "configs/standard.yaml")])
def test_its_settings_for_one_model_apply_in_either_order_and_give_way_to_flags(names, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    with pytest.raises(SystemExit):
        call("fit", *(f"--config={name}" for name in names), "--model.sampling.eta=0.5", "--print_config")
    printed = capsys.readouterr().out
    assert "prediction: data" in printed and "eta: 0.5" in printed


@pytest.mark.parametrize(
    "file", sorted(set((ROOT / "configs" / "search").glob("*.yaml")) - STARTS), ids=lambda file: file.stem
)
def test_the_search_can_be_repeated(file):
    arms = read_study(f"search/{file.stem}").arms
    backbone = resolve(next(iter(arms.values())))["model"]["init_args"]["backbone"]
    assert backbone.get("init_args", backbone)["width"] == (96 if file.stem == "free-steps" else 64)
