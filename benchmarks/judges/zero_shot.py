"""How the zero-shot judge reads real images and the samples of vislab's runs, beside the trained judges.

`dev` compares two models on training images, `test` measures the default on test images, and `float32`
repeats part of that in full precision. `ranking` judges the held-out samples that a study's runs kept.
All but `float32` cast the networks to bfloat16, which is three times as fast on a CPU that has it.

Usage: python benchmarks/judges/zero_shot.py dev|test|float32 DATASET[=ROOT]... > FILE.csv
       python benchmarks/judges/zero_shot.py ranking DATASET=STUDY... > FILE.csv
"""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.datasets.registry import Data, open_data
from vislab.metrics.judges.garbage import garbage
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.linear import train_linear_judge
from vislab.metrics.judges.store import cached_judges, encoder_for, load_jury
from vislab.metrics.judges.zero_shot.judge import DEFAULT_MODEL, ZeroShotJudge
from vislab.metrics.judges.zero_shot.networks import load_box_finder, load_matcher
from vislab.metrics.judges.zero_shot.objects import ObjectJudge
from vislab.metrics.samples import open_samples
from vislab.metrics.scores import ESTIMATED, full_size_batches
from vislab.metrics.zero_shot import estimated_ceiling, make_judge
from vislab.runtime import seeded
from vislab.splits import FactorSpace, load_split
from vislab.splits.templates import Slot

MODELS = {"SigLIP": "google/siglip-base-patch16-224", "SigLIP 2": DEFAULT_MODEL}
TEMPLATES = {
    "celeba": "a photo of a {smiling:yes=smiling,no=serious} {gender:female=woman,male=man} with {hair} hair",
    "emoji": "an emoji of a {gender} {job} with {tone} skin",
    "fashion": "a photo of a {color} {garment:trouser=pair of trousers}",
    "cards": "a card with {number:1=one,2=two,3=three} {shading:empty=outlined} {color} {shape} shapes",
    "shapes2d": "a {size} {color} {shape} on a white background",
    "binding": "a {circle} circle and a {square} square",
    "counting": "{count} {color} circles",
    "relations": "a {color} circle {relation} a blue square",
}
HELD_OUT = {  # the folders
    "emoji": "job=mechanic,gender=woman job=mechanic,tone=dark gender=woman,tone=dark",
    "fashion": "garment=bag,color=blue garment=boot,color=green garment=dress,color=magenta "
    "garment=pullover,color=red garment=trouser,color=yellow",
    "cards": "number=3,color=purple number=3,shape=squiggle color=purple,shape=squiggle",
}
IMAGE_SIZES = {"celeba": 64, "binding": 128, "counting": 128, "relations": 128}
DETECTED = ("binding", "counting")
PER_CELL = {
    "dev": {"celeba": 8, "emoji": 2, "fashion": 2, "shapes2d": 4},
    "test": {"celeba": 32, "emoji": 5, "fashion": 5, "cards": 2, "shapes2d": 12, "binding": 2, "counting": 2},
    "float32": {"celeba": 8},
    "ranking": {"shapes2d": 8, "emoji": 4},
}
ARMS = ("dit+embedding-linear", "dit+embedding-mlp", "distance+embedding-linear", "maskgit+embedding-linear")
SEEDS = range(10, 15)


def once_each(embed: Callable[[list], Tensor], key: Callable) -> Callable[[list], Tensor]:
    """The judges that lack a value see the same images and captions again."""
    known: dict[object, Tensor] = {}

    def remembering(items: list) -> Tensor:
        if new := {key(item): item for item in items if key(item) not in known}:
            known.update(zip(new, embed(list(new.values())), strict=True))
        return torch.stack([known[key(item)] for item in items])

    return remembering


def judge_for(dataset: str, space: FactorSpace, model: str, detector: bool = False) -> ZeroShotJudge:
    judge = make_judge(space, TEMPLATES[dataset], MODELS[model], detector)
    matcher = load_matcher(judge.model)
    if "embed_images" not in vars(matcher):
        matcher.model.to(torch.bfloat16)
        matcher.embed_images = once_each(matcher.embed_images, lambda image: image.tobytes())
        matcher.embed_texts = once_each(matcher.embed_texts, str)
    if isinstance(judge, ObjectJudge):
        load_box_finder(judge.detector).model.to(torch.bfloat16)
    return judge


def open_real(dataset: str, root: str) -> Data:
    if dataset in HELD_OUT:
        return open_data("folder", root, hold_out=HELD_OUT[dataset].split())
    options = {"image_size": IMAGE_SIZES[dataset]} if dataset in IMAGE_SIZES else {}
    return open_data(dataset, root or None, options=options)


def count(measure: str, hits: Tensor) -> dict:
    return {"measure": measure, "hits": int(hits.sum()), "n": len(hits)}


def accuracies(space: FactorSpace, classes: Tensor, labels: Tensor) -> Iterator[dict]:
    right = classes == labels
    yield from (count(f"factor {name}", right[:, axis]) for axis, name in enumerate(space.names))
    yield count("all factors", right.all(1))


def read(judge: ZeroShotJudge, images: list[Tensor]) -> Tensor:
    """Eight at a time, if they have one size."""
    size = 8 if len({image.shape for image in images}) == 1 else 1
    batches = (torch.stack(images[start : start + size]) for start in range(0, len(images), size))
    return torch.cat([judge.read(batch).classes for batch in batches])


def unlisted_values(judge: ZeroShotJudge, images: list[Tensor], labels: Tensor) -> Tensor:
    """For each image and factor: whether the judge answers none once the true value is struck off."""
    answers = []
    slots = {piece.factor: piece for piece in judge.wording.pieces[0] if isinstance(piece, Slot)}
    for axis, name in enumerate(judge.factors):
        words = slots[name].words
        template = re.sub(rf"\{{{name}:[^}}]*", "{" + name, judge.templates[0])  # its words become its values
        for code, word in enumerate(words):
            others = [other for other in words if other != word]
            without = replace(judge, factors=judge.factors | {name: others}, templates=[template])
            shown = [image for image, label in zip(images, labels[:, axis], strict=True) if label == code]
            answers.append(read(without, shown)[:, axis] < 0)
    return torch.cat(answers)


def estimate_against_truth(
    judge: ZeroShotJudge, data: Data, images: list[Tensor], cells: Tensor
) -> list[dict]:
    """The ceiling of the held-out cells, as estimated from the seen ones and as measured."""
    batches = zip((image[None] for image in images), cells.split(1), strict=True)
    real = Jury({"judge": judge}).ceiling("real", data.split, batches)
    estimates = estimated_ceiling(data.split, [score for score in real if not score["level"]])
    rate = {score["cell"]: score["value"] for score in estimates if score["metric"] == ESTIMATED}
    held_out = pd.DataFrame(real).query("level > 0 and metric == 'real_accuracy'")
    rates = {"held out, measured": held_out.value, "held out, estimated": held_out.cell.map(rate)}
    return [{"measure": name, "hits": held_out.n @ rates[name], "n": held_out.n.sum()} for name in rates]


def on_real_images(stage: str, dataset: str, root: str) -> Iterator[dict]:
    data = open_real(dataset, root)
    source, space = data.source, data.split.space
    per_cell = PER_CELL[stage].get(dataset, 1)
    rows = np.sort(source.table.some_per_cell("train" if stage == "dev" else "test", per_cell))
    images = [image for batch, _ in full_size_batches(source, rows, "Reading") for image in batch]
    labels, cells = torch.from_numpy(source.table.labels[rows]), torch.from_numpy(source.table.cells[rows])

    if stage == "float32":
        judge = make_judge(space, TEMPLATES[dataset], None, False)
        load_matcher.cache_clear()
        exact = read(judge, images)
        load_matcher.cache_clear()
        rounded = read(judge_for(dataset, space, "SigLIP 2"), images)
        yield {"judge": "SigLIP 2", **count("same reading", (exact == rounded).flatten())}
        yield {"judge": "float32", **count("all factors", (exact == labels).all(1))}
        yield {"judge": "bfloat16", **count("all factors", (rounded == labels).all(1))}
        return

    with seeded(0 if stage == "dev" else 1):
        squares = [F.interpolate(image[None], 64, mode="area") for image in images[:: len(images) // 12]]
        no_object = list(garbage(torch.cat(squares), 1 if stage == "dev" else 2))
    for model in MODELS if stage == "dev" else ["SigLIP 2"]:
        judge = judge_for(dataset, space, model)
        classes = read(judge, images)
        found = [
            *accuracies(space, classes, labels),
            count("none for a real image", (classes < 0).any(1)),
            count("none for no object", (read(judge, no_object) < 0).any(1)),
            count("none for an unlisted value", unlisted_values(judge, images, labels)),
            *estimate_against_truth(judge, data, images, cells),
        ]
        yield from ({"judge": model, **row} for row in found)
    if dataset in DETECTED:
        judge = judge_for(dataset, space, "SigLIP 2", detector=True)
        found = list(accuracies(space, read(judge, images), labels))
        yield from ({"judge": "detector", **row} for row in found)
    if stage == "test":
        if source.photographs:  # at the size of vislab's runs, and without the second judge
            source = open_data(dataset, root).source
            trained = train_linear_judge(source, encoder_for(source, None, None))
        else:
            trained = load_jury(cached_judges(source)).main
        found = list(accuracies(space, trained.read(source.images(rows)).classes, labels))
        yield from ({"judge": "trained", **row} for row in found)


def on_samples(dataset: str, study: str) -> Iterator[dict]:
    """Both judges read the same samples."""
    for arm in ARMS:
        for seed in SEEDS:
            run = Path(study, "runs", f"{arm}+cells-seen", f"seed{seed}")
            split = load_split(run / "split.json")
            samples = open_samples(run / "samples", split, 32, 1, False, "pad")
            held_out = np.flatnonzero(split.levels.ravel()[samples.table.cells])
            rows = samples.table.first_per_cell(held_out, PER_CELL["ranking"][dataset])
            images, labels = samples.images(rows), torch.from_numpy(samples.table.labels[rows])
            zero_shot = judge_for(dataset, split.space, "SigLIP 2")
            for name, judge in (("trained", load_jury(run / "judge.pt").main), ("SigLIP 2", zero_shot)):
                for row in accuracies(split.space, judge.read(images).classes, labels):
                    yield {"arm": arm, "seed": seed, "judge": name, **row}


def main(stage: str, *datasets: str) -> None:
    for number, argument in enumerate(datasets):
        dataset, _, root = argument.partition("=")
        rows = on_samples(dataset, root) if stage == "ranking" else on_real_images(stage, dataset, root)
        table = pd.DataFrame({"dataset": dataset, **row} for row in rows)
        table.to_csv(sys.stdout, index=False, header=number == 0, float_format="%.4g")
        sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
