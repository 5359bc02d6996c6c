"""Composing trained runs, by the API, the command and a study."""

import copy
import json

import pandas as pd
import pytest
import torch
import yaml
from conftest import TINY, randomise
from PIL import Image
from planted import planted

from vislab import load_run, models
from vislab.compose import Term, compose, diagnose
from vislab.datasets.builtin.objects2d import Objects2D, exact_values, read_layout, write_layout
from vislab.datasets.registry import Data
from vislab.errors import VislabError
from vislab.metrics.judges.corruptions import CORRUPTIONS
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.shapes.detector import Detector
from vislab.models.generator import Generator
from vislab.probes import record
from vislab.runs import prompts
from vislab.splits import Split, load_split
from vislab.tokenizers import LocalFSQ

BASE, FAR = "shape=circle,color=red,size=large", "shape=triangle,color=blue,size=small"
OBJECTIVES = {
    "dit": models.Denoising(),
    "maskgit": models.Masked(),
    "mar": models.Masked(models.TokenDiffusion(steps=3), "vectors"),
    "ordinal": models.Masked(models.Ordinal(), "vectors"),
    "ar": models.Causal(),
}


@pytest.fixture
def random_run(trained):
    def make(objective, width=16, **conditioning):
        run = load_run(trained)
        parts = (copy.deepcopy(objective), models.Backbone(width, 2, 2), models.Conditioning(**conditioning))
        run.generator = randomise(Generator(*parts, run.tokenizer.space(), run.split.space, [0, 0, 0])).eval()
        run.bf16 = False
        return run

    return make


def agreement(first, second):
    """Sums in another order round differently, which may flip a rare token."""
    return ((first - second).abs().amax((1, 2, 3)) < 1e-5).float().mean()


@pytest.mark.parametrize("name", OBJECTIVES)
def test_one_rule_for_plain_sampling_guidance_and_separate_models(name, random_run):
    run = random_run(OBJECTIVES[name], null=0.1)
    twin, wider = copy.deepcopy(run), random_run(OBJECTIVES[name], width=24, null=0.1)
    plain = run.sample(FAR, 8, seed=3)
    assert torch.equal(compose([Term(run, FAR)], n=8, seed=3), plain)
    assert torch.equal(compose([Term(run, FAR), Term(wider, BASE, 0)], Term(wider, BASE), 8, 3), plain)
    guided = run.sample(FAR, 8, seed=3, guidance=3)
    assert torch.equal(compose([Term(run, FAR, 3)], n=8, seed=3), guided) and agreement(guided, plain) < 0.2
    assert agreement(compose([Term(run, FAR, 3)], Term(twin), 8, 3), guided) > 0.8
    cancelled = compose([Term(run, FAR), Term(wider, BASE)], Term(wider, BASE), 8, 3)
    assert agreement(cancelled, plain) > 0.8
    assert agreement(compose([Term(run, FAR), Term(wider, FAR)], Term(wider, BASE), 8, 3), plain) < 0.2


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_region_gets_its_expert_and_the_rest_the_base(name, random_run):
    run = random_run(OBJECTIVES[name])
    for block in run.generator.backbone.blocks:  # so that no token sees another, but for `ar` the one before
        block.attention.out.weight.data.zero_()
    run.tokenizer.decode = lambda tokens: run.tokenizer.space().complete(tokens).ids.view(-1, 4, 4)

    def drawn(weight, region=None):
        return compose([Term(run, FAR, weight, region)], Term(run, BASE), 4)

    expert, base, mixed = drawn(1), drawn(0), drawn(1, "top" if name == "ar" else "0-1,1-3")
    inside = (slice(None), slice(0, 2), slice(0 if name == "ar" else 1, 4))
    assert torch.equal(mixed[inside], expert[inside]) and not torch.equal(base[inside], expert[inside])
    assert not torch.equal(mixed[:, 2:], expert[:, 2:])
    assert name == "ar" or (
        torch.equal(mixed[:, 2:], base[:, 2:]) and torch.equal(mixed[..., 0], base[..., 0])
    )


def test_seen_conditions_add_up_to_a_held_out_cell_in_a_planted_model():
    run = planted(neurons=[[0], [1], [2]]).run
    base, rows = Term(run, "a=off,b=off,c=off"), []
    run.generator.backbone.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    images = compose([Term(run, "a=on"), Term(run, "c=on", region="left")], base, n=2)
    torch.testing.assert_close(images[0, :, 0], torch.tensor([[1.0, 1], [0, 0], [1, 0]]), atol=0.01, rtol=0)
    assert diagnose([Term(run, "a=on"), Term(run, "c=on")], base)["overlapping"] == [[0, 1]]
    assert not diagnose([Term(run, "a=on", region="left"), Term(run, "c=on", region="right")], base)[
        "overlapping"
    ]
    rows.clear()
    assert all(level["accuracy"] == 1 for level in run.evaluate(n=1, compose="seen")["levels"].values())
    assert rows == [1, 1, 1, 3, 1, 3, 3, 4]  # seen cells go alone, and each departure adds one term


def test_the_base_of_a_cell_uses_seen_cells_only():
    split = load_split("shapes3d")
    for cell in split.cells():
        codes = list(split.space.codes(cell))
        base = prompts.seen_base(split, codes)
        assert not any(split.levels[(*base[:f], codes[f], *base[f + 1 :])] for f in range(3))
    space = load_split("shapes2d").space
    diagonal = Split.explicit(
        space, [cell for cell in space.cells() if space.format(cell) not in (BASE, FAR)]
    )
    with pytest.raises(VislabError, match="no seen cells add up"):
        prompts.seen_base(diagonal, [0, 0, 1])


def test_what_cannot_be_composed_is_refused_with_the_reason(random_run):
    dit, maskgit, givt = map(
        random_run, (models.Denoising(), models.Masked(), models.Masked(models.Mixture()))
    )
    retrained, rescaled, rescaled_ids = map(copy.deepcopy, (dit, dit, maskgit))
    next(retrained.tokenizer.parameters()).data += 1
    rescaled.tokenizer.std *= 2
    rescaled_ids.tokenizer.std *= 2
    compose([Term(maskgit, FAR), Term(rescaled_ids, FAR)], Term(maskgit, BASE), 1)  # ids have no scale
    for terms, base, message in [
        ([Term(dit, FAR), Term(retrained, FAR)], Term(dit, BASE), "different tokenizers"),
        ([Term(dit, FAR)], Term(rescaled, BASE), "different latent scales"),
        ([Term(dit, FAR)], Term(random_run(models.Denoising("noise")), BASE), "schedules .data; noise"),
        ([Term(dit, FAR)], Term(maskgit, BASE), "different objectives"),
        ([Term(givt, FAR, 2)], Term(givt, BASE), "Mixture cannot add up"),
        ([Term(dit, FAR, 2)], None, "never trained on the null condition"),
        ([Term(dit, "color=blue")], None, "never trained with some factors left out"),
        ([Term(dit, FAR)], Term(dit, BASE, 2), "neither a weight"),
        ([], None, "at least one"),
    ]:
        with pytest.raises(VislabError, match=message):
            compose(terms, base, 1)
    for run, changes, message in [
        (maskgit, {"corrector": 1}, "Only a denoising model"),
        (dit, {"compose": "unconditional"}, "never trained"),
        (dit, {"compose": "empty"}, "seen or unconditional"),
        (givt, {"compose": "seen"}, "cannot compose"),
    ]:
        with pytest.raises(VislabError, match=message):
            run.sample(FAR, 1, **changes)


def test_factors_add_up_over_the_null_condition_and_the_corrector_is_seeded(random_run):
    run = random_run(models.Denoising(), dropout=0.1)
    terms = [Term(run, part) for part in FAR.split(",")]
    seen = []
    run.generator.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    compose(terms, n=1, steps=1), run.sample(FAR, 1, steps=1, compose="unconditional")
    assert len(seen[0]) == 4 and torch.equal(*seen)
    corrected = compose(terms, n=4, corrector=1)
    assert agreement(corrected, compose(terms, n=4)) < 0.3
    assert agreement(corrected[:2], compose(terms, n=2, corrector=1)) == 1


def test_the_command_draws_and_diagnoses(trained, tmp_path, vislab, refused):
    out, terms = tmp_path / "out.png", ("color=blue in left", f"not 0.5 * size=small in right from {trained}")
    result = json.loads(
        vislab("compose", trained, *terms, "--base", BASE, "--out", out, "--diagnose", "--json")
    )
    assert sum(result["read"].values()) == 16 and result["by_position"][0][1] == 0
    assert Image.open(out).size == (6 * 132, 3 * 132)
    assert "Overlapping" in vislab("compose", trained, *terms, "--base", BASE, "--diagnose")
    assert "null condition" in refused("compose", trained, f"2 * {FAR}", "--out", tmp_path / "no.png")
    assert "Choose from: red, blue" in refused(
        "compose", trained, "color=green", "--out", tmp_path / "no.png"
    )
    assert "Unknown sampling setting" in refused("compose", trained, FAR, "--out", out, "--set", "seed=3")
    assert "--out" in refused("compose", trained, FAR)
    assert not (tmp_path / "no.png").exists()


def test_the_detector_counts_and_places_objects_and_rejects_corruptions():
    source, detector = Objects2D(per_cell=12), Detector(list(range(9)))
    rows = source.table.rows()
    images, layouts = source.images(rows), source.layouts
    reading = detector.read(images)
    assert torch.equal(reading.layout, layouts) and reading.well_formed.all()
    assert (
        reading.classes[:, 0].tolist() == (layouts > 0).sum(1).tolist() == source.table.labels[:, 0].tolist()
    )
    assert all(torch.equal(read_layout(write_layout(layout)), layout) for layout in layouts)
    full, split = slice(-36, None), load_split("objects2d")
    torch.manual_seed(0)
    wrong = {name: corrupt(images[full], images[full].flip(0)) for name, corrupt in CORRUPTIONS.items()}
    wrong |= {"mirrored": images[full].flip(3), "shifted": images[full].roll(8, 3)}
    for name, its in wrong.items():
        tally = Jury({"detector": detector}).tally(split, [(its, reading.classes[full, 0], layouts[full])])
        assert tally.sum(0)[2] <= 1, name
    trained_on = Data(source, split).rows("train", [0])
    assert set((layouts[trained_on] > 0).sum(1).tolist()) == {0, 1}
    assert [split.level({"objects": count}) for count in (0, 1, 2, 8)] == [0, 0, 1, 7]


def test_a_written_scene_is_the_image_that_it_names():
    source = Objects2D(per_cell=2)
    source.layouts[0] = read_layout("Blue  triangle at 0, 3 + red circle at 2,1")
    (image,) = source.images(source.table.rows()[:1])
    assert image[:, 8, 56].argmax() == 2 and image[:, 40, 24].argmax() == 0
    assert (image[:, :16, 48:] < 0.5).sum() < (image[:, 32:48, 16:32] < 0.5).sum() and image[
        :, 48:
    ].min() == 1
    for text in (
        "red square at 0,0",
        "red circle at 4,0",
        "red circle",
        "red circle at 0,0 + blue circle at 0,0",
    ):
        with pytest.raises(VislabError):
            read_layout(text)


def test_a_local_token_depends_on_its_own_patch_alone():
    tokenizer = LocalFSQ()
    tokenizer.build(64)
    randomise(tokenizer).eval()
    images = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0)).repeat(2, 1, 1, 1)
    images[1, :, 16:32, 32:48] = 0
    changed = tokenizer.reconstruct(images).diff(dim=0).abs().amax((0, 1)) > 1e-6
    assert changed[16:32, 32:48].sum() == changed.sum() > 0


@pytest.mark.slow
def test_the_study_trains_once_and_asks_for_each_object_as_a_term(tmp_path, vislab, refused):
    study, out = tmp_path / "scenes.yaml", tmp_path / "out"
    arms = {"empty": {"model.sampling.compose": "empty"}, "null": {"model.sampling.compose": "unconditional"}}
    base = TINY | {"config": ["objects2d", "ar"], "model.conditioning.null": 0.1}
    study.write_text(yaml.safe_dump({"base": base, "arms": arms}))
    vislab("study", study, "--out", out)
    results = pd.read_csv(out / "results.csv", keep_default_na=False).query("step == 6")
    five = results[results.cell == "objects=5"].set_index(["arm", "metric"])
    assert set(five.level) == {4} and five.value["null", "real_accuracy"] == 1
    assert (out / "figures" / "counts.png").exists()
    assert "Seen & objects=2 & objects=3" in (out / "figures" / "accuracy.tex").read_text()

    folder = out / "runs" / "empty" / "seed0"
    run, told = load_run(folder), []
    run.generator.conditioner.register_forward_pre_hook(lambda _, inputs: told.append(inputs[0].exact))
    run.sample("objects=3", 2), run.sample("objects=3", 2, compose=None)
    empty, *singles, whole = told
    assert not empty.any() and [single.sum(1).tolist() for single in singles] == [[1, 1]] * 3
    assert torch.equal(sum(singles), whole)

    told.clear()
    compose([Term(run, "blue circle at 1,1", 2)], Term(run, "red circle at 0,0"), n=1)
    assert torch.equal(
        told[1][0], exact_values(read_layout("red circle at 0,0 + blue circle at 1,1")[None])[0]
    )
    assert "judge reads" in vislab(
        "compose", folder, "red circle at 0,0", "blue circle at 3,3", "--out", out / "a.png"
    )
    record(run, "blocks.0.neurons", torch.ones(1, 3, 64, 64), "red circle at 0,0 + blue circle at 1,1")
    assert torch.equal(told[-1], told[1])
    assert "no counts" in refused("probe", "decode", folder)
    assert "layout" in refused("evaluate", "--samples", folder / "samples", "--dataset", "objects2d")
