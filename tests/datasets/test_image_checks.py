"""What a folder's pixels give away, and what `data inspect` shows of it."""

import json
import struct
import zlib

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

from vislab.datasets import Table, load_dataset
from vislab.datasets.images import read_image
from vislab.datasets.inspect.sheets import save_sheet
from vislab.datasets.labelled.folder import write_folder
from vislab.datasets.registry import open_data
from vislab.errors import VislabError
from vislab.fonts import legible
from vislab.plots import save_figure
from vislab.splits import FactorSpace, Split

SPACE, HELD_OUT = FactorSpace({"a": ["x", "y"], "b": ["x", "y"]}), ["a=y,b=y"]


def write_noise(root, space=SPACE, labels=None, brightest=1.0):
    """By default five images of each cell, in the cells' order."""
    labels = np.argwhere(np.ones(space.shape)).repeat(5, axis=0) if labels is None else labels
    images = torch.rand(len(labels), 3, 8, 8, generator=torch.Generator().manual_seed(0))
    write_folder(root, Table(space, list(map(str, range(len(labels)))), labels), brightest * images)
    return root


def warnings_of(root):
    warnings = open_data("folder", root, hold_out=HELD_OUT).warnings()
    return [warning for warning in warnings if not warning.startswith("Cells too small")]


def copy_pixels(root, original, copy):
    Image.open(root / original).save(root / copy, "bmp")  # so the bytes differ


def test_an_image_in_a_seen_and_a_held_out_cell_is_named(tmp_path, capsys):
    assert not warnings_of(write_noise(tmp_path))
    copy_pixels(tmp_path, "000002.png", "000017.png")
    warning = warnings_of(tmp_path)[0]
    assert "1 images of seen cells are left out" in warning and "000002.png equals 000017.png" in warning
    load_dataset("folder", root=tmp_path, hold_out=HELD_OUT)
    assert warning in capsys.readouterr().err


def test_an_image_in_the_training_and_the_test_part_is_named(tmp_path):
    table = open_data("folder", write_noise(tmp_path)).source.table
    first, second, test = (table.ids[row] for row in (*table.rows("train")[:2], table.rows("test")[0]))
    copy_pixels(tmp_path, first, second)
    assert not warnings_of(tmp_path)
    copy_pixels(tmp_path, first, test)
    (warning,) = warnings_of(tmp_path)
    assert "test images are all training images too" in warning  # that cell has no other


def test_a_folder_of_nearly_black_images_is_named(tmp_path):
    (warning,) = warnings_of(write_noise(tmp_path, brightest=4095 / 65535))
    assert "All images are nearly black" in warning


def write_deep_png(path, value, channels):
    """Pillow cannot write 16 bits in colour."""

    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = struct.pack(">IIBBBBB", 8, 8, 16, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    pixel = struct.pack(f">{channels}H", *[value, value, value, 65535][:channels])
    body = (
        chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(8 * (b"\0" + 8 * pixel))) + chunk(b"IEND", b"")
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    return path


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_eight_bit_values_in_a_sixteen_bit_file_are_refused(tmp_path, channels):
    for value in (0, 200):
        assert (read_image(write_deep_png(tmp_path / "a.png", 257 * value, channels), 8) == value).all()
    with pytest.raises(VislabError, match=r"a\.png .*no value above 255.*save it with 8 bits"):
        read_image(write_deep_png(tmp_path / "a.png", 200, channels), 8)


def test_a_million_cells_are_counted_and_not_listed(tmp_path, vislab, monkeypatch):
    space = FactorSpace({name: range(4) for name in "abcdefghij"})
    write_noise(tmp_path / "images", space, np.random.RandomState(0).randint(4, size=(40, 10)))
    monkeypatch.setattr(FactorSpace, "cells", None)
    command = ("data", "inspect", "folder", "--root", tmp_path / "images")
    about = json.loads(vislab(*command, "--json"))
    assert len(about["cells"]) == 40 and about["levels"]["0"] == {"cells": 40, "count": 40}
    assert sum(level["cells"] for level in about["levels"].values()) == 4**10
    assert "too many to train on" in about["warnings"][-1]
    assert "40 of 1048576 cells are shown" in vislab(*command, "--sheet", tmp_path / "sheet.png")


@pytest.mark.parametrize("letters", ["üö", "жф", "赤青"])
def test_a_contact_sheet_tells_letters_apart(tmp_path, letters):
    split = Split.explicit(FactorSpace({"color": list(letters)}), [])
    save_sheet(tmp_path / "sheet.png", split, torch.zeros(2, 3, 8, 8), [0, 1])
    first, second = np.split(np.asarray(Image.open(tmp_path / "sheet.png")), 2)
    assert not np.array_equal(first, second)  # as two boxes would be


def test_only_letters_that_no_font_has_become_escapes():
    assert legible(["grün красный", "\U0010fff0"], 14)[0] == ["grün красный", r"\U0010fff0"]


def test_an_interrupted_folder_can_be_written_again(tmp_path):
    def images():
        yield torch.zeros(3, 8, 8)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path, Table(SPACE, ["1", "2"], np.zeros((2, 2), int)), images())
    assert len(list(write_noise(tmp_path).glob("*.png"))) == 20


@pytest.mark.filterwarnings("error")  # matplotlib warns of each missing glyph
def test_a_figure_has_a_glyph_or_an_escape_for_every_letter(tmp_path):
    figure = Figure((2, 2))
    axes = figure.subplots()
    axes.set_xticks([0, 1], ["赤", "青"])
    axes.set_title("色")
    save_figure(figure, tmp_path / "colors", ["形"])
    assert [label.get_text() for label in axes.get_xticklabels()] in (["赤", "青"], ["\\u8d64", "\\u9752"])
