"""The data module: which dataset and split, and the batch of each step."""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from lightning import LightningDataModule
from lightning_utilities import apply_to_collection

from vislab.config.specs import Configurable
from vislab.datasets.registry import Data
from vislab.errors import require, require_positive
from vislab.limits import check_limit
from vislab.runtime import derive_seed, send

DEFAULT_MAX_EPOCHS = 1000  # Lightning's, where no limit is given


class Step(NamedTuple):
    seed: int
    """For all of the step's random draws."""
    examples: Any


class DataModule(Configurable, LightningDataModule):
    """The images to learn from.

    Args:
        dataset: A name such as `shapes2d` or `folder`, or the class path of your own Source.
        root: Where the dataset's files lie.
        split: The name of a split, or a manifest file. By default the dataset's own.
        hold_out: Instead of a split, the cells to hold out, each as `factor=value,factor=value`.
        options: The dataset's own settings, such as `image_size`.
        batch_size: Images in a step, on each device.
        coverage: Instead of a split, the share of the cells that are seen. The run's seed draws them.
    """

    def __init__(
        self,
        dataset: str = "shapes2d",
        root: str | None = None,
        split: str | None = None,
        hold_out: list[str] | str | None = None,
        options: dict[str, Any] | None = None,
        batch_size: int = 32,
        *,
        coverage: float | None = None,
    ) -> None:
        super().__init__()
        if coverage is not None:
            require(0 < coverage <= 1, f"data.coverage must be above 0 and at most 1, but is {coverage}.")
            require(
                not split and not hold_out, "data.coverage draws the split, so give no split or hold_out."
            )
            require(
                "diagonals" not in (options or {}), "data.coverage draws the split, so give no diagonals."
            )
        require_positive("data", batch_size=batch_size)
        check_limit("images in a batch", batch_size, "data.batch_size")
        self.batch_size = batch_size
        self.opened: dict[str, Data] = {}

    def setup(self, stage: str) -> None:
        """The batches never end, so without a schedule of the user's, validation follows the module's."""
        trainer = self.trainer
        assert trainer is not None
        has_epochs = isinstance(trainer.limit_train_batches, int)
        if stage != "fit" or has_epochs:
            return
        if trainer.min_steps is not None and trainer.min_epochs == 1:  # which Lightning has filled in
            trainer.fit_loop.min_epochs = 0
        ends_by_epoch = trainer.max_steps < 0 and trainer.max_epochs not in (None, -1, DEFAULT_MAX_EPOCHS)
        require(
            not (ends_by_epoch or trainer.min_epochs) and trainer.check_val_every_n_epoch in (1, None),
            "The batches never end, so max_epochs, min_epochs and check_val_every_n_epoch cannot act. "
            "Count steps, or make epochs with a whole number for limit_train_batches.",
        )
        if trainer.val_check_interval == 1 and isinstance(trainer.val_check_interval, float):
            every = cast(Any, trainer.lightning_module).every
            trainer.val_check_interval = every * trainer.accumulate_grad_batches
        trainer.check_val_every_n_epoch = None

    def __iter__(self) -> Iterator[Step]:
        """Endless batches, each a function of (seed, step, rank), so that resuming needs no saved state."""
        trainer = self.trainer
        assert trainer is not None
        module = cast(Any, trainer.lightning_module)
        for number in count(trainer.global_step * trainer.accumulate_grad_batches):
            seed = derive_seed("step", module.job.seed, number, trainer.global_rank)
            positions = np.random.default_rng(seed).integers(len(module.rows), size=self.batch_size)
            yield Step(seed, module.examples(positions))

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch if device.type == "cpu" else apply_to_collection(batch, torch.Tensor, send, device)

    def train_dataloader(self) -> "DataModule":
        return self

    def val_dataloader(self) -> range:
        """One empty batch, in which the module draws samples and has them judged."""
        return range(1)

    test_dataloader = predict_dataloader = val_dataloader
