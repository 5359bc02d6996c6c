"""What a release stored opens in every later one, and what a later one stored is refused."""

import json

import pandas as pd
import pytest
import torch
from conftest import ROOT, call
from outlines import LM, restore

from vislab import load_run
from vislab.datasets import load_dataset
from vislab.errors import VislabError
from vislab.splits import load_split
from vislab.studies.results import collect
from vislab.text import Reasoner, Steerer

RUN, TAUGHT = "study/runs/dit/seed0", "task/runs/coconut/seed0/model"
STORED = ROOT / "tests" / "stored"
FIRST_ONLY = pytest.mark.parametrize("home", ["v1"], indirect=True)  # for files that only it has


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir()))
def home(request, tmp_path, monkeypatch):
    monkeypatch.chdir(restore(STORED / request.param, tmp_path / "stored"))
    monkeypatch.setattr("vislab.text.reasoning.reasoner.LanguageModel.load", lambda _: LM)
    return tmp_path / "stored"


@FIRST_ONLY
def test_stored_data_and_language_files_open(home):
    assert load_split("manifest.json") == load_split("objects2d")
    assert len(load_dataset("folder", root="labelled", split="shapes2d").source.table.exact["color"]) == 3
    assert load_dataset("kubric", root="rendered", frames=2)[0][1].tolist() == [0, 0, 0, 0]
    call("data", "render", "kubric", "-n", 1, "--frames", 2, "--image-size", 8, "--out", "rendered")
    assert list(Steerer(LM).load("tokens").tokens) == ["and"]
    assert Reasoner.load(home / TAUGHT).thoughts == 4


def test_stored_runs_draw_and_judge(home):
    run = load_run(RUN)
    assert run.evaluate().keys() >= json.loads((home / RUN / "result.json").read_text()).keys()


@FIRST_ONLY
def test_stored_runs_of_clips_draw_and_judge(home):
    clips = load_run("clips")
    cell = clips.split.cells()[0]
    assert clips.predict(clips.sample(cell, 2), cell, 3).shape == (2, 3, 3, 8, 8)
    assert clips.jury.main.read(clips.sample(cell, 2)).classes.shape == (2, 4)
    assert set(clips.evaluator.gallery.controls) == {"real_", "reconstruction_"}


@pytest.mark.parametrize("name", ["study", "task"])
def test_stored_studies_count_as_finished_and_give_the_same_tables(name, home, vislab, drawn_marks):
    tables = {path: pd.read_csv(path) for path in (home / name).glob("*.csv")}
    planned = vislab("study", name, "--dry-run")
    assert planned.startswith("done") and "to run" not in planned
    for path in tables:
        path.unlink()
    collect(home / name)
    call("report", name)
    for path, table in tables.items():
        pd.testing.assert_frame_equal(pd.read_csv(path)[table.columns], table)


@FIRST_ONLY
@pytest.mark.parametrize(
    ("file", "use"),
    [
        ("manifest.json", lambda at: load_split("manifest.json")),
        (f"{RUN}/provenance.json", lambda at: load_run(RUN)),
        (f"{RUN}/checkpoints/last.ckpt", lambda at: load_run(RUN)),
        (f"{RUN}/tokenizer.pt", lambda at: load_run(RUN)),
        (f"{RUN}/judge.pt", lambda at: load_run(RUN)),
        ("clips/gallery.pt", lambda at: load_run("clips")),
        (f"{RUN}/probes/decode.json", lambda at: collect(at / "study")),
        ("study/study.json", lambda at: collect(at / "study")),
        (f"{TAUGHT}/reasoner.json", lambda at: Reasoner.load(at / TAUGHT)),
        ("tokens/and.safetensors", lambda at: Steerer(LM).load("tokens")),
    ],
)
def test_a_newer_format_is_refused(file, use, home):
    path = home / file
    if path.suffix in (".pt", ".ckpt"):
        torch.save(torch.load(path, weights_only=True) | {"format_version": 9}, path)
    else:
        text = path.read_bytes().replace(b'"format_version": 1', b'"format_version": 9')
        path.write_bytes(text.replace(b'"format_version":"1"', b'"format_version":"9"'))
    with pytest.raises(VislabError, match=f"{path.name} has format version 9.*Upgrade"):
        use(home)


@FIRST_ONLY
def test_an_unknown_key_of_a_stored_judge_is_named(home):
    stored = torch.load(path := home / RUN / "judge.pt", weights_only=True)
    torch.save(stored | {"geometric": stored["geometric"] | {"blur": 1}}, path)
    with pytest.raises(VislabError, match=r"judge\.pt holds judges that this vislab does not know.*'blur'"):
        load_run(RUN)
