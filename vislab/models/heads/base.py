"""Token heads: the distribution of one token given its hidden vector, apart from the order of tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from vislab.config.specs import Configurable
from vislab.errors import require
from vislab.models.backbone import zero_linear
from vislab.models.noise import Noise
from vislab.models.sampling.composition import Terms
from vislab.tokenizers.base import Tokens, TokenSpace


class Head(Configurable, nn.Module, ABC):
    """`__init__` takes settings, and `build` makes layers."""

    has_confidence = True
    """Whether `sample` gives log probabilities, which confidence order needs."""
    composes = True
    """Whether `sample` applies `terms`, which guidance needs."""

    @property
    def name(self) -> str:
        """The name by which error messages call it."""
        return type(self).__name__

    @abstractmethod
    def build(self, space: TokenSpace, width: int) -> None:
        """Make the layers, for hidden vectors of that width."""

    @abstractmethod
    def loss(self, hidden: Tensor, target: Tokens) -> Tensor:
        """The mean loss of n tokens, from hidden vectors (n, width)."""

    @abstractmethod
    def sample(
        self, hidden: Tensor, terms: Terms, noise: Noise, temperature: float
    ) -> tuple[Tensor, Tensor | None]:
        """Ids (batch, n) or vectors (batch, n, dim), and their log probabilities (batch, n).

        `hidden` is (terms * batch, n, width); `terms.mix` turns what is computed from it into one batch.
        """


class Composable(Head):
    """A head that predicts and samples in separate steps, so that several models' predictions can add up."""

    draws_ids = False
    """Whether it draws ids. If so, product codes get a copy of the head for each of their groups."""

    @abstractmethod
    def predict(self, hidden: Tensor, *inputs: Tensor) -> Tensor:
        """Return logits, or a denoiser's output for these inputs."""

    @abstractmethod
    def draw(
        self, predict: Callable[..., Tensor], n: int, noise: Noise, temperature: float
    ) -> tuple[Tensor, Tensor | None]:
        """Do as `sample` does, from the composed prediction `predict(*inputs)` for n tokens."""

    def sample(
        self, hidden: Tensor, terms: Terms, noise: Noise, temperature: float
    ) -> tuple[Tensor, Tensor | None]:
        def predict(*inputs: Tensor) -> Tensor:
            return terms.predict(self.predict, hidden, *inputs)

        return self.draw(predict, hidden.shape[1], noise, temperature)


class Categorical(Composable):
    """A softmax over the codebook, which knows nothing of how codes relate."""

    draws_ids = True

    def build(self, space: TokenSpace, width: int) -> None:
        self.logits = zero_linear(width, len(space.codes("A categorical head")))

    def loss(self, hidden: Tensor, target: Tokens) -> Tensor:
        assert target.ids is not None
        return F.cross_entropy(self.logits(hidden).float(), target.ids)

    def predict(self, hidden: Tensor, *inputs: Tensor) -> Tensor:
        return self.logits(hidden)

    def draw(
        self, predict: Callable[..., Tensor], n: int, noise: Noise, temperature: float
    ) -> tuple[Tensor, Tensor]:
        log_p = (predict() / temperature).log_softmax(-1)
        ids = noise.choice(log_p)
        return ids, log_p.gather(-1, ids[..., None])[..., 0]


class SmoothedCategorical(Categorical):
    """`Categorical` under label smoothing.

    Args:
        smoothing: The share of a label that is spread evenly over all codes.
    """

    def __init__(self, *, smoothing: float = 0.1) -> None:
        super().__init__()
        require(0 <= smoothing < 1, f"SmoothedCategorical: smoothing is 0 to below 1, but is {smoothing}.")
        self.smoothing = smoothing

    def loss(self, hidden: Tensor, target: Tokens) -> Tensor:
        assert target.ids is not None
        return F.cross_entropy(self.logits(hidden).float(), target.ids, label_smoothing=self.smoothing)
