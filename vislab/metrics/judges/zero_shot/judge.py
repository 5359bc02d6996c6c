"""A judge that reads each factor by matching the whole image with captions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import torch
from torch import Tensor

from vislab.datasets.images import to_pil
from vislab.io.digests import fingerprint
from vislab.limits import check_limit
from vislab.metrics.judges.base import Judge, Reading
from vislab.metrics.judges.zero_shot.networks import Matcher, load_matcher, revision_of
from vislab.splits import FactorSpace
from vislab.splits.templates import Templates

DEFAULT_MODEL = "google/siglip2-base-patch16-224"
NOTHING = ("noise", "a blank image", "a blurry texture", "an abstract pattern")
"""An image that matches one of these better than any cell's caption shows no cell."""
MARGIN = 0.02  # in cosine, by which a factor's best value may match worse than leaving the factor out


class Choices:
    """The captions of every combination of the factors `names`, among which an image is placed."""

    def __init__(self, matcher: Matcher, templates: Templates, names: Sequence[str]) -> None:
        factors = templates.space.factors
        self.shape = [len(factors[name]) for name in names]

        def embed(named: Sequence[str]) -> Tensor:
            """(cells, width): the mean over the templates."""
            cells = [
                dict(zip(named, values, strict=True)) for values in product(*(factors[n] for n in named))
            ]
            captions = [templates.fill_partly(cell, i) for cell in cells for i in range(len(templates))]
            return matcher.embed_texts(captions).unflatten(0, (len(cells), -1)).mean(1)

        self.cells = embed(names)
        self.without_factor = [embed([n for n in names if n != name]).mean(0) for name in names]
        self.nothing = matcher.embed_texts(NOTHING)

    def read(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """The values (n, factors), with -1 for none of them, and the best match (n,), or -inf for no cell.

        A value's match is the mean over all cells that have it, so a factor is read whatever the others are.
        """
        matches = embeddings @ self.cells.T
        best = matches.amax(1)
        shows_nothing = best < (embeddings @ self.nothing.T).amax(1)

        by_cell = matches.view(len(matches), *self.shape)
        classes = torch.empty(len(matches), len(self.shape), dtype=torch.int64)
        for axis, without_factor in enumerate(self.without_factor):
            by_value = by_cell.movedim(1 + axis, 1).reshape(len(matches), self.shape[axis], -1).mean(2)
            match, value = by_value.max(1)
            is_unlisted = match < embeddings @ without_factor - MARGIN
            classes[:, axis] = value.masked_fill(shows_nothing | is_unlisted, -1)
        return classes, best.masked_fill(shows_nothing, -torch.inf)


@dataclass
class ZeroShotJudge(Judge):
    """It takes images of any size, and has no notion of a well-formed one."""

    factors: dict[str, list[str]]
    templates: list[str]
    model: str
    """As `NAME@REVISION`."""

    checks_form = False

    def __post_init__(self) -> None:
        self.wording = Templates(self.templates, FactorSpace(self.factors))

    @cached_property
    def choices(self) -> Choices:
        space = self.wording.space
        check_limit("captions to judge by", len(space) * len(self.wording), "The split with its templates")
        return Choices(load_matcher(self.model), self.wording, space.names)

    def read(self, images: Tensor) -> Reading:
        classes, _ = self.choices.read(load_matcher(self.model).embed_images(list(map(to_pil, images))))
        return Reading(classes, (classes >= 0).all(1))

    @property
    def fingerprint(self) -> str:
        return fingerprint(
            list(self.factors.items()), self.templates, revision_of(self.model), NOTHING, MARGIN
        )
