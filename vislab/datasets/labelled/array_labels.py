"""The labels in a user's npz or HDF5 file: vectors, a matrix, or records with named fields."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.labelled.columns import ClassColumn
from vislab.datasets.labelled.layouts import named_parts
from vislab.datasets.labelled.metadata import factor_names, infer_space, too_many
from vislab.datasets.labelled.part_column import part_columns, read_parts
from vislab.datasets.source import Table
from vislab.errors import VislabError, listing, require, require_known
from vislab.io.array_files import ArrayFile, Npz
from vislab.progress import note
from vislab.splits import FactorSpace

MOST_COLUMNS = 128
Place = tuple[str, Any]
"""The array that holds a column, and the index that takes the column out of it."""


class Row(NamedTuple):
    number: int

    def seen_from(self, other: "Row") -> str:
        return f"row {self.number}"


def read_labels(
    file: ArrayFile,
    images: str,
    *,
    key: str | None,
    names: Sequence[str] | None,
    factors: Sequence[str] | None,
    space: FactorSpace | None,
    part_column: str,
    check_labels: bool,
) -> tuple[Table, list[int] | None]:
    """The labels of the array `images`, whose ids are their rows, and their parts if a column gives them.

    The arguments are those of `Arrays`.
    """
    count = file.header(images).shape[0]
    chosen = space.names if space else list(dict.fromkeys(map(str.lower, factors or ())))
    nearby = _of_same_group(file, images, _of_same_part(file, images), chosen)
    arrays = _label_arrays(file, count, [key] if key else nearby, key)
    places = _find_columns(file, arrays, names, is_choice_made=bool(chosen))
    vectors = _vectors(file, count, nearby)
    exact_vectors = {name: place for name, place in vectors.items() if name.rpartition(".")[0] in places}
    places = exact_vectors | places if key else places
    read = cache(file.read)

    def column(name: str) -> NDArray[Any]:
        array, index = (vectors | places)[name.lower()]
        return read(array)[index]

    def texts(name: str, most_rows: int | None = None) -> list[str]:
        return list(map(_spelling, column(name)[:most_rows].tolist()))

    def ruled_out(suspects: list[str]) -> dict[str, str]:
        return {name: "too many values" for name in suspects if too_many(len(set(texts(name))), count)}

    readable = [name for name, (array, _) in (vectors | places).items() if not _is_pickled(file, array)]
    unchosen = [name for name in readable if name not in map(str.lower, chosen)]
    of_parts = part_columns(unchosen, part_column, texts)
    columns = [name for name in places if name not in of_parts]
    chosen = chosen or factor_names(str(file.path), columns, set(), ruled_out)
    require_known(f"column of {file.path}", map(str.lower, chosen), places)

    classes = [_classes(file, name, column(name), space) for name in chosen]
    space = space or infer_space(str(file.path), classes, set(chosen) if factors else set(), check_labels)
    labels = np.stack([factor.codes(space.factors[factor.name]) for factor in classes], axis=1)
    exact: dict[str, dict[str, NDArray[np.float32]]] = {}
    for factor in space.names:
        for name in places:
            owner, _, short_name = name.rpartition(".")
            if owner == factor.lower():
                exact.setdefault(factor, {})[short_name] = _exact_values(file, name, column(name))
    return Table(space, list(map(str, range(count))), labels, exact), read_parts(
        str(file.path), of_parts, texts
    )


def _is_pickled(file: ArrayFile, array: str) -> bool:
    return isinstance(file, Npz) and file.header(array).dtype.hasobject


def _group(array: str) -> str:
    return array[: array.rfind("/") + 1]


def _of_same_group(file: ArrayFile, images: str, arrays: Sequence[str], chosen: Sequence[str]) -> list[str]:
    """If the images' own group has labels, one beside it has other images', unless they are named."""
    group = _group(images)
    labelling = [name for name in arrays if len(file.header(name).shape) in (1, 2)]
    foreign = [
        name for name in labelling if not name.startswith(group) and not group.startswith(_group(name))
    ]
    if not any(name.startswith(group) for name in labelling):
        return list(arrays)
    own_names = {name.rpartition("/")[2].lower() for name in labelling if name not in foreign}
    wanted = set(map(str.lower, chosen)) - own_names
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
    columns = [(name.strip().lower(), place) for name, place in found]
    for name, times in Counter(name for name, _ in columns).items():
        require(times == 1, f"{file.path} has {times} columns named {name!r}. Keep one.")
    return dict(columns)


def _classes(file: ArrayFile, name: str, values: NDArray[Any], space: FactorSpace | None) -> ClassColumn:
    column = ClassColumn(name, space)
    require(
        values.ndim == 1 and (values.dtype.kind in "biufSU" or isinstance(values[0], bytes)),
        f"{file.path}: the column {name!r} needs one number or text for each image.",
    )
    spell = cache(_spelling)
    for row, value in enumerate(values.tolist()):
        try:
            text = spell(value)
            require(text, f"{name} is empty. Fill it in or remove the row.")
            column.add(text, Row(row))
        except VislabError as error:
            raise VislabError(f"{file.path}, row {row}: {error}") from None
    return column


def _spelling(value: object) -> str:
    """Fractions keep six digits, so that a class has the same name in float32 and float64."""
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        require("\ufffd" not in text, f"{value!r} is not UTF-8. Save the labels in that encoding.")
        return text.strip()
    if isinstance(value, float):
        if value.is_integer():
            return str(int(value))
        return np.format_float_positional(value, precision=6, fractional=False, trim="-")
    return str(value).strip()


def _exact_values(file: ArrayFile, name: str, values: NDArray[Any]) -> NDArray[np.float32]:
    """A matrix that has text in one column has its numbers as text too."""
    no_numbers = f"{file.path}: {name} holds exact values, so it needs one number for each image."
    require(values.ndim == 1 and values.dtype.kind in "biufSUO", no_numbers)
    try:
        values = values.astype(np.float64)
    except (ValueError, TypeError):
        raise VislabError(no_numbers) from None
    for row in np.flatnonzero(~(abs(values) < 1e30))[:1]:
        raise VislabError(f"{file.path}, row {row}: {name} is {values[row]}, which is not a finite number.")
    return values.astype(np.float32)
