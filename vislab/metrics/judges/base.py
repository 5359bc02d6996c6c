"""The interface of a judge."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from vislab.config.specs import Configurable, spec_of
from vislab.datasets.source import Source
from vislab.io.digests import fingerprint
from vislab.runtime import weights_fingerprint
from vislab.user_code import code_of


class SceneObject(NamedTuple):
    """An object that a judge has found. A blot that is no object has neither a shape nor a colour."""

    shape: str | None
    color: str | None
    x: float
    y: float


class Reading(NamedTuple):
    """What a judge sees in some images."""

    classes: Tensor
    """(n, factors): the position of the value read for each factor, or -1 where none can be read."""
    well_formed: Tensor
    """(n,): whether the image could be one of the dataset's."""
    layout: Tensor | None = None
    """(n, places): what stands where, in a scene."""
    objects: Sequence[Sequence[SceneObject]] | None = None
    """The objects of each image, from a judge that names the kinds of error."""


class Judge(Configurable, ABC):
    """Reads the factors off images. `__init__` takes settings, and `fit` learns from real images."""

    error_kinds: ClassVar[Sequence[str]] = ()
    """The kinds of error that `errors` tells apart."""
    checks_form: ClassVar[bool] = True
    """Whether it can tell a well-formed image. If not, there is no `well_formed_accuracy`."""

    @abstractmethod
    def read(self, images: Tensor) -> Reading:
        """Read images (n, 3, size, size) from 0 to 1, on the CPU."""

    def read_values(self, images: Tensor) -> dict[str, Tensor]:
        """The exact values (n,) that it measures, by names such as `size.radius`. NaN is for none found.

        By default it measures none.
        """
        return {}

    def same_layout(self, found: Tensor, asked: Tensor) -> Tensor:
        """(n,): whether each layout that it read is the one that was asked for."""
        return (found == asked).all(1)

    def errors(self, reading: Reading, asked: Tensor) -> Tensor:
        """(n, error kinds): what is wrong with images that should show the classes `asked` (n, factors)."""
        return asked.new_zeros(len(asked), 0).bool()

    def fit(self, source: Source) -> None:
        """Learn from the dataset's training part, once and under a fixed seed, and keep that in tensors."""

    def state_dict(self) -> Any:
        """What `fit` learned: by default, the attributes that are tensors."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> Any:
        """Takes the place of `fit` when a run is opened."""
        vars(self).update(state_dict)

    @property
    def fingerprint(self) -> str:
        """Equal for two judges only if they read alike."""
        return fingerprint(spec_of(self), code_of(self), weights_fingerprint(self.state_dict()))
