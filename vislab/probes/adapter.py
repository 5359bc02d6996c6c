"""Any torch.nn.Module as a model that the probes can open."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from vislab.datasets.registry import open_data
from vislab.errors import listing, require
from vislab.io.digests import fingerprint
from vislab.io.files import PathLike
from vislab.metrics.requests import conditions
from vislab.models import Noise
from vislab.models.conditioning import Condition
from vislab.probes.hooks import Pass, require_whole
from vislab.probes.network import Hook, Network
from vislab.probes.taps import Tap, find_modules
from vislab.runtime import weights_fingerprint
from vislab.splits import Split
from vislab.splits.space import CellLike

SITES = {"heads": "attention.heads", "neurons": "neurons", "residual": "residual"}
"""The site that each argument names in a block."""
TRIAL_IMAGES = 3  # hardly ever a number of tokens, so that a model which puts those first is noticed
Loss = Callable[[Any, Tensor, Tensor, Tensor, float, Noise], Tensor | None]
Modules = str | Sequence[str] | None


class Adapter(Network):
    """Your own model, for `Heads`, `Circuits`, `Decode`, `sites`, `record` and `hooked`.

    Modules are named as in `model.named_modules()`, one for each layer: by a list, or with `*` for the
    layer's number. Name those that your probes need.

    Args:
        model: Any module. It is probed in eval mode, on the device where it is.
        loss: Runs one pass as `loss(model, images, labels, exact, noise_level, noise)`, and gives the mean
            loss, which only `Circuits` needs. `images` are (n, 3, size, size) from 0 to 1, `labels`
            (n, factors) and `exact` (n, numbers). `noise.normal(*shape)` draws (n, *shape).
        dataset: A name as in `load_dataset`, which also explains `root`, `split`, `hold_out` and `options`.
        heads: Attention's output projections, whose input is the heads side by side.
        head_count: Heads in each of them.
        neurons: The MLPs' last layers, whose input is the neurons.
        residual: The blocks, whose output is the residual stream.
        prefix_tokens: Tokens that stand before the image's, such as a class token. Means leave them out.
        untrained: The same network before training, as the control of `Heads` and `Decode`.
        name: Its label in results and figures. By default the name of the model's class.
        batch_size: Images in one pass.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        dataset: str,
        *,
        heads: Modules = None,
        head_count: int | None = None,
        neurons: Modules = None,
        residual: Modules = None,
        prefix_tokens: int = 0,
        untrained: nn.Module | None = None,
        name: str | None = None,
        batch_size: int = 64,
        root: PathLike | None = None,
        split: PathLike | Split | None = None,
        hold_out: Sequence[str] = (),
        **options: Any,
    ) -> None:
        require(callable(loss), f"Adapter: loss must be a function, but is a {type(loss).__name__}.")
        require(isinstance(dataset, str), "Adapter: dataset must be a name, such as 'shapes2d'.")
        require(name is None or isinstance(name, str), "Adapter: name must be a text.")
        require((heads is None) == (head_count is None), "Adapter: give heads and head_count together.")
        require_whole("head_count", 1 if head_count is None else head_count, 1)
        require_whole("prefix_tokens", prefix_tokens, 0)
        require_whole("batch_size", batch_size, 1)
        self.loss_function, self.name = loss, name or type(model).__name__
        self.head_count, self.prefix_tokens, self.batch_size = head_count, prefix_tokens, batch_size
        given = {"heads": heads, "neurons": neurons, "residual": residual}
        self.patterns = {argument: names for argument, names in given.items() if names is not None}
        require(self.patterns, f"Adapter: name the modules of at least one of {listing(SITES)}.")
        self.data = open_data(dataset, root, split, hold_out, options)
        self.data.source.verify()
        self.split = self.data.split
        self.item_shape = tuple(self.data.source.images(np.arange(1)).shape[1:])
        self.control: Adapter | None = None
        self._bind(model)
        if untrained is not None:
            self.control = copy.copy(self)
            self.control._bind(untrained)
            require(self.control.sites() == self.sites(), "Adapter: untrained has another number of layers.")

    def _bind(self, model: nn.Module) -> None:
        """Find the sites in this model, and try them."""
        require(
            isinstance(model, nn.Module), f"Adapter needs a torch.nn.Module, not a {type(model).__name__}."
        )
        found = {argument: find_modules(model, names, argument) for argument, names in self.patterns.items()}
        counts = listing(f"{len(names)} for {argument}" for argument, names in found.items())
        require(
            len({len(names) for names in found.values()}) == 1,
            f"Adapter: each argument must name one module a layer, but there are {counts}. "
            "Where those differ, make an adapter for each.",
        )
        self.model, self.depth = model, max(map(len, found.values()))
        self.taps: dict[str, Tap] = {}
        for layer in range(self.depth):
            for argument, names in found.items():
                module = model.get_submodule(names[layer])
                head_count = self.head_count if argument == "heads" else None
                tap = Tap(names[layer], module, argument != "residual", head_count)
                self.taps[f"blocks.{layer}.{SITES[argument]}"] = tap
        first, second = self._trial(), self._trial()
        require(
            torch.allclose(first, second, rtol=1e-3, atol=1e-6, equal_nan=True),
            "Adapter: two passes over the same images differ. In `loss`, draw from `noise` or from torch's "
            "global generator, which are both seeded.",
        )

    @torch.no_grad()
    def _trial(self) -> Tensor:
        """Check every site in one small pass. Gives the mean size of each activation, and of the loss."""
        source = self.data.source
        rows = np.resize(source.table.shuffled, TRIAL_IMAGES)
        inputs, condition = self.encode(source.images(rows)), self.embed(conditions(source.table, rows))
        sizes: dict[str, list[float]] = {site: [] for site in self.taps}

        def watch(site: str, activation: Tensor) -> None:
            name, tokens = self.taps[site].name, activation.shape[-2]
            require(
                len(activation) == len(rows),
                f"For {len(rows)} images, the first axis at {name} has the length {len(activation)}. "
                "It must be the batch.",
            )
            require(tokens > self.prefix_tokens, f"{name} has {tokens} tokens, so prefix_tokens leaves none.")
            sizes[site].append(activation.float().abs().mean().item())

        batch = Pass(self, inputs, condition, 0.5, list(range(len(rows))))
        with batch.running({site: partial(watch, site) for site in self.taps}) as loss:
            loss_size = loss.float().abs().mean().item() if isinstance(loss, Tensor) else 0.0
        for site, calls in sizes.items():
            require(
                len(calls) == 1,
                f"{self.taps[site].name} ran {len(calls)} times in a pass, and must run once. `loss` must "
                "call the model that it is given, and that must call this module, not only use its weights.",
            )
        return torch.tensor([*chain(*sizes.values()), loss_size])

    def fingerprint(self) -> str:
        """Changes with the weights, the sites, the data, and what `loss` does."""
        state = {key: value for key, value in self.model.state_dict().items() if isinstance(value, Tensor)}
        return fingerprint(
            weights_fingerprint(state),
            {site: tap.name for site, tap in self.taps.items()},
            [self.head_count, self.prefix_tokens, self.data.source.fingerprint, self.split.fingerprint],
            [f"{size:.4g}" for size in self._trial().tolist()],
            self.control and self.control.fingerprint(),
        )

    @property
    def device(self) -> torch.device:
        return next(chain(self.model.parameters(), self.model.buffers()), torch.empty(0)).device

    def sites(self) -> list[str]:
        return list(self.taps)

    def attach(self, site: str, hook: Hook) -> RemovableHandle:
        return self.taps[site].attach(hook)

    def image_tokens(self, activation: Tensor) -> Tensor:
        return activation[..., self.prefix_tokens :, :]

    def encode(self, images: Tensor) -> Tensor:
        return images.to(self.device)

    def embed(self, condition: Condition) -> Condition:
        return Condition(*(part.to(self.device) for part in condition))

    def request(self, cells: Sequence[CellLike], noise: Noise) -> Condition:
        table, space = self.data.source.table, self.split.space
        require(self.data.source.layouts is None, "With an adapter, record takes cells, and so no scenes.")
        labels = np.array([space.codes(cell) for cell in cells])
        picks = noise.uniform(len(space.names)).cpu().numpy()
        training = self.data.rows("train", [0])
        exact = []
        for axis, name in enumerate(space.names):
            rows = np.empty(len(cells), dtype=np.int64)
            for value in np.unique(labels[:, axis]):
                pool = training[table.labels[training, axis] == value]
                require(len(pool), f"No training image has {name}={space.factors[name][value]}.")
                asking = labels[:, axis] == value
                rows[asking] = pool[(picks[asking, axis].astype(float) * len(pool)).astype(int)]
            exact.append(conditions(table, rows).exact.split(table.exact_numbers, dim=1)[axis])
        return Condition(torch.from_numpy(labels), torch.cat(exact, dim=1))

    def swap(self, condition: Condition, donors: Condition, axis: int) -> Condition:
        numbers = torch.tensor(self.data.source.table.exact_numbers)
        swapped = torch.arange(len(numbers)) == axis
        labels = donors.classes.where(swapped.to(self.device), condition.classes)
        exact = donors.exact.where(swapped.repeat_interleave(numbers).to(self.device), condition.exact)
        return Condition(labels, exact)

    def loss(self, inputs: Tensor, condition: Condition, noise_level: float, noise: Noise) -> Tensor | None:
        images, labels, exact = (part.clone() for part in (inputs, *condition))  # it may work in place
        return self.loss_function(self.model, images, labels, exact, noise_level, noise)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        modes = {module: module.training for module in self.model.modules()}
        self.model.eval()
        try:
            yield
        finally:
            for module, training in modes.items():
                module.training = training
