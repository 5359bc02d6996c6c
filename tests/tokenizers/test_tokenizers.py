import json
import shutil

import diffusers
import huggingface_hub
import numpy as np
import pytest
import torch
from conftest import call, fit, randomise

from vislab import load_run
from vislab.config.presets import find_config
from vislab.config.specs import spec_of
from vislab.datasets.builtin.shapes2d import Shapes2D
from vislab.errors import VislabError
from vislab.runtime import seeded
from vislab.tokenizers import FSQ, VAE, VQ, Pixels, Pretrained
from vislab.tokenizers.store import load_tokenizer, save_tokenizer, unscaled_fingerprint
from vislab.training.jobs import make_job, resolve

IMAGES = Shapes2D(per_cell=2).images(np.arange(16))
CELL = "shape=circle,color=red,size=small"
SMALL_DATA = ("--data.options.per_cell=20", "--trainer.accelerator=cpu")


def built(tokenizer):
    with seeded(0):
        tokenizer.build(32)
    if isinstance(tokenizer, FSQ):  # untrained, it would give one code only
        randomise(tokenizer, 0.1)
    tokenizer.fit_scale(tokenizer.encode_raw(IMAGES))
    return tokenizer


def test_pixels_lose_nothing():
    torch.testing.assert_close(built(Pixels(4)).reconstruct(IMAGES), IMAGES)


@pytest.mark.parametrize("kind", [VAE, VQ, FSQ])
def test_the_scale_is_undone_on_the_way_back(kind):
    tokenizer = built(kind())
    before = {name: value.clone() for name, value in tokenizer.state_dict().items()}
    tokens = tokenizer.encode(IMAGES)
    assert tokens.vectors.shape[:2] == (16, 16)
    assert tokens.vectors.mean().abs() < 1e-4
    assert tokens.vectors.flatten(0, 1).std(0).max() == pytest.approx(1, abs=0.01)
    direct = tokenizer.from_latents(tokenizer.to_latents(IMAGES)).clamp(0, 1)
    torch.testing.assert_close(tokenizer.decode(tokens.vectors), direct, atol=1e-4, rtol=0)
    if kind is not VAE:
        assert torch.equal(tokenizer.decode(tokens.ids), tokenizer.decode(tokens.vectors + 1e-4))
    torch.testing.assert_close(tokenizer.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("kind", [VQ, FSQ])
def test_ids_are_those_of_the_library(kind):
    tokenizer = built(kind())
    expected = tokenizer.quantiser(tokenizer.encoder(IMAGES * 2 - 1))[1]
    assert torch.equal(tokenizer.encode(IMAGES).ids, expected.long())


def test_a_sample_that_is_not_finite_is_never_decoded():
    with pytest.raises(VislabError, match="not finite"):
        built(FSQ()).decode(torch.full((1, 16, len(FSQ().levels)), torch.nan))


@pytest.mark.parametrize(
    "name", ["pixels", *(pytest.param(of, marks=pytest.mark.slow) for of in ("vae", "vq"))]
)
def test_fit_trains_each_tokenizer(tmp_path, name):
    steps = [] if name == "pixels" else ["--trainer.max_steps=400", "--model.optimizer.warmup=5"]
    call("fit", "--config", name, "--out", tmp_path, *steps, *SMALL_DATA)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["psnr"] > 16  # a blank image gives about 11
    assert (result.get("code_use", 0) > 0) == (name == "vq")


def saved_autoencoder(kind, folder):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    with seeded(0):
        model = getattr(diffusers, kind)(block_out_channels=[8] * 3, norm_num_groups=2, **blocks)
    model.save_pretrained(folder)
    return model.eval()


@pytest.mark.parametrize(("kind", "patch"), [("AutoencoderKL", 2), ("VQModel", 1)])
def test_the_adapter_reconstructs_as_diffusers_does(tmp_path, kind, patch):
    model, tokenizer = saved_autoencoder(kind, tmp_path), built(Pretrained(str(tmp_path), patch=patch))
    expected = (model(IMAGES * 2 - 1).sample + 1) / 2
    torch.testing.assert_close(tokenizer.reconstruct(IMAGES), expected.clamp(0, 1), atol=1e-4, rtol=0)
    assert (tokenizer.encode(IMAGES).ids is not None) == (kind == "VQModel")


def test_a_run_keeps_a_copy_of_an_autoencoder_from_a_folder(tmp_path):
    saved_autoencoder("AutoencoderKL", tmp_path / "vae")
    choice = ["--tokenizer.config=pretrained", f"--tokenizer.model.tokenizer.name={tmp_path / 'vae'}"]
    run = fit(tmp_path / "run", *choice, "--tokenizer.trainer.max_steps=0")
    shutil.rmtree(tmp_path / "vae")
    assert load_run(run).sample(CELL, n=2).shape == (2, 3, 32, 32)
    assert json.loads((run / "provenance.json").read_text())["tokenizer_saw_held_out"] is None


def test_other_weights_under_the_same_name_are_another_tokenizer(tmp_path):
    model = saved_autoencoder("AutoencoderKL", tmp_path / "vae")
    args = [f"--config={find_config('pretrained')}", f"--model.tokenizer.name={tmp_path / 'vae'}"]
    before = make_job(resolve(args)).key
    randomise(model).save_pretrained(tmp_path / "vae")
    assert make_job(resolve(args)).key != before


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Put a model into Hugging Face's cache, as the newest commit of lab/vae."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub" / "models--lab--vae"

    def put(commit, scale):
        snapshot = repository / "snapshots" / commit
        randomise(saved_autoencoder("AutoencoderKL", snapshot), scale).save_pretrained(snapshot)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)
        return snapshot

    return put


def test_a_model_of_the_hub_is_known_by_its_commit(publish):
    snapshot = publish("c" * 40, 0.1)
    first, copied = built(Pretrained("lab/vae")), built(Pretrained(str(snapshot)))
    assert first.origin() == "c" * 40
    publish("d" * 40, 0.2)
    second = built(Pretrained("lab/vae"))
    assert unscaled_fingerprint(copied) == unscaled_fingerprint(first) != unscaled_fingerprint(second)
    with pytest.raises(VislabError, match="no folder, nor found on the hub"):
        Pretrained("lab/other").origin()


def test_runs_name_a_model_of_the_hub_and_hold_no_copy(publish, tmp_path, monkeypatch):
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "cache"))
    snapshot = publish("c" * 40, 0.1)
    choice = ["--tokenizer.config=pretrained", "--tokenizer.model.tokenizer.name=lab/vae"]
    run = fit(tmp_path / "run", *choice, "--tokenizer.trainer.max_steps=0", "--trainer.max_steps=1")
    files = [*tmp_path.rglob("tokenizer.pt"), *tmp_path.rglob("*.ckpt")]
    assert len(files) == 4 and not any(b"decoder.conv_in.weight" in file.read_bytes() for file in files)

    drawn = load_run(run).sample(CELL, n=2)
    publish("d" * 40, 0.2)
    assert torch.equal(load_run(run).sample(CELL, n=2), drawn)
    shutil.rmtree(snapshot)
    with pytest.raises(VislabError, match=r"'lab/vae' at c{40} is no folder, nor found on the hub"):
        load_run(run)


def test_an_earlier_file_with_a_copy_opens_without_the_hub(tmp_path):
    saved_autoencoder("AutoencoderKL", tmp_path / "vae")
    tokenizer, spec = built(Pretrained(str(tmp_path / "vae"))), spec_of(Pretrained("lab/gone"))
    del tokenizer.architecture["_commit"]
    save_tokenizer(tmp_path / "tokenizer.pt", tokenizer, spec)
    opened, _ = load_tokenizer(tmp_path / "tokenizer.pt", trust=False)
    assert torch.equal(opened.reconstruct(IMAGES), tokenizer.reconstruct(IMAGES))
