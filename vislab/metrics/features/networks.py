"""The pretrained networks behind an encoder. Each turns clips into a summary and a map of early features."""

import logging
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.io.json_files import read_json

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
POOLED_FRAMES = 10  # the last ones of a clip, in grid pooling
POOLED_GRID = (4, 6)  # lines and columns


def _normalise(images: Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
    return (images - images.new_tensor(mean)[:, None, None]) / images.new_tensor(std)[:, None, None]


def _from_transformers(folder: Path, **config: Any) -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers.AutoModel.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, **config
    )


class PerFrame(nn.Module, ABC):
    """A clip's summary is the mean of its frames', and then how its later frames differ from its earlier."""

    @abstractmethod
    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]: ...

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        summary, early = (
            features.unflatten(0, clips.shape[:2]) for features in self.encode(clips.flatten(0, 1))
        )
        if clips.shape[1] == 1:
            return summary[:, 0], early[:, 0]
        earlier, later = (half.mean(1) for half in summary.chunk(2, dim=1))
        return torch.cat([summary.mean(1), later - earlier], dim=1), early.mean(1)


class Timm(PerFrame):
    def __init__(self, folder: Path, size: int) -> None:
        import timm

        super().__init__()
        logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the classifier that we leave out
        config = read_json(folder / "config.json")
        sized = {"img_size": size} if config.get("pretrained_cfg", config).get("fixed_input_size") else {}
        self.model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0, **sized)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        model = self.model
        images = _normalise(images, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        if not hasattr(model, "forward_intermediates"):
            summary = model(images)
            return summary, summary[..., None, None]
        last, maps = model.forward_intermediates(images)
        return model.forward_head(last, pre_logits=True), maps[len(maps) // 3]


class Dinov2(PerFrame):
    def __init__(self, folder: Path, size: int) -> None:
        super().__init__()
        self.model = _from_transformers(folder)
        self.side = size // self.model.config.patch_size

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        out = self.model(_normalise(images, *IMAGENET), output_hidden_states=True)
        patches = out.hidden_states[len(out.hidden_states) // 3][:, -(self.side**2) :]
        return out.pooler_output, patches.mT.unflatten(2, (self.side, -1))


class Vjepa2(nn.Module):
    """The mean of its tokens over space and time, or with `grid_pooling` within each part of a grid."""

    def __init__(self, folder: Path, size: int, grid_pooling: bool = False) -> None:
        super().__init__()
        self.model = _from_transformers(folder, crop_size=size)  # its positions are counted by this size
        self.side = size // self.model.config.patch_size
        self.grid_pooling = grid_pooling

    def tokens(self, clips: Tensor) -> Tensor:
        return self.model(_normalise(clips, *IMAGENET), skip_predictor=True).last_hidden_state

    def pooled_to_grid(self, clips: Tensor) -> Tensor:
        """The means over each place of the grid and each two time steps, side by side."""
        tokens = self.tokens(clips[:, -POOLED_FRAMES:]).cpu()  # MPS pools only to sizes that divide evenly
        maps = rearrange(tokens, "b (t h w) d -> b (t d) h w", h=self.side, w=self.side)
        places = F.adaptive_avg_pool2d(maps, POOLED_GRID)
        steps = places.unflatten(1, (-1, tokens.shape[-1]))
        return torch.cat([pair.mean(1).flatten(1) for pair in steps.split(2, dim=1)], dim=1)

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        summary = self.pooled_to_grid(clips) if self.grid_pooling else self.tokens(clips).mean(1)
        return summary, summary[..., None, None]
