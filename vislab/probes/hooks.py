"""Reading and replacing activations at a model's named sites."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from vislab.errors import VislabError, listing, require, unknown
from vislab.models import Noise
from vislab.probes.network import CaptionNetwork, Hook, Network, RunNetwork
from vislab.runs.prompts import captions_of
from vislab.runs.run import Run
from vislab.runtime import derive_seed, seeded
from vislab.splits.space import CellLike


def network_of(model: Run | Network) -> Network:
    if isinstance(model, Network):
        return model
    require(
        isinstance(model, Run),
        f"A probe needs a run from vislab.load_run, but got a {type(model).__name__}. "
        "Wrap any other model in a vislab.probes.Adapter, which names its sites.",
    )
    return CaptionNetwork(model) if model.generator.conditioner.is_text else RunNetwork(model)


def sites(run: Run | Network) -> list[str]:
    """The names of the hook sites, block by block. Those of cross-attention come last."""
    return network_of(run).sites()


@contextmanager
def hooked(run: Run | Network, hooks: Mapping[str, Hook]) -> Iterator[None]:
    """Call each hook in every pass of the backbone, sampling included, until the block ends."""

    def call(name: str, x: Tensor) -> Tensor | None:
        changed = hooks[name](x)
        if changed is None:
            return None
        fits = isinstance(changed, Tensor) and changed.shape == x.shape
        require(fits, f"The hook at {name} must give None or a tensor of shape {tuple(x.shape)}.")
        return changed.to(x)

    network = network_of(run)
    known = network.sites()
    with ExitStack() as stack:
        for name in hooks:
            if name not in known:
                raise unknown("site", name, known, most=len(known))
            stack.enter_context(network.attach(name, partial(call, name)))
        yield


def require_whole(name: str, value: object, least: int) -> None:
    require(type(value) is int and value >= least, f"{name} must be a whole number from {least}: {value!r}.")


def require_noise_level(noise: object) -> None:
    require(isinstance(noise, Real) and 0 <= float(noise) <= 1, f"noise must be 0 to 1, but is {noise!r}.")


@dataclass
class Pass:
    """One pass of the backbone over real images. Repeating it repeats its masks and its noise."""

    run: Run | Network
    tokens: Any
    """From `Network.encode`."""
    condition: Any
    """From `Network.embed`."""
    noise_level: float
    seeds: list[int]

    @contextmanager
    def running(self, hooks: Mapping[str, Hook]) -> Iterator[Any]:
        """Run the pass and give its mean loss. The hooks stay, as a backward pass may recompute blocks."""
        network = network_of(self.run)
        noise = Noise(self.seeds, network.device)
        with hooked(network, hooks), network.evaluating(), seeded(self.seeds[0], network.device):
            yield network.loss(self.tokens, self.condition, self.noise_level, noise)

    def _summed(self, mean: Any) -> Tensor:
        require(
            isinstance(mean, Tensor) and mean.ndim == 0,
            "This probe needs the mean loss of a pass. Return it as a tensor of one number.",
        )
        require(mean.isfinite(), f"The loss is not finite at noise {self.noise_level}.")
        return mean * len(self.seeds)

    def loss(self, hooks: Mapping[str, Hook] | None = None) -> Tensor:
        """The loss, summed over the images."""
        with self.running(hooks or {}) as mean:
            return self._summed(mean)

    @torch.enable_grad()
    def gradient(self, site: str, activation: Tensor) -> Tensor:
        """That of the summed loss at a site which is set to `activation`."""
        activation = activation.detach().requires_grad_()
        with self.running({site: lambda _: activation}) as mean:
            loss = self._summed(mean)
            slope = (
                torch.autograd.grad(loss, activation, allow_unused=True)[0] if loss.requires_grad else None
            )
        if slope is None:
            raise VislabError(f"The loss has no gradient at {site}. Compute it without no_grad or detach.")
        return slope

    @torch.no_grad()
    def record(self, names: Iterable[str]) -> dict[str, Tensor]:
        activations: dict[str, Tensor] = {}

        def keep(name: str, x: Tensor) -> None:
            activations[name] = x.to(torch.float32, copy=True)  # a later layer may work in place

        with self.running({name: partial(keep, name) for name in names}):
            return activations


@torch.no_grad()
def record(
    run: Run | Network,
    names: str | Iterable[str],
    images: Tensor,
    factors: CellLike | Sequence[CellLike] | None = None,
    *,
    prompt: str | None = None,
    noise: float = 0.5,
    seed: int = 0,
) -> dict[str, Tensor]:
    """The activations at these sites, on the CPU, for images (n, 3, size, size) from 0 to 1.

    `factors` is the condition: one cell, or one for each image; for scenes, layouts as text.
    A run that trained on captions also takes a `prompt` in its place.
    `noise` is the share of masked tokens, or the noise level.
    Image i gets the same mask or noise in every call with the same seed.
    """
    network = network_of(run)
    require_noise_level(noise)
    shape = network.item_shape
    require(
        isinstance(images, Tensor) and images.is_floating_point() and images.shape[1:] == shape,
        f"images must be a float tensor of shape (n, {listing(shape)}).",
    )
    if factors is not None and prompt is None:
        cells = [factors] * len(images) if isinstance(factors, str | Mapping) else factors
        require(len(cells) == len(images) > 0, f"There are {len(images)} images and {len(cells)} cells.")
        pick_seeds = [derive_seed("pick", seed, i) for i in range(len(images))]
        condition = network.embed(network.request(cells, Noise(pick_seeds, network.device)))
    elif factors is None and prompt is not None and isinstance(run, Run):
        require(len(images), "There are no images.")
        condition = captions_of(run.generator).of_prompt(prompt, len(images))
    else:
        raise VislabError("Give record either factors or, for a run that trained on captions, a prompt.")
    noise_seeds = [derive_seed("probe", seed, i) for i in range(len(images))]
    batch = Pass(run, network.encode(images.float()), condition, noise, noise_seeds)
    activations = batch.record([names] if isinstance(names, str) else names)
    return {name: x.cpu() for name, x in activations.items()}
