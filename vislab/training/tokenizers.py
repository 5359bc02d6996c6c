"""Training a tokenizer."""

import copy
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor

from vislab.datasets.source import Rows
from vislab.errors import require
from vislab.metrics.features.distances import psnr
from vislab.metrics.scores import source_batches
from vislab.runs.job import Job
from vislab.runs.store.folder import RunFolder
from vislab.runtime import derive_seed, load_tensors, seeded, send
from vislab.tokenizers import Tokenizer
from vislab.tokenizers.store import build_as_stored
from vislab.training.optimizer import Optimizer
from vislab.training.own_trainer import Standalone

SAMPLE_PIXELS = 2**21  # 2,048 images of 32 × 32


class TrainTokenizer(Standalone):
    """Trains a tokenizer to reconstruct images.

    Args:
        tokenizer: The tokenizer.
        cells: Whether it learns from the seen cells, or from all. With all, held-out images leak into the
            samples, and every table says so.
        optimizer: The optimiser's settings.
        every: Steps between two evaluations. Each saves a checkpoint.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        cells: Literal["seen", "all"] = "seen",
        optimizer: Optimizer = Optimizer(),  # noqa: B008
        every: int = 1000,
    ) -> None:
        super().__init__(optimizer, every)
        self.tokenizer, self.cells = tokenizer, cells
        self.base_arguments = {"tokenizer": tokenizer, "cells": cells, "optimizer": optimizer, "every": every}
        self.is_built = False

    def built(self, job: Job) -> Tokenizer:
        tokenizer = copy.deepcopy(self.tokenizer)
        with seeded(derive_seed("tokenizer", job.seed)):
            tokenizer.build(job.data.source.image_size)
        return tokenizer.for_clips(job.data.source.frames)

    def job_in(self, trainer: Trainer) -> Job:
        return replace(super().job_in(trainer), live_tokenizer=self.tokenizer)

    def check(self, job: Job) -> None:
        learns = any(weight.requires_grad for weight in self.built(job).parameters())
        require(
            learns or not job.steps,
            f"{type(self.tokenizer).__name__} has nothing to train. Set its trainer.max_steps to 0.",
        )

    def load_data(self, job: Job) -> None:
        self.job = job
        self.rows = job.data.rows("train", None if self.cells == "all" else [0])

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if not self.is_built:  # only now, since a codebook must know of the other ranks
            self.tokenizer = self.built(self.job).train()
            self.tokenizer.fit_statistics(self.sample_images())
            self.is_built = True

    def restore(self, folder: RunFolder, checkpoint: dict[str, Any], trust: bool) -> None:
        require((folder / "tokenizer.pt").exists(), f"{folder.path} is unfinished. Let its training go on.")
        self.tokenizer = copy.deepcopy(self.tokenizer)
        build_as_stored(self.tokenizer, load_tensors(folder / "tokenizer.pt"))
        self.is_built = True

    def sample_images(self) -> Tensor:
        """Some training images, or frames of clips. All ranks get the same."""
        source = self.job.data.source
        count = max(SAMPLE_PIXELS // (source.frames * source.image_size**2), 1)
        rows = np.random.default_rng(derive_seed("statistics", self.job.seed)).permutation(self.rows)[:count]
        return source.images(np.sort(rows)).flatten(0, -4)

    def examples(self, positions: Rows) -> Tensor:
        return self.job.data.source.images(self.rows[positions])

    def losses(self, examples: Tensor) -> dict[str, Tensor]:
        if examples.ndim == 5:  # one frame of each clip
            clips = torch.arange(len(examples), device=examples.device)
            frames = send(torch.randint(examples.shape[1], (len(examples),)), examples.device)
            examples = examples[clips, frames]
        return {"loss": self.tokenizer.loss(examples)}

    def measure(self, final: bool) -> dict[str, float]:
        """Reconstruction quality and code use on the test part."""
        data, tokenizer, was_training = self.job.data, self.tokenizer, self.tokenizer.training
        tokenizer.eval()
        tokenizer.fit_codebook(self.sample_images().to(self.device))
        rows, codebook = data.rows("test", None if self.cells == "all" else [0]), tokenizer.codebook()
        error, used = 0.0, torch.zeros(0 if codebook is None else len(codebook))
        for images, _ in source_batches(data.source, rows, "Reconstructing"):
            tokens = tokenizer.encode(images.to(self.device))
            error += float(
                (tokenizer.decode(tokens.vectors).cpu() - images).square().flatten(1).mean(1).sum()
            )
            if tokens.ids is not None:
                used += tokens.ids.cpu().flatten().bincount(minlength=len(used))
        tokenizer.train(was_training)
        measured = {"psnr": psnr(error / max(len(rows), 1))}
        if codebook is not None:
            measured["code_use"] = float((used > 0).float().mean())
            measured["perplexity"] = float(torch.special.entr(used / used.sum().clamp_min(1)).sum().exp())
        return measured

    def logged_metrics(self, measured: dict[str, float]) -> dict[str, float]:
        return measured
