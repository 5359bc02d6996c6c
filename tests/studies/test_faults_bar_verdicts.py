"""No verdict from a leak, a copy or an unchecked judge, whatever the source of the results."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import TINY, call, fit
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from made_up import write_study
from PIL import Image

from vislab.datasets.builtin.objects2d import Objects2D
from vislab.datasets.builtin.shapes2d import Shapes2D
from vislab.errors import VislabError
from vislab.faults import ALWAYS_BAR, Fault
from vislab.metrics import load_scorer
from vislab.metrics.scores import RETRIEVAL
from vislab.runs.store.folder import RunFolder
from vislab.splits import Split
from vislab.studies import add_results, run_study
from vislab.studies.report.claims import Claim, judge_claim, judge_task_claim
from vislab.studies.report.shown_results import ShownResults
from vislab.studies.report.warnings import about_generators, in_full
from vislab.studies.results import collect
from vislab.training import ScoreSamples

PER_CELL = 40
NEAREST_SEEN = np.array([0, 1, 2, 1, 4, 4, 2, 2])


@pytest.fixture(scope="module")
def scorer():
    return load_scorer("shapes2d", per_cell=PER_CELL)


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("vislab.studies.outside.write_report", lambda *_, **__: None)
    monkeypatch.setattr("vislab.studies.report.build.write_report", lambda *_, **__: None)


def drawn(seed, cells=None, n=8):
    """n fresh images for each cell, which show these `cells`, and their labels. Row r is of cell r % 8."""
    source, rows = Shapes2D(per_cell=8 * n, seed=seed), np.arange(8 * n)
    shown = rows % 8 if cells is None else cells[rows % 8]
    return source.images(8 * rows + shown), torch.from_numpy(source.table.labels[rows])


def verdict(study, level=2):
    shown = ShownResults(study, None, {})
    return judge_claim(shown.seeds, shown.claims[0], level)


class Model(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch):
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def train(callback, *others, steps=1):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    trainer = Trainer(
        max_steps=steps, callbacks=[callback, *others], logger=False, accelerator="cpu", **quiet
    )
    trainer.fit(Model(), [torch.zeros(1)] * steps)
    return callback.history


def planted_scores(scorer, fault, seed):
    """Of a perfect model, or of one that looks so through this fault."""
    images, labels = drawn(seed)
    if fault is Fault.COPIES:
        images = Shapes2D(PER_CELL).images(np.arange(64) + 64 * (seed % 5))
    if fault is Fault.REPEATS:
        images = images[np.arange(64) % 8]
    if fault is not Fault.SELECTION:
        return scorer.score(images, labels)
    in_order = images[np.arange(64).reshape(8, 8).T.ravel()]
    stopper = EarlyStopping("level1/accuracy", mode="max")
    return train(ScoreSamples(scorer, lambda *_: in_order, every=1, n=8), stopper)[1]


@pytest.mark.parametrize(
    ("fault", "faulty_seed"), [(None, 0), (Fault.COPIES, 0), (Fault.REPEATS, 1), (Fault.SELECTION, 2)]
)
def test_one_faulty_seed_of_an_outside_arm_bars_the_verdict(scorer, fault, faulty_seed):
    with tempfile.TemporaryDirectory() as scratch:
        study = Path(scratch)
        for seed in range(3):
            about = {"seed": seed, "conditioning": "quantised"}
            scores = planted_scores(scorer, fault if seed == faulty_seed else None, 1 + seed)
            add_results(study, scores, arm="perfect", **about)
            add_results(study, scorer.score(*drawn(4 + seed, NEAREST_SEEN)), arm="memoriser", **about)
        shutil.rmtree(study / "runs" / "perfect")  # the fault outlasts the run
        collect(study)
        found = verdict(study)
    assert found.gap.mean == 1
    assert (found.outcome, found.barred_by) == ("inconclusive" if fault else "agrees", fault)


def retrieval_study(folder, encoders=("net", "net"), **controls):
    """The first arm leads by 40 points in retrieval. `controls` are its ceilings and floors, by prefix.

    A control is one value for both arms, or a value for each by its name.
    """
    arms = {
        arm: {"accuracy": accuracy, "settings": {"model.evaluation.encoder": encoder}}
        for arm, accuracy, encoder in zip(["first", "second"], [0.6, 0.2], encoders, strict=True)
    }
    study = write_study(folder, arms, about={"compare": [["first", ">", "second"]]}, samples=None)
    for run in study.glob("runs/*/seed*"):
        rows = pd.read_csv(run / "metrics.csv").query("metric == 'accuracy' and step == 100")
        rows = rows.drop(columns="step").assign(metric=RETRIEVAL)
        own = pd.DataFrame(controls, index=list(arms)).loc[run.parent.name]
        others = [rows.assign(metric=f"{name}_{RETRIEVAL}", value=value) for name, value in own.items()]
        scores = pd.concat([rows, *others]).to_dict("records")
        (run / "result.json").write_text(json.dumps({"retrieval": {"scores": scores}}))
    collect(study)
    return ShownResults(study, None, {})


@pytest.mark.parametrize(
    ("controls", "fault", "warning"),
    [
        ({"real": 0.71, "blank": 0.3}, None, ""),
        ({"real": 0.69, "blank": 0}, Fault.BLIND_RETRIEVAL, "Only 69% of the real images of level 2"),
        ({"real": 1, "reconstruction": 0.4, "blank": 0}, Fault.POOR_TOKENIZER, ""),
        ({"real": 1, "reconstruction": 0.55, "blank": 0}, None, ""),
        ({"real": 1, "reconstruction": {"first": 1, "second": 0.55}, "blank": 0}, Fault.POOR_TOKENIZER, ""),
        ({"blank": 0}, Fault.BLIND_RETRIEVAL, "retrieval gives no verdict"),
        ({"real": 0.8, "untrained": 0, "blank": 0.5}, Fault.NOISE_WINS, "far above the chance of 12.5%"),
    ],
)
def test_retrieval_gives_a_verdict_only_between_its_floor_and_a_high_ceiling(
    tmp_path, controls, fault, warning
):
    shown = retrieval_study(tmp_path, **{"reconstruction": 0.7} | controls)
    found = shown.verdict(shown.claims[0], 2, RETRIEVAL)
    assert RETRIEVAL in shown.judged and shown.verdict(shown.claims[0], 2).outcome == "agrees"
    assert (found.outcome, found.barred_by) == ("inconclusive" if fault else "agrees", fault)
    told = " ".join(in_full(shown, about_generators(shown)))
    assert warning in told and ("retriev" in told) == bool(warning)


def test_arms_with_other_encoders_get_no_verdict_by_retrieval(tmp_path):
    assert RETRIEVAL not in retrieval_study(tmp_path, ("net", "other"), real=1, blank=0).judged


@pytest.mark.parametrize("fault", [None, *ALWAYS_BAR])
def test_no_planted_fault_of_a_run_leaves_a_verdict(fault):
    assert_barred_by(fault, "second", 1, (0.9, 0.1))


@pytest.mark.slow
@settings(max_examples=25)
@given(
    fault=st.sampled_from([None, *ALWAYS_BAR]),
    arm=st.sampled_from(["first", "second"]),
    seed=st.integers(0, 2),
    accuracies=st.sampled_from([(0.9, 0.1), (0.2, 0.8), (0.5, 0.5)]),
)
def test_nor_does_it_in_any_arm_or_seed(fault, arm, seed, accuracies):
    assert_barred_by(fault, arm, seed, accuracies)


def assert_barred_by(fault, arm, seed, accuracies):
    with tempfile.TemporaryDirectory() as scratch:
        arms = {
            name: {"accuracy": value} for name, value in zip(["first", "second"], accuracies, strict=True)
        }
        study = write_study(Path(scratch), arms, about={"compare": [["first", ">", "second"]]}, samples=None)
        run = RunFolder(study / "runs" / arm / f"seed{seed}")
        if fault is Fault.SAME_SEEDS:
            rows = pd.read_csv(run / "metrics.csv")
            for other in run.path.parent.iterdir():
                rows.to_csv(other / "metrics.csv", index=False)
        elif fault is Fault.UNCHECKED_JUDGE:  # in one of the level's three cells
            cell = next(row["cell"] for row in run.ceilings() if row["level"] == 1)
            (run / "ceilings.json").write_text(
                json.dumps([row for row in run.ceilings() if row["cell"] != cell])
            )
        elif fault is Fault.BLIND_JUDGE:
            for file in run.path.parent.glob("*/ceilings.json"):
                file.write_text(json.dumps([row | {"value": 0} for row in run.ceilings()]))
        elif fault:
            run.record(faults=[fault])
        collect(study)
        found = verdict(study, level=1)
    assert (found.outcome == "inconclusive", found.barred_by) == (bool(fault), fault)


def test_a_run_records_a_leak_and_selection(trained, tmp_path):
    def faults(run):
        return set(RunFolder(run).provenance()["faults"]) - {Fault.REPEATS}  # as a tiny model's samples may

    stopper = {"class_path": "EarlyStopping", "init_args": {"monitor": "level1/accuracy", "mode": "max"}}
    assert faults(trained) == set()
    assert faults(fit(tmp_path / "leak", f"--model.init_from={trained}", "--data.split=shapes2d-dev")) == {
        "leak"
    }
    assert faults(fit(tmp_path / "chosen", f"--trainer.callbacks=[{json.dumps(stopper)}]")) == {
        Fault.SELECTION
    }


def test_faults_that_a_release_stored_as_sentences_bar_too(tmp_path):
    about = {"compare": [["a", ">", "b"]]}
    study = write_study(tmp_path, {"a": {"accuracy": 0.9}, "b": {"accuracy": 0.1}}, about=about, samples=None)
    shutil.rmtree(study / "runs")
    stored = json.loads((study / "study.json").read_text())
    del stored["faults"]
    stored |= {"identity_version": 2, "warnings": ["a: It was selected on held-out cells, by a callback."]}
    (study / "study.json").write_text(json.dumps(stored))
    assert verdict(study).barred_by is Fault.SELECTION
    assert ShownResults(study, None, {}).about["faults"] == {"a": [Fault.SELECTION], "b": []}


def test_caveats_that_a_release_stored_among_the_warnings_keep_their_arm(tmp_path):
    study = write_study(tmp_path, {"a": {"accuracy": 0.9}, "b": {"accuracy": 0.1}}, seeds=1, samples=None)
    stored = json.loads((study / "study.json").read_text())
    del stored["caveats"]
    stored["warnings"] = [
        "Few images: 3.",
        "a: It leaked: twice.",
        "b: It is hidden.",
        "Lengthened at step 2.",
    ]
    (study / "study.json").write_text(json.dumps(stored))
    shown = ShownResults(study, ["a"], {"a": "Mine"})
    assert in_full(shown, about_generators(shown)) == ["Few images: 3.", "Mine: It leaked: twice."]


def test_a_figure_that_was_not_measured_is_a_doubt(tmp_path):
    study = write_study(tmp_path, {"a": {"accuracy": 0.9}, "b": {"accuracy": 0.1}}, samples=None)
    seeds, claim = ShownResults(study, None, {}).seeds, Claim("a", ">", "b")

    def barred_without(metric):
        lacking = seeds.assign(**{metric: seeds[metric].where((seeds.level == 0) | (seeds.arm == "a"))})
        return judge_claim(
            lacking if "untrained" not in metric else seeds.drop(columns=metric), claim, 2
        ).barred_by

    assert judge_claim(seeds, claim, 2).outcome == "agrees"
    assert barred_without("real_accuracy") is Fault.UNCHECKED_JUDGE
    assert barred_without("untrained_accuracy") is Fault.UNMEASURED_FLOOR
    assert barred_without("reconstruction_accuracy") is None  # they share the tokenizer
    other = seeds.assign(
        reconstruction_accuracy=np.select([seeds.arm == "a", seeds.level == 0], [1, 0.9], np.nan)
    )
    assert judge_claim(other, claim, 2).barred_by is Fault.UNCHECKED_TOKENIZER


def test_a_task_passes_through_the_same_list():
    rows = [(arm, seed, level) for arm in "abc" for seed in range(3) for level in (0, 1)]
    seeds = pd.DataFrame(rows, columns=["arm", "seed", "level"])
    seeds["accuracy"] = seeds.arm.map({"a": 0.9, "b": 0.2, "c": 0.5}) + 0.01 * seeds.seed * (seeds.arm == "a")

    def barred(table, first="a"):
        return judge_task_claim(table, Claim(first, ">", "b"), 1).barred_by

    assert barred(seeds) is None
    seedless = seeds.assign(faults=seeds.arm.map(dict.fromkeys("bc", Fault.SAME_SEEDS)))
    assert (barred(seedless), barred(seedless, "c")) == (None, Fault.SAME_SEEDS)
    assert barred(seeds.assign(faults=seeds.arm.map({"a": "leak"}))) is Fault.LEAK
    assert barred(seeds.assign(undertrained=seeds.arm.map({"a": 0.0}))) is Fault.UNDERTRAINED


def test_the_same_samples_are_refused_under_another_seed(scorer, tmp_path):
    images, labels = drawn(1, n=16)
    add_results(tmp_path, scorer.score(images, labels), arm="mine", seed=0)
    for rows in (torch.arange(128), torch.arange(128).flip(0), torch.arange(112)):
        with pytest.raises(VislabError, match="those of mine/seed0"):
            add_results(tmp_path, scorer.score(images[rows], labels[rows]), arm="mine", seed=1)
    add_results(tmp_path, scorer.score(*drawn(2, n=16)), arm="mine", seed=1)  # with the very same scores


def test_each_fit_has_its_own_history(scorer):
    callback = ScoreSamples(scorer, lambda labels, _: torch.rand(len(labels), 3, 32, 32), every=1, n=1)
    first, second = train(callback, steps=2), train(callback)
    assert (list(first), list(second)) == ([1, 2], [1]) and first[1] is not second[1]


def test_an_outside_arm_takes_each_seeds_own_split(tmp_path):
    base = TINY | {"data.coverage": 0.5, "trainer.max_steps": 1, "model.evaluation.judge_steps": None}
    base["tokenizer.trainer.max_steps"] = 1
    study = tmp_path / "study"
    with pytest.raises(FileNotFoundError, match="summary"):  # which the report would write
        run_study({"base": base, "arms": ["dit"], "seeds": [0, 1]}, study)
    splits = [Split.random(Shapes2D(1).table.space, 0.5, seed) for seed in (0, 1)]
    scorers = [load_scorer("shapes2d", per_cell=20, split=split) for split in splits]
    files = {path: path.read_bytes() for path in study.rglob("*") if path.is_file()}
    with pytest.raises(VislabError, match=r"seed1/split\.json"):
        add_results(study, scorers[0].score(*drawn(1)), arm="mine", seed=1)
    assert files == {path: path.read_bytes() for path in study.rglob("*") if path.is_file()}
    for seed, own in enumerate(scorers):
        add_results(study, own.score(*drawn(seed + 1)), arm="mine", seed=seed, conditioning="exact")
    assert verdict(study, level=1).gap.n == 2


def test_what_diffusers_returns_is_scored(scorer):
    images, labels = drawn(1)
    arrays = images.permute(0, 2, 3, 1).numpy()
    pictures = [Image.fromarray((255 * array).round().astype(np.uint8)) for array in arrays]
    expected = scorer.score(images, labels)
    for given_images in (
        arrays,
        list(arrays),
        images.numpy(),
        pictures,
        [p.convert("RGBA") for p in pictures],
    ):
        scores = scorer.score(given_images, labels)
        assert (scores, scores.signature) == (expected, expected.signature)


def test_an_outside_arm_cannot_be_explained(scorer, tmp_path, refused):
    add_results(tmp_path, scorer.score(*drawn(1)), arm="mine", seed=0)
    assert "a model from outside vislab" in refused("explain", tmp_path / "runs" / "mine" / "seed0")


def test_scenes_are_checked_too_apart_from_the_empty_ones():
    scenes, source = load_scorer("objects2d", per_cell=10), Objects2D(10)

    def faults(images_of):
        rows = np.arange(len(source.table.ids))
        batch = images_of.images(rows), torch.from_numpy(images_of.table.cells), images_of.layouts
        return scenes.judge([batch])["faults"]

    assert (faults(source), faults(Objects2D(10, seed=1))) == (["copied samples"], [])


def test_a_stored_leak_outlasts_more_training(trained, tmp_path):
    run = RunFolder(shutil.copytree(trained, tmp_path / "run"))
    run.record(identity_version=2, warnings=["Images of held-out cells that are also in a seen cell: 20."])
    call("fit", "--ckpt_path", run.checkpoint, "--trainer.max_steps=7", "--model.sampling.eta=0")
    assert "leak" in json.loads((run / "provenance.json").read_text())["faults"]
