from itertools import product

import numpy as np
import pytest
from PIL import Image

from vislab.datasets.registry import open_data

RGBA = {
    "red": (1, 0, 0, 1),
    "green": (0, 1, 0, 1),
    "blue": (0, 0, 1, 1),
    "yellow": (1, 1, 0, 1),
    "purple": (1, 0, 1, 1),
    "orange": (1, 0.5, 0, 1),
    "cyan": (0, 1, 1, 1),
    "gray": (0.5, 0.5, 0.5, 1),
    "white": (1, 1, 1, 1),
    "black": (0, 0, 0, 1),
}
TUPLES = list(RGBA.values())
NAMES = {  # from the positions of the two factors' values
    ("sphere", "cube"): lambda i, j: f"{TUPLES[i]}_{TUPLES[j]}_0.png",
    ("count", "color"): lambda i, j: f"{TUPLES[j]}_0_{i + 1}.png",
    ("position", "color"): lambda i, j: f"(0.6, 0.4, 0.2, 1)_{TUPLES[j]}_position{i + 1}_0.png",
}


def write(folder, factors, cells):
    for i, j in cells:
        Image.new("RGBA", (8, 8), (20 * i, 20 * j, 200, 255)).save(folder / NAMES[factors](i, j))


@pytest.mark.parametrize("factors", NAMES)
def test_each_image_has_the_labels_of_its_name_and_the_diagonals_are_mosaics(tmp_path, factors):
    write(tmp_path, factors, product(range(10), repeat=2))
    data = open_data("mosaic", tmp_path, options={"image_size": 8, "diagonals": 3})
    table = data.source.table
    assert table.space.names == list(factors)
    assert table.space.factors[factors[1]] == list(RGBA)
    painted = data.source.images(np.arange(100))[:, :2, 0, 0] * 255 / 20
    assert painted.round().tolist() == table.labels.tolist()
    held_out = {(step, (step + diagonal) % 10) for step in range(10) for diagonal in range(3)}
    assert set(map(tuple, np.argwhere(data.split.levels))) == held_out
    assert open_data("mosaic", tmp_path, options={"image_size": 8}).split.levels.sum() == 50


def test_a_folder_of_one_colour_holds_nothing_out(tmp_path):
    write(tmp_path, ("count", "color"), [(count, 7) for count in (9, 0, 1)])
    split = open_data("mosaic", tmp_path).split
    assert split.space.factors == {"count": ["one", "two", "ten"], "color": ["gray"]}
    assert not split.levels.any()


def test_a_suffix_in_capitals_is_read_and_other_kinds_of_file_are_passed_over(tmp_path):
    write(tmp_path, ("count", "color"), [(0, 0), (1, 0)])
    (tmp_path / "(1, 0, 0, 1)_0_2.png").rename(tmp_path / "(1, 0, 0, 1)_0_2.PNG")
    for name in ("._(1, 0, 0, 1)_0_3.png", "(1, 0, 0, 1)_0_1.png.json", "Thumbs.db"):
        (tmp_path / name).touch()
    table = open_data("mosaic", tmp_path).source.table
    assert table.space.factors["count"] == ["one", "two"] and table.counts.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sheet.png", "sheet.png is not named as the folder's other images"),
        ("(1, 0, 0, 1)_(1, 0, 0, 1)_0.png", "is not named as the folder's other images"),
        ("(1, 0, 0, 1)_1_1.jpg", "_1_1.jpg is not named as the folder's other images"),
        ("(1, 0, 0, 1)_0_11.png", "11 is no count of MOSAIC's"),
        ("(0.6, 0.4, 0.2, 1)_0_1.png", "is no color of MOSAIC's"),
        ("(1, 0, 0, 1)_1_1.png", "cannot be read as an image"),
    ],
)
def test_a_stray_or_damaged_file_is_named(refused, tmp_path, name, message):
    assert "has no image named as MOSAIC's" in refused("data", "inspect", "mosaic", "--root", tmp_path)
    write(tmp_path, ("count", "color"), [(0, 0), (1, 0)])
    (tmp_path / name).touch()
    assert message in refused("data", "inspect", "mosaic", "--root", tmp_path)
