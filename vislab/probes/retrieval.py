"""Retrieval accuracy and quality of any run, in the features of any encoder."""

from dataclasses import replace
from pathlib import Path

from vislab.metrics.features.encoders import DEFAULT_ENCODER, Encoder
from vislab.metrics.gallery import Gallery
from vislab.metrics.judges.linear import LinearJudge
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
    evaluator = run.evaluator
    if evaluator.gallery and not (name or size or per_cell):
        return run
    name = name or (evaluator.gallery.encoder.pinned if evaluator.gallery else DEFAULT_ENCODER)
    encoder = Encoder.find(name, run.tokenizer.image_size, size)
    for part in (evaluator.gallery, run.jury.judges.get("linear")):
        if isinstance(part, Gallery | LinearJudge) and part.encoder.revision == encoder.revision:
            part.encoder = replace(part.encoder, name=encoder.name)  # its folder may have moved
    if evaluator.gallery is None or evaluator.gallery.encoder != encoder or per_cell:
        data = run.training_data.open(root)
        evaluator.gallery = Gallery.build(encoder, data, per_cell, run.tokenizer.reconstruct)
    return run
