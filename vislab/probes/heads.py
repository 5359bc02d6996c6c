"""Which factors each attention head responds to, and how many heads respond to several."""

import base64
import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional as F

from vislab.datasets.images import to_frames
from vislab.datasets.source import Rows
from vislab.errors import require
from vislab.models import Causal
from vislab.probes import figures
from vislab.probes.adapter import Adapter
from vislab.probes.probe import Probe, Result
from vislab.probes.subject import ABSENT, Subject
from vislab.progress import track
from vislab.splits import Split

PERMUTATIONS, ALPHA = 199, 0.01  # so that ALPHA is the exact rate of false positives
FLOORS = [step / 20 for step in range(21)]
SOURCES = ("both", "image", "condition")
CHUNK = 128  # inputs held at once, or one round if that is more
ATTENTION_DRAWS = 16
Outputs = Callable[[slice], Tensor]
"""The heads' outputs (inputs, heads, dim) for these rounds, without their absent places."""


def contrasts(outputs: Outputs, present: Tensor, axes: Sequence[int], seed: int) -> tuple[Tensor, Tensor]:
    """Each head's response to each factor, and its p value, both as (heads, factors).

    The response is the mean cosine of centred outputs over pairs that share the factor, less that over pairs
    that differ in it. `present` (rounds, *space.shape) marks the inputs. A factor uses only whole lines along
    its axis, so the others are balanced, and the null permutes its labels within such lines.

    The cosines of all pairs from two sets add up to the dot product of the sets' sums of unit vectors.
    So one sum for each value and permutation is all that is kept, however many inputs there are.
    """
    size = max(1, CHUNK // present[0].numel())
    chunks = [slice(start, start + size) for start in range(0, len(present), size)]
    mean = sum(outputs(chunk).double().sum(0) for chunk in track(chunks, "Centring")) / present.sum()
    floor = 1e-5 * mean.norm(dim=-1, keepdim=True)
    random = torch.Generator().manual_seed(seed)
    whole_lines = [present.all(axis + 1, keepdim=True).expand_as(present) for axis in axes]
    sums = [torch.zeros(1 + PERMUTATIONS, present.shape[axis + 1], *mean.shape) for axis in axes]
    self_pairs = torch.zeros(len(axes), len(mean))  # the cosines of inputs with themselves
    for chunk in track(chunks, "Comparing"):
        in_chunk = present[chunk]
        centred = outputs(chunk) - mean
        unit = (F.normalize(centred, dim=-1) * (centred.norm(dim=-1, keepdim=True) > floor)).float()
        for factor, axis in enumerate(axes):
            keys = torch.rand(1 + PERMUTATIONS, *in_chunk.shape, generator=random)
            keys[0] = 0  # the true labels
            labels = keys.argsort(dim=axis + 2, stable=True)[:, in_chunk]
            used = whole_lines[factor][chunk][in_chunk]
            member = F.one_hot(labels[:, used], in_chunk.shape[axis + 1]).float()
            sums[factor] += torch.einsum("piv,ihd->pvhd", member, unit[used])
            self_pairs[factor] += unit[used].square().sum((0, 2))
    responses = []
    for by_value, diagonal, used in zip(sums, self_pairs, whole_lines, strict=True):
        values = by_value.shape[1]
        per_value = int(used.sum()) // values
        within = by_value.double().square().sum((1, 3))
        total = by_value.double().sum(1).square().sum(2)
        sharing = (within - diagonal) / (values * per_value * (per_value - 1))
        differing = (total - within) / (values * (values - 1) * per_value**2)
        responses.append(sharing - differing)
    response = torch.stack(responses, dim=2)
    return response[0], (response >= response[0] - 1e-6).double().mean(0)


def responding(response: Tensor, p: Tensor, floor: float) -> Tensor:
    return (p <= ALPHA) & (response > floor)


def mixing(response: Tensor, p: Tensor) -> float | None:
    """The share of all significant response (..., factors) that is not to a head's strongest factor.

    Unlike the share of polysemantic heads, it needs no floor, and is not coarse where heads are few.
    """
    significant = response * responding(response, p, 0)
    total = significant.sum()
    return float(1 - significant.amax(-1).sum() / total) if total else None


@dataclass(kw_only=True)
class Heads(Probe):
    """A head responds to a factor if it passes a permutation test and `floor`. To two, it is polysemantic.

    Args:
        floor: The least response that counts. A head that codes one binary factor alone has 2.
        cell: The cell whose attention maps are drawn. By default one of the highest level.
    """

    floor: float = 0.1
    cell: str | None = None

    name, images, with_untrained = "heads", 512, True
    reads = "heads"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.floor, Real) and 0 <= self.floor <= 2, "floor must be a number from 0 to 2.")

    def check_scope(self, split: Split, depth: int) -> None:
        super().check_scope(split, depth)
        if self.cell is not None:
            split.space.codes(self.cell)

    def check_adapter(self, adapter: Adapter) -> None:
        super().check_adapter(adapter)
        require(self.cell is None, "An adapter gives no attention maps, so leave out `cell`.")

    def responses(self, subject: Subject, source: str) -> tuple[Tensor, Tensor]:
        """Responses and p values (layers, heads, factors). `source` varies: image, condition or both."""
        layers, factors = self.scope(subject)
        rounds = subject.rounds(self.per_cell(subject))
        anchored = subject.anchored(rounds)
        present = rounds != ABSENT
        image_rows = rounds if source in ("both", "image") else anchored
        condition_rows = rounds if source in ("both", "condition") else anchored
        axes = [subject.run.split.space.names.index(name) for name in factors]
        for name, axis in zip(factors, axes, strict=True):
            lines = present.all(axis + 1).sum()
            log_orders = math.lgamma(present.shape[axis + 1] + 1)
            require(  # with fewer distinct permutations, even a perfect head could fail the test
                (lines - 1) * log_orders > math.log(10 / ALPHA),
                f"Too few test images differ in {name} alone. Raise -n, add some, or choose --factors.",
            )
        names = self.site_names(subject)

        def outputs(chunk: slice) -> Tensor:
            images = image_rows[chunk][present[chunk]]
            conditions = condition_rows[chunk][present[chunk]]
            draws = rounds[chunk][present[chunk]]
            passes = subject.passes(images, conditions, draws, self.noise, self.seed)
            return torch.cat([subject.pooled(batch, names) for batch in passes]).flatten(1, 2)

        response, p = contrasts(outputs, torch.from_numpy(present), axes, self.seed)
        return response.unflatten(0, (len(layers), -1)), p.unflatten(0, (len(layers), -1))

    def measure(self, subject: Subject) -> Result:
        subject.common_width(self.site_names(subject))
        attention = None if isinstance(subject.run, Adapter) else self.attention(subject)
        sources, overall = {}, {}
        for source in SOURCES:
            response, p = self.responses(subject, source)
            count = responding(response, p, self.floor).sum(2)
            shares = {"none": count == 0, "one": count == 1, "several": count > 1}
            overall[source] = {
                "polysemantic": float(shares["several"].double().mean()),
                "silent": float(shares["none"].double().mean()),
                "mixing": mixing(response, p),
            }
            sources[source] = {
                "response": response.round(decimals=4).tolist(),
                "p": p.round(decimals=4).tolist(),
                **{name: mask.double().mean(1).tolist() for name, mask in shares.items()},
                "curve": [
                    (responding(response, p, floor).sum(2) > 1).double().mean(1).tolist() for floor in FLOORS
                ],
            }
        names = ("polysemantic", "silent", "mixing") if response.shape[2] > 1 else ("silent",)
        summary = {
            name + ("" if source == "both" else f".{source}"): overall[source][name]
            for name in names
            for source in SOURCES
        }
        about = {"false_positive_rate": ALPHA, "floors": FLOORS}
        return {"summary": summary, **about, "sources": sources, "attention": attention}

    def attention(self, subject: Subject) -> Result:
        """The attention that each token of one image gets, as the mean over queries and draws of noise."""
        run = subject.vislab_run("An attention map")
        split = run.split
        rows = subject.rounds(1)[0]
        highest = np.unravel_index(np.where(rows == ABSENT, -1, split.levels).argmax(), rows.shape)
        codes = split.space.codes(self.cell) if self.cell else tuple(map(int, highest))
        require(rows[codes] != ABSENT, f"The cell {self.cell} has no test image.")
        row: Rows = np.full(ATTENTION_DRAWS, rows[codes])
        names = [f"blocks.{layer}.attention.pattern" for layer in self.scope(subject)[0]]
        passes = subject.passes(row, row, np.arange(len(row)), self.noise, self.seed)
        received = torch.cat([subject.pooled(batch, names) for batch in passes]).double().mean(0)
        frames, height, width = run.tokenizer.grid
        maps = received[..., -frames * height * width :]
        if isinstance(run.generator.objective, Causal):  # its place i reads token i - 1
            maps = F.pad(maps[..., 1:], (0, 1))
        png = io.BytesIO()
        image = subject.data.source.images(row[:1])[0]
        to_frames(image)[0].save(png, "png")
        return {
            "cell": split.space.format(split.space.cell(codes)),
            "png": base64.b64encode(png.getvalue()).decode(),
            "maps": maps.unflatten(-1, (frames, height, width)).sum(-3).round(decimals=4).tolist(),
        }

    def draw(self, results: dict[str, Result]) -> Iterator[tuple[str, Figure]]:
        yield "heads", figures.polysemanticity(results, self.floor)
        for number, (label, result) in enumerate(results.items()):
            yield f"heads-responses-{number}", figures.responses(label, result, self.floor)
            if result["attention"]:
                yield f"heads-attention-{number}", figures.attention(label, result)


class CrossHeads(Heads):
    """The responses of the cross-attention's heads, by which `Ablate` chooses among them."""

    def site_names(self, subject: Subject) -> list[str]:
        require(
            "cross.0.heads" in subject.network.sites(),
            "This run has no cross-attention. That needs captions, or conditioning.entry: cross-attention.",
        )
        return [f"cross.{layer}.heads" for layer in self.scope(subject)[0]]
