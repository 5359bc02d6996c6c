"""Composition at sampling time: base + sum(w * (expert - base)), over trained runs or any denoiser."""

from vislab.compose.diagnostics import diagnose, overlap
from vislab.compose.runs import compose
from vislab.compose.scores import compose_scores
from vislab.compose.terms import Term

__all__ = ["Term", "compose", "compose_scores", "diagnose", "overlap"]
