"""The one training loop of the language experiments, and the checkpoints from which it resumes."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from vislab.errors import VislabError, require, require_positive
from vislab.io.digests import fingerprint
from vislab.progress import note, track
from vislab.runtime import autocast, load_tensors, save_tensors, seeded
from vislab.training.optimizer import Optimizer

CHECKPOINT_SECONDS = 1.0  # between two checkpoints, at least
CHECKPOINT_SHARE = 0.05  # of the time that may go into writing them


def checkpoint_file(folder: Path, name: str, settings: object) -> Path:
    """Hidden, and named for its settings, so that no other training goes on from it."""
    return folder / f".{name}.checkpoint-{fingerprint(settings)}.pt"


@contextmanager
def resumable(folder: Path, name: str = "training", settings: object = None) -> Iterator[Path]:
    """A checkpoint for `optimise`, which is removed once the block has saved its result and ended.

    `settings` are all that shapes the training. A folder that belongs to one training needs none.
    """
    checkpoint = checkpoint_file(folder, name, settings)
    for found in folder.glob(f".{name}.checkpoint-*.pt"):
        require(
            found == checkpoint,
            f"{found} is from an interrupted training with other settings or data. "
            "Repeat that command, or remove the file.",
        )
    yield checkpoint
    checkpoint.unlink(missing_ok=True)


def optimise(
    weights: Iterable[Tensor],
    loss: Callable[[int], Tensor],
    steps: int,
    lr: float,
    seed: int,
    label: str,
    *,
    checkpoint: Path | None = None,
    bf16: bool = False,
) -> None:
    """AdamW on `loss(step)`, with clipped gradients. The rate warms up, and falls over the second half.

    It writes the `checkpoint` as it goes, and resumes from one that exists. `bf16` is for mixed precision.
    """
    require_positive(label, steps=steps, lr=lr)
    weights = list(weights)
    device = weights[0].device
    recipe = Optimizer(lr, warmup=steps // 20, cooldown=0.5)
    fused = device.type != "mps"
    optimizer = torch.optim.AdamW(weights, betas=(0.9, recipe.beta2), weight_decay=0, fused=fused)
    with seeded(seed % 2**64), torch.enable_grad():
        first_step = 0
        if checkpoint and checkpoint.exists():
            first_step = _restore(checkpoint, weights, optimizer)
            note(f"{label}: going on after step {first_step} of {steps}.")
        checkpoint_due = time.monotonic() + CHECKPOINT_SECONDS
        for step in track(range(first_step, steps), label):
            optimizer.param_groups[0]["lr"] = recipe.rate(step, steps)
            with autocast(device, bf16):
                value = loss(step)
            if not value.isfinite():
                if checkpoint:  # it would lead here again, and stand in the way of other settings
                    checkpoint.unlink(missing_ok=True)
                raise VislabError(f"{label}: the loss is not finite at step {step}. Lower the rate, lr.")
            value.backward(inputs=weights)
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            if checkpoint and time.monotonic() >= checkpoint_due:
                began = time.monotonic()
                _save(checkpoint, weights, optimizer, step + 1)
                writing_seconds = time.monotonic() - began
                checkpoint_due = began + max(CHECKPOINT_SECONDS, writing_seconds / CHECKPOINT_SHARE)


def _save(checkpoint: Path, weights: Sequence[Tensor], optimizer: torch.optim.Optimizer, step: int) -> None:
    state = {
        "step": step,
        "weights": [weight.detach() for weight in weights],
        "optimizer": optimizer.state_dict(),
        "random_state": torch.get_rng_state(),
    }
    save_tensors(checkpoint, state)


@torch.no_grad()
def _restore(checkpoint: Path, weights: Sequence[Tensor], optimizer: torch.optim.Optimizer) -> int:
    """Put the weights, the optimiser and the random state back, and give the number of steps done."""
    state = load_tensors(checkpoint)
    for weight, stored in zip(weights, state["weights"], strict=True):
        weight.copy_(stored)
    optimizer.load_state_dict(state["optimizer"])
    torch.set_rng_state(state["random_state"])
    return state["step"]


def random_rows(batch_size: int, total: int) -> list[int]:
    """The rows of a batch, drawn with replacement."""
    return torch.randint(total, (batch_size,)).tolist()
