"""`explain` names planted faults, and leaves out with a reason what does not apply."""

import html
import json
import shutil

import numpy as np
import pytest
import torch
from conftest import ROOT, TINY, TINY_FLAGS, call, fit, randomise
from outlines import restore
from painter import DATA, Painter, painter

from vislab import load_run, models
from vislab.errors import VislabError
from vislab.explain import figures
from vislab.explain.explanation import Findings
from vislab.explain.files import FIGURES, require_free, write_explanation
from vislab.explain.swaps import sample_swapped, schedule_of
from vislab.models.generator import Generator
from vislab.runs import snapshots
from vislab.runs.store.folder import RunFolder
from vislab.studies import run_study
from vislab.studies.report.figures import explanations
from vislab.studies.spec import study_from
from vislab.tokenizers import Pixels
from vislab.training.run_writer import RunWriter

RED, BLUE = torch.tensor([0.9, 0.1, 0.1]), torch.tensor([0.1, 0.1, 0.9])


def blue_if(chosen):
    return {"color": torch.where(chosen[:, None], BLUE, RED)}


def halfway_to_large(triangle, radius, **_):
    return {"radius": torch.where(triangle, (radius + 0.32) / 2, radius)}


@pytest.fixture
def gather(tmp_path):
    return lambda run: Findings(run, RunFolder(tmp_path)).gather()


def test_a_perfect_generator_has_no_fault_and_its_decisions_are_found(gather):
    found = gather(painter())
    assert (found["faults"], found["examined"]) == ([], ["shape", "color", "size"])
    assert "No systematic fault is found in shape, color, size." in found["sentences"]
    assert not any(cell["failing_factor"] for cell in found["cells"])
    for sweep in found["sweeps"]:
        for curve in sweep["curves"]:
            np.testing.assert_allclose(curve["drawn"], sweep["asked"], atol=0.01)
    assert found["scales"]["size"]["classes"][1]["range"] == pytest.approx([0.14, 0.2], abs=0.005)
    decided = {(curve["factor"], curve["decided_by_step"]) for curve in found["decisions"]["curves"]}
    assert decided == {("shape", 1), ("size", 3), ("color", 4)}
    assert "It takes color from the condition until the end of sampling." in found["sentences"]


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        (lambda coin, **_: {"triangle": coin}, "It ignores shape:"),
        (lambda coin, **_: blue_if(coin), "It ignores color:"),
        (lambda radius, **_: {"radius": 0 * radius + 0.3}, "It ignores size:"),
        (
            lambda radius, **_: {"radius": (radius + 0.245) / 2},
            "It shrinks the range of size in 4 of 4 settings:",
        ),
        (lambda radius, **_: {"radius": radius + 0.05}, "It shifts size in 4 of 4 settings:"),
        (lambda triangle, **_: blue_if(triangle), "It infers color from shape:"),
        (
            lambda triangle, color, **_: blue_if(~triangle & (color[:, 2] > 0.5)),
            "It infers color from shape:",
        ),
    ],
)
def test_the_planted_fault_and_no_other_is_named(fault, named, gather):
    found = gather(painter(fault))
    (only,) = found["faults"]
    assert only["text"].startswith(named) and only["text"] in found["sentences"]


def test_a_value_that_stops_halfway_is_told_from_an_inferred_class(gather):
    found = gather(
        painter(lambda radius, **asked: halfway_to_large(radius=radius + 0.03 * asked["triangle"], **asked))
    )
    (fault,) = found["faults"]
    assert (fault["kind"], fault["others"]["shape"]) == ("shrinks", "triangle")
    assert fault["slope"] == pytest.approx(0.5, abs=0.03)
    cell = found["cells"][-1]
    assert (cell["failing_factor"], cell["by_factor"]) == ("size", {"shape": 1, "color": 1, "size": 0})
    large = cell["factors"] | {"size": "large"}
    assert cell["drawn_instead"] == [{"factors": large, "level": 1, "share": 1}]
    assert found["summary"]["wrong_as_seen"] == 0.5


def test_a_run_that_takes_only_classes_is_not_swept(gather):
    found = gather(painter(quantised=True))
    assert found["sweeps"] == [] and "size. This run's conditioning is quantised" in " ".join(
        found["left_out"]
    )


def test_a_factor_that_the_judge_cannot_read_is_not_blamed_on_the_generator(gather):
    run = painter(lambda coin, **_: {"triangle": coin})
    run.evaluator.ceilings = [{"cell": "any", "metric": "reconstruction_accuracy.shape", "value": 0.5}]
    run.tokenizer.reconstruct = lambda images: images.flip(1)
    found = gather(run)
    assert found["faults"] == [] and list(found["scales"]) == ["size"]
    left_out = " ".join(found["left_out"])
    assert "faults of shape. The judge reads it rightly in only 50%" in left_out
    assert "drawn color. It is measured too poorly" in left_out


def test_paths_follow_planted_snapshots_and_every_figure_keeps_a_users_text(tmp_path, monkeypatch):
    folder = RunFolder(tmp_path)
    for step, radius in ((10, 0.3), (20, 0.25), (30, 0.2), (40, 0.1)):  # it was killed before it recorded 40
        run = painter(lambda coin, drawn=radius, **_: {"radius": 0 * coin + drawn})
        snapshot = snapshots.Snapshot(run.split, run.item_shape)
        list(snapshot.watch(run.draw(run.all_numbers(2), 2, 0)))
        snapshot.save(folder, step)
    (folder / "metrics.csv").write_text("step,\n5,\n10,\n20,\n30,\n")
    run.final_samples, name = 1, r"<b>$\x$"
    monkeypatch.setitem(DATA.split.space.factors, "color", [name, "blue"])
    findings = Findings(run, folder)
    found = findings.gather() | {"run": name, "step": 30, "weights": ""}
    assert (found["paths"]["steps"], found["paths"]["evaluations"]) == ([10, 20, 30], 4)
    for cell in found["paths"]["cells"]:
        assert cell["position"]["size"] == pytest.approx([0.3, 0.25, 0.2], abs=0.005)
    stored = write_explanation(tmp_path, found, figures.plates(found, findings.sweeps, findings.paths))
    assert tuple(figure["name"] for figure in stored["figures"]) == FIGURES
    assert "<b>" not in (tmp_path / "explain.html").read_text()
    folder.snapshot(20).write_bytes(folder.snapshot(20).read_bytes()[:-40])
    assert "step20.npz is damaged" in " ".join(Findings(run, folder).gather()["left_out"])


def test_long_runs_keep_a_bounded_number_of_spread_snapshots(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MOST_SNAPSHOTS", 5)
    snapshot, folder = snapshots.Snapshot(DATA.split, (3, 256, 256)), RunFolder(tmp_path)
    assert len(snapshot.kept) * snapshot.per_cell == 4
    list(snapshot.watch([(torch.zeros(8, 3, 2, 2), torch.arange(8))]))
    for step in range(1, 18):
        snapshot.save(folder, step)
    steps = folder.snapshot_steps()
    assert (len(steps), steps[0], steps[-1]) == (5, 1, 17) and np.diff(steps).max() <= 6


def test_snapshots_are_the_judged_samples_and_survive_an_interruption(trained, tmp_path, monkeypatch):
    save = RunWriter.save

    def dies_at_the_end(writer, trainer):
        if trainer.global_step == 6:
            raise VislabError("Killed.")
        save(writer, trainer)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RunWriter, "save", dies_at_the_end)
        fit(tmp_path)
    resumed, straight = RunFolder(fit(tmp_path)), RunFolder(trained)
    call("validate", "--config", "dit", *TINY_FLAGS, "--out", tmp_path)
    assert resumed.snapshot_steps() == [3, 6]
    for step in (3, 6):
        assert resumed.snapshot(step).read_bytes() == straight.snapshot(step).read_bytes()
    images, cells = snapshots.read_snapshot(resumed.snapshot(6))
    run = load_run(trained)
    torch.testing.assert_close(images[cells == 7], run.sample(run.split.cells()[7], 3), atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("objective", "sampling", "unit", "levels"),
    [
        (models.Denoising(), {"steps": 2, "corrector": 1, "guidance": 2}, "noise level", [1, 0.5, 0]),
        (models.Masked(models.Mixture(), "vectors"), {"steps": 3}, "masked share", [1, 0.75, 0.5, 0]),
        (models.Causal(models.Mixture(), "vectors"), {}, "undrawn share", [1, 0.75, 0.5, 0.25, 0]),
    ],
)
def test_a_swap_acts_from_its_step_on_in_every_objective(objective, sampling, unit, levels):
    run = painter()
    run.tokenizer, run.sampling = Pixels(8), models.Sampling(**sampling)
    run.tokenizer.build(16)
    parts = objective, models.Backbone(8, 1, 2), models.Conditioning(null=0.1)
    run.generator = randomise(Generator(*parts, run.tokenizer.space(), run.split.space, [0, 0, 0]))
    schedule = schedule_of(run)
    assert (schedule.unit, schedule.levels) == (unit, levels)
    old, new = torch.zeros(3, 3, dtype=torch.int64), torch.ones(3, 3, dtype=torch.int64)
    at = torch.tensor([0, 1, schedule.steps]) * schedule.passes
    swapped, only_old, only_new = (
        sample_swapped(run, *pair, at, 0 * at)[0] for pair in ((old, new), (old, old), (new, new))
    )
    assert [torch.equal(*pair) for pair in zip(swapped, only_new, strict=True)] == [True, False, False]
    assert [torch.equal(*pair) for pair in zip(swapped, only_old, strict=True)] == [False, False, True]


def test_an_objective_that_copies_its_condition_is_not_swapped():
    class Copying(Painter):
        def read(self, backbone, terms):
            return super().read(backbone, terms._replace(conditions=terms.conditions.clone()))

    with pytest.raises(VislabError, match="reads the condition before"):
        schedule_of(painter(objective=Copying))


def test_runs_of_the_first_release_are_explained_without_what_they_lack(tmp_path, vislab, refused):
    home = restore(ROOT / "tests" / "stored" / "v1", tmp_path / "stored")
    clips = json.loads(vislab("explain", home / "clips", "--json", "--out", tmp_path / "out"))
    assert clips == json.loads((tmp_path / "out" / "explain.json").read_text())
    assert clips["format_version"] == 1 and clips["decisions"] and not (home / "clips" / "explain").exists()
    assert "measured values" in clips["left_out"][0] and "kept no samples" in clips["left_out"][1]
    run = home / "study" / "runs" / "dit" / "seed0"
    assert "explains other weights" in refused("explain", run, "--out", tmp_path / "out")
    (tmp_path / "out" / "explain.json").unlink()
    require_free(tmp_path / "out", "an interrupted explanation is taken up again")
    assert "holds other files" in refused("explain", run, "--out", home)
    assert "takes no root" in refused("explain", run, "--root", home)
    assert "--out" in refused("explain", run / "checkpoints" / "last.ckpt")


@pytest.mark.slow
def test_a_study_explains_its_first_seed_once_and_again_when_longer(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "plates", lambda found, *_: [figures.failures(found["cells"])])
    study = {"base": dict(TINY), "arms": ["dit"], "seeds": [1, 0], "explain": True}
    study["base"] |= {"trainer.max_steps": 1, "model.sampling.steps": 1}
    run_study(study, tmp_path)
    (file,) = tmp_path.glob("runs/dit/*/explain/explain.json")
    written, folder = file.stat().st_mtime_ns, RunFolder(tmp_path / "runs" / "dit" / "seed0")
    shorter = shutil.copytree(folder.explanation, tmp_path / "shorter")
    run_study(study, tmp_path)
    assert file.stat().st_mtime_ns == written
    run_study(study, tmp_path, settings={"trainer.max_steps": 2})
    assert json.loads(file.read_text())["step"] == 2

    runs = {"<dit>": {0: folder}, "other": {1: RunFolder(folder.path.with_name("seed1"))}}
    (section,) = explanations.sections(runs).values()
    assert "no exact values" in " ".join(section["left_out"])
    page = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert section["sentences"][0] in page and 'alt="Which factor fails, for dit, seed 0"' in page
    shutil.copytree(shorter, folder.explanation, dirs_exist_ok=True)
    assert explanations.sections({"dit": {0: folder}}) == {}
    with pytest.raises(VislabError, match="true or false"):
        study_from(study | {"explain": "all"}, "study")
