"""Submitting a study to a pretend Slurm, and what later commands make of its queue."""

import os
import random
import signal
from functools import partial
from pathlib import Path

import pytest
from conftest import TINY_SETTINGS, assert_same_training, call
from pretend_slurm import PretendSlurm

from vislab.errors import MachineFault, VislabError
from vislab.studies.workers import slurm_queue
from vislab.studies.workers.slurm import RESUBMISSIONS, Submission, run_slurm
from vislab.studies.workers.slurm_options import minutes_of
from vislab.studies.workers.stages import Stage, Stop

TIME_LIMIT = """
from lightning import Callback

class AfterFourSteps(Callback):
    def on_train_start(self, trainer, module):
        self.first_step = trainer.global_step
        with open("first_steps", "a") as file:
            print(self.first_step, file=file)

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.first_step + 4:
            raise SystemExit(-1)  # as submitit's signal handler does, once it has requeued the job
"""


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return PretendSlurm(tmp_path / "bin", monkeypatch)


def log(name):
    with Path("done").open("a") as file:
        print(name, file=file)


def done():
    return Path("done").read_text().split() if Path("done").exists() else []


def stage(name, *needs, work=None, **options):
    return Stage(name, work or partial(log, name), needs, **options)


def two_seeds(**works):
    """A judge, two tokenizers, and two runs on each."""
    judge, *tokenizers = (stage(name, work=works.get(name)) for name in ("judge", "tok0", "tok1"))
    runs = [stage(f"{arm}{seed}", judge, tokenizers[seed]) for seed in (0, 1) for arm in "ab"]
    return [judge, *tokenizers, *runs]


def command(stages, *options, **choices):
    return run_slurm(stages, Path("my out"), {}, [option.split("=", 1) for option in options], **choices)


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("text", "minutes"),
    {
        "600": 600,
        "10:00:00": 600,
        "5:30": 6,
        "1-12": 2160,
        "1-0:30": 1470,
        "2-1:2:3": 2943,
        "UNLIMITED": 0,
    }.items(),
)
def test_a_time_is_read_as_sbatch_reads_it(text, minutes):
    assert minutes_of(text) == minutes


def test_options_are_taken_as_typed(slurm):
    command(
        [stage("run")],
        *("time=10:00:00", "setup=module load x", 'setup=["a", "b c"]', "srun_args=--cpu-bind=none -l"),
        *("account=1e3", "gpus-per-node=1", "exclusive=false", 'additional_parameters={"nice": 5}'),
    )
    lines = slurm.script("1").splitlines()
    flags = {line.removeprefix("#SBATCH --") for line in lines}
    assert {"time=600", "account=1e3", "gpus-per-node=1", "nice=5", "requeue", "signal=USR2@90"} <= flags
    assert "\nmodule load x\na\nb c\n" in slurm.script("1") and "exclusive" not in slurm.script("1")
    assert " --cpu-bind=none -l " in next(line for line in lines if line.startswith("srun"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--slurm", "time=10h"], "hours:minutes:seconds"),
        (["--slurm", "time="], "missing"),
        (["--slurm", "nodes=two"], "whole number"),
        (["--slurm", "use_srun=no"], "true or false"),
        (["--slurm", "srun_args='-l"], "quotation"),
        (["--slurm", "comment=a\nb"], "one line"),
        (["--slurm", "additional_parameters=nice"], "JSON object"),
        (["--slurm", "partiton=gpu"], "partiton"),
        (["--slurm", "--out", "100%j"], "pattern"),
        (["--slurm", "--workers", "2"], "leave out --workers"),
        (["--wait"], "goes with --slurm"),
    ],
)
def test_a_mistaken_option_is_refused_before_anything_is_written(slurm, refused, flags, message):
    assert message in refused("study", "smoke", *flags)
    assert list(Path().iterdir()) == [Path("bin")]


def test_jobs_inherit_nothing_of_an_allocation(slurm, monkeypatch):
    kept = {"SLURM_CONF": "a", "SBATCH_ACCOUNT": "b", "VISLAB_DEVICE": "cpu"}
    dropped = (
        "SLURM_JOB_ID",
        "SLURM_CPUS_PER_TASK",
        "SLURM_CPU_BIND",
        "CUDA_VISIBLE_DEVICES",
        "SBATCH_PARTITION",
    )
    for name, value in (kept | dict.fromkeys(dropped, "7")).items():
        monkeypatch.setenv(name, value)
    before = dict(os.environ)
    command([stage("run")], "partition=gpu")
    inherited = slurm.environment("1")
    assert kept.items() <= inherited.items() and not inherited.keys() & dropped
    assert os.environ == before


def test_stages_that_wait_for_the_same_jobs_form_an_array(slurm):
    assert command(two_seeds()) is None
    assert list(slurm.queue) == ["1_0", "1_1", "1_2", "2_0", "2_1", "3_0", "3_1"]
    assert [slurm.awaited_by(job) for job in "123"] == [[], ["1_0", "1_1"], ["1_0", "1_2"]]
    slurm.run_all()
    assert command(two_seeds()) == [] and len(done()) == 7


@pytest.mark.parametrize(
    "state", ["SUSPENDED|None", "COMPLETING|None", "PENDING|BeginTime", "NEW_STATE|None"]
)
def test_a_job_that_slurm_still_holds_is_waited_for(slurm, state, capsys, monkeypatch):
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    command([stage("run")])
    slurm.set_state("1", state)
    assert command([stage("run")]) is None and slurm.queue == {"1": state}
    shown = "pending (BeginTime)" if "PENDING" in state else state.partition("|")[0].lower()
    assert f"1 {shown}: run" in capsys.readouterr().out


def test_a_lost_job_is_submitted_again_with_those_that_wait_for_it(slurm):
    command(two_seeds(), "partition=gpu", threads=4)
    slurm.run(slurm.id_of("judge"))
    slurm.set_state(slurm.id_of("tok1"), None)
    command(two_seeds())
    assert list(slurm.queue) == ["1_1", "2_0", "2_1", "4", "5_0", "5_1"]
    assert slurm.awaited_by("5") == ["4"]
    assert "--partition=gpu" in slurm.script("4") and "--cpus-per-task=4" in slurm.script("4")


def test_a_job_does_no_work_if_one_that_it_needs_was_lost(slurm):
    command(two_seeds())
    slurm.set_state(slurm.id_of("tok1"), None)
    slurm.run_all()
    assert done() == ["judge", "tok0", "a0", "b0"]
    assert command(two_seeds()) is None and len(slurm.queue) == 3


@pytest.mark.parametrize("seed", range(3))
def test_whatever_is_lost_each_stage_works_once_and_after_its_needs(slurm, seed):
    rng, stages = random.Random(seed), []
    for number in range(8):
        earlier = rng.sample(stages, min(number, 2))
        stages.append(stage(f"s{number}", *earlier[:1], after=earlier[1:]))
    rng.shuffle(stages)
    while (failed := command(stages)) is None:
        for _ in range(min(4, len(slurm.queue))):
            startable = [job for job in slurm.queue if not slurm.queue.keys() & slurm.awaited_by(job)]
            if rng.random() < 0.3:
                slurm.set_state(rng.choice(list(slurm.queue)), None)
            else:
                slurm.run(rng.choice(startable))
    assert failed == [] and sorted(done()) == sorted(stage.name for stage in stages)
    assert all(done().index(one.name) < done().index(stage.name) for stage in stages for one in stage.earlier)


def test_a_job_that_is_always_lost_fails_in_the_end(slurm, capsys):
    for _ in range(RESUBMISSIONS + 1):
        assert command([stage("run")]) is None
        slurm.set_state(slurm.id_of("run"), None)
    assert command([stage("run")]) == ["run"]
    assert "slurm/11_0_log" in capsys.readouterr().err


@pytest.mark.parametrize("looks_early", [False, True])
def test_a_failure_spares_the_other_seed_and_is_tried_again_only_once_all_have_ended(slurm, looks_early):
    stages = two_seeds(tok0=partial(fail, VislabError("No.")))
    command(stages)
    slurm.run(slurm.id_of("judge"))
    slurm.run(slurm.id_of("tok0"))
    if looks_early:
        assert command(stages) is None and list(slurm.queue) == ["1_2", "3_0", "3_1"]
    slurm.run_all()
    assert command(stages) == ["tok0", "a0", "b0"] and done() == ["judge", "tok1", "a1", "b1"]
    assert command(stages[1:2]) is None and slurm.id_of("tok0")


def test_an_error_after_sigterm_counts_as_a_loss(slurm):
    stages = [
        stage("run", work=partial(exec, f"import signal; signal.raise_signal({signal.SIGTERM:d}); 1 / 0"))
    ]
    command(stages)
    slurm.run_all()
    assert command(stages) is None and list(slurm.queue) == ["2"]


@pytest.mark.parametrize("looks_early", [False, True])
def test_a_stop_ends_the_study_but_a_failure_does_not(slurm, looks_early):
    broken = stage("broken", work=partial(int, "x"))
    check = stage("check", work=partial(fail, Stop("Too poor.")), after=[broken])
    stages = [stage("run", after=[check]), check, broken]
    command(stages)
    for job_id in "12" if looks_early else "123":
        slurm.run(job_id)
    with pytest.raises(VislabError, match=r"^Too poor\.$"):
        command(stages)
    assert not done() and not slurm.queue


def test_a_controller_that_is_down_or_full_loses_nothing(slurm, monkeypatch):
    command(two_seeds()[:3])
    (slurm.folder / "full").touch()
    with pytest.raises(VislabError, match="QOSMaxSubmitJobPerUserLimit"):
        command(two_seeds())
    (slurm.folder / "full").rename(slurm.folder / "down")
    with pytest.raises(MachineFault, match="Unable to contact"):
        command(two_seeds())
    assert list(slurm.queue) == ["1_0", "1_1", "1_2"]

    meanwhile = iter([(slurm.folder / "down").unlink, slurm.run_all])
    monkeypatch.setattr("vislab.studies.workers.slurm.sleep", lambda _: next(meanwhile)())
    assert command(two_seeds(), wait=True) == [] and len(done()) == 7


@pytest.mark.parametrize(("wait", "left"), [(True, []), (False, ["1_0", "1_1", "1_2"])])
def test_ctrl_c_cancels_only_jobs_that_are_waited_for_and_leaves_none_unrecorded(
    slurm, monkeypatch, wait, left
):
    submit, earlier = slurm_queue.submit, signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(
        slurm_queue, "submit", lambda *args: (submit(*args), signal.raise_signal(signal.SIGINT))[0]
    )
    with pytest.raises(KeyboardInterrupt):
        command(two_seeds(), wait=wait)
    signal.signal(signal.SIGINT, earlier)
    assert list(slurm.queue) == left and len(Submission.of(Path("my out")).jobs) == 3


def test_a_study_is_submitted_guarded_requeued_and_collected(slurm, trained, tmp_path, monkeypatch, refused):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("vislab.studies.report.build.write_report", lambda *_, **__: None)
    monkeypatch.setattr("vislab.studies.workers.pool.warm_up", lambda *_: None)
    Path("time_limit.py").write_text(TIME_LIMIT)
    Path("one.yaml").write_text("{arms: [dit], seeds: [0]}")
    callback = 'trainer.callbacks=[{"class_path": "time_limit.AfterFourSteps"}]'
    study = ("study", "one.yaml", "--out", "out", "--set", *TINY_SETTINGS, callback)
    call(*study, "--slurm", "time=5")
    assert "Add --slurm" in refused("study", "./out")
    assert "model.ema: submitted 0.99, requested 0.5" in refused(*study, "model.ema=0.5", "--slurm")
    with pytest.raises(SystemExit):
        slurm.run_all()
    slurm.run_all()
    call("study", "./out", "--slurm")
    assert Path("first_steps").read_text().split() == ["0", "3"] and Path("out/results.csv").exists()
    assert_same_training(tmp_path / "out" / "runs" / "dit" / "seed0", trained)
