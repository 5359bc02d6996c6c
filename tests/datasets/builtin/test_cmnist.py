"""Colored MNIST, on IDX files whose images hold their own number."""

import gzip
import struct

import numpy as np
import pytest
import torch

from vislab.datasets import load_dataset
from vislab.datasets.builtin.cmnist import ColoredMNIST
from vislab.datasets.registry import open_data
from vislab.errors import VislabError
from vislab.splits import load_split
from vislab.splits.builtin.cmnist import COLORS

COUNT = 120
FIRST_NUMBER = {"train": 0, "t10k": 200}


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()


def mnist(folder, name="{}-{}-idx{}-ubyte.gz", change=lambda kind, content: content):
    """Image n is of the digit n % 10, and has ink in its first n + 1 pixels."""
    folder.mkdir(parents=True, exist_ok=True)
    for prefix, first in FIRST_NUMBER.items():
        numbers = first + np.arange(COUNT)
        images = 7 * (np.arange(28 * 28) <= numbers[:, None]).reshape(-1, 28, 28)
        for kind, array in (("images", images), ("labels", numbers % 10)):
            content = change(kind, idx(array))
            packed = gzip.compress(content) if name.endswith(".gz") else content
            (folder / name.format(prefix, kind, array.ndim)).write_bytes(packed)
    return folder


@pytest.mark.parametrize("t10k_only", [False, True])
def test_each_item_is_its_digit_in_its_colour(tmp_path, t10k_only):
    options = {"root": mnist(tmp_path), "per_digit": 10, "t10k_only": t10k_only}
    items = load_dataset("cmnist", exact=True, **options)
    assert len(items) == 12 * 100
    for index in range(0, len(items), 7):
        image, (digit, color), rgb = items[index]
        prefix, row, name = items.ids[index].split("/")
        ink = image.any(0)
        assert ink.sum() - 1 == FIRST_NUMBER[prefix] + int(row) and int(row) % 10 == digit
        assert list(COLORS)[color] == name and torch.equal(rgb, torch.tensor(COLORS[name]))
        assert (rgb == image[:, ink].T).all() and ink[2, 2] and image.shape == (3, 32, 32)
    train, test = (
        {item.rpartition("/")[0] for item in load_dataset("cmnist", part=part, **options).ids}
        for part in ("train", "test")
    )
    assert (len(train), len(test), train & test) == (100, 20, set())


def test_the_forms_in_which_people_keep_the_files_give_one_dataset(tmp_path):
    mnist(tmp_path / "torchvision" / "MNIST" / "raw")
    mnist(tmp_path / "torchvision" / "MNIST" / "raw", "{}-{}-idx{}-ubyte")
    roots = [mnist(tmp_path / "a"), mnist(tmp_path / "b", "{}-{}.idx{}-ubyte"), tmp_path / "torchvision"]
    assert (
        len({open_data("cmnist", root, options={"per_digit": 5}).source.fingerprint for root in roots}) == 1
    )


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("images", lambda content: content[:-1], "does not hold the 120 items"),
        ("images", lambda content: content + b"\0", "does not hold the 120 items"),
        ("images", lambda content: content[:9], "truncated"),
        ("images", lambda _: b"<html>", "not an IDX file"),
        ("images", lambda _: idx(np.zeros((COUNT, 32, 32))), r"shape \(32, 32\)"),
        ("images", lambda content: content[:4] + b"\xff" * 4 + content[8:], "past the limit"),
        ("labels", lambda _: idx(np.zeros(3)), "has 3 labels"),
        ("labels", lambda _: idx(np.arange(COUNT)), "above 9"),
        ("labels", lambda _: idx(np.arange(COUNT) % 9), "only 0 images of the digit 9"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, kind, change, cause):
    mnist(tmp_path, change=lambda written, content: change(content) if written == kind else content)
    with pytest.raises(VislabError, match=cause):
        open_data("cmnist", tmp_path, options={"per_digit": 5})


def test_the_splits_are_those_of_coind():
    band = load_split("cmnist").levels == 0
    assert [np.flatnonzero(row).tolist() for row in band] == [[d, d + 1] for d in range(9)] + [[9]]
    weights = load_split("cmnist-nonuniform").weights
    chances = weights / weights.sum(1, keepdims=True)
    assert np.allclose(chances[0], [0.3, 0.3] + [0.05] * 8, atol=1e-4)
    assert np.allclose(chances[9], [0.05] * 9 + [0.55], atol=1e-4)
    assert np.allclose(weights.sum(1), weights[0].sum(), atol=1e-3)


def test_each_digit_has_a_tenth_of_the_training_images():
    split = load_split("cmnist")
    assert (split.weights * (split.levels == 0)).sum(1).tolist() == [1] * 10


def test_files_with_too_much_ink_for_digits_get_a_warning(tmp_path):
    def with_ink(pixels):
        def change(kind, content):
            images = np.random.default_rng(0).random((COUNT, 28, 28)) < pixels / 28**2
            return idx(images) if kind == "images" else content

        return ColoredMNIST(mnist(tmp_path, change=change), per_digit=5).caveats

    assert with_ink(150) == [] and "Fashion-MNIST" in with_ink(390)[0]
