"""Whether the heads or neurons that a probe found cause anything: change them, and sample again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Literal

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from vislab.errors import VislabError, require, require_known
from vislab.metrics.scores import CORE, Batch, Judged, classes_of, summarise
from vislab.models import Noise, Objective, Sampling, Terms
from vislab.probes import figures
from vislab.probes.adapter import Adapter
from vislab.probes.circuits import Circuits, require_share, strongest
from vislab.probes.heads import CrossHeads, Heads, responding
from vislab.probes.hooks import Hook, hooked
from vislab.probes.probe import Probe, Result, require_whole
from vislab.probes.subject import ABSENT, Subject
from vislab.progress import track
from vislab.runs.run import Run
from vislab.runtime import derive_seed, on_device
from vislab.splits import FactorSpace, Split

SHARES = {"heads": 0.25, "cross-heads": 0.25, "neurons": 0.1}
FINDERS: dict[str, type[Heads | Circuits]] = {"heads": Heads, "cross-heads": CrossHeads, "neurons": Circuits}
METHODS = ("mean", "zero", "patch")
MEAN_IMAGES = 256
Levels = dict[str, dict[str, float]]


def _replace(chosen: Tensor, value: Tensor | None, x: Tensor) -> Tensor:
    """Without a value, the first half of the batch takes the chosen units from the second."""
    if value is None:
        value = torch.cat([x.chunk(2)[1]] * 2)
    return torch.where(chosen, value, x)


def beside_donors(
    run: Run, donors_of: Callable[[Tensor], Iterable[Tensor]], numbers: Sequence[int], n: int, seed: int
) -> Iterator[Batch]:
    """Samples for activation patching. In each batch the donors follow the requests, with a weight of 0.

    `donors_of` maps the requested classes (batch, factors) to those of each donor. A donor sees the same
    unfinished image as its request, and has the same exact values where it has the same class.
    """
    model, sampling = run.generator, run.sampling_with()

    def guided(classes: Tensor, picks: Tensor) -> Terms:
        condition = model.conditioner.pick_values(classes.to(run.device), picks)
        return model.guided(condition, sampling.guidance)

    def make_terms(classes: Tensor, noise: Noise) -> Terms:
        picks = noise.uniform(classes.shape[1])
        recipient = guided(classes, picks)
        donors = [guided(donor, picks).conditions for donor in donors_of(classes)]
        coefficients = recipient.coefficients + (0.0,) * len(recipient.coefficients) * len(donors)
        return Terms(coefficients, torch.cat([recipient.conditions, *donors]))

    for cells, noise in run.batches(numbers, n, seed):
        tokens = run.sample_tokens(partial(make_terms, classes_of(cells, run.split), noise), noise, sampling)
        yield run.decode(tokens), cells


def _next_values(space: FactorSpace, moved: list[str], classes: Tensor) -> list[Tensor]:
    """One donor, which has the next value of each factor in `moved`."""
    shift = torch.tensor([name in moved for name in space.names])
    return [(classes + shift) % torch.tensor(space.shape)]


def require_patchable(split: Split, objective: Objective, sampling: Sampling, advice: str) -> None:
    head = getattr(objective, "head", None)
    is_indirect = split.counts or sampling.compose or sampling.contrast or sampling.overprompt
    require(
        not (is_indirect or (head and not head.composes)),
        "Patching needs a run that draws a cell directly from its factors, with a head that takes "
        f"guidance. {advice}",
    )


def judge(run: Run, samples: Iterable[Judged], factors: list[str]) -> Levels:
    """The accuracies of these samples at each level, in all factors and in each."""
    metrics = [*CORE, *(f"accuracy.{factor}" for factor in factors)]
    with on_device(run.device):
        levels = summarise(run.split, run.evaluator.scores(samples))["levels"]
    return {level: {metric: scores[metric] for metric in metrics} for level, scores in levels.items()}


@dataclass(kw_only=True)
class Ablate(Probe):
    """Each factor's units are changed in turn, and then those that several factors share.

    Every set is compared with sets of as many units in each layer, drawn at random. All sample from the same
    random numbers. Here `n` counts samples of a cell.

    Args:
        units: The neurons of `Circuits`, the heads of `Heads`, or those of the cross-attention.
        method: Set them to their mean on real images, to zero, or to what they are under another value of
            the factor.
        share: The most that a factor's set takes of a layer. By default 0.1 of neurons or 0.25 of heads.
        controls: Random sets for each set.
    """

    units: Literal["heads", "cross-heads", "neurons"] = "neurons"
    method: Literal["mean", "zero", "patch"] = "mean"
    share: float | None = None
    controls: int = 3

    name, images = "ablate", 256

    def __post_init__(self) -> None:
        super().__post_init__()
        require_known("units", [self.units], SHARES)
        require_known("method", [self.method], METHODS)
        require_share(1 if self.share is None else self.share)
        require_whole("controls", self.controls, 1)

    def check(self, split: Split, depth: int, objective: Objective, sampling: Sampling) -> None:
        super().check(split, depth, objective, sampling)
        if self.method == "patch":
            require_patchable(split, objective, sampling, "Use the method mean or zero.")

    def check_adapter(self, adapter: Adapter) -> None:
        raise VislabError(
            "Ablate draws samples, which an adapter cannot. Run your own sampler inside `hooked`."
        )

    def finder(self, subject: Subject) -> Heads | Circuits:
        """The probe that says which units matter to a factor."""
        layers, factors = self.scope(subject)
        kind = FINDERS[self.units]
        return kind(noise=self.noise, seed=self.seed, layers=layers, factors=factors)

    def find(self, subject: Subject) -> Tensor:
        """(factors + 1, layers, units): each factor's units, and last the shared ones."""
        _, factors = self.scope(subject)
        finder, share = self.finder(subject), self.share or SHARES[self.units]
        if isinstance(finder, Heads):
            response, p = finder.responses(subject, "both")
            scores = (response * responding(response, p, finder.floor)).permute(2, 0, 1)
            second = scores.sort(0).values[-2] if len(factors) > 1 else 0 * scores[0]
            return strongest(torch.cat([scores, second[None]]), share)
        sizes = [len(subject.run.split.space.factors[name]) for name in factors]
        influence, _ = finder.influence(subject)
        by_factor = influence.mean(0).split(sizes)
        chosen = strongest(torch.stack([concepts.mean(0) for concepts in by_factor]), share)
        shared = chosen.sum(0, keepdim=True) > 1
        return torch.cat([chosen, shared])

    def replacements(self, subject: Subject, names: list[str]) -> list[Tensor | None]:
        if self.method != "mean":
            return [torch.tensor(0.0) if self.method == "zero" else None] * len(names)
        rounds = subject.rounds(max(1, MEAN_IMAGES // len(subject.run.split.space)))
        rows = rounds[rounds != ABSENT]
        passes = subject.passes(rows, rows, rows, self.noise, self.seed)
        means = torch.cat([subject.pooled(batch, names) for batch in passes]).mean(0)
        return list(means.unsqueeze(-2).to(subject.run.device))

    def measure(self, subject: Subject) -> Result:
        run = subject.vislab_run("Ablate")
        _, factors = self.scope(subject)
        n = self.per_cell(subject)
        names = self.finder(subject).site_names(subject)
        values = self.replacements(subject, names)

        def judged(chosen: Tensor | None = None, moved: list[str] | None = None) -> Levels:
            hooks: dict[str, Hook] = {}
            if chosen is not None:
                masks = (chosen if self.units == "neurons" else chosen[..., None, None]).to(run.device)
                hooks = {name: partial(_replace, masks[i], values[i]) for i, name in enumerate(names)}
            samples: Iterable[Judged] = run.draw_with_targets(run.all_numbers(n), n, self.seed)
            if moved and self.method == "patch":
                donors_of = partial(_next_values, run.split.space, moved)
                samples = beside_donors(run, donors_of, run.all_numbers(n), n, self.seed)
            with hooked(run, hooks):
                return judge(run, samples, factors)

        intact = judged()
        sets = []
        random = torch.Generator().manual_seed(derive_seed("controls", self.seed))
        for chosen, factor in track(list(zip(self.find(subject), [*factors, None], strict=True)), "Ablating"):
            moved = [factor] if factor else factors
            orders = torch.rand(self.controls, *chosen.shape, generator=random).argsort(-1)
            masks = [chosen, *(chosen.gather(1, order) for order in orders)]
            ablated, *controls = [judged(mask, moved) if mask.any() else intact for mask in masks]
            units = [in_layer.nonzero()[:, 0].tolist() for in_layer in chosen]
            sets.append({"factor": factor, "units": units, "found": ablated, "random": controls})
        return {"summary": _summary(sets, list(intact)), "intact": intact, "sets": sets}

    def draw(self, results: dict[str, Result]) -> Iterator[tuple[str, Figure]]:
        for number, (label, result) in enumerate(results.items()):
            yield f"ablate-{number}", figures.ablation(f"{label}: {self.units}, {self.method}", result)


def _summary(sets: list[Result], levels: list[str]) -> dict[str, float | None]:
    """Changes against the random sets: in a set's own factor, in the others, and under the shared units.

    An empty set measures nothing, so it is left out.
    """
    *by_factor, shared = sets
    groups: dict[str, list[tuple[Result, str]]] = {"own": [], "others": [], "shared": [(shared, "accuracy")]}
    for unit_set, scored in product(by_factor, repeat=2):
        kind = "own" if unit_set is scored else "others"
        groups[kind].append((unit_set, f"accuracy.{scored['factor']}"))
    summary = {}
    for level, (kind, group) in product(levels, groups.items()):
        changes = []
        for unit_set, metric in group:
            if any(unit_set["units"]):
                baseline = np.mean([control[level][metric] for control in unit_set["random"]])
                changes.append(unit_set["found"][level][metric] - baseline)
        summary[f"level{level}.{kind}"] = float(np.mean(changes)) if changes else None
    return summary
