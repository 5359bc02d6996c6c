"""Judges, tokenizers and encoders compute in true float32, and leave torch's settings as they were."""

from types import SimpleNamespace

import files
import pytest
import torch

from vislab.metrics.features.encoders import Encoder
from vislab.metrics.judges.learned import LearnedJudge
from vislab.runtime import CPU, full_precision
from vislab.tokenizers import FSQ

pytestmark = pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="It needs torch 2.9.")


def settings():
    backends = torch.backends
    operations = (backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul)
    return [operation.fp32_precision for operation in operations]


@pytest.fixture(params=["default", "medium", "all in tf32"])
def callers_settings(request):
    if request.param == "medium":
        torch.set_float32_matmul_precision("medium")
    elif request.param == "all in tf32":
        torch.backends.fp32_precision = "tf32"
    yield settings()
    torch.set_float32_matmul_precision("highest")
    for owner in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
        owner.fp32_precision = "none"


def test_no_layer_may_use_tf32(callers_settings, tmp_path):
    files.write_timm(tmp_path / "net")
    encoder, tokenizer, images = Encoder.find(str(tmp_path / "net"), 16), FSQ(), torch.rand(2, 3, 16, 16)
    tokenizer.build(16)
    judge, seen = LearnedJudge([2, 2], 16), set()
    with torch.nn.modules.module.register_module_forward_pre_hook(
        lambda layer, _: seen.update(
            settings() if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear) else ()
        )
    ):
        for read in (encoder, tokenizer.reconstruct, judge.read, judge.features):
            seen.clear()
            read(images)
            assert seen == {"ieee"}
    assert "tf32" in callers_settings and settings() == callers_settings


def test_an_error_restores_them_and_they_still_follow_their_parent():
    def under_ieee():
        with torch.backends.flags("ieee"):
            return settings()

    before = (settings(), under_ieee(), torch.backends.cudnn.allow_tf32)
    with pytest.raises(ZeroDivisionError), full_precision(CPU):
        raise ZeroDivisionError
    assert (settings(), under_ieee(), torch.backends.cudnn.allow_tf32) == before


def test_an_earlier_torch_gets_its_own_switches(monkeypatch):
    monkeypatch.setattr(
        torch, "backends", backends := SimpleNamespace(cudnn=SimpleNamespace(allow_tf32=True))
    )
    precisions = ["high"]
    monkeypatch.setattr(torch, "get_float32_matmul_precision", lambda: precisions[-1])
    monkeypatch.setattr(torch, "set_float32_matmul_precision", precisions.append)
    with full_precision(CPU):
        assert (backends.cudnn.allow_tf32, precisions[-1]) == (False, "highest")
    assert (backends.cudnn.allow_tf32, precisions[-1]) == (True, "high")
