"""Study folders with planted results, for which nothing trains."""

import json

import numpy as np
import pandas as pd
import torch

from vislab.datasets import Table
from vislab.datasets.labelled.folder import write_folder
from vislab.splits import load_split
from vislab.studies.results import collect

SHAPES = load_split("shapes2d")
OWN = {
    "parameters": 1234,
    "tokenizer": {"psnr": 30.0},
    "tokenizer_saw_held_out": False,
    "hardware": {"processor": "Abacus", "device": "cpu", "precision": "32-true"},
}


def shades(number):
    """The samples of a cell are grey, and tell its number."""
    return torch.full((8, 3, 4, 4), number % 256 / 255)


def write_run(
    folder,
    seed,
    accuracy,
    *,
    split=SHAPES,
    steps=(50, 100),
    outside=None,
    samples=shades,
    settings=None,
    facts=None,
):
    """`accuracy` is that of every held-out cell. An `outside` run has what such a run has, and no more."""

    def rows(metrics, held_out, seen):
        return [
            {"cell": split.space.format(cell), "level": level, "metric": metric, "n": 8}
            | {"value": held_out if level else seen}
            for cell, level in zip(split.cells(), split.levels.ravel().tolist(), strict=True)
            for metric in metrics
        ]

    folder.mkdir(parents=True)
    split.save(folder / "split.json")
    core = ("accuracy", "well_formed_accuracy")
    measured = [
        {"step": step, **row}
        for step in steps
        for row in rows(core, accuracy * (step or 1) / (steps[-1] or 1), 1)
    ]
    pd.DataFrame(measured).to_csv(folder / "metrics.csv", index=False)
    kinds = ("real",) if outside else ("real", "reconstruction")
    provenance = {
        "format_version": 1,
        "seed": seed,
        "fingerprints": {
            "data": "da7a",
            "split": split.fingerprint,
            "judges": {"geometric": "9e0", "learned": "1ea"},
        },
        "conditioning": "unknown" if outside else "exact",
        "warnings": ["Two samples are copies."] if outside else [],
        "caveats": [],
        "settings": {"data.fingerprint": "da7a", "data.split": split.fingerprint},
    }
    if outside:
        provenance["outside"] = outside
    else:
        provenance |= OWN | {"identity_version": 2}
        provenance["settings"] |= {
            "trainer.max_steps": steps[-1],
            "model.objective.class_path": "vislab.models.Denoising",
            "tokenizer.model.tokenizer.class_path": "vislab.tokenizers.FSQ",
        }
        provenance["settings"] |= settings or {}
        provenance |= facts or {}
    ceilings = rows([f"{kind}_{metric}" for kind in kinds for metric in core], 1, 1)
    ceilings += rows([f"untrained_{metric}" for metric in core], 0, 0)
    for name, content in (("provenance", provenance), ("ceilings", ceilings), ("result", {})):
        (folder / f"{name}.json").write_text(json.dumps(content))
    if samples:
        by_cell = [samples(number) for number in range(len(split.space))]
        codes = np.repeat(list(np.ndindex(split.space.shape)), len(by_cell[0]), axis=0)
        table = Table(split.space, list(map(str, range(len(codes)))), codes)
        write_folder(folder / "samples", table, torch.cat(by_cell))


def write_study(study, arms, *, seeds=3, about=None, **shared):
    """`arms` holds the arguments of `write_run`. Each seed scores a point more than the one before."""
    for arm, arguments in arms.items():
        for seed in range(seeds):
            given = shared | arguments | {"accuracy": arguments["accuracy"] + seed / 100}
            write_run(
                study / "runs" / arm / f"seed{seed}", seed, **given | ({"samples": None} if seed else {})
            )
    description = {
        "format_version": 1,
        "name": "planted",
        "description": "",
        "arms": list(arms),
        "compare": [],
    }
    (study / "study.json").write_text(json.dumps(description | (about or {})))
    collect(study)
    return study
