"""Each part can come from a user's file: the examples in `fit`, a study, its report and `load_run`."""

import ast
import json
import shutil

import pandas as pd
import pytest
import torch
from conftest import ROOT, TINY, TINY_FLAGS, call, fit, randomise

from vislab import load_run
from vislab.datasets import load_dataset
from vislab.errors import VislabError
from vislab.studies import run_study

EXAMPLES = ROOT / "examples"
CELL = "shape=triangle,color=blue,size=small"


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("own_*.py")), ids=lambda file: file.name)
def test_an_example_imports_public_names_only(file):
    promised = (ROOT / "tests" / "end_to_end" / "surface.txt").read_text()
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("vislab"):
            assert all(f"\n{node.module}.{alias.name} =" in promised for alias in node.names)


def test_an_objective_has_sampling_settings_of_its_own(tmp_path, vislab, refused):
    own = ["--model.objective=own_objective.ShiftedFlow", "--model.sampling.options.shift=3"]
    run = load_run(fit(tmp_path / "run", *own), trust=True)
    randomise(run.generator, 0.5)
    assert torch.equal(run.sample(CELL, 32), run.sample(CELL, 32, shift=3.0))
    assert not torch.equal(run.sample(CELL, 32), run.sample(CELL, 32, shift=1.0))
    vislab("evaluate", tmp_path / "run", "--trust", "--set", "shift=2")
    assert "Did you mean 'shift'" in refused("evaluate", tmp_path / "run", "--trust", "--set", "shfit=2")
    assert "of type float" in refused("evaluate", tmp_path / "run", "--trust", "--set", "shift=high")
    assert "no sampling.eta" in refused("evaluate", tmp_path / "run", "--trust", "--set", "eta=1")
    assert "no option 'shift'" in refused("fit", "--config=dit", *TINY_FLAGS, own[1])


def test_a_dataset_may_bring_its_judge(tmp_path, monkeypatch, vislab):
    from own_dataset import Stripes
    from own_judge import NearestNeighbour

    monkeypatch.setattr(Stripes, "judge", NearestNeighbour(50))
    run = fit(
        tmp_path / "run",
        "--data.dataset=own_dataset.Stripes",
        "--data.hold_out=direction=vertical,color=green",
    )
    result = json.loads((run / "result.json").read_text())
    assert list(result["judges"]) == ["own", "learned"]
    assert result["levels"]["1"]["real_accuracy"] == 1
    assert load_run(run, trust=True).jury.fingerprints == result["judges"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    out = tmp_path_factory.mktemp("own") / "study"
    tiny = {key: value for key, value in TINY.items() if key != "model.backbone"}
    tiny |= {"model.backbone.width": 16, "tokenizer.trainer.max_steps": 20}
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return out, run_study(EXAMPLES / "own_parts.yaml", out, seeds=[0], settings=tiny)


def test_a_study_from_python_reports_the_users_judge_metric_and_probe(study):
    out, summary = study
    assert set(summary.arm) == {"dit", "backbone", "conditioner", "cross-attention"}
    assert summary[["geometric_accuracy", "untrained_metric.pixel_std"]].notna().all(axis=None)
    provenance = json.loads((out / "runs" / "dit" / "seed0" / "provenance.json").read_text())
    assert list(provenance["fingerprints"]["judges"])[:2] == ["own", "geometric"]  # the first one leads

    real = load_dataset("shapes2d", split="shapes2d-small-red-triangle", levels=[2], part="test", per_cell=20)
    expected = torch.stack([image for image, _ in real]).std(0, correction=0).mean().item()
    assert summary[summary.level == 2]["real_metric.pixel_std"].tolist() == pytest.approx(
        [expected] * 4, abs=1e-4
    )
    assert pd.read_csv(out / "probes.csv").value.between(1, 16).all()
    page = (out / "report.html").read_text()
    assert all(text in page for text in ("pixel_std", "rank: last_layer", "The figure of the probe-rank"))


@pytest.mark.parametrize(
    ("arm", "layer"),
    [
        ("backbone", "backbone.blocks.0.mix"),
        ("conditioner", "conditioner.factors.0.mlp.2"),
        ("cross-attention", "backbone.cross.0"),
    ],
)
def test_its_runs_open_with_trust_and_repeat_their_evaluation(study, arm, layer):
    folder = study[0] / "runs" / arm / "seed0"
    with pytest.raises(VislabError, match="trust=True"):
        load_run(folder)
    run = load_run(folder, trust=True)
    assert run.generator.get_submodule(layer)
    assert run.evaluate() == json.loads((folder / "result.json").read_text())


def test_a_report_runs_a_probes_code_only_with_trust(study, tmp_path, capsys):
    out = shutil.copytree(study[0], tmp_path / "study")
    for flags in ([], ["--trust"]):
        call("report", out, *flags)
        assert ("The figure of the probe-rank" in (out / "report.html").read_text()) == bool(flags)
        assert ("--trust" in capsys.readouterr().err) != bool(flags)
