"""Where a labelled folder keeps its tables or shards, and which part of the dataset each belongs to."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from vislab.datasets.labelled.parts import named_parts
from vislab.errors import VislabError, listing, require
from vislab.io.files import walk
from vislab.io.parquet_files import NUMBERED_SHARD, image_columns, require_all_shards
from vislab.splits.table import PARTS

TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
DEPTH = 3  # of the folders below the root that are searched


def is_table(path: Path) -> bool:
    return path.name.lower() in TABLES


def survey(root: Path) -> list[Path]:
    """The tables and parquet files below the root, relative to it."""
    files = (folder.relative_to(root) / name for folder, names in walk(root, DEPTH) for name in names)
    return sorted(path for path in files if is_table(path) or path.suffix.lower() == ".parquet")


def find_layout(root: Path) -> dict[Path, int | None]:
    """The tables or the shards to read, relative to the root and in order, each with its part."""
    files = _one_kind(root, survey(root))
    parts = {path: _part(root, path) for path in files}
    named = [path for path in files if parts[path] is not None]
    unnamed = [path for path in files if parts[path] is None]
    require(
        not (named and unnamed),
        f"{root} has parts, as in {listing(named[:1])}, but it is unclear which part {listing(unnamed, 3)} "
        "belongs to. Put train, validation or test in its path, or move it away.",
    )
    homes = sorted({_home(path) for path in files})
    require(
        len(homes) == 1,
        f"{root} holds several datasets, in the folders {listing(homes)}. Name one of them as the root.",
    )
    require(  # such as the samples in a run's folder
        named or homes[0].lower() in (".", "data"),
        f"{root} has no metadata of its own. If you mean {files[0]}, name the folder {root / homes[0]}.",
    )
    require_all_shards([root / path for path in files])
    _require_one_series(root, parts)
    return {path: parts[path] for path in sorted(files, key=lambda path: parts[path] or 0)}


def _one_kind(root: Path, files: Sequence[Path]) -> list[Path]:
    """The tables, one to a folder, or else the shards."""
    if not files:
        saved = any(root.glob("*.arrow")) or any(root.glob("*/*.arrow"))
        require(not saved, f"{root} holds the Arrow files of `save_to_disk`. Write it with `to_parquet`.")
        raise VislabError(
            f"{root} has no metadata.csv, metadata.jsonl, metadata.parquet or parquet shards. "
            "A table needs a column file_name and one per factor."
        )
    tables = list(filter(is_table, files))
    others = [path for path in files if not is_table(path)]
    if not tables:
        return others
    shards = [path for path in others if image_columns(root / path)]
    require(
        not shards,
        f"{root} holds both {tables[0]} and shards of images, such as {listing(shards[:1])}. Keep one kind.",
    )
    for table in tables:
        rivals = [other.name for other in tables if other.parent == table.parent]
        require(len(rivals) == 1, f"{root / table.parent} has several tables: {listing(rivals)}. Keep one.")
    return tables


def _part(root: Path, path: Path) -> int | None:
    parts = sorted(named_parts(path.parts))
    names = " and ".join(PARTS[part] for part in parts)
    require(len(parts) < 2, f"In {root}, the path {path} names the parts {names}. Leave one in it.")
    return parts[0] if parts else None


def _home(path: Path) -> str:
    """The folder of the whole dataset, which lies above those of its parts."""
    home = Path()
    for folder in path.parent.parts:
        if named_parts([folder]):
            break
        home /= folder
    return home.as_posix()


def _require_one_series(root: Path, parts: dict[Path, int | None]) -> None:
    """Two uploads would repeat the images, and `test_hard-*` beside `test-*` is a part of its own."""
    series = defaultdict(list)
    by_number = defaultdict(list)
    for path, part in parts.items():
        if numbered := NUMBERED_SHARD.fullmatch(path.name):
            series[path.parent, part].append((path.name, int(numbered["count"])))
            by_number[path.parent, path.name[: numbered.end("count")]].append(path.name)
    for (folder, _), shards in series.items():
        names, counts = zip(*shards, strict=True)
        require(
            len(names) <= min(counts),
            f"{root / folder} has several series of shards for one part: {listing(names, 6)}. Keep one.",
        )
    for (folder, _), copies in by_number.items():  # a copy would stand in for a shard that is missing
        require(len(copies) == 1, f"{root / folder} has copies of one shard: {listing(copies)}. Keep one.")
