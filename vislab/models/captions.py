"""Conditioning on text: a cell is put into words, which a frozen encoder reads."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor, nn

from vislab.datasets.source import Rows, Source
from vislab.datasets.wordings import Wordings, wordings_of
from vislab.errors import require
from vislab.models.conditioning import Condition, Conditioning
from vislab.models.text_encoders import EncodedCaptions, TextEncoder, find_encoder
from vislab.splits import FactorSpace

T5 = "google-t5/t5-small@df1b051c49625cf57a3d0d8d3863ed4d13564fe4"


class Captions(Conditioning):
    """Tells the generator what to draw in words, to which the image's tokens attend before every block.

    Args:
        encoder: A frozen text encoder, as a folder or as a model on the hub with an optional `@revision`.
            `random` gives each word a fixed random vector.
        templates: The wordings of a cell, such as `a {size} {color} {shape}`. By default the dataset's.
            If the images have captions of their own, templates only word the requests for cells.
        new_templates: Wordings that are never trained on, and are scored as `new_wording_accuracy`.
            By default the dataset's.
        column: The column that holds a folder's own captions. `auto` looks for `text`, `caption` or `prompt`,
            and then for a .txt file beside each image. With `none`, the templates caption every image.
        null: Chance that the caption is withheld in training. Guidance needs this.
        dropout: Chance that a factor's words are left out of a template in training, each on its own.
        embedding: Whether an MLP or one linear layer takes the encoder's vectors to the backbone's width.
    """

    wordings: Wordings
    is_text = True

    def __init__(
        self,
        *,
        encoder: str = T5,
        templates: list[str] | None = None,
        new_templates: list[str] | None = None,
        column: str = "auto",
        null: float = 0.0,
        dropout: float = 0.0,
        embedding: Literal["mlp", "linear"] = "linear",
    ) -> None:
        super().__init__(True, dropout, null, entry="cross-attention", embedding=embedding)
        self.encoder_name, self.column = encoder, column
        self.templates, self.new_templates = templates, new_templates
        self.asks_in_new_wordings = False

    @property
    def encoder(self) -> TextEncoder:
        return find_encoder(self.encoder_name)

    @property
    def class_counts(self) -> list[int]:
        return list(self.space.shape)

    def build(self, space: FactorSpace, numbers: Sequence[int], width: int, places: int = 1) -> None:
        self.space, self.numbers = space, [0] * len(space.names)
        self.projection = self.make_embedding(self.encoder.dim, width)
        self.withheld = nn.Parameter(0.02 * torch.randn(width))  # the one token of the null condition
        self.register_buffer("shown", torch.ones(len(space.names), dtype=torch.bool), persistent=False)

    # The words for each cell. A checkpoint holds them as JSON, so that sampling needs no dataset.

    def wordings_for(self, source: Source) -> Wordings:
        return wordings_of(source, self.templates, self.new_templates, self.column, bool(self.dropout))

    def set_wordings(self, wordings: Wordings) -> None:
        self.wordings = wordings
        vars(self).pop("encoded", None)

    def get_extra_state(self) -> Tensor:
        text = json.dumps(getattr(self, "wordings", None))
        return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self.set_wordings(Wordings(*json.loads(state.cpu().numpy().tobytes())))

    @cached_property
    def encoded(self) -> EncodedCaptions:
        return self.checked_wordings(self.wordings)

    def checked_wordings(self, wordings: Wordings) -> EncodedCaptions:
        captions = [caption for of_cell in wordings.captions for caption in of_cell]
        return EncodedCaptions(self.encoder, captions, [f"The caption {text[:60]!r}" for text in captions])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "encoded"}

    # Conditions. In place of exact values, each has the number (batch, 1) of a wording of its cell, or else
    # the encoder's vectors (batch, tokens, dim) of any caption.

    def of_images(self, source: Source, rows: Rows) -> Condition:
        """Return the conditions of training images: their own captions, or each wording in turn."""
        table, own = source.table, source.captions(self.column)
        classes = torch.from_numpy(table.labels[rows])
        if own is None:
            rank_in_cell, _ = table.rank_within(table.cells)
            wordings = rank_in_cell[rows] % self.wordings_for(source).trained
            return Condition(classes, torch.from_numpy(wordings)[:, None])
        owners = [f"The caption of {table.ids[row]}" for row in rows]
        encoded: Any = EncodedCaptions(self.encoder, [own[row] for row in rows], owners)  # like a tensor
        return Condition(classes, encoded)

    def of_prompt(self, prompt: str, n: int) -> Condition:
        """Return the condition of n images that are all to show this text."""
        require(isinstance(prompt, str), f"A prompt is one text, and not {prompt!r}.")
        self.encoder.measure({prompt: "The prompt"})
        vectors = self.encoder.encode([prompt])[0].to(self.shown.device)
        no_classes = vectors.new_zeros(n, len(self.space.names), dtype=torch.int64)
        return Condition(no_classes, vectors.expand(n, -1, -1))

    def pick_values(self, classes: Tensor, picks: Tensor) -> Condition:
        """Ask for each cell in the wording that the first of its uniform numbers chooses."""
        first, count = 0, self.wordings.trained
        if self.asks_in_new_wordings:
            first, count = self.wordings.trained, self.wordings.new
        return Condition(classes, first + (picks[:, :1] * count).long())

    @contextmanager
    def new_wordings(self) -> Iterator[None]:
        """Ask for cells in the wordings that were never trained on, until the block ends."""
        self.asks_in_new_wordings = True
        try:
            yield
        finally:
            self.asks_in_new_wordings = False

    def replaced(self, condition: Condition, other: Condition, chosen: Tensor) -> Tensor:
        return self(Condition(other.classes.where(chosen, condition.classes), condition.exact))

    def _look_up(self, condition: Condition, known: Tensor) -> Tensor:
        """Return the encoder's vectors of each cell's wording. With dropout, a last class has no words."""
        number = torch.zeros_like(condition.classes[:, 0])
        for count, classes, given in zip(self.class_counts, condition.classes.T, known.T, strict=True):
            if self.dropout:
                number = number * (count + 1) + classes.where(given, count)
            else:
                number = number * count + classes
        self.encoded.move_to(number.device)
        first_of_cell = number * (self.wordings.trained + self.wordings.new)
        return self.encoded.index_select(0, first_of_cell + condition.exact[:, 0])

    def forward(self, condition: Condition, known: Tensor | bool = True) -> Tensor:
        """Return the caption's tokens (batch, tokens, width), with zeros after its end."""
        known = torch.as_tensor(known, device=self.shown.device).expand(condition.classes.shape)
        vectors = condition.exact if condition.exact.ndim == 3 else self._look_up(condition, known)
        is_token = vectors.any(2, keepdim=True)
        caption = self.projection(vectors) * is_token
        is_first = torch.arange(vectors.shape[1], device=vectors.device)[:, None] == 0
        return caption.where(known.any(1)[:, None, None], self.withheld * is_first)

    def check_unseen_values(self, factors: Iterable[str]) -> None:
        """A word can ask for a value that no training image has."""
