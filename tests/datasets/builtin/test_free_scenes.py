"""Scenes whose objects stand at free coordinates: the data, its judge and its conditioning."""

import json

import numpy as np
import pytest
import torch
from conftest import TINY_FLAGS, call, randomise
from hypothesis import given
from hypothesis import strategies as st

from vislab.datasets.builtin import objects2d_free as free
from vislab.errors import VislabError
from vislab.metrics.judges.shapes.free_detector import FreeDetector
from vislab.models import Coordinates
from vislab.models.conditioning import Condition
from vislab.splits.named import OBJECTS2D, SHAPES2D

SOURCE = free.FreeObjects2D(per_cell=12)
DETECTOR = FreeDetector.for_space(OBJECTS2D)
SCENE = "red circle at 10,20 + blue triangle at 40,33"


def layout(text):
    return free.read_layout(text)[None]


def image(text):
    source = free.FreeObjects2D(per_cell=1)
    source.layouts[0] = free.read_layout(text)
    return source.images(np.arange(1))


def test_the_detector_reads_every_real_scene():
    reading = DETECTOR.read(SOURCE.images(np.arange(len(SOURCE.layouts))))
    assert reading.classes.tolist() == SOURCE.table.labels.tolist()
    assert DETECTOR.same_layout(reading.layout, SOURCE.layouts).all()
    assert reading.well_formed.all()


def test_an_object_is_drawn_at_its_row_and_column():
    red, green, _ = image("red circle at 10,40")[0, :, 10, 40]
    assert red > 0.7 > 0.3 > green


@pytest.mark.parametrize(
    ("drawn", "right"),
    [
        ("blue triangle at 41,32 + red circle at 10,20", True),
        ("red circle at 10,20 + blue triangle at 40,37", False),
        ("red circle at 10,20 + blue circle at 40,33", False),
        ("red circle at 10,20 + red triangle at 40,33", False),
        ("blue triangle at 10,20 + red circle at 40,33", False),
        ("red circle at 10,20", False),
        (f"{SCENE} + red circle at 55,8", False),
        ("empty", False),
    ],
)
def test_a_scene_is_right_only_with_every_object_in_its_place(drawn, right):
    assert DETECTOR.same_layout(DETECTOR.read(image(drawn)).layout, layout(SCENE)).item() is right


@pytest.mark.parametrize(
    ("inner", "outer", "right"), [(0, 5, True), (0, 0, False), (0, 2, False), (0, 12, False), (17, 19, False)]
)
def test_only_a_blot_of_an_objects_size_stands_for_one(inner, outer, right):
    offsets = torch.arange(64) - 30.0
    distance = offsets.hypot(offsets[:, None])
    drawn = torch.ones(1, 3, 64, 64)
    drawn[0, 1:, (inner <= distance) & (distance <= outer)] = 0.1
    found = DETECTOR.read(drawn).layout
    assert DETECTOR.same_layout(found, layout("red circle at 30,30")).item() is right
    assert not DETECTOR.same_layout(found, layout("empty")).item()


def test_two_objects_at_one_pixel_are_refused():
    with pytest.raises(VislabError, match="two objects at 30,31"):
        layout("red circle at 30,31 + blue triangle at 30,31")


def test_a_speck_and_noise_are_errors():
    specked = image(SCENE)
    specked[..., 63, 63] = 0.5
    reading = DETECTOR.read(
        torch.cat([specked, 1 - (torch.rand(1, 1, 64, 64) < 0.05).expand_as(specked) / 2])
    )
    assert reading.classes.flatten().tolist() == [3, -1]
    assert not DETECTOR.same_layout(reading.layout, layout(SCENE).expand(2, -1)).any()
    assert not reading.well_formed.any()


@given(st.integers(0, 8), st.integers(0, 2**31))
def test_random_objects_keep_their_distance_and_survive_being_written(count, seed):
    uniform = torch.rand(1, 2, free.SLOTS, generator=torch.Generator().manual_seed(seed))
    scene = free.random_layouts(torch.tensor([count]), uniform)[0]
    assert scene.count_nonzero() == count
    assert (torch.pdist(free.unpack(scene[:count])[1].float()) >= free.GAP).all()
    assert torch.equal(free.read_layout(free.write_layout(scene)), scene)


def test_a_term_is_laid_over_its_base():
    laid = free.overlay(free.read_layout("blue circle at 10,20"), free.read_layout(SCENE))
    assert free.write_layout(laid) == "blue circle at 10,20 + blue triangle at 40,33"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("red circle at 0,3", "pixels, from 7 to 57"),
        ("red", "Cannot read"),
        ("+".join([SCENE] * 6), "at most 10"),
    ],
)
def test_a_bad_scene_is_refused(text, cause):
    with pytest.raises(VislabError, match=cause):
        free.read_layout(text)


def test_each_token_hears_of_objects_within_reach_by_their_offset():
    conditioner = Coordinates(entry="grid", reach=0.15)
    conditioner.build(OBJECTS2D, [60], 8, 64)
    randomise(conditioner)

    def change(text):
        exact = free.exact_values(torch.cat([layout(text), layout("empty")]))
        given, empty = conditioner(Condition(torch.zeros(2, 1), exact))
        return (given - empty).view(8, 8, 8)

    heard = change("red circle at 12,36").abs().amax(2) > 1e-6
    assert heard.nonzero().tolist() == [[0, 4], [1, 3], [1, 4], [1, 5], [2, 4]]
    torch.testing.assert_close(
        change("red circle at 30,21"), change("red circle at 14,13").roll((2, 1), (0, 1))
    )
    with pytest.raises(VislabError, match="objects2d-free"):
        Coordinates().build(SHAPES2D, [0, 3, 1], 8)


@pytest.mark.filterwarnings("error:(?s).*init_args")
def test_a_run_trains_and_composes(tmp_path, vislab, refused):
    flags = [*(flag for flag in TINY_FLAGS if "tokenizer" not in flag), "--tokenizer.trainer.max_steps=1"]
    fit = ["fit", "--config=dit", "--config=objects2d-free", *flags, "--model.sampling.steps=2"]
    assert "Coordinates" in refused(*fit, "--model.conditioning.entry=grid", "--out", tmp_path / "refused")
    parts = ["--model.backbone=vislab.models.LocalBackbone", "--model.conditioning=vislab.models.Coordinates"]
    call(
        *fit,
        *parts,
        "--model.backbone.width=8",
        "--model.conditioning.entry=grid",
        "--model.sampling.compose=empty",
        "--out",
        tmp_path / "run",
    )
    levels = json.loads(vislab("evaluate", tmp_path / "run", "-n", 1, "--json"))["levels"]
    assert levels["4"]["real_accuracy"] == 1
    vislab("compose", tmp_path / "run", *SCENE.split("+"), "-n", 2, "--out", tmp_path / "scene.png")
    assert (tmp_path / "scene.png").exists()
    assert "contrast" in refused("evaluate", tmp_path / "run", "--set", "compose=null", "--set", "contrast=1")
