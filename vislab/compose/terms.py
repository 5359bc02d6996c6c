"""A term of a composition, and how one is written as text."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from vislab.errors import VislabError, require

HALVES = ("left", "right", "top", "bottom")
_BOX = r"(\d{1,4})(?:-(\d{1,4}))? ?, ?(\d{1,4})(?:-(\d{1,4}))?"
_TERM = re.compile(
    r"(?P<negated>not\s+)?(?:(?P<weight>[-+.\deE]+)\s*\*\s*)?(?P<condition>.+?)"
    rf"(?:\s+in\s+(?P<region>{'|'.join(HALVES)}|{_BOX}))?(?:\s+from\s+(?P<run>.+))?",
    re.DOTALL,
)


@dataclass(frozen=True, eq=False)
class Term:
    """A model under a condition.

    Attributes:
        model: A run from `load_run`. For `compose_scores`, any denoiser.
        condition: For a run, a cell with any exact values, a scene, a caption, or None (the null condition).
            For a denoiser, a tensor or None.
        weight: 1 is AND, and a negative one is NOT. Weights are never normalised.
        region: Where the term acts. Elsewhere its weight is 0. For a run, text or a mask over the grid of
            tokens. For a denoiser, a mask that broadcasts to the samples.
    """

    model: Any
    condition: Any = None
    weight: float = 1.0
    region: str | Tensor | None = None

    def __post_init__(self) -> None:
        finite = isinstance(self.weight, Real) and math.isfinite(self.weight)
        require(finite, f"A term's weight must be a finite number, but is {self.weight!r}.")


def require_terms(terms: Any, base: Term | None) -> None:
    listed = isinstance(terms, list | tuple) and terms and all(isinstance(term, Term) for term in terms)
    require(listed, "Give a list of at least one Term.")
    plain = base is None or (isinstance(base, Term) and base.weight == 1 and base.region is None)
    require(plain, "The base is a Term with neither a weight nor a region.")


def read_term(text: str, model: Any, load: Callable[[str], Any]) -> Term:
    """`[not] [WEIGHT *] CONDITION [in REGION] [from RUN]`. `load` opens a RUN, in place of `model`."""
    match = _TERM.fullmatch(text.strip())
    if match is None:
        raise VislabError("A term is empty. Write [not] [WEIGHT *] CONDITION [in REGION] [from RUN].")
    try:
        weight = float(match["weight"] or 1) * (-1 if match["negated"] else 1)
    except ValueError:
        raise VislabError(f"In the term {text!r}, the weight {match['weight']!r} is no number.") from None
    return Term(load(match["run"]) if match["run"] else model, match["condition"], weight, match["region"])


def region_mask(region: str | Tensor, shape: tuple[int, ...]) -> Tensor:
    """Numbers from 0 to 1 in this shape. Text names a half, or rows and columns as `0-1,2-3`."""
    if isinstance(region, str):
        return _box(region, *shape[-2:]).expand(shape)
    try:
        mask = torch.as_tensor(region).float().expand(shape)
    except (RuntimeError, TypeError):
        raise VislabError(f"A region's mask must broadcast to the shape {tuple(shape)}.") from None
    require(((mask >= 0) & (mask <= 1)).all(), "A region's mask holds numbers from 0 to 1.")
    return mask


def _box(text: str, height: int, width: int) -> Tensor:
    rows, columns = torch.arange(height)[:, None], torch.arange(width)
    if text in HALVES:
        halves = (2 * columns < width, 2 * columns >= width, 2 * rows < height, 2 * rows >= height)
        return halves[HALVES.index(text)].float()
    match = re.fullmatch(_BOX, text)
    if match is None:
        raise VislabError(f"Cannot read the region {text!r}. Write {', '.join(HALVES)}, or as in 0-1,2-3.")
    top, bottom = int(match[1]), int(match[2] or match[1])
    left, right = int(match[3]), int(match[4] or match[3])
    require(
        top <= bottom < height and left <= right < width,
        f"The region {text} is not a box within rows 0-{height - 1} and columns 0-{width - 1}.",
    )
    return ((top <= rows) & (rows <= bottom) & (left <= columns) & (columns <= right)).float()
