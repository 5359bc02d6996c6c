"""The model `composed` of lm-evaluation-harness. Importing this module registers it."""

import re
from typing import Any

import torch
from lm_eval.api.registry import register_model
from lm_eval.models.huggingface import HFLM

from vislab.errors import require, require_known
from vislab.runtime import DEVICE_NAMES, best_device, on_device
from vislab.text.composition.composed import load_composed

PASSED_ON = (  # the arguments of the harness's `hf` model that act on one that is loaded already
    "batch_size",
    "max_batch_size",
    "max_length",
    "truncation",
    "logits_cache",
    "prefix_token_id",
    "think_end_token",
    "enable_thinking",
    "add_bos_token",
)
HARNESS_DEVICE = "cuda:0"  # its default, which it names even on a machine without one


def _device(name: str | None) -> torch.device:
    if name is None or name == HARNESS_DEVICE:
        return best_device()
    require(re.fullmatch(DEVICE_NAMES, name), f"--device takes cpu, mps, cuda or cuda:N, and not {name!r}.")
    device = torch.device(name)
    count = torch.get_device_module(device).device_count()
    require((device.index or 0) < count, f"There is no device {device}. Name another with --device.")
    return device


@register_model("composed")
class ComposedLM(HFLM):
    """It takes `base`, then `expert1`, `expert2` and so on, and for any of those a `weight1`, `weight2`."""

    def __init__(
        self,
        base: str | None = None,
        task_arithmetic: bool = False,
        dtype: str = "auto",
        device: str | None = None,
        trust_remote_code: bool = False,
        **options: Any,
    ) -> None:
        """The harness passes `trust_remote_code` on to every model. Here it is for the task's data alone."""
        numbers = [match[1] for key in options if (match := re.fullmatch(r"expert(\d+)", key))]
        require(base and numbers, "The model `composed` needs --model_args base=MODEL,expert1=MODEL.")
        experts = [str(options.pop(f"expert{number}")) for number in numbers]
        weights = [options.pop(f"weight{number}", 1.0) for number in numbers]
        require_known("key in --model_args", options, PASSED_ON)
        for weight in weights:
            require(type(weight) in (int, float), f"An expert's weight must be a number, not {weight!r}.")
        require(
            isinstance(task_arithmetic, bool), f"task_arithmetic is true or false, not {task_arithmetic!r}."
        )
        with on_device(_device(device)):
            lm = load_composed(str(base), experts, weights, on_weights=task_arithmetic, dtype=dtype)
        # The harness applies `add_bos_token` only to a tokenizer that it loads itself.
        super().__init__(lm.model, backend="causal", tokenizer=lm.tokenizer.name_or_path, **options)
