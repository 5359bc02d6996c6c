"""A labelled copy of some images of a dataset."""

from pathlib import Path

import numpy as np

from vislab.datasets.labelled.folder import write_folder
from vislab.datasets.registry import Data
from vislab.progress import note


def write_some(data: Data, per_cell: int, out: Path) -> int:
    """Write up to `per_cell` images of every cell as a labelled folder, and return how many there are."""
    table = data.source.table
    leaks = data.split.leaks(table)  # a labelled folder could not tell them from the others
    rows = table.first_per_cell(np.flatnonzero(~leaks), per_cell)
    if leaks.any():
        note(f"{leaks.sum()} clips of seen cells show a held-out combination, and are left out.")
    if short := int((np.bincount(table.cells[rows], minlength=len(table.space)) < per_cell).sum()):
        note(f"{short} cells have fewer than {per_cell} images. All that they have are written.")
    for caveat in data.source.caveats:
        note(caveat)
    write_folder(out, table.take(rows), (data.source.images(row)[0] for row in rows[:, None]))
    return len(rows)
