"""Hooks and probes on runs of every objective, through the commands, the scripts and a study."""

import json
import runpy
import shutil

import pandas as pd
import pytest
import torch
import yaml
from conftest import ROOT, TINY, fit, randomise

from vislab import load_run
from vislab.errors import VislabError
from vislab.probes import Circuits, Heads, hooked, record, sites
from vislab.probes.circuits import integrated_gradients, patching
from vislab.probes.subject import Subject

CELL = "shape=circle,color=red,size=large"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    flags = ("--model.evaluation.keep_every=3", "--model.conditioning.entry=prefix")
    return fit(tmp_path_factory.mktemp("kept") / "run", *flags, model="maskgit-jepa")


def hook_count(run):
    return sum(len(part._forward_hooks) for part in run.generator.modules())


def test_hooks_replace_activations_and_leave_no_trace(trained):
    run = load_run(trained)
    randomise(run.generator)
    plain = run.sample(CELL, 2)
    with hooked(run, dict.fromkeys(sites(run), lambda x: None)):
        assert hook_count(run) == 16 and torch.equal(run.sample(CELL, 2), plain)
    for site in sites(run)[:4]:
        with hooked(run, {site: torch.zeros_like}):
            assert not torch.equal(run.sample(CELL, 2), plain)
    with pytest.raises(ZeroDivisionError), hooked(run, {"blocks.0.neurons": lambda x: 1 / 0}):
        run.sample(CELL, 2)
    with pytest.raises(VislabError, match="tensor of shape"), hooked(run, {"blocks.0.neurons": torch.sum}):
        run.sample(CELL, 2)
    wrong = {"blocks.0.neurons": torch.zeros_like, "blocks.4.neurons": torch.zeros_like}
    with pytest.raises(VislabError, match=", ".join(sites(run))), hooked(run, wrong):
        pass
    assert hook_count(run) == 0 and torch.equal(run.sample(CELL, 2), plain)


@pytest.mark.parametrize("model", ["maskgit", "givt", "mar", "ar", "dit"])
def test_every_objective_can_be_recorded_and_attributed(model, tmp_path):
    extra = ["--model.objective.prediction=noise"] if model == "dit" else []
    folder = fit(tmp_path / "run", "--trainer.max_steps=1", *extra, model=model)
    run = load_run(folder)
    randomise(run.generator)
    images, last = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0)), "blocks.3.residual"
    found = record(run, sites(run), images, CELL)
    shapes = [(2, 2, 16, 16), (2, 2, 16, 8), (2, 16, 32), (2, 16, 16)]
    assert [found[site].shape for site in sites(run)[:4]] == shapes
    torch.testing.assert_close(
        record(run, last, images[:1], [CELL])[last], found[last][:1], atol=1e-4, rtol=0
    )

    def image_matters(noise):
        first, second = (record(run, last, of, CELL, noise=noise)[last] for of in (images, 1 - images))
        return not torch.equal(first, second)

    assert image_matters(0) and image_matters(1) == (model in ("ar", "dit"))

    # The neurons' parts add up to what patching the whole layer does.
    subject = Subject(run, run.training_data.open())
    one, other = next(Circuits(n=2).pairs(subject, ("color", "red"), 0))
    site = "blocks.1.neurons"
    own, swapped = (of.record([site])[site] for of in (one, other))
    whole = (one.loss({site: lambda x: swapped}) - one.loss()).item()
    assert abs(whole) > 1e-3
    assert integrated_gradients(one, site, own, swapped, 32).sum().item() == pytest.approx(whole, rel=0.02)
    assert not patching(one, site, own, torch.arange(3)).any()
    assert all(weight.grad is None for weight in run.generator.parameters())


def test_kept_checkpoints_open_and_step_0_is_where_training_began(kept, tmp_path):
    def weights(folder, step):
        return load_run(folder, step=step).generator.state_dict()

    flags = ("--model.conditioning.entry=prefix", "--trainer.max_steps")
    for step in (0, 3):
        shorter = fit(tmp_path / str(step), *flags, step, model="maskgit-jepa")
        torch.testing.assert_close(weights(kept, step), weights(shorter, None), rtol=0, atol=0)
    with pytest.raises(VislabError, match="0, 3, 6"):
        load_run(kept, step=2)


@pytest.mark.parametrize(
    ("name", "flags", "figures"),
    [
        ("heads", [], ["heads", "heads-responses-1", "heads-attention-1"]),
        ("circuits", ["--patch", 3, "--steps", 1], ["circuits"]),
        ("ablate", ["--units", "heads", "--method", "patch", "--controls", 1], ["ablate-0", "ablate-1"]),
        ("decode", [], ["decode"]),
        ("trace", [], ["trace"]),
    ],
)
def test_a_probe_compares_runs_in_json_and_figures(name, flags, figures, trained, kept, tmp_path, vislab):
    scope = ("-n", 3, "--layers", "1,3", "--factors", "size,color")
    document = json.loads(vislab("probe", name, trained, kept, *scope, *flags, "--json"))
    (out,) = (tmp_path / "runs" / "probes").iterdir()
    assert json.loads((out / f"{name}.json").read_text()) == document
    assert [(of["run"], of["layers"], of["factors"]) for of in document["runs"]] == [
        (str(run), [1, 3], ["color", "size"]) for run in (trained, kept)
    ]
    assert all((out / f"{figure}.{kind}").exists() for figure in figures for kind in ("png", "pdf"))


def test_a_probe_follows_training_and_keeps_an_earlier_result(kept, tmp_path, vislab, refused):
    flags = ("probe", "circuits", kept, "-n", 2, "--layers", 0, "--out", tmp_path / "out")
    assert "step 3" in vislab(*flags, "--over-training")
    written = (tmp_path / "out" / "circuits.json").read_text()
    overlaps = {of["step"]: of["summary"]["overlap"] for of in json.loads(written)["runs"]}
    assert list(overlaps) == [0, 3, 6] and overlaps[0] is None and overlaps[6] is not None
    assert (tmp_path / "out" / "circuits-over-training.png").exists()
    assert "holds another result" in refused(*flags)
    assert (tmp_path / "out" / "circuits.json").read_text() == written


def test_an_untrained_network_hears_nothing_of_the_condition(trained):
    (result,) = Heads(n=4).run(trained)["runs"]
    trained, untrained = result["sources"], result["untrained"]["sources"]
    assert untrained["both"] == untrained["image"] and trained["both"] != trained["image"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["heads", "--layers", 4], "Choose from: 0, 1, 2, 3"),
        (["circuits", "--factors", "colour"], "Choose from: shape, color, size"),
        (["heads", "--cell", "shape=square"], "Choose from: circle, triangle"),
        (["decode", "--noise", "nan"], "0 to 1"),
        (["ablate", "--share", 2], "up to 1"),
        (["heads", "-n", 1], "from 2"),
        (["heads", "-n", 2], "Raise -n"),
        (["heads", "--over-training"], "keep_every"),
    ],
)
def test_mistakes_are_named(flags, message, trained, refused, tmp_path):
    assert message in refused("probe", flags[0], trained, *flags[1:])
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem == "trace"))
        for path in sorted((ROOT / "probes").glob("*.py"))
    ],
)
def test_the_scripts_run(script, trained, tmp_path, capsys):
    runpy.run_path(str(script))["main"](str(tmp_path), str(trained))
    assert str(trained) in capsys.readouterr().out
    assert list(tmp_path.rglob(f"{script.stem}.json"))


@pytest.mark.slow
def test_a_study_probes_its_runs_and_compares_them(tmp_path, vislab, refused):
    study, out = tmp_path / "looks.yaml", tmp_path / "out"

    def write(**probes):
        content = {"base": TINY, "arms": ["dit", "maskgit"], "seeds": [0], "probes": probes}
        study.write_text(yaml.safe_dump(content))
        return "study", study, "--out", out

    assert "Choose from: 0, 1, 2, 3" in refused(*write(heads={"layers": [7]}))
    assert "Choose from: circle" in refused(*write(heads={"cell": "shape=nope"}))
    mixture = ("--arms", "maskgit", "--set", "model.objective.head=vislab.models.Mixture")
    assert "Patching needs" in refused(*write(ablate={"method": "patch"}), *mixture)
    assert "Did you mean 'floor'" in refused(*write(heads={"flor": 1}))
    assert "Did you mean 'heads'" in refused(*write(head=None))
    readout = {"probe": "decode", "n": 4, "compare": ["dit > maskgit"]}
    vislab(*write(readout=readout))
    probed = pd.read_csv(out / "probes.csv").query("metric == 'level2'").set_index("arm").value
    alone = json.loads(vislab("probe", "decode", out / "runs" / "dit" / "seed0", "-n", 4, "--json"))
    assert probed["dit"] == pytest.approx(alone["runs"][0]["summary"]["level2"])
    gap = f"{100 * (probed['dit'] - probed['maskgit']):+.1f} & inconclusive"
    assert gap in (out / "figures" / "probe_claims.tex").read_text()
    assert "holds another probe" in refused(*write(readout=readout | {"n": 3}))
    shutil.rmtree(out / "runs")
    vislab("report", out)
    assert "readout: untrained.level2" in (out / "report.html").read_text()


@pytest.mark.parametrize(
    "ask",
    [
        sites,
        lambda model: record(model, "blocks.0.out", torch.zeros(1, 3, 32, 32), CELL),
        lambda model: hooked(model, {}).__enter__(),
        Heads().run,
        lambda model: Heads().run([model]),
    ],
)
def test_another_kind_of_model_is_refused(ask):
    with pytest.raises(VislabError, match=r"needs .*run.* but got a Linear"):
        ask(torch.nn.Linear(2, 2))
