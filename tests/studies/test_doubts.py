"""Planted faults are named, stand first, and withhold the verdict if they could explain the gap."""

import json

import pandas as pd
import pytest
from conftest import call

from vislab.metrics.scores import PIXEL_PROBE
from vislab.splits import load_split
from vislab.studies.report.claims import Claim, judge_claim, judge_task_claim
from vislab.studies.report.differences import between
from vislab.studies.statistics import Estimate, verdict

SPLIT = load_split("shapes2d")


def sound(arm, level, seed):
    """DiT is far ahead on held-out cells, under both judges."""
    accuracy = 1 if level == 0 else {"dit": 0.9, "maskgit": 0.2}[arm] - seed / 100
    drawn = dict.fromkeys(("accuracy", "well_formed_accuracy", PIXEL_PROBE), accuracy)
    ceilings = {f"{kind}_{metric}": 1 for kind in ("real", "reconstruction") for metric in drawn}
    by_factor = {"real_accuracy.shape": 1, "real_accuracy.color": 1}
    return drawn | ceilings | by_factor | {f"untrained_{metric}": 0.1 for metric in drawn}


@pytest.fixture
def report(tmp_path, capsys, drawn_marks):
    """The terminal, page and LaTeX of a study in which `plant(arm, level)` replaces some figures."""

    def make(plant=lambda arm, level: {}, seeds=3):
        rows = [
            (arm, seed, 1, SPLIT.space.format(cell), SPLIT.level(cell), metric, value, 64)
            for arm in ("dit", "maskgit")
            for seed in range(seeds)
            for cell in SPLIT.cells()
            for metric, value in (sound(arm, SPLIT.level(cell), seed) | plant(arm, SPLIT.level(cell))).items()
        ]
        columns = ["arm", "seed", "step", "cell", "level", "metric", "value", "n"]
        pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "results.csv", index=False)
        about = {"name": "planted", "description": "", "arms": [], "compare": [["dit", ">", "maskgit"]]}
        (tmp_path / "study.json").write_text(json.dumps({"format_version": 1, **about}))
        call("report", tmp_path)
        files = ("report.html", "figures/claims.tex")
        return capsys.readouterr().out, *((tmp_path / name).read_text() for name in files)

    return make


def verdicts(latex):
    """By level, the verdict under each judge."""
    rows = [
        line.removesuffix(r" \\").split(" & ") for line in latex.splitlines() if line.startswith("dit $>$")
    ]
    return {int(row[1]): row[4::2] for row in rows}


def test_a_sound_study_has_no_warning_and_a_floor_beside_each_arm(report):
    terminal, page, latex = report()
    assert verdicts(latex) == {1: ["agrees"] * 3, 2: ["agrees"] * 3}
    assert 'class="warning"' not in page
    assert terminal.count("10.0 / 10.0 / 10.0") == 2


def test_two_seeds_give_no_verdict_even_with_an_empty_interval(report):
    latex = report(lambda arm, level: {"accuracy": 0} if level else {}, seeds=2)[2]
    assert verdicts(latex)[2] == ["inconclusive"] * 3


@pytest.mark.parametrize(
    ("planted", "fault", "words"),
    [
        ({"real_accuracy": 0.12, "real_accuracy.color": 0.3}, "blind judge", "worst factor is color"),
        ({"reconstruction_accuracy": 0.07}, "poor tokenizer", "reconstructions of seen cells score 7"),
        ({}, "undertrained", "The generator is undertrained"),
    ],
)
def test_the_first_part_that_fails_is_named_before_any_table(report, drawn_marks, planted, fault, words):
    terminal, page, latex = report(lambda arm, level: planted | {"accuracy": 0} if arm == "maskgit" else {})
    assert verdicts(latex) == {level: [f"inconclusive ({fault})"] * 3 for level in (1, 2)}
    assert f"maskgit ({fault})" in terminal
    assert "dit (" not in terminal
    assert terminal.index(words) < terminal.index("Accuracy in %")
    assert page.index(words) < page.index("<table")
    assert f"footnotesize maskgit: {fault}}}" in latex and words not in latex
    assert drawn_marks["accuracy"] == [f"maskgit: {fault}"]


def test_a_fault_at_one_level_leaves_the_others_their_verdict(report):
    latex = report(lambda arm, level: {"reconstruction_accuracy": 0.16} if level == 2 else {})[2]
    assert verdicts(latex) == {1: ["agrees"] * 3, 2: ["inconclusive (poor tokenizer)"] * 3}


def test_a_level_that_noise_wins_is_flagged(report):
    terminal, _, latex = report(lambda arm, level: {"untrained_accuracy": 0.75} if level == 2 else {})
    assert (
        "dit, maskgit: Noise wins level 2: the judge passes 75%" in terminal and "well-formed" not in terminal
    )
    assert verdicts(latex)[2] == ["inconclusive (noise wins)", "agrees", "agrees"]


def test_a_verdict_that_changes_with_the_judge_is_reported(report):
    terminal, _, latex = report(lambda arm, level: {PIXEL_PROBE: 1} if level == 2 else {})
    assert verdicts(latex)[2] == ["agrees", "agrees", "no difference"]
    assert "dit > maskgit at level 2 depends on the judge" in terminal
    assert "level 1 depends" not in terminal


def arm_scores(held_out, seen=1.0, rebuilt=1.0, real=1.0, floor=0.1):
    """By level. `rebuilt` is a number, or one for each level."""
    rebuilt = rebuilt if isinstance(rebuilt, tuple) else (rebuilt, rebuilt)
    shared = {"real_accuracy": real, "untrained_accuracy": floor}
    return [
        shared | {"accuracy": accuracy, "reconstruction_accuracy": ceiling}
        for accuracy, ceiling in zip((seen, held_out), rebuilt, strict=True)
    ]


def summary(a, b):
    """Three seeds, whose gaps have an interval of about a point."""
    return pd.DataFrame(
        {"arm": arm, "seed": seed, "level": level, **scores}
        | {"accuracy": scores["accuracy"] + (arm == "a") * level * (seed - 1) / 500}
        for arm, levels in (("a", a), ("b", b))
        for level, scores in enumerate(levels)
        for seed in range(3)
    )


TOKENS = {"tokenizer.model.tokenizer.patch": 4}
OBJECTIVE = {"model.objective.class_path": "vislab.models.Masked"}
LONGER = {"trainer.max_steps": 9, "model.optimizer.lr": 0.1}
GOOD, POOR = arm_scores(0.44), arm_scores(0.1, seen=0.4, rebuilt=0.4)
FAILED = arm_scores(0.02, seen=0.58, rebuilt=0.6)
UNDERTRAINED, POOR_TOKENIZER = "inconclusive (undertrained)", "inconclusive (poor tokenizer)"
CASES = {
    "a slight lag cannot explain 83 points": (arm_scores(0.88), ">", arm_scores(0.05, 0.94), {}, "agrees"),
    "nor the reverse": (arm_scores(0.05, 0.94), ">", arm_scores(0.88), {}, "disagrees"),
    "10 points can explain 5": (arm_scores(0.55), ">", arm_scores(0.5, 0.9), {}, UNDERTRAINED),
    "and -5": (arm_scores(0.5, 0.9), ">", arm_scores(0.55), {}, UNDERTRAINED),
    "but not if the winner lags": (arm_scores(0.55, 0.9), ">", arm_scores(0.5), {}, "agrees"),
    "a lag may hide a difference": (arm_scores(0.5), "=", arm_scores(0.5, 0.88), {}, UNDERTRAINED),
    "the loser learned nothing": (arm_scores(0.99), ">", arm_scores(0, 0.2), {}, UNDERTRAINED),
    "the tokenizer is under test": (GOOD, ">", POOR, TOKENS, "agrees"),
    "also with other training": (GOOD, ">", POOR, TOKENS | LONGER, "agrees"),
    "but not with another objective": (GOOD, ">", POOR, TOKENS | OBJECTIVE, POOR_TOKENIZER),
    "its generator must still learn": (GOOD, ">", arm_scores(0.1, 0.2, 0.6), TOKENS, UNDERTRAINED),
    "only the loser's tokenizer is poor": (arm_scores(0.37), ">", FAILED, OBJECTIVE, POOR_TOKENIZER),
    "a shared one explains no large gap": (arm_scores(0.37, 0.6, 0.6), ">", FAILED, OBJECTIVE, "agrees"),
    "but a small one": (arm_scores(0.07, 0.6, 0.6), ">", FAILED, OBJECTIVE, POOR_TOKENIZER),
    "and that both fail alike": (FAILED, "=", FAILED, OBJECTIVE, POOR_TOKENIZER),
    "doubts add up": (arm_scores(0.4), ">", arm_scores(0.05, 0.55, 0.75), {}, UNDERTRAINED),
    "noise explains up to its floor": (
        arm_scores(0.6, floor=0.6),
        ">",
        arm_scores(0.1),
        {},
        "inconclusive (noise wins)",
    ),
    "and no more": (arm_scores(0.95, floor=0.6), ">", arm_scores(0.1), {}, "agrees"),
    "a blind judge bars all": (
        arm_scores(0.99, real=0.6),
        ">",
        arm_scores(0),
        TOKENS,
        "inconclusive (blind judge)",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_doubt_bars_a_verdict_only_if_it_could_explain_the_gap(case):
    a, relation, b, changed, expected = CASES[case]
    claim = Claim("a", relation, "b", between("a", "b", {"a": {}, "b": changed}))
    assert judge_claim(summary(a, b), claim, 1).worded() == expected


@pytest.mark.parametrize(("held_out", "expected"), [(0.1, "agrees"), (0.85, UNDERTRAINED)])
def test_a_task_follows_the_same_rule(held_out, expected):
    seeds = summary(arm_scores(0.9), arm_scores(held_out, seen=0.9))
    seeds["undertrained"] = seeds.arm == "b"
    assert judge_task_claim(seeds, Claim("a", ">", "b"), 1).worded() == expected


def test_a_runs_floor_is_what_its_initial_weights_score(trained):
    from vislab import load_run

    initial = load_run(trained, step=0).evaluate(n=2)
    for metric in ("accuracy", "accuracy.color", PIXEL_PROBE):
        assert [cell[f"untrained_{metric}"] for cell in initial["cells"]] == [
            cell[metric] for cell in initial["cells"]
        ]


def test_a_measure_in_other_units_has_no_margin_of_ten_points():
    slight = Estimate.of([0.011, 0.012, 0.013])
    assert [verdict(slight, "="), verdict(slight, "=", is_rate=False)] == ["agrees", "disagrees"]
    around_zero = Estimate.of([-0.01, 0.0, 0.01])
    assert verdict(around_zero, ">") == "no difference"
    assert verdict(around_zero, ">", is_rate=False) == "inconclusive"
