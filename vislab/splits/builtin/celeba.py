"""The rules that turn CelebA's attributes into factors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vislab.errors import VislabError, unknown
from vislab.splits.builtin.celeba_files import Annotations, number
from vislab.splits.space import FactorSpace
from vislab.splits.table import Rows, Table

# Any other factor is one attribute, named in lower case, with the values yes and no.
DERIVED = {"gender": ["female", "male"], "hair": ["black", "blond"]}
YES_NO = ["yes", "no"]
SPACE = FactorSpace(DERIVED | {"smiling": YES_NO})


def read_table(
    annotations: Annotations, factors: Sequence[str] | None = None, space: FactorSpace | None = None
) -> tuple[Table, Rows]:
    """The items in the order of their numbers, and their rows among the annotations."""
    names = [name.lower() for name in factors or SPACE.names]
    space = space or FactorSpace({name: DERIVED.get(name, YES_NO) for name in names})
    columns = {name: _factor(annotations, name) for name in space.names}
    table, rows = Table.of_columns(space, annotations.ids, columns, partition=annotations.partition)
    order = np.argsort([number(name) or 0 for name in table.ids])
    return table.take(order), rows[order]


def _factor(annotations: Annotations, name: str) -> tuple[list[str], NDArray[np.int64]]:
    def attribute(wanted: str) -> NDArray[np.int64]:
        spelled = {known.lower(): known for known in annotations.attributes}
        if wanted.lower() not in spelled:
            raise VislabError(f"{annotations.path}: {unknown('attribute', wanted, spelled)}")
        return annotations.column(spelled[wanted.lower()]).astype(np.int64)

    if name == "gender":
        return DERIVED[name], attribute("male")
    if name == "hair":  # most faces are neither, so "not blond" is not "black"
        values = ["neither black nor blond", *DERIVED[name], "both black and blond"]
        return values, attribute("black_hair") + 2 * attribute("blond_hair")
    return YES_NO, 1 - attribute(name)
