import json

import numpy as np
import pytest
import torch
from conftest import call
from conftest import fit as fit_model
from torch.nn import functional as F

from vislab.datasets.builtin.shapes2d import Shapes2D, coverage, paint
from vislab.datasets.registry import open_data
from vislab.metrics.judges.corruptions import CORRUPTIONS, partners
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.learned import train_judge
from vislab.metrics.judges.shapes.geometric import ANY_INK, GeometricJudge, fit
from vislab.metrics.judges.store import JUDGE_STEPS
from vislab.metrics.sample_checks import misread
from vislab.runtime import seeded
from vislab.tokenizers.store import load_tokenizer

DATA = open_data("shapes2d")
ROWS = DATA.rows("test")[:800]


@pytest.fixture(scope="module")
def learned():
    return train_judge(DATA.source, JUDGE_STEPS)


@pytest.fixture(scope="module", params=["geometric", pytest.param("learned", marks=pytest.mark.slow)])
def judge(request):
    return GeometricJudge() if request.param == "geometric" else request.getfixturevalue("learned")


@pytest.fixture(scope="module")
def real():
    return DATA.source.images(ROWS)


@pytest.fixture(scope="module")
def reconstructed(real, tmp_path_factory):
    """By Shapes2D's tokenizer, fully trained."""
    run = tmp_path_factory.mktemp("matte")
    call("fit", "--config", "matte", "--out", run)
    tokenizer, _ = load_tokenizer(run / "tokenizer.pt", trust=False)
    return tokenizer.reconstruct(real)


def test_a_short_training_teaches_the_learned_judge_every_factor(real):
    classes = train_judge(DATA.source, steps=200).read(real).classes.numpy()
    assert (classes == DATA.source.table.labels[ROWS]).mean(0).min() > 0.8


@pytest.mark.parametrize("kind", ["real", pytest.param("reconstructed", marks=pytest.mark.slow)])
def test_good_images_pass_whatever_precision_the_caller_is_in(judge, kind, request):
    images = request.getfixturevalue(kind)
    reading = judge.read(images)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(judge.read(images), reading)
    assert (reading.classes.numpy() == DATA.source.table.labels[ROWS]).all(1).mean() >= 0.99
    assert reading.well_formed.float().mean() >= 0.95


@pytest.mark.parametrize("name", ["noise", "blank", "scrambled", "blurred", "blended"])
def test_corruptions_do_not(judge, name):
    images = DATA.source.images(ROWS)
    with seeded(0):
        corrupted = CORRUPTIONS[name](
            images, images[partners(torch.from_numpy(DATA.source.table.cells[ROWS]))]
        )
    assert judge.read(corrupted).well_formed.float().mean() <= 0.05


def shrunk(images):
    return F.pad(F.interpolate(images, 22, mode="bilinear", antialias=True), [5] * 4, value=1)


@pytest.mark.slow
def test_the_learned_judge_reads_through_changes_that_are_no_factor(learned):
    images, labels = DATA.source.images(ROWS), torch.from_numpy(DATA.source.table.labels[ROWS])
    on_grey = images - 0.4 * (images.amin(1, keepdim=True) - 0.1).clamp_min(0)
    assert (learned.read(on_grey).classes == labels).all(1).float().mean() > 0.95
    shape, color, size = (learned.read(shrunk(images)).classes == labels).float().mean(0)
    assert min(shape, color) > 0.95 and size < 0.8


@pytest.mark.slow
def test_it_says_which_change_it_cannot_read_through(learned):
    jury, cells = Jury({"learned": learned}), torch.from_numpy(DATA.source.table.cells[ROWS])
    images = DATA.source.images(ROWS)

    def warnings(samples):
        scores = jury.scores(DATA.split, jury.tally(DATA.split, [(samples, cells)]))
        return misread(DATA.split, learned, scores + jury.ceiling("real", DATA.split, [(images, cells)]))

    assert warnings(images) == []
    assert "reads size only in objects of the dataset's own size." in warnings(shrunk(images))[0]


@pytest.mark.slow
def test_the_learned_judge_reads_no_cell_in_noise_or_a_blank(learned):
    with seeded(0):
        noise = torch.rand(64, 3, 32, 32)
    for nothing in (
        noise,
        (noise > 0.5).float(),
        torch.ones_like(noise),
        noise[..., :1, :1].expand_as(noise),
    ):
        assert (learned.read(nothing).classes == -1).float().mean() > 0.95


def test_the_fit_recovers_what_was_drawn():
    source = Shapes2D(per_cell=10)
    for code, shape in enumerate(source.table.space.factors["shape"]):
        rows = np.flatnonzero(source.table.labels[:, 0] == code)
        found = fit(source.images(rows), shape)
        np.testing.assert_allclose(found.centre, source.centre[rows], atol=1e-3)
        np.testing.assert_allclose(found.radius, source.radius[rows], atol=1e-3)
        np.testing.assert_allclose(found.color, source.color[rows], atol=1e-2)


@pytest.mark.parametrize(
    ("x", "radius", "color", "well_formed"),
    [(0.5, 0.3, 0.1, True), (0.5, 0.255, 0.1, False), (0.5, 0.3, 0.5, False), (0.66, 0.3, 0.1, False)],
)
def test_a_clean_shape_outside_the_datasets_ranges_is_right_but_not_well_formed(
    x, radius, color, well_formed
):
    covered = coverage(torch.tensor([True]), torch.tensor([[x, 0.5]]), torch.tensor([radius]), 32)
    reading = GeometricJudge().read(paint(covered, torch.tensor([[0.9, 0.1, color]])))
    assert (reading.classes.tolist(), reading.well_formed.item()) == ([[1, 0, 0]], well_formed)


def test_an_empty_image_shows_no_cell():
    assert GeometricJudge().read(torch.ones(1, 3, 32, 32)).classes.tolist() == [[-1, -1, -1]]


def test_the_geometric_judge_is_frozen():
    assert GeometricJudge().fingerprint == "da22d8adcd415032"
    assert GeometricJudge(**ANY_INK).fingerprint == "176d704249b84c42"  # as stored by 0.1.0


def test_the_learned_judge_never_reads_a_test_image():
    source, read = Shapes2D(per_cell=10), set()
    images = source.images
    source.images = lambda rows: read.update(rows) or images(rows)
    train_judge(source, steps=20)
    assert read == set(source.table.rows("train"))


def test_planted_samples_get_their_known_scores(vislab, refused, tmp_path):
    vislab("data", "export", "shapes2d", "--per-cell", 4, "--out", tmp_path)
    (tmp_path / "000031.png").write_bytes(
        (tmp_path / "000024.png").read_bytes()
    )  # large where small is asked
    result = json.loads(vislab("evaluate", "--samples", tmp_path, "--dataset", "shapes2d", "--json"))
    assert [scores["accuracy"] for scores in result["levels"].values()] == [1, 1, 0.75]
    top = result["levels"]["2"]
    assert (top["well_formed_accuracy"], top["accuracy.color"], top["accuracy.size"]) == (0.75, 1, 0.75)
    assert top["real_accuracy"] == 1
    assert [cell["n"] for cell in result["cells"]] == [4] * 8

    metadata = tmp_path / "metadata.csv"
    metadata.write_text(metadata.read_text().replace("blue", "green"))
    assert "line 10: Unknown color 'green'" in refused(
        "evaluate", "--samples", tmp_path, "--dataset", "shapes2d"
    )


@pytest.mark.parametrize("model", ["dit", "maskgit"])
def test_an_untrained_model_wins_no_cell(model, tmp_path):
    fit_model(tmp_path, "--model.evaluation.samples=16", "--trainer.max_steps=1", model=model)
    cells = json.loads((tmp_path / "result.json").read_text())["cells"]
    assert max(cell["untrained_accuracy"] for cell in cells) <= 1 / len(cells) + 0.05


def test_ink_that_is_not_one_object_shows_no_cell():
    small = paint(
        coverage(
            torch.tensor([True] * 2), torch.tensor([[0.25, 0.3], [0.75, 0.7]]), torch.full((2,), 0.18), 32
        ),
        torch.tensor([[0.9, 0.1, 0.1]] * 2),
    )
    with seeded(0):
        specks = torch.where(torch.rand(1, 1, 32, 32) < 0.2, small[0].amin((1, 2), keepdim=True), 1)
    judge = GeometricJudge()
    assert judge.read(small).classes.tolist() == [[1, 0, 1]] * 2
    assert (judge.read(torch.cat([small.amin(0, keepdim=True), specks])).classes == -1).all()
