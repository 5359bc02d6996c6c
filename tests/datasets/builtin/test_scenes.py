import hashlib
import json

import numpy as np
import pytest
import torch

from vislab.datasets.builtin.objects2d import Objects2D
from vislab.datasets.builtin.objects2d_free import FreeObjects2D
from vislab.datasets.builtin.scenes import TASKS, Binding, Relations
from vislab.datasets.registry import open_data
from vislab.errors import VislabError
from vislab.metrics import load_scorer
from vislab.metrics.judges.shapes.scene import SceneJudge
from vislab.splits import FactorSpace, Split, load_split
from vislab.splits.builtin.scenes import COLORS, task_space
from vislab.training import DataModule

KINDS = ["circle", "square", "triangle"]


def all_rows(source):
    return np.arange(len(source.table.ids))


def verdict(task, cell, scene, **options):
    """`right`, or the kind of error, of a scene such as `red circle 5 5, blue square 20 5`."""
    source = TASKS[task](per_cell=1, **options)
    objects = [text.split() for text in scene.split(",")]
    image = source.render(
        torch.tensor([[KINDS.index(kind) for _, kind, _, _ in objects]]),
        torch.tensor([[list(COLORS).index(color) for color, *_ in objects]]),
        torch.tensor([[[int(x), int(y)] for *_, x, y in objects]]),
    )
    judge, asked = SceneJudge.for_source(source), torch.tensor([source.table.space.codes(cell)])
    reading = judge.read(image)
    marks = [(reading.classes == asked).all(), *judge.errors(reading, asked)[0]]
    [name] = [name for name, mark in zip(["right", *judge.error_kinds], marks, strict=True) if mark]
    return name


@pytest.mark.parametrize(
    ("kind", "digest"), [(Objects2D, "31971f6856a6"), (FreeObjects2D, "91bf83c7bd5d")], ids=["grid", "free"]
)
def test_objects2d_keeps_its_pixels(kind, digest):
    source = kind(per_cell=12, space=FactorSpace({"objects": range(11)}))
    assert hashlib.sha256(source.images(all_rows(source)).numpy().tobytes()).hexdigest().startswith(digest)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "options",
    [{"values": 10, "distractors": 2}, {"lattice": True, "image_size": 48}],
    ids=["free", "lattice"],
)
def test_the_judge_reads_every_cell_of_real_scenes(task, options):
    source = TASKS[task](per_cell=1, seed=7, **options)
    reading = SceneJudge.for_source(source).read(source.images(all_rows(source)))
    assert reading.classes.tolist() == source.table.labels.tolist()
    assert reading.well_formed.all()


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        ("red circle 5 5, green square 20 20", "right"),
        ("green square 5 5, red circle 20 20", "right"),
        ("green circle 5 5, red square 20 20", "swapped"),
        ("red circle 5 5, red square 20 20", "leaked"),
        ("red circle 5 5, pink square 20 20", "recolored"),
        ("red circle 5 5", "missing"),
        ("red circle 5 5, green circle 20 20", "missing"),
        ("red circle 5 5, green square 20 20, red circle 5 20", "extra"),
        ("red circle 5 5, green square 20 20, red triangle 5 20", "extra"),
        ("red circle 5 5, green square 10 5", "malformed"),
    ],
)
def test_errors_of_binding(scene, expected):
    assert verdict("binding", "circle=red,square=green", scene) == expected


def test_errors_of_counting_and_distractors():
    cell, two = "color=red,count=two", "red circle 5 5, red circle 20 5"
    assert verdict("counting", cell, two) == "right"
    assert verdict("counting", cell, "red circle 5 5") == "missing"
    assert verdict("counting", cell, f"{two}, red circle 5 20") == "extra"
    assert verdict("counting", cell, "red circle 5 5, blue circle 20 5") == "recolored"
    one = f"{two}, red triangle 5 20"
    assert verdict("counting", cell, one, distractors=1) == "right"
    assert verdict("counting", cell, f"{one}, red triangle 20 20", distractors=1) == "extra"


def test_relations_mean_what_they_say():
    square = "blue square 22 15"
    assert verdict("relations", "color=red,relation=left of", f"red circle 12 15, {square}") == "right"
    assert verdict("relations", "color=red,relation=right of", f"red circle 12 15, {square}") == "misplaced"
    assert verdict("relations", "color=red,relation=above", f"red circle 22 5, {square}") == "right"
    assert verdict("relations", "color=red,relation=above", "blue circle 9 5, red square 9 15") == "swapped"
    far = f"red circle 4 15, {square}"
    assert verdict("relations", "color=red,relation=left of", far) == "right"
    assert verdict("relations", "color=red,relation=left of", far, values=10) == "misplaced"
    assert verdict("relations", "color=red,relation=far left of", far, values=10) == "right"


def test_blank_faded_and_smeared_scenes_are_no_cell():
    source = Binding(per_cell=1, values=3)
    real = source.images(all_rows(source))
    smeared = torch.stack([real.roll(shift, 3) for shift in range(-3, 4)]).mean(0)
    for images in (torch.ones_like(real), (1 + real) / 2, smeared):
        reading = SceneJudge.for_source(source).read(images)
        assert (reading.classes == -1).all()
    assert not reading.well_formed.any()  # of the smeared ones


def test_objects_stand_anywhere_whatever_the_cell():
    source = Binding(per_cell=100, values=3)
    places = source.places(all_rows(source)).float()
    assert places.unique().tolist() == list(range(3, 29))
    assert (places[:, 0] - places[:, 1]).norm(dim=1).min() >= 9
    mean_by_cell = places.unflatten(0, (100, 9)).mean(0)
    assert (mean_by_cell - 15.5).abs().max() < 3  # 4 standard errors
    related = Relations(per_cell=50, values=4)
    places = related.places(all_rows(related))
    assert (places.min(), places.max()) == (3, 28)
    assert torch.equal(related.images(np.array([5])), related.images(np.arange(8))[5:6])


def test_every_number_of_diagonals_trains_on_as_many_images():
    for diagonals in range(5):
        data = open_data("counting", options={"per_cell": 75, "diagonals": diagonals})
        assert len(data.rows("train", [0])) == 12 * 60
        assert (data.split.levels.sum(0) == diagonals).all()
        assert (data.split.levels.sum(1) == diagonals).all()
    assert open_data("counting", options={"per_cell": 1}).split == load_split("counting")
    assert open_data("binding", options={"per_cell": 1, "values": 10}).split.levels.sum() == 50
    assert Split.diagonals(task_space("binding", 3), 1, first=0).levels.tolist() == np.eye(3).tolist()


def test_diagonals_may_come_with_their_own_manifest_as_when_a_run_is_opened(tmp_path):
    options = {"per_cell": 1, "diagonals": 1}
    split = open_data("binding", options=options).split
    split.save(tmp_path / "split.json")
    assert open_data("binding", split=tmp_path / "split.json", options=options).split == split


def test_an_export_opens_as_a_folder_with_the_same_cells_and_pixels(vislab, tmp_path):
    vislab("data", "export", "relations", "--option", "per_cell=1", "--per-cell", 1, "--out", tmp_path)
    original, folder = Relations(per_cell=1), open_data("folder", tmp_path, split="relations").source
    assert folder.table.labels.tolist() == original.table.labels.tolist()
    assert torch.equal(folder.images(all_rows(folder)), original.images(all_rows(original)))


def test_an_exported_folder_is_scored_with_its_kinds_of_error(vislab, tmp_path):
    options = ("--option", "per_cell=2", "--option", "values=3")
    vislab("data", "export", "binding", *options, "--per-cell", 1, "--out", tmp_path)
    labels = tmp_path / "metadata.csv"
    labels.write_text(labels.read_text().replace("circle,square", "square,circle", 1))
    scores = json.loads(vislab("evaluate", "--samples", tmp_path, "--dataset", "binding", *options, "--json"))
    for cell in scores["cells"]:
        is_one_colour = cell["factors"]["circle"] == cell["factors"]["square"]
        assert (cell["accuracy"], cell["error.swapped"]) == (is_one_colour, not is_one_colour)


@pytest.mark.parametrize(("lattice", "is_flagged"), [(True, False), (False, True)])
def test_samples_may_repeat_only_on_the_lattice(lattice, is_flagged):
    options = {"values": 3, "per_cell": 2, "lattice": lattice}
    images = Relations(**options, seed=1).images(np.zeros(8, dtype=int))
    scores = load_scorer("relations", **options).score(images, ["color=red,relation=left of"] * 8)
    assert ("repeated samples" in scores["faults"]) == is_flagged
    assert any("repeat" in warning for warning in scores["warnings"]) == is_flagged


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["binding", "--option", "diagonals=5"], "from 0 to 4, but is 5"),
        (["binding", "--option", "diagonals=half"], "whole number"),
        (["binding", "--option", "diagonals=1", "--split", "binding"], "only one of diagonals"),
        (["binding", "--option", "diagonals=1", "--hold-out", "circle=red,square=red"], "only one of"),
        (["shapes2d", "--option", "diagonals=1"], "three or more"),
        (["binding", "--option", "values=11"], "from 3 to 10"),
        (["binding", "--option", "values=4", "--split", "binding"], "The split is over"),
        (["binding", "--split", "counting"], "has the factors circle and square"),
        (["binding", "--option", "distractors=5"], "0 to 4"),
        (["binding", "--option", "image_size=40"], "multiple of 32"),
        (["binding", "--option", "image_size=24"], "lattice=true"),
    ],
)
def test_mistakes_are_named(refused, args, message):
    assert message in refused("data", "inspect", *args)


def test_a_drawn_split_takes_no_diagonals():
    with pytest.raises(VislabError, match="no diagonals"):
        DataModule("binding", options={"diagonals": 1}, coverage=0.5)
