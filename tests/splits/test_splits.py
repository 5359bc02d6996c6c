import json
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st

from vislab.errors import VislabError
from vislab.splits import FactorSpace, Split, load_split
from vislab.splits.named import CORNERS, NAMED, SHAPES2D

shapes = st.lists(st.integers(1, 4), min_size=1, max_size=4)


def numbered(shape):
    return FactorSpace({f"f{axis}": list(range(size)) for axis, size in enumerate(shape)})


def random_split(shape, share, seed):
    space = numbered(shape)
    count = int(share * (len(space) - max(shape)))
    return Split.random(space, count / len(space), seed), count


def test_the_papers_split():
    split = load_split("shapes2d")
    assert split.levels.ravel().tolist() == [0, 0, 0, 1, 0, 1, 1, 2]
    assert split.cells(level=2) == [{"shape": "triangle", "color": "blue", "size": "small"}]
    assert split.level("size=small, Color=BLUE,shape=triangle") == 2
    assert split.fingerprint == "ee72aab28c86020f"


@pytest.mark.parametrize("name", list(CORNERS)[1:])
def test_named_corners_hold_out_what_they_say(name):
    (cell,) = load_split(name).cells(level=2)
    assert f"shapes2d-{cell['size']}-{cell['color']}-{cell['shape']}" == name.replace(
        "dev", "large-red-triangle"
    )


def test_threshold_gives_the_counts_of_the_shapes3d_split():
    space = FactorSpace({"hue": range(10), "shape": ["cube", "cylinder", "sphere"], "scale": range(8)})
    split = Split.threshold(space, {"hue": 6, "shape": ["sphere"], "scale": [6, 7]}, at_most=1)
    assert [len(split.cells(level)) for level in range(3)] == [180, 52, 8]


@given(shapes, st.floats(0, 1), st.integers(0, 100))
def test_levels_are_least_hamming_distances(shape, share, seed):
    split, count = random_split(shape, share, seed)
    seen = split.cells(level=0)
    assert len(seen) == len(split.space) - count
    for cell in split.cells():
        assert split.level(cell) == min(sum(cell[f] != other[f] for f in cell) for other in seen)


def test_a_random_split_depends_on_its_seed_alone():
    space = numbered([5, 5, 5])
    assert Split.random(space, 0.4, 1) == Split.random(space, 0.4, 1) != Split.random(space, 0.4, 2)


@given(shapes, st.floats(0, 1))
def test_manifests_round_trip(tmp_path_factory, shape, share):
    split, _ = random_split(shape, share, 0)
    path = tmp_path_factory.getbasetemp() / "split.json"
    split.save(path)
    assert np.array_equal(load_split(path).levels, split.levels)


@given(st.dictionaries(st.text(min_size=1).filter(str.strip), st.text(), min_size=1, max_size=3))
def test_any_cell_survives_being_written_as_text(cell):
    space = FactorSpace({name: [value, value + "x"] for name, value in cell.items()})
    text = space.format(cell)
    assert space.cell(space.codes(text)) == cell
    assert text[0] not in "=+-@"


def test_a_partial_cell_stands_for_all_that_match():
    split = Split.explicit(SHAPES2D, ["shape=triangle,color=blue"])
    assert [cell["size"] for cell in split.cells(level=1)] == ["large", "small"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Split.explicit(SHAPES2D, ["color=blue"]), "No seen cell has color=blue"),
        (lambda: Split.threshold(SHAPES2D, {"size": 1}, at_most=0), "No seen cell has size=small"),
        (lambda: Split.random(SHAPES2D, 0.9), "it takes 2 to show every value"),
        (lambda: Split.corner(SHAPES2D, "shape=circle,color=red"), "gives no size"),
        (lambda: SHAPES2D.codes("shape=circle,colour=red"), "Did you mean 'color'"),
        (lambda: SHAPES2D.codes("shape=circle,shape=triangle"), "shape twice"),
        (lambda: SHAPES2D.codes("circle"), "Write factor=value"),
        (lambda: FactorSpace({"a": "xy"}), "needs a list"),
        (lambda: FactorSpace({"a": [1, "1"]}), "twice"),
        (lambda: numbered([100] * 12), "past the limit"),
        (lambda: load_split("shapes2"), "Did you mean 'shapes2d'"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(VislabError, match=message):
        make()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "Upgrade vislab"),
        ({"held_out": []}, "changed after it was written"),
        ({"factors": 3}, "not a split manifest"),
        ({"held_out": [{"shape": "square"}]}, "Unknown shape 'square'"),
    ],
)
def test_bad_manifests_are_refused(tmp_path, change, message):
    path = tmp_path / "split.json"
    load_split("shapes2d").save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(VislabError, match=message):
        load_split(path)


@pytest.mark.parametrize(
    ("module", "absent"),
    [("vislab.splits", "torch"), ("vislab.cli", "torch"), ("vislab.datasets", "lightning")],
)
def test_light_imports(module, absent):
    subprocess.run(
        [sys.executable, "-c", f"import sys, {module}; assert {absent!r} not in sys.modules"], check=True
    )


@pytest.mark.parametrize("name", NAMED)
def test_the_published_manifests_are_the_named_splits(name):
    folder = ROOT / "datasets" / name.partition("-")[0]
    assert load_split(folder / f"{name}.json") == load_split(name)
    assert f"({name}.json)" in (folder / "README.md").read_text(encoding="utf-8")
