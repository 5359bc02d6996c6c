"""The interface of a way to train and sample the backbone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from vislab.config.specs import Configurable
from vislab.errors import VislabError
from vislab.models.backbone import Backbone
from vislab.models.conditioning import Conditioning
from vislab.models.noise import Noise
from vislab.models.sampling.composition import Terms
from vislab.models.sampling.experts import Expert
from vislab.models.sampling.settings import Sampling
from vislab.splits import FactorSpace
from vislab.tokenizers.base import Tokens, TokenSpace

Teacher = Callable[[], tuple["Objective", Backbone, Tensor]]
"""Gives the EMA of the objective and of the backbone, and the condition as the EMA embeds it."""

Embed = Callable[[Tensor | bool], Tensor]
"""Embeds the batch's condition, given which factors are known: all, none, or a mask (batch, factors)."""


class Objective(Configurable, nn.Module, ABC):
    """Owns the layers into and out of the backbone. `__init__` takes settings, and `build` makes layers."""

    sampling_options: ClassVar[Mapping[str, Any]] = {}
    """Sampling settings of its own, with their defaults. `sample` finds all of them in `sampling.options`."""

    @property
    def teacher_decay(self) -> float | None:
        """The EMA decay of a teacher of its own. By default the teacher is the EMA that draws the samples."""
        return None

    @abstractmethod
    def build(self, space: TokenSpace, backbone: Backbone) -> None:
        """Make the layers. The backbone is built already, and is not to be kept as an attribute."""

    @abstractmethod
    def loss(
        self, backbone: Backbone, tokens: Tokens, condition: Tensor, teacher: Teacher
    ) -> dict[str, Tensor]:
        """Scalars to log, of which `loss` is minimised. Torch's global random state is seeded per step."""

    def regularise(
        self, losses: dict[str, Tensor], backbone: Backbone, tokens: Tokens, embed: Embed
    ) -> dict[str, Tensor]:
        """Add to the result of `loss` any term that needs the batch under further conditions, like CoInD."""
        return losses

    def loss_at(
        self, backbone: Backbone, tokens: Tokens, condition: Tensor, level: float, noise: Noise
    ) -> Tensor:
        """The mean loss with the tokens masked or noised to `level`, from 0 to 1, in one pass. For probes."""
        raise VislabError(f"The objective {type(self).__name__} has no `loss_at`, so it cannot be probed.")

    @abstractmethod
    def sample(self, backbone: Backbone, terms: Terms, noise: Noise, sampling: Sampling) -> Tensor:
        """Ids (batch, tokens) or vectors (batch, tokens, dim). All randomness comes from `noise`.

        `terms.conditions` holds a batch for each term of classifier-free guidance or of a composition.
        `terms.spread` repeats an input for them, and `terms.mix` makes one prediction of theirs.
        """

    def sample_together(self, experts: Sequence[Expert], noise: Noise, sampling: Sampling) -> Tensor:
        """Sample from the added predictions of separate models, of which this is the first."""
        raise VislabError(
            f"The objective {type(self).__name__} cannot add up the predictions of several runs."
        )

    def check(self, sampling: Sampling) -> None:
        """Refuse sampling settings that this objective cannot honour, as with `sampling.accept_only`."""

    def check_conditioning(self, conditioning: Conditioning, space: FactorSpace) -> None:
        """Refuse a conditioner, or factors, that this objective cannot train with."""


class ComposableObjective(Objective):
    """An objective whose sampler can compose any number of models."""

    def sample(self, backbone: Backbone, terms: Terms, noise: Noise, sampling: Sampling) -> Tensor:
        return self.sample_together([Expert(self, backbone, terms)], noise, sampling)

    @abstractmethod
    def sample_together(self, experts: Sequence[Expert], noise: Noise, sampling: Sampling) -> Tensor: ...
