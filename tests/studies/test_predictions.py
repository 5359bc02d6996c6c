"""Correlations between the probes' measures and accuracy, on planted zoos."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from vislab.studies.report.probes import predictions, tables
from vislab.studies.report.shown_results import ShownResults
from vislab.studies.statistics import correlation

ARMS = ["a+seen", "a+all", "b+seen", "b+all"]


def runs(values, arms=ARMS):
    """From (arms, seeds)."""
    index = pd.MultiIndex.from_product([arms, range(values.shape[1])], names=["arm", "seed"])
    return pd.Series(values.ravel(), index)


def test_one_run_a_seed_has_fishers_interval():
    first, second = (pd.Series(of).rename_axis("seed") for of in ([1.0, 2, 3, 5, 4, 9], [2.0, 1, 4, 3, 7]))
    expected = stats.pearsonr(first[:5], second)
    assert correlation(first, second)[0] == pytest.approx(
        (expected.statistic, *expected.confidence_interval(), 5)
    )
    assert not correlation(first[:3], second)[0].n and not correlation(0 * first, second)[0].n


def test_what_a_seeds_runs_share_is_not_taken_for_a_correlation():
    random, alarms, naive_alarms = np.random.default_rng(0), [], []
    for _ in range(100):
        shared, own = random.normal(size=(2, 1, 8)), random.normal(size=(2, 12, 8))
        first, second = (runs(values, range(12)) for values in shared + 0.5 * own)
        (_, low, high, _), p = correlation(first, second)
        assert (p < 0.05) == (low * high > 0)
        alarms.append(p < 0.05)
        naive_alarms.append(stats.pearsonr(first, second).pvalue < 0.05)
    assert np.mean(alarms) <= 0.1 and np.mean(naive_alarms) > 0.3


@pytest.fixture
def zoo():
    """`marker` only tells the arms apart, and `cause` also tells an arm's seeds apart."""
    random = np.random.default_rng(0)
    of_arm = np.array([0.2, 0.4, 0.6, 0.8])[:, None]
    accuracy = of_arm + random.normal(0, 0.05, (4, 8))
    measures = {"marker": of_arm, "cause": accuracy, "level2.gain": accuracy, "untrained.marker": 0}
    probed = pd.concat(
        runs(values + random.normal(0, 0.01, (4, 8)))
        .reset_index(name="value")
        .assign(position=i, metric=name)
        for i, (name, values) in enumerate(measures.items())
    )
    return probed.assign(probe="p"), runs(accuracy).reset_index(name="accuracy").assign(level=1)


def test_a_marker_of_arms_is_told_from_a_measure_that_predicts_within_them(zoo):
    probed, seeds = zoo
    seeds = pd.concat([seeds, seeds.assign(level=0, accuracy=seeds.accuracy[::-1].to_numpy())])
    rows = predictions(probed, seeds, {"a": ARMS[:2], "b": ARMS[2:]})
    assert [(name, *(cell.endswith("*") for cell in cells)) for name, *cells in rows] == [
        ("p: marker", True, False, True, True),
        ("p: untrained.marker", False, False, False, False),
        ("p: cause", True, True, True, True),
    ]


def test_many_measures_of_noise_earn_no_mark(zoo):
    random = np.random.default_rng(1)
    probed = pd.concat(
        runs(random.normal(size=(4, 8)))
        .reset_index(name="value")
        .assign(probe="p", position=i, metric=str(i))
        for i in range(60)
    )
    cells = [cell for _, cell in predictions(probed, zoo[1], {"all": ARMS})]
    assert any(cell.partition("[")[2].count("-") != 1 for cell in cells)  # some intervals exclude zero
    assert not any(cell.endswith("*") for cell in cells)


def test_a_report_groups_the_arms_of_a_grid_and_sets_the_leak_free_ones_apart(zoo, tmp_path, monkeypatch):
    probed, seeds = zoo
    grid = {arm: {"arm": arm[0], "values": {"cells": arm[2:]}} for arm in ARMS}
    about = {"format_version": 1, "name": "zoo", "arms": ARMS, "compare": [], "grid": grid}
    (tmp_path / "study.json").write_text(json.dumps(about))
    results = seeds.rename(columns={"accuracy": "value"}).assign(step=1, cell="x=1", metric="accuracy", n=1)
    results.to_csv(tmp_path / "results.csv", index=False)
    probed.to_csv(tmp_path / "probes.csv", index=False)
    monkeypatch.setattr(ShownResults, "saw_held_out", ["DiT+all", "b+all"])
    whole, leak_free = tables(ShownResults(tmp_path, None, {"a": "DiT"}))[2:]
    assert whole.header == leak_free.header == ["Measure", "All runs", "Within arms", "DiT", "b"]
    assert "every arm with cells all" in whole.notes[0] and not leak_free.notes
    assert whole.rows == predictions(probed, seeds, {"a": ARMS[:2], "b": ARMS[2:]})
    assert leak_free.rows == predictions(probed, seeds, {"a": ARMS[:1], "b": ARMS[2:3]}) != whole.rows
