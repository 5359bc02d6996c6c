"""Which of a user's images are for training and for testing, by a column or by the names of folders."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vislab.datasets.labelled.label_table import Column, distinct
from vislab.errors import listing, require
from vislab.splits.space import plain
from vislab.splits.table import PARTS, Table

Parts = NDArray[np.int64]
"""The part of each row."""
TRAIN, VALID, TEST = range(3)
PART_WORDS = {  # Hugging Face's
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["validation", "valid", "val", "dev"], VALID),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], TEST),
}
PARTS_NAME = re.compile(
    r"((data(set)?|eval(uation)?|train[ _-]?test)[ _-]?)?(split|partition|subset)([ _-]?(id|name))?"
)
FLAG_NAME = re.compile(rf"(is|for|in)?[ _-]?(?P<part>{'|'.join(PART_WORDS)})([ _-]?(set|data|images?|img))?")
TRUTH = {
    **dict.fromkeys(["true", "t", "1", "yes", "y"], True),
    **dict.fromkeys(["false", "f", "0", "no", "n"], False),
}
AUTO, NONE = "auto", "none"
WAY_OUT = "If it says nothing of the parts, set the dataset option part_column=none."
POOL = "the dataset option ignore_parts=true"


def gives_parts(name: str, texts: pa.ChunkedArray, part_column: str) -> bool:
    """Whether the option `part_column` means this column. `auto` means all that are named or filled so."""
    if part_column != AUTO:
        return name == part_column != NONE
    spellings, positions = distinct(texts)
    flag = FLAG_NAME.fullmatch(name)
    if flag and PART_WORDS[flag["part"]] == VALID:  # `valid` may mean sound, and is then true of most rows
        is_marked = np.array([TRUTH.get(plain(text), True) for text in spellings])
        return is_marked[positions].mean() < 0.5
    parts = {PART_WORDS.get(plain(text)) for text in spellings}
    is_filled_so = None not in parts or (TRAIN in parts and parts & {VALID, TEST})
    return bool(flag or PARTS_NAME.fullmatch(name) or is_filled_so)


def read_parts(columns: Sequence[Column]) -> Parts | None:
    """Return each row's part, or None without such a column. A row trains only if every column lets it."""
    return np.max([_parts(column) for column in columns], axis=0) if columns else None


def _parts(column: Column) -> Parts:
    words = [plain(text) for text in column.spellings]
    part_of, wanted = PART_WORDS, "train, validation or test"
    if (flag := FLAG_NAME.fullmatch(column.name)) and not set(words) <= PART_WORDS.keys():
        part = PART_WORDS[flag["part"]]
        otherwise = TEST if part == TRAIN else TRAIN
        part_of = {word: part if is_true else otherwise for word, is_true in TRUTH.items()}
        wanted = "true or false"
    strange = sorted(set(words) - part_of.keys())
    require(
        not strange,
        f"{column.labels.title}: the column {column.name!r} seems to say which images are for training, "
        f"but holds {listing(map(repr, strange), 3)}. Write {wanted} in each row. {WAY_OUT}",
    )
    return np.array([part_of[word] for word in words])[column.positions]


def named_parts(names: Iterable[str]) -> set[int]:
    """The parts that these names of files or folders speak of, as `train-00` and `my_test` do."""
    words = (word for name in names for word in re.split(r"[-._ 0-9]", name.lower()))
    return {PART_WORDS[word] for word in words if word in PART_WORDS}


def parts_by_folder(root: Path, ids: Sequence[str]) -> Parts | None:
    """If the images lie below folders that are named for several parts, as `train` and `test_images` are."""
    folders = [item.rpartition("/")[0] for item in ids]
    named = {folder: named_parts(folder.split("/")) for folder in set(folders)}
    if len({max(parts) for parts in named.values() if parts}) < 2:
        return None
    unclear = [item for item, folder in zip(ids, folders, strict=True) if not named[folder]]
    require(
        not unclear,
        f"{root} has folders for training and for testing, but {listing(unclear, 3)} lies in neither. "
        "Move it or, if the folders say nothing of the parts, set the dataset option part_column=none.",
    )
    return np.array([max(named[folder]) for folder in folders])


def set_partition(root: Path, table: Table, parts: Parts | None, pool: bool) -> list[str]:
    """Give the table the dataset's own parts, and return what a reader of results must know of them."""
    present = [] if parts is None else np.unique(parts).tolist()
    if pool:
        require(present, f"{root} has no parts of its own, so leave out {POOL}.")
        return []
    if len(present) < 2:
        return [
            f"The dataset's only part is {PARTS[part]}, so a fifth of each cell is for testing."
            for part in present
        ]
    require(TRAIN in present, f"{root} has no training part. Add it, or pool the others with {POOL}.")
    caveats = []
    partition = np.array(parts, dtype=np.int64)
    if TEST not in present:
        partition[partition == VALID] = TEST
        caveats.append("The dataset has no test part, so its validation part is used as one.")
    table.partition = partition
    cells = np.arange(len(table.space))
    trained, tested = (np.isin(cells, table.cells[partition == part]) for part in (TRAIN, TEST))
    way_out = f"To hold cells out, name them with --hold-out, and pool the parts with {POOL}."
    require((trained & tested).any(), f"The training and test parts of {root} share no cell. {way_out}")
    if (tested & ~trained).any():
        untrained = table.space.listing(tested & ~trained)
        caveats.append(f"Cells that only the test part has, and no judge learns from: {untrained}. {way_out}")
    return caveats
