"""The stored runs of a release, and its models and tokenizers, compute what they computed in it."""

import json

import pytest
from conftest import ROOT
from pinned import cases

PINNED = [
    pytest.param(path.parent, case, outputs, id=f"{path.parent.name}-{case}")
    for path in sorted((ROOT / "tests" / "stored").glob("*/outputs.json"))
    for case, outputs in json.loads(path.read_text()).items()
]


@pytest.mark.parametrize(("stored", "case", "outputs"), PINNED)
def test_outputs_are_those_of_the_release(stored, case, outputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    computed = cases(stored)[case]()
    assert computed == {name: pytest.approx(values, rel=1e-3, abs=2e-4) for name, values in outputs.items()}
