"""The interface of a judge."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor


class Reading(NamedTuple):
    classes: Tensor
    """(n, factors): the value read for each factor, or -1 where none can be read."""
    well_formed: Tensor
    """(n,): whether the image could be one of the dataset's."""
    layout: Tensor | None = None
    """(n, places): what stands where, in a scene."""


class Judge(ABC):
    @abstractmethod
    def read(self, images: Tensor) -> Reading:
        """Read images (n, 3, size, size) from 0 to 1, on the CPU."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Equal for two judges only if they read alike."""
