"""What a report says beside its verdicts: differences, tokenizers, claims on a grid, and effects."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from made_up import write_study
from scipy import stats

from vislab.faults import Fault
from vislab.runs.store.folder import RunFolder
from vislab.studies.plan import resolved_grid
from vislab.studies.report.differences import between
from vislab.studies.report.effects import factor_effects
from vislab.studies.report.shown_results import ShownResults
from vislab.studies.results import collect, read_description
from vislab.studies.spec import study_from
from vislab.tokenizers import Matte

EMBEDDING, CELLS = "model.conditioning.embedding", "tokenizer.model.cells"
SAW = "The tokenizer saw held-out cells: "
DIT = {
    "model.objective.class_path": "vislab.models.Denoising",
    "model.objective.prediction": "data",
    "model.backbone.depth": 3,
    "model.optimizer.lr": 0.003,
    "trainer.max_steps": 1000,
    "data.split": "a",
    CELLS: "seen",
    "tokenizer.data.split": "a",
    "tokenizer.trainer.max_steps": 10,
}
MASKGIT = {key: value for key, value in DIT.items() if key != "model.objective.prediction"} | {
    "model.objective.class_path": "vislab.models.Masked",
    "model.objective.head.class_path": "vislab.models.Categorical",
    "trainer.max_steps": 2500,
}
OUTSIDE = {
    "data.split": "a",
    "outside.step": 50,
    "outside.conditioning": "exact",
    "outside.setup.model": "UNet",
}


@pytest.mark.parametrize(
    ("other", "design", "training"),
    [
        (DIT, "nothing", "the same"),
        (MASKGIT, "objective Denoising vs Masked", "steps 1000 vs 2500"),
        (
            DIT | {"model.backbone.depth": 8, "model.optimizer.lr": 0.1},
            "backbone depth 3 vs 8",
            "lr 0.003 vs 0.1",
        ),
        (DIT | {CELLS: "all", "tokenizer.data.split": None}, "tokenizer's cells seen vs all", "the same"),
        (DIT | {"tokenizer.trainer.max_steps": 20}, "tokenizer steps 10 vs 20", "the same"),
        (OUTSIDE, "model not stated vs UNet; not known: the design of b", "steps 1000 vs 50"),
        (None, "not known: the design of b", "not known"),
    ],
)
def test_every_difference_is_listed_once(other, design, training):
    settings = {"a": DIT} | ({"b": other} if other else {})
    assert between("a", "b", settings).worded() == (design, training)


def test_a_tasks_differences_set_its_training_apart():
    settings = {"a": {"method": "cot", "base_steps": 5}, "b": {"method": "plain", "base_steps": 7}}
    assert between("a", "b", settings).worded() == ("method cot vs plain", "base steps 5 vs 7")


def grid_study(**more):
    content = {
        "arms": ["dit", "maskgit"],
        "grid": {EMBEDDING: ["mlp", "linear"]},
        "compare": ["dit > maskgit"],
    }
    return study_from(content | more, "planted")


def test_a_claim_on_arms_is_made_at_every_point_of_the_grid():
    study = grid_study(compare=["dit > maskgit", "dit = dit+embedding-mlp"])
    assert [" ".join(claim) for claim in study.compare] == [
        "dit+embedding-mlp > maskgit+embedding-mlp",
        "dit+embedding-linear > maskgit+embedding-linear",
        "dit+embedding-linear = dit+embedding-mlp",
    ]
    assert list(study.narrowed(["dit"], None).arms) == ["dit+embedding-mlp", "dit+embedding-linear"]


def write_grid(folder, accuracies):
    study = grid_study()
    arms = {
        arm: {"accuracy": accuracy, "settings": (DIT if point["arm"] == "dit" else MASKGIT) | point["values"]}
        for (arm, point), accuracy in zip(study.grid.items(), accuracies, strict=True)
    }
    grid = resolved_grid(study.grid, {arm: {} for arm in arms})
    about = {"compare": study.compare, "grid_claims": study.grid_claims, "grid": grid}
    return write_study(folder, arms, about=about, samples=None)


def test_the_report_says_whether_a_claim_holds_on_the_whole_grid(tmp_path, vislab, drawn_marks):
    question = "Does dit > maskgit hold at every point of the grid? Level 1, Level 2: "
    study = write_grid(tmp_path / "all", [0.6, 0.9, 0.3, 0.1])
    terminal, page = vislab("report", study), (study / "report.html").read_text()
    assert f"{question}yes." in terminal and "point of the grid? Level 1, Level 2: yes." in page
    for words in ("maskgit (embedding linear)", "objective Denoising vs Masked", "steps 1000 vs 2500"):
        assert words in terminal and words in page
    effects = pd.read_csv(study / "effects.csv", keep_default_na=False).query("level == 2")
    assert effects[["value", "within", "effect"]].to_numpy().tolist() == [
        ["maskgit", "", -0.55],
        ["linear", "", 0.05],
        ["linear", "dit", 0.3],
        ["linear", "maskgit", -0.2],
    ]
    assert "linear vs mlp & maskgit & 3 & -20.0" in (study / "figures" / "effects.tex").read_text()

    written = (study / "effects.csv").read_text()
    shown = vislab("report", study, "--arms", "dit,maskgit+embedding-mlp")
    assert f"{question}undecided (agrees at 1 of 2, not measured or not shown at 1 of 2)." in shown
    assert (study / "effects.csv").read_text() == written
    mixed = vislab("report", write_grid(tmp_path / "some", [0.2, 0.9, 0.5, 0.1]))
    assert f"{question}no (agrees at 1 of 2, disagrees at 1 of 2)." in mixed


def test_an_effect_carries_the_faults_of_its_arms(tmp_path, vislab, drawn_marks):
    study = write_grid(tmp_path, [0.6, 0.9, 0.3, 0.1])
    RunFolder(study / "runs/maskgit+embedding-mlp/seed0").record(faults=[Fault.REPEATS])
    RunFolder(study / "runs/maskgit+embedding-linear/seed1").record(faults=[Fault.LEAK])
    collect(study)
    vislab("report", study)
    effects = pd.read_csv(study / "effects.csv", keep_default_na=False)
    both = "leak; repeated samples"
    assert set(zip(effects.within, effects.faults, strict=True)) == {
        ("", both),
        ("dit", ""),
        ("maskgit", both),
    }
    again = factor_effects(pd.read_csv(study / "summary.csv"), read_description(study)["grid"])
    assert again.faults.tolist() == effects.faults.tolist()


def test_a_footnote_names_the_arms_of_a_grid_briefly(tmp_path):
    shown = ShownResults(write_grid(tmp_path, [0.5] * 4), None, {"maskgit": "MaskGIT"})
    chosen = (shown.arms, shown.arms[2:], shown.arms[1::2], shown.arms[:1])
    names = ["every arm", "MaskGIT", "every arm with embedding linear", "dit+embedding-mlp"]
    assert list(map(shown.name_of, chosen)) == names


@pytest.mark.parametrize("saw", [True, False])
def test_evaluate_says_what_the_tokenizer_saw(trained, tmp_path, vislab, saw):
    run = RunFolder(shutil.copytree(trained, tmp_path / "run"))
    run.record(tokenizer_saw_held_out=saw)
    assert ("tokenizer saw held-out cells" in vislab("evaluate", run.path, "-n", 1)) == saw
    assert json.loads(vislab("evaluate", run.path, "-n", 1, "--json"))["tokenizer_saw_held_out"] is saw


def test_effects_match_the_planted_ones_and_scipy():
    grid = grid_study(
        arms=["maskgit", "dit", "ar"], grid={EMBEDDING: ["mlp", "linear"], CELLS: ["seen", "all"]}
    ).grid
    by_arm, by_embedding = np.array([0, 0.3, 0.1]), np.array([[0, -0.1], [0, 0.25], [0, 0]])
    planted = 0.2 + by_arm[:, None, None] + by_embedding[:, :, None] + np.array([0, 0.07])
    random = np.random.default_rng(0)
    scores = planted[..., None] + random.normal(0, 0.1, 6) + random.normal(0, 0.005, (3, 2, 2, 6))
    summary = pd.DataFrame(
        {"arm": arm, "seed": seed, "level": level, "accuracy": score if level else 1}
        for arm, by_seed in zip(grid, scores.reshape(12, 6), strict=True)
        for seed, score in enumerate(by_seed)
        for level in (0, 1)
    )
    lacking = summary[(summary.arm != next(iter(grid))) | (summary.seed != 5)].sort_values("arm")
    effects = factor_effects(lacking, grid).set_index(["value", "within"])
    assert len(effects) == 2 + 2 * 4 and set(effects.level) == {1}
    whole = scores[..., :5]  # the seed that lacks an arm counts only where that arm is not needed
    for contrast, truth, changed, baseline in [
        (("dit", ""), 0.475, whole[1], whole[0]),
        (("linear", ""), 0.05, whole[:, 1], whole[:, 0]),
        (("all", ""), 0.07, whole[:, :, 1], whole[:, :, 0]),
        (("linear", "maskgit"), -0.1, whole[:1, 1], whole[:1, 0]),
        (("linear", "dit"), 0.25, scores[1:2, 1], scores[1:2, 0]),
    ]:
        interval = stats.ttest_rel(changed.mean((0, 1)), baseline.mean((0, 1))).confidence_interval()
        found = effects.loc[contrast]
        assert found.effect == pytest.approx(truth, abs=0.01)
        assert [found.low, found.high, found.seeds] == pytest.approx([*interval, changed.shape[-1]])


def test_all_that_rests_on_a_tokenizer_that_saw_held_out_cells_says_so(tmp_path, vislab, drawn_marks):
    facts = {"tokenizer_saw_held_out": True, "tokenizer_builds_in": "It assumes <ink>."}
    arms = {"peeked": {"accuracy": 0.9, "facts": facts}, "fair": {"accuracy": 0.5}, "weak": {"accuracy": 0.1}}
    study = write_study(tmp_path, arms, about={"compare": [["peeked", ">", "fair"], ["fair", ">", "weak"]]})
    for _ in ("with its runs", "without"):
        terminal, page = vislab("report", study), (study / "report.html").read_text()
        assert terminal.count(f"{SAW}peeked.") == 3
        assert page.count(f"{SAW}peeked.") >= page.count("<thead>") > 3
        assert page.count("It assumes &lt;ink&gt;.") == 2
        assert {name for name, marks in drawn_marks.items() if marks != [f"† {SAW}peeked."]} == {"split"}
        assert all(f"{SAW}peeked." in file.read_text() for file in study.glob("figures/*.tex"))
        claims = (study / "figures" / "claims.tex").read_text()
        assert (claims.count(r"agrees\dag"), claims.count("agrees")) == (4, 8)
        saw = pd.read_csv(study / "summary.csv").groupby("arm").tokenizer_saw_held_out.all()
        assert saw.to_dict() == {"peeked": True, "fair": False, "weak": False}
        shutil.rmtree(study / "runs", ignore_errors=True)


def test_the_settings_of_an_earlier_study_tell_what_its_tokenizers_saw(tmp_path):
    trained = {"tokenizer.trainer.max_steps": 9, "tokenizer.data.fingerprint": "da7a", "data.split": "a"}
    trained["tokenizer.model.tokenizer.class_path"] = "vislab.tokenizers.Matte"
    settings = {
        "all": trained | {CELLS: "all", "tokenizer.data.split": None},
        "seen": trained | {CELLS: "seen", "tokenizer.data.split": "a"},
        "pretrained": trained | {CELLS: "all", "tokenizer.trainer.max_steps": 0},
    }
    arms = {arm: {"accuracy": 0.5, "settings": keys} for arm, keys in settings.items()}
    study = write_study(tmp_path, arms, seeds=1, samples=None)
    about = json.loads((study / "study.json").read_text())
    del about["tokenizers"]
    (study / "study.json").write_text(json.dumps(about | {"identity_version": 2}))
    shutil.rmtree(study / "runs")
    tokenizers = ShownResults(study, None, {}).tokenizers
    assert [tokenizer.saw_held_out for tokenizer in tokenizers.values()] == [True, False, None]
    assert tokenizers["all"].builds_in == Matte.builds_in is not None
