"""An export draws as its run does, holds no image and no path, and is safe to open from a stranger."""

import json
import shutil
from pathlib import Path

import diffusers
import files
import mock_hub
import pytest
import torch
from conftest import ROOT, TINY_FLAGS, call, fit
from outlines import restore, write_tall_pictures
from pinned import add_noise
from safetensors.torch import load_file

from vislab import load_run
from vislab.errors import VislabError
from vislab.runs.model_card import as_text
from vislab.runtime import load_tensors, save_tensors

CELL = "shape=triangle,color=blue,size=small"
NAMES = ["README.md", "ceilings.json", "config.json", "model.safetensors", "split.json"]
QUICK = ("--trainer.max_steps=2", "--tokenizer.trainer.max_steps=0", "--model.sampling.steps=2")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with mock_hub.serving(monkeypatch, tmp_path / "hub-cache") as hub:
        yield hub


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    """Tests must leave it as it is."""
    return export(trained, tmp_path_factory.mktemp("exported") / "out")


def export(run, out, *flags):
    call("export", run, "--out", out, *flags)
    assert sorted(path.name for path in out.iterdir()) == NAMES
    return out


def draw(run, **options):
    run = load_run(run, **options)
    return run.sample(run.split.cells()[-1], 2)


def assert_names_none(export, *texts):
    for file in export.iterdir():
        assert not [text for text in texts if str(text).encode() in file.read_bytes()], file.name


def edited(export, out, change):
    shutil.copytree(export, out)
    config = json.loads((out / "config.json").read_text())
    change(config)
    (out / "config.json").write_text(json.dumps(config))
    return out


def test_it_draws_and_judges_alike_from_a_folder_and_the_hub(trained, exported, hub, tmp_path, monkeypatch):
    original = load_run(trained)
    expected = (original.sample(CELL, 4, seed=3), original.evaluate(1))
    untrained = draw(trained, step=0)
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(torch, "load", None)  # no pickle is read
    hub.publish("lab/dit", exported)
    for name in (exported, "lab/dit", f"lab/dit@{'a' * 40}"):
        run = load_run(name)
        assert torch.equal(run.sample(CELL, 4, seed=3), expected[0])
        assert run.evaluate(1) == expected[1]
    assert torch.equal(draw("lab/dit", step=0), untrained)
    assert not (tmp_path / "empty").exists()


@pytest.mark.slow
def test_commands_take_a_name_on_the_hub(exported, hub, tmp_path, monkeypatch, vislab, refused):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vislab.explain.figures.plates", lambda *_: [])
    hub.publish("lab/dit", exported)
    vislab("sample", "lab/dit", "--factors", f"{CELL},size.radius=0.15", "-n", 1, "--out", "drawn")
    vislab("compose", "lab/dit", "color=blue", "--base", CELL, "-n", 1, "--out", "composed.png")
    assert json.loads(vislab("probe", "decode", "lab/dit", "-n", 2, "--json"))["runs"][0]["run"] == "lab/dit"
    assert "name a folder with --out" in refused("explain", "lab/dit")
    assert json.loads(vislab("explain", "lab/dit", "--out", "explained", "--json"))["step"] == 6
    assert "an export already" in refused("export", "lab/dit", "--out", "again")


def test_the_card_has_the_runs_figures_and_its_example_runs(trained, exported):
    card = (exported / "README.md").read_text()
    for level, scores in json.loads((trained / "result.json").read_text())["levels"].items():
        metrics = ("accuracy", "well_formed_accuracy", "real_accuracy")
        assert " | ".join([f"| {level}", *(f"{100 * scores[name]:.1f}" for name in metrics)]) in card
    names = {}
    exec(card.split("```python")[1].split("```")[0].replace("owner/name", exported.as_posix()), names)
    assert len(names["images"]) == 16
    assert as_text("<b>a|b\n[c](d)") == r"\<b\>a\|b \[c\](d)"


def test_no_image_and_no_path_of_a_run_on_private_files_is_exported(tmp_path, monkeypatch, refused):
    """Its judge keeps training images, and its data, encoder and autoencoder lie in folders."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    (home := tmp_path / "secret home").mkdir()
    write_tall_pictures(home / "tall")
    files.write_timm(home / "net")
    diffusers.AutoencoderKL(block_out_channels=[4], norm_num_groups=2).save_pretrained(home / "vae")
    flags = [
        *("--config=folder", f"--data.root={home / 'tall'}", "--data.hold_out=end=top,tint=green"),
        '--data.options={"image_size": 16, "photographs": true}',
        *(
            f"--model.evaluation.encoder={home / 'net'}",
            "--model.evaluation.judge=own_judge.NearestNeighbour",
        ),
        *("--tokenizer.config=pretrained", f"--tokenizer.model.tokenizer.name={home / 'vae'}"),
        "--tokenizer.model.tokenizer.patch=4",
    ]
    call(
        "fit",
        "--config=dit",
        *[flag for flag in TINY_FLAGS if "per_cell" not in flag],
        *QUICK,
        *flags,
        "--out",
        run := home / "run",
    )
    provenance = json.loads((run / "provenance.json").read_text())
    provenance["warnings"].append(f"Damaged scenes were left out: {home}/a.mp4.")
    provenance["ancestors"] = [{"run": str(home), "gave": "tokenizer", "seen": None}]
    (run / "provenance.json").write_text(json.dumps(provenance))
    assert "--trust" in refused("export", run, "--out", tmp_path / "out")
    out, original = export(run, tmp_path / "out", "--trust"), load_run(run, trust=True)
    shutil.rmtree(home / "vae")
    shutil.rmtree(home / "tall")

    assert_names_none(out, "secret", tmp_path, ROOT)
    weights = (out / "model.safetensors").read_bytes()
    for row in (original.jury.main.pixels[0], original.evaluator.gallery.reference.features[0]):
        assert row.numpy().tobytes() not in weights
    opened = load_run(out)
    assert "Damaged scenes were left out: …" in opened.warnings
    assert torch.equal(draw(out), original.sample(original.split.cells()[-1], 2))
    assert list(opened.jury.judges) == ["linear", "learned"]

    def ceiling(run, metric):
        return [score["value"] for score in run.evaluator.ceilings if score["metric"] == metric]

    assert ceiling(opened, "real_accuracy") == ceiling(original, "real_linear_accuracy") != []
    assert "with --encoder" in refused("evaluate", out)
    assert "needs --root" in refused("probe", "decode", out, "--out", tmp_path / "probed")


@pytest.mark.slow
def test_an_autoencoder_of_the_hub_is_named_even_if_the_run_holds_a_copy(hub, tmp_path, monkeypatch):
    for commit in "cd":
        diffusers.AutoencoderKL(block_out_channels=[4], norm_num_groups=2).save_pretrained(
            tmp_path / commit / "vae"
        )
    hub.publish("lab/pipeline", tmp_path / "c", "c" * 40)
    choice = {"name": "lab/pipeline", "subfolder": "vae", "patch": 8}
    flags = [f"--tokenizer.model.tokenizer.{key}={value}" for key, value in choice.items()]
    run = fit(tmp_path / "run", "--tokenizer.config=pretrained", *flags, *QUICK)
    stored = load_tensors(run / "tokenizer.pt")  # as 0.1.0 stored it
    stored["state"] |= load_run(run).tokenizer.model.state_dict(prefix="model.")
    del stored["architecture"]["_commit"]
    save_tensors(run / "tokenizer.pt", stored)

    out = export(run, tmp_path / "out")
    names = [name for name in load_file(out / "model.safetensors") if name.startswith("tokenizer.")]
    assert sorted(names) == ["tokenizer.mean", "tokenizer.std"]
    shutil.rmtree(tmp_path / "hub-cache")
    hub.publish("lab/pipeline", tmp_path / "d", "d" * 40)
    assert torch.equal(draw(out), draw(run))


@pytest.mark.parametrize("release", [pytest.param("v1", marks=pytest.mark.slow), "v2"])
def test_runs_of_earlier_releases_export(release, tmp_path, monkeypatch):
    monkeypatch.chdir(restore(ROOT / "tests" / "stored" / release, tmp_path / "stored"))
    runs = [path.parents[1] for path in Path().rglob("last.ckpt")]
    for run in runs:
        add_noise(run)
    for number, run in enumerate([*runs, *Path().glob("*.ckpt")]):
        out = export(run, tmp_path / str(number))
        assert torch.equal(draw(out), draw(run))
        assert load_run(out).jury.fingerprints == load_run(run).jury.fingerprints
        assert_names_none(out, "elsewhere", tmp_path)


def test_a_class_from_outside_needs_trust_and_may_name_no_path(trained, tmp_path, monkeypatch, refused):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "exported_metric.py").write_text(
        "from vislab.metrics import Metric\n"
        "class Named(Metric):\n"
        "    def __init__(self, name: str): pass\n"
        "    def score(self, images, cell): return {}\n"
    )
    file = shutil.copytree(trained, tmp_path / "run") / "checkpoints" / "last.ckpt"

    def give(name):
        checkpoint, spec = (
            load_tensors(file),
            {"class_path": "exported_metric.Named", "init_args": {"name": name}},
        )
        checkpoint["config"]["model"]["init_args"]["evaluation"]["metrics"] = [spec]
        save_tensors(file, checkpoint)

    give("/home/me/net")
    assert "holds no path" in refused("export", tmp_path / "run", "--out", tmp_path / "out", "--trust")
    assert not (tmp_path / "out").exists()
    give("lab/net")
    out = export(tmp_path / "run", tmp_path / "out", "--trust")
    assert "code from outside vislab" in refused("evaluate", out)
    assert len(load_run(out, trust=True).metrics) == 1
    assert "trust=True" in (out / "README.md").read_text()


def test_an_export_cannot_point_at_local_files(exported, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lab/t5").mkdir(parents=True)
    captions = {"class_path": "vislab.models.Captions", "init_args": {"encoder": f"lab/t5@{'c' * 40}"}}

    def autoencoder(architecture):
        spec = {"class_path": "vislab.tokenizers.Pretrained", "init_args": {"name": str(tmp_path)}}
        return lambda config: config["tokenizer"].update(spec=spec, architecture=architecture)

    changes = {
        "would be read in its place": lambda config: config["model"].update(conditioning=captions),
        "lacks the architecture": autoencoder(None),
        "is a path": autoencoder({"_commit": str(tmp_path)}),
        "nor found on the hub": autoencoder({"_commit": "c" * 40}),
        "only one on the hub": lambda config: config["judges"].update(
            linear={"encoder": {"name": str(tmp_path), "revision": "c" * 40}}
        ),
    }
    for number, (message, change) in enumerate(changes.items()):
        with pytest.raises(VislabError, match=message):
            load_run(edited(exported, tmp_path / str(number), change))

    def point(config):
        config["data"] = {"dataset": "folder", "options": {}, "root": str(tmp_path)}
        config["provenance"]["encoder"] = {}

    with pytest.raises(VislabError, match="needs --root"):
        load_run(edited(exported, tmp_path / "data", point)).training_data.open()
    assert not hub.asked


def test_a_mistyped_name_gets_a_clear_message(exported, hub, tmp_path, monkeypatch, refused):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    for path in ("dit", "runs/a/b", tmp_path / "a", "../a"):
        assert "is not a run folder" in refused("evaluate", path)
    assert "runs holds no dti" in refused("evaluate", "runs/dti")
    assert "a/last.ckpt does not exist" in refused("evaluate", "a/last.ckpt")
    assert not hub.asked
    assert "rnus/dit is not a run folder here, nor an export" in refused("evaluate", "rnus/dit")

    hub.publish("runs/dit", exported)
    assert load_run("runs/dit@main").step == 6
    files.write_timm(Path("net"))
    hub.publish("lab/net", Path("net"))
    assert "vislab did not write it" in refused("evaluate", "lab/net")
    assert not [path for path in hub.asked if "lab/net" in path and "safetensors" in path]


def test_a_damaged_or_newer_export_is_refused(trained, exported, tmp_path, refused):
    assert "already holds other files" in refused("export", trained, "--out", exported)
    newer = edited(exported, tmp_path / "newer", lambda config: config.update(format_version=9))
    assert "Upgrade vislab" in refused("evaluate", newer)
    typo = edited(exported, tmp_path / "typo", lambda config: config["model"]["sampling"].update(stpes=2))
    assert "config.json is not as vislab wrote it" in refused("evaluate", typo)
    lenient = edited(
        exported, tmp_path / "lenient", lambda config: config["judges"]["geometric"].update(misfit=1)
    )
    assert "not those that its ceilings are of" in refused("evaluate", lenient)
    weights = shutil.copytree(exported, tmp_path / "damaged") / "model.safetensors"
    for content, message in (
        (weights.read_bytes()[:-1] + b"x", "damaged"),
        (b"version https://git-lfs", "LFS"),
    ):
        weights.write_bytes(content)
        assert message in refused("evaluate", weights.parent)
    weights.unlink()
    assert "Get its model.safetensors again" in refused("evaluate", weights.parent)
