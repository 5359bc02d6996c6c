"""The labels in a user's npz or HDF5 file: vectors, a matrix, or records with named fields."""

import math
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vislab.datasets.labelled.label_table import TEXT, Block, clean, named_positions, text_array
from vislab.datasets.labelled.parts import gives_parts, named_parts
from vislab.datasets.labelled.rules import Rules, owner
from vislab.errors import VislabError, listing, require
from vislab.io.array_files import ArrayFile
from vislab.progress import note

MOST_COLUMNS = 128
Place = tuple[str, Any]
"""The array that holds a column, and the index that takes the column out of it."""


def read_arrays(
    file: ArrayFile, images: str, key: str | None, names: Sequence[str] | None, rules: Rules
) -> Block:
    """Read the labels of the array `images`. `key` and `names` are the options `labels` and `names`."""
    count = file.header(images).shape[0]
    nearby = _of_same_group(file, images, _of_same_part(file, images), rules.chosen)
    arrays = _label_arrays(file, count, [key] if key else nearby, key)
    places = _find_columns(file, arrays, names, is_choice_made=bool(rules.chosen))
    beside = {name: place for name, place in _vectors(file, count, nearby).items() if name not in places}
    read = cache(file.read)
    columns, nested, faults, unrounded = {}, set(), {}, {}
    for name, (array, index) in (beside | places).items():
        columns[name] = pa.nulls(count, TEXT)
        try:
            values = read(array)[index]
            if values.dtype.kind in "biuf" and values.ndim == 1:
                columns[name] = unrounded[name] = pa.chunked_array([values.astype(np.float64)]).cast(TEXT)
                if name in rules.chosen if rules.chosen else owner(name) not in places:
                    columns[name] = _class_names(values)
            elif isinstance(values[0], str | bytes):
                columns[name] = _class_names(values)
            else:
                nested.add(name)
        except UnicodeDecodeError as error:
            faults[name] = f"{file.path}: {error.object!r} in {name} is not UTF-8. Save it in that encoding."
        except VislabError as error:
            faults[name] = str(error)
    table = pa.table(columns)
    for name in beside:  # beside the array that the user named, only exact values and parts count
        if owner(name) not in places and not gives_parts(name, table[name], rules.part_column):
            table = table.drop_columns(name)
    return Block(file.path, table, nested=nested, faults=faults, unrounded=unrounded)


def _class_names(values: NDArray[Any]) -> pa.Array:
    distinct, positions = np.unique(values, return_inverse=True)
    return text_array(map(_spelling, distinct.tolist())).take(positions)


def _spelling(value: object) -> str:
    """Fractions keep six digits, so that a class has the same name in float32 and float64."""
    if not isinstance(value, float):
        return clean(value.decode() if isinstance(value, bytes) else str(value))
    if value.is_integer():
        return str(int(value))
    return np.format_float_positional(value, precision=6, fractional=False, trim="-")


def _group(array: str) -> str:
    return array[: array.rfind("/") + 1]


def _of_same_group(file: ArrayFile, images: str, arrays: Sequence[str], chosen: Collection[str]) -> list[str]:
    """If the images' own group has labels, one beside it has other images', unless they are named."""
    group = _group(images)
    labelling = [name for name in arrays if len(file.header(name).shape) in (1, 2)]
    foreign = [
        name for name in labelling if not name.startswith(group) and not group.startswith(_group(name))
    ]
    if not any(name.startswith(group) for name in labelling):
        return list(arrays)
    own_names = {name.rpartition("/")[2].lower() for name in labelling if name not in foreign}
    wanted = set(chosen) - own_names
    left_out = [name for name in foreign if name.rpartition("/")[2].lower() not in wanted]
    for name in foreign:
        fate = "left out" if name in left_out else "read only because it is named as a factor"
        note(f"{file.path}: `{name}` is {fate}, since it lies in another group than `{images}` does.")
    return [name for name in arrays if name not in left_out]


def _of_same_part(file: ArrayFile, images: str) -> list[str]:
    """All arrays but those of another part: `y_test` does not label `x_train`, even if it is as long."""
    own_parts = named_parts(images.split("/"))
    arrays = []
    for name, header in file.headers.items():
        parts = named_parts(name.split("/"))
        if not own_parts or parts <= own_parts:
            arrays.append(name)
        elif len(header.shape) in (1, 2):
            note(f"{file.path}: `{name}` is left out, since it names another part than `{images}` does.")
    return arrays


def _label_arrays(file: ArrayFile, count: int, candidates: Sequence[str], key: str | None) -> list[str]:
    shapes = {name: file.header(name).shape for name in candidates}
    arrays = [name for name, shape in shapes.items() if shape[:1] == (count,) and len(shape) <= 2]
    require(
        arrays,
        f"{file.path} has {count} images, so {f'`{key}` needs' if key else 'it needs labels of'} "
        f"the shape ({count},) or ({count}, columns). It holds {file.contents()}.",
    )
    for name, shape in shapes.items():
        if len(shape) in (1, 2) and name not in arrays:
            note(f"{file.path}: `{name}` is left out, since it has {shape[0]} rows for {count} images.")
    for name in [name for name in arrays if math.prod(shapes[name][1:]) > MOST_COLUMNS]:
        problem = f"it has {shapes[name][1]:,} columns, and labels have at most {MOST_COLUMNS}"
        arrays.remove(name)
        require(arrays, f"{file.path}: `{name}` cannot hold the labels, since {problem}.")
        note(f"{file.path}: `{name}` is left out, since {problem}.")
    return arrays


def _vectors(file: ArrayFile, count: int, arrays: Sequence[str]) -> dict[str, Place]:
    """The arrays with one value for each image, by their names in lower case."""
    return {
        array.rpartition("/")[2].lower(): (array, ...)
        for array in arrays
        if file.header(array).shape == (count,) and not file.header(array).dtype.names
    }


def _find_columns(
    file: ArrayFile, arrays: Sequence[str], names: Sequence[str] | None, *, is_choice_made: bool
) -> dict[str, Place]:
    """By name in lower case. Without `names`, the columns of a matrix `y` are `y_0`, `y_1` and so on."""
    matrices = [array for array in arrays if len(file.header(array).shape) == 2]
    if names is None:  # a matrix of one column is a vector
        matrices = [array for array in matrices if file.header(array).shape[1] != 1]
    require(
        len(matrices) <= 1 or (is_choice_made and names is None),
        f"{file.path} has several matrices of labels: {listing(matrices)}. "
        "Name one with the dataset option `labels`, or choose the factors with --columns.",
    )
    require(all(name.strip() for name in names or ()), "The dataset option `names` has an empty name.")
    require(
        names is None or matrices,
        f"{file.path} has no matrix of labels, whose columns the dataset option `names` would name.",
    )
    found: list[tuple[str, Place]] = []
    for array in arrays:
        header = file.header(array)
        short_name = array.rpartition("/")[2]
        if array in matrices:
            width = header.shape[1]
            titles = [f"{short_name}_{index}" for index in range(width)] if names is None else names
            require(
                len(titles) == width > 0,
                f"{file.path}: `{array}` has {width} columns, but {len(titles)} names: {listing(titles)}.",
            )
            found += [(title, (array, np.s_[:, index])) for index, title in enumerate(titles)]
        elif header.dtype.names:
            found += [(field, (array, field)) for field in header.dtype.names]
        else:
            found.append((short_name, (array, np.s_[:, 0] if len(header.shape) == 2 else ...)))
    positions = named_positions(file.path, [clean(name).lower() for name, _ in found])
    return {name: found[position][1] for name, position in positions.items()}
