import base64
import io
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from conftest import ROOT, call, randomise
from PIL import Image

from vislab import load_run
from vislab.datasets import Source, Table
from vislab.datasets.partners import Partners
from vislab.datasets.registry import open_data
from vislab.datasets.video.files import count_frames
from vislab.errors import VislabError
from vislab.metrics.features.encoders import Encoder
from vislab.metrics.judges.clips import ClipJudge, frozen
from vislab.metrics.judges.corruptions import noise
from vislab.metrics.judges.learned import train_judge
from vislab.models import (
    Backbone,
    Causal,
    Conditioning,
    Denoising,
    Jepa,
    Masked,
    Mixture,
    Noise,
    Sampling,
    TokenDiffusion,
    TokenSpace,
)
from vislab.models.conditioning import Condition
from vislab.models.generator import Generator
from vislab.probes import Heads
from vislab.runs import continuation
from vislab.runtime import seeded
from vislab.splits import FactorSpace
from vislab.tokenizers import Pixels

SPACE = FactorSpace({"color": ["red", "blue"], "direction": ["left", "right"]})
CELL = "time=day,turn=right"


class Sliding(Source):
    """A square that starts anywhere, so that no single frame tells its direction."""

    image_size, frames, motion, fingerprint = 16, 4, ("direction",), "sliding"
    table = Table(SPACE, list(map(str, range(400))), np.stack(np.divmod(np.arange(400) % 4, 2), axis=1))

    def images(self, rows):
        clips = torch.ones(len(rows), 4, 3, 16, 16)
        for clip, row in zip(clips, rows, strict=True):
            (color, right), (x, y) = self.table.labels[row], np.random.RandomState(row).randint(0, 12, 2)
            for at, frame in enumerate(clip):
                frame[[1, 0 if color else 2], y : y + 5, :5] = 0
                frame[:] = frame.roll(x + at * (2 if right else -2), 2)
        return clips


def test_the_judge_checks_looks_in_every_frame_and_motion_across_them():
    source = Sliding()
    judge = train_judge(source, 400, lambda: ClipJudge(SPACE.shape, 16, [False, True]))
    rows = source.table.rows("test")
    clips, labels = source.images(rows), torch.from_numpy(source.table.labels[rows])

    def share(flags):
        return flags.float().mean()

    real = judge.read(clips)
    assert share((real.classes == labels).all(1) & real.well_formed) > 0.8
    assert share(judge.read(clips.flip(1)).classes[:, 1] == labels[:, 1]) < 0.1
    with seeded(0):
        assert share(judge.read(frozen(clips)).classes[:, 1] == -1) > 0.8
        for nothing in (torch.rand_like(clips), torch.ones_like(clips), clips.mean(0).expand_as(clips)):
            assert share(judge.read(nothing).classes == -1) > 0.95
    for at in range(4):
        recoloured, noisy = clips.clone(), clips.clone()
        with seeded(0):
            recoloured[:, at], noisy[:, at] = clips[:, at].flip(1), noise(clips[:, at], None)
        assert share(judge.read(recoloured).classes[:, 0] == -1) > 0.8
        assert share(judge.read(noisy).well_formed) < 0.5


def test_one_frame_that_disagrees_or_is_ill_formed_decides(monkeypatch):
    judge, logits = ClipJudge([2], 16, [False]), torch.eye(2)[torch.tensor([[1, 1, 1], [1, 1, 0], [0, 0, 0]])]
    scores = torch.tensor([[9.0, 9, 9], [9, 9, 9], [99, -1, 99]])
    monkeypatch.setattr(judge, "by_frame", lambda _: (scores, torch.ones(3, 3), [logits]))
    classes, well_formed, *_ = judge.read(torch.zeros(3, 3, 3, 16, 16))
    assert (classes[:, 0].tolist(), well_formed.tolist()) == ([1, -1, 0], [True, True, False])


class Partnered(Sliding):
    """A black or green partner stands in the top left corner."""

    kinds = torch.arange(400) // 4 % 2
    partners = Partners(["black", "green"], kinds, torch.full((400, 4, 2), 1 / 8), torch.full((400,), 1 / 8))

    def images(self, rows):
        clips = super().images(rows)
        clips[..., :4, :4] = 0
        clips[:, :, 1, :4, :4] = self.kinds[rows, None, None, None]
        return clips


def test_a_clip_is_well_formed_only_with_the_same_partner_in_every_frame():
    source = Partnered()
    judge = train_judge(source, 80, lambda: ClipJudge(SPACE.shape, 16, [False, True], 2))
    judge.threshold -= torch.inf  # so that only the partner decides
    rows = source.table.rows("test")
    clips = source.images(rows)
    drifting, vanishing = clips.clone(), clips.clone()
    drifting[:, 2, 1, :4, :4] = 1 - clips[:, 2, 1, :4, :4]
    vanishing[:, 3, :, :4, :4] = 1
    assert judge.read(clips).classes.shape == (len(rows), 2)
    assert judge.read(clips).well_formed.float().mean() > 0.9
    for faulty in (drifting, vanishing, Sliding().images(rows)):
        assert judge.read(faulty).well_formed.float().mean() < 0.1


def test_a_clips_tokens_are_its_frames_tokens_in_order():
    tokenizer, clips = Pixels(8), Sliding().images(np.arange(3))
    tokenizer.build(16)
    frames = [tokenizer.encode(frame).vectors for frame in clips.unbind(1)]
    tokens = tokenizer.for_clips(4).encode(clips).vectors
    assert torch.equal(tokens, torch.cat(frames, dim=1)) and tokenizer.space().grid == (4, 2, 2)
    assert torch.equal(tokenizer.decode(tokens), clips)


OBJECTIVES = {
    "dit": Denoising,
    "maskgit": Masked,
    "jepa": lambda: Masked(masks="block", jepa=Jepa([0])),
    "givt": lambda: Masked(Mixture(), "vectors"),
    "mar": lambda: Masked(TokenDiffusion(), "vectors"),
    "ar": Causal,
}


@pytest.mark.parametrize("entry", ["adaln", "prefix"])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_objective_trains_on_clips_and_heeds_context_only_when_given(name, entry):
    with seeded(0):
        tokens, told = TokenSpace((3, 2, 2), 3, torch.randn(32, 3)), Conditioning(context=1, entry=entry)
        model = randomise(Generator(OBJECTIVES[name](), Backbone(16, 1, 2), told, tokens, SPACE, [0, 0]))
        condition, batch = (
            Condition(torch.zeros(8, 2).long(), torch.zeros(8, 0)),
            tokens.complete(torch.randn(8, 12, 3)),
        )
        model.loss(batch, condition, model)["loss"].backward()
    assert model.context.weight.grad.any() and model.backbone.moment.grad.any(-1).all()

    @torch.no_grad()
    def later_frames(context):
        terms = model.guided(condition, 1, context)
        return model.objective.sample(model.backbone, terms, Noise(range(8)), Sampling())[:, 4:]

    plain, first, second = map(later_frames, (None, batch.vectors[:, :4], batch.vectors[:, 4:8]))
    assert plain.shape[:2] == (8, 8) and not torch.equal(first, second)
    randomise(model.context, 3)
    assert torch.equal(later_frames(None), plain)


@pytest.fixture(scope="module")
def vjepa(tmp_path_factory):
    size = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.VJEPA2Config(**size, **{f"pred_{key}": value for key, value in size.items()})
    with seeded(0):
        transformers.VJEPA2Model(config).save_pretrained(folder := tmp_path_factory.mktemp("vjepa"))
    return folder


def test_vjepa_gives_the_mean_of_its_tokens_for_whole_clips(vjepa):
    clips = torch.nn.functional.interpolate(Sliding().images(np.arange(2)), (3, 32, 32))
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    reference = transformers.AutoModel.from_pretrained(vjepa, crop_size=32).get_vision_features(
        (clips - mean) / std
    )
    encoder = Encoder.find(str(vjepa), 32, 32)
    torch.testing.assert_close(encoder(clips).summary, reference.mean(1), atol=1e-4, rtol=0)
    assert not torch.allclose(encoder(clips.flip(1)).summary, reference.mean(1), atol=1e-3)


def test_grid_pooling_keeps_places_and_times_of_the_last_ten_frames(vjepa):
    clips = torch.rand(1, 12, 3, 192, 192, generator=torch.Generator().manual_seed(0))
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    model = transformers.AutoModel.from_pretrained(vjepa, crop_size=192)
    tokens = model.get_vision_features((clips[:, 2:] - mean) / std).view(5, 4, 3, 6, 2, 24)
    expected = [tokens[steps].mean((0, 2, 4)).movedim(-1, 0) for steps in ([0, 1], [2, 3], [4])]
    plain, encoder = (Encoder.find(f"{vjepa}{suffix}", 192, 192) for suffix in ("+plain", "+grid"))
    torch.testing.assert_close(encoder(clips).summary[0], torch.stack(expected).flatten(), atol=1e-4, rtol=0)
    assert Encoder(**encoder.record) == encoder == Encoder.find(encoder.pinned, 192, 192)
    assert encoder.fingerprint != plain.fingerprint
    assert set(plain.record) == {"name", "revision", "size"}


def test_grid_pooling_is_refused_for_an_image_encoder(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "dinov2"}')
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(VislabError, match="Only V-JEPA 2 has grid pooling"):
        Encoder.find(f"{tmp_path}+grid", 32)


@pytest.fixture(scope="module")
def study(tmp_path_factory, vjepa):
    """The shipped study `covla`, made tiny, on drives with known labels."""
    home = tmp_path_factory.mktemp("covla")
    subprocess.run(
        [sys.executable, ROOT / "examples" / "toy_drives.py", home / "drives", "-n", "6"], check=True
    )
    changes = [
        "trainer.max_steps=4",
        "data.options.image_size=16",
        "model.backbone.width=16",
        f"model.evaluation.encoder={vjepa}+grid",
        *(f"model.evaluation.{key}=2" for key in ("samples", "final_samples", "gallery", "judge_steps")),
    ]
    call(
        "study", "covla", "--root", home / "drives", "--out", home / "study", "--seeds", 0, "--set", *changes
    )
    return home / "study"


@pytest.fixture
def folder(study):
    return study / "runs" / "dit" / "seed0"


def test_the_covla_study_reports_continuation_apart_and_plays_its_clips(study):
    results = pd.read_csv(study / "results.csv")
    assert set(results[results.level == 1].cell) == {CELL, "time=night,turn=left"}
    assert {"accuracy.turn", "retrieval_accuracy", *continuation.METRICS} <= set(results.metric)
    assert "frechet" in set(pd.read_csv(study / "quality.csv").metric)
    page = (study / "report.html").read_text()
    assert "repeating the last frame" in page
    shown = re.findall(r'base64,([^"]+)" alt="Samples of day', page)
    assert {Image.open(io.BytesIO(base64.b64decode(png))).n_frames for png in shown} == {8}

    source = open_data("covla", study.parent / "drives", options={"image_size": 16}).source
    clips = source.images(np.intersect1d(source.table.rows("test"), np.flatnonzero(source.table.cells == 2)))
    repeated = results[(results.cell == CELL) & (results.metric == "repeat_psnr")].value
    assert repeated.to_numpy() == pytest.approx(
        -10 * np.log10((clips[:, 2:] - clips[:, 1:2]).square().mean().item())
    )


def test_a_model_rolls_on_from_its_own_last_frames(folder, monkeypatch):
    run, contexts = load_run(folder), []
    randomise(run.generator)
    clips, guided = run.sample(CELL, n=2), run.generator.guided
    monkeypatch.setattr(run.generator, "guided", lambda *args: contexts.append(args[2]) or guided(*args))
    long = run.predict(clips[:, :3], CELL, frames=13)
    assert long.shape == (2, 13, 3, 16, 16) and len(contexts) == 3
    assert torch.equal(contexts[0], run.tokenizer.encode(clips[:, 1:3]).vectors)
    torch.testing.assert_close(run.tokenizer.decode(contexts[1]), long[:, 4:6])
    torch.testing.assert_close(run.predict(clips[:, 1:3], CELL), long[:, :6])
    with pytest.raises(VislabError, match="2 or more frames"):
        run.predict(clips[:, :1], CELL)


@pytest.mark.parametrize("kind", ["gif", "mp4"])
def test_sampled_clips_can_be_judged_and_continued(kind, folder, study, tmp_path, vislab, monkeypatch):
    flags = ["sample", folder, "--factors", CELL, "-n", 2]
    call(*flags, "--out", tmp_path / "a", *(["--format", kind] if kind == "mp4" else []))
    call(
        *flags,
        "--out",
        tmp_path / "b",
        "--context",
        tmp_path / "a" / f"000001.{kind}",
        "--frames",
        9,
        "--format",
        "png",
    )
    assert count_frames(tmp_path / "b" / "000000.png") == 8 + 9
    monkeypatch.setattr("vislab.metrics.scorer.cached_judges", lambda *_, **__: folder / "judge.pt")
    data = ["--dataset", "covla", "--root", study.parent / "drives", "--image-size", 16]
    cells = json.loads(vislab("evaluate", "--samples", tmp_path / "a", *data, "--json"))["cells"]
    assert [(cell["factors"], cell["n"]) for cell in cells if cell["n"]] == [
        ({"time": "day", "turn": "right"}, 2)
    ]


def test_probes_and_composition_take_clips(folder, tmp_path):
    maps = np.array(Heads(n=3, factors=["turn"]).run(folder)["runs"][0]["attention"]["maps"])
    assert maps.shape[2:] == (2, 2) and maps.sum((2, 3)) == pytest.approx(1, abs=1e-3)
    call(
        "compose", folder, "turn=right", "--base", "time=day,turn=left", "-n", 2, "--out", tmp_path / "x.png"
    )
    assert count_frames(tmp_path / "x.png") == 8


def test_a_gallery_can_be_made_smaller(folder, vislab):
    result = json.loads(vislab("probe", "retrieval", folder, "--gallery", 1, "--json"))
    assert result["retrieval"]["gallery_per_cell"] == 1 and result["quality"]["1"]["n"] == 2


def test_what_needs_clips_is_refused_on_images(trained, tmp_path, refused):
    cell = "shape=circle,color=red,size=large"
    assert "run on clips" in refused("sample", trained, "--factors", cell, "--format=gif", "--out", tmp_path)
    assert "number of frames, 1" in refused(
        "fit", "--config=dit", "--model.conditioning.context=1", "--out", tmp_path
    )


@pytest.mark.parametrize("name", ["kubric", "kubric-gpu", "covla-gpu"])
def test_the_other_video_studies_are_valid(name, study, vjepa, tmp_path, vislab):
    flags = [
        "--root",
        study.parent / "drives",
        "--set",
        "data.dataset=covla",
        "data.options.frames=8",
        "data.options.stride=5",
        f"model.evaluation.encoder={vjepa}",
    ]
    assert "to run" in vislab(
        "study", name, "--dry-run", "--seeds", 0, "--image-size", 16, "--out", tmp_path, *flags
    )
