"""Training a generator."""

import copy
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock
from lightning import Trainer
from torch import Tensor

from vislab.config.specs import spec_of
from vislab.datasets.image_checks import cached_hashes, hash_pixels, to_bytes
from vislab.datasets.inspect.overview import SHEET_COLUMNS, SHEET_ROWS, save_sheet
from vislab.datasets.labelled.folder import write_folder
from vislab.datasets.source import Rows, Table
from vislab.errors import require, require_known, require_positive
from vislab.faults import Fault
from vislab.io.files import PathLike, atomic
from vislab.io.json_files import write_json
from vislab.limits import check_limit
from vislab.metrics import Judge, Metric
from vislab.metrics.features.gallery import Gallery
from vislab.metrics.judges.store import cached_judges, detector_of, load_jury, with_own_judge
from vislab.metrics.requests import fit_value_bank
from vislab.metrics.sample_checks import sample_faults, without_empty_scenes
from vislab.metrics.scores import Jury, Score, classes_of, summarise
from vislab.models import Backbone, Conditioning, Objective, Sampling
from vislab.models.conditioning import Condition
from vislab.models.generator import Generator
from vislab.progress import note
from vislab.runs import continuation, inputs
from vislab.runs.job import Job
from vislab.runs.prompts import prompts_for, seen_base
from vislab.runs.run import Run
from vislab.runs.snapshots import Snapshot
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.origin import Origin, exact_names
from vislab.runs.store.packing import open_folder
from vislab.runs.store.provenance import (
    caveats,
    faults,
    held_out_monitors,
    new_facts,
    stored_facts,
    with_monitors,
)
from vislab.runtime import derive_seed, load_tensors, seeded, weights_fingerprint
from vislab.splits import FactorSpace, Split, load_split
from vislab.tokenizers import Tokenizer
from vislab.tokenizers.base import Tokens, TokenSpace
from vislab.tokenizers.store import load_tokenizer, save_tokenizer
from vislab.training.compiling import compile_for_training, require_compiler
from vislab.training.ema import EmaUpdate
from vislab.training.execute import trained_tokenizer, untrained_tokenizer
from vislab.training.jobs import tokenizer_of
from vislab.training.module import Trainable
from vislab.training.optimizer import Optimizer


@dataclass
class Evaluation:
    """When and how thoroughly a generator is judged.

    Args:
        every: Steps between two evaluations. In `vislab fit`, each saves a checkpoint.
        samples: Samples of each cell in an evaluation during training.
        final_samples: Samples of each cell after the last step.
        judge_steps: Training steps of the learned judge. By default 1,500, except that the Shapes2D family,
            which the geometric judge reads, has a learned judge only if this is set.
        encoder: A pretrained encoder for retrieval accuracy and quality, and for the judge of photographs.
        encoder_size: Side of the images that it is shown. By default about twice theirs.
        gallery: Real images and samples of each cell that it compares. By default 128.
        keep_every: Steps between two checkpoints that are kept, for probes. By default only the last is.
        judge: A judge of your own, which then gives the headline figures.
        metrics: Metrics of your own.
    """

    every: int = 250
    samples: int = 16
    final_samples: int = 128
    judge_steps: int | None = None
    encoder: str | None = None
    encoder_size: int | None = None
    gallery: int | None = None
    keep_every: int | None = None
    judge: Judge | None = field(default=None, kw_only=True)
    metrics: list[Metric] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_positive("evaluation", **vars(self) | dict.fromkeys(["encoder", "judge", "metrics"]))
        require(
            (self.keep_every or 0) % self.every == 0,
            f"evaluation: keep_every must be a multiple of `every`, which is {self.every}.",
        )


class TrainGenerator(Trainable):
    """Trains a generator on the seen cells, and judges its samples of all cells.

    Args:
        objective: How the backbone is trained and sampled.
        backbone: The network.
        conditioning: What the generator is told about each image.
        optimizer: The optimiser's settings.
        ema: Decay of the EMA of the weights, from which all samples are drawn.
        sampling: How samples are drawn.
        evaluation: When and how thoroughly they are judged.
        init_from: A generator's run or checkpoint, whose EMA weights and tokenizer this run starts from.
            `{seed}` in it stands for this run's seed.
        tokenizer_config: In a Trainer of your own, what a config says in `tokenizer.config`, or its whole
            section `tokenizer`. The tokenizer is trained once, into the cache.
        compile: Train the backbone and the conditioning through `torch.compile`, which needs a C++ compiler.
    """

    run: Run
    """The EMA weights as they are now, ready to sample and to be probed."""

    def __init__(
        self,
        objective: Objective,
        backbone: Backbone = Backbone(),  # noqa: B008
        conditioning: Conditioning = Conditioning(),  # noqa: B008
        optimizer: Optimizer = Optimizer(),  # noqa: B008
        ema: float = 0.99,
        sampling: Sampling = Sampling(),  # noqa: B008
        evaluation: Evaluation = Evaluation(),  # noqa: B008
        *,
        init_from: str | None = None,
        tokenizer_config: PathLike | Mapping[str, Any] | None = None,
        compile: bool = False,
    ) -> None:
        super().__init__(optimizer, evaluation.every, evaluation.keep_every)
        require(0 <= ema < 1, f"model.ema must be from 0 to below 1, but is {ema}.")
        self.parts: dict[str, Any] = {
            "objective": objective,
            "backbone": backbone,
            "conditioning": conditioning,
        }
        self.decay, self.sampling, self.evaluation = ema, sampling, evaluation
        self.base_arguments = self.parts | {
            "optimizer": optimizer,
            "ema": ema,
            "sampling": sampling,
            "evaluation": evaluation,
            "init_from": init_from,
            "compile": compile,
        }
        self.compiles = compile
        self.is_wide = backbone.width > Backbone().width
        self.tokenizer_config = tokenizer_config
        self.origin: RunFolder | None = None

    def job_in(self, trainer: Trainer) -> Job:
        job, given = super().job_in(trainer), self.tokenizer_config
        require(
            self.origin or not self.keep_every,
            "Evaluation.keep_every needs a run folder. "
            "In your own Trainer, use ModelCheckpoint(save_top_k=-1).",
        )
        if self.origin and given is None:  # it was loaded from a checkpoint, with its tokenizer
            job.config["tokenizer"] = self.origin.config()["tokenizer"]
            job.tokenizer = self.origin
            return job
        require(given != "", "tokenizer_config is empty. If it is a ModelCheckpoint's path, none was saved.")
        section = given if isinstance(given, Mapping) else {"config": given and os.fspath(given)}
        require_known("key of tokenizer_config", section, job.config["tokenizer"])
        job.config["tokenizer"] |= section
        job.tokenizer = tokenizer_of(job)
        return job

    def new_generator(
        self, tokens: TokenSpace, space: FactorSpace, numbers: list[int], seed: int
    ) -> Generator:
        parts = copy.deepcopy(self.parts)
        with seeded(derive_seed("generator", seed)):
            return Generator(**parts, tokens=tokens, space=space, numbers=numbers)

    def check(self, job: Job) -> None:
        data, tokenizer = job.data, untrained_tokenizer(job)
        source, split = data.source, data.split
        data.check_trainable()
        most = max(self.evaluation.samples, self.evaluation.final_samples)
        check_limit("samples", most * len(split.space), "model.evaluation")
        require(
            tokenizer.image_size == source.image_size,
            f"The tokenizer is for images of side {tokenizer.image_size}, "
            f"and the dataset's have {source.image_size}.",
        )
        tokens = tokenizer.for_clips(source.frames).space()
        generator = self.new_generator(tokens, split.space, inputs.exact_numbers(source.table), job.seed)
        generator.conditioner.check_unseen_values(split.unseen_values)
        sampling = self.sampling.changed(None, generator.objective.sampling_options)
        detector = detector_of(source)
        prompts_for(split, detector.scenes if detector else None).check(generator, sampling)
        for cell in split.cells() if sampling.compose == "seen" else ():
            seen_base(split, list(split.space.codes(cell)))
        require(job.encoder or not self.evaluation.gallery, "model.evaluation.gallery needs an encoder.")
        if job.ancestor:
            job.ancestor.require_fits(generator)
        if self.compiles:
            require_compiler()

    def prepare(self, job: Job, origin: RunFolder | None) -> None:
        data, home = job.data, origin or trained_tokenizer(job)
        own_judge = self.evaluation.judge or data.source.judge
        if origin:
            self.judge_file = origin / "judge.pt"
        else:
            built_in = job.judge or cached_judges(data.source, self.evaluation.judge_steps, job.encoder)
            self.judge_file = with_own_judge(built_in, own_judge, data.source)
        jury = load_jury(self.judge_file, trust=True, own=own_judge)
        tokenizer, self.tokenizer_spec = load_tokenizer(home / "tokenizer.pt", trust=True)
        tokenizer.for_clips(data.source.frames)
        if not origin and not job.ancestor:  # inherited weights need the scale that they trained on
            tokenizer.fit_scale(self.training_tokens(tokenizer, job).vectors)
        self.build_run(tokenizer.cpu(), jury, data.split, inputs.exact_numbers(data.source.table), job.seed)
        self.facts = stored_facts(origin) if origin else new_facts(job, home, tokenizer)
        self.load_data(job)
        for model in self.models:
            fit_value_bank(model.conditioner, data)
        if origin:
            return self.read_controls(origin)
        self.measure_controls(job)
        if job.ancestor:
            job.ancestor.initialise(*self.models)

    @property
    def models(self) -> list[Generator]:
        return [self.generator, self.ema, *([self.teacher] if self.teacher else [])]

    def training_tokens(self, tokenizer: Tokenizer, job: Job) -> Tokens:
        tokenizer.to(self.trainer.strategy.root_device)
        return inputs.cached_tokens(tokenizer, self.tokenizer_spec, job.data, job.data.rows("train", [0]))

    def load_data(self, job: Job) -> None:
        self.job, self.rows = job, job.data.rows("train", levels=[0])
        tokenizer = self.run.tokenizer
        self.tokens = self.training_tokens(tokenizer, job)
        self.look_up = tokenizer.cpu().space().complete
        self.scale = (tokenizer.mean.clone(), tokenizer.std.clone())
        self.conditions = inputs.conditions(job.data.source.table, self.rows)
        self.facts = with_monitors(self.facts, held_out_monitors(getattr(self.trainer, "callbacks", [])))
        self.run.warnings = job.data.warnings() + caveats(self.facts, job.data.split)
        self.run.tokenizer_saw_held_out = self.facts.get("tokenizer_saw_held_out")
        self.run.origin = Origin(opened=job.data)
        self.run.bf16 = "bf16" in self.trainer.precision

    def measure_controls(self, job: Job) -> None:
        """The ceilings, the gallery and the floors."""
        run, data, spec = self.run, job.data, self.tokenizer_spec
        tokenizer = run.tokenizer.to(self.trainer.strategy.root_device)
        run.ceilings = inputs.ceilings(tokenizer, spec, data, run.jury)
        run.ceilings += inputs.metric_ceilings(run.metrics, tokenizer, data)
        if job.encoder:
            run.gallery = inputs.gallery(tokenizer, spec, data, job.encoder, self.evaluation.gallery)
        self.ema.to(self.trainer.strategy.root_device)
        run.measure_floors(self.evaluation.samples)

    def read_controls(self, folder: RunFolder) -> None:
        self.run.ceilings = folder.ceilings()
        self.run.gallery = Gallery.load(folder / "gallery.pt") if "encoder" in folder.provenance() else None

    def restore(self, folder: RunFolder, checkpoint: dict[str, Any], trust: bool) -> None:
        require(folder.is_generator, "This checkpoint is a tokenizer's. Load it with TrainTokenizer.")
        self.origin, self.judge_file = folder, folder / "judge.pt"
        provenance = folder.provenance()
        tokenizer, self.tokenizer_spec = load_tokenizer(folder / "tokenizer.pt", trust=trust)
        stored_judge = checkpoint["config"]["model"]["init_args"]["evaluation"].get("judge")
        require(
            not self.evaluation.judge or spec_of(self.evaluation.judge) == stored_judge,
            "A checkpoint keeps its judge, with its ceilings. To have another, start from it with init_from.",
        )
        jury = load_jury(self.judge_file, trust=trust, own=self.evaluation.judge)
        split = load_split(folder / "split.json")
        self.build_run(tokenizer, jury, split, checkpoint["exact_numbers"], provenance["seed"])
        self.facts = stored_facts(folder)
        self.read_controls(folder)
        self.run.warnings = provenance.get("warnings", ())
        self.run.tokenizer_saw_held_out = self.facts.get("tokenizer_saw_held_out")
        self.run.origin = Origin(folder, trust)

    def build_run(
        self, tokenizer: Tokenizer, jury: Jury, split: Split, numbers: list[int], seed: int
    ) -> None:
        self.generator = self.new_generator(tokenizer.space(), split.space, numbers, seed)
        self.ema = copy.deepcopy(self.generator).eval().requires_grad_(False)
        self.teacher = copy.deepcopy(self.ema) if self.generator.objective.teacher_decay is not None else None
        self.ema_updates: list[EmaUpdate] = []
        if self.compiles:
            compile_for_training(self.generator)
        self.run = Run(
            generator=self.ema,
            tokenizer=tokenizer,
            prompts=prompts_for(split, jury.scenes),
            sampling=self.sampling,
            jury=jury,
            seed=seed,
            final_samples=self.evaluation.final_samples,
            metrics=self.evaluation.metrics or (),
        )

    def write_inputs(self, folder: RunFolder) -> None:
        job, run = self.job, self.run
        run.split.save(folder / "split.json")
        save_tokenizer(folder / "tokenizer.pt", run.tokenizer, self.tokenizer_spec)
        with atomic(folder / "judge.pt") as scratch:
            shutil.copyfile(self.judge_file, scratch)
        write_json(folder / "ceilings.json", run.ceilings)
        if run.gallery:
            run.gallery.save(folder / "gallery.pt")
            folder.record(encoder=run.gallery.encoder.record)
        is_exact = not self.generator.conditioner.quantised and job.data.source.table.exact
        folder.record(
            fingerprints={
                "data": job.data.source.fingerprint,
                "split": run.split.fingerprint,
                "judges": run.jury.fingerprints,
            },
            conditioning="exact" if is_exact else "quantised",
            exact_names=exact_names(job.data.source.table),
            warnings=run.warnings,
            caveats=caveats(self.facts, run.split),
            faults=faults(self.facts, run.split),
            parameters=sum(weight.numel() for weight in self.generator.parameters() if weight.requires_grad),
            **self.facts,
        )

    def examples(self, positions: Rows) -> tuple[Tokens, Condition]:
        (raw, ids), (mean, std) = self.tokens.at(positions), self.scale
        tokens = Tokens((raw - mean) / std, None) if ids is None else self.look_up(ids)
        return tokens, Condition(*(part[positions] for part in self.conditions))

    def losses(self, examples: tuple[Tokens, Condition]) -> dict[str, Tensor]:
        return self.generator.loss(*examples, self.teacher or self.ema)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step = self.global_step
        super().optimizer_step(*args, **kwargs)
        if not self.ema_updates:  # only now are the weights on their device
            self.ema_updates = [EmaUpdate(average, self.generator) for average in self.models[1:]]
        decay = min(self.decay, step / (step + 9))  # so that the initial weights leave no trace
        teacher_decay = self.generator.objective.teacher_decay or 0
        for update, rate in zip(self.ema_updates, (decay, teacher_decay), strict=False):
            update(rate)

    def on_train_end(self) -> None:
        super().on_train_end()
        self.ema_updates = []

    def measure(self, final: bool) -> list[Score]:
        run, trainer = self.run, self.trainer
        n = run.final_samples if final else self.evaluation.samples
        own_share = run.all_numbers(n)[trainer.global_rank :: trainer.world_size]
        snapshot = Snapshot(run.split, run.item_shape)
        samples = snapshot.watch(run.draw_with_targets(own_share, n, run.seed))
        tally = run.jury.tally(run.split, samples).to(self.device)
        total = trainer.strategy.reduce(tally, reduce_op="sum")
        step = self.global_step
        is_recorded = (
            self.has_run_folder and trainer.state.fn == "fit" and step and (final or step % self.every == 0)
        )
        if is_recorded and trainer.is_global_zero:  # before the checkpoint, so that a kill leaves no gap
            snapshot.save(self.job.folder, step)
        return run.jury.scores(run.split, total) + run.metric_scores(n, run.seed)

    def logged_metrics(self, measured: list[Score]) -> dict[str, float]:
        levels = summarise(self.run.split, measured)["levels"]
        return {
            f"level{level}/{name}": value
            for level, scores in levels.items()
            for name, value in scores.items()
        }

    def history_rows(self) -> list[dict[str, Any]]:
        return [{"step": step, **score} for step, scores in self.history.items() for score in scores]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["exact_numbers"] = self.generator.conditioner.numbers

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self.has_run_folder or not Path(self.trainer.ckpt_path or "").is_file():
            return
        folder, _ = open_folder(Path(self.trainer.ckpt_path or ""))
        stored = load_tensors(folder / "tokenizer.pt")["state"]
        if weights_fingerprint(stored) != weights_fingerprint(self.run.tokenizer.state_dict()):
            self.prepare(self.job, folder)  # another machine's cache holds another tokenizer
        self.facts = with_monitors(self.facts, folder.provenance().get("selected_on", ()))
        self.run.warnings = self.job.data.warnings() + caveats(self.facts, self.run.split)

    def predict_step(self, batch: int) -> None:
        require(self.has_run_folder, "In a Trainer of your own, draw samples with module.run.sample(cell).")
        if self.trainer.is_global_zero:
            with FileLock(self.job.folder / ".predictions.lock"):
                self.write_samples(self.job.folder, "predictions", self.evaluation.samples)
            note(f"Samples: {self.job.folder / 'predictions'}")

    def write_samples(self, folder: RunFolder, name: str, n: int) -> tuple[Tensor, Tensor]:
        """Write a labelled folder of n samples a cell and a sheet, and return the samples and their cells."""
        space = self.run.split.space
        numbers = range(n * min(len(space), SHEET_ROWS))
        images, cells = self.run.draw_all(numbers, n, self.run.seed)
        labels = classes_of(cells, self.run.split).numpy()
        shutil.rmtree(folder / name, ignore_errors=True)
        write_folder(folder / name, Table(space, list(map(str, numbers)), labels), images)
        save_sheet(folder / f"{name}.png", self.run.split, images, cells.tolist())
        return images, cells

    def sample_faults(self, images: Tensor, cells: Tensor) -> list[Fault]:
        """A model that draws one image for a cell or two has failed there, which its accuracy shows."""
        split, all_hashes = self.run.split, hash_pixels(to_bytes(images.cpu()))
        hashes, kept_cells = without_empty_scenes(split, all_hashes, cells.cpu().numpy())
        found = sample_faults(split, hashes, kept_cells, cached_hashes(self.job.data.source))
        mostly_repeat = 2 * len(set(hashes)) <= len(hashes)
        return [fault for fault in found if fault is not Fault.REPEATS or mostly_repeat]

    def finish(self, folder: RunFolder) -> dict[str, Any]:
        images, cells = self.write_samples(folder, "samples", SHEET_COLUMNS)
        folder.record(faults=faults(self.facts, self.run.split) + self.sample_faults(images, cells))
        if self.run.gallery:
            self.run.save_nearest(folder / "nearest.png", self.job.data)
        result = self.run.summary(self.history[self.global_step], self.run.final_samples, self.run.seed)
        if self.generator.context:
            result["continuation"] = continuation.measure(
                self.run, self.job.data, folder / "continuation.png"
            )
        return result
