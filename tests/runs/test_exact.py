"""Requests by exact value, sweeps, and the values that judges measure."""

import json
import shutil

import pandas as pd
import pytest
import torch
from painter import DATA, painter

from vislab import load_run
from vislab.compose import Term, compose
from vislab.errors import VislabError
from vislab.metrics.gauge import cached_regression
from vislab.metrics.judges.clips import ClipJudge
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.learned import LearnedJudge
from vislab.runtime import seeded

RED_CIRCLE = "shape=circle,color=red"


def assert_shows(run, images, **expected):
    measured = run.measure(images)
    for name, value in expected.items():
        values = measured[name.replace("_", ".")]
        torch.testing.assert_close(values, torch.as_tensor(value).expand_as(values), atol=0.004, rtol=0)


def test_an_exact_value_stands_in_place_of_a_class_or_within_one():
    run = painter()
    cell = {"shape": "triangle", "color": "blue"}
    assert_shows(run, run.sample(cell | {"size.radius": 0.26}, 3), size_radius=0.26)
    within = run.sample(cell | {"size": "small", "Size.Radius": "0.19", "color.g": 0.5}, 3)
    by_class = run.measure(run.sample(cell | {"size": "small"}, 3))
    assert_shows(run, within, size_radius=0.19, color_g=0.5, color_b=by_class["color.b"])
    assert by_class["color.b"].std() > 0.01
    assert run.measure(torch.ones(1, 3, 16, 16))["size.radius"].isnan().all()


@pytest.mark.parametrize("how", ["compose", "sampling"])
def test_compositions_take_exact_values(how):
    run = painter()
    if how == "compose":  # the terms inherit the base's green, and the second replaces its radius
        base = Term(run, f"{RED_CIRCLE},color.g=0.4,size.radius=0.33")
        images = compose([Term(run, "shape=triangle"), Term(run, "size.radius=0.29")], base, n=2)
    else:
        images = run.sample("shape=triangle,color=red,color.g=0.4,size.radius=0.29", 2, compose="seen")
    assert_shows(run, images, size_radius=0.29, color_g=0.4)


def test_a_sweep_changes_one_value_and_keeps_the_noise():
    run, start = painter(), f"{RED_CIRCLE},size.radius=0.15"
    images = run.sweep(start, "size.radius=0.35", points=3, n=2, seed=4)
    assert torch.equal(images[0], run.sample(start, 2, seed=4))
    reds = run.measure(images[0])["color.r"]
    for point, radius in zip(images, (0.15, 0.25, 0.35), strict=True):
        assert_shows(run, point, size_radius=radius, color_r=reds)
    purple = run.measure(run.sweep(start, "color=blue", points=3, n=1)[1])
    assert [purple["color.r"].item(), purple["color.b"].item()] == pytest.approx([0.5, 0.5], abs=0.02)


@pytest.mark.parametrize(
    ("conditioning", "start", "end", "message"),
    [
        ({}, "size.radius=big", None, "finite number"),
        ({}, "size.radius=1e99", None, "finite number"),
        ({}, "size.radios=0.2", None, "Did you mean 'size.radius'"),
        ({}, "size.radius=0.2,size.radius=0.3", None, "twice"),
        ({}, "size=large,size.radius=0.17", None, "nearer to the class small"),
        ({}, "size=large,size.radius=0.05", None, "nearer to the class small"),
        ({}, "size=large,color.r=0.1,color.b=0.9", None, "nearer to the class blue"),
        ({}, "size=large", "color.r=0.1,color.b=0.9", "nearer to the class blue"),
        ({}, "size=large,shape.corners=3", None, "no exact values for shape"),
        ({}, "color.r=0.3", None, "gives no size"),
        ({"quantised": True}, "size.radius=0.2", None, "quantised"),
        ({"hidden": ["size"]}, "size.radius=0.2", None, "hides size"),
        ({}, "size=large", "shape=triangle", "no exact values for shape"),
        ({}, "size=large", "size=large", "another value"),
    ],
)
def test_a_request_that_cannot_act_is_refused(conditioning, start, end, message):
    run, start = painter(**conditioning), f"{RED_CIRCLE},{start}"
    with pytest.raises(VislabError, match=message):
        run.sweep(start, end) if end else run.sample(start)


def test_part_of_a_colour_needs_a_class():
    with pytest.raises(VislabError, match=r"Also give color\.g, color\.b, or a class"):
        painter().sample("shape=circle,size=large,color.r=0.3")


def test_sample_writes_a_sweep_with_its_values_and_nearest_classes(trained, tmp_path, vislab, refused):
    flags = ["sample", trained, "--factors", f"{RED_CIRCLE},size.radius=0.15", "-n", 2, "--points", 3]
    assert "--points goes with --to" in refused(*flags, "--out", tmp_path)
    vislab(*flags, "--to", "size.radius=0.31", "--out", tmp_path)
    table = pd.read_csv(tmp_path / "metadata.csv")
    assert table["size.radius"].tolist() == pytest.approx([0.15, 0.15, 0.23, 0.23, 0.31, 0.31])
    assert table["size"].tolist() == ["small"] * 4 + ["large"] * 2


def test_a_run_stored_without_names_takes_them_from_its_dataset(trained, tmp_path):
    run, request = shutil.copytree(trained, tmp_path / "run"), f"{RED_CIRCLE},size.radius=0.25"
    provenance = json.loads((run / "provenance.json").read_text())
    assert provenance.pop("exact_names") == {"color": ["r", "g", "b"], "size": ["radius"]}
    (run / "provenance.json").write_text(json.dumps(provenance))
    assert torch.equal(load_run(run).sample(request, 1), load_run(trained).sample(request, 1))
    provenance["fingerprints"]["data"] = "another"
    (run / "provenance.json").write_text(json.dumps(provenance))
    load_run(run).sample(f"{RED_CIRCLE},size=large", 1)
    with pytest.raises(VislabError, match=r"Only its dataset has the names.*is not the data"):
        load_run(run).sample(request, 1)


def test_a_regression_measures_beside_a_learned_judge_and_leaves_it_as_it_was(monkeypatch):
    run, rows = painter(), DATA.rows("test")
    with seeded(0):
        run.evaluator.jury = Jury({"learned": LearnedJudge((2, 2, 2), 16)})
    before, images = run.jury.fingerprints, DATA.source.images(rows)
    measured = run.measure(images)
    for factor, name, most in (("size", "radius", 0.03), ("color", "b", 0.1)):
        truth = torch.from_numpy(DATA.source.table.exact[factor][name][rows])
        assert (measured[f"{factor}.{name}"] - truth).square().mean().sqrt() < most
    assert run.jury.fingerprints == before
    monkeypatch.setattr("vislab.metrics.gauge._ridge", None)  # it is cached
    assert torch.equal(run.measure(images)["color.r"], measured["color.r"])


def test_a_regression_measures_clips(monkeypatch):
    stills = DATA.source.images
    monkeypatch.setattr(DATA.source, "images", lambda rows: stills(rows)[:, None].expand(-1, 2, -1, -1, -1))
    with seeded(0):
        regression = cached_regression(ClipJudge((2, 2, 2), 16, [False] * 3), DATA.source)
    rows = DATA.rows("test")
    truth = torch.from_numpy(DATA.source.table.exact["size"]["radius"][rows])
    assert (regression.read_values(DATA.source.images(rows))["size.radius"] - truth).abs().mean() < 0.03
