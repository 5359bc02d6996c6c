"""An adapter for autoencoders from diffusers."""

from pathlib import Path
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from vislab.errors import VislabError, require, require_positive
from vislab.io.digests import file_digest, fingerprint
from vislab.tokenizers.base import Tokenizer

SUPPORTED = ("AutoencoderKL", "AutoencoderTiny", "VQModel")


class Pretrained(Tokenizer):
    """A frozen AutoencoderKL, AutoencoderTiny or VQModel, with weights in safetensors.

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
        self.patch = patch
        self.where: dict[str, Any] = {"subfolder": subfolder, "revision": revision}

    def origin(self) -> str:
        """The commit on the hub, or a fingerprint of the folder's files."""
        from huggingface_hub import hf_hub_download

        folder = Path(self.name, self.where["subfolder"] or "")
        if folder.is_dir():
            files = [*folder.glob("config.json"), *sorted(folder.glob("*.safetensors"))]
            return fingerprint([file_digest(file) for file in files])
        try:
            parts = Path(hf_hub_download(self.name, "config.json", **self.where)).parts
        except (OSError, ValueError) as error:
            problem = str(error).splitlines()[0]
            raise VislabError(f"{self.name!r} is no folder, nor found on the hub. {problem}") from None
        return parts[parts.index("snapshots") + 1]

    def build(self, image_size: int) -> None:
        import diffusers

        try:
            config = self.architecture or diffusers.AutoencoderKL.load_config(self.name, **self.where)
            kind = str(config.get("_class_name"))
            require(kind in SUPPORTED, f"It is a {kind}, not one of {', '.join(SUPPORTED)}.")
            model_class = getattr(diffusers, kind)
            if self.architecture:
                model = model_class.from_config(config)
            else:
                model = model_class.from_pretrained(
                    self.name, **self.where, use_safetensors=True, low_cpu_mem_usage=False
                )
            self.model = model.requires_grad_(False)
        except (OSError, ValueError) as error:
            raise VislabError(f"Cannot load the autoencoder {self.name!r}. {error}") from None
        self.architecture = {key: value for key, value in config.items() if key != "_name_or_path"}
        self.quantises = kind == "VQModel"
        require(self.patch == 1 or not self.quantises, "Pretrained: a VQModel takes no patch but 1.")
        super().build(image_size)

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
