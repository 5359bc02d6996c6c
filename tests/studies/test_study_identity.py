"""A study averages only runs that are alike, and compares only arms on the same data and judges."""

import json
import pickle
import random
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from conftest import assert_same_training, call
from PIL import Image

from vislab.errors import VislabError
from vislab.models.generator import Generator
from vislab.runs.store.folder import RunFolder
from vislab.studies.report.shown_results import ShownResults
from vislab.studies.report.warnings import about_generators
from vislab.studies.results import collect, read_whole
from vislab.studies.workers.stages import Schedule, attempt

BASE = {
    "config": "dit",
    "data": {"dataset": "folder", "root": "images", "hold_out": "side=right,tone=dark", "batch_size": 2},
    "data.options.image_size": 8,
    "tokenizer.config": "pixels",
    "trainer": {"max_steps": 2, "accelerator": "cpu", "precision": "32-true", "logger": False},
    "model.backbone": {"width": 8, "depth": 1, "heads": 2},
    "model.optimizer.warmup": 0,
    "model.sampling.steps": 1,
    "model.evaluation": {"every": 2, "samples": 1, "final_samples": 1, "judge_steps": 1},
}
OBJECTIVE = "from vislab.models import Denoising\nclass Mine(Denoising):\n    version = 0\n"
ARMS = {"a": {"model.objective": "own_objective.Mine"}, "b": {}}
COOLDOWN = {"model.optimizer.cooldown": 1.0}


def write_study(arms=ARMS, seeds=(0, 1), base=None, **more):
    claims = [f"{first} > {second}" for first, second in zip(arms, list(arms)[1:], strict=False)][:1]
    content = {"base": BASE | (base or {}), "arms": arms, "seeds": list(seeds), "compare": claims} | more
    Path("mine.yaml").write_text(yaml.safe_dump(content, sort_keys=False))


def paint(row, shade=0):
    pixels = np.full((8, 8, 3), row + shade, np.uint8)
    pixels[:, row % 2 * 4 :][:, :4] = 100 + 100 * (row // 2 % 2)
    Image.fromarray(pixels).save(f"images/{row}.png")


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def edit_labels():
    edit("images/metadata.csv", "\n0.png,left", "\n0.png,right")


def edit_code():
    edit("own_objective.py", "version = ", "version = 1 + ")


def steps(count):
    return "--set", f"trainer.max_steps={count}"


def study(*flags):
    call("study", "mine.yaml", "--out", "out", *flags)


def results():
    return pd.read_csv("out/results.csv")


def ends():
    return results().groupby(["arm", "seed"]).step.max().to_dict()


class Launcher:
    """Runs a study's stages in this process, from copies such as a worker gets."""

    def __init__(self):
        self.before = {}

    def __call__(self, stages, **_):
        schedule, work = Schedule(stages), {stage: pickle.dumps(stage.work) for stage in stages}
        while schedule.ready:
            stage = schedule.take()
            self.before.pop(stage.name, int)()
            error = attempt(pickle.loads(work[stage]), 1)
            assert "Traceback" not in (error or ""), error
            schedule.end(stage, error)
        return schedule.failed


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    """A working folder with labelled images, a user's class and a study's file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("own_objective.py").write_text(OBJECTIVE)
    Path("images").mkdir()
    rows = [f"{row}.png,{['left', 'right'][row % 2]},{['dark', 'light'][row // 2 % 2]}" for row in range(24)]
    Path("images/metadata.csv").write_text("\n".join(["file_name,side,tone", *rows, ""]))
    for row in range(24):
        paint(row)
    write_study()
    monkeypatch.setattr("vislab.studies.workers.pool.warm_up", lambda *_: None)
    monkeypatch.setattr("vislab.studies.workers.pool.run_local", launcher := Launcher())
    monkeypatch.setattr("vislab.studies.report.build.write_report", lambda *_, **__: None)
    yield launcher
    for name in ("own_objective", "own_task"):
        sys.modules.pop(name, None)


@pytest.fixture
def refuses(refused):
    return lambda *flags: refused("study", "mine.yaml", "--out", "out", *flags)


def test_arms_that_differ_only_in_a_trainer_argument_train_apart(launcher):
    clipped = {"trainer.gradient_clip_val": 1e-9}
    write_study({"norm": clipped, "value": clipped | {"trainer.gradient_clip_algorithm": "value"}}, [0])
    study()
    with pytest.raises(AssertionError):
        assert_same_training(*(Path("out/runs", arm, "seed0") for arm in ("norm", "value")))


@pytest.mark.parametrize("size", [pytest.param(8, marks=pytest.mark.slow), 16])
def test_labels_edited_between_two_arms_are_refused_even_where_the_study_varies_the_data(
    size, launcher, refuses
):
    write_study({"a": {}, "b": {"data.options.image_size": size, "model.ema": 0.5}}, [0])
    study("--arms", "a")
    labels = Path("images/metadata.csv").read_text()
    edit_labels()
    assert "the images or their labels differ" in refuses("--arms", "b")
    assert not Path("out/runs/b").exists()
    Path("images/metadata.csv").write_text(labels)
    study("--arms", "b")
    assert set(results().arm) == {"a", "b"}


def test_nor_do_arms_without_a_claim_stand_side_by_side_on_changed_data(launcher, refuses):
    write_study(seeds=[0], compare=[])
    study("--arms", "a")
    paint(0, shade=50)
    assert "name the same data" in refuses("--arms", "b")


def test_a_claim_needs_one_judge(launcher, refuses):
    write_study({"a": {}, "b": {"model.evaluation.judge_steps": 2}})
    assert "different judges" in refuses("--dry-run")


@pytest.mark.parametrize("change", [edit_labels, lambda: paint(0, shade=50), edit_code])
def test_a_worker_fails_if_its_files_changed_after_the_study_began(change, launcher, refuses):
    launcher.before["a/seed1"] = change
    assert "a/seed1: FAILED. Its files changed after the study began" in refuses("--arms", "a")
    assert list(ends()) == [("a", 0)]


def test_edited_code_is_noticed_and_so_is_a_copied_run(launcher, refuses):
    study("--arms", "a", "--seeds", 0)
    shutil.copytree("out/runs/a/seed0", "out/runs/a/seed1")
    assert "holds a run of seed 0" in refuses()
    shutil.rmtree("out/runs/a/seed1")
    edit_code()
    assert "the code of own_objective.Mine was edited" in refuses()
    shutil.rmtree("out/runs")
    assert "in results.csv: the code of own_objective.Mine was edited" in refuses("--seeds", 1)


def test_later_runs_keep_the_studys_judge_and_a_further_judge_is_no_other(launcher, monkeypatch, tmp_path):
    study("--arms", "b", "--seeds", 0)
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "another machine"))
    judge = torch.load("out/runs/b/seed0/judge.pt", weights_only=True)
    torch.save(judge | {"state": {name: 2 * value for name, value in judge["state"].items()}}, "other.pt")
    for module in ("studies.generator_work", "runs.starting"):
        monkeypatch.setattr(f"vislab.{module}.cached_judges", lambda *_: Path("other.pt"))
    study("--arms", "b")
    first, second = (RunFolder(Path(f"out/runs/b/seed{seed}")) for seed in (0, 1))
    judges = first.provenance()["fingerprints"]["judges"]
    assert second.provenance()["fingerprints"]["judges"] == judges
    second.record(fingerprints={"judges": judges | {"further": "1"}})
    assert collect(Path("out"))
    second.record(fingerprints={"judges": {"learned": "1"}})
    with pytest.raises(VislabError, match="the learned judge has other weights"):
        collect(Path("out"))


@pytest.mark.slow
def test_one_lengthened_seed_is_refused_until_the_whole_study_follows(launcher, refuses, vislab):
    study()
    before = results()
    call("fit", "--ckpt_path", "out/runs/a/seed0/checkpoints/last.ckpt", "--trainer.max_steps=4")
    assert "trainer.max_steps: stored 4, requested 2" in refuses()
    assert "unlike runs" in refuses("--arms", "b")
    with pytest.raises(VislabError, match="unlike runs"):
        collect(Path("out"))
    assert "leaves out b/seed0, b/seed1" in refuses("--arms", "a", *steps(4))
    assert "--seeds 0,1" in refuses("--seeds", 0, *steps(4))
    assert vislab("study", "mine.yaml", "--out", "out", "--dry-run", *steps(4)).count("longer") == 3

    launcher.before["b/seed1"] = interrupt
    with pytest.raises(SystemExit, match="130"):
        study(*steps(4))
    assert "leaves out b/seed1" in refuses("--seeds", 5, *steps(4))
    pd.testing.assert_frame_equal(results(), before)
    study(*steps(4))
    assert set(ends().values()) == {4}
    call("study", "mine.yaml", "--out", "straight", "--arms", "b", "--seeds", 1, *steps(4))
    assert_same_training(Path("out/runs/b/seed1"), Path("straight/runs/b/seed1"))


def test_an_interrupted_lengthening_binds_the_arms_that_it_has_not_reached(launcher, refuses):
    write_study(seeds=[0])
    study()
    launcher.before["b/seed0"] = interrupt
    with pytest.raises(SystemExit, match="130"):
        study(*steps(4))
    assert "partly lengthened" in refuses("--arms", "b")
    with pytest.raises(VislabError, match="Still shorter: b/seed0"):
        collect(Path("out"))


def test_lengthening_trains_shared_weights_once_and_repeats_probes_and_removed_runs(launcher, monkeypatch):
    write_study({"b": {}, "twin": {"model.sampling.steps": 2}}, probes={"decode": {"n": 2}})
    probe = lambda _, run, **__: {  # noqa: E731
        "format_version": 1,
        "runs": [{"summary": {"steps": RunFolder(run).measured_steps()[-1]}}],
    }
    monkeypatch.setattr("vislab.probes.Decode.run", probe)
    study()
    shutil.rmtree("out/runs/b/seed1")
    shutil.rmtree("out/runs/twin/seed1")
    losses, loss = [], Generator.loss
    monkeypatch.setattr(Generator, "loss", lambda *args: losses.append(1) or loss(*args))
    study(*steps(4))
    assert len(losses) == 2 + 4
    assert list(ends().values()) == list(pd.read_csv("out/probes.csv").value) == [4] * 4
    assert_same_training(Path("out/runs/b/seed0"), Path("out/runs/twin/seed0"))
    assert Path("out/runs/twin/seed0/checkpoints/step2.ckpt").exists()


def test_after_a_cooldown_later_seeds_and_arms_take_the_same_way_and_the_report_is_told(launcher, refuses):
    write_study(seeds=[0], base=COOLDOWN)
    study("--arms", "b")
    study("--arms", "b", *steps(4))
    study("--seeds", "0,1", *steps(4))
    remarks = about_generators(ShownResults(Path("out"), None, {}))
    assert any("Lengthened at step 2" in remark.text for remark in remarks)
    assert all(RunFolder(run).kept_steps() == [2] for run in Path("out").glob("runs/*/*"))
    call("study", "mine.yaml", "--out", "straight", "--arms", "b", "--seeds", 2, *steps(4))
    shutil.copytree("straight/runs/b/seed2", "out/runs/b/seed2")
    assert "the second is trained straight" in refuses(*steps(4))
    with pytest.raises(VislabError, match="unlike runs"):
        collect(Path("out"))


def test_a_table_that_mixes_lengths_is_not_reported(launcher):
    study("--arms", "b")
    table = results()
    table.assign(step=table.step + table.seed).to_csv("out/results.csv", index=False)
    with pytest.raises(VislabError, match="end at steps 2, 3"):
        read_whole(Path("out/results.csv"))


TASK = """
from dataclasses import dataclass
from pathlib import Path

from vislab.studies.task import CachedStage, Outcome, Task


@dataclass
class Count(Task):
    words: str = "words.txt"
    metrics = {"accuracy": ""}
    levels = ["Seen"]

    def inputs(self):
        return {"words": Path(self.words).read_text()}

    def stages(self, seed):
        return [CachedStage("count", [], self.count)]

    def count(self, folder):
        (folder / "count").write_text("1")

    def measure(self, seed, folder):
        return Outcome([{"cell": "all", "level": 0, "metric": "accuracy", "value": 1.0, "n": 1}])
"""


def test_a_task_is_known_by_its_code_and_its_inputs(launcher, refuses):
    Path("own_task.py").write_text(TASK)
    Path("words.txt").write_text("one")
    Path("mine.yaml").write_text("task: own_task.Count\narms: [a, b]\nseeds: 0-1\ncompare: [a > b]")
    launcher.before["a/seed1"] = lambda: Path("words.txt").write_text("two")
    assert "a/seed1: FAILED. Its files changed" in refuses("--arms", "a")
    assert "The stored arm a ran on other data" in refuses("--arms", "b")
    Path("words.txt").write_text("one")
    task = sys.modules["own_task"].Count()
    key = task.stages(0)[0].key
    edit("own_task.py", 'write_text("1")', 'write_text("2")')
    assert "the code of own_task.Count was edited" in refuses()
    assert task.stages(0)[0].key != key


class World:
    """What a user can change, and the truth about each run, which goes into its rows as further metrics."""

    def __init__(self, choose):
        self.choose = choose
        self.truth = {"data": 0, "code": 0, "clipping": 0}
        self.steps, self.seeds = 2, [0, 1]

    def stamp(self, folder):
        """Called as a run finishes. With a cooldown, each earlier end is part of what a run is."""
        if not (folder / "ceilings.json").exists():  # a tokenizer's run
            return
        provenance, rows = folder.provenance(), folder.ceilings()
        earlier = {row["metric"]: row["value"] for row in rows}
        length = folder.measured_steps()[-1]
        truth = self.truth | {"seed": provenance["seed"], "steps": length}
        truth["code"] *= folder.path.parent.name == "a"
        same_end = earlier.get("true steps") == length
        truth["way"] = earlier["true way"] if same_end else 100 * earlier.get("true way", 0) + length
        stamps = [rows[0] | {"metric": f"true {name}", "value": value} for name, value in truth.items()]
        rows = [row for row in rows if not row["metric"].startswith("true")]
        (folder / "ceilings.json").write_text(json.dumps(rows + stamps))

    def some_run(self):
        return self.choose(sorted(Path("out").glob("runs/*/seed*")))

    def repaint(self):
        self.truth["data"] ^= 1
        paint(0, shade=50 * self.truth["data"])

    def recode(self):
        self.truth["code"] ^= 1
        Path("own_objective.py").write_text(OBJECTIVE.replace("0", str(self.truth["code"])))

    def reconfigure(self):
        self.truth["clipping"] ^= 1

    def lengthen_all(self):
        self.steps += 1

    def add_seed(self):
        self.seeds = [self.choose([0, 1]), 2]

    def lengthen_one(self):
        checkpoint = self.some_run() / "checkpoints" / "last.ckpt"
        with suppress(SystemExit):
            call("fit", "--ckpt_path", checkpoint, f"--trainer.max_steps={self.steps + 1}")

    def remove_run(self):
        shutil.rmtree(self.some_run())

    def copy_run(self):
        source, target = self.some_run(), self.some_run()
        if source != target:
            shutil.rmtree(target)
            shutil.copytree(source, target)

    def remove_table(self):
        Path("out/results.csv").unlink(missing_ok=True)

    def repeat(self, *flags):
        algorithm = ["norm", "value"][self.truth["clipping"]]
        write_study(seeds=self.seeds, base=COOLDOWN | {"trainer.gradient_clip_algorithm": algorithm})
        try:
            study(*flags, *steps(self.steps))
        except SystemExit as ended:
            assert ended.code in (2, 130)
            return False
        return True


def assert_no_mean_over_unlike_runs(story):
    if not Path("out/results.csv").exists():
        return
    truth = results().pivot_table("value", ["arm", "seed"], "metric").filter(like="true").reset_index()
    assert (truth["true seed"] == truth.seed).all(), story
    assert truth.drop(columns=["seed", "true seed"]).groupby("arm").nunique().max(axis=None) == 1, story
    assert truth["true data"].nunique() == 1, story


@pytest.mark.slow
def test_no_sequence_of_changes_gives_a_mean_over_unlike_runs(launcher, monkeypatch):
    chance, finish = random.Random(17), RunFolder.finish
    world = World(chance.choice)
    monkeypatch.setattr(
        RunFolder, "finish", lambda folder, result: world.stamp(folder) or finish(folder, result)
    )
    assert world.repeat()
    shutil.copytree("out", "original")
    changes = ["repaint", "recode", "reconfigure", "lengthen_all", "add_seed", "lengthen_one"]
    changes += ["remove_run", "copy_run", "remove_table"]
    narrowings = [[], [], ["--arms", "a"], ["--arms", "b"], ["--seeds", 3]]
    outcomes = set()
    for first in changes:
        world, story = World(chance.choice), []
        shutil.rmtree("out")
        shutil.copytree("original", "out")
        paint(0)
        Path("own_objective.py").write_text(OBJECTIVE)
        for change in (first, *chance.choices(changes, k=2)):
            flags, midway = chance.choice(narrowings), chance.choice([int, int, interrupt, world.repaint])
            story.append((change, flags, midway.__name__))
            getattr(world, change)()
            launcher.before = {"a/seed1": midway}
            outcomes.add(world.repeat(*flags))
            with suppress(VislabError):
                collect(Path("out"))
            assert_no_mean_over_unlike_runs(story)
    assert outcomes == {True, False}
