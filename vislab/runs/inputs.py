"""What a generator trains on and is measured against: tokens, ceilings and a gallery."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vislab.datasets.inspect.sheets import save_sheet
from vislab.datasets.registry import Data
from vislab.datasets.source import Rows
from vislab.io.cache import cached
from vislab.io.digests import fingerprint
from vislab.io.json_files import read_json, write_json
from vislab.metrics.evaluator import CEILING_IMAGES, real_ceiling
from vislab.metrics.features.encoders import Encoder
from vislab.metrics.gallery import Gallery
from vislab.metrics.judges.jury import Jury
from vislab.metrics.metric import METRIC_IMAGES, Metric, metric_scores
from vislab.metrics.requests import conditions
from vislab.metrics.scores import Score, judged_batches, source_batches
from vislab.models import Captions, Conditioning
from vislab.models.conditioning import Condition
from vislab.tokenizers import Tokenizer
from vislab.tokenizers.base import Tokens
from vislab.tokenizers.store import unscaled_fingerprint
from vislab.user_code import code_of


def _key(tokenizer: Tokenizer, spec: object, data: Data, *more: object) -> str:
    code = [*code_of(tokenizer), *code_of(data.source)]
    return fingerprint(spec, unscaled_fingerprint(tokenizer), data.source.fingerprint, *more, *code)


def training_tokens(tokenizer: Tokenizer, spec: object, data: Data) -> Tokens:
    """Return the unscaled tokens of the seen training images, which are mapped from the cache."""
    space, rows = tokenizer.space(), data.rows("train", levels=[0])

    def build(folder: Path) -> None:
        with (folder / "vectors").open("wb") as vector_file, (folder / "ids").open("wb") as id_file:
            for images, _ in source_batches(data.source, rows, "Tokenizing"):
                raw = tokenizer.encode_raw(images.to(tokenizer.mean.device)).float()
                vector_file.write(raw.cpu().numpy().tobytes())
                if (ids := tokenizer.from_raw(raw).ids) is not None:
                    id_file.write(ids.cpu().numpy().tobytes())

    def mapped(name: str, kind: type, *shape: int) -> torch.Tensor:
        return torch.from_numpy(np.memmap(folder / name, kind, "c", shape=(len(rows), *shape)))

    folder = cached("tokens", _key(tokenizer, spec, data, rows.tolist(), "mapped"), build)
    vectors = mapped("vectors", np.float32, space.length, space.dim)
    return Tokens(vectors, None if space.codebook is None else mapped("ids", np.int64, *space.id_shape))


def training_conditions(conditioner: Conditioning, data: Data) -> Condition:
    """Return the conditions of the seen training images."""
    rows = data.rows("train", levels=[0])
    if isinstance(conditioner, Captions):
        return conditioner.of_images(data.source, rows)
    return conditions(data.source.table, rows)


def ceilings(tokenizer: Tokenizer, spec: object, data: Data, jury: Jury) -> list[Score]:
    """How the judges score real images that nothing trained on, and those images' reconstructions."""
    rows = data.source.table.some_per_cell("test", CEILING_IMAGES)

    def build(folder: Path) -> None:
        batches = judged_batches(data.source, rows, "Judging reconstructions")
        rebuilt = ((tokenizer.reconstruct(batch[0]), *batch[1:]) for batch in batches)
        write_json(folder / "rebuilt.json", jury.ceiling("reconstruction", data.split, rebuilt))

    key = _key(tokenizer, spec, data, data.split.fingerprint, jury.fingerprints, rows.tolist())
    return real_ceiling(jury, data) + read_json(cached("ceilings", key, build) / "rebuilt.json")


def metric_ceilings(metrics: Sequence[Metric], tokenizer: Tokenizer, data: Data) -> list[Score]:
    """The user's metrics on real images that nothing trained on, and on their reconstructions."""
    table = data.source.table
    rows = table.some_per_cell("test", METRIC_IMAGES)
    cells = table.cells[rows]

    def by_cell(transform: Callable[[Tensor], Tensor]) -> Iterator[tuple[int, Tensor]]:
        for cell in np.unique(cells).tolist():
            yield cell, transform(data.source.images(rows[cells == cell])).cpu()

    real = metric_scores(metrics, data.split, by_cell(torch.clone), "real_")
    return real + metric_scores(metrics, data.split, by_cell(tokenizer.reconstruct), "reconstruction_")


def gallery(
    tokenizer: Tokenizer, spec: object, data: Data, encoder: Encoder, per_cell: int | None
) -> Gallery:
    def build(folder: Path) -> None:
        Gallery.build(encoder, data, per_cell, tokenizer.reconstruct).save(folder / "gallery.pt")

    key = _key(tokenizer, spec, data, data.split.fingerprint, encoder.record, per_cell)
    return Gallery.load(cached("galleries", key, build) / "gallery.pt")


def save_reconstructions(path: Path, tokenizer: Tokenizer, data: Data, rows: Rows) -> None:
    """Draw a sheet in which each of these images is followed by its reconstruction."""
    pairs = [
        torch.stack([images, tokenizer.reconstruct(images).cpu()], dim=1)
        for images, _ in source_batches(data.source, rows, "Reconstructing")
    ]
    cells = data.source.table.cells[rows].repeat(2).tolist()
    save_sheet(path, data.split, torch.cat(pairs).flatten(0, 1), cells, group=2)
