"""Retrieval accuracy and quality of any run, in the features of any encoder."""

from dataclasses import replace
from pathlib import Path

from vislab.datasets.selection import SOURCES, Data, open_data
from vislab.errors import require
from vislab.metrics.encoders import DEFAULT_ENCODER, Encoder
from vislab.metrics.gallery import Gallery
from vislab.metrics.linear import LinearJudge
from vislab.runtime import load_tensors
from vislab.training.folder import RunFolder
from vislab.training.run import Run, load_run


def data_of(folder: RunFolder, run: Run, root: Path | None, trust: bool) -> Data:
    """The dataset that a run trained on, from `root` if it has moved."""
    of = load_tensors(folder.checkpoint)["config"]["data"]
    name = of["dataset"]
    require(trust or name in SOURCES, f"{name} is code from outside vislab. If you trust it, pass --trust.")
    data = open_data(name, root or of["root"], run.split, options=of["options"])
    require(
        data.source.fingerprint == folder.provenance()["fingerprints"]["data"],
        f"{root or of['root']} is not the data that {folder.path} trained on. Name that with --root.",
    )
    return data


def with_gallery(path: Path, name: str | None, size: int | None, root: Path | None, trust: bool) -> Run:
    """The run with a gallery in that encoder. Only its own gallery needs no dataset."""
    run = load_run(path, trust=trust)
    if run.gallery and not (name or size):
        return run
    name = name or (run.gallery.encoder.pinned if run.gallery else DEFAULT_ENCODER)
    encoder = Encoder.find(name, run.tokenizer.image_size, size)
    for part in (run.gallery, run.jury.linear):
        if isinstance(part, Gallery | LinearJudge) and part.encoder.revision == encoder.revision:
            part.encoder = replace(part.encoder, name=encoder.name)  # its folder may have moved
    if run.gallery is None or run.gallery.encoder != encoder:
        data = data_of(RunFolder(path), run, root, trust)
        run.gallery = Gallery.build(encoder, data, reconstruct=run.tokenizer.reconstruct)
    return run
