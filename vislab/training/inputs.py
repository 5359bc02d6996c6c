"""What a generator trains on and is measured against: tokens, conditions and ceilings."""

from pathlib import Path

import numpy as np
import torch

from vislab.datasets.selection import Data
from vislab.datasets.source import Rows, Table
from vislab.metrics.scores import CEILING_IMAGES, Jury, Score, real_ceiling, source_batches
from vislab.models.conditioning import Condition
from vislab.runtime import load_tensors, save_tensors, weights_fingerprint
from vislab.storage import cached, fingerprint
from vislab.tokenizers import Tokenizer


def exact_numbers(table: Table) -> list[int]:
    return [len(table.exact.get(name, ())) for name in table.space.names]


def conditions(table: Table, rows: Rows) -> Condition:
    columns = [column[rows] for name in table.space.names for column in table.exact.get(name, {}).values()]
    exact = np.array(columns, dtype=np.float32).reshape(len(columns), len(rows)).T
    return Condition(torch.from_numpy(table.labels[rows]), torch.from_numpy(exact.copy()))


def cached_tokens(tokenizer: Tokenizer, spec: object, data: Data, rows: Rows) -> torch.Tensor:
    """The unscaled vectors of `rows`, computed once."""

    def build(folder: Path) -> None:
        batches = source_batches(data.source, rows, "Tokenizing")
        raw = [tokenizer.encode_raw(images.to(tokenizer.mean.device)).cpu() for images, _ in batches]
        save_tensors(folder / "tokens.pt", {"raw": torch.cat(raw)})

    weights = {name: value for name, value in tokenizer.state_dict().items() if name not in ("mean", "std")}
    key = fingerprint(spec, weights_fingerprint(weights), data.source.fingerprint, rows.tolist())
    return load_tensors(cached("tokens", key, build) / "tokens.pt")["raw"]


def ceilings(jury: Jury, tokenizer: Tokenizer, data: Data) -> list[Score]:
    """How the judges score real images that nothing trained on, and those images' reconstructions."""
    rows = data.source.table.some_per_cell("test", CEILING_IMAGES)
    rebuilt = (
        (tokenizer.reconstruct(images.to(tokenizer.mean.device)), cells)
        for images, cells in source_batches(data.source, rows, "Judging reconstructions")
    )
    return real_ceiling(jury, data) + jury.ceiling("reconstruction", data.split, rebuilt)
