"""Retrieval accuracy and quality of any run, in the features of any encoder."""

from dataclasses import replace
from pathlib import Path

from vislab.metrics.features.encoders import DEFAULT_ENCODER, Encoder
from vislab.metrics.features.gallery import Gallery
from vislab.metrics.judges.linear import LinearJudge
from vislab.probes.subject import data_of
from vislab.runs.loading import load_run
from vislab.runs.run import Run


def with_gallery(
    path: Path,
    name: str | None,
    size: int | None,
    root: Path | None,
    trust: bool,
    per_cell: int | None = None,
) -> Run:
    """The run with a gallery in that encoder. Only its own gallery needs no dataset."""
    run = load_run(path, trust=trust)
    if run.gallery and not (name or size or per_cell):
        return run
    name = name or (run.gallery.encoder.pinned if run.gallery else DEFAULT_ENCODER)
    encoder = Encoder.find(name, run.tokenizer.image_size, size)
    for part in (run.gallery, run.jury.judges.get("linear")):
        if isinstance(part, Gallery | LinearJudge) and part.encoder.revision == encoder.revision:
            part.encoder = replace(part.encoder, name=encoder.name)  # its folder may have moved
    if run.gallery is None or run.gallery.encoder != encoder or per_cell:
        data = data_of(path, run, root, trust)
        run.gallery = Gallery.build(encoder, data, per_cell, run.tokenizer.reconstruct)
    return run
