"""A generator's run before its first step: its design is checked, and its controls are measured."""

import copy
from dataclasses import replace

import torch

from vislab.errors import require
from vislab.limits import check_limit
from vislab.metrics.evaluator import Evaluator
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.store import cached_judges, detector_of, load_jury, with_own_judge
from vislab.metrics.requests import fit_value_bank
from vislab.models import Captions
from vislab.runs import inputs
from vislab.runs.design import Design, Evaluation
from vislab.runs.job import Job
from vislab.runs.prompts import prompts_for, seen_base
from vislab.runs.run import Run
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.lineage import Lineage
from vislab.tokenizers import Tokenizer
from vislab.tokenizers.store import load_tokenizer


def check_design(job: Job, design: Design, tokenizer: Tokenizer) -> None:
    """Refuse a design that does not fit the job's data or its tokenizer, which need not be trained."""
    source, split, evaluation = job.data.source, job.data.split, design.evaluation
    job.data.check_trainable()
    most = max(evaluation.samples, evaluation.final_samples)
    check_limit("samples", most * len(split.space), "model.evaluation")
    require(
        tokenizer.image_size == source.image_size,
        f"The tokenizer is for images of side {tokenizer.image_size}, "
        f"and the dataset's have {source.image_size}.",
    )
    tokenizer.for_clips(source.frames)
    generator = design.generator(tokenizer, split.space, source.table.exact_numbers, job.seed)
    conditioner = generator.conditioner
    conditioner.check_unseen_values(split.unseen_values)
    sampling = design.sampling.changed(None, generator.objective.sampling_options)
    detector = detector_of(source)
    prompts_for(split, detector.scenes if detector else None, conditioner).check(generator, sampling)
    if isinstance(conditioner, Captions):  # both check every caption, and encode none yet
        inputs.training_conditions(conditioner, job.data)
        conditioner.checked_wordings(conditioner.wordings_for(source))
    for cell in split.cells() if sampling.compose == "seen" else ():
        seen_base(split, list(split.space.codes(cell)))
    require(job.encoder or not evaluation.gallery, "model.evaluation.gallery needs an encoder.")
    if job.ancestor:
        job.ancestor.require_fits(generator)


def jury_of(job: Job, evaluation: Evaluation) -> Jury:
    """Return the dataset's judges and the user's own. The first call trains them, into the cache."""
    source = job.data.source
    own_judge = evaluation.judge or source.judge
    built_in = job.judge or cached_judges(source, evaluation.judge_steps, job.encoder)
    return load_jury(with_own_judge(built_in, own_judge, source), trust=True, own=own_judge)


def new_run(job: Job, design: Design, tokenizer_run: RunFolder, device: torch.device, bf16: bool) -> Run:
    """Return the run at step 0, with its ceilings, its gallery and its floors."""
    data, evaluation = job.data, design.evaluation
    jury = jury_of(job, evaluation)
    tokenizer, spec = load_tokenizer(tokenizer_run / "tokenizer.pt", trust=True)
    tokenizer.for_clips(data.source.frames)
    if not job.ancestor:  # inherited weights need the scale that they trained on
        tokenizer.fit_scale(inputs.training_tokens(tokenizer.to(device), spec, data).vectors)

    evaluator = Evaluator(split=data.split, jury=jury)
    run = design.untrained_run(tokenizer.cpu(), spec, evaluator, data.source.table.exact_numbers, job.seed)
    run.lineage = _lineage(job, tokenizer_run, tokenizer)
    if isinstance(conditioner := run.generator.conditioner, Captions):
        conditioner.set_wordings(conditioner.wordings_for(data.source))
    else:
        fit_value_bank(conditioner, data)

    tokenizer.to(device)
    evaluator.ceilings = inputs.ceilings(tokenizer, spec, data, jury)
    evaluator.ceilings += inputs.metric_ceilings(run.metrics, tokenizer, data)
    if job.encoder:
        evaluator.gallery = inputs.gallery(tokenizer, spec, data, job.encoder, evaluation.gallery)
    untrained = copy.deepcopy(run.generator).eval().requires_grad_(False).to(device)
    _measure_floors(replace(run, generator=untrained, bf16=bf16), evaluation.samples)

    if job.ancestor:
        job.ancestor.initialise(run.generator)
    return run


def _measure_floors(run: Run, n: int) -> None:
    """Keep the scores of n samples a cell in the run's evaluator, as `untrained_` metrics."""
    evaluator = run.evaluator
    samples = run.draw_with_targets(run.all_numbers(n), n, run.seed)
    evaluator.ceilings += run.jury.ceiling("untrained", run.split, samples)
    evaluator.ceilings += run.metric_scores(n, run.seed, prefix="untrained_")
    evaluator.ceilings += run.new_wording_scores(n, run.seed, prefix="untrained_")
    if evaluator.gallery and (pool := run.pool(run.final_samples, run.seed)):
        evaluator.gallery.controls["untrained_"] = pool


def _lineage(job: Job, tokenizer_run: RunFolder, tokenizer: Tokenizer) -> Lineage:
    lineage = Lineage(tokenizer_saw_held_out=_tokenizer_saw_held_out(job, tokenizer))
    if tokenizer.builds_in:
        lineage["tokenizer_builds_in"] = tokenizer.builds_in
    lineage.update(Lineage.inherited(tokenizer_run, job.ancestor))
    return lineage


def _tokenizer_saw_held_out(job: Job, tokenizer: Tokenizer) -> bool | None:
    """None where that is not known: for a tokenizer that was trained elsewhere or on other data."""
    settings, data = job.settings, job.data
    has_weights = tokenizer.is_fitted_to_data or any(True for _ in tokenizer.parameters())
    sees_all = not data.split.levels.any() or len(data.rows("train", [0])) == len(data.rows("train"))
    if not has_weights or sees_all:
        return False
    trained_here = tokenizer.is_fitted_to_data or settings["tokenizer.trainer.max_steps"] != 0
    if not trained_here or settings["tokenizer.data.fingerprint"] != settings["data.fingerprint"]:
        return None
    return settings["tokenizer.data.split"] != settings["data.split"]
