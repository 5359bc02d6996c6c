"""A dataset at a glance: its cells, and how many images each has."""

from typing import Any

import numpy as np

from vislab.datasets.registry import Data
from vislab.limits import LIMITS

LEAKING = "from training only, as some object shows a held-out combination"
COPIED = "from training only, as a held-out cell has the same image"
THINNED = "from training only, by the weights of the split"


def describe(data: Data, most_cells: int | None = None) -> dict[str, Any]:
    """What `data inspect --json` prints. With `most_cells`, only so many are listed, by level."""
    if not data.source.labels_only:
        data.source.verify()
    table, split = data.source.table, data.split
    levels = split.levels.ravel()
    unused = {LEAKING: int(split.leaks(table).sum()), THINNED: int(split.thinned(table).sum())}
    unused[COPIED] = int(data.copies.sum())
    warnings = data.warnings()
    listed = np.arange(len(levels))
    if len(levels) > (most_cells or LIMITS["cells to train on"]):
        listed = np.flatnonzero(table.counts)
    if most_cells:
        listed = listed[np.argsort(levels[listed], kind="stable")][:most_cells]
    if len(levels) > LIMITS["cells to train on"]:
        warnings.append(
            f"These {len(levels):,} cells are too many to train on, and empty ones are not listed. "
            "Choose fewer factors with --columns."
        )
    codes = np.transpose(np.unravel_index(listed, split.space.shape)).tolist()
    counts = table.counts[listed].tolist()
    cells_by_level = np.bincount(levels)
    items_by_level = np.bincount(levels[table.cells], minlength=len(cells_by_level))
    return {
        "factors": table.space.factors,
        "cells": [
            {"factors": split.space.cell(cell), "level": level, "count": count}
            for cell, level, count in zip(codes, levels[listed].tolist(), counts, strict=True)
        ],
        "levels": {
            str(level): {"cells": int(cells_by_level[level]), "count": int(items_by_level[level])}
            for level in np.flatnonzero(cells_by_level)
        },
        "dropped": table.dropped | {reason: count for reason, count in unused.items() if count},
        "warnings": warnings,
        "fingerprint": data.source.fingerprint,
        "split_fingerprint": split.fingerprint,
    }
