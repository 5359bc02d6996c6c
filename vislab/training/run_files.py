"""The files that training writes into a run folder: inputs, checkpoints, pictures and the result."""

import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor

from vislab.datasets.image_checks import cached_hashes, hash_pixels, to_bytes
from vislab.datasets.inspect.sheets import SHEET_COLUMNS, SHEET_ROWS, save_sheet
from vislab.datasets.labelled.folder import write_folder
from vislab.datasets.source import Table
from vislab.faults import Fault
from vislab.io.files import atomic, write_text
from vislab.io.json_files import write_json
from vislab.metrics.sample_checks import sample_faults, without_empty_scenes
from vislab.metrics.scores import classes_of
from vislab.progress import note
from vislab.runs import continuation
from vislab.runs.inputs import save_reconstructions
from vislab.runs.store.folder import RunFolder, environment
from vislab.runtime import load_tensors, save_tensors
from vislab.tokenizers.store import save_tokenizer, unscaled_fingerprint
from vislab.training.module import Trainable

if TYPE_CHECKING:
    from vislab.training.generators import TrainGenerator
    from vislab.training.tokenizers import TrainTokenizer


class AtomicCheckpointIO(TorchCheckpointIO):
    """A kill or a full disk leaves the earlier file whole, and a damaged file is named as such."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        save_tensors(Path(path), checkpoint)

    def load_checkpoint(
        self, path: Any, map_location: Any = "cpu", weights_only: bool | None = None
    ) -> dict[str, Any]:
        try:
            return super().load_checkpoint(path, map_location, weights_only)
        except (RuntimeError, EOFError, OSError):
            if Path(path).is_file():
                load_tensors(Path(path))  # which says what is wrong
            raise


@dataclass
class RunFiles(ABC):
    """Writes a module's files into a folder."""

    module: Trainable
    folder: RunFolder

    def start(self) -> None:
        """Mark the folder as the job's, and store what the run needs in order to load alone."""
        job, trainer = self.module.job, self.module.trainer
        self.folder.start(job.stored_config, job.settings, self.module.phases)
        self.folder.record(**environment(trainer.strategy.root_device, trainer.precision, trainer.world_size))

    def write_for_packing(self) -> None:
        """Write the files that a checkpoint outside the run folder carries."""
        self.start()

    def write_snapshot(self) -> None:  # noqa: B027
        """Keep a few of the samples that the last evaluation judged, if it drew any."""

    @abstractmethod
    def metric_rows(self) -> list[dict[str, Any]]:
        """Return the rows of `metrics.csv`."""

    @abstractmethod
    def predict(self) -> None:
        """Write the pictures of `vislab predict`."""

    @abstractmethod
    def finish(self) -> None:
        """Write the finished run's outputs, and last its `result.json`."""


class TokenizerFiles(RunFiles):
    module: "TrainTokenizer"

    def write_for_packing(self) -> None:
        """Write a finished run, so that the checkpoint can serve as a generator's `tokenizer.config`."""
        module, folder, job = self.module, self.folder, self.module.job
        measured = module.measure_in_float32(final=True)
        weights = {"weights": unscaled_fingerprint(module.tokenizer)}
        folder.start(job.config, job.settings | weights, module.phases)
        save_tokenizer(folder / "tokenizer.pt", module.tokenizer, job.model["tokenizer"])
        write_text(folder / "metrics.csv", "step\n")
        folder.finish(measured)

    def metric_rows(self) -> list[dict[str, Any]]:
        return [{"step": step, **measured} for step, measured in self.module.history.items()]

    def predict(self) -> None:
        data, tokenizer = self.module.job.data, self.module.tokenizer.eval()
        rows = data.source.table.first_per_cell(data.rows("test"), SHEET_COLUMNS // 2)[: SHEET_ROWS * 6]
        save_reconstructions(self.folder / "reconstructions.png", tokenizer, data, rows)

    def finish(self) -> None:
        module = self.module
        self.predict()
        save_tokenizer(self.folder / "tokenizer.pt", module.tokenizer.cpu(), module.job.model["tokenizer"])
        self.folder.finish(module.history[module.global_step])


class GeneratorFiles(RunFiles):
    module: "TrainGenerator"

    def start(self) -> None:
        super().start()
        folder, run, generator = self.folder, self.module.run, self.module.generator
        source = self.module.job.data.source
        run.split.save(folder / "split.json")
        save_tokenizer(folder / "tokenizer.pt", run.tokenizer, run.tokenizer_spec)
        with atomic(folder / "judge.pt") as scratch:
            shutil.copyfile(run.jury.file, scratch)
        write_json(folder / "ceilings.json", run.evaluator.ceilings)
        if gallery := run.evaluator.gallery:
            gallery.save(folder / "gallery.pt")
            folder.record(encoder=gallery.encoder.record)
        is_exact = source.table.exact and not generator.conditioner.quantised
        conditioning = "captions" if generator.conditioner.is_text else "exact" if is_exact else "quantised"
        judges = run.jury.fingerprints
        folder.record(
            fingerprints={"data": source.fingerprint, "split": run.split.fingerprint, "judges": judges},
            conditioning=conditioning,
            exact_names=run.training_data.exact_names(),
            warnings=run.warnings,
            caveats=run.lineage.caveats(run.split),
            faults=run.lineage.faults(run.split),
            parameters=sum(weight.numel() for weight in generator.parameters() if weight.requires_grad),
            **run.lineage,
        )

    def write_snapshot(self) -> None:
        self.module.snapshot.save(self.folder, self.module.global_step)

    def metric_rows(self) -> list[dict[str, Any]]:
        return [{"step": step, **score} for step, scores in self.module.history.items() for score in scores]

    def predict(self) -> None:
        with FileLock(self.folder / ".predictions.lock"):
            self.write_samples("predictions", self.module.design.evaluation.samples)
        note(f"Samples: {self.folder / 'predictions'}")

    def finish(self) -> None:
        module, folder, run = self.module, self.folder, self.module.run
        images, cells = self.write_samples("samples", SHEET_COLUMNS)
        folder.record(faults=run.lineage.faults(run.split) + self.sample_faults(images, cells))
        if run.evaluator.gallery:
            run.save_nearest(folder / "nearest.png")
        result = run.result(module.history[module.global_step], run.final_samples, run.seed)
        if run.generator.context:
            sheet = folder / "continuation.png"
            result["continuation"] = continuation.measure(run, module.job.data, run.seed, sheet)
        folder.finish(result)

    def write_samples(self, name: str, n: int) -> tuple[Tensor, Tensor]:
        """Write a labelled folder of n samples a cell and a sheet, and return the samples and their cells."""
        folder, run = self.folder, self.module.run
        numbers = range(n * min(len(run.split.space), SHEET_ROWS))
        images, cells = run.draw_all(numbers, n, run.seed)
        labels = classes_of(cells, run.split).numpy()
        shutil.rmtree(folder / name, ignore_errors=True)
        write_folder(folder / name, Table(run.split.space, list(map(str, numbers)), labels), images)
        save_sheet(folder / f"{name}.png", run.split, images, cells.tolist())
        return images, cells

    def sample_faults(self, images: Tensor, cells: Tensor) -> list[Fault]:
        """A model that draws one image for a cell or two has failed there, which its accuracy shows."""
        data, all_hashes = self.module.job.data, hash_pixels(to_bytes(images.cpu()))
        if data.source.repeats_by_chance:
            return []
        hashes, kept_cells = without_empty_scenes(data.split, all_hashes, cells.cpu().numpy())
        found = sample_faults(data.split, hashes, kept_cells, cached_hashes(data.source))
        mostly_repeat = 2 * len(set(hashes)) <= len(hashes)
        return [fault for fault in found if fault is not Fault.REPEATS or mostly_repeat]


def run_files(module: Trainable, folder: RunFolder) -> RunFiles:
    return GeneratorFiles(module, folder) if module.job.tokenizer else TokenizerFiles(module, folder)
