"""The names and dtypes of language models."""

from pathlib import PureWindowsPath

import pytest
import torch
from languages import tiny

from vislab.errors import VislabError
from vislab.text import Composed, LanguageModel, Reasoner, Steerer, task_arithmetic
from vislab.text.lm import loading
from vislab.text.steering.behaviours import Behaviour


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A folder for each dtype in which a model may be stored."""
    folders = {}
    for dtype in (torch.float32, torch.bfloat16):
        lm = tiny(0, "llama")
        lm.model.to(dtype)
        folders[dtype] = tmp_path_factory.mktemp("stored")
        lm.save(folders[dtype])
    return folders


def test_a_name_on_the_hub_keeps_its_slash_on_windows(monkeypatch):
    class WindowsPath(PureWindowsPath):
        def expanduser(self):
            return self

        def is_dir(self):
            return False

    monkeypatch.setattr(loading, "Path", WindowsPath)
    monkeypatch.setattr(loading.AutoConfig, "from_pretrained", lambda name, **_: name)
    assert loading.configuration("owner/name") == "owner/name"


@pytest.mark.parametrize("has_bf16", [True, False])
def test_bfloat16_is_chosen_where_it_is_fast_and_rounds_no_weight(has_bf16, stored, monkeypatch, capsys):
    monkeypatch.setattr(loading, "has_bf16", lambda _: has_bf16)
    chosen = [LanguageModel.load(folder).model.dtype for folder in stored.values()]
    assert chosen == [torch.float32, torch.bfloat16 if has_bf16 else torch.float32]
    assert LanguageModel.load(stored[torch.float32], dtype="bfloat16").model.dtype == torch.bfloat16
    assert ("emulate" in capsys.readouterr().err) != has_bf16
    with pytest.raises(VislabError, match="Unknown dtype"):
        LanguageModel.load(stored[torch.float32], dtype="float16")


def test_what_was_made_in_float32_works_in_bfloat16(stored, tmp_path):
    full, half = (LanguageModel.load(stored[torch.bfloat16], dtype=name) for name in ("float32", "bfloat16"))
    shout = Behaviour("shout", "case", "upper", ["shout"])
    Steerer(full, tokens={"shout": full.model.get_input_embeddings().weight[7].detach()}).save(tmp_path)
    steerer = Steerer(half).load(tmp_path)
    assert steerer.answer(["a"], [shout], "and", 4) == steerer.answer(["a"], [shout], "instructions", 4)
    expected = pytest.approx(full.score(["a b"], [" c d"]), rel=0.05)
    assert Composed(half, [full], [0.5]).with_tokenizer().score(["a b"], [" c d"]) == expected
    assert task_arithmetic(half, [full], [0.5]).model.dtype == torch.float32
    Reasoner(half).train([{"prompt": "a", "answer": "b"}], "direct", 1, 1e-5, 1, 0)
    assert half.model.dtype == torch.float32
