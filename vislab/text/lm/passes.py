"""One forward pass of any causal model of transformers, whichever arguments it takes."""

import inspect
from types import SimpleNamespace
from typing import Any

from torch import Tensor

from vislab.errors import listing, require


def run(
    model: Any, inputs: Tensor, mask: Tensor | None, keep: int = 0, cache: Any = False, **kwargs: Any
) -> Any:
    """One pass over ids or embeddings that continues a KV `cache`. None starts one, and False uses none.

    The output has the `logits` of the last `keep` positions (0 for all), the `cache` and `hidden_states`.
    """
    accepted = inspect.signature(model.forward).parameters
    cache_key = "cache" if "cache" in accepted else "past_key_values"  # by the version of transformers
    positions = None if mask is None else (mask.cumsum(1) - 1).clamp_min(0)[:, -inputs.shape[1] :]
    optional = {"position_ids": positions, "logits_to_keep": keep}
    kwargs |= {key: value for key, value in optional.items() if key in accepted}
    kwargs |= {"use_cache": False} if cache is False else {"use_cache": True, cache_key: cache}
    kwargs["inputs_embeds" if inputs.ndim == 3 else "input_ids"] = inputs
    output = model(attention_mask=mask, **kwargs)
    require(cache is False or cache_key in output, f"{type(model).__name__} keeps no KV cache.")
    return SimpleNamespace(
        logits=output.logits[:, -keep:],
        cache=output.get(cache_key, False),
        hidden_states=output.hidden_states,
    )


def stops(model: Any) -> set[int]:
    """The ids of the model's end-of-sequence tokens."""
    eos = model.generation_config.eos_token_id
    if eos is None:
        return set()
    return {eos} if isinstance(eos, int) else set(eos)


def context_length(model: Any) -> int | None:
    """A model that also reads images, such as Gemma 3, keeps its sizes in a config of their own."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def require_attention(model: Any, name: str) -> None:
    """vislab drops rows from a KV cache and sends gradients through it, which a recurrent state forbids."""
    kinds = getattr(model.config.get_text_config(), "layer_types", None) or ()
    recurrent = sorted(set(kinds) - {"full_attention", "sliding_attention", "chunked_attention", "attention"})
    require(
        not recurrent,
        f"{name} has layers of the kind {listing(recurrent)}, which keep no KV cache. Steering and "
        "continuous thoughts need a model with ordinary attention in every layer.",
    )
