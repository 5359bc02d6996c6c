"""Users' tables and manifests mean what was typed, or are refused with the cause."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vislab.datasets import Table
from vislab.datasets.labelled.folder import Folder
from vislab.datasets.labelled.label_table import LabelTable
from vislab.datasets.labelled.rules import Rules
from vislab.datasets.labelled.table_files import BLOCK_ROWS, read_blocks
from vislab.errors import VislabError
from vislab.io.csv_files import CsvFile
from vislab.io.text_files import read_text
from vislab.splits import FactorSpace, Split, load_split
from vislab.text.lm.records import read_records


@pytest.fixture
def read(tmp_path):
    """Read a table with these columns. Its rows are on lines 2 and after."""

    def run(columns, encoding="utf-8", space=None):
        rows = [
            ";".join([f"{row}.png", *fields])
            for row, fields in enumerate(zip(*columns.values(), strict=True))
        ]
        path = tmp_path / "metadata.csv"
        path.write_text("\n".join([";".join(["file_name", *columns]), *rows]), encoding=encoding)
        (block,) = read_blocks(path)
        return Rules(space=space).read(LabelTable([block]))[0], [*filter(None, [block.caveat])]

    return run


# Encodings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_read_without_a_word(read, capsys, encoding):
    table, warnings = read({"color": ["красный", "grün"]}, encoding)
    assert table.space.factors == {"color": ["grün", "красный"]}
    assert not warnings and not capsys.readouterr().err


@pytest.mark.parametrize(
    ("value", "encoding", "taken_for"), [("café", "cp1252", "café"), ("красный", "cp1251", "êðàñíûé")]
)
def test_other_files_get_a_warning_that_names_the_encoding(read, capsys, value, encoding, taken_for):
    table, (warning,) = read({"color": [value]}, encoding)
    assert table.space.factors == {"color": [taken_for]}
    assert "metadata.csv is not Unicode, and was read as windows-1252" in warning and taken_for in warning
    assert warning in capsys.readouterr().err


@pytest.mark.parametrize("raw", ["café\n".encode() + "café\n".encode("cp1252"), "赤、青".encode("shift_jis")])
def test_mixed_and_unreadable_bytes_get_that_warning_too(tmp_path, capsys, raw):
    (tmp_path / "file").write_bytes(raw)
    read_text(tmp_path / "file")
    assert "is not Unicode, and was read as" in capsys.readouterr().err


@given(st.binary(max_size=30).map(lambda raw: b"a" + raw.translate(None, b"\x81\x8d\x8f\x90\x9d")))
def test_bytes_are_utf8_if_they_can_be_and_else_windows_1252(tmp_path_factory, raw):
    (path := tmp_path_factory.getbasetemp() / "bytes").write_bytes(raw)
    is_utf8 = raw.decode(errors="ignore").encode() == raw
    assert read_text(path) == raw.decode("utf-8" if is_utf8 else "cp1252")


# The CSV reader


@given(
    st.lists(st.tuples(*[st.text('ab,;|" é', max_size=5).map("x".__add__)] * 3), max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_what_a_spreadsheet_writes_is_read_back(tmp_path_factory, rows, delimiter, line_end):
    rows, text = [("key", "b", "c"), *rows], io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter, lineterminator=line_end).writerows([["A title"], *rows])
    (path := tmp_path_factory.getbasetemp() / "table.csv").write_bytes(text.getvalue().encode())
    assert list(CsvFile(path, lambda fields: "key" in fields)) == list(enumerate(rows, 2))


def test_a_field_may_span_lines(tmp_path):
    (path := tmp_path / "table.csv").write_bytes(b'a,b,c\r\n1,"two\r\nlines",3\r\n4,5,6')
    assert list(CsvFile(path))[1:] == [(2, ("1", "two\nlines", "3")), (4, ("4", "5", "6"))]


@pytest.mark.parametrize(
    "row", ["0.png,red,1,1", "0.png,,1", "0.png,NA,1", "0.png,red,x", '0.png,"red,1', "absent.png,red,1"]
)
def test_a_fault_is_named_before_the_rest_is_read(tmp_path, row):
    rest = "".join(f"{number}.png,red,1\n" for number in range(1, BLOCK_ROWS + 1))
    (tmp_path / "metadata.csv").write_text(f"file_name,color,color.hue\n{row}\n{rest}too,many,fields,here\n")
    with pytest.raises(VislabError, match=r"line 2: (?!the image 0\.png)"):
        Folder(tmp_path)


def test_a_table_of_several_blocks_is_read_as_one(tmp_path):
    """In the first block alone, `person` has too many values to be a factor."""
    people = np.arange(3 * BLOCK_ROWS) % BLOCK_ROWS
    table = pd.DataFrame({"file_name": "a.png", "person": people.astype(str)})
    table.to_csv(path := tmp_path / "metadata.csv", index=False)
    first, *others = read_blocks(path)
    Rules().check_start(LabelTable([first]))
    assert Rules().read(LabelTable([first, *others]))[0].labels[:, 0].tolist() == people.tolist()
    path.write_text(path.read_text() + "\na.png,07")
    with pytest.raises(VislabError, match=f"line {len(people) + 3}: person is 07 here and 7 on line 9,"):
        Rules().read(LabelTable(list(read_blocks(path))))


# Classes


@pytest.mark.parametrize(
    "pair", [("1", "01"), ("0.5", "0.50"), (".5", "0,5"), ("1000", "1e3"), ("1,000", "1000"), ("-1", "−1")]
)
def test_one_number_is_never_two_classes(read, pair):
    with pytest.raises(VislabError, match=r"line 4: n is .* on line 2, which is the same number"):
        read({"n": [pair[0], "7", pair[1]]})


@pytest.mark.parametrize(
    "values", [["01", "02"], ["0.50", "1.10"], ["000000", "00e000"], ["1", "1,000"], ["none", "some"]]
)
def test_other_values_keep_their_spelling(read, values):
    assert read({"n": values})[0].space.factors == {"n": values}


def test_a_number_finds_its_class_in_any_spelling(read):
    space = FactorSpace({"n": ["01", "0.50"]})
    assert read({"n": ["1", "01", ".5", "+1.0"]}, space=space)[0].labels.ravel().tolist() == [0, 0, 1, 0]
    assert space.codes("n=0.5") == (1,)


@pytest.mark.parametrize(
    "marker", ["NA", "#N/A", "N/A", "n/a", "NaN", "nan", "NULL", "<NA>", "#DIV/0!", r"\N"]
)
def test_a_missing_value_is_no_class(read, marker):
    with pytest.raises(VislabError, match=r"line 3: color is .* marks a missing value"):
        read({"color": ["red", marker]})


@pytest.mark.parametrize("marker", ["?", "-", "na"])
def test_a_typed_mark_of_a_missing_value_is_refused(read, marker):
    with pytest.raises(VislabError, match="marks a missing value"):
        read({"color": ["red", marker]})


def test_a_class_that_may_be_a_missing_value_is_pointed_out(read, capsys):
    read({"color": ["red", "None"]})
    assert "color=None counts as a class" in capsys.readouterr().err


@pytest.mark.parametrize("other", ["dark red.", "dark-red", "dark  red"])
def test_classes_that_differ_only_in_punctuation_are_refused(read, other):
    with pytest.raises(VislabError, match=f"color is {other!r} in 1 rows, and 'dark red' in 1"):
        read({"n": ["1.5", "15"], "color": ["dark red", other]})


def test_a_manifest_makes_classes_of_what_is_otherwise_refused(read):
    space = FactorSpace({"n": ["1.1", "1.10", "NA"]})
    assert read({"n": ["NA", "1.10", "1.1"]}, space=space)[0].labels.ravel().tolist() == [2, 1, 0]


# Exact values


@pytest.mark.parametrize(
    ("width", "height", "expected"),
    [
        (["1.250", "950.5"], ["1", "2,5"], [1.25, 950.5]),
        (["1,250", "950,5"], ["1", "2"], [1.25, 950.5]),
        (["1.250", "2"], ["1", "2"], [1.25, 2]),
        (["1,250", "2"], ["1", "2,5"], [1.25, 2]),
        (["0.250", "950,5"], ["1", "2"], [0.25, 950.5]),
        (["\uff10\uff0e\uff15", "2"], ["1", "2"], [0.5, 2]),  # wide forms
        (["1.250", "950,5"], ["1", "2"], "point"),
        (["1.250", "950"], ["1", "2,5"], "point"),
        (["1,250", "950.5"], ["1", "2"], "comma"),
        (["1,250", "950"], ["1", "2"], "comma"),
    ],
)
def test_a_mark_that_may_stand_for_thousands_is_not_guessed(read, width, height, expected):
    columns = {"size": ["a", "b"], "size.width": width, "size.height": height}
    if isinstance(expected, list):
        assert read(columns)[0].exact["size"]["width"].tolist() == expected
    else:
        with pytest.raises(VislabError, match=f"line 2: the {expected} in size.width = {width[0]} may mark"):
            read(columns)


# Manifests and records

MANIFEST = """{
  "factors": [{"name": "a", "values": [0, 1]}, {"name": "b", "values": ["x", "y"]}],
  "held_out": [{"a": 1, "b": "y"}]
}"""


def test_a_hand_written_manifest_needs_no_version_or_fingerprint(tmp_path):
    (path := tmp_path / "split.json").write_text(MANIFEST)
    assert load_split(path) == Split.explicit(FactorSpace({"a": [0, 1], "b": ["x", "y"]}), ["a=1,b=y"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"held_out"', '"held_out": [], "held_out"', "duplicate key 'held_out'"),
        ('"a": 1', '"a": 0, "a": 1', "duplicate key 'a'"),
        ('"held_out"', '"held_out": [], "held-out"', "Unknown key 'held-out'. Did you mean 'held_out'"),
        ('"values": [0', '"value": [0', "Unknown key of a factor 'value'"),
        ('"name": "b"', '"name": "a"', "'a' is listed 2 times"),
        ('"held_out"', '"counts": "true", "held_out"', "counts must be true or false"),
        ('"held_out"', '"format_version": "1", "held_out"', "format_version must be 1"),
        ("[0, 1]", "[0, 1, null]", "must be a text or a number"),
        ('[{"a": 1, "b": "y"}]', "null", 'It needs `factors` and `held_out`, as in {"factors"'),
        ('"x"', '"é"', "Save it as UTF-8"),
    ],
)
def test_nothing_in_a_manifest_is_dropped(tmp_path, old, new, message):
    (path := tmp_path / "split.json").write_text(MANIFEST.replace(old, new), encoding="cp1252")
    with pytest.raises(VislabError, match=f"split.json.*{message}"):
        load_split(path)


def test_a_duplicate_key_in_a_prompt_is_refused(tmp_path):
    (path := tmp_path / "prompts.jsonl").write_text('{"prompt": "a"}\n{"prompt": "b", "prompt": "c"}')
    with pytest.raises(VislabError, match=r"line 2 .*duplicate key 'prompt'"):
        read_records(path)


# A table from a user's own code

SPACE, LABELS = FactorSpace({"a": np.arange(2)}), np.arange(10)[:, None] % 2
NAMES = [f"{number}.png" for number in range(10)]


@pytest.mark.parametrize(
    ("ids", "as_list"),
    [
        (np.arange(10), list(range(10))),
        (list(np.arange(10)), list(range(10))),
        (np.array(NAMES), NAMES),
        (np.array(NAMES, dtype=bytes), NAMES),
        (pd.Series(NAMES, index=range(5, 15)), NAMES),
        (list(map(Path, NAMES)), NAMES),
    ],
)
def test_ids_may_come_in_any_container(ids, as_list):
    table, expected = Table(SPACE, ids, torch.from_numpy(LABELS).int()), Table(SPACE, as_list, LABELS)
    assert json.dumps(table.ids) == json.dumps(as_list) and table.labels.dtype == np.int64
    assert (table.digest, table.parts.tolist()) == (expected.digest, expected.parts.tolist())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([LABELS[:9]], r"shape \(10, 1\)"),
        ([LABELS / 2], "whole numbers"),
        ([LABELS + 1], "row 1 has the label 2 for a"),
        ([LABELS, {"a": {"x": np.ones(3)}}], r"a\.x must have the shape \(10,\)"),
    ],
)
def test_a_table_that_does_not_fit_together_is_refused(arguments, message):
    with pytest.raises(VislabError, match=message):
        Table(SPACE, NAMES, *arguments)
