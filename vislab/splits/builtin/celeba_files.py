"""CelebA's annotations, found and read in any of the layouts in which people have them."""

import filecmp
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vislab.errors import VislabError, listing, require
from vislab.io.csv_files import CsvFile
from vislab.io.files import PathLike, walk
from vislab.io.parquet_files import open_parquet, require_all_shards
from vislab.progress import note

DEPTH = 4  # of the folders below the root that are searched
IMAGE_NAME = re.compile(r"(?:.*[\\/])?(\d+)\.(?:jpe?g|png)", re.IGNORECASE)
PARTS = {"0": 0, "1": 1, "2": 2, "train": 0, "valid": 1, "validation": 1, "val": 1, "test": 2}
SIGNS = {"1": 1, "+1": 1, "1.0": 1, "true": 1, "-1": -1, "-1.0": -1, "false": -1, "0": 0, "0.0": 0}


@dataclass
class Annotations:
    path: Path
    ids: list[str]
    """The name of each row's image."""
    attributes: list[str]
    column: Callable[[str], NDArray[np.bool_]]
    partition: NDArray[np.int64] | None = None
    shards: Sequence[Path] = ()
    """The parquet files that hold these rows with their images, in order."""


@lru_cache(2**18)  # each name is asked for several times
def number(name: str) -> int | None:
    """What joins a row to its image, whatever their folders, padding and file types."""
    match = IMAGE_NAME.fullmatch(name)
    return int(match[1]) if match else int(name) if name.isdecimal() else None


def survey(root: PathLike) -> tuple[list[Path], dict[Path, list[str]]]:
    """Below the root: the files that are no numbered images, and the names of those that are, by folder."""
    top = Path(root).expanduser()
    require(top.is_dir(), f"{top} is not a folder. Name the one that holds CelebA's images and attributes.")
    files, images = [], {}
    for folder, names in walk(top, DEPTH, skip=["mask-anno"]):
        files += [folder / name for name in names if not IMAGE_NAME.fullmatch(name)]
        if numbered := list(filter(IMAGE_NAME.fullmatch, names)):
            images[folder] = numbered
    return files, images


def is_hq(attributes: Path) -> bool:
    return "-hq" in attributes.name.lower()


def read_annotations(root: PathLike, files: Sequence[Path]) -> Annotations:
    def named(pattern: str) -> list[Path]:
        """The official form of a file comes before its exports."""
        matches = [path for path in files if re.fullmatch(pattern, path.name, re.IGNORECASE)]
        return sorted(matches, key=lambda path: path.suffix.lower() != ".txt")

    known = named(r"(list_attr_celeba|CelebAMask-HQ-attribute-anno)\.(txt|csv)")
    if not known and (shards := named(r".*\.parquet")):
        return _read_shards(shards)
    candidates = known or named(r".*attr.*\.(txt|csv)")
    require(
        candidates,
        f"{root} holds no CelebA attributes. Put list_attr_celeba.txt or .csv, "
        "CelebAMask-HQ-attribute-anno.txt, or parquet shards there.",
    )

    def only(paths: list[Path]) -> Path:
        forms = [path for path in paths if path.suffix.lower() == paths[0].suffix.lower()]
        require(
            len({path.stem.lower() for path in paths}) == 1
            and all(filecmp.cmp(paths[0], path, shallow=False) for path in forms[1:]),
            f"{root} holds several such files, which differ: {listing(paths)}. Name a folder with just one.",
        )
        return paths[0]

    annotations = _read_attributes(only(candidates))
    if not is_hq(candidates[0]) and (partitions := named(r"list_eval_partition\.(txt|csv)")):
        annotations.partition = _read_partition(only(partitions), annotations.ids)
    return annotations


def _read_attributes(path: Path) -> Annotations:
    file = CsvFile(path)
    require(file.width, f"{path} is empty. Get it again.")
    records = iter(file)
    announced = ""
    names: tuple[str, ...] = ()
    for _, names in records:
        if sum(map(bool, names)) > 1:
            break
        announced = announced or names[0].strip()  # the official file starts with its number of rows
    first_line, first_row = next(records, (0, ()))
    require(first_row, f"{path} lists no images. Get it again.")
    header, key = _attribute_header(path, names, first_row)
    lines, rows = [], []
    for line, row in chain([(first_line, first_row)], records):
        if len(row) != len(header):
            problem = f"{len(row)} fields in place of {len(header)}. If the file is truncated, get it again."
            raise file.error(line, problem)
        lines.append(line)
        rows.append(row)
    if announced.isdecimal() and int(announced) != len(rows):
        note(f"{path} announces {announced} rows and has {len(rows)}. It may be a shortened copy.")
    ids = [_base_name(row[key]) for row in rows]
    _require_numbered(ids, lambda row: f"{path}, line {lines[row]}")

    def column(name: str) -> NDArray[np.bool_]:
        require(header.count(name) == 1, f"{path} has several columns named {name}. Keep one.")
        index = header.index(name)
        return _truth([row[index] for row in rows], name, lambda row: f"{path}, line {lines[row]}")

    return Annotations(
        path, ids, [name for index, name in enumerate(header) if name and index != key], column
    )


def _attribute_header(path: Path, names: Sequence[str], first_row: Sequence[str]) -> tuple[list[str], int]:
    """A name for each field of a row, and the position of the field that names the image."""
    header = [name.strip() for name in names]
    require(not any(map(IMAGE_NAME.fullmatch, header)), f"{path} lacks the line that names the attributes.")
    while header and not header[-1] and len(header) >= len(first_row) and first_row[-1]:
        header.pop()
    if len(first_row) == len(header) + 1:  # the official file does not name its first
        header.insert(0, "")
    fields = first_row[: len(header)]
    key = next((index for index, text in enumerate(fields) if IMAGE_NAME.fullmatch(text.strip())), 0)
    if len(header) == len(first_row):  # otherwise the first row's length is the fault to name
        require(
            header[key].lower() != "5_o_clock_shadow",  # the first attribute, here above the file names
            f"{path} names one attribute more than its rows have, so the columns are unclear. "
            "Mend its header.",
        )
        require(
            header[key] not in ("", "Unnamed: 0") or not first_row[key].strip().isdecimal(),
            f"{path} has row numbers, and no column of file names like 000001.jpg. Export that column too.",
        )
    return header, key


def _base_name(path: str) -> str:
    return path.strip().replace("\\", "/").rpartition("/")[2]


def _require_numbered(ids: Sequence[str], where: Callable[[int], str]) -> None:
    first: dict[int | None, int] = {None: -1}
    for row, name in enumerate(ids):
        if (earlier := first.setdefault(number(name), row)) != row:
            problem = "is not a name like 000001.jpg" if earlier < 0 else "is listed twice"
            raise VislabError(f"{where(row)}: {name!r} {problem}. Mend or remove the row.")


def _truth(values: Sequence[Any], name: str, where: Callable[[int], str]) -> NDArray[np.bool_]:
    signs = {value: SIGNS.get(str(value).strip().lower()) for value in set(values)}
    for value, sign in signs.items():
        if sign is None or (sign == 0 and -1 in signs.values()):
            raise VislabError(f"{where(values.index(value))}: {name} is {value!r}. Write 1 or -1.")
    return np.array([signs[value] == 1 for value in values])


def _read_partition(path: Path, ids: Sequence[str]) -> NDArray[np.int64]:
    parts: dict[int | None, int] = {}
    for line, fields in CsvFile(path):
        *_, name, part = ["", "", *filter(None, map(str.strip, fields))]
        if number(name) is not None and part.lower() in PARTS:
            code = PARTS[part.lower()]
            require(
                parts.setdefault(number(name), code) == code, f"{path}, line {line}: {name} has two parts."
            )
        elif parts:  # before the first row stands a header at most
            raise VislabError(f"{path}, line {line}: expected a name and 0, 1 or 2. Is the file truncated?")
    partition = np.array([parts.get(number(name), -1) for name in ids])
    missing = [ids[row] for row in np.flatnonzero(partition < 0).tolist()]
    require(not missing, f"{path} has no part for {listing(missing, 3)}. If it is truncated, get it again.")
    return partition


def _read_shards(paths: Sequence[Path]) -> Annotations:
    """Hugging Face's form, in which a shard's name, or else its folder's, gives its part."""
    parts = {
        path: PARTS.get(re.split(r"[-_.]", path.name)[0].lstrip("0123456789"), PARTS.get(path.parent.name))
        for path in paths
    }
    paths = sorted(paths, key=lambda path: (parts[path] or 0, path))
    require_all_shards(paths)
    schemas, sizes = [], []
    for path in paths:
        with open_parquet(path) as file:
            schemas.append(file.schema_arrow.names)
            sizes.append(file.metadata.num_rows)
            has_file_names = "image.path" in [column.path for column in file.schema]
        require("image" in schemas[-1], f"{path} is not CelebA: it has no column `image`.")
    names = [name for name in schemas[0] if all(name in schema for schema in schemas)]
    shard_of = np.repeat(np.arange(len(paths)), sizes)

    def read(name: str) -> list[Any]:
        values = []
        for path in paths:
            with open_parquet(path) as file:
                values += file.read([name]).flatten()[name].to_pylist()
        return values

    def where(row: int) -> str:
        return f"{paths[shard_of[row]]}, row {row - np.searchsorted(shard_of, shard_of[row])}"

    stored = read("image.path") if has_file_names else [""]
    if all(stored):
        ids = list(map(_base_name, stored))
    else:
        note(f"The shards in {paths[0].parent} name no files, so an item's id is its position, from 1.")
        ids = [str(row + 1) for row in range(len(shard_of))]
    _require_numbered(ids, where)
    codes = [parts[path] for path in paths]
    return Annotations(
        paths[0].parent,
        ids,
        [name for name in names if name not in ("image", "celeb_id")],
        lambda name: _truth(read(name), name, where),
        np.array(codes)[shard_of] if None not in codes and {0, 2} <= set(codes) else None,
        paths,
    )
