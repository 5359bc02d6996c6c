"""Self-attention with a KV cache, cross-attention, and the sites at which probes can hook them."""

from dataclasses import dataclass, field

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F


class Site(nn.Identity):
    """A named place where a forward hook can read or replace an activation."""


@dataclass
class KVCache:
    """Makes attention causal, and keeps the keys and values of the tokens so far for the next call."""

    tokens: int = 0
    by_layer: dict[nn.Module, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def extend(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if layer in self.by_layer:
            past_keys, past_values = self.by_layer[layer]
            keys = torch.cat([past_keys, keys], dim=2)
            values = torch.cat([past_values, values], dim=2)
        self.by_layer[layer] = keys, values
        return keys, values


def fused_is_faster(queries: Tensor) -> bool:
    """Whether fused attention beats two matrix products. On a CPU, that takes float32 and enough tokens."""
    enough = queries.shape[2] >= (256 if queries.requires_grad else 64)
    return queries.is_cuda or (queries.is_cpu and queries.dtype == torch.float32 and enough)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.head_count = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.pattern = Site()  # (batch, heads, queries, keys)
        self.heads = Site()  # (batch, heads, tokens, width / heads)

    def forward(self, x: Tensor, cache: KVCache | None) -> Tensor:
        qkv = self.qkv(x).unflatten(-1, (3, self.head_count, -1))
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
        allowed = None
        if cache is not None:
            k, v = cache.extend(self, k, v)
            allowed = x.new_ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(k.shape[2] - q.shape[2])
        if fused_is_faster(q) and not self.pattern._forward_hooks:
            mixed = F.scaled_dot_product_attention(q, k, v, allowed)
        else:  # only here does the pattern exist
            q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
            scores = (q * q.shape[-1] ** -0.5) @ k.mT
            scores = scores if allowed is None else scores.where(allowed, -torch.inf)
            mixed = self.pattern(scores.softmax(-1)) @ v  # a softmax of bf16 sums in float32
        return self.out(self.heads(mixed).transpose(1, 2).flatten(2))


class CrossAttention(nn.Module):
    """The image's tokens attend to the condition's: its factors, or a caption. Its output starts at zero.

    If the condition `is_padded`, those of its tokens that are all zeros get no attention.
    """

    def __init__(self, width: int, heads: int, is_padded: bool = False) -> None:
        super().__init__()
        self.head_count, self.is_padded = heads, is_padded
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)
        self.pattern = Site()  # (batch, heads, queries, the condition's tokens)
        self.heads = Site()  # (batch, heads, tokens, width / heads)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        normalised = F.layer_norm(x, x.shape[-1:])
        q = rearrange(self.query(normalised), "b n (h d) -> b h n d", h=self.head_count)
        k, v = rearrange(self.key_value(condition), "b n (kv h d) -> kv b h n d", kv=2, h=self.head_count)
        scores = (q * q.shape[-1] ** -0.5) @ k.mT
        if self.is_padded:
            scores = scores.where(condition.any(2)[:, None, None], -torch.inf)
        mixed = self.pattern(scores.softmax(-1)) @ v
        return self.out(rearrange(self.heads(mixed), "b h n d -> b n (h d)"))
