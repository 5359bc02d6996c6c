from functools import partial

import pytest
import torch
from conftest import TINY_FLAGS, assert_same_training, call, checkpoint, fit, kill_once

from vislab.runs.store.folder import RunFolder
from vislab.runtime import send

ONE_BLOCK = ["--model.backbone.depth=1", "--model.conditioning.dropout=0.2"]
JEPA = [*ONE_BLOCK, "--model.objective.jepa.layers=[0]"]


@pytest.mark.parametrize(
    ("model", "flags", "parts"),
    [("maskgit-jepa", JEPA, ["conditioning", "backbone"]), ("dit", ONE_BLOCK, ["the whole loss"])],
)
def test_masks_and_hooks_cause_no_recompiling_and_the_step_stays_the_same(tmp_path, model, flags, parts):
    graphs = []

    def keep_graph(graph, inputs, options):
        graphs.append(graph)
        return graph

    plain = fit(tmp_path / "plain", *flags, model=model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "compile", partial(torch.compile, backend=keep_graph))
        compiled = fit(tmp_path / "compiled", *flags, "--model.compile=true", model=model)
    assert len(graphs) == len(parts)
    assert_same_training(plain, compiled)
    assert RunFolder(plain).identity()["model.compile"] is False
    assert RunFolder(compiled).identity()["model.compile"] is True


def test_masks_that_are_drawn_on_the_cpu_can_be_sent_to_cuda_in_compiled_code():
    """Tracing needs no GPU."""
    graphs = []

    def keep_graph(graph, inputs):
        graphs.append(graph.code)
        return lambda *_: (torch.ones(2),)

    torch.compile(lambda: send(torch.rand(2) > 0.5, torch.device("cuda:0")), backend=keep_graph)()
    assert len(graphs) == 1 and "cuda" in graphs[0]


def test_a_missing_compiler_is_named_before_anything_trains(tmp_path, monkeypatch, refused):
    monkeypatch.setenv("CXX", "no-such-compiler")
    message = refused("fit", "--config=dit", *TINY_FLAGS, "--model.compile=true", "--out", tmp_path / "run")
    assert "no-such-compiler was not found" in message
    assert not (tmp_path / "run").exists()


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("model", "flags", "output"),
    [
        ("maskgit-jepa", JEPA, "head.logits"),
        ("dit", ONE_BLOCK, "out"),
        ("dit", [*ONE_BLOCK, "--model.objective.prediction=velocity"], "out"),
    ],
)
def test_a_compiled_run_follows_the_plain_one_and_resumes_to_the_same_bits(tmp_path, model, flags, output):
    flags = [*flags, "--model.evaluation.every=20", "--trainer.max_steps=60", "--trainer.precision=32-true"]
    plain = fit(tmp_path / "plain", *flags, model=model)
    args = ["fit", f"--config={model}", *TINY_FLAGS, *flags, "--model.compile=true", "--out"]
    call(*args, tmp_path / "whole")
    kill_once(tmp_path / "killed" / "checkpoints" / "last.ckpt", *args, tmp_path / "killed")
    assert checkpoint(tmp_path / "killed")["global_step"] < 60
    call(*args, tmp_path / "killed")
    assert_same_training(tmp_path / "whole", tmp_path / "killed")
    plain_weights, compiled_weights = (
        checkpoint(run)["state_dict"][f"ema.objective.{output}.weight"] for run in (plain, tmp_path / "whole")
    )
    assert not torch.equal(plain_weights, compiled_weights)
    torch.testing.assert_close(plain_weights, compiled_weights, rtol=0, atol=1e-3)
