"""The order of a study's stages, the time that it shows as left, and the dry run's estimate."""

import re
import signal
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml
from conftest import TINY, call

from vislab import progress
from vislab.io.cache import cached, diverted, is_cached
from vislab.studies.estimate import costs, rehearsal
from vislab.studies.estimate.rehearsal import Rates
from vislab.studies.run import plan_study
from vislab.studies.spec import study_from
from vislab.studies.workers import monitor as monitoring
from vislab.studies.workers.monitor import Monitor
from vislab.studies.workers.pool import run_here
from vislab.studies.workers.stages import Schedule, Stage, in_order


@pytest.fixture
def no_estimate():
    """In place of the fixture that spares other tests' dry runs their timing."""


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    base = TINY | {"tokenizer.trainer.max_steps": 121, "trainer.max_steps": 600}  # so no test has cached it
    arms = {"dit": None, "maskgit": None, "quick": {"config": "dit", "model.sampling.steps": 2}}
    study = study_from({"base": base, "arms": arms, "seeds": [5, 3, 4]}, "mine")
    return plan_study(study, tmp_path_factory.mktemp("plan") / "out", [])


def test_a_study_goes_seed_by_seed_and_no_worker_waits_for_a_tokenizer(plan):
    order = [(stage.kind, stage.seed) for stage in in_order(plan.stages())]
    assert [seed for kind, seed in order if kind in ("run", "evaluation")] == [5] * 3 + [3] * 3 + [4] * 3
    assert order.index(("evaluation", 5)) < order.index(("tokenizer", 4))
    seconds = {stage: 10 * (stage.kind in ("tokenizer", "run")) for stage in plan.stages()}
    assert [costs.makespan(seconds, workers) for workers in (1, 2, 99)] == [90, 50, 20]


def test_a_task_goes_seed_by_seed_too(tmp_path):
    study = study_from(
        {"task": "vislab.text.Letters", "arms": {"a": {"experts": []}}, "seeds": "0-2"}, "mine"
    )
    names = [stage.name for stage in plan_study(study, tmp_path, []).stages()]
    assert names == ["base, seed 0", "base, seed 1", "a/seed0", "base, seed 2", "a/seed1", "a/seed2"]


def test_runs_find_their_shared_inputs_in_the_cache(tmp_path, monkeypatch):
    base = TINY | {"tokenizer.config": "pixels", "tokenizer.trainer.max_steps": 0, "trainer.max_steps": 1}
    arms = {"one": {"config": "dit"}, "other": {"config": "dit", "model.ema": 0.5}}
    stages = in_order(
        plan_study(study_from({"base": base, "arms": arms}, "mine"), tmp_path / "out", []).stages()
    )
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "cache"))
    made = {}
    for stage in stages[:-1]:
        stage.work()
        for entry in [*tmp_path.glob("cache/*/tokens/*.lock"), *tmp_path.glob("cache/*/ceilings/*.lock")]:
            made.setdefault(entry, stage.kind)
    assert stages[-2].kind == "run" and list(made.values()) == ["inputs"] * 3


def test_the_time_left_follows_the_stages_that_have_ended_and_the_running_loops(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(monitoring, "monotonic", lambda: clock[0])
    arms = ["short", "long", "short", "long"]
    stages = [Stage(f"[b]run{number}", int, arm=arm) for number, arm in enumerate(arms)]
    monitor = Monitor(schedule := Schedule([*stages, Stage("probe", int, kind="probes")]), workers=2)
    short, long = schedule.take(), schedule.take()
    monitor.start(short)
    monitor.start(long)
    monitor.update(long, "Training", 500, 1000)  # it resumed
    clock[0] = 20
    monitor.end(short, None)
    monitor.update(long, "Training", 600, 1000)
    assert monitor.time_left() == ((80 + 20 + 100) / 2, False)
    line = "1 of 5 stages have ended, at least 1 min 40 s left; [b]run1: Training 600/1000"
    assert capsys.readouterr().err.splitlines()[-2:] == ["[1/5] [b]run0: done in 20 s", line]

    monitor.start(probe := schedule.stages["probe"])
    monitor.update(probe, "Probing", 0, 3)
    clock[0] = 30
    monitor.update(probe, "Probing", 1, 3)
    assert monitor.time_left()[1]


def test_a_terminal_shows_one_display_with_the_text_as_it_is(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    for name in ("QUIET_SECONDS", "DRAW_SECONDS"):
        monkeypatch.setattr(monitoring, name, 0)
    assert run_here([Stage("[/b]", partial(progress.update, "Training", 1, 2))], threads=1) == []
    shown = capsys.readouterr().err
    assert "0 of 1 stages have ended" in shown and "[/b]: Training 1/2" in shown


@pytest.mark.parametrize(
    ("seconds", "text"),
    {3.2: "3 s", 59.7: "1 min", 204: "3 min 20 s", 3599: "1 h", 90_100: "25 h 2 min"}.items(),
)
def test_durations_are_rounded(seconds, text):
    assert progress.duration(seconds) == text


def test_the_estimate_adds_up_planted_rates(plan, monkeypatch):
    rates = Rates(
        0, tokenizer=100, step=1, sample=0.1, tokenizer_bytes=7e6, checkpoint_bytes=0, run_bytes=1e9
    )
    monkeypatch.setattr(costs, "_measure", lambda jobs, threads: {"dit": rates})
    for name in ("START_SECONDS", "STAGE_SECONDS", "FIGURE_SECONDS"):
        monkeypatch.setattr(costs, name, 0)
    final = 8 * (3 + 12) * rates.sample  # of each cell: the final samples and the sheet
    run = 600 + 8 * 200 * 2 * rates.sample + final
    time_line, disk_line, remark = costs.estimate(plan, workers=1, threads=1).splitlines()
    assert f"about {progress.duration(3 * (100 + 2 * run + final))} on" in time_line
    assert re.fullmatch(r"Disk: about 9.0 GB in .*, and 21 MB more in the cache.", disk_line)
    assert remark == "2 arms were not timed, and count as dit does."


def test_a_rehearsal_scales_a_few_steps_and_images_to_all(plan, tmp_path, monkeypatch):
    """By a clock that ticks whenever it is read, each turn of a loop takes one second."""
    ticks = iter(range(10**6))
    monkeypatch.setattr(rehearsal.Stopwatch, "now", lambda _: next(ticks))
    monkeypatch.setattr(rehearsal, "IMAGES", {"train": 32, "test": 16})
    with diverted(tmp_path):
        rates = rehearsal.rehearse(plan.jobs["dit", 5], tmp_path)
    assert (rates.step, rates.sample) == (1, 1 / 128) and 121 < rates.tokenizer < 150
    token_bytes = sum(file.stat().st_size for file in tmp_path.glob("tokens/*/*"))
    tokenizer_bytes = sum(file.stat().st_size for file in tmp_path.glob("tokenizers/**/*") if file.is_file())
    assert rates.tokenizer_bytes == tokenizer_bytes + 4 * token_bytes  # it had 4 of each cell's 16 images


def test_a_dry_run_estimates_and_leaves_nothing_behind(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "cache"))
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": "logs"}}
    base = TINY | {"trainer.logger": logger, "trainer.devices": 2}
    Path("mine.yaml").write_text(yaml.safe_dump({"base": base, "arms": ["maskgit"]}))
    call("study", "mine.yaml", "--dry-run")
    shown = capsys.readouterr()
    assert shown.out == "to run  maskgit/seed0\n" and re.search(r"Time: about \d+ s on cpu", shown.err)
    assert [path for path in Path().rglob("*") if path.is_file()] == [Path("mine.yaml")]


def test_an_arm_that_is_too_slow_to_time_is_given_up(plan, monkeypatch):
    monkeypatch.setattr(costs, "ARM_SECONDS", 0.01)
    monkeypatch.setattr(costs, "rehearse", lambda *_: time.sleep(20))
    assert costs.estimate(plan, 1, 1).startswith("No estimate: a few steps")
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


@pytest.mark.parametrize(("device", "timed"), [("cpu", 0), ("cuda", 1)])
def test_a_gpus_first_rehearsal_is_not_timed_and_leaves_no_entry_for_the_second(monkeypatch, device, timed):
    built = []

    def rehearse(job, scratch):
        (scratch / "run").mkdir()
        cached("rehearsed", "tokens", built.append)
        return len(built) - 1

    monkeypatch.setattr(costs, "rehearse", rehearse)
    assert costs._measure({"dit": SimpleNamespace(device=torch.device(device))}, 1) == {"dit": timed}


def test_a_diverted_cache_is_read_but_not_written(tmp_path):
    stored = cached("diverted", "old", id)
    with diverted(tmp_path):
        assert cached("diverted", "old", id) == stored
        assert cached("diverted", "new", id).is_relative_to(tmp_path)
    assert is_cached("diverted", "old") and not is_cached("diverted", "new")
