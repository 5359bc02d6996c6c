"""A new study stops before any generator trains if its default tokenizer is poor."""

import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml
from conftest import TINY
from PIL import Image

from vislab.datasets.registry import open_data
from vislab.errors import VislabError
from vislab.studies import run_study
from vislab.studies.report.figures import reconstructions
from vislab.studies.run import plan_study
from vislab.studies.spec import study_from
from vislab.studies.workers import pool as workers
from vislab.studies.workers.pool import run_here
from vislab.studies.workers.stages import Stage

UNCHOSEN = {key: value for key, value in TINY.items() if not key.startswith("tokenizer")}


@pytest.fixture
def study_with(tmp_path, monkeypatch):
    """Write a study whose tokenizer is named by a config that counts as shipped."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vislab.studies.generator_plan.CONFIGS", tmp_path / "shipped")
    (tmp_path / "shipped").mkdir()

    def write(tokenizer):
        (tmp_path / "shipped" / "data.yaml").write_text(yaml.safe_dump({"tokenizer": tokenizer}))
        content = {"base": UNCHOSEN | {"config": str(tmp_path / "shipped" / "data.yaml")}, "arms": ["dit"]}
        Path("mine.yaml").write_text(yaml.safe_dump(content))
        return "mine.yaml"

    return write


def test_a_poor_default_stops_a_new_study_until_the_user_accepts_it(
    study_with, drawn_marks, vislab, refused, monkeypatch
):
    study = study_with({"config": "fsq", "trainer.max_steps": 1})
    with pytest.raises(VislabError) as stopped:
        run_study(study, "out", seeds=[0, 1])
    message = str(stopped.value)
    assert re.search(r"reconstructions of level 2 score \d+% against 100% .* worst factor is \w+", message)
    assert "--set tokenizer.model.tokenizer.patch=4" in message and "--set tokenizer.config=fsq" in message
    picture = Path(re.search(r"in (\S+\.png)", message)[1])
    drawn = picture.read_bytes()
    assert not Path("out/runs").exists()
    monkeypatch.setattr(workers, "run_local", lambda stages, workers, threads: run_here(stages, threads))
    monkeypatch.setattr(workers, "warm_up", lambda: None)
    assert message in refused("study", study, "--out", "out")

    run_study(study, "out", settings={"tokenizer.config": "fsq"})
    run_study(study, "out", seeds=[1])  # it has runs now
    assert len(list(Path("out").glob("runs/dit/*/result.json"))) == 2

    picture.unlink()  # as in a study of an earlier release
    vislab("report", "out")
    assert picture.read_bytes() == drawn
    shutil.rmtree("out/runs")
    vislab("report", "out")
    assert Path("out/report.html").read_text().count('alt="Real images and their reconstructions') == 1
    picture.unlink()
    vislab("report", "out")
    assert "There is no picture" in Path("out/report.html").read_text()


def test_a_good_default_passes_and_its_ceilings_are_measured_once(study_with, drawn_marks, monkeypatch):
    from vislab.metrics.judges.jury import Jury

    measured, ceiling = [], Jury.ceiling
    monkeypatch.setattr(Jury, "ceiling", lambda *args: measured.append(args[1]) or ceiling(*args))
    summary = run_study(study_with({"config": "pixels", "model.tokenizer.patch": 16}), "out")
    assert summary.reconstruction_accuracy.min() == 1 and measured.count("reconstruction") == 1


def test_the_picture_pairs_each_real_image_with_its_reconstruction(tmp_path):
    class Blackening:
        def reconstruct(self, images):
            return 0 * images

    reconstructions.draw(tmp_path / "a.png", Blackening(), open_data("shapes2d", options={"per_cell": 20}))
    pixels = np.array(Image.open(tmp_path / "a.png"))
    for top in range(2, 8 * 66, 66):  # the upper edge of each cell's images, held-out ones too
        edge = [shade for shade in pixels[top, :, 0] if shade in (0, 255)]
        assert edge[:128] == [255] * 64 + [0] * 64


@pytest.mark.parametrize(
    ("base", "changes", "is_checked"),
    [
        ({}, [], True),
        ({"config": "standard"}, ["--model.ema=0.5"], True),
        ({"config": "other.yaml"}, [], True),
        ({"config": "chooses.yaml"}, [], False),
        ({"tokenizer": {"config": "fsq"}}, [], False),
        ({}, ["--tokenizer.model.cells=seen"], False),
    ],
)
def test_only_a_tokenizer_that_the_user_left_alone_is_checked(
    base, changes, is_checked, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("other.yaml").write_text("data: {batch_size: 4}")
    Path("chooses.yaml").write_text("tokenizer: {trainer: {max_steps: 5}}")
    arms = {"quick": {"config": "dit", "model.sampling.steps": 2}, "dit": None}
    study = study_from({"base": UNCHOSEN | base, "arms": arms, "seeds": [3, 4]}, "mine")
    stages = plan_study(study, tmp_path / "out", changes).stages()
    checks = [stage for stage in stages if stage.name.startswith("reconstructions")]
    assert checks == stages[: int(is_checked)]
    for check in checks:
        assert [need.name for need in check.needs] == ["tokenizer of quick/seed3", "judge"]
    awaited = [
        {check.key for check in stage.after} for stage in stages if stage.name.startswith(("quick", "dit"))
    ]
    assert awaited == [{check.key for check in checks}] * 4


@pytest.mark.parametrize("launcher", ["here", "local"])
def test_a_stop_ends_the_study_but_a_failure_does_not(launcher, tmp_path):
    launch = {"here": workers.run_here, "local": partial(workers.run_local, workers=1)}[launcher]
    stop = "from vislab.studies.workers.stages import Stop; raise Stop('Too poor.')"
    broken = Stage("broken", partial(int, "x"), demand="no GPU")
    check = Stage("check", partial(exec, stop, {}), after=[broken], demand="no GPU")
    run = Stage("run", (tmp_path / "trained").touch, after=[check], demand="no GPU")
    with pytest.raises(VislabError, match=r"^Too poor\.$"):
        launch([run, check, broken], threads=1)
    assert not (tmp_path / "trained").exists()
