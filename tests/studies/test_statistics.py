import json
import math

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from vislab.studies.report.shown_results import ShownResults
from vislab.studies.report.tables import generator_tables
from vislab.studies.report.text_table import TextTable
from vislab.studies.statistics import Estimate, by_level, paired, per_seed, verdict


def results(*rows):
    return pd.DataFrame(rows, columns=["arm", "seed", "step", "cell", "level", "value"]).assign(
        metric="accuracy"
    )


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 512), st.integers(0, 512)), min_size=2, max_size=10))
def test_differences_are_paired_by_seed_as_scipy_pairs_them(counts):
    first, second = ([count / 512 for count in side] for side in zip(*counts, strict=True))
    rows = [("a", seed, 1, "x", 2, value) for seed, value in enumerate([*first, 0.123])]  # one has no partner
    rows += [("b", seed, 1, "x", 2, value) for seed, value in enumerate(second)][::-1]
    gap = paired(per_seed(by_level(results(*rows))), "a", "b", 2, "accuracy")
    assert gap.n == len(counts)
    if len({a - b for a, b in counts}) > 1:
        assert (gap.low, gap.high) == pytest.approx(stats.ttest_rel(first, second).confidence_interval())


@pytest.mark.parametrize(
    ("low", "high", "greater", "equal"),
    [
        (0.2, 0.5, "agrees", "disagrees"),
        (0.01, 0.3, "agrees", "inconclusive"),
        (-0.3, -0.01, "disagrees", "inconclusive"),
        (-0.05, 0.09, "no difference", "agrees"),
        (-0.05, 0.2, "inconclusive", "inconclusive"),
        (math.nan, math.nan, "inconclusive", "inconclusive"),
    ],
)
def test_verdicts(low, high, greater, equal):
    gap = Estimate((low + high) / 2, low, high, 5)
    assert (verdict(gap, ">"), verdict(gap, "=")) == (greater, equal)


def test_the_table_gives_the_final_value_then_the_peak_and_flags_undertraining(tmp_path):
    scores = results(
        ("a", 0, 1, "x", 0, 1.0),
        ("a", 0, 1, "z", 1, 0.8),
        ("a", 0, 2, "x", 0, 1.0),
        ("a", 0, 2, "y", 0, 0.8),
        ("a", 0, 2, "z", 1, 0.3),
    )
    scores.assign(n=10).to_csv(tmp_path / "results.csv", index=False)
    (tmp_path / "study.json").write_text(
        json.dumps({"format_version": 1, "name": "", "arms": [], "compare": []})
    )
    shown = ShownResults(tmp_path, None, {})
    shown.seeds = shown.seeds.assign(real_accuracy=1, untrained_accuracy=0)
    assert generator_tables(shown)[0].rows == [["a (undertrained)", "1", "90.0", "30.0", "80.0", "0.0 / 0.0"]]
    shown.seeds["real_accuracy"] = 0.92
    assert generator_tables(shown)[0].rows[0][0] == "a"


def test_latex_keeps_text_as_text():
    assert (
        r"a\_b \& 5\% & \textbackslash{}x $>$ \\" in TextTable("", "", "", ["a_b & 5%", r"\x >"], []).latex()
    )
