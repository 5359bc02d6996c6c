import pytest
import torch
from conftest import TINY_FLAGS, assert_same_training, call, checkpoint, fit, kill_once

from vislab.runs.store.folder import RunFolder

ONE_BLOCK = ["--model.backbone.depth=1", "--model.conditioning.dropout=0.2"]
JEPA = [*ONE_BLOCK, "--model.objective.jepa.layers=[0]"]


def test_masks_and_hooks_cause_no_recompiling_and_the_step_stays_the_same(tmp_path):
    graphs = []

    def keep_graph(graph, inputs):
        graphs.append(graph)
        return graph

    plain = fit(tmp_path / "plain", *JEPA, model="maskgit-jepa")
    with pytest.MonkeyPatch.context() as patch:
        compile_with = torch.compile
        patch.setattr(
            torch, "compile", lambda *args, **options: compile_with(*args, **options, backend=keep_graph)
        )
        compiled = fit(tmp_path / "compiled", *JEPA, "--model.compile=true", model="maskgit-jepa")
    assert len(graphs) == 2  # the conditioning and the backbone
    assert_same_training(plain, compiled)
    assert RunFolder(plain).identity()["model.compile"] is False
    assert RunFolder(compiled).identity()["model.compile"] is True


def test_a_missing_compiler_is_named_before_anything_trains(tmp_path, monkeypatch, refused):
    monkeypatch.setenv("CXX", "no-such-compiler")
    message = refused("fit", "--config=dit", *TINY_FLAGS, "--model.compile=true", "--out", tmp_path / "run")
    assert "no-such-compiler was not found" in message
    assert not (tmp_path / "run").exists()


@pytest.mark.compiler
def test_a_compiled_run_follows_the_plain_one_and_resumes_to_the_same_bits(tmp_path):
    flags = [*JEPA, "--model.evaluation.every=20", "--trainer.max_steps=60", "--trainer.precision=32-true"]
    plain = fit(tmp_path / "plain", *flags, model="maskgit-jepa")
    args = ["fit", "--config=maskgit-jepa", *TINY_FLAGS, *flags, "--model.compile=true", "--out"]
    call(*args, tmp_path / "whole")
    kill_once(tmp_path / "killed" / "checkpoints" / "last.ckpt", *args, tmp_path / "killed")
    assert checkpoint(tmp_path / "killed")["global_step"] < 60
    call(*args, tmp_path / "killed")
    assert_same_training(tmp_path / "whole", tmp_path / "killed")
    plain_logits, compiled_logits = (
        checkpoint(run)["state_dict"]["ema.objective.head.logits.weight"]
        for run in (plain, tmp_path / "whole")
    )
    assert not torch.equal(plain_logits, compiled_logits)
    torch.testing.assert_close(plain_logits, compiled_logits, rtol=0, atol=1e-3)
