"""What masked and causal models share: a token head, and a way to read tokens."""

from collections.abc import Sequence

from torch import Tensor, nn

from vislab.errors import require
from vislab.models.backbone import Backbone
from vislab.models.heads.base import Categorical, Composable, Head
from vislab.models.heads.product_codes import Chain, Reads, SummedEmbedding
from vislab.models.noise import Noise
from vislab.models.objectives.base import ComposableObjective
from vislab.models.sampling.composition import add_up
from vislab.models.sampling.experts import Expert
from vislab.models.sampling.settings import Sampling
from vislab.tokenizers.base import Tokens, TokenSpace


class TokenObjective(ComposableObjective):
    """An objective that predicts each token by a head, from the tokens that it may see."""

    def __init__(self, head: Head | None, reads: Reads) -> None:
        super().__init__()
        self.head: Head = head or Categorical()
        self.reads = reads

    def build(self, space: TokenSpace, backbone: Backbone) -> None:
        self.space = space
        self.embed: nn.Module
        if self.reads == "vectors":
            self.embed = nn.Linear(space.dim, backbone.width)
        elif space.group_dims:
            self.embed = SummedEmbedding(space, backbone.width)
        else:
            self.embed = nn.Embedding(len(space.codes("A model that reads ids")), backbone.width)
            nn.init.normal_(self.embed.weight, std=0.02)
        if space.group_dims and isinstance(self.head, Composable) and self.head.draws_ids:
            self.head = Chain(self.head, self.reads)
        self.head.build(space, backbone.width)

    def read(self, tokens: Tokens) -> Tensor:
        if self.reads == "ids":
            return self.embed(tokens.ids)
        if tokens.ids is not None:
            tokens = self.space.complete(tokens.ids)  # another model's latent scale may differ
        return self.embed(tokens.vectors)

    def sample_head(
        self,
        experts: Sequence[Expert],
        hidden: Sequence[Tensor],
        positions: Tensor,
        noise: Noise,
        temperature: float,
    ) -> tuple[Tensor, Tensor | None]:
        """Draw the tokens at `positions` (batch, n), with log probabilities, from each model's `hidden`."""
        if len(experts) == 1:
            return self.head.sample(hidden[0], experts[0].terms.at(positions), noise, temperature)
        assert isinstance(self.head, Composable)

        def predict(*inputs: Tensor) -> Tensor:
            pairs = zip(experts, hidden, strict=True)
            return add_up(expert.predict(vectors, positions, *inputs) for expert, vectors in pairs)

        return self.head.draw(predict, positions.shape[1], noise, temperature)

    def check(self, sampling: Sampling) -> None:
        name = self.head.name
        require(
            sampling.order == "random" or self.head.has_confidence,
            f"The head {name} gives no confidence. Sample it in random order.",
        )
        require(sampling.guidance == 1 or self.head.composes, f"The head {name} takes no guidance.")
        require(not sampling.contrast or self.head.composes, f"The head {name} takes no contrast guidance.")
        require(not sampling.compose or self.head.composes, f"The head {name} cannot compose.")
        require(not sampling.corrector, "Only a denoising model takes a corrector.")
        require(not sampling.eta, "Only a denoising model takes sampling.eta.")
