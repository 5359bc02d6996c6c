"""Change every held-out pixel: a run's weights and samples must stay the same, bit for bit."""

import json

import diffusers
import numpy as np
import pytest
import torch
from conftest import call, checkpoint

from vislab import load_run
from vislab.config.presets import find_config, shipped_names
from vislab.datasets.labelled.folder import write_folder
from vislab.datasets.source import Table
from vislab.io.yaml_files import read_yaml
from vislab.runtime import seeded, weights_fingerprint
from vislab.splits import FactorSpace

SPACE = FactorSpace({"form": ["bar", "dot"], "tint": ["green", "orange"]})
HELD_OUT = "form=bar,tint=green"
SIZE = 16
SMALL = [
    f"--data={json.dumps({'dataset': 'folder', 'hold_out': HELD_OUT, 'batch_size': 8})}",
    f"--data.options.image_size={SIZE}",
    "--trainer.max_steps=2",
    "--trainer.accelerator=cpu",
    '--model.backbone={"width": 8, "depth": 1}',
    '--model.evaluation={"every": 2, "samples": 1, "final_samples": 1, "judge_steps": 1}',
]


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """For images and for clips, two folders that differ in every pixel of the held-out cell, and no other."""
    root = tmp_path_factory.mktemp("twins")
    labels = np.array([SPACE.codes(cell) for cell in SPACE.cells()]).repeat(12, axis=0)
    table = Table(SPACE, list(map(str, range(len(labels)))), labels)
    for kind, frames in (("images", ()), ("clips", (2,))):
        with seeded(0):
            pixels = torch.rand(len(labels), *frames, 3, SIZE, SIZE) / 2
        write_folder(root / kind / "first", table, pixels)
        pixels[table.cells == 0] += 0.5
        write_folder(root / kind / "second", table, pixels)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    diffusers.AutoencoderKL(block_out_channels=[4] * 3, norm_num_groups=2, **blocks).save_pretrained(
        root / "vae"
    )
    return root


def outcomes(twins, kind, out, *flags):
    """For each of the two folders, fingerprints of all that the run learned and draws, and its provenance."""
    found = []
    for name in ("first", "second"):
        call("fit", "--config=dit", *SMALL, "--data.root", twins / kind / name, *flags, "--out", out / name)
        run = load_run(out / name)
        parts = {
            "tokenizer": run.tokenizer.state_dict(),
            "generator": checkpoint(out / name)["state_dict"],
            "samples": {"held out": run.sample(HELD_OUT, n=2)},
        }
        found.append({part: weights_fingerprint(tensors) for part, tensors in parts.items()})
    return *found, json.loads((out / name / "provenance.json").read_text())


@pytest.mark.parametrize("kind", ["images", "clips"])
@pytest.mark.parametrize("tokenizer", shipped_names("tokenizer"))
def test_no_held_out_pixel_reaches_a_run(twins, tmp_path, tokenizer, kind):
    flags = [f"--tokenizer.config={tokenizer}"]
    if read_yaml(find_config(tokenizer))["trainer"]["max_steps"]:
        flags.append("--tokenizer.trainer.max_steps=2")
    if tokenizer == "pretrained":
        flags.append(f"--tokenizer.model.tokenizer.name={twins / 'vae'}")
    first, second, provenance = outcomes(twins, kind, tmp_path, *flags)
    assert first == second
    assert not provenance["tokenizer_saw_held_out"]


@pytest.mark.parametrize("kind", ["images", "clips"])
def test_a_tokenizer_that_sees_every_cell_changes_all_three_and_says_so(twins, tmp_path, kind):
    first, second, provenance = outcomes(twins, kind, tmp_path, "--tokenizer.model.cells=all")
    assert all(first[part] != second[part] for part in first)
    assert provenance["tokenizer_saw_held_out"] is True
