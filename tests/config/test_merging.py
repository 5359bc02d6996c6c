"""How configs and flags add up."""

from collections.abc import Callable
from typing import Literal

import pytest
from torch import Tensor

from vislab.config.classes import init_arguments
from vislab.config.parser import config_errors
from vislab.errors import VislabError
from vislab.models import Backbone, Denoising
from vislab.runs.store.identity import flatten
from vislab.training.command import parse_command
from vislab.training.jobs import parser


class Weighted(Denoising):
    def __init__(self, weights: dict[str, float] | None = None, name: str = "", untyped=None, **arguments):
        super().__init__(**arguments)


def double(values: Tensor) -> Tensor:
    return 2 * values


class Activated(Denoising):
    def __init__(self, activation: Callable[[Tensor], Tensor] | None = None, order: Literal[1, 2] = 1):
        super().__init__()


class Shallow(Backbone):
    def __init__(self, depth: int = 1):
        super().__init__(depth=depth)


WEIGHTED = f"--model.objective={__name__}.Weighted"


def settings(*flags):
    return flatten(parse_command(["fit", "--config=dit", *flags])[0])


def under(prefix, *flags):
    found = settings(*flags)
    return {key.removeprefix(f"{prefix}."): found[key] for key in found if key.startswith(f"{prefix}.")}


def test_a_new_class_keeps_the_earlier_arguments_that_it_takes():
    flags = ["--model.backbone={width: 16, depth: 5}", f"--model.backbone={__name__}.Shallow"]
    assert under("model.backbone", *flags) == {"class_path": f"{__name__}.Shallow", "depth": 5}
    causal = under("model.objective", "--config=maskgit-jepa", "--model.objective=Causal")
    assert causal["head.class_path"] == "vislab.models.Categorical" and "masks" not in causal
    assert settings("--model.objective.prediction=flow", WEIGHTED)["model.objective.prediction"] == "flow"


def test_a_new_backbone_or_conditioning_keeps_the_defaults_of_the_one_that_it_replaces():
    found = settings(f"--model.backbone={__name__}.Shallow", "--model.conditioning=Coordinates")
    assert (found["model.backbone.depth"], found["model.conditioning.embedding"]) == (3, "linear")


@pytest.mark.parametrize("name", ["weights", "untyped"])
def test_a_dict_is_replaced_whole_and_a_dotted_key_changes_one_entry(name):
    key = f"model.objective.{name}"
    flags = [WEIGHTED, f"--{key}={{a: 1}}", f"--{key}={{b: 2}}", f"--{key}.c=3"]
    assert under(key, *flags) == {"b": 2, "c": 3}


@pytest.mark.parametrize("text", ["1.10", "no", "a: b", "{seed}"])
def test_a_flag_for_text_is_not_read_as_yaml(text):
    assert settings(WEIGHTED, f"--model.objective.name={text}")["model.objective.name"] == text


def test_functions_and_choices_among_numbers_are_settings_too():
    given = f"{{class_path: {__name__}.Activated, activation: {__name__}.double, order: 2}}"
    found = under("model.objective", f"--model.objective={given}")
    assert (found["activation"], found["order"]) == (f"{__name__}.double", 2)


def test_a_plus_appends_and_later_keys_go_to_the_last_item():
    flags = ["--trainer.callbacks+=ModelSummary", "--trainer.callbacks+=EarlyStopping"]
    summary, stopping = settings(*flags, "--trainer.callbacks.monitor=psnr")["trainer.callbacks"]
    assert summary["class_path"].endswith("ModelSummary") and stopping["init_args"]["monitor"] == "psnr"
    layers = settings("--config=maskgit-jepa", "--model.objective.jepa.layers+=0")
    assert layers["model.objective.jepa.layers"] == [1, 2, 0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model.objective.predictoin=flow", "--config=maskgit"], "predictoin"),
        (["--trainer=3"], "trainer must hold"),
        (["--model.ema"], "--KEY VALUE"),
        (["--config=nested.yaml"], "cannot name another"),
        (["--config.x=1"], "cannot name another"),
        (["--trainer.max_steps=null"], "trainer.max_steps: it cannot be null"),
        (["--data.dataset=null"], "data.dataset: it cannot be null"),
        (["--model.optimizer.lr=null"], "model.optimizer.lr: it cannot be null"),
        (["--model.sampling=3"], "model.sampling must hold"),
    ],
)
def test_mistakes_are_named(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nested.yaml").write_text("config: nested.yaml")
    with pytest.raises(VislabError, match=message):
        settings(*flags)


def test_a_message_is_never_empty():
    with pytest.raises(VislabError, match="Bad config: no NoneType here"), config_errors():
        raise ValueError("no NoneType here")


def test_further_keywords_of_a_default_class_are_not_dropped():
    config, _ = parse_command(["fit", "--config=dit", "--model.backbone.dict_kwargs.foo=1"])
    with pytest.raises(VislabError, match="foo"):
        parser().build(config)


@pytest.mark.parametrize("annotation", [Callable[[int], float], Callable[..., str] | None, type[int]])
def test_a_stored_function_needs_trust_whatever_it_takes(annotation):
    class Scheduled:
        def __init__(self, rate: annotation): ...

    with pytest.raises(VislabError, match="may name code"):
        init_arguments(Scheduled, {"rate": "math.sqrt"}, trust=False)


def test_a_study_finds_a_config_by_name_and_takes_no_checkpoint(vislab, refused, tmp_path):
    (tmp_path / "two.yaml").write_text("base: {data.options.per_cell: 10}\narms: [dit, maskgit]")
    study = ("study", tmp_path / "two.yaml", "--out", tmp_path / "out", "--dry-run", "--set")
    assert "objective" not in vislab(*study, "config=maskgit")
    assert "Did you mean 'maskgit'?" in refused(*study, "config=maskgti")
    assert "ckpt_path goes with" in refused(*study, "ckpt_path=last")
