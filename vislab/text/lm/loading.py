"""Where a language model and its tokenizer come from: the hub, a folder, or a list of words."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, get_args

import tokenizers
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

from vislab.errors import MachineFault, one_line, require, require_known
from vislab.io.files import PathLike
from vislab.io.hub import folder_revision
from vislab.progress import note
from vislab.runtime import best_device, has_bf16, seeded

Dtype = Literal["float32", "bfloat16"]
END = "<end>"
FILES = ("*.json", "*.safetensors", "*.jinja", "*.model", "*.txt")  # that make up a model
SPECIAL = ("bos_token_id", "eos_token_id", "pad_token_id")


@contextmanager
def _loading(name: PathLike) -> Iterator[str]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        folder = Path(name).expanduser()
        yield str(folder if folder.is_dir() else name)  # as a path on Windows, owner/name would lose its /
    except Exception as error:  # the hub, transformers and safetensors each have errors of their own
        problem = one_line(error)[:300]
        raise MachineFault(f"Cannot load the language model {name}. {problem}") from None


def configuration(name: PathLike) -> Any:
    with _loading(name) as path:
        return AutoConfig.from_pretrained(path, trust_remote_code=False)


def revision(name: str) -> str:
    """Its commit on the hub, or a fingerprint of its folder. No weights are fetched."""
    configuration(name)
    with _loading(name) as path:
        if not Path(path).is_dir():
            return Path(str(transformers.utils.cached_file(path, "config.json"))).parent.name
    return folder_revision(Path(path), FILES)


def chosen_dtype(name: PathLike, dtype: str) -> str:
    """`auto` is bfloat16 if the hardware has it and the model is stored in it, so no weight is rounded."""
    require_known("dtype", [dtype], ["auto", *get_args(Dtype)])
    device = best_device()
    if dtype == "auto":
        return "bfloat16" if configuration(name).dtype == torch.bfloat16 and has_bf16(device) else "float32"
    if dtype == "bfloat16" and not has_bf16(device):
        note(f"The device {device} may only emulate bfloat16. Then the dtype float32 is faster.")
    return dtype


def pretrained(name: PathLike, dtype: str) -> tuple[Any, Any]:
    dtype = chosen_dtype(name, dtype)
    with _loading(name) as path:
        tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=False)
        model, loading_info = AutoModelForCausalLM.from_pretrained(
            path,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=dtype,
            output_loading_info=True,
        )
        require(not loading_info["missing_keys"], "It lacks weights that a causal language model needs.")
    special = {key: getattr(model.generation_config, key) for key in SPECIAL}
    model.generation_config = transformers.GenerationConfig(**special)  # drop its own sampling defaults
    return model.to(best_device()).eval(), tokenizer


def sentence_encoder(name: PathLike) -> tuple[Any, Any]:
    """A model without a head, on the CPU, and its tokenizer."""
    with _loading(name) as path:
        model = transformers.AutoModel.from_pretrained(path, use_safetensors=True, trust_remote_code=False)
        return model.float().eval(), AutoTokenizer.from_pretrained(path, trust_remote_code=False)


def small(words: Sequence[str], width: int, depth: int, context: int, seed: int) -> tuple[Any, Any]:
    transformers.logging.set_verbosity_error()
    vocabulary = {word: index for index, word in enumerate([END, *words])}
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, END))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, eos_token=END)
    size = {"vocab_size": len(vocabulary), "n_positions": context, "n_embd": width, "n_layer": depth}
    plain = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "activation_function": "gelu"}
    config = GPT2Config(**size, **plain, n_head=4, bos_token_id=0, eos_token_id=0, initializer_range=0.06)
    with seeded(seed):
        return GPT2LMHeadModel(config).to(best_device()).eval(), tokenizer
