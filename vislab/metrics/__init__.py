"""Judges, metrics and encoders, and the scores that they give."""

from vislab.metrics.judges.base import Judge, Reading
from vislab.metrics.metric import Metric
from vislab.metrics.scorer import Scorer, load_scorer

__all__ = ["Judge", "Metric", "Reading", "Scorer", "load_scorer"]
