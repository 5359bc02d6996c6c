"""The probes on models from outside vislab."""

import copy
import json
import re
import runpy

import numpy as np
import pytest
import torch
from conftest import ROOT, TINY, randomise
from diffusers import UNet2DModel
from planted import IMAGE, SPACE, flow_loss, planted, planted_dit
from test_planted import DISJOINT, HEADS, A, B, C
from torch import nn

from vislab import load_run
from vislab.errors import VislabError
from vislab.models.conditioning import Condition
from vislab.probes import Ablate, Adapter, Circuits, Decode, Heads, Subject, hooked, record, sites
from vislab.splits import Split

SMALL = {"per_cell": TINY["data.options.per_cell"]}
CHANNELS = {"dataset": "planted.Channels", "split": Split.corner(SPACE, "a=off,b=off,c=off")}


def result_of(probe, adapter):
    return probe.run(adapter)["runs"][0]


def test_planted_heads_are_found_in_the_dit_of_diffusers():
    result = result_of(Heads(noise=0.1), planted_dit(planted(HEADS)))
    found = {
        name: ((np.array(source["p"]) <= 0.01) & (np.array(source["response"]) > 0.1)).astype(int).tolist()
        for name, source in result["sources"].items()
    }
    silent = [0, 0, 0]
    assert found["image"] == [[silent] * 4, [[1, 0, 0], [1, 1, 0], silent, silent]]
    assert found["condition"] == [[silent] * 4, [silent, silent, silent, [0, 0, 1]]]
    assert result["sources"]["both"]["response"][1][0][A] == pytest.approx(2, abs=0.01)
    assert result["summary"]["polysemantic"] == 1 / 8 and result["attention"] is None


@pytest.mark.parametrize("recomputing", [False, True])
def test_planted_circuits_are_found_in_the_dit_of_diffusers(recomputing):
    adapter = planted_dit(planted(neurons=DISJOINT))
    if recomputing:
        adapter.model.enable_gradient_checkpointing()
    result = result_of(Circuits(noise=1, share=2 / 64, n=4), adapter)
    assert {name: sorted(layers[0]) for name, layers in result["neurons"].items()} == {
        f"{name}={value}": [2 * f, 2 * f + 1] for f, name in enumerate("abc") for value in ("off", "on")
    }
    assert result["summary"] == {"overlap": 0, "ceiling": 1, "chance": 2 / 126}
    assert result["influence"]["a=on"] == pytest.approx([4 / 3, 0], abs=0.01)


def test_a_readout_of_the_dit_finds_the_image_and_not_the_condition():
    subject = planted(neurons=DISJOINT)
    with torch.no_grad():
        subject.run.generator.objective.embed.weight[IMAGE + C] = 0
    blind = planted_dit(planted()).model
    nn.init.zeros_(blind.pos_embed.proj.weight)
    result = result_of(Decode(n=16), planted_dit(subject, untrained=blind))
    assert result["accuracy"]["2"] == {"a": [1, 1], "b": [1, 1], "c": [0, 0]}
    assert result["summary"]["level0"] > 0.9 > result["summary"]["untrained.level0"]


def test_a_run_gives_the_same_results_through_an_adapter(trained):
    """Unlike the planted images, Shapes2D has exact values."""
    run = load_run(trained, device="cpu")
    randomise(run.generator)

    def loss(model, images, labels, exact, noise_level, noise):
        condition = model.conditioner(Condition(labels, exact))
        tokens = run.tokenizer.encode(images)
        return model.objective.loss_at(model.backbone, tokens, condition, noise_level, noise)

    modules = {"heads": ".attention.out", "neurons": ".down", "residual": ""}
    modules = {argument: f"backbone.blocks.*{end}" for argument, end in modules.items()}
    adapter = Adapter(run.generator, loss, "shapes2d", head_count=2, **modules, **SMALL)
    for probe in (Heads(n=4), Circuits(n=2, layers=[1], steps=1, patch=3), Decode(n=4, layers=[0, 3])):
        direct, adapted = (probe.measure(Subject(model, adapter.data)) for model in (run, adapter))
        assert adapted | {"attention": None} == direct | {"attention": None}


def test_the_model_and_the_random_state_are_left_as_they_were():
    def careless(model, images, labels, exact, noise_level, noise):
        assert not any(module.training for module in model.modules())
        torch.rand(1)
        labels.neg_()
        return flow_loss(model, images, -labels, exact, noise_level, noise)

    adapter = planted_dit(planted(neurons=DISJOINT), loss=careless)
    dit = adapter.model
    dit.proj_out_2.eval()
    modes, state = [module.training for module in dit.modules()], torch.get_rng_state()
    result = result_of(Circuits(noise=1, n=2, factors=["b"]), adapter)
    assert sorted(result["neurons"]["b=on"][0]) == [2 * B, 2 * B + 1]
    assert dit.training and modes == [module.training for module in dit.modules()]
    assert torch.equal(state, torch.get_rng_state())
    assert all(weight.grad is None and weight.requires_grad for weight in dit.parameters())
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in dit.modules())


def test_hooks_reach_a_call_of_the_users_own_and_a_users_probe_runs():
    adapter = planted_dit(planted([[3 + A], [3 + B]], head_writes=True))
    assert sites(adapter)[:3] == ["blocks.0.attention.heads", "blocks.0.neurons", "blocks.0.residual"]

    def flow():
        output = adapter.model.eval()(torch.zeros(1, 3, 2, 2), torch.zeros(1), torch.tensor([7])).sample
        return output.mean((0, 2, 3)).tolist()

    with hooked(adapter, {"blocks.1.attention.heads": lambda x: x.index_fill(1, torch.tensor([1]), 0)}):
        assert flow() == pytest.approx([-1, 0, 0], abs=0.01)
    assert flow() == pytest.approx([-1, -1, 0], abs=0.01)
    probe = runpy.run_path(str(ROOT / "examples" / "own_probe.py"))["EffectiveRank"](n=2, noise=0, layers=[0])
    assert result_of(probe, adapter)["ranks"] == pytest.approx([3])  # the three channels


def test_record_draws_exact_values_of_the_classes_that_it_is_asked_for():
    def show(model, images, labels, exact, noise_level, noise):
        model(exact)

    adapter = Adapter(nn.Sequential(nn.Identity()), show, "shapes2d", residual="0", **SMALL)
    cells = ["shape=triangle,color=blue,size=small", "shape=circle,color=red,size=large"] * 8
    exact = record(adapter, "blocks.0.residual", torch.zeros(16, 3, 32, 32), cells)["blocks.0.residual"]
    red, _, blue, radius = exact[:, 0].T
    assert (blue > red).tolist() == [True, False] * 8
    assert radius[::2].max() < radius[1::2].min() and len(radius.unique()) > 4


class Prefixed(nn.Module):
    """Gives a tuple, whose first token holds the image while the others hold nothing."""

    def forward(self, images):
        return nn.functional.pad(images.mean((2, 3))[:, None], (0, 0, 0, 4)), None


def test_prefix_tokens_are_left_out():
    def accuracy(prefix_tokens):
        model = nn.Sequential(Prefixed())
        settings = {"residual": "0", "prefix_tokens": prefix_tokens, **CHANNELS}
        adapter = Adapter(model, lambda model, images, *_: model(images), **settings)
        return result_of(Decode(n=4), adapter)["summary"]["level2"]

    assert accuracy(0) == 1 and accuracy(1) < 0.7


def test_a_unets_feature_maps_are_sites_too():
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    unet = UNet2DModel(32, block_out_channels=(4, 8), layers_per_block=1, norm_num_groups=2, **blocks)

    def loss(model, images, labels, exact, noise_level, noise):
        return model(images, 0).sample.square().mean()

    modules = {"residual": "down_blocks.*.resnets.0", "neurons": "down_blocks.*.resnets.0.conv2"}
    adapter = Adapter(randomise(unet), loss, "shapes2d", **modules, **SMALL)
    outputs, images = [], torch.rand(2, 3, 32, 32)
    resnet = unet.down_blocks[1].resnets[0]
    with hooked(adapter, {"blocks.1.residual": lambda x: x * (torch.arange(8) == 5)}):
        resnet.register_forward_hook(lambda _, __, output: outputs.append(output))
        unet(images, 0)
    assert outputs[0].abs().sum((0, 2, 3)).nonzero().tolist() == [[5]]
    assert result_of(Decode(n=4), adapter)["accuracy"]["0"]["color"] == [1, 1]
    with pytest.raises(VislabError, match="one width, but these have 4, 8"):
        Circuits(n=2).run(adapter)


def test_a_model_in_half_precision():
    adapter = planted_dit(planted(HEADS))
    randomise(adapter.model).bfloat16()
    assert result_of(Circuits(n=2, factors=["a"], steps=1), adapter)["summary"]["ceiling"] is not None
    assert result_of(Decode(n=4), adapter)["summary"]["level0"] > 0.5


def test_the_manuals_example_stands_beside_a_run_and_keeps_its_result(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "guides" / "probes.md").read_text(encoding="utf-8")
    (example,) = [text for text in re.findall(r"(?s)```python\n(.*?)```", page) if "Adapter(" in text]
    exec(example, variables := {})
    written = {path.stem for path in tmp_path.glob("probed-dit/*.png")}
    assert written == {"heads", "heads-responses-0", "circuits", "decode"}

    adapter, probe = variables["adapter"], Decode(n=4, layers=[1])
    document = probe.run([adapter, trained], "both")
    assert [result["run"] for result in document["runs"]] == ["DiTTransformer2DModel", str(trained)]
    assert ["untrained" in result for result in document["runs"]] == [False, True]
    assert probe.run([adapter, trained], "both") == document
    variables["scheduler"] = type(variables["scheduler"])(beta_end=0.01)  # the same weights, another pass
    with pytest.raises(VislabError, match="holds another result"):
        probe.run([adapter, trained], "both")
    assert json.loads((tmp_path / "both" / "decode.json").read_text()) == document


def twice(*arguments):
    return flow_loss(*arguments) + flow_loss(*arguments)


def unseeded(model, images, *rest):
    return flow_loss(model, images * np.random.default_rng().uniform(1, 1e6), *rest)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"residual": "transformer_block.*"}, "Unknown module for residual.*Did you mean"),
        ({"residual": "transformer_blocks.0"}, "2 for heads, 2 for neurons, 1 for residual"),
        ({"residual": [0, 1]}, "a list of such names"),
        ({"residual": "transformer_blocks.*.ff.net"}, "ff.net ran 0 times"),
        ({"neurons": "transformer_blocks.*.norm1.emb.class_embedder"}, "batch of floats"),
        ({"head_count": 3}, "not 3 equal heads"),
        ({"head_count": None}, "together"),
        (dict.fromkeys(["heads", "head_count", "neurons", "residual"]), "at least one"),
        ({"prefix_tokens": 4}, "leaves none"),
        ({"loss": twice}, "ran 2 times"),
        ({"loss": unseeded}, "two passes"),
        ({"loss": lambda model, x, y, *_: model(x[:1], torch.zeros(1), y[:1, 0])}, "must be the batch"),
        ({"untrained": "dit.pt"}, "not a str"),
        ({"neuron": "ff"}, "Unknown option"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused_at_once(settings, message):
    with pytest.raises(VislabError, match=message):
        planted_dit(planted(HEADS), **settings)


def without_return(*arguments):
    flow_loss(*arguments)


def infinite_when_clean(model, images, labels, exact, noise_level, noise):
    return flow_loss(model, images / noise_level, labels, exact, noise_level, noise)


@pytest.mark.parametrize(
    ("settings", "ask", "message"),
    [
        ({}, Ablate().run, "Ablate draws samples"),
        ({}, Heads(cell="a=on,b=on,c=on").run, "no attention maps"),
        ({}, Decode(layers=[2]).run, "Choose from: 0, 1"),
        ({}, lambda adapter: Decode().run(adapter, over_training=True), "no checkpoints"),
        ({}, lambda adapter: Decode().run(adapter, root="data"), "Give it to the adapter"),
        ({}, lambda adapter: Decode().run([adapter, copy.copy(adapter)]), "a `name` of its own"),
        ({"neurons": None}, Circuits().run, "needs `neurons`"),
        ({"loss": without_return}, Circuits().run, "needs the mean loss"),
        ({"loss": torch.no_grad()(flow_loss)}, Circuits().run, "no gradient"),
        ({"loss": infinite_when_clean}, Circuits(noise=0).run, "loss is not finite at noise 0"),
        ({"loss": infinite_when_clean}, Decode().run, "residual is not finite at noise 0"),
    ],
)
def test_what_an_adapter_cannot_do_is_refused(settings, ask, message):
    adapter = planted_dit(planted(HEADS), **settings)
    with pytest.raises(VislabError, match=message):
        ask(adapter)
