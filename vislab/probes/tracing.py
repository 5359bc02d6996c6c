"""Where a model loses a held-out cell: repair one site at a time, and sample again.

A held-out request has seen donors: a base cell, and for each factor the base with that factor as requested.
Each donor's difference from the base is a main effect, and what the request has beyond them is interaction:

    x(request) = x(base) + sum_f (x(base with f) - x(base)) + interaction
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.errors import VislabError, require
from vislab.metrics.scores import classes_of
from vislab.models import Noise, Objective, Sampling, Tokens, TokenSpace
from vislab.models.heads.base import Composable
from vislab.models.objectives.sequence import TokenObjective
from vislab.probes import figures
from vislab.probes.ablation import Levels, beside_donors, judge, require_patchable
from vislab.probes.adapter import Adapter
from vislab.probes.network import Hook
from vislab.probes.probe import Probe, Result
from vislab.probes.subject import Subject
from vislab.progress import track
from vislab.runs.prompts import seen_base
from vislab.runs.run import Run
from vislab.runtime import derive_seed
from vislab.splits import Split

FIT_IMAGES, FIT_LEVELS = 512, (0.25, 0.5, 0.75, 1.0)  # so many images at each share of masked tokens
RIDGE = 1e-4  # as a share of each feature's mean square
GREEDY = 0.01  # a temperature
ROUNDING = 1e-5  # an effect below this share of the activation is no effect


def traceable_cells(split: Split) -> list[int]:
    """The numbers of the held-out cells that have seen donors."""
    cells = []
    for cell in np.flatnonzero(split.levels.ravel() > 0).tolist():
        with suppress(VislabError):
            seen_base(split, list(split.space.codes(split.space.cell_at(cell))))
            cells.append(cell)
    return cells


def seen_donors(split: Split, classes: Tensor) -> list[Tensor]:
    """For requests (batch, factors): the base, and then the base with each factor as requested."""
    requests, inverse = classes.unique(dim=0, return_inverse=True)
    base = torch.tensor([seen_base(split, codes) for codes in requests.tolist()])[inverse]
    return [base, *(classes.where(axis, base) for axis in torch.eye(classes.shape[1], dtype=torch.bool))]


def interaction(request: Tensor, base: Tensor, *with_factor: Tensor) -> Tensor:
    return request - base - sum(donor - base for donor in with_factor)


def remove_interaction(x: Tensor, factors: int, control_seed: int | None = None) -> Tensor:
    """In a batch of requests and donors. A control is as large, with random signs on its features."""
    request, *donors = x.chunk(factors + 2)
    change = interaction(request, *donors)
    if control_seed is not None:
        random = torch.Generator().manual_seed(derive_seed("controls", control_seed))
        signs = 1 - 2 * (torch.randperm(x.shape[-1], generator=random) % 2)
        change = change * signs.to(change)
    return torch.cat([request - change, *donors])


def site_modules(run: Run, layers: Iterable[int]) -> dict[str, list[nn.Module]]:
    """The modules whose outputs make up each site, from the first to the last."""
    modules = dict(run.generator.backbone.named_modules())
    sites = {"adaln": [module for name, module in modules.items() if name.endswith("modulation")]}
    for name in (f"blocks.{layer}" for layer in layers):
        sites[name] = [modules[name]] if name in modules else []
    sites["output"] = [run.generator.backbone]
    return {site: found for site, found in sites.items() if found}


@contextmanager
def hooked_outputs(modules: Iterable[nn.Module], hook: Hook) -> Iterator[None]:
    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(module.register_forward_hook(lambda _, __, output: hook(output)))
        yield


class Readout(Composable):
    """A head that maps a hidden vector linearly to a token's vector, and takes the nearest code.

    `loss` only gathers the normal equations of a ridge regression, which `solve` then solves.
    """

    def build(self, space: TokenSpace, width: int) -> None:
        self.space = space
        self.xx = torch.zeros(width + 1, width + 1, dtype=torch.float64)
        self.xy = torch.zeros(width + 1, space.dim, dtype=torch.float64)

    def loss(self, hidden: Tensor, target: Tokens) -> Tensor:
        x = F.pad(hidden.cpu().double(), (0, 1), value=1.0)
        self.xx += x.T @ x
        self.xy += x.T @ target.vectors.cpu().double()
        return hidden.new_zeros(())

    def solve(self) -> None:
        penalty = RIDGE * self.xx.diagonal().diag()
        self.weight = (torch.linalg.pinv(self.xx + penalty) @ self.xy).float()

    def predict(self, hidden: Tensor, *inputs: Tensor) -> Tensor:
        return F.pad(hidden.float(), (0, 1), value=1.0) @ self.weight.to(hidden.device)

    def draw(
        self, predict: Callable[..., Tensor], n: int, noise: Noise, temperature: float
    ) -> tuple[Tensor, Tensor]:
        vectors, ids = self.space.complete(predict())
        return vectors if ids is None else ids, vectors.new_zeros(len(noise), n)


def with_readout(subject: Subject, seed: int) -> Run:
    """A copy of the run, whose head is a `Readout` that is fitted to its training images."""
    run = subject.vislab_run("A readout")
    generator: Any = copy.deepcopy(run.generator)
    readout = generator.objective.head = Readout()
    readout.build(generator.objective.space, generator.backbone.width)
    refitted = Subject(replace(run, generator=generator), subject.data)
    random = np.random.default_rng(seed)
    for level in FIT_LEVELS:
        rows = random.choice(subject.data.rows("train", [0]), FIT_IMAGES)
        for batch in refitted.passes(rows, rows, np.arange(len(rows)), level, seed):
            batch.record([])
    readout.solve()
    return refitted.vislab_run("A readout")


@dataclass(kw_only=True)
class Trace(Probe):
    """Samples held-out cells with the interaction removed at one site, or with the head replaced.

    The sites are `adaln` (every shift, scale and gate), each block's residual stream, and the backbone's
    `output`. In a model with a token head, `head` replaces that by a linear readout, and its control is the
    model's own head sampled greedily. All sample from the same random numbers.
    Here `n` counts samples of a cell, and `noise` is where the size of the interaction is measured.
    """

    noise: float = 1.0

    name, images = "trace", 512

    def check(self, split: Split, depth: int, objective: Objective, sampling: Sampling) -> None:
        super().check(split, depth, objective, sampling)
        require_patchable(split, objective, sampling, "Leave this run out of the probe trace.")
        require(
            traceable_cells(split),
            "The probe trace needs a held-out cell that seen cells add up to, one factor at a time. "
            "This split has none, so hold out a corner.",
        )

    def check_adapter(self, adapter: Adapter) -> None:
        raise VislabError(
            "Trace draws samples, which an adapter cannot. Run your own sampler inside `hooked`."
        )

    @torch.no_grad()
    def interaction_size(self, subject: Subject, modules: Sequence[nn.Module]) -> float | None:
        """The interaction's norm over that of `request - base`, on training images at the level `noise`."""
        run = subject.vislab_run("Trace")
        conditioner = run.generator.conditioner
        cells = torch.tensor(traceable_cells(run.split)).repeat(self.per_cell(subject))
        rows = np.random.default_rng(self.seed).choice(subject.data.rows("train", [0]), len(cells))
        passes = subject.passes(rows, rows, np.arange(len(rows)), self.noise, self.seed)
        squares = torch.zeros(3)
        for batch, classes in zip(passes, classes_of(cells, run.split).split(run.batch_size), strict=True):
            picks = Noise(batch.seeds, run.device).uniform(classes.shape[1])
            activations = []
            for asked in (classes, *seen_donors(run.split, classes)):
                condition = conditioner(conditioner.pick_values(asked.to(run.device), picks))
                outputs: list[Tensor] = []
                with hooked_outputs(modules, outputs.append):
                    replace(batch, condition=condition).record([])
                activations.append(torch.cat([output.flatten() for output in outputs]).float().cpu())
            request, base, *_ = activations
            squares += torch.stack([interaction(*activations), request - base, base]).square().sum(1)
        beyond, effect, size = squares.sqrt().tolist()
        return round(beyond / effect, 4) if effect > ROUNDING * size else None

    def measure(self, subject: Subject) -> Result:
        run = subject.vislab_run("Trace")
        layers, factors = self.scope(subject)
        n, cells = self.per_cell(subject), traceable_cells(run.split)
        numbers = [cell * n + index for cell in cells for index in range(n)]

        def judged(model: Run, site: str | None = None, control_seed: int | None = None) -> Levels:
            if site is None:
                return judge(model, model.draw(numbers, n, self.seed), factors)
            samples = beside_donors(model, partial(seen_donors, run.split), numbers, n, self.seed)
            hook = partial(remove_interaction, factors=len(run.split.space.names), control_seed=control_seed)
            with hooked_outputs(site_modules(model, layers)[site], hook):
                return judge(model, samples, factors)

        sites = site_modules(run, layers)
        sizes = {site: self.interaction_size(subject, modules) for site, modules in sites.items()}
        intact = judged(run)
        repairs = {}
        for site in track(list(sites), "Repairing"):
            repairs[site] = {"repaired": judged(run, site), "control": judged(run, site, self.seed)}
        if isinstance(run.generator.objective, TokenObjective):
            refitted = with_readout(subject, self.seed)
            greedy = replace(run, sampling=replace(run.sampling, temperature=GREEDY))
            repairs["head"] = {"repaired": judged(refitted), "control": judged(greedy)}
            if "adaln" in sites:
                both, control = judged(refitted, "adaln"), judged(refitted, "adaln", self.seed)
                repairs["adaln+head"] = {"repaired": both, "control": control}

        summary = {f"interaction.{site}": sizes[site] for site in reversed(sizes)}
        for level in reversed(intact):
            for name, repair in repairs.items():
                for kind, suffix in (("repaired", ""), ("control", ".control")):
                    gain = repair[kind][level]["accuracy"] - intact[level]["accuracy"]
                    summary[f"level{level}.{name}{suffix}"] = gain
        names = [run.split.space.format(run.split.space.cell_at(cell)) for cell in cells]
        return {"summary": summary, "cells": names, "intact": intact, "repairs": repairs}

    def draw(self, results: dict[str, Result]) -> Iterator[tuple[str, Figure]]:
        yield "trace", figures.repairs(results)
