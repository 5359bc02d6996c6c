"""The ruler of a zero-shot judge, which needs only a split and words. Real images, if any, measure it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from vislab.datasets.source import Rows, Source
from vislab.errors import listing, require
from vislab.faults import Fault
from vislab.io.cache import cached
from vislab.io.digests import fingerprint
from vislab.io.json_files import read_json, write_json
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.store import ZERO_SHOT
from vislab.metrics.judges.zero_shot.judge import DEFAULT_MODEL, ZeroShotJudge
from vislab.metrics.judges.zero_shot.networks import pin
from vislab.metrics.judges.zero_shot.objects import DEFAULT_DETECTOR, ObjectJudge, swappable
from vislab.metrics.requests import value_bank
from vislab.metrics.ruler import Ruler
from vislab.metrics.sample_checks import RealImages
from vislab.metrics.scores import ESTIMATED, Score, cell_score, full_size_batches
from vislab.splits import FactorSpace, Split
from vislab.splits.templates import Templates, example

NO_DATASET = "none"
REAL_IMAGES = 512  # that measure the judge, shared among the cells that have any
LEAST_IMAGES = 10  # of each value, below which the judge counts as unchecked
WEAK = 0.8  # an accuracy on real images below which a factor is remarked on
NOISE_IMAGES = 8  # for the floor
KEPT_SIDE = 128  # of the samples that are kept for the report


def make_judge(
    space: FactorSpace, template: str | Sequence[str] | None, model: str | None, detector: bool | str
) -> ZeroShotJudge:
    require(template is not None, f'The zero-shot judge needs a template, such as "{example(space)}".')
    arguments = (space.factors, Templates(template or (), space).texts, pin(model or DEFAULT_MODEL))
    if not detector:
        return ZeroShotJudge(*arguments)
    return ObjectJudge(*arguments, pin(DEFAULT_DETECTOR if detector is True else detector))


def zero_shot_ruler(judge: ZeroShotJudge, split: Split, dataset: str | None, source: Source | None) -> Ruler:
    """`source` holds labelled real images, of any of the cells."""
    jury = Jury({ZERO_SHOT: judge})
    floors = _floors(judge, split)
    real, real_images = [], RealImages.of([], [])
    if source:
        require(source.frames == 1, "The zero-shot judge reads images, and no clips.")
        rows = _measuring_rows(source)
        ids = [source.table.ids[row] for row in rows]
        real_images = RealImages.of(ids, full_size_batches(source, rows, "Reading real images"))
        real = _real_ceiling(jury, split, source, rows)

    by_value = accuracy_by_value(split, real)
    unchecked = _unchecked(split.space, by_value)
    swaps = list(_needs_detector(judge))  # which depend on the combination, so no estimate holds
    return Ruler(
        dataset=dataset or NO_DATASET,
        data_fingerprint=source.fingerprint if source else NO_DATASET,
        split=split,
        item_shape=(3, KEPT_SIDE, KEPT_SIDE),
        resize="pad",
        stored_judges={ZERO_SHOT: asdict(judge)},
        jury=jury,
        bank=value_bank(split, [0] * len(split.space.names)),
        exact_names=[],
        ceilings=real + ([] if swaps else estimated_ceiling(split, real)) + floors,
        real_images=real_images,
        warnings=[*unchecked, *_weak_factors(by_value), *swaps],
        faults=[str(Fault.UNCHECKED_JUDGE)] if unchecked else [],
    )


def _measuring_rows(source: Source) -> Rows:
    """The judge learned from no image of the dataset, so every part serves."""
    table = source.table
    rows = table.some_per_cell("all", math.ceil(REAL_IMAGES / np.count_nonzero(table.counts)))
    for values in table.labels.T:  # a value that few cells have gets more
        for value in np.flatnonzero(np.bincount(values[rows]) < LEAST_IMAGES):
            rows = np.union1d(rows, table.shuffled[values[table.shuffled] == value][:LEAST_IMAGES])
    return np.sort(rows)


def _real_ceiling(jury: Jury, split: Split, source: Source, rows: Rows) -> list[Score]:
    def build(folder: Path) -> None:
        batches = full_size_batches(source, rows, "Judging real images")
        write_json(folder / "real.json", jury.ceiling("real", split, batches))

    key = fingerprint(jury.fingerprints, source.fingerprint, split.fingerprint, rows.tolist())
    return read_json(cached("ceilings", key, build) / "real.json")


def _floors(judge: ZeroShotJudge, split: Split) -> list[Score]:
    """The share of noise that passes as each cell. The judge is not told what was asked for."""

    def build(folder: Path) -> None:
        shape, stream = (NOISE_IMAGES, 3, KEPT_SIDE, KEPT_SIDE), torch.Generator().manual_seed(0)
        write_json(folder / "noise.json", judge.read(torch.rand(shape, generator=stream)).classes.tolist())

    readings = read_json(cached("ceilings", fingerprint(judge.fingerprint, "noise"), build) / "noise.json")
    shares = [readings.count(list(codes)) / len(readings) for codes in np.ndindex(split.space.shape)]
    cells = zip(split.cells(), shares, strict=True)
    return [cell_score(split, cell, "untrained_accuracy", share, len(readings)) for cell, share in cells]


def accuracy_by_value(split: Split, real: Sequence[Score]) -> pd.DataFrame:
    """By factor and value: the number `n` of real images that have it, and the `hits` among them."""
    rows = []
    for score in real:
        if score["metric"].startswith("real_accuracy."):
            name = score["metric"].removeprefix("real_accuracy.")
            value = split.space.cell(split.space.codes(score["cell"]))[name]
            rows.append((name, value, score["n"], score["value"] * score["n"]))
    return pd.DataFrame(rows, columns=["factor", "value", "n", "hits"]).groupby(["factor", "value"]).sum()


def estimated_ceiling(split: Split, real: Sequence[Score]) -> list[Score]:
    """For each cell without real images: the product of its values' accuracies in the other cells."""
    by_value = accuracy_by_value(split, real)
    accuracy = (by_value.hits / by_value.n).to_dict()
    measured, scores = {score["cell"] for score in real}, []
    for cell in split.cells():
        if split.space.format(cell) not in measured and all(pair in accuracy for pair in cell.items()):
            rates = {f"{ESTIMATED}.{name}": accuracy[name, value] for name, value in cell.items()}
            rates[ESTIMATED] = math.prod(rates.values())
            scores += [cell_score(split, cell, metric, rate, 0) for metric, rate in rates.items()]
    return scores


def _unchecked(space: FactorSpace, by_value: pd.DataFrame) -> list[str]:
    counts = by_value.n.to_dict()
    pairs = [(name, value) for name, values in space.factors.items() for value in values]
    few = [f"{name}={value}" for name, value in pairs if counts.get((name, value), 0) < LEAST_IMAGES]
    if not few:
        return []
    lack = f"under {LEAST_IMAGES} real images show {listing(few, 4)}" if counts else "no real image tested it"
    return [
        f"The judge is unchecked: {lack}. The scores may measure its mistakes, and give no verdict. "
        "Look at its contact sheet, or give it a labelled folder of real images as the root."
    ]


def _weak_factors(by_value: pd.DataFrame) -> Iterator[str]:
    by_factor = by_value.groupby("factor").sum()
    for name, accuracy in (by_factor.hits / by_factor.n).items():
        if accuracy < WEAK:
            yield (
                f"The judge reads {name} rightly in only {accuracy:.0%} of the real images. "
                "Try other words for its values, or another model."
            )


def _needs_detector(judge: ZeroShotJudge) -> Iterator[str]:
    """A whole image's embedding says which colours there are, and hardly which object has which."""
    space = judge.wording.space
    for first, second in () if isinstance(judge, ObjectJudge) else swappable(space, space.names):
        yield (
            f"{first} and {second} share values, and without a detector the judge often passes an image in "
            'which they are swapped. Put "and" between the objects, and add --detector or detector=True.'
        )
