"""Frozen pretrained encoders: any model of timm, DINOv2, and V-JEPA 2."""

import math
import re
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.datasets.source import Rows, Source
from vislab.errors import VislabError, require, require_positive
from vislab.io.cache import cached
from vislab.io.digests import fingerprint
from vislab.io.hub import folder_revision, hub_file
from vislab.io.json_files import read_json
from vislab.metrics.features.networks import Dinov2, Timm, Vjepa2
from vislab.progress import slices
from vislab.runtime import (
    CPU,
    batch_scale,
    best_device,
    full_precision,
    load_tensors,
    on_device,
    save_tensors,
    seeded,
    to_best_device,
)

DEFAULT_ENCODER = "facebook/dinov2-small"
FILES = ("config.json", "model.safetensors")
BATCH_PIXELS = 2**18  # that the network takes at once on a CPU
PLAIN, GRID_POOLING = "+plain", "+grid"  # the ends of a name that ask for retrieval without a projection
GRID = 8  # the longest side of the map of features that a linear judge reads


class Features(NamedTuple):
    summary: Tensor
    """(n, width): the encoder's own vector for the whole image."""
    layout: Tensor
    """(n, channels * places): what a layer a third of the way in sees in each part of the image."""


@dataclass(frozen=True)
class Encoder:
    """Names a network well enough to load the same one again."""

    name: str
    revision: str
    """A commit on the hub, or the fingerprint of a folder's files."""
    size: int
    """Images are resized to this side."""
    grid_pooling: bool = False
    """Whether V-JEPA 2's summary keeps a coarse grid of places and times, and is not the mean over all."""
    projected: bool = False
    """Whether retrieval compares a learned projection of all its features, and not its summaries."""

    @classmethod
    def find(cls, name: str, image_size: int, size: int | None = None) -> "Encoder":
        """`name` is a folder, a timm model, or a model on the hub with an optional `@revision`.

        `+plain` after it asks for retrieval in its summaries, and `+grid` for that with grid pooling.
        """
        require_positive("encoder", size=size)
        grid_pooling = name.endswith(GRID_POOLING)
        projected = not name.endswith((PLAIN, GRID_POOLING))
        name = name.removesuffix(GRID_POOLING if grid_pooling else PLAIN)
        if Path(name).expanduser().is_dir():
            name, wanted = str(Path(name).expanduser().resolve()), ""
        else:
            name, _, wanted = name.partition("@")
            name = name if "/" in name else _timm_repository(name)
        folder, revision = _fetch(name, wanted)
        config = read_json(folder / "config.json")
        require(
            not grid_pooling or config.get("model_type") == "vjepa2",
            f"Only V-JEPA 2 has grid pooling. Name the encoder {name} without {GRID_POOLING}.",
        )
        if "architecture" in config:
            pretrained = config.get("pretrained_cfg", config)
            native = pretrained.get("input_size", [224])[-1]
            fixed = pretrained.get("fixed_input_size")
            patch = re.search(r"vit\w*patch(\d+)", config["architecture"])
            step = int(patch[1]) if patch else native if fixed else 32
        else:
            kind = config.get("model_type")
            known = str(kind).startswith(("dinov2", "vjepa2"))
            require(known, f"{name} is a {kind}. Name a model of timm, DINOv2 or V-JEPA 2.")
            native, step = config.get("crop_size", 224), config.get("patch_size", 14)
        size = size or min(native, step * math.ceil(max(2 * image_size, 64) / step))
        require(
            size % step == 0 or size == native,
            f"The encoder {name} takes sides that are multiples of {step}, not {size}.",
        )
        encoder = cls(name, revision, size, grid_pooling, projected)
        try:
            with on_device(CPU):  # a study is planned before its runs have their GPUs
                encoder(torch.zeros(1, 3, image_size, image_size))  # fail now, and not after training
        except (RuntimeError, AssertionError):
            raise VislabError(f"The encoder {name} fails at {size} px. Give it a size of {native}.") from None
        return encoder

    @property
    def pinned(self) -> str:
        """A name by which `find` gives this revision again."""
        name = self.name if Path(self.name).is_absolute() else f"{self.name}@{self.revision}"
        return name + self.suffix

    @property
    def suffix(self) -> str:
        return GRID_POOLING if self.grid_pooling else "" if self.projected else PLAIN

    @property
    def record(self) -> dict[str, Any]:
        """The fields as files store them. Those that are false stay out."""
        return {field: value for field, value in asdict(self).items() if value}

    @property
    def label(self) -> str:
        return f"{Path(self.name).name}{self.suffix} at {self.size} px"

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Features:
        """Of images (n, 3, side, side) or clips (n, frames, 3, side, side) from 0 to 1, on the CPU."""
        network = to_best_device(_load(self))
        device = best_device()
        resizing_device = CPU if device.type == "mps" else device  # MPS lacks antialiased resizing
        parts = []
        clips = images if images.ndim == 5 else images[:, None]
        batch_size = max(1, batch_scale(device) * BATCH_PIXELS // (clips.shape[1] * self.size**2))
        with full_precision(device):
            for part in clips.split(batch_size):
                frames = part.flatten(0, 1).to(resizing_device)
                frames = F.interpolate(frames, self.size, mode="bicubic", antialias=True)
                resized = frames.clamp(0, 1).unflatten(0, part.shape[:2]).to(device)
                summary, early = (features.cpu() for features in network(resized))
                parts.append((summary, F.adaptive_avg_pool2d(early, min(GRID, early.shape[-1])).flatten(1)))
        return Features(*map(torch.cat, zip(*parts, strict=True)))

    def summaries(self, source: Source, rows: Rows) -> Tensor:
        """Of real images, computed once."""

        def build(folder: Path) -> None:
            batches = slices(len(rows), 32 * batch_scale(best_device()), "Encoding real images")
            parts = [self(source.images(rows[batch])).summary for batch in batches]
            save_tensors(folder / "features.pt", {"summary": torch.cat(parts)})

        key = fingerprint(self.fingerprint, source.fingerprint, rows.tolist())
        return load_tensors(cached("features", key, build) / "features.pt")["summary"]

    @property
    def fingerprint(self) -> str:
        """Of what its features depend on."""
        return fingerprint(self.revision + GRID_POOLING * self.grid_pooling, self.size)


def _timm_repository(name: str) -> str:
    import timm

    try:
        repository = timm.get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id
    except RuntimeError:
        repository = None
    require(repository, f"The encoder {name!r} is no folder, no pretrained model of timm, and no owner/name.")
    return repository


def _fetch(name: str, revision: str) -> tuple[Path, str]:
    """The folder with a model's files, and its revision."""
    if Path(name).is_absolute():
        files = [Path(name, file) for file in FILES]
        require(all(map(Path.is_file, files)), f"The encoder's folder {name} needs {' and '.join(FILES)}.")
        return Path(name), folder_revision(Path(name), FILES)
    return _download(name, revision)


@cache
def _download(name: str, revision: str) -> tuple[Path, str]:
    require(name, "This export's encoder was a folder. Name a copy of that folder with --encoder.")
    failure = f"The encoder {name!r} is no folder, nor found on the hub."
    folder = hub_file(name, FILES[0], revision, failure).parent
    hub_file(name, FILES[1], folder.name, failure)
    return folder, folder.name


@cache
def _load(encoder: Encoder) -> nn.Module:
    folder, revision = _fetch(encoder.name, encoder.revision)
    require(revision == encoder.revision, f"The encoder in {folder} has changed since it was first used.")
    config = read_json(folder / "config.json")
    kind = Timm if "architecture" in config else Vjepa2 if config["model_type"] == "vjepa2" else Dinov2
    options = {"grid_pooling": True} if encoder.grid_pooling else {}
    with seeded(0):
        try:
            return kind(folder, encoder.size, **options).eval()
        except Exception as error:  # timm, transformers and safetensors each have errors of their own
            raise VislabError(f"Cannot load the encoder {encoder.name}. {str(error)[:300]}") from None
