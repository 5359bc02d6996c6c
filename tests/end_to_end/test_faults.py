"""Nothing finished is lost, and nothing damaged is trusted. Killed runs and studies are tested elsewhere."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import TINY_FLAGS, TINY_SETTINGS, assert_same_training, call, command, fit
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vislab import load_run
from vislab.compose.terms import read_term, region_mask
from vislab.datasets.builtin.objects2d import read_layout
from vislab.datasets.video.covla import read_records as read_states
from vislab.errors import VislabError
from vislab.io.cache import cached
from vislab.io.files import exclusive
from vislab.io.yaml_files import read_yaml
from vislab.models import Noise
from vislab.runtime import load_tensors, save_tensors
from vislab.splits import FactorSpace, Split, load_split
from vislab.studies.spec import read_study, study_from
from vislab.text.lm.records import read_records
from vislab.tokenizers import Pretrained


def killed_in(code, *args):
    """Run code in which `die()` is SIGKILL."""
    start = "import os, sys, pathlib\ndie = lambda *_: os.kill(os.getpid(), 9)\n"
    assert subprocess.call([sys.executable, "-c", start + code, *args]) == -signal.SIGKILL


def test_a_kill_while_a_checkpoint_is_written_keeps_the_last_one(tmp_path):
    save_tensors(path := tmp_path / "last.ckpt", {"step": 1})
    code = "class Last:\n  __reduce__ = die\nfrom vislab.runtime import save_tensors\n"
    killed_in(code + "save_tensors(pathlib.Path(sys.argv[1]), {'step': 2, 'last': Last()})", path)
    assert load_tensors(path)["step"] == 1
    save_tensors(path, {"step": 3})
    assert list(tmp_path.iterdir()) == [path]


def test_a_kill_while_a_cache_entry_is_built_leaves_no_lock_and_no_half_entry():
    killed_in(
        "import vislab.io.cache as s\ns.cached('kind', 'killed', lambda at: die((at / 'x').write_text('h')))"
    )
    assert (
        cached("kind", "killed", lambda at: (at / "x").write_text("half and half")) / "x"
    ).read_text() == "half and half"


@contextmanager
def files_up_to(size):
    """A write past that size fails, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_is_named_and_the_run_goes_on_afterwards(tmp_path, trained, refused, monkeypatch):
    def save(path, content):
        with files_up_to(50_000 if content["global_step"] == 6 else 10**9):
            save_tensors(path, content)

    with monkeypatch.context() as patched:
        patched.setattr("vislab.training.run_files.save_tensors", save)
        assert "last.ckpt" in refused("fit", "--config=dit", *TINY_FLAGS, "--out", tmp_path)
    assert load_run(tmp_path).step == 3
    assert_same_training(fit(tmp_path), trained)


def test_a_truncated_cache_is_rebuilt_and_a_truncated_checkpoint_refused(tmp_path, trained, refused, capsys):
    for path in (of for kind in ("tokens", "ceilings") for of in cached(kind, "-", id).parent.glob("*/*")):
        path.write_bytes(path.read_bytes()[:-9])
    assert_same_training(fit(tmp_path), trained)
    assert "Rebuilding the damaged cache" in capsys.readouterr().err
    (tmp_path / "result.json").unlink()
    checkpoint = tmp_path / "checkpoints" / "last.ckpt"
    checkpoint.write_bytes(cut := checkpoint.read_bytes()[:-99])
    assert "last.ckpt is damaged" in refused("fit", "--config=dit", *TINY_FLAGS, "--out", tmp_path)
    assert checkpoint.read_bytes() == cut


def test_a_full_disk_leaves_a_cache_entry_its_progress():
    def build(folder):
        (folder / "progress").write_text("half")
        with files_up_to(10):
            (folder / "large").write_text("x" * 99)

    with pytest.raises(OSError, match=r"kind.full"):
        cached("kind", "full", build)
    assert (cached("kind", "full", id) / "progress").read_text() == "half"


def test_a_cached_tokenizer_without_its_seal_is_not_trusted(tmp_path, trained, monkeypatch):
    cache = shutil.copytree(os.environ["VISLAB_CACHE"], tmp_path / "cache")
    monkeypatch.setenv("VISLAB_CACHE", str(cache))
    entries = list(cache.glob("*/tokenizers/*/tokenizer.pt"))
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-99])
        entry.with_name("checksums.json").unlink(missing_ok=True)
    assert_same_training(fit(tmp_path / "run"), trained)


@pytest.mark.parametrize("name", ["metrics.csv", "result.json"])
def test_truncated_results_of_a_run_are_written_again(name, tmp_path, trained):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / name).write_text("".join((trained / name).read_text().splitlines(keepends=True)[:-1]))
    assert (fit(run) / name).read_text() == (trained / name).read_text()


@pytest.mark.parametrize("name", ["checkpoints/last.ckpt", "tokenizer.pt", "judge.pt"])
def test_a_finished_run_may_lack_its_weights_but_not_hold_damaged_ones(name, tmp_path, trained, refused):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / name).write_bytes((trained / name).read_bytes()[:-99])
    assert f"{name} is damaged" in refused("fit", "--config=dit", *TINY_FLAGS, "--out", run)
    (run / name).unlink()
    assert (fit(run) / "result.json").read_text() == (trained / "result.json").read_text()


@pytest.mark.parametrize("content", ["{}", "null", "[1]", '[{"cell": "a=b"}]'])
def test_ceilings_that_are_no_scores_are_refused(content, tmp_path, trained):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "ceilings.json").write_text(content)
    with pytest.raises(VislabError, match="not a list of scores"):
        load_run(run)


def test_diverged_weights_are_neither_scored_nor_saved(tmp_path, refused):
    wild = ["--model.optimizer.lr=1e30", "--trainer.max_steps=2", "--out", tmp_path]
    assert "weights are not finite" in refused("fit", "--config=maskgit", *TINY_FLAGS, *wild)
    assert not (tmp_path / "checkpoints").exists()
    with pytest.raises(VislabError, match="not finite"):
        Noise([0]).choice(torch.tensor([[0, torch.nan]]))


def test_a_changed_weight_in_a_checkpoint_is_noticed(tmp_path):
    save_tensors(path := tmp_path / "x.pt", {"weights": torch.zeros(10_000)})
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 64
    path.write_bytes(content)
    with pytest.raises(VislabError, match="damaged"):
        load_tensors(path)


def test_two_commands_cannot_share_an_output_folder(tmp_path, refused):
    with exclusive(tmp_path):
        assert "Another command" in refused("fit", "--config=dit", *TINY_FLAGS, "--out", tmp_path)
        assert "Another command" in refused("study", "smoke", "--out", tmp_path)
        assert "Another command" in refused("data", "export", "shapes2d", "--per-cell=1", "--out", tmp_path)


def test_a_run_needs_no_network_and_an_encoder_says_that_it_does(tmp_path, trained, refused, monkeypatch):
    def unreachable(*_):
        raise OSError("Network is unreachable")

    monkeypatch.setattr(socket.socket, "connect", unreachable)
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "cache"))
    assert_same_training(fit(tmp_path / "run"), trained)
    assert "nor found on the hub" in refused("probe", "retrieval", tmp_path / "run", "--encoder", "no/model")


NAMES, VALUES = ["<b>&", "../x"], ["=1+1", "a,b"]


@pytest.fixture
def awkward_study(tmp_path, monkeypatch):
    """The words of a command, to be run in a folder whose images have awkward names and labels."""
    home, names, values = tmp_path / "mes données é", NAMES, VALUES
    (home / "images").mkdir(parents=True)
    rows = [
        {"file_name": f"{at} é.png", names[0]: values[at % 2], names[1]: values[at // 2 % 2]}
        for at in range(40)
    ]
    for at, row in enumerate(rows):
        Image.fromarray(np.full((16, 16, 3), (at % 2 * 200, at // 2 % 2 * 200, at), np.uint8)).save(
            home / "images" / row["file_name"]
        )
    pd.DataFrame(rows).to_csv(home / "images" / "metadata.csv", index=False)
    flags = [
        "--root",
        "images",
        "--image-size",
        16,
        "--hold-out",
        r"<b>&=\=1+1,../x=a\,b",
        "--arms",
        "dit",
        "--seeds",
        0,
    ]
    monkeypatch.chdir(home)
    monkeypatch.setenv("VISLAB_CACHE", str(home / "a cache"))
    return ["study", "folder", *flags, "--workers", 1, "--set", *TINY_SETTINGS[1:]]


@pytest.mark.slow
def test_two_studies_share_a_cache(awkward_study):
    def study(out):
        subprocess.run(command(*awkward_study, "--out", out), check=True)
        return Path(out, "results.csv").read_text(encoding="utf-8")

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(study, ["un é", "deux"])
    assert first == second and len(list(Path("a cache").glob("*/tokenizers/*/"))) == 1


def test_awkward_names_and_paths_stay_text(awkward_study, tmp_path, in_process):
    call(*awkward_study, "--out", "un é")
    assert {path.name for path in Path().iterdir()} == {"images", "a cache", "un é"}
    moved = shutil.move("un é", tmp_path / "moved")
    call("report", moved)
    page = (moved / "report.html").read_text(encoding="utf-8")
    assert "<b>&" not in page and "=1+1, a,b" in page
    for table in moved.rglob("*.csv"):
        assert not pd.read_csv(table, dtype=str, header=None).stack().str.match("[=+@]").any()
    assert load_run(moved / "runs/dit/seed0").split.level(dict(zip(NAMES, VALUES, strict=True))) == 1


@pytest.mark.parametrize(
    ("flags", "what"),
    [
        (["--data.options.per_cell=1000000000"], "generated images"),
        (["--data.batch_size=100000000"], "images in a batch"),
        (["--model.backbone.width=1000000"], "weights"),
        (["--tokenizer.model.tokenizer.width=1000000"], "weights"),
        (["--model.sampling.steps=10000000000"], "sampling steps"),
        (["--model.evaluation.final_samples=1000000000"], "samples"),
        (["--data.options.image_size=1024", "--tokenizer.model.tokenizer.patch=2"], "tokens of an image"),
    ],
)
def test_a_config_past_a_limit_is_refused(flags, what, tmp_path, refused):
    told = refused("fit", "--config=dit", *TINY_FLAGS, *flags, "--out", tmp_path)
    assert "past the limit" in told and what in told


def test_too_many_seeds_and_too_little_memory_get_a_message(tmp_path, refused):
    seeds = ",".join(f"{at}000-{at}999" for at in range(1, 200))
    assert "100,000 runs" in refused("study", "smoke", "--seeds", seeds, "--dry-run")
    head = "--model.objective.head.components=1000000000000"
    assert "Out of memory" in refused("fit", "--config=givt", *TINY_FLAGS, head, "--out", tmp_path)


def test_too_many_samples_and_cells_are_refused(trained):
    run = load_run(trained)
    for ask in (lambda: run.sample(run.split.cells()[0], 10**9), lambda: run.evaluate(10**9)):
        with pytest.raises(VislabError, match="past the limit"):
            ask()
    with pytest.raises(VislabError, match="past the limit of 10,000,000 cells"):
        FactorSpace(dict.fromkeys("abcdefgh", range(10)))


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LAUGHS, "values in a YAML file"),
        ("a: " + "[" * 5000, "levels of nesting"),
        ("a: &a [*a]", "holds itself"),
        ("#" * 5_000_000, "bytes of a YAML file"),
        ("grid: {" + ", ".join(f"k{n}: [0, 1]" for n in range(40)) + "}", "runs"),
    ],
    ids=range(5),
)
def test_and_a_file_that_would_expand_without_end(text, message, tmp_path, refused):
    (tmp_path / "x.yaml").write_text(text)
    assert message in refused("study", tmp_path / "x.yaml", "--dry-run")
    assert message == "runs" or message in refused("fit", "--config", tmp_path / "x.yaml")


WORDS = [
    "factors",
    "name",
    "values",
    "held_out",
    "counts",
    "arms",
    "grid",
    "base",
    "seeds",
    "compare",
    "config",
    "probes",
    "heads",
    "task",
    "dit",
    "prompt",
    "ego_state",
    "0",
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.sampled_from(WORDS) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=12,
)


def spoilt(data, content):
    """With one value, anywhere in it, replaced by any other."""
    if not isinstance(content, dict | list) or not content or not data.draw(st.integers(0, 5)):
        return data.draw(JSON)
    key, copy = (
        data.draw(st.sampled_from(list(content) if isinstance(content, dict) else range(len(content)))),
        content.copy(),
    )
    copy[key] = spoilt(data, content[key])
    return copy


MANIFEST = {
    "format_version": 1,
    "factors": [{"name": n, "values": [0, 1]} for n in "ab"],
    "held_out": [{"a": 1, "b": 1}],
}
STUDY = {
    "arms": {"dit": {"config": "dit"}},
    "base": {},
    "grid": {"k": [1]},
    "seeds": [0],
    "compare": [],
    "probes": {"heads": {"n": 4}},
}


@pytest.mark.parametrize(
    ("read", "good"),
    [
        (load_split, MANIFEST),
        (lambda path: read_study(str(path)), STUDY),
        (lambda path: read_records(path, "steps"), {"prompt": "a", "steps": ["b"]}),
        (read_states, {"0": {"ego_state": {"vEgo": 1}}}),
    ],
)
@given(st.data())
def test_no_file_crashes_a_reader(tmp_path_factory, read, good, data):
    path = tmp_path_factory.mktemp("spoilt") / "file"
    path.write_text(json.dumps(good))
    assert read(path)
    path.write_text(json.dumps(spoilt(data, good)))
    with suppress(VislabError):
        read(path)


@given(
    st.lists(
        st.sampled_from(
            [*"=,*+-\\ .:[&!", "not ", " in ", " from ", "1", "e999", "left", "red circle at ", "a"]
        )
    ).map("".join)
)
def test_no_text_crashes_a_parser(tmp_path_factory, text):
    (path := tmp_path_factory.mktemp("text") / "x.yaml").write_text(text)
    split = Split.explicit(FactorSpace({"a": ["1", "a"]}), [])
    for parse in (
        split.level,
        read_layout,
        lambda of: read_term(of, None, str),
        lambda of: region_mask(of, (4, 4)),
        lambda _: read_yaml(path),
    ):
        with suppress(VislabError):
            parse(text)


@given(
    st.booleans(),
    st.floats(0.001, 99),
    st.sampled_from(["a=1", "a=1,b=x y"]),
    st.sampled_from([None, "left", "0-1,2"]),
)
def test_a_written_term_is_read_back(negated, weight, condition, region):
    term = read_term(
        f"{'not ' * negated}{weight} * {condition}{f' in {region}' * bool(region)} from my run", None, str
    )
    assert vars(term) == {
        "model": "my run",
        "condition": condition,
        "weight": weight * (-1) ** negated,
        "region": region,
    }


def test_an_empty_description_stays_empty():
    assert study_from({"description": None, "arms": ["dit"]}, "study").description == ""


def test_a_pretrained_autoencoder_may_lie_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "vae").mkdir()
    (tmp_path / "vae" / "config.json").write_text("{}")
    assert Pretrained("~/vae").origin() == Pretrained(str(tmp_path / "vae")).origin()
