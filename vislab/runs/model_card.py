"""The model card of an export: what the run draws, how well, and how to use it."""

import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from vislab.metrics.scores import Score, summarise
from vislab.models import Captions
from vislab.runs.run import Run
from vislab.runs.store.identity import texts_in
from vislab.tokenizers import Pretrained

CARD = "README.md"
COLUMNS = {
    "accuracy": "Samples",
    "well_formed_accuracy": "And well formed",
    "real_accuracy": "Real images",
    "reconstruction_accuracy": "Reconstructions",
    "untrained_accuracy": "Untrained",
}


def model_card(run: Run, content: dict[str, Any], scores: list[Score]) -> str:
    """`content` is the export's config, and `scores` the run's evaluation at the exported step, if any."""
    summary = summarise(run.split, scores + run.evaluator.ceilings if scores else [])
    conditioner = run.generator.conditioner
    is_named = isinstance(run.tokenizer, Pretrained) and run.tokenizer.commit
    environment = Environment(
        loader=PackageLoader("vislab.runs", "."), undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"text": as_text, "repr": repr}
    return environment.get_template("model_card.jinja").render(
        content,
        run=run,
        columns=COLUMNS,
        levels=summary["levels"],
        samples=max((cell["n"] for cell in summary["cells"]), default=0),
        judge=next(iter(run.jury.judges)),
        held_out=int((run.split.levels > 0).sum()),
        cell=run.split.space.cell_at(int(run.split.levels.argmax())),
        text_encoder=conditioner.encoder_name if isinstance(conditioner, Captions) else None,
        autoencoder=run.tokenizer if is_named else None,
        own_classes=_own_classes([content["model"], content["tokenizer"], content["judges"].get("own")]),
    )


def _own_classes(content: Any) -> list[str]:
    """The class paths from outside vislab, at any depth."""
    if isinstance(content, list):
        return [path for item in content for path in _own_classes(item)]
    if not isinstance(content, dict):
        return []
    own = [path for path in texts_in(content.get("class_path")) if not path.startswith("vislab.")]
    return own + _own_classes(list(content.values()))


def as_text(value: object) -> str:
    """A user's words on one line, with a backslash before all that Markdown or HTML would act on."""
    return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", " ".join(str(value).split()))
