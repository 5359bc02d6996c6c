"""Each probe finds what was planted."""

from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import IMAGE, TOLD, Channels, planted

from vislab.errors import VislabError
from vislab.probes import Ablate, Circuits, Decode, Heads
from vislab.probes.circuits import jaccard, strongest
from vislab.probes.heads import ALPHA, contrasts

A, B, C = range(3)
HEADS = [[IMAGE + A], [IMAGE + A, IMAGE + B], [], [TOLD + C]]
DISJOINT = [[A], [A], [B], [B], [C], [C]]


@pytest.mark.parametrize(
    "counts", [(400,) * 8, (400, 400, 400, 60, 400, 200, 100, 0)], ids=["even", "uneven"]
)
def test_heads_wired_to_one_factor_to_two_and_to_none(counts):
    sources = Heads(noise=0.1).measure(planted(HEADS, source=Channels(counts)))["sources"]
    found = {
        name: ((np.array(of["p"]) <= ALPHA) & (np.array(of["response"]) > 0.1)).astype(int).tolist()
        for name, of in sources.items()
    }
    silent = [0, 0, 0]
    assert found["image"] == [[silent] * 4, [[1, 0, 0], [1, 1, 0], silent, silent]]
    assert found["condition"] == [[silent] * 4, [silent, silent, silent, [0, 0, 1]]]
    assert found["both"][1] == [[1, 0, 0], [1, 1, 0], silent, [0, 0, 1]]
    both = sources["both"]
    assert (both["none"], both["one"], both["several"]) == ([1, 0.25], [0, 0.5], [0, 0.25])
    assert both["response"][1][0][A] == pytest.approx(2, abs=0.01)
    if len(set(counts)) == 1:
        assert both["response"][1][1] == pytest.approx([1, 1, 0], abs=0.02)
        assert both["curve"][-3] == [0, 0.25]


@pytest.mark.parametrize(
    ("heads", "expected"),
    [([[A], [B]], 0), ([[A], [A, B]], 1 / 4), ([[A, B], [A, B]], 1 / 2), ([[A, B, C]], 2 / 3), ([], None)],
)
def test_mixing_rises_as_heads_are_wired_to_more_factors(heads, expected):
    summary = Heads(noise=0.1, n=32, layers=[1]).measure(planted(heads))["summary"]
    assert summary["mixing"] == summary["mixing.image"] == pytest.approx(expected, abs=0.02)
    assert summary["mixing.condition"] is None


def test_uniform_attention_is_mapped_as_uniform():
    attention = Heads().attention(planted(HEADS))
    assert attention["cell"] == "a=on,b=on,c=on"
    assert np.array(attention["maps"]) == pytest.approx(np.full((2, 4, 2, 2), 0.25))


def streamed(outputs, axes):
    present = torch.ones(outputs.shape[:-2], dtype=torch.bool)
    return contrasts(lambda chunk: outputs[chunk].flatten(0, -3), present, axes, seed=0)


def test_the_streamed_response_equals_the_mean_over_all_pairs():
    outputs = torch.randn(30, 3, 2, 1, 5, generator=torch.Generator().manual_seed(0))
    outputs[:, 1] += 1
    flat = outputs.reshape(-1, 5)
    unit = torch.nn.functional.normalize(flat - flat.mean(0))
    cosines, label = unit @ unit.T, torch.arange(180) // 2 % 3
    sharing = label[:, None] == label
    expected = cosines[sharing & ~torch.eye(180, dtype=torch.bool)].mean() - cosines[~sharing].mean()
    assert streamed(outputs, [0])[0].item() == pytest.approx(expected.item(), abs=1e-5)


def test_false_positives_keep_their_rate_on_shuffled_labels_and_beside_a_real_factor():
    random, heads = torch.Generator().manual_seed(0), 4000
    outputs = torch.randn(12, 2, 2, heads, 2, generator=random)
    outputs[:, 1] += 3
    p = streamed(outputs, [0, 1])[1]
    assert (p[:, 0] <= ALPHA).all()
    assert (p[:, 1] <= ALPHA).float().mean().item() == pytest.approx(ALPHA, abs=0.005)
    order = torch.rand(48, heads, 1, generator=random).argsort(0)
    shuffled = outputs.flatten(0, 2).take_along_dim(order, dim=0).view_as(outputs)
    assert (streamed(shuffled, [0, 1])[1] <= ALPHA).float().mean().item() == pytest.approx(ALPHA, abs=0.004)


def test_disjoint_circuits_do_not_overlap():
    result = Circuits(noise=1, share=2 / 32, n=16).measure(planted(neurons=DISJOINT))
    assert {name: sorted(layers[0]) for name, layers in result["neurons"].items()} == {
        f"{name}={value}": [2 * f, 2 * f + 1] for f, name in enumerate("abc") for value in ("off", "on")
    }
    assert result["summary"] == {"overlap": 0, "ceiling": 1, "chance": 2 / 62}
    # A swap turns the error of one of three channels from 0 to 2, so it raises the loss by 4 / 3.
    assert result["influence"]["a=on"] == pytest.approx([4 / 3, 0], abs=0.01)


def test_a_shared_neuron_shows_as_overlap():
    result = Circuits(noise=1, share=2 / 32, n=16).measure(planted(neurons=[[A], [A, B], [B], [C]]))
    table = np.array(result["jaccard"])
    assert table[:2, 2:4] == pytest.approx(1 / 3) and not table[:4, 4:].any()


def test_attribution_ranks_neurons_as_real_patching_does():
    subject = planted(neurons=[[A]] * 32)
    with torch.no_grad():
        down = subject.run.generator.backbone.blocks[0].down
        down.weight *= 2 * (torch.arange(32) + 0.5) / 32
    result = Circuits(noise=1, n=4, patch=12, layers=[0], factors=["a"]).measure(subject)
    assert result["summary"]["agreement"] == pytest.approx(1)
    assert result["neurons"]["a=on"] == [[31, 30, 29]]


def test_a_network_without_circuits_has_no_overlap_rather_than_a_perfect_one():
    summary = Circuits(n=2).measure(planted())["summary"]
    assert summary["overlap"] is summary["ceiling"] is None


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=20), st.floats(0.01, 1))
def test_the_strongest_are_positive_few_and_never_beaten(scores, share):
    scores = torch.tensor(scores)
    chosen = strongest(scores, share)
    assert chosen.sum() == min((scores > 0).sum(), max(1, round(share * len(scores))))
    assert all(kept >= left for kept in scores[chosen] for left in scores[~chosen])


def test_random_sets_overlap_as_chance_says():
    first, second = strongest(torch.rand(2, 8, 4, 1000, generator=torch.Generator().manual_seed(0)), 0.1)
    assert jaccard(first, second).mean().item() == pytest.approx(0.0526, abs=0.003)


@pytest.mark.parametrize("method", ["mean", "patch"])
@pytest.mark.parametrize("units", ["neurons", "heads"])
def test_ablating_a_factors_units_costs_that_factor_alone(units, method):
    wiring = {"neurons": DISJOINT} if units == "neurons" else {"heads": [[TOLD + f] for f in (A, B, C)]}
    subject = planted(**wiring, head_writes=True)
    result = Ablate(units=units, method=method, noise=1, n=2, controls=8).measure(subject)
    assert all(of["accuracy"] == 1 for of in result["intact"].values())
    *sets, shared = result["sets"]
    assert [of["units"] for of in sets] == [
        [[2 * f, 2 * f + 1], []] if units == "neurons" else [[], [f]] for f in (A, B, C)
    ]
    assert shared["units"] == [[], []] and result["summary"]["level0.shared"] is None
    for changed, spared in permutations(sets, 2):
        for scores in changed["found"].values():
            assert (scores[f"accuracy.{changed['factor']}"], scores[f"accuracy.{spared['factor']}"]) == (0, 1)
    assert result["summary"]["level2.own"] < -0.5 and result["summary"]["level2.others"] >= 0


def test_a_factor_without_units_does_not_dilute_the_effect():
    def effect(*factors):
        probe = Ablate(method="patch", noise=1, n=2, factors=factors)
        return probe.measure(planted(neurons=[[A]]))["summary"]["level2.own"]

    assert effect("a", "b") == effect("a") == -1


def test_zeroing_a_head_and_finding_the_polysemantic_one():
    subject = planted([[TOLD + A], [TOLD + B, TOLD + C]], head_writes=True)
    shared = Ablate(units="heads", method="zero", n=2, controls=1).measure(subject)["sets"][-1]
    assert shared["units"] == [[], [1]]
    assert [shared["found"]["2"][f"accuracy.{name}"] for name in "abc"] == [1, 0, 0]


def test_a_readout_finds_what_the_image_gives_and_cannot_read_the_condition():
    subject = planted(neurons=DISJOINT)  # the condition of all three factors is written to the stream
    with torch.no_grad():
        subject.run.generator.objective.embed.weight[IMAGE + C] = 0
    accuracy = Decode().measure(subject)["accuracy"]
    for level in "012":
        assert accuracy[level]["a"] == accuracy[level]["b"] == [1, 1]
    assert accuracy["2"]["c"] == [0, 0]  # it looks like a=on,b=on, and such seen cells have c=off


def test_a_factor_that_never_varies_alone_is_named():
    with pytest.raises(VislabError, match="differ in c alone"):
        Heads().measure(planted(HEADS, source=Channels((99, 0, 99, 0, 99, 0, 0, 99))))
