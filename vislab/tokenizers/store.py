"""A tokenizer as one file: its class, its settings and its weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vislab.config.classes import instantiate
from vislab.config.old_values import with_old_values
from vislab.runtime import load_tensors, restore, save_tensors, seeded, weights_fingerprint
from vislab.tokenizers.base import Tokenizer


def unscaled_fingerprint(tokenizer: Tokenizer) -> str:
    """A fingerprint of the weights without `mean` and `std`, which each run fits for itself."""
    state = dict(tokenizer.named_parameters()) | tokenizer.state_dict()  # which leaves out weights of the hub
    return weights_fingerprint({name: value for name, value in state.items() if name not in ("mean", "std")})


def tokenizer_record(tokenizer: Tokenizer, spec: Mapping[str, Any]) -> dict[str, Any]:
    """`spec` holds the `class_path` and `init_args` that made the tokenizer."""
    shape = {"image_size": tokenizer.image_size, "architecture": tokenizer.architecture}
    shape["frames"] = tokenizer.grid[0]
    return {"spec": dict(spec), **shape, "state": tokenizer.state_dict()}


def save_tokenizer(path: Path, tokenizer: Tokenizer, spec: Mapping[str, Any]) -> None:
    save_tensors(path, tokenizer_record(tokenizer, spec))


def build_as_stored(tokenizer: Tokenizer, stored: Mapping[str, Any]) -> None:
    """Make the layers that a file's weights need."""
    tokenizer.architecture = stored["architecture"]
    with seeded(0):
        tokenizer.build(stored["image_size"])
    tokenizer.for_clips(stored.get("frames", 1))


def load_tokenizer(path: Path, *, trust: bool) -> tuple[Tokenizer, dict[str, Any]]:
    """The tokenizer, frozen, and its spec."""
    return tokenizer_from(load_tensors(path), path, trust=trust)


def tokenizer_from(stored: Mapping[str, Any], path: Path, *, trust: bool) -> tuple[Tokenizer, dict[str, Any]]:
    """As `load_tokenizer`, from the `tokenizer_record` that was read from `path`."""
    spec = with_old_values(stored["spec"])
    with seeded(0):
        tokenizer = instantiate(spec, Tokenizer, trust=trust)
    build_as_stored(tokenizer, stored)
    restore(tokenizer, stored["state"], path)
    return tokenizer.eval().requires_grad_(False), spec
