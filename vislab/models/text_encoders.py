"""Frozen encoders of captions: a model of transformers, or random word vectors."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from vislab.errors import VislabError, one_line, require
from vislab.io.cache import cached, remembered
from vislab.io.digests import fingerprint
from vislab.io.hub import commit_of, folder_revision, hub_file, quiet_transformers, split_revision
from vislab.io.json_files import read_json
from vislab.progress import note, slices
from vislab.runtime import best_device, derive_seed, full_precision, seeded, send, to_best_device

RANDOM = "random"
MAX_TOKENS = 512  # of an encoder that states no limit
BATCH_SIZE = 32


class TextEncoder(ABC):
    """Turns a caption into one vector for each of its tokens. It is no module, so no checkpoint holds it."""

    name: str
    revision: str
    dim: int
    max_tokens = MAX_TOKENS
    unknown_token: str | None = None

    @property
    def pinned(self) -> str:
        """The name by which `find_encoder` gives this revision again."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    @abstractmethod
    def split(self, caption: str) -> list[str]: ...

    @abstractmethod
    def hidden_states(self, captions: Sequence[str]) -> list[Tensor]: ...

    def unload(self) -> None:  # noqa: B027
        """Give back the memory of its weights, which training does not need."""

    def tokens(self, caption: str, owner: str = "The caption") -> list[str]:
        """Return the caption's tokens. `owner` says in a refusal whose caption it is."""
        has_words = any(character.isprintable() and not character.isspace() for character in caption)
        require(has_words, f"{owner} is empty. Say in words what the image shows.")
        tokens = self.split(caption.encode(errors="replace").decode())
        require(
            len(tokens) <= self.max_tokens,
            f"{owner} is too long: it has {len(tokens)} tokens, and the encoder {self.name} reads at most "
            f"{self.max_tokens}. Shorten it.",
        )
        return tokens

    def measure(self, owners: Mapping[str, str]) -> list[int]:
        """Check the captions, which are the keys of `owners`, and count the tokens of each."""
        lengths, unreadable = [], []
        for caption, owner in owners.items():
            tokens = self.tokens(caption, owner)
            lengths.append(len(tokens))
            if self.unknown_token in tokens:
                unreadable.append(owner)
        if unreadable:
            more = f" So do {len(unreadable) - 1} more." if len(unreadable) > 1 else ""
            note(f"{unreadable[0]} has characters that {self.name} cannot tell apart.{more}")
        return lengths

    @torch.no_grad()
    def encode(self, captions: Sequence[str]) -> list[Tensor]:
        """Return each caption's vectors (tokens, dim) on the CPU.

        Each has the length 1, as a one-hot class has, so that the same learning rate suits both.
        """
        captions = [caption.encode(errors="replace").decode() for caption in captions]
        return [F.normalize(states.cpu(), dim=1) for states in self.hidden_states(captions)]


class RandomWords(TextEncoder):
    """A fixed random vector for each word, plus sines and cosines of its position. Nothing has a meaning."""

    name, revision, dim = RANDOM, "", 512

    def split(self, caption: str) -> list[str]:
        return re.findall(r"\w+|[^\w\s]", unicodedata.normalize("NFKC", caption).lower())

    def hidden_states(self, captions: Sequence[str]) -> list[Tensor]:
        from diffusers.models.embeddings import get_timestep_embedding

        states = []
        for words in map(self.split, captions):
            streams = [torch.Generator().manual_seed(derive_seed("word", word)) for word in words]
            vectors = torch.stack([torch.randn(self.dim, generator=stream) for stream in streams])
            positions = get_timestep_embedding(torch.arange(len(words)), self.dim, max_period=100)
            states.append(vectors + positions)
        return states


class PretrainedEncoder(TextEncoder):
    """The last hidden states of T5, BERT or the like. Its weights are read only when a caption is new."""

    def __init__(self, name: str, revision: str, config: Mapping[str, Any]) -> None:
        self.name, self.revision = name, revision
        self.dim = config.get("hidden_size") or config.get("d_model") or config.get("dim") or 0
        self.positions = config.get("max_position_embeddings") or config.get("n_positions") or MAX_TOKENS
        require(self.dim, f"{name} cannot serve as a text encoder. Name T5, BERT or the like.")

    def _load(self, kind: str, **options: Any) -> Any:
        import transformers

        revision = None if Path(self.name).is_absolute() else self.revision
        try:
            with quiet_transformers(), seeded(0), torch.inference_mode(False):
                loader = getattr(transformers, kind)
                return loader.from_pretrained(
                    self.name, revision=revision, trust_remote_code=False, **options
                )
        except Exception as error:  # the hub, transformers and safetensors each have errors of their own
            raise VislabError(f"Cannot load the text encoder {self.name}. {one_line(error)[:200]}") from None

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = self._load("AutoTokenizer", padding_side="right")
        self.max_tokens = min(tokenizer.model_max_length, self.positions)
        self.unknown_token = tokenizer.unk_token
        return tokenizer

    @cached_property
    def network(self) -> Any:
        network, loading_info = self._load(
            "AutoModelForTextEncoding", use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        missing = [name for name in loading_info["missing_keys"] if not name.startswith("pooler.")]
        require(not missing, f"The text encoder {self.name} lacks {len(missing)} of its weights.")
        return network.eval()

    def unload(self) -> None:
        vars(self).pop("network", None)

    def split(self, caption: str) -> list[str]:
        return self.tokenizer.convert_ids_to_tokens(self.tokenizer(caption).input_ids)

    def hidden_states(self, captions: Sequence[str]) -> list[Tensor]:
        device = best_device()
        ids = [torch.tensor(row) for row in self.tokenizer(list(captions)).input_ids]
        mask = pad_sequence([torch.ones_like(row) for row in ids], batch_first=True)
        with full_precision(device):
            network = to_best_device(self.network)
            output = network(pad_sequence(ids, batch_first=True).to(device), attention_mask=mask.to(device))
        return [states[: len(row)] for states, row in zip(output.last_hidden_state, ids, strict=True)]


def find_encoder(name: str) -> TextEncoder:
    """`name` is `random`, or a folder or a model on the hub, with an optional `@revision`."""
    if name == RANDOM:
        return RandomWords()
    place, wanted = split_revision(name)
    folder = Path(place).expanduser()
    if not folder.is_dir():
        return _hub_encoder(place, wanted)
    revision = folder_revision(folder, ("*.json", "*.safetensors", "*.model", "*.txt"))
    require(wanted in ("", revision), f"The text encoder in {folder} has changed since the run trained.")
    return _folder_encoder(folder.resolve(), revision)


@cache
def _folder_encoder(folder: Path, revision: str) -> TextEncoder:
    return PretrainedEncoder(str(folder), revision, read_json(folder / "config.json"))


@cache
def _hub_encoder(name: str, revision: str) -> TextEncoder:
    failure = f"The text encoder {name!r} is not `{RANDOM}`, no folder, nor found on the hub."
    config = hub_file(name, "config.json", revision, failure)
    return PretrainedEncoder(name, commit_of(config), read_json(config))


class EncodedCaptions:
    """A list of captions, each distinct one of which is encoded once, and then mapped from the cache.

    They are checked at once, and encoded when first used. `owners` says in a refusal whose each caption is.
    """

    def __init__(self, encoder: TextEncoder, captions: Sequence[str], owners: Sequence[str]) -> None:
        owner_of: dict[str, str] = {}
        for caption, owner in zip(captions, owners, strict=True):
            owner_of.setdefault(caption, owner)
        self.encoder, self.distinct = encoder, list(owner_of)
        self.key = fingerprint(encoder.revision, self.distinct)
        lengths = torch.tensor(remembered([], ("tokens", self.key), lambda: encoder.measure(owner_of)))
        number_of = {caption: number for number, caption in enumerate(self.distinct)}
        numbers = torch.tensor([number_of[caption] for caption in captions])
        self.starts, self.lengths = (lengths.cumsum(0) - lengths)[numbers], lengths[numbers]
        self.longest = int(lengths.max())

    @cached_property
    def vectors(self) -> Tensor:
        """Those (tokens, dim) of all distinct captions, one after another."""

        def build(folder: Path) -> None:
            with (folder / "vectors").open("wb") as file:
                for batch in slices(len(self.distinct), BATCH_SIZE, "Encoding captions"):
                    file.write(torch.cat(self.encoder.encode(self.distinct[batch])).numpy().tobytes())
            self.encoder.unload()

        mapped = np.memmap(cached("captions", self.key, build) / "vectors", np.float32, "c")
        return torch.from_numpy(mapped).view(-1, self.encoder.dim)

    def move_to(self, device: torch.device) -> None:
        with torch.inference_mode(False):  # training uses them too
            moved = [send(part, device) for part in (self.vectors, self.starts, self.lengths)]
        self.vectors, self.starts, self.lengths = moved

    def index_select(self, dim: Literal[0], numbers: Tensor) -> Tensor:
        """As of a tensor (captions, longest, dim) that has zeros after the end of each caption."""
        offsets = torch.arange(self.longest, device=self.vectors.device)
        is_token = offsets < self.lengths[numbers][:, None]
        rows = (self.starts[numbers][:, None] + offsets) * is_token
        return F.embedding(rows, self.vectors) * is_token[..., None]
