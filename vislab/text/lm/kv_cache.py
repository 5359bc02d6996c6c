"""A KV cache that grows in place. That of transformers copies itself for each token."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import DynamicLayer


class PreallocatedLayer(DynamicLayer):
    """Its `keys` and `values` are views of buffers, as (rows, heads, tokens, width)."""

    def __init__(self, filled: DynamicLayer, more_tokens: int) -> None:
        super().__init__()
        self.lazy_initialization(filled.keys, filled.values)
        self.buffers = [F.pad(states, (0, 0, 0, more_tokens)) for states in (filled.keys, filled.values)]
        self._expose(len(filled.keys), filled.get_seq_length())

    def _expose(self, rows: int, length: int) -> None:
        self.keys, self.values = (buffer[:rows, :, :length] for buffer in self.buffers)

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        rows, _heads, added, _width = keys.shape
        self._expose(rows, self.get_seq_length() + added)
        self.keys[:, :, -added:] = keys
        self.values[:, :, -added:] = values
        return self.keys, self.values

    def batch_select_indices(self, indices: Tensor) -> None:
        """Only rows that change their place are copied."""
        places = torch.arange(len(indices), device=indices.device)
        moves = indices != places
        for states in (self.keys, self.values):
            states[places[moves]] = states[indices[moves]]
        self._expose(len(indices), self.get_seq_length())


def preallocate(cache: Any, more_tokens: int) -> None:
    """Make room in a filled cache. Layers of other kinds, such as sliding windows, stay as they are."""
    for depth, layer in enumerate(cache.layers):
        if type(layer) is DynamicLayer:
            cache.layers[depth] = PreallocatedLayer(layer, more_tokens)


def with_fewest_moves(kept: list[int]) -> list[int]:
    """These rows, in an order in which the last ones fill the gaps and all others keep their place."""
    last_rows = [row for row in kept if row >= len(kept)]
    return [place if place in kept else last_rows.pop() for place in range(len(kept))]
