import json
import math
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from vislab.datasets import load_dataset
from vislab.datasets.builtin.shapes2d import Shapes2D
from vislab.datasets.labelled.folder import Folder
from vislab.datasets.registry import open_data


def test_shapes_have_the_area_and_colour_that_their_labels_say():
    source = Shapes2D(per_cell=10, image_size=64)
    images, exact = source.images(np.arange(80)), source.table.exact
    color = torch.tensor(np.stack(list(exact["color"].values()), axis=1))
    torch.testing.assert_close(images.amin((2, 3)), color, atol=0.003, rtol=0)
    area = (1 - images[:, 1]).mean((1, 2)) / (1 - color[:, 1])
    unit_area = np.where(source.table.labels[:, 0], 3 * math.sqrt(3) / 4, math.pi)
    np.testing.assert_allclose(area, unit_area * exact["size"]["radius"] ** 2, rtol=0.03)
    assert np.array_equal(color[:, 2] > color[:, 0], source.table.labels[:, 1])
    assert np.array_equal(exact["size"]["radius"] < 0.25, source.table.labels[:, 2])


def test_shapes2d_is_a_function_of_its_seed():
    first, again, other = (Shapes2D(per_cell=2, seed=seed) for seed in (0, 0, 1))
    rows = np.arange(16)
    assert torch.equal(first.images(rows), again.images(rows))
    assert not torch.equal(first.images(rows), other.images(rows))
    assert first.fingerprint == again.fingerprint != other.fingerprint


def test_a_fifth_of_every_cell_is_kept_for_testing():
    data = open_data("shapes2d", options={"per_cell": 20})
    assert np.bincount(data.source.table.cells[data.rows("test")]).tolist() == [4] * 8
    assert sorted([*data.rows("train"), *data.rows("test")]) == list(range(160))


def test_load_dataset_filters_images_and_labels_together():
    items = load_dataset("shapes2d", levels=[2], per_cell=3, transform=transforms.ToTensor())
    assert len(items) == 3
    for (image, labels), row in zip(pickle.loads(pickle.dumps(items)), (7, 15, 23), strict=True):
        assert labels.tolist() == [1, 1, 1]
        assert torch.equal(image, Shapes2D(per_cell=3).images(np.array([row]))[0])


def test_inspect(vislab, tmp_path):
    about = json.loads(vislab("data", "inspect", "shapes2d", "--json", "--sheet", tmp_path / "sheet.png"))
    assert about["factors"]["color"] == ["red", "blue"]
    assert [(cell["level"], cell["count"]) for cell in about["cells"]] == [
        (level, 1250) for level in (0, 0, 0, 1, 0, 1, 1, 2)
    ]
    assert Image.open(tmp_path / "sheet.png").height == 8 * 66
    assert "Level 1: 3750 images in 3 cells" in vislab(
        "data", "inspect", "shapes2d", "--split", "shapes2d-dev"
    )


def test_an_export_reads_back_as_the_same_data(vislab, refused, tmp_path):
    vislab("data", "export", "shapes2d", "--per-cell", 2, "--out", tmp_path)
    source, rows = Shapes2D(), np.arange(16).reshape(2, 8).T.ravel()
    copy = Folder(tmp_path, space=source.table.space)
    assert torch.equal(copy.images(np.arange(16)), source.images(rows))
    assert np.array_equal(copy.table.labels, source.table.labels[rows])
    assert np.array_equal(copy.table.exact["size"]["radius"], source.table.exact["size"]["radius"][rows])
    assert "already holds" in refused("data", "export", "shapes2d", "--per-cell", 1, "--out", tmp_path)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["shapes2"], "Did you mean 'shapes2d'"),
        (["folder"], "needs --root"),
        (["folder", "--root", "nowhere"], "nowhere is not a folder"),
        (["shapes2d", "--root", "."], "takes no root"),
        (["shapes2d", "--hold-out", "color=green"], "Unknown color 'green'"),
        (["shapes2d", "--hold-out", "color=red,size=small", "--split", "shapes2d"], "not both"),
    ],
)
def test_mistakes_are_named(refused, args, message):
    assert message in refused("data", "inspect", *args)
