"""The rule gives the distributions that it should, where those are known."""

from itertools import product

import pytest
import torch
from conftest import randomise
from diffusers import (
    DDIMScheduler,
    DDPMScheduler,
    EulerDiscreteScheduler,
    FlowMatchEulerDiscreteScheduler,
    UNet2DModel,
)
from hypothesis import given
from hypothesis import strategies as st

from vislab import models
from vislab.compose import Term, compose_scores, overlap
from vislab.compose.terms import read_term, region_mask
from vislab.errors import VislabError
from vislab.models import Noise, Terms, TokenSpace

KEPT = DDPMScheduler().alphas_cumprod
SCHEDULERS = {
    "flow": FlowMatchEulerDiscreteScheduler,
    "epsilon": lambda: DDIMScheduler(clip_sample=False, timestep_spacing="trailing"),
    "v_prediction": lambda: DDPMScheduler(clip_sample=False, prediction_type="v_prediction"),
    "euler": EulerDiscreteScheduler,
}


def gaussian(mean, covariance, kind="flow"):
    """The ideal denoiser of a Gaussian."""
    mean, covariance = torch.as_tensor(mean).float(), torch.as_tensor(covariance).float()

    def denoise(x, times):
        kept = KEPT[min(round(times[0].item()), 999)]
        a, s = (1 - times[0] / 1000, times[0] / 1000) if kind == "flow" else (kept.sqrt(), (1 - kept).sqrt())
        surprise = (x - a * mean) @ (a**2 * covariance + s**2 * torch.eye(len(mean))).inverse()
        data, noise = mean + a * surprise @ covariance, s * surprise
        return {"flow": noise - data, "v_prediction": a * noise - s * data}.get(kind, noise)

    return denoise


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def sampled(base, experts, kind="flow", steps=200, **options):
    terms = [Term(gaussian(*of[:2], kind), None, *of[2:]) for of in experts]
    noise, random = normal(20_000, len(base[0])), torch.Generator().manual_seed(1)
    start = Term(gaussian(*base, kind))
    return compose_scores(terms, start, SCHEDULERS[kind](), noise, steps, generator=random, **options)


def assert_is_the_product(samples, base, experts, atol=0.05):
    """p_b * prod((p_i / p_b) ** w): precisions add up by the rule, and so do precisions times means."""
    weights = [of[2] if len(of) > 2 else 1 for of in experts]
    parts = [
        (c, torch.as_tensor(of[0]).float(), torch.as_tensor(of[1]).float().inverse())
        for c, of in zip([1 - sum(weights), *weights], [base, *experts], strict=True)
    ]
    covariance = sum(c * precision for c, _, precision in parts).inverse()
    mean = covariance @ sum(c * precision @ mean for c, mean, precision in parts)
    torch.testing.assert_close(samples.mean(0), mean, atol=atol, rtol=0)
    torch.testing.assert_close(samples.T.cov().view_as(covariance), covariance, atol=atol, rtol=0)


BASE = ([0.5, 0, 0, -1], torch.eye(4))
FIRST = ([2, -1, 0, -1], torch.block_diag(torch.tensor([[0.5, 0.3], [0.3, 0.5]]), torch.eye(2)))
SECOND = ([0.5, 0, 1.5, -1], torch.diag(torch.tensor([1, 1, 0.2, 1])))


@pytest.mark.parametrize("kind", SCHEDULERS)
def test_gaussian_experts_on_disjoint_coordinates_give_their_product(kind):
    assert_is_the_product(sampled(BASE, [FIRST, SECOND], kind), BASE, [FIRST, SECOND])


def test_a_negative_weight_pushes_away():
    base, experts = ([0.0], [[1.0]]), [([1.0], [[1.0]], -1.5)]
    assert_is_the_product(sampled(base, experts), base, experts)


@pytest.mark.parametrize("kind", ["flow", "epsilon", "v_prediction"])
def test_overlapping_experts_miss_their_product_until_the_corrector_runs(kind):
    base, experts = ([0.0], [[4.0]]), [([2.0], [[0.5]]), ([-1.0], [[1.0]])]
    with pytest.raises(AssertionError):
        assert_is_the_product(sampled(base, experts, kind, 50), base, experts)
    assert_is_the_product(sampled(base, experts, kind, 50, corrector=20, corrector_step=0.1), base, experts)


def test_regions_keep_overlapping_experts_apart():
    sides = torch.eye(2)
    experts = [([3, 3], sides, 1, sides[0]), ([-2, -2], sides, 1, sides[1])]
    assert sampled(([0, 0], sides), experts).mean(0).tolist() == pytest.approx([3, -2], abs=0.05)


def test_a_diffusers_model_runs_once_a_step_and_one_term_is_its_plain_loop():
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "norm_num_groups": 4}
    learned = {"time_embedding_type": "learned", "num_train_timesteps": 1000}  # it needs whole times
    unet = randomise(
        UNet2DModel(4, block_out_channels=[8], num_class_embeds=9, **blocks, **learned).eval(), 0.1
    )
    scheduler, noise, batches = DDIMScheduler(), normal(2, 3, 4, 4), []
    base, *experts = (Term(unet, torch.tensor([label])) for label in range(9))
    scheduler.set_timesteps(3)
    x = noise
    for time in scheduler.timesteps:
        x = scheduler.step(unet(x, time, torch.tensor([1, 1])).sample.detach(), time, x).prev_sample
    unet.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    assert torch.equal(compose_scores(experts[:1], base, scheduler, noise, 3), x)
    for count in (2, 4, 8):
        compose_scores(experts[:count], base, scheduler, noise, 3)
    assert batches == [2 * terms for terms in (1, 3, 5, 9) for _ in range(3)]
    halved = compose_scores(experts[:1], base, scheduler, noise.to(unet.bfloat16().dtype), 3)
    torch.testing.assert_close(halved, x.bfloat16(), atol=0.1, rtol=0)
    with pytest.raises(VislabError, match="1 or 2 rows"):
        compose_scores([Term(unet, torch.arange(3))], base, scheduler, noise)
    with pytest.raises(VislabError, match="not EulerDiscreteScheduler"):
        sampled(BASE, [FIRST], "euler", corrector=1)


class Tabular:
    """Autoregressive tables over four binary tokens. Region 0 is positions 0 and 2, and region 1 is 1 and 3.

    Table 0 is the base. Tables 1 and 2 each change and read one region. Table 3 changes region 1 as table 2
    does, but its last token reads token 0.
    """

    def __init__(self):
        self.drawn = 2 * normal(3, 4, 2, 2)

    def logits(self, table, before):
        position = len(before)
        read = before[0] if (table, position) == (3, 3) else before[position - 2] if position > 1 else 0
        return self.drawn[min(table, 2) if min(table, 2) == 1 + position % 2 else 0, position, read]

    def joint(self, *tables):
        terms = Terms.compose(torch.tensor([0]), [(1.0, torch.tensor([table])) for table in tables])
        joint = torch.ones(2, 2, 2, 2)
        for tokens, position in product(product((0, 1), repeat=4), range(4)):
            logits = torch.stack(
                [self.logits(table, tokens[:position]) for table in terms.conditions.tolist()]
            )
            joint[tokens] *= terms.mix(logits).softmax(-1)[0, tokens[position]]
        return joint


def test_tabular_experts_keep_their_marginals_unless_one_reads_the_others_tokens():
    tables, regions = Tabular(), {1: (1, 3), 2: (0, 2), 3: (0, 2)}  # the axes that a marginal sums over

    def gap(expert, *composed):
        return (tables.joint(*composed) - tables.joint(expert)).sum(regions[expert]).abs().max()

    assert gap(1, 1, 2) < 1e-6 and gap(2, 1, 2) < 1e-6
    assert gap(1, 2) > 0.05 and gap(2, 1) > 0.05  # the experts do depart from the base
    assert gap(1, 1, 3) < 1e-6 and gap(3, 1, 3) > 0.02


def test_the_causal_sampler_draws_that_joint():
    tables, inputs, objective = Tabular(), [], models.Causal(reads="vectors")

    def backbone(x, conditions, cache):
        inputs.append(x[:, 0, 0].long())
        before = torch.stack(inputs, dim=1)[:, 1:].tolist()
        return torch.stack(list(map(tables.logits, conditions.tolist(), before)))[:, None]

    backbone.width = 1
    objective.build(TokenSpace((1, 1, 4), 1, torch.tensor([[0.0], [1]])), backbone)
    objective.embed = objective.head.logits = torch.nn.Identity()
    base, first, second = (torch.full((4000,), table) for table in range(3))
    terms = Terms.compose(base, [(1.0, first), (1.0, second)])
    ids = objective.sample(backbone, terms, Noise(range(4000)), models.Sampling())
    found = (ids @ torch.tensor([8, 4, 2, 1])).bincount(minlength=16) / 4000
    torch.testing.assert_close(found, tables.joint(1, 2).flatten(), atol=0.02, rtol=0)


@given(
    st.lists(st.lists(st.sampled_from([0, 1e-30, 0.3, 1]), min_size=3, max_size=3).filter(any), min_size=2),
    st.data(),
)
def test_zero_probabilities_never_give_nan(rows, data):
    weights = [data.draw(st.sampled_from([-2.0, -1.0, 0.0, 0.5, 1.0, 3.0])) for _ in rows[1:]]
    base, *experts = torch.tensor(rows).float().log()[:, None]
    terms = Terms.compose(base, list(zip(weights, experts, strict=True)))
    assert terms.mix(terms.conditions).softmax(-1).sum().item() == pytest.approx(1)


def test_what_is_impossible_for_the_base_and_all_experts_or_for_one_expert_stays_so():
    base, first, second = torch.tensor([[0, 0.2, 0.4, 0.4], [0, 0, 0.5, 0.5], [0, 0.2, 0.2, 0.6]]).log()[
        :, None
    ]
    terms = Terms.compose(base, [(1.0, first), (1.0, second)])
    assert terms.mix(terms.conditions).softmax(-1)[0].tolist() == pytest.approx([0, 0, 0.25, 0.75])


def test_the_diagnostics_tell_disjoint_experts_from_overlapping_ones():
    wider = ([0.5, 0, 0, -1], torch.diag(torch.tensor([4.0, 1, 1, 1])))  # its mean is the base's
    against = ([0.5, 0, -2, -1], torch.eye(4))
    alone = [sampled(BASE, [expert], steps=20) for expert in (BASE, FIRST, SECOND, wider, against)]
    found = overlap(alone[0], alone[1:])
    assert found["overlapping"] == [[0, 2], [1, 3]]
    assert (found["by_position"][0][1], found["in_mean"][0][1]) == pytest.approx((0, 0), abs=1e-4)
    assert (found["by_position"][1][3], found["in_mean"][1][3]) == pytest.approx((1, -1), abs=1e-4)
    assert found["departure"][3] == pytest.approx([0, 0, 4, 0], abs=0.05)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("color=blue", ("own", "color=blue", 1, None)),
        ("not 0.5 * color=blue in left", ("own", "color=blue", -0.5, "left")),
        (
            "-2*red circle at 0,3 in 0-1,2 from my runs/a in b",
            ("my runs/a in b", "red circle at 0,3", -2, "0-1,2"),
        ),
        (r"note=made in china \from clay", ("own", r"note=made in china \from clay", 1, None)),
    ],
)
def test_terms_are_read(text, expected):
    term = read_term(text, "own", str)
    assert (term.model, term.condition, term.weight, term.region) == expected


@given(
    st.lists(st.sampled_from(["not ", "1e999", "2", ".", "*", " in ", "left", "0-1,", " from ", "a=b", "\n"]))
)
def test_any_text_is_a_term_or_a_clear_error(words):
    try:
        term = read_term("".join(words), None, str)
    except VislabError:
        return
    assert term.condition in "".join(words) and abs(term.weight) < float("inf")


def test_regions():
    assert region_mask("1,1-2", (2, 3)).tolist() == [[0, 0, 0], [0, 1, 1]]
    for first, second in (("left", "right"), ("top", "bottom")):
        assert (region_mask(first, (3, 5)) + region_mask(second, (3, 5)) == 1).all()
    assert region_mask("left", (1, 2)).tolist() == [[1, 0]] and region_mask("top", (2, 1))[0] == 1
    for wrong in ("0-2,0", "1-0,0", "middle", torch.ones(3, 3), 2 * torch.ones(2, 2)):
        with pytest.raises(VislabError):
            region_mask(wrong, (2, 2))
