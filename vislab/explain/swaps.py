"""When a factor is decided: sampling starts under one cell, and its condition is swapped for a neighbour's.

If the sample shows the new value, the model still took the factor from the condition. If it shows the old
one, the model took it from the image so far, which is all that remembers the first cell.
"""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from vislab.errors import require
from vislab.explain.files import Record, rounded
from vislab.explain.sweeps import direct_sampling, spread
from vislab.models import Causal, Denoising, Masked, Noise, Terms
from vislab.models.objectives.masked import commit_counts
from vislab.progress import slices
from vislab.runs.run import Run
from vislab.runtime import derive_seed
from vislab.splits import Split

MOMENTS = 13  # at which the condition is swapped, at most
LEAST_EFFECT = 0.5  # of the condition on a factor, for the moment of its decision to mean anything


@dataclass
class Schedule:
    unit: str
    levels: list[float]
    """How much of the sample is still open before each step, and then 0."""
    passes: int
    """Through the backbone, in each step."""

    @property
    def steps(self) -> int:
        return len(self.levels) - 1


def sample_swapped(run: Run, before: Tensor, after: Tensor, at: Tensor, draws: Tensor) -> tuple[Tensor, int]:
    """Tokens, and the number of passes through the backbone that they took.

    Sample i has the classes `before[i]` in its first `at[i]` passes, and then `after[i]`. Samples with
    equal `draws` have the same noise. It works on any objective, since it changes the terms in place.
    """
    model, sampling = run.generator, run.sampling_with(direct_sampling(run))
    noise = Noise((derive_seed("swap", run.seed, draw) for draw in draws.tolist()), run.device)
    picks = noise.uniform(before.shape[1])
    terms: list[Terms] = []
    passes = 0

    def make_terms() -> Terms:
        for classes in (before, after):
            condition = model.conditioner.pick_values(classes.to(run.device), picks)
            terms.append(model.guided(condition, sampling.guidance))
        return terms[0]

    def swap(*_: object) -> None:
        nonlocal passes
        current, new = terms
        rows = current.spread(at == passes).to(run.device)
        current.conditions[rows] = new.conditions[rows]
        passes += 1

    with model.backbone.register_forward_pre_hook(swap):
        return run.sample_tokens(make_terms, noise, sampling), passes


def schedule_of(run: Run) -> Schedule:
    """Refuses a run whose condition cannot be swapped."""
    objective, space = run.generator.objective, run.split.space
    require(not run.jury.reads_layouts, "A scene is asked for by its layout, and has no factor to swap.")
    require(
        not (isinstance(objective, Causal) and run.generator.conditioner.entry == "prefix"),
        "A causal model reads a prefix only once, so its condition cannot be swapped later.",
    )
    first, last = torch.zeros(1, len(space.names), dtype=torch.int64), torch.tensor([space.shape]) - 1
    zero = torch.tensor([0])
    swapped, passes = sample_swapped(run, first, last, zero, zero)
    direct, _ = sample_swapped(run, last, last, zero, zero)
    require(
        passes and torch.allclose(swapped.float(), direct.float(), atol=1e-3),
        f"The objective {type(objective).__name__} reads the condition before it calls the backbone.",
    )
    per_step = 1 + (run.sampling.corrector or 0) if isinstance(objective, Denoising) else 1
    levels = np.linspace(1, 0, passes // per_step + 1).tolist()
    if isinstance(objective, Denoising):
        return Schedule("noise level", levels, per_step)
    if isinstance(objective, Masked) and passes <= objective.space.length:
        length = objective.space.length
        committed = accumulate(commit_counts(length, passes), initial=0)
        return Schedule("masked share", [1 - count / length for count in committed], 1)
    return Schedule("undrawn share" if isinstance(objective, Causal) else "share of passes left", levels, 1)


def _pairs(split: Split, axis: int, held_out: bool, n: int) -> tuple[Tensor, Tensor] | None:
    """The classes of n seen cells, and of a seen or held-out neighbour of each along this factor."""
    before = np.argwhere(split.levels == 0).repeat(split.space.shape[axis], axis=0)
    after = before.copy()
    after[:, axis] = np.resize(np.arange(split.space.shape[axis]), len(after))
    fits = (before[:, axis] != after[:, axis]) & ((split.levels[tuple(after.T)] > 0) == held_out)
    if not fits.any():
        return None
    chosen = np.resize(np.random.RandomState(0).permutation(np.flatnonzero(fits)), n)
    return torch.from_numpy(before[chosen]), torch.from_numpy(after[chosen])


def _swap_curve(
    run: Run, schedule: Schedule, moments: list[int], axis: int, before: Tensor, after: Tensor
) -> Record:
    n = len(before)
    draws = torch.arange(n).repeat(len(moments))
    at = torch.tensor(moments).repeat_interleave(n) * schedule.passes
    readings = []
    for batch in slices(len(draws), run.batch_size, "Swapping conditions"):
        pairs = draws[batch]
        tokens, _ = sample_swapped(run, before[pairs], after[pairs], at[batch], pairs)
        readings.append(run.jury.main.read(run.decode(tokens)).classes[:, axis])
    drawn = torch.cat(readings).view(len(moments), n)
    from_condition = (drawn == after[:, axis]).float().mean(1)
    from_image = (drawn == before[:, axis]).float().mean(1)
    has_effect = from_condition[0] - from_condition[-1] >= LEAST_EFFECT
    image_wins = (from_image > from_condition).nonzero()
    return {
        "from_condition": rounded(from_condition.numpy()),
        "from_image": rounded(from_image.numpy()),
        "decided_by_step": moments[int(image_wins[0])] if has_effect and len(image_wins) else None,
    }


def find_decisions(run: Run, n: int) -> Record:
    """n pairs of cells for each factor, swapped for a seen cell, and as many for a held-out one."""
    schedule = schedule_of(run)
    moments = spread(list(range(schedule.steps + 1)), MOMENTS)
    curves = []
    for axis, factor in enumerate(run.split.space.names):
        for target in ("seen", "held out"):
            if pairs := _pairs(run.split, axis, target != "seen", n):
                curve = _swap_curve(run, schedule, moments, axis, *pairs)
                curves.append({"factor": factor, "to": target, **curve})
    require(curves, "No two cells differ in one factor.")
    return {
        "unit": schedule.unit,
        "levels": rounded(schedule.levels),
        "swapped_after_step": moments,
        "samples": n,
        "curves": curves,
    }
