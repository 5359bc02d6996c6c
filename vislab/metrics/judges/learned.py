"""A judge for any dataset: a small convolutional network that trains on real images of all cells."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vislab.datasets.source import Rows, Source
from vislab.metrics.judges.base import Judge, Reading
from vislab.metrics.judges.changes import CHANGES, HEADS, change_some, most_tolerant
from vislab.metrics.judges.corruptions import CORRUPTIONS, gaussian_blur, partners
from vislab.metrics.judges.garbage import garbage, rough
from vislab.progress import track
from vislab.runtime import (
    CPU,
    best_device,
    full_precision,
    load_tensors,
    save_tensors,
    seeded,
    to_best_device,
    weights_fingerprint,
)

REAL, CORRUPTED, ROUGH = 36, 20, 5  # images in a training batch, beside two of each kind of garbage
PASS_RATE = 0.98  # of the calibration images are well formed
READ_RATE = 0.995  # of them show an object
TRIALS = 512  # images on which each change is tried, with the calibration images repeated as needed
HIDDEN = 128
CHECKPOINT_SECONDS = 60


class LearnedJudge(nn.Module, Judge):
    """One softmax per factor, and one score of how much an image is like a real one, not a corrupted one.

    A second score, its presence, says whether the image shows an object at all.
    The network runs on the best device. What it gives is on the CPU, and so are all random draws.
    """

    threshold: Tensor
    least_presence: Tensor
    stands: Tensor
    """(factors, changes): whether it was found to read each factor through each of the `CHANGES`."""
    batch = REAL

    def __init__(self, shape: Sequence[int], image_size: int, channels: int = 3) -> None:
        super().__init__()
        self.shape = list(shape)
        self.arguments: dict[str, Any] = {"shape": self.shape, "image_size": image_size}
        layers: list[nn.Module] = []
        inputs, width, side = channels, 16, image_size
        while side > 4:
            layers += [nn.Conv2d(inputs, width, 4, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
            inputs, width, side = width, min(2 * width, 128), side // 2
        self.body = nn.Sequential(
            *layers,
            nn.Flatten(),
            nn.Linear(inputs * side**2, HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, 1 + sum(shape)),
        )
        self.presence = nn.Linear(HIDDEN, 1)
        self.register_buffer("least_presence", torch.tensor(0.0))
        self.register_buffer("stands", torch.zeros(len(shape), len(CHANGES), dtype=torch.bool))
        self.register_buffer("threshold", torch.tensor(0.0))

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """What the last layer gives (n, outputs), and the presence (n,)."""
        device = best_device()
        centred = (images.to(device) * 2 - 1).contiguous(memory_format=torch.channels_last)
        with full_precision(device):
            hidden = to_best_device(self.body)[:-1](centred)
            return self.body[-1](hidden).cpu(), to_best_device(self.presence)(hidden)[:, 0].cpu()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The score of being well formed, the presence, and each factor's logits."""
        outputs, presence = self.outputs(images)
        score, *logits = outputs.split([1, *self.shape], dim=1)
        return score[:, 0], presence, logits

    @torch.no_grad()
    def read(self, images: Tensor) -> Reading:
        score, presence, logits = self.eval()(images)
        classes = torch.stack([part.argmax(1) for part in logits], dim=1)
        present = presence > self.least_presence
        return Reading(classes.where(present[:, None], -1), present & (score > self.threshold))

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        """The last feature map and the hidden layer after it, side by side as (n, features)."""
        body, device = to_best_device(self.eval().body), best_device()
        with full_precision(device):
            feature_map = body[:-3](images.to(device) * 2 - 1)
            return torch.cat([feature_map, body[-3:-1](feature_map)], dim=1).cpu()

    @property
    def fingerprint(self) -> str:
        idle = ("stands",) if self.least_presence.isfinite() else ("stands", "presence", "least_presence")
        state = self.state_dict()
        return weights_fingerprint({name: state[name] for name in state if not name.startswith(idle)})

    def augment(self, images: Tensor) -> Tensor:
        return augment(images)

    def add_heads(self) -> None:
        """For training, widen the last layer to one head for each set of changes."""
        self.body[-1] = nn.Linear(HIDDEN, len(HEADS) * (1 + sum(self.shape)))

    def by_head(self, images: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """As `forward`, in training: scores are (n, heads), and logits (n, classes, heads)."""
        outputs, presence = self.outputs(images)
        score, *logits = outputs.unflatten(1, (-1, len(HEADS))).split([1, *self.shape], dim=1)
        return score[:, 0], presence, logits

    def loss(self, source: Source, rows: Rows) -> Tensor:
        real = source.images(rows)
        good = torch.cat([real[: REAL // 4], augment(real[REAL // 4 :])])
        others = good[partners(torch.from_numpy(source.table.cells[rows]))]
        shares = torch.arange(CORRUPTED).chunk(len(CORRUPTIONS))
        bad = [
            corrupt(good[share], others[share])
            for corrupt, share in zip(CORRUPTIONS.values(), shares, strict=True)
        ]
        batch, allowed = change_some(torch.cat([good, *bad, garbage(real, 2), rough(real[-ROUGH:])]))
        score, presence, logits = self.by_head(batch)

        # A head learns only from images whose changes are among its own.
        allowed = allowed[:REAL]
        weight = allowed / allowed.sum(0).clamp_min(1) / len(HEADS)
        labels = torch.from_numpy(source.table.labels[rows]).T
        errors = F.softplus(-score[:REAL]) / 2
        for factor_logits, targets in zip(logits, labels, strict=True):
            targets = targets[:, None].expand_as(allowed)
            errors = errors + F.cross_entropy(factor_logits[:REAL], targets, reduction="none")
        ill_formed = F.softplus(score[REAL : REAL + CORRUPTED]).mean() / 2
        objects, no_objects = [presence[:REAL], presence[-ROUGH:]], presence[REAL + CORRUPTED : -ROUGH]
        return (weight * errors).sum() + ill_formed + presence_loss(objects, no_objects)

    def choose_heads(self, real: Tensor, labels: Tensor) -> None:
        """Keep one head for each factor. The score takes the head of the changes that all factors stand."""
        repeats = max(TRIALS // len(real), 1)

        def accuracy(change: Callable[[Tensor], Tensor]) -> Tensor:
            """(factors, heads)"""
            batches = [self.by_head(change(images))[2] for images in torch.cat([real] * repeats).split(128)]
            read = torch.cat([torch.stack([part.argmax(1) for part in logits], dim=1) for logits in batches])
            return (read == labels.repeat(repeats, 1)[:, :, None]).float().mean(0)

        plain = accuracy(torch.clone)
        changed = torch.stack([accuracy(change) for change in CHANGES.values()], dim=2)
        heads = list(map(most_tolerant, plain, changed))
        self.stands = HEADS[heads]
        score_head = HEADS.tolist().index(self.stands.all(0).tolist())
        head_of_output = torch.tensor([score_head, *heads]).repeat_interleave(torch.tensor([1, *self.shape]))
        kept = torch.arange(len(head_of_output)) * len(HEADS) + head_of_output
        wide = self.body[-1].cpu().state_dict()
        self.body[-1] = nn.Linear(HIDDEN, len(kept))
        self.body[-1].load_state_dict({name: tensor[kept] for name, tensor in wide.items()})


def presence_loss(objects: Sequence[Tensor], no_objects: Tensor) -> Tensor:
    """The cross-entropy of these presences, in which each group of images counts equally."""
    return (sum(F.softplus(-group).mean() for group in objects) + F.softplus(no_objects).mean()) / 3


def augment(images: Tensor) -> Tensor:
    """Images with the slight blur and blotches that a good reconstruction has."""
    size, device = images.shape[-1], images.device
    strength = torch.rand(3, len(images), 1, 1, 1).to(device)
    coarse = torch.randn(len(images), 3, size // 2, size // 2).to(device)
    blotches = F.interpolate(coarse, size, mode="bilinear")
    softer = images.lerp(gaussian_blur(images, size / 40), strength[0])
    edges = (images - gaussian_blur(images, size / 32)).abs().mean(1, keepdim=True)
    ragged = 0.8 * strength[1] * edges * torch.randn(len(images), 1, size, size).to(device)
    return (softer + ragged + 0.03 * strength[2] * blotches).clamp(0, 1)


def train_judge(
    source: Source,
    steps: int,
    make: Callable[[], LearnedJudge] | None = None,
    *,
    checkpoint: Path | None = None,
) -> LearnedJudge:
    """Train on most of the training part, and set the threshold on the rest. The test part stays unseen.

    The seed is fixed and the split plays no role, so all runs on a dataset have the same judge.
    Training goes on from the file `checkpoint`, if it exists, and saves to it every minute.
    """
    table = source.table
    with seeded(0), full_precision(CPU), torch.enable_grad():
        rows = table.rows("train")
        rows = rows[torch.randperm(len(rows)).numpy()]
        calibration_size = min(max(len(rows) // 8, 1), max(1024 // source.frames, 128))
        calibration, rows = np.split(rows, [calibration_size])
        cumulative = torch.from_numpy(1 / table.counts[table.cells[rows]]).cumsum(0)  # cells count equally
        judge = make() if make else LearnedJudge(table.space.shape, source.image_size)
        judge.add_heads()
        for network in judge.modules():  # before a checkpoint puts the optimiser's state beside the weights
            if isinstance(network, LearnedJudge):
                to_best_device(network.body)
                to_best_device(network.presence)
        optimizer = torch.optim.AdamW(judge.parameters(), 3e-3, fused=best_device().type != "mps")
        first_step = _resume(checkpoint, judge, optimizer) if checkpoint and checkpoint.exists() else 0
        saved_at = time.monotonic()
        for step in track(range(first_step, steps), "Training the judge"):
            optimizer.param_groups[0]["lr"] = 3e-3 * min(1, (step + 1) / 20, 2 * (1 - step / steps))
            uniform = torch.rand(judge.batch, dtype=torch.float64)
            drawn = torch.searchsorted(cumulative, uniform * cumulative[-1])
            optimizer.zero_grad()
            judge.loss(source, rows[drawn.numpy()]).backward()
            optimizer.step()
            if checkpoint and time.monotonic() >= saved_at + CHECKPOINT_SECONDS:
                _save(checkpoint, judge, optimizer, step + 1)
                saved_at = time.monotonic()
        with torch.no_grad():
            real = source.images(calibration)
            judge.eval().choose_heads(real, torch.from_numpy(table.labels[calibration]))
            batches = torch.cat([real, judge.augment(real)]).split(max(128 // source.frames, 1))
            scores, presences = map(torch.cat, zip(*(judge(images)[:2] for images in batches), strict=True))
            judge.least_presence = presences.quantile(1 - READ_RATE).clamp_max(0)
            judge.threshold = scores.quantile(1 - PASS_RATE).clamp_max(0)
    return judge.cpu()


def _save(path: Path, judge: LearnedJudge, optimizer: torch.optim.Optimizer, steps_done: int) -> None:
    states = {"judge": judge.state_dict(), "optimizer": optimizer.state_dict()}
    save_tensors(path, states | {"random": torch.get_rng_state(), "step": steps_done})


def _resume(path: Path, judge: LearnedJudge, optimizer: torch.optim.Optimizer) -> int:
    """Restore what `_save` wrote, and give the next step."""
    stored = load_tensors(path)
    judge.load_state_dict(stored["judge"])
    optimizer.load_state_dict(stored["optimizer"])
    torch.set_rng_state(stored["random"])
    return stored["step"]
