"""An adapter for autoencoders from diffusers."""

from pathlib import Path
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from vislab.errors import VislabError, require, require_positive
from vislab.io.digests import file_digest, fingerprint
from vislab.io.hub import commit_of, hub_file
from vislab.io.json_files import read_json
from vislab.tokenizers.base import Tokenizer

SUPPORTED = ("AutoencoderKL", "AutoencoderTiny", "VQModel")
CONFIG, WEIGHTS = "config.json", "diffusion_pytorch_model.safetensors"
COMMIT = "_commit"
"""The key of `architecture` that pins the weights on the hub."""


class Pretrained(Tokenizer):
    """A frozen AutoencoderKL, AutoencoderTiny or VQModel, with weights in safetensors.

    Runs name a model of the hub by its commit. They keep a copy only of a folder's, which has no commit.

    Args:
        name: A model on the Hugging Face hub, or a folder.
        subfolder: Where the autoencoder lies within it, often `vae`.
        revision: A branch, tag or commit on the hub.
        patch: Side of the square of latent positions that make one token. Not for a VQModel.
    """

    def __init__(
        self, name: str, subfolder: str | None = None, revision: str | None = None, patch: int = 1
    ) -> None:
        super().__init__()
        require_positive("Pretrained", patch=patch)
        self.name = str(Path(name).expanduser()) if name.startswith("~") else name
        self.subfolder, self.revision, self.patch = subfolder, revision, patch
        self.register_state_dict_post_hook(_leave_out_hub_weights)
        self.register_load_state_dict_pre_hook(_fill_in_hub_weights)

    @property
    def commit(self) -> str | None:
        """Once it is built: the commit on the hub that has its weights, or None if runs hold a copy."""
        return (self.architecture or {}).get(COMMIT)

    def origin(self) -> str:
        """The commit on the hub, or a fingerprint of the folder's files."""
        if self._folder.is_dir():
            files = [*self._folder.glob(CONFIG), *sorted(self._folder.glob("*.safetensors"))]
            return fingerprint([file_digest(file) for file in files])
        return commit_of(self._download(CONFIG, self.revision))

    @property
    def _folder(self) -> Path:
        return Path(self.name, self.subfolder or "")

    def _download(self, file: str, revision: str | None) -> Path:
        wanted = f"{self.name!r} at {revision}" if revision else repr(self.name)
        failure = f"The autoencoder {wanted} is no folder, nor found on the hub with a {file}."
        return hub_file(self.name, Path(self.subfolder or "", file).as_posix(), revision, failure)

    def build(self, image_size: int) -> None:
        if self.architecture and not self.commit:  # the run holds a copy, which is loaded next
            self.model = self._network(self.architecture, None)
        elif not self.commit and self._folder.is_dir():
            self._load(self._folder, None)
        else:
            commit = self.commit or self.origin()
            self._download(CONFIG, commit)
            self._load(self._download(WEIGHTS, commit).parent, commit)
        self.quantises = type(self.model).__name__ == "VQModel"
        require(self.patch == 1 or not self.quantises, "Pretrained: a VQModel takes no patch but 1.")
        super().build(image_size)

    def _load(self, folder: Path, commit: str | None) -> None:
        config = read_json(folder / CONFIG)
        self.model = self._network(config, folder)
        self.architecture = {key: config[key] for key in config if key != "_name_or_path"} | {COMMIT: commit}

    def _network(self, config: dict[str, Any], folder: Path | None) -> Any:
        """The network that a config describes, with the weights in `folder` or else untrained."""
        import diffusers

        try:
            kind = str(config.get("_class_name"))
            require(kind in SUPPORTED, f"It is a {kind}, not one of {', '.join(SUPPORTED)}.")
            model_class = getattr(diffusers, kind)
            if folder is None:
                model = model_class.from_config(config)
            else:
                model = model_class.from_pretrained(folder, use_safetensors=True, low_cpu_mem_usage=False)
        except (OSError, ValueError) as error:
            raise VislabError(f"Cannot load the autoencoder {self.name!r}. {error}") from None
        return model.requires_grad_(False)

    def to_latents(self, images: Tensor) -> Tensor:
        encoded = self.model.encode(images * 2 - 1)
        latents = encoded.latent_dist.mode() if "latent_dist" in encoded else encoded.latents
        side = latents.shape[-1]
        require(side % self.patch == 0, f"Pretrained: patch {self.patch} does not divide the grid, {side}.")
        return F.pixel_unshuffle(self.model.quantize(latents)[0] if self.quantises else latents, self.patch)

    def from_latents(self, latents: Tensor) -> Tensor:
        return (self.model.decode(F.pixel_shuffle(latents, self.patch)).sample + 1) / 2

    def codebook(self) -> Tensor | None:
        return self.model.quantize.embedding.weight if self.quantises else None


def _leave_out_hub_weights(tokenizer: Pretrained, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if tokenizer.commit:
        for name in tokenizer.model.state_dict(prefix=f"{prefix}model."):
            del state[name]


def _fill_in_hub_weights(tokenizer: Pretrained, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if tokenizer.commit:
        state.update(tokenizer.model.state_dict(prefix=f"{prefix}model."))
