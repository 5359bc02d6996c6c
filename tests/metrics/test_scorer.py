"""Another lab's model is asked, scored and reported as vislab's own are."""

import json
import random
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, TINY_SETTINGS, call
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from notebooks import execute
from torch.nn import functional as F
from torch.utils.data import DataLoader

from vislab import load_run
from vislab.datasets import Table, load_dataset
from vislab.datasets.builtin.shapes2d import coverage, paint
from vislab.datasets.labelled.folder import write_folder
from vislab.errors import VislabError
from vislab.io.files import exclusive
from vislab.metrics import load_scorer
from vislab.runs.prompts import ScenePrompts
from vislab.runs.sampler import Sampler
from vislab.studies import add_results
from vislab.training import ScoreSamples

DATA = ("--dataset", "shapes2d", "--option", "per_cell=20")


def perfect(labels, exact):
    centre = 0.5 + 0.04 * (torch.rand(len(labels), 2) - 0.5)
    return paint(coverage(labels[:, 0].bool(), centre, exact[:, 3], 32), exact[:, :3])


def never_a_triangle_if_small(labels, exact):
    shape = labels[:, :1] * (1 - labels[:, 2:])
    return perfect(shape, exact)


@pytest.fixture(scope="module")
def scorer(trained):
    return load_scorer("shapes2d", per_cell=20, judges_from=trained)


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    out = tmp_path_factory.mktemp("study") / "study"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "vislab.studies.workers.pool.run_local", lambda tasks, **_: [t.work() for t in tasks] and []
        )
        call("study", "smoke", "--arms", "dit", "--seeds", "0-2", "--out", out, *SETTINGS)
    return out


SETTINGS = ["--set", *TINY_SETTINGS, "tokenizer.config=pixels", "tokenizer.trainer.max_steps=0"]


@pytest.fixture
def study(finished_study, tmp_path, monkeypatch):
    monkeypatch.setattr("vislab.studies.outside.write_report", lambda _: None)  # it is slow to draw
    return shutil.copytree(finished_study, tmp_path / "study")


def accuracies(scores):
    return [cell["accuracy"] for cell in scores["cells"] if cell["n"]]


def save_folder(path, scorer, images, labels):
    write_folder(path, Table(scorer.split.space, list(map(str, range(len(labels)))), labels), images)
    return path


def test_the_dataset_gives_the_values_that_draw_its_images():
    data = load_dataset("shapes2d", levels=[0], exact=True, per_cell=4)
    assert data.exact_names == ["color.r", "color.g", "color.b", "size.radius"]
    images, labels, exact = next(iter(DataLoader(data, 16)))
    centre = torch.from_numpy(data.source.centre[data.rows])
    redrawn = paint(coverage(labels[:, 0].bool(), centre, exact[:, 3], 32), exact[:, :3])
    torch.testing.assert_close(images, redrawn, atol=1 / 255, rtol=0)
    assert len(load_dataset("shapes2d", per_cell=4)[0]) == 2


def test_requests_are_those_of_a_run(scorer, trained):
    run, given = load_run(trained), []
    run.generator.conditioner.register_forward_pre_hook(lambda _, arguments: given.append(arguments[0]))
    run.evaluate(n=3, seed=5)
    torch.testing.assert_close(scorer.requests(3, seed=5), tuple(given[0]), atol=0, rtol=0)


def test_planted_models_get_their_known_scores(scorer):
    scores = scorer.evaluate(perfect, n=8)
    assert accuracies(scores) == [1] * 8 and scores["levels"]["2"]["well_formed_accuracy"] == 1
    assert scores["levels"]["2"]["real_accuracy"] == 1
    assert scores["levels"]["2"]["untrained_well_formed_accuracy"] == 0
    assert scores["warnings"] == scorer.ruler.warnings
    assert accuracies(scorer.evaluate(never_a_triangle_if_small, n=8, batch_size=5)) == [1] * 5 + [0, 1, 0]


@pytest.mark.parametrize("size", [32, 48])
def test_it_equals_the_command_on_the_same_images(scorer, trained, tmp_path, vislab, monkeypatch, size):
    monkeypatch.setattr("vislab.metrics.scorer.cached_judges", lambda *_, **__: trained / "judge.pt")
    labels, exact = scorer.requests(8)
    images = perfect(labels, exact) + torch.linspace(0, 0.6, 64).view(-1, 1, 1, 1) * torch.randn(
        64, 3, 32, 32
    )
    images = F.interpolate(images.clamp(0, 1), size)
    folder = save_folder(tmp_path, scorer, images, labels)
    printed = json.loads(vislab("evaluate", "--samples", folder, *DATA, "--json"))
    assert 0 < printed["levels"]["0"]["well_formed_accuracy"] < 1
    assert scorer.score(images, labels) == printed
    assert scorer.score(images.mul(255).round().byte(), list(map(scorer.split.space.cell, labels))) == printed


def test_the_callers_random_state_is_left_alone(trained):
    def draws():
        return torch.rand(1).item(), np.random.rand(), random.random()

    def seed_all():
        torch.manual_seed(1), np.random.seed(1), random.seed(1)

    seed_all()
    expected, inside = draws(), []
    seed_all()
    with torch.inference_mode():
        scorer = load_scorer("shapes2d", per_cell=20, judges_from=trained)
    for _ in range(2):
        scorer.evaluate(lambda *request: inside.append(draws()) or perfect(*request), n=1)
    assert draws() == expected and inside[0] == inside[1] != expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda images, labels: (images.permute(0, 2, 3, 1), labels), r"shape \(n, 3, height, width\)"),
        (lambda images, labels: ({"images": images}, labels), "not this dict"),
        (lambda images, labels: (images.long(), labels), "or uint8"),
        (lambda images, labels: (images / 0, labels), "not finite"),
        (lambda images, labels: (images, labels[1:]), "8 images, but 7 cells"),
        (lambda images, labels: (images, labels - 1), "no position"),
        (lambda images, labels: (images, labels[:, 0]), r"shape \(8, 3\)"),
        (lambda images, labels: (images, "shape=circle"), "a cell for each image"),
        (lambda images, labels: (images, ["shape=cube,color=red,size=small"] * 8), "Unknown shape 'cube'"),
    ],
)
def test_mistakes_are_named(scorer, change, message):
    labels, exact = scorer.requests(1)
    with pytest.raises(VislabError, match=message):
        scorer.score(*change(perfect(labels, exact), labels))


def test_samples_from_minus_one_to_one_get_a_warning(scorer):
    warnings = scorer.evaluate(lambda *request: 2 * perfect(*request) - 1, n=2)["warnings"]
    assert "(images + 1) / 2" in warnings[0]


def test_scenes_are_asked_for_and_judged_by_their_layout():
    scorer = load_scorer("objects2d", per_cell=8)
    source = load_dataset("objects2d", per_cell=8, seed=1).source

    def draw(labels, exact, shift=0):
        kinds = exact.unflatten(1, (16, 4))
        source.layouts = ((kinds.argmax(2) + 1) * kinds.sum(2).long()).roll(shift, 1)
        return source.images(np.arange(len(labels)))

    assert set(accuracies(scorer.evaluate(draw, n=2))) == {1}
    assert set(accuracies(scorer.evaluate(lambda *request: draw(*request, shift=1), n=2))[1:]) == {0}
    sampler = type("Streams", (), {"batch_size": 99, "device": "cpu"})()
    ((cells, noise),) = Sampler.batches(sampler, range(2 * len(scorer.split.space)), 2, 0)
    draw(*scorer.requests(2))
    assert torch.equal(source.layouts, ScenePrompts(scorer.split).sample_targets(cells, noise)[0])
    source.layouts = torch.tensor([[0, 1] + [0] * 14] * 2)
    scores = scorer.score(source.images(np.arange(2)), ["red circle at 0,1", "red circle at 0,2"])
    assert accuracies(scores) == [0.5]


def test_a_ruler_scores_alike_without_the_cache_or_lightning(scorer, trained, tmp_path, vislab, monkeypatch):
    ruler = tmp_path / "shapes.ruler"
    vislab("data", "ruler", *DATA[1:], "--judges-from", trained, "--out", ruler)
    labels, exact = scorer.requests(2)
    images = never_a_triangle_if_small(labels, exact)
    folder = save_folder(tmp_path / "samples", scorer, images, labels)
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "other"))
    script = (
        "import sys; from vislab.cli import main; main(sys.argv[1:]); assert 'lightning' not in sys.modules"
    )
    flags = ["evaluate", "--samples", folder, "--ruler", ruler, "--json"]
    assert json.loads(subprocess.check_output([sys.executable, "-c", script, *flags])) == scorer.score(
        images, labels
    )
    assert not (tmp_path / "other" / "judges").exists()
    torch.testing.assert_close(load_scorer(ruler=ruler).requests(2), (labels, exact))
    assert (
        json.loads(vislab("evaluate", trained, "--ruler", ruler, "--json"))["judges"]
        == scorer.ruler.jury.fingerprints
    )


def test_a_ruler_runs_no_code_and_is_not_changed_unnoticed(scorer, trained, tmp_path):
    scorer.save(path := tmp_path / "shapes.ruler")
    with pytest.raises(VislabError, match="holds another ruler"):
        load_scorer("shapes2d", per_cell=20, split="shapes2d-small-red-triangle", judges_from=trained).save(
            path
        )
    stored = torch.load(path)
    own = {"own": {"spec": {"class_path": "their_module.Judge", "init_args": {}}, "state": {}}}
    lax = {"geometric": stored["judges"]["geometric"] | {"misfit": 1.0}}
    doubled = {name: 2 * values for name, values in stored["exact"]["bank"].items()}
    for change, message in [
        ({"judges": stored["judges"] | own}, "trust"),
        ({"judges": stored["judges"] | lax}, "not those that it names"),
        ({"ceilings": stored["ceilings"][1:]}, "not those that it names"),
        ({"exact": stored["exact"] | {"bank": doubled}}, "not those that it names"),
        ({"warnings": shutil.copy}, "not a whole ruler"),
        ({"split": {}}, "not as vislab wrote it"),
        ({"ruler_version": 99}, "Upgrade"),
    ]:
        torch.save(stored | change, path)
        with pytest.raises(VislabError, match=message):
            load_scorer(ruler=path)


class TheirModule(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Dropout())

    def training_step(self, batch):
        return self.net(torch.randn(4, 1)).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_the_callback_scores_resumes_and_leaves_training_alone(scorer, tmp_path):
    def fit(steps, *callbacks, checkpoint=None):
        torch.manual_seed(0)
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
        module, trainer = TheirModule(), Trainer(max_steps=steps, callbacks=list(callbacks), **quiet)
        trainer.fit(module, DataLoader(range(2)), ckpt_path=checkpoint)
        return module, trainer

    scoring = ScoreSamples(scorer, perfect, every=2, n=1)
    (scored, trainer), (plain, _) = fit(5, scoring), fit(5)
    torch.testing.assert_close(scored.state_dict(), plain.state_dict(), atol=0, rtol=0)
    assert list(scoring.history) == [2, 4, 5] and trainer.callback_metrics["level2/accuracy"] == 1

    trainer.save_checkpoint(tmp_path / "last.ckpt")
    resumed = ScoreSamples(scorer, perfect, every=2, n=1)
    fit(6, resumed, checkpoint=tmp_path / "last.ckpt")
    assert list(resumed.history) == [2, 4, 5, 6] and resumed.history[2] == scoring.history[2]
    stopper = EarlyStopping("level0/accuracy", mode="max", patience=1)
    assert fit(20, ScoreSamples(scorer, perfect, every=2, n=1), stopper)[1].global_step == 4


def test_outside_seeds_get_rows_curves_samples_and_a_paired_verdict(scorer, study, vislab):
    for seed in range(3):
        history = {
            10: scorer.evaluate(never_a_triangle_if_small, n=2),
            20: scorer.evaluate(perfect, n=8, seed=seed),
        }
        add_results(study, history, arm="theirs", seed=seed, conditioning="exact", setup={"model": "<b>net"})
    vislab("study", "smoke", "--arms", "dit", "--seeds", "0-2", "--out", study, *SETTINGS)
    rows = pd.read_csv(study / "results.csv").query("arm == 'theirs' and metric == 'accuracy' and level == 2")
    assert rows.groupby("step").value.agg(list).to_dict() == {10: [0] * 3, 20: [1] * 3}
    assert "dit $>$ theirs & 2 & 3 & -" in (study / "figures" / "claims.tex").read_text()
    page = (study / "report.html").read_text()
    assert "theirs, seed 0" in page and "&lt;b&gt;net" in page and "<b>net" not in page


def test_a_folder_joins_with_the_studys_judges_and_other_conditioning_gets_no_verdict(
    scorer, study, tmp_path, vislab
):
    labels, exact = scorer.requests(8)
    late = save_folder(tmp_path / "late", scorer, perfect(labels, exact), labels)
    early = save_folder(tmp_path / "early", scorer, never_a_triangle_if_small(labels, exact), labels)
    into = ["--into", study, "--arm", "theirs", "--seed", 0, "--conditioning", "quantised"]
    printed = vislab(
        "evaluate", "--samples", late, *DATA, *into, "--step", 9, "--earlier", f"4={early}", "--json"
    )
    assert accuracies(json.loads(printed)) == [1] * 8
    about = json.loads((study / "study.json").read_text())
    assert not any("theirs" in claim for claim in about["compare"])
    assert any(
        "no verdict on dit > theirs: its conditioning is quantised" in text
        for text in about["caveats"]["theirs"]
    )
    assert set(pd.read_csv(study / "results.csv").query("arm == 'theirs'").step) == {4, 9}


def test_what_does_not_fit_a_study_is_refused_and_changes_nothing(scorer, trained, study, tmp_path):
    good = scorer.evaluate(perfect, n=8)
    arm = {"arm": "theirs", "seed": 0, "conditioning": "exact"}
    add_results(study, {5: good}, **arm)
    add_results(study, {np.int64(5): good}, **arm | {"seed": np.int64(0)})
    before = {path: path.read_bytes() for path in study.rglob("*.*") if path.is_file()}

    mirror = load_scorer("shapes2d", per_cell=20, split="shapes2d-small-red-triangle", judges_from=trained)
    scorer.save(tmp_path / "ruler")
    retrained, other_data = load_scorer(ruler=tmp_path / "ruler"), load_scorer(ruler=tmp_path / "ruler")
    retrained.ruler.jury.judges["learned"].threshold += 1
    other_data.ruler.data_fingerprint = "other"
    new = {"arm": "new"}
    for scores, changes, message in [
        (mirror.evaluate(perfect, n=8), new, "another split"),
        (retrained.evaluate(perfect, n=8), new, "other judges"),
        (other_data.evaluate(perfect, n=8), new, "other images"),
        (scorer.evaluate(perfect, n=2), new, "4 or more samples"),
        (dict(good), new, "what a scorer returned"),
        (good, new | {"compare": ["dit > nobody"]}, "Unknown arm"),
        (good, {"arm": "DiT"}, "another arm"),
        (good, {"arm": "dit", "seed": 7}, "another arm"),
        (good, {"arm": "../up"}, "names a folder"),
        (good, {"arm": None}, "names a folder"),
        (good, {"seed": 1.5}, "whole number"),
        (good, {"setup": "small"}, "must map names"),
        ({5: scorer.evaluate(never_a_triangle_if_small, n=8)}, {}, "other results"),
        ({6: good}, {"seed": 1}, "outside.step: first 5, second 6"),
        ({5: good}, {"seed": 1, "setup": {"width": 2}}, "unlike runs"),
    ]:
        with pytest.raises(VislabError, match=message):
            add_results(study, scores, **arm | changes)
    assert before == {path: path.read_bytes() for path in study.rglob("*.*") if path.is_file()}
    with pytest.raises(VislabError, match="ran on other images"):
        load_scorer("shapes2d", per_cell=21, judges_from=study)


def test_a_replaced_arm_leaves_no_claim_or_warning_behind(scorer, study, monkeypatch, capsys):
    monkeypatch.setattr("vislab.studies.outside.write_report", lambda study: None)
    scores = scorer.evaluate(perfect, n=8)
    for conditioning, is_fair in [("exact", True), ("quantised", False), ("exact", True)]:
        add_results(study, scores, arm="theirs", seed=9, conditioning=conditioning)
        about = json.loads((study / "study.json").read_text())
        assert (["dit", ">", "theirs"] in about["compare"]) == is_fair
        assert any("no verdict" in text for text in about["caveats"].get("theirs", [])) != is_fair
        shutil.rmtree(study / "runs" / "theirs")
        (study / "results.csv").unlink()
    assert "No other arm has seed 9" in capsys.readouterr().err


def test_a_study_of_outside_models_waits_its_turn_and_keeps_its_judges(scorer, tmp_path):
    study = tmp_path / "theirs"
    only_circles = scorer.evaluate(lambda labels, exact: perfect(0 * labels, exact), n=8)
    with ThreadPoolExecutor() as pool, exclusive(study):
        added = pool.submit(add_results, study, only_circles, arm="a", seed=0)
        assert not wait([added], timeout=3).done
    added.result()
    assert load_scorer("shapes2d", per_cell=20, judges_from=study).fingerprint == scorer.fingerprint
    page = (study / "report.html").read_text()
    assert "shapes2d" in page and "Train it longer" in page and "trainer.max_steps" not in page
    shutil.rmtree(study / "runs")
    with pytest.raises(VislabError, match="no run left"):
        load_scorer("shapes2d", per_cell=20, judges_from=study)


def test_the_notebook_and_the_unet_join_a_study(study):
    options = {"per_cell": 20}
    execute(ROOT / "examples" / "score_your_model.ipynb", STUDY=study, DATA=options, STEPS=2, SEEDS=[0])
    train = runpy.run_path(str(ROOT / "examples" / "diffusers_unet.py"))["train"]
    train.__globals__.update(
        load_dataset=partial(load_dataset, **options),
        load_scorer=partial(load_scorer, **options),
        SAMPLING_STEPS=1,
    )
    train(study, seed=0, steps=2, n=8)
    assert set(pd.read_csv(study / "results.csv").arm) == {"dit", "decoder", "unet"}
    assert ["dit", ">", "unet"] in json.loads((study / "study.json").read_text())["compare"]
