"""The pretrained models of transformers behind a zero-shot judge."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from vislab.errors import VislabError, listing, one_line, require
from vislab.io.cache import cached
from vislab.io.digests import fingerprint
from vislab.io.hub import commit_of, folder_revision, hub_file, quiet_transformers, split_revision
from vislab.io.json_files import read_json
from vislab.progress import slices
from vislab.runtime import (
    batch_scale,
    best_device,
    full_precision,
    load_tensors,
    save_tensors,
    seeded,
    to_best_device,
)

TEXT_BATCH, IMAGE_BATCH = 32, 8  # on a CPU


def pin(name: str) -> str:
    """`NAME@REVISION` for a folder, or for a model on the hub with an optional `@revision`."""
    require(isinstance(name, str) and name, f"Name the judge's model by a text, not {name!r}.")
    place, wanted = split_revision(name)
    folder = Path(place).expanduser()
    if not folder.is_dir():
        failure = f"The judge's model {place!r} is no folder, nor found on the hub."
        return f"{place}@{commit_of(hub_file(place, 'config.json', wanted, failure))}"
    revision = folder_revision(folder, ("*.json", "*.safetensors", "*.txt"))
    require(wanted in ("", revision), f"The judge's model in {folder} has changed since it was first used.")
    return f"{folder.resolve()}@{revision}"


def revision_of(pinned: str) -> str:
    return pinned.rpartition("@")[2]


class Network:
    """A model with a tower for images and one for texts, and its preprocessing."""

    kinds: Sequence[str]
    """The values of `model_type` that serve."""
    auto_class: str

    def __init__(self, pinned: str) -> None:
        import transformers

        self.name, _, self.revision = pin(pinned).rpartition("@")
        config = Path(self.name, "config.json")
        if not config.is_absolute():
            config = hub_file(self.name, config.name, self.revision, f"Cannot load {self.name}.")
        kind = read_json(config).get("model_type")
        require(kind in self.kinds, f"{self.name} is a {kind}. Name a model of type {listing(self.kinds)}.")

        def load(class_name: str, **options: Any) -> Any:
            loader = getattr(transformers, class_name).from_pretrained
            return loader(self.name, revision=self.revision, trust_remote_code=False, **options)

        # SigLIP's own tokenizer class needs sentencepiece, and its tokenizer.json does not.
        tokenizer_class = "PreTrainedTokenizerFast" if kind == "siglip" else "AutoTokenizer"
        try:
            with quiet_transformers(), seeded(0), torch.inference_mode(False):
                self.tokenizer = load(tokenizer_class, padding_side="right")
                self.processor = load("AutoImageProcessor")
                weights = {"use_safetensors": True, "dtype": torch.float32, "output_loading_info": True}
                self.model, loading = load(self.auto_class, **weights)
        except Exception as error:  # the hub, transformers and safetensors each have errors of their own
            raise VislabError(f"Cannot load {self.name}. {one_line(error)[:300]}") from None
        require(not loading["missing_keys"], f"{self.name} lacks some of its weights. Get it again.")

    def pixels(self, images: Sequence[Image.Image]) -> Tensor:
        """Images of any size, resized once, as the model was trained."""
        inputs = self.processor(images=list(images), return_tensors="pt")
        return inputs.pixel_values.to(best_device(), self.model.dtype)

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """(texts, width), of length 1. They are computed once."""
        texts = [text.lower() for text in texts]  # as SigLIP 2 was trained
        longest = self.model.config.text_config.max_position_embeddings

        @torch.no_grad()
        def build(folder: Path) -> None:
            for text, ids in zip(texts, self.tokenizer(texts, verbose=False).input_ids, strict=True):
                too_long = f"{text!r} has {len(ids)} tokens, and {self.name} reads {longest}."
                require(len(ids) <= longest, f"{too_long} Shorten the template.")
            device, model, parts = best_device(), to_best_device(self.model), []
            for batch in slices(len(texts), TEXT_BATCH * batch_scale(device), "Encoding captions"):
                tokens = self.tokenizer(texts[batch], padding="max_length", max_length=longest)
                with full_precision(device):
                    ids = torch.tensor(tokens.input_ids).to(device)
                    parts.append(_directions(model.base_model.get_text_features(input_ids=ids)))
            save_tensors(folder / "texts.pt", {"embeddings": torch.cat(parts)})

        key = fingerprint(self.revision, str(self.model.dtype), texts)
        return load_tensors(cached("zero-shot-texts", key, build) / "texts.pt")["embeddings"]


def _directions(features: Any) -> Tensor:
    return F.normalize(features.pooler_output.float()).cpu()


class Matcher(Network):
    """SigLIP or CLIP: the cosine between an image's embedding and a text's says how well they match."""

    kinds, auto_class = ("siglip", "clip"), "AutoModel"

    @torch.no_grad()
    def embed_images(self, images: Sequence[Image.Image]) -> Tensor:
        """(images, width), of length 1."""
        device, model, parts = best_device(), to_best_device(self.model), []
        size = IMAGE_BATCH * batch_scale(device)
        with full_precision(device):
            for start in range(0, len(images), size):
                pixels = self.pixels(images[start : start + size])
                parts.append(_directions(model.get_image_features(pixel_values=pixels)))
        return torch.cat(parts)


class BoxFinder(Network):
    """OWL-ViT, which proposes a box at each patch of an image and scores it against texts."""

    kinds, auto_class = ("owlvit",), "AutoModelForZeroShotObjectDetection"

    @torch.no_grad()
    def propose(self, image: Image.Image, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes (patches, 4) as centre and size in shares of the sides, and each one's best score."""
        device, model = best_device(), to_best_device(self.model)
        with full_precision(device):
            feature_map = model.image_embedder(self.pixels([image]))[0]
            patches = feature_map.flatten(1, 2)
            logits = model.class_predictor(patches, queries[None].to(device, model.dtype))[0]
            boxes = model.box_predictor(patches, feature_map)
        return boxes[0].float().cpu(), logits[0].float().amax(1).sigmoid().cpu()


load_matcher, load_box_finder = cache(Matcher), cache(BoxFinder)
