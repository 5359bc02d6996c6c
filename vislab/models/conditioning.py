"""The condition of a generator: how factors are embedded, and dropped for classifier-free guidance."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, cast, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.config.specs import Configurable
from vislab.errors import require, require_known, require_positive
from vislab.models.noise import Noise
from vislab.runtime import send
from vislab.splits import FactorSpace

BANK = 256  # exact values kept for each class
Entry = Literal["adaln", "prefix", "grid", "cross-attention"]


class Condition(NamedTuple):
    classes: Tensor
    """(batch, factors) integers."""
    exact: Tensor
    """(batch, numbers): the exact values of all factors, side by side."""

    def with_values(self, values: Tensor | None) -> "Condition":
        """With these exact values (batch, numbers) or (numbers,) in place of its own, except where NaN."""
        if values is None:
            return self
        values = values.to(self.exact)
        return Condition(self.classes, torch.where(values.isnan(), self.exact, values))


class FactorEmbedding(nn.Module):
    """One factor as a vector for each place: from its exact values if it has any, else from its class."""

    bank: Tensor
    """(classes, BANK, numbers): exact values of training images, from which requests draw."""

    def __init__(self, classes: int, numbers: int, places: int, embedding: nn.Module, width: int) -> None:
        super().__init__()
        self.classes, self.numbers = classes, numbers
        self.numbers_per_place = numbers // places
        self.mlp = embedding
        self.withheld = nn.Parameter(torch.zeros(width))
        self.register_buffer("bank", torch.zeros(classes, BANK, numbers))

    def fit_value_bank(self, classes: Tensor, exact: Tensor) -> None:
        for value in range(self.classes):
            rows = exact[classes == value] if (classes == value).any() else exact  # an unseen count has none
            self.bank[value] = rows[torch.arange(BANK) * len(rows) // BANK]

    def forward(self, classes: Tensor, exact: Tensor) -> Tensor:
        if not self.numbers:
            return self.mlp(F.one_hot(classes, self.classes).float())[:, None]
        std, mean = torch.std_mean(self.bank.view(self.classes, -1, self.numbers_per_place), dim=(0, 1))
        centred = exact.unflatten(1, (-1, self.numbers_per_place)) - mean
        return self.mlp(centred / std.max().clamp_min(1e-12))  # one scale, which keeps distances


class Conditioning(Configurable, nn.Module):
    """What a generator learns about each training image.

    Args:
        quantised: Give only each factor's class. Otherwise a factor enters by its exact values, such as
            RGB, where the dataset has them.
        dropout: Chance that a factor is withheld in training, each on its own.
        null: Chance that all factors are withheld together. Guidance needs this or dropout.
        hidden: Factors that are always withheld.
        entry: With `adaln` the factors modulate every block, with `prefix` they stand before the image as one
            token each, and with `cross-attention` the image's tokens attend to them before every block.
            With `grid`, each object's condition is added to the token at its position.
        context: The first frames of a clip, which are given in half of the training clips. The model can
            then predict what follows them. Samples and scores of cells never get any.
        embedding: With `mlp`, an MLP embeds each factor, and their sum passes a SiLU with the time. With
            `linear`, one linear layer does, and the sum skips the SiLU. Every adaLN shift, scale and gate
            is then additive in the factors.
    """

    shown: Tensor
    is_text = False
    """Whether it gives the tokens of a caption, and not one token for each factor."""

    def __init__(
        self,
        quantised: bool = False,
        dropout: float = 0.0,
        null: float = 0.0,
        hidden: Sequence[str] = [],
        entry: Entry = "adaln",
        context: int | None = None,
        *,
        embedding: Literal["mlp", "linear"] = "linear",
    ) -> None:
        super().__init__()
        require(0 <= dropout < 1 and 0 <= null < 1, "conditioning: dropout and null must be 0 to below 1.")
        require_positive("conditioning", context=context)
        require_known("conditioning.entry", [entry], get_args(Entry))
        require_known("conditioning.embedding", [embedding], ("mlp", "linear"))
        self.quantised, self.dropout, self.null, self.hidden = quantised, dropout, null, list(hidden)
        self.entry, self.context, self.embedding = entry, context, embedding

    def make_embedding(self, inputs: int, width: int) -> nn.Module:
        """A module from one factor's standardised exact values, or its one-hot class, to (..., width)."""
        first = nn.Linear(inputs, width)
        if self.embedding == "mlp":
            return nn.Sequential(first, nn.SiLU(), nn.Linear(width, width))
        nn.init.normal_(first.weight, std=0.02)
        nn.init.zeros_(first.bias)
        return nn.Sequential(first)

    def build(self, space: FactorSpace, numbers: Sequence[int], width: int, places: int = 1) -> None:
        """Make the layers. `numbers` says how many exact values the dataset has for each factor."""
        require_known("factor in conditioning.hidden", self.hidden, space.names)
        self.numbers = list(numbers)
        self.factors = nn.ModuleList()
        for classes, available in zip(space.shape, numbers, strict=True):
            used = 0 if self.quantised else available
            embedding = self.make_embedding(used // places or classes, width)
            self.factors.append(FactorEmbedding(classes, used, places, embedding, width))
        shown = torch.tensor([name not in self.hidden for name in space.names])
        self.register_buffer("shown", shown, persistent=False)

    @property
    def class_counts(self) -> list[int]:
        return [factor.classes for factor in cast(Iterable[FactorEmbedding], self.factors)]

    @property
    def has_exact_values(self) -> bool:
        return not self.quantised and any(
            count and shown for count, shown in zip(self.numbers, self.shown.tolist(), strict=True)
        )

    def check_unseen_values(self, factors: Iterable[str]) -> None:
        """For the factors of which a split holds out whole values."""
        for factor in factors:
            require(
                not self.quantised,
                f"The split holds out whole values of {factor}, which only exact values can ask for. "
                "Turn off conditioning.quantised.",
            )

    def check_guidance(self, guidance: float) -> None:
        require(
            guidance == 1 or self.null or self.dropout,
            "Classifier-free guidance needs a model that trained on the null condition. "
            "Train with conditioning.null: 0.1.",
        )

    def require_trained(self, given: int, factors: int) -> None:
        """Refuse a condition that gives only so many of the factors, if training never showed one like it."""
        require(
            given or self.null or self.dropout,
            "This model never trained on the null condition. Choose a concrete base, or train with "
            "conditioning.null: 0.1.",
        )
        require(
            not 0 < given < factors - len(set(self.hidden)) or self.dropout,
            "This model never trained with some factors left out. Name them all, take them from a concrete "
            "base, or train with model.conditioning.dropout: 0.1.",
        )

    def by_factor(self, condition: Condition) -> list[tuple[FactorEmbedding, Tensor, Tensor]]:
        """Each factor's embedding, classes and exact values."""
        factors = cast(Iterable[FactorEmbedding], self.factors)
        return list(zip(factors, condition.classes.T, condition.exact.split(self.numbers, 1), strict=True))

    def fit_value_bank(self, training: Condition, held_out: Condition | None = None) -> None:
        """Keep exact values from the training rows of each class, for `sample_values`.

        A class without any takes those of its `held_out` rows.
        """
        rows = (
            training if held_out is None else Condition(*map(torch.cat, zip(training, held_out, strict=True)))
        )
        is_training = torch.arange(len(rows.classes)) < len(training.classes)
        for factor, classes, exact in self.by_factor(rows):
            kept = is_training | ~torch.isin(classes, classes[is_training])
            classes, exact = classes[kept], exact[kept]
            factor.fit_value_bank(classes, exact[:, : factor.numbers])

    def sample_values(self, classes: Tensor, noise: Noise) -> Condition:
        """Exact values for the requested classes: each factor's from a training row of its own."""
        return self.pick_values(classes, noise.uniform(classes.shape[1]))

    def pick_values(self, classes: Tensor, picks: Tensor) -> Condition:
        """The same, with the rows chosen by uniform numbers (batch, factors)."""
        rows = (picks * BANK).long()
        condition = Condition(classes, rows.new_zeros(len(classes), sum(self.numbers), dtype=torch.float32))
        for (factor, values, exact), row in zip(self.by_factor(condition), rows.T, strict=True):
            exact[:, : factor.numbers] = factor.bank[values, row]
        return condition

    def drop(self, condition: Condition) -> Tensor:
        """Which factors (batch, factors) are given in this training step."""
        batch, factors = condition.classes.shape
        kept = torch.rand(batch, factors) >= self.dropout
        conditional = torch.rand(batch, 1) >= self.null
        return send(kept & conditional, self.shown.device)

    def replaced(self, condition: Condition, other: Condition, chosen: Tensor) -> Tensor:
        """Embed `condition`, with the `chosen` factors (factors,) taken from `other`."""
        return self(other).where(chosen[:, None], self(condition))

    def forward(self, condition: Condition, known: Tensor | bool = True) -> Tensor:
        """Each factor embedded on its own, as (batch, factors, width), or a layout as (batch, places, width).

        `condition` has `classes` (batch, factors) and `exact` (batch, numbers). A factor that is not `known`
        (batch, factors) gets a learned vector in its place.
        """
        known = torch.as_tensor(known, device=self.shown.device)
        known = known.expand(condition.classes.shape) & self.shown
        embedded = []
        for (factor, classes, exact), given in zip(self.by_factor(condition), known.T, strict=True):
            embedded.append(torch.where(given[:, None, None], factor(classes, exact), factor.withheld))
        return torch.cat(embedded, dim=1)
