"""One pass of any causal model of transformers, whichever arguments it takes."""

import inspect
from types import SimpleNamespace
from typing import Any

from torch import Tensor

from vislab.errors import require


def run(
    model: Any, given: Tensor, mask: Tensor | None, keep: int = 0, cache: Any = False, **more: Any
) -> Any:
    """One pass over ids or embeddings, after those in the `cache`: None starts one, and False keeps none.

    The output has the logits of the last `keep` places, or of all, and that cache under `kept`.
    """
    takes = inspect.signature(model.forward).parameters
    name = "cache" if "cache" in takes else "past_key_values"  # by the version of transformers
    places = None if mask is None else (mask.cumsum(1) - 1).clamp_min(0)[:, -given.shape[1] :]
    more |= {key: of for key, of in {"position_ids": places, "logits_to_keep": keep}.items() if key in takes}
    more |= {"use_cache": False} if cache is False else {"use_cache": True, name: cache}
    output = model(
        **{"inputs_embeds" if given.ndim == 3 else "input_ids": given}, attention_mask=mask, **more
    )
    require(cache is False or name in output, f"{type(model).__name__} keeps no cache of keys and values.")
    return SimpleNamespace(
        logits=output.logits[:, -keep:], kept=output.get(name, False), hidden=output.hidden_states
    )


def stops(model: Any) -> set[int]:
    ends = model.generation_config.eos_token_id
    return set() if ends is None else {ends} if isinstance(ends, int) else set(ends)
