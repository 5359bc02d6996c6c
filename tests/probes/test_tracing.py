"""The probe `trace` finds a fault at the site where it was planted."""

from dataclasses import replace

import pytest
import torch
from planted import EMPTY, GAIN, READ, SPACE, TOLD, WIDTH, WRITTEN, planted

from vislab import models
from vislab.errors import VislabError
from vislab.models.heads.base import Composable
from vislab.probes import Trace
from vislab.probes.tracing import remove_interaction, traceable_cells
from vislab.splits import Split

A, B, C = range(3)
SITES = ["adaln", "blocks.0", "blocks.1", "output"]


class CrossTalk(Composable):
    """It reads each channel by a threshold, and takes b for evidence against a. Seen cells come out right."""

    def build(self, space, width):
        self.weight = torch.zeros(3, width)
        for factor in (A, B, C):
            self.weight[factor, [WRITTEN + factor, EMPTY]] = READ
        self.weight[A] -= 1.5 * self.weight[B]

    def loss(self, hidden, target):
        return hidden.sum()

    def predict(self, hidden):
        return hidden @ self.weight.T - torch.tensor([1.5, 0, 0])

    def draw(self, predict, n, noise, temperature):
        return predict().sign(), None


@torch.no_grad()
def faulty(site):
    """A network that turns a off where a and b are both asked for, which no seen cell does."""
    subject = planted(neurons=[[A], [B], [C]])
    model = subject.run.generator
    if site == "adaln":  # a place of the summed condition that passes the SiLU only for both
        for factor in (A, B):
            layer = model.conditioner.factors[factor].mlp[2]
            layer.weight[5, 0], layer.bias[5] = 2, -30
        model.backbone.blocks[0].modulation.weight[3 * WIDTH + TOLD + A, 5] = -0.1 / GAIN
    elif site == "head":
        model.objective = models.Masked(CrossTalk(), reads="vectors")
        model.objective.build(subject.run.tokenizer.space(), model.backbone)
        for weight in model.objective.parameters():
            weight.zero_()
    elif site:  # a neuron that fires only for both
        block = model.backbone.get_submodule(site)
        for factor in (A, B):
            block.up.weight[31, [TOLD + factor, EMPTY]] += 10 * READ
        block.up.bias[31], block.down.weight[WRITTEN + A, 31] = -10, -0.2
    return subject


@pytest.mark.parametrize("site", SITES[:3])
def test_a_fault_is_repaired_from_its_own_site_on_and_not_before(site):
    result = Trace(n=2).measure(faulty(site))
    assert [result["intact"]["2"][f"accuracy.{name}"] for name in "abc"] == [0, 1, 1]
    assert result["intact"]["1"]["accuracy"] == pytest.approx(2 / 3)
    summary, is_reached = result["summary"], [place >= SITES.index(site) for place in range(len(SITES))]
    assert [summary[f"level2.{name}"] for name in SITES] == is_reached
    assert [summary[f"interaction.{name}"] > 0.1 for name in SITES] == is_reached
    assert list(result["repairs"]) == SITES


def test_a_network_that_composes_has_no_interaction_and_nothing_to_repair():
    result = Trace(n=2).measure(faulty(None))
    assert [scores["accuracy"] for scores in result["intact"].values()] == [1, 1]
    assert list(result["summary"].values()) == pytest.approx([0] * 20, abs=1e-3)


def test_a_fault_in_the_head_yields_only_to_the_readout_and_leaves_the_run_as_it_was():
    subject = faulty("head")
    summary = Trace(n=2).measure(subject)["summary"]
    repaired = [name for name, gain in summary.items() if name.startswith("level2") and gain]
    assert repaired == ["level2.head", "level2.adaln+head", "level2.adaln+head.control"]
    assert summary["level2.head"] == 1 and isinstance(subject.run.generator.objective.head, CrossTalk)


def test_a_network_that_ignores_its_condition_has_no_interaction_to_measure():
    assert Trace(n=2).measure(planted())["summary"]["interaction.blocks.1"] is None


def test_a_control_changes_as_much_in_another_direction_and_no_donor_changes():
    x = torch.randn(4, 1000, generator=torch.Generator().manual_seed(0))
    repair, control = (remove_interaction(x, 2, seed) - x for seed in (None, 0))
    torch.testing.assert_close(x[0] + repair[0], x[2] + x[3] - x[1])
    torch.testing.assert_close(control.abs(), repair.abs())
    assert abs(torch.cosine_similarity(repair[0], control[0], dim=0)) < 0.1 and not repair[1:].any()


def test_cells_without_donors_are_left_out_and_a_run_without_any_is_refused():
    def split_of(*seen):
        return Split.explicit(SPACE, [SPACE.cell_at(cell) for cell in range(8) if cell not in seen])

    assert traceable_cells(split_of(0, 1, 2, 7)) == [3]
    run = planted().run
    with pytest.raises(VislabError, match="hold out a corner"):
        Trace().check(split_of(0, 7), 2, run.generator.objective, run.sampling)
    with pytest.raises(VislabError, match="Patching needs"):
        Trace().check(run.split, 2, run.generator.objective, replace(run.sampling, compose="seen"))
