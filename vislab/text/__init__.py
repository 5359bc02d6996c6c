"""Compositionality in language models: logit composition, steering tokens and continuous thoughts."""

from vislab.text.composition.composed import Composed, task_arithmetic
from vislab.text.composition.letters import Letters
from vislab.text.lm.models import LanguageModel
from vislab.text.reasoning.reasoner import Reasoner
from vislab.text.reasoning.study import Points24
from vislab.text.steering.behaviours import read_behaviours
from vislab.text.steering.steerer import Steerer
from vislab.text.steering.study import Steering

__all__ = [
    "Composed",
    "LanguageModel",
    "Letters",
    "Points24",
    "Reasoner",
    "Steerer",
    "Steering",
    "read_behaviours",
    "task_arithmetic",
]
