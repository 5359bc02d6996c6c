"""Stopping a new study before any generator trains, if a tokenizer that the user left alone is poor."""

from pathlib import Path

import pandas as pd

from vislab.faults import Fault
from vislab.runs import inputs
from vislab.runs.job import Job
from vislab.runs.starting import jury_of
from vislab.runtime import on_device
from vislab.studies.report.doubts import Doubt, doubts_at, finding
from vislab.studies.report.figures import reconstructions
from vislab.studies.statistics import by_level, per_seed
from vislab.studies.workers.pool import Stop
from vislab.tokenizers import Tokenizer
from vislab.tokenizers.store import load_tokenizer
from vislab.training.execute import assemble, trained_tokenizer


def check_reconstructions(job: Job, study: Path) -> None:
    """Draw the reconstructions of the job's tokenizer, and stop the study if they are poor at some level."""
    data = job.data
    with on_device(job.device):
        tokenizer, spec = load_tokenizer(trained_tokenizer(job) / "tokenizer.pt", trust=True)
        tokenizer.for_clips(data.source.frames).to(job.device)
        jury = jury_of(job, assemble(job).model.evaluation)
        ceilings = inputs.ceilings(tokenizer, spec, data, jury)  # cached, so the runs do not repeat it
        picture = reconstructions.picture_of(study, job.settings)
        reconstructions.draw(picture, tokenizer, data)

    if not ceilings:  # the dataset is too small to have test images
        return
    scores = per_seed(by_level(pd.DataFrame(ceilings).assign(arm="", seed=job.seed, step=0)))
    raised = [doubt for level in scores.level for doubt in doubts_at(scores, "", level)]
    if poor := [doubt for doubt in raised if doubt.fault is Fault.POOR_TOKENIZER]:
        raise Stop(_message(poor, picture, tokenizer, job))


def _message(poor: list[Doubt], picture: Path, tokenizer: Tokenizer, job: Job) -> str:
    name = job.config["tokenizer"]["config"]
    mends = {}
    patch = tokenizer.image_size // tokenizer.grid[-1]
    if "tokenizer.model.tokenizer.patch" in job.settings and patch >= 4:
        mends[f"tokenizer.model.tokenizer.patch={patch // 2}"] = "for finer tokens, which take longer"
    mends["tokenizer.config=NAME"] = "for another tokenizer"
    mends[f"tokenizer.config={name}"] = "to go on with this one"
    return "\n".join(
        [
            f"The study stopped before any generator trained, as the tokenizer {name} loses too much.",
            *map(finding, poor),
            f"See real images beside their reconstructions in {picture}",
            "Repeat the same command with one of these (from Python, in `settings`):",
            *(f"  --set {setting}   {purpose}" for setting, purpose in mends.items()),
        ]
    )
