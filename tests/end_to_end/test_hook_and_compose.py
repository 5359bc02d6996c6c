"""The notebook on hooks and composition, and the helper that runs it."""

import nbformat
import pytest
import torch
from conftest import ROOT, TINY
from notebooks import execute


def test_the_notebook_trains_a_run_hooks_it_and_composes():
    # After only six steps, the prediction is so near 0 that all samples decode alike.
    settings = TINY | {"trainer.max_steps": 40, "model.optimizer.lr": 0.02, "model.evaluation.every": 40}
    settings["tokenizer.trainer.max_steps"] = 30
    found = execute(ROOT / "examples" / "hook_and_compose.ipynb", SETTINGS=settings, N=2)
    _, plain, *patched = found["patched"].values()
    assert len(patched) == 2 and not any(torch.equal(images, plain) for images in patched)
    assert all(change > 0 for by_site in found["changes"].values() for change in by_site.values())
    assert found["composed"]["All three terms"].shape == (2, 3, 32, 32)


def test_the_helper_sets_parameters_and_lets_no_mistake_pass(tmp_path):
    first = nbformat.v4.new_code_cell("N = 1", metadata={"tags": ["parameters"]})
    second = nbformat.v4.new_code_cell("share = 1 / N")
    path = tmp_path / "small.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[first, second]), path)
    assert execute(path, N=4)["share"] == 0.25
    with pytest.raises(ZeroDivisionError):
        execute(path, N=0)
    with pytest.raises(AssertionError, match="no parameter"):
        execute(path, M=4)
    second.execution_count = 1
    nbformat.write(nbformat.v4.new_notebook(cells=[first, second]), path)
    with pytest.raises(AssertionError, match="Clear the outputs"):
        execute(path)
