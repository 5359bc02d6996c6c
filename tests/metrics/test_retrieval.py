"""Encoders, distances, retrieval and the linear judge. The encoders are tiny and untrained."""

import json
import re
import shutil
from functools import partial

import files
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import torch
from conftest import ROOT, TINY, call
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics.pairwise import polynomial_kernel
from sklearn.neighbors import NearestNeighbors

from vislab.datasets import load_dataset
from vislab.datasets.labelled.folder import write_folder
from vislab.datasets.registry import open_data
from vislab.errors import VislabError
from vislab.metrics.features import encoders
from vislab.metrics.features.distances import frechet, kernel, nearest
from vislab.metrics.features.encoders import Encoder
from vislab.metrics.features.networks import IMAGENET
from vislab.metrics.gallery import NO_CELL, Gallery, Pool
from vislab.metrics.judges import linear, store
from vislab.metrics.judges.corruptions import gaussian_blur
from vislab.metrics.projection import fit_projection
from vislab.splits import load_split

SPLIT = load_split("shapes2d")
SMALL = ("--dataset", "shapes2d", "--option", "per_cell=20")


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders") / "tiny"
    files.write_timm(folder)
    return folder


@pytest.fixture
def quick_judges(monkeypatch):
    monkeypatch.setattr("vislab.metrics.scorer.cached_judges", partial(store.cached_judges, steps=3))


@given(seed=st.integers(0, 99), n=st.integers(8, 40), m=st.integers(8, 40), width=st.integers(2, 6))
def test_distances_match_their_textbook_forms(seed, n, m, width):
    first, second = normal(seed, n, width).double(), 2 * normal(seed + 100, m, width).double() + 1
    a, b = np.cov(first.T), np.cov(second.T)
    gap = float((first.mean(0) - second.mean(0)).square().sum())
    assert frechet(first, second) == pytest.approx(gap + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b)).real)
    within = [polynomial_kernel(x)[~np.eye(len(x), dtype=bool)].mean() for x in (first, second)]
    assert kernel(first, second) == pytest.approx(sum(within) - 2 * polynomial_kernel(first, second).mean())


def test_frechet_is_exact_with_fewer_vectors_than_dimensions():
    vectors = normal(0, 5, 300)
    assert frechet(vectors, vectors) == pytest.approx(0, abs=1e-9)
    assert frechet(vectors, vectors + 0.5) == pytest.approx(300 * 0.25)


def test_nearest_matches_scikit_learn():
    queries, known = normal(0, 700, 9), normal(1, 50, 9) * normal(2, 50, 1).abs()
    found = NearestNeighbors(n_neighbors=1, metric="cosine").fit(known).kneighbors(queries)[1][:, 0]
    assert nearest(queries, known).tolist() == found.tolist()


def pool(seed, counts, noise):
    """Each cell lies along an axis of its own."""
    cells = torch.arange(8).repeat_interleave(torch.tensor(counts))
    return Pool.from_list([torch.eye(8)[cells] + noise * normal(seed, len(cells), 8), cells])


def summary(reference, samples, real=None):
    gallery = Gallery(Encoder("planted", "", 1), 0, reference, {"real_": real or samples})
    return gallery.summary(SPLIT, samples)


def accuracies(result):
    return [cell["retrieval_accuracy"] for cell in result["cells"]]


def test_perfect_samples_score_one_and_shuffled_ones_chance():
    reference, samples = pool(0, [30] * 8, 0.05), pool(1, [500] * 8, 0.05)
    assert accuracies(summary(reference, samples)) == [1] * 8
    shuffled = summary(reference, samples._replace(keys=samples.keys[normal(2, 4000).argsort()]))
    assert shuffled["retrieval"]["chance"] == 1 / 8
    assert accuracies(shuffled) == pytest.approx([1 / 8] * 8, abs=0.05)


def test_the_table_says_where_samples_landed():
    samples = pool(1, [4] * 8, 0.05)
    samples.features[-3:] = samples.features[:3]
    result = summary(pool(0, [5] * 8, 0.05), samples)
    first, *_, last = map(SPLIT.space.format, SPLIT.cells())
    assert result["retrieval"]["table"][last] == {first: 0.75, last: 0.25}
    assert [level["retrieval_accuracy"] for level in result["levels"].values()] == [1, 1, 0.25]


def test_an_uneven_gallery_does_not_move_retrieval():
    even, more, samples = pool(0, [20] * 8, 0.7), pool(1, [2000] + [0] * 7, 0.7), pool(2, [200] * 8, 0.7)
    uneven = Pool(*map(torch.cat, zip(even, more, strict=True)))
    assert (uneven.cells[nearest(samples.features, uneven.features)] == 0).float().mean() > 0.5  # unbalanced
    assert accuracies(summary(uneven, samples)) == accuracies(summary(even, samples))


def test_a_floor_shows_the_cell_that_blank_pictures_retrieve():
    gallery = Gallery(Encoder("planted", "", 1), 0, pool(0, [5] * 8, 0.05), {})
    gallery.blanks = [torch.eye(8)[[7, 7, 7, 0]], torch.eye(8)[[0, 0, 1, 7]]]
    cells = gallery.summary(SPLIT, pool(1, [2] * 8, 0.05))["cells"]
    assert [cell["blank_retrieval_accuracy"] for cell in cells] == [0.5, 0.25, 0, 0, 0, 0, 0, 0.75]


def test_a_projection_finds_factors_under_a_nuisance_even_in_a_rare_cell():
    def drawn(seed, counts):
        """Two faint factors, and ten loud directions that have nothing to do with them."""
        cells = torch.arange(4).repeat_interleave(torch.tensor(counts))
        labels = torch.stack([cells // 2, cells % 2], dim=1)
        causes = torch.cat([labels + 0.2 * normal(seed, len(cells), 2), normal(seed + 1, len(cells), 10)], 1)
        return causes @ normal(9, 12, 200), labels, cells

    (known, labels, known_cells), (queries, _, cells) = drawn(0, [200, 200, 200, 10]), drawn(2, [100] * 4)
    projection = fit_projection(known, labels, normal(4, 30, 200) + 5)
    gallery = Pool(known, known_cells, projection(known)).first(torch.full((4,), 10))
    plain = gallery.cells[nearest(queries, gallery.features)] == cells
    projected = gallery.cells[nearest(projection(queries), gallery.keys)] == cells
    assert plain.float().mean() < 0.5 and projected.view(4, -1).float().mean(1).min() > 0.85


@pytest.mark.parametrize("suffix", ["", "+plain"])
def test_a_query_never_retrieves_itself(encoder, tmp_path, suffix):
    """The labels say nothing of the pictures, and a third are copies."""
    table = open_data("shapes2d", options={"per_cell": 30}).source.table
    pictures = normal(0, len(table.ids), 3, 8, 8).sigmoid()
    for cell in range(8):
        rows = np.flatnonzero(table.cells == cell)
        pictures[rows[20:]] = pictures[rows[:10]]
    write_folder(tmp_path / "random", table, pictures)
    data = open_data("folder", tmp_path / "random", "shapes2d", options={"image_size": 8})
    gallery = Gallery.build(Encoder.find(f"{encoder}{suffix}", 8, 32), data, reconstruct=torch.clone)
    searched = gallery.searched
    assert gallery.retrieve(searched.keys).eq(searched.cells).all()  # if it did, this would show
    seen = gallery.summary(SPLIT, searched)["levels"]["0"]
    assert max(seen["real_retrieval_accuracy"], seen["reconstruction_retrieval_accuracy"]) < 0.35


def test_real_images_retrieve_their_cell_and_blank_ones_none(encoder, tmp_path):
    data = open_data("shapes2d", options={"per_cell": 20})
    Gallery.build(Encoder.find(str(encoder), 32), data).save(tmp_path / "gallery.pt")
    gallery = Gallery.load(tmp_path / "gallery.pt")
    plain = Gallery.build(Encoder.find(f"{encoder}+plain", 32), data)
    assert gallery.retrieve(torch.cat(gallery.blanks)).eq(NO_CELL).all()
    assert plain.retrieve(torch.cat(plain.blanks)).ne(NO_CELL).all()
    assert gallery.retrieve(gallery.reference.keys).eq(gallery.reference.cells).float().mean() > 0.7
    assert gallery.fingerprint != plain.fingerprint
    assert gallery.quality(SPLIT, gallery.controls) == plain.quality(SPLIT, plain.controls)
    assert Encoder.find(plain.encoder.pinned, 32) == plain.encoder


def test_quality_finds_the_spoilt_level_and_compares_equal_counts():
    samples = pool(1, [300] * 8, 0.1)
    samples.features[samples.cells == 7] += 1
    quality = summary(pool(0, [200] * 7 + [100], 0.1), samples, pool(2, [250] * 8, 0.1))["quality"]
    assert [level["n"] for level in quality.values()] == [800, 600, 100]
    assert quality["2"]["frechet"] == pytest.approx(8, rel=0.05)
    assert max(quality["2"]["real_frechet"], quality["1"]["frechet"], quality["0"]["frechet"]) < 0.05
    assert quality["2"]["kernel"] > 1 > 100 * abs(quality["2"]["real_kernel"])


@pytest.mark.parametrize(("architecture", "size"), [("test_resnet", 64), ("test_vit", 160)])
def test_a_timm_encoder_gives_the_models_own_features(tmp_path, architecture, size):
    model, images = files.write_timm(tmp_path / "net", architecture), normal(0, 2, 3, size, size).sigmoid()
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    wanted = model.forward_head(model.forward_features((images - mean) / std), pre_logits=True)
    torch.testing.assert_close(Encoder.find(str(tmp_path / "net"), 32, size)(images).summary, wanted)
    assert Encoder.find(str(tmp_path / "net"), 32)(images).summary.shape == wanted.shape


def test_dinov2_gives_its_class_token(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    model = Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2)).eval()
    model.save_pretrained(tmp_path)
    found, images = Encoder.find(str(tmp_path), 32), normal(0, 2, 3, 70, 70).sigmoid()
    mean, std = torch.tensor(IMAGENET)[..., None, None]
    torch.testing.assert_close(found(images).summary, model((images - mean) / std).last_hidden_state[:, 0])
    with pytest.raises(VislabError, match="multiples of 14"):
        Encoder.find(str(tmp_path), 32, 64)


def test_an_encoder_in_half_precision_gives_float32(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2)
    Dinov2Model(config).half().save_pretrained(tmp_path)
    assert Encoder.find(str(tmp_path), 32)(torch.rand(2, 3, 32, 32)).summary.dtype == torch.float32


def test_an_encoder_that_changed_is_refused(tmp_path):
    files.write_timm(tmp_path / "net")
    found = Encoder.find(str(tmp_path / "net"), 32)
    shutil.rmtree(tmp_path / "net")
    files.write_timm(tmp_path / "net", "test_convnext")
    encoders._load.cache_clear()  # as in a later process
    with pytest.raises(VislabError, match="has changed"):
        found(torch.zeros(1, 3, 32, 32))
    (tmp_path / "net" / "model.safetensors").write_text("<html>")
    with pytest.raises(VislabError, match="Cannot load"):
        Encoder.find(str(tmp_path / "net"), 32)


@pytest.mark.parametrize("name", ["resnet1800", "nobody/nothing"])
def test_unknown_encoders_are_named(trained, refused, name):
    assert name in refused("probe", "retrieval", trained, "--encoder", name)


def test_the_linear_judge_reads_planted_factors_and_refuses_noise(encoder):
    source = open_data("shapes2d", options={"per_cell": 60}).source
    judge, rows = linear.train_linear_judge(source, Encoder.find(str(encoder), 32)), source.table.rows("test")
    reading = judge.read(source.images(rows))
    assert (reading.classes.numpy() == source.table.labels[rows]).mean(0).min() > 0.8
    assert reading.well_formed.float().mean() > 0.9
    assert judge.read(normal(0, 32, 3, 32, 32).sigmoid()).classes.eq(-1).all()


def test_the_linear_judge_does_not_read_blur_as_a_value():
    def planted_encoder(images):
        """Large shapes have more edges, which blur removes, and more ink, which it keeps."""
        edges, ink = images.diff().abs().amax(3).mean((1, 2)), (1 - images).mean((1, 2, 3))
        return edges[:, None].expand(-1, 50), ink[:, None].expand(-1, 50)

    source = open_data("shapes2d", options={"per_cell": 150}).source
    rows = np.flatnonzero(source.table.labels[:, 2] == 0)[:200]
    judge = linear.train_linear_judge(source, planted_encoder)
    judge.presence_bias = torch.tensor(torch.inf)
    sizes = judge.read(gaussian_blur(source.images(rows), 2)).classes[:, 2]
    assert sizes.eq(0).float().mean() > 0.4  # a quarter, if it learns from sharp images alone


def test_a_probe_weighs_a_rare_cell_like_a_common_one():
    labels = np.repeat([0, 1], [3000, 150])
    weight, bias = linear._probe(normal(0, 3150, 1) + torch.tensor(labels)[:, None] - 0.5, labels, labels)
    assert abs(bias[1] / weight[1, 0]) < 0.15  # the boundary lies midway


def test_probing_any_run(trained, encoder, vislab, tmp_path):
    flags = (trained, "--encoder", encoder)
    result = json.loads(vislab("probe", "retrieval", *flags, "--json", "--nearest", tmp_path / "near.png"))
    assert result["encoder"]["label"] == "tiny at 64 px"
    assert result["retrieval"]["gallery_per_cell"] == 16
    assert all(sum(row.values()) == pytest.approx(1) for row in result["retrieval"]["table"].values())
    assert result["levels"]["0"]["real_retrieval_accuracy"] > 2 * result["retrieval"]["chance"]
    assert result["quality"]["0"]["frechet"] > result["quality"]["0"]["real_frechet"]
    assert Image.open(tmp_path / "near.png").height == 8 * 66
    judged = json.loads(vislab("evaluate", *flags, "--json"))
    assert judged["retrieval"] == result["retrieval"] and "accuracy" in judged["levels"]["2"]
    assert "chance is 12.5%" in vislab("probe", "retrieval", *flags)


def test_copies_of_training_images_show_beside_their_originals(encoder, vislab, tmp_path, quick_judges):
    data = open_data("shapes2d", options={"per_cell": 20})
    rows = data.source.table.first_per_cell(data.rows("train"), 1)
    write_folder(tmp_path / "copies", data.source.table.take(rows), data.source.images(rows))
    picture = tmp_path / "near.png"
    told = vislab(
        "evaluate", "--samples", tmp_path / "copies", *SMALL, "--encoder", encoder, "--nearest", picture
    )
    assert "Fréchet" in told
    sheet = np.asarray(Image.open(picture), dtype=int)[:, -12 * 66 - 3 * 16 :]
    for left in (66, 132):
        gaps = np.abs(sheet[:, :64] - sheet[:, left : left + 64]).reshape(8, -1).max(1)
        assert (gaps <= 1).tolist() == [True] * 4 + [False] * 4  # held-out cells have nothing to copy


def tiny_study(name, root, encoder, out, **changes):
    settings = {
        key: value for key, value in TINY.items() if key not in ("data.options.per_cell", "tokenizer.config")
    }
    settings |= {"tokenizer.trainer.max_steps": 5, "model.evaluation.encoder": str(encoder)} | changes
    flags = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()
    ]
    call("study", name, "--root", root, "--seeds", 0, "--arms", "dit", "--out", out, "--set", *flags)
    return (out / "report.html").read_text()


def test_the_celeba_study_leaves_a_run_that_needs_no_faces(tmp_path, encoder, vislab, refused):
    files.official(tmp_path / "faces")
    encoder = shutil.copytree(encoder, tmp_path / "tiny")
    report = tiny_study("celeba", tmp_path / "faces", encoder, tmp_path / "study")
    assert "Chance: 12.5%" in report
    assert "Cells too small" in report
    assert "See the warnings" in (tmp_path / "study" / "figures" / "accuracy.tex").read_text()
    for text in (
        "Retrieval accuracy",
        "Image quality",
        "tiny at 64 px",
        "nearest training image",
        "too small",
    ):
        assert text in report
    run = tmp_path / "study" / "runs" / "dit" / "seed0"
    (tmp_path / "faces").rename(tmp_path / "moved")
    result = json.loads(vislab("evaluate", run, "--json"))
    assert result == json.loads((run / "result.json").read_text())
    assert set(result["judges"]) == {"linear", "learned"}
    nearest = ("probe", "retrieval", run, "--nearest", tmp_path / "near.png")
    assert "not a folder" in refused(*nearest)
    vislab(*nearest, "--root", tmp_path / "moved")
    assert (tmp_path / "near.png").read_bytes() == (run / "nearest.png").read_bytes()
    encoders._load.cache_clear()
    moved = json.loads(vislab("evaluate", run, "--json", "--encoder", encoder.rename(tmp_path / "elsewhere")))
    assert moved["levels"] == result["levels"]


@pytest.mark.slow
def test_a_report_on_240_cells_shows_them_all_in_one_figure(tmp_path, encoder, vislab):
    report = tiny_study("shapes3d", files.write_h5(tmp_path / "scenes.h5"), encoder, tmp_path / "study")
    assert "Every cell" in report and report.count('alt="Samples of') <= 3 * 8 + 1
    results = pd.read_csv(tmp_path / "study" / "results.csv")
    assert results[results.metric == "retrieval_accuracy"].cell.nunique() == 240
    shutil.rmtree(tmp_path / "study" / "runs")
    vislab("report", tmp_path / "study")
    assert "Image quality" in (tmp_path / "study" / "report.html").read_text()


@pytest.mark.parametrize("name", ["shapes3d-gpu", "celeba-gpu"])
def test_the_gpu_sizes_are_valid(name, tmp_path, encoder, vislab):
    files.official(tmp_path)
    files.write_h5(tmp_path / "scenes.h5")
    flags = ("--root", tmp_path, "--seeds", 0, "--out", tmp_path / "out", "--dry-run")
    assert vislab("study", name, *flags, "--set", f"model.evaluation.encoder={encoder}").count("to run") == 3


def test_another_labs_folder_of_faces_is_scored(tmp_path, monkeypatch, encoder, vislab, quick_judges):
    monkeypatch.chdir(tmp_path)
    files.official(tmp_path / "celeba")
    split = load_split("celeba")
    train = load_dataset("celeba", root="celeba", levels=[0], part="train")
    assert split.ids("celeba", "celeba", levels=[0], part="train") == train.ids
    page = (ROOT / "docs" / "guides" / "own-model.md").read_text(encoding="utf-8")
    (saving,) = [text for text in re.findall(r"```python\n(.*?)```", page, re.S) if "save_image" in text]
    exec(saving, {"torch": torch, "load_split": lambda name: split})
    line = "evaluate --samples samples --dataset celeba --root celeba --nearest nearest.png --json"
    result = json.loads(vislab(*line.split(), "--encoder", encoder))
    assert [cell["n"] for cell in result["cells"]] == [16] * 8
    assert result["levels"]["2"]["well_formed_accuracy"] == 0 and (tmp_path / "nearest.png").exists()
