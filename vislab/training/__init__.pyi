from .data import DataModule
from .generators import Evaluation, TrainGenerator
from .optimizer import Optimizer
from .scoring import ScoreSamples
from .tokenizers import TrainTokenizer

__all__ = ["DataModule", "Evaluation", "Optimizer", "ScoreSamples", "TrainGenerator", "TrainTokenizer"]
