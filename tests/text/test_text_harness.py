"""The model `composed` of lm-evaluation-harness."""

import json
import runpy
import sys
from functools import partialmethod

import pytest
import torch
from conftest import ROOT
from languages import saved, tiny, with_subwords

from vislab.errors import VislabError
from vislab.text import Composed, task_arithmetic


@pytest.fixture
def composed():
    """The harness is imported here, since that takes seconds which collecting the tests should not."""
    from vislab.text.composition.harness import ComposedLM

    return ComposedLM.create_from_arg_string


def test_the_harness_names_its_extra(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "lm_eval.__main__", None)
    assert '".[harness]"' in refused("text", "harness", "run", "--model", "composed")


@pytest.mark.parametrize("kind", ["byte-level", "sentencepiece"])
def test_the_harness_scores_a_model_composed_with_itself_as_that_model_and_as_vislab_does(
    kind, tmp_path, monkeypatch
):
    from lm_eval.tasks import TaskManager

    # It would index its thousands of own tasks, which takes most of this test's time.
    monkeypatch.setattr(TaskManager, "__init__", partialmethod(TaskManager.__init__, include_defaults=False))
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "harness.py"))
    benchmark["QUESTIONS"][2:] = []  # the others hold letters that this vocabulary lacks
    with_subwords(kind).save(tmp_path / "model")
    benchmark["compare"](str(tmp_path / "model"), tmp_path)


def test_the_harness_composes_by_its_arguments_and_refuses_others(composed, tmp_path):
    names = [saved(tmp_path / str(seed), seed) for seed in range(3)]
    arguments = "base={},expert1={},expert2={},weight2=0.5".format(*names)
    models = (tiny(0), [tiny(1), tiny(2)], [1, 0.5])
    ids = torch.tensor([[1, 2, 3]])
    for more, expected in (
        ("", Composed(*models)),
        (",task_arithmetic=true", task_arithmetic(*models).model),
    ):
        model = composed(arguments + more, {"device": "cuda:0"}).model
        torch.testing.assert_close(model(ids).logits, expected(ids).logits)
    mistakes = {
        "weight3=1": "Unknown key",
        "weight1=much": "must be a number",
        "task_arithmetic=no": "true or false",
        "device=cuda:99": "no device cuda:99",
        "device=tpu": "--device takes",
    }
    for mistake, message in mistakes.items():
        with pytest.raises(VislabError, match=message):
            composed(f"{arguments},{mistake}")
    with pytest.raises(VislabError, match="needs --model_args"):
        composed(f"base={names[0]}")


@pytest.mark.parametrize("kind", ["byte-level", "sentencepiece"])  # only the second adds BOS by itself
@pytest.mark.parametrize("add", [True, False])
def test_add_bos_token_acts_as_for_the_harnesss_own_model(kind, add, composed, tmp_path):
    from lm_eval.models.huggingface import HFLM

    lm = with_subwords(kind)
    lm.tokenizer.bos_token = "<s>"
    lm.save(tmp_path)
    ids = composed(f"base={tmp_path},expert1={tmp_path},add_bos_token={add}").tok_encode("the sky")
    assert ids == HFLM(str(tmp_path), device="cpu", add_bos_token=add).tok_encode("the sky")
    assert (ids[0] == lm.tokenizer.bos_token_id) == add


def test_trust_remote_code_is_accepted_and_runs_no_models_code(composed, tmp_path):
    plain, custom, trace = saved(tmp_path / "plain", 0), saved(tmp_path / "custom", 0), tmp_path / "ran"
    (custom / "own.py").write_text(f"open({str(trace)!r}, 'w').close()")
    auto_map = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (custom / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": auto_map}))
    assert composed(f"base={plain},expert1={plain},trust_remote_code=true").tok_encode("a b") == [1, 2]
    with pytest.raises(VislabError, match="Cannot load the language model"):
        composed(f"base={plain},expert1={custom},trust_remote_code=true")
    assert not trace.exists()
