"""Opening a stored run."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from vislab.config.classes import instantiate
from vislab.config.specs import DEFAULT_CLASSES
from vislab.datasets.registry import Data
from vislab.errors import require, unknown
from vislab.io.files import PathLike
from vislab.metrics import Metric
from vislab.metrics.evaluator import Evaluator
from vislab.metrics.gallery import Gallery
from vislab.models import Backbone, Conditioning, Objective, Sampling
from vislab.progress import note
from vislab.runs.design import Design, Evaluation
from vislab.runs.run import Run
from vislab.runs.store.exported import Export, open_run
from vislab.runs.store.folder import RunFolder, ema_weights
from vislab.runs.store.identity import code_settings, differences, explain, is_under
from vislab.runs.store.lineage import Lineage, TrainingData
from vislab.runtime import best_device, has_bf16, restore, seeded
from vislab.splits import load_split

PARTS: dict[str, type] = {"objective": Objective, "backbone": Backbone, "conditioning": Conditioning}


def load_run(
    path: PathLike, *, trust: bool = False, device: torch.device | str | None = None, step: int | None = None
) -> Run:
    """Open a generator's run folder, with the EMA weights of its last checkpoint.

    `path` may also be a checkpoint file, such as one that Lightning's ModelCheckpoint wrote, or a folder
    that `vislab export` wrote. If there is no such path, `owner/name` or `owner/name@revision` names an
    export on the Hugging Face hub.
    `step` names a kept checkpoint instead, or with 0 the weights of the untrained model.
    A run that names classes from outside vislab runs their code, and so needs `trust=True`.
    """
    path = Path(path).expanduser()
    folder, file = open_run(path)
    with folder.naming_damage() if isinstance(folder, Export) else nullcontext():
        run = _trained_run(path, folder, file, step, trust)
    device = torch.device(device or best_device())
    run.generator.to(device).eval()
    run.tokenizer.to(device)
    run.bf16 = run.bf16 and has_bf16(device)
    return run


def _trained_run(path: Path, folder: RunFolder, file: Path, step: int | None, trust: bool) -> Run:
    """On the CPU, and in the precision that it trained in."""
    provenance = _generator_provenance(folder)
    checkpoint = _checkpoint(folder, file, step)
    if not folder.finished and step is None and file == folder.checkpoint and path.is_dir():
        note(f"{folder.path} is unfinished. Using step {checkpoint['global_step']}.")
    if trust:
        _note_edited_code(folder, provenance["settings"])

    design = _stored_design(checkpoint["config"]["model"]["init_args"], trust)
    run = read_run(folder, design, checkpoint["exact_numbers"], trust=trust)
    weights = ema_weights(checkpoint)
    if step == 0:
        weights |= dict(run.generator.named_parameters())
    restore(run.generator, weights, file)
    run.bf16 = "bf16" in provenance["hardware"]["precision"]
    run.step = checkpoint["global_step"] if step is None else step
    return run


def read_run(
    folder: RunFolder, design: Design, numbers: list[int], *, trust: bool, data: Data | None = None
) -> Run:
    """Return all that a folder holds of its run, with an untrained generator for a checkpoint's weights.

    `data` is the run's dataset, if that is open already.
    """
    provenance = folder.provenance()
    split = data.split if data else load_split(folder / "split.json")
    tokenizer, tokenizer_spec = folder.load_tokenizer(trust)
    own_judge = design.evaluation.judge or (data.source.judge if data else None)
    evaluator = Evaluator(
        split=split,
        jury=folder.load_jury(trust, own_judge),
        ceilings=folder.ceilings(),
        gallery=Gallery.load(folder / "gallery.pt") if "encoder" in provenance else None,
        warnings=provenance.get("warnings", ()),
    )
    run = design.untrained_run(tokenizer, tokenizer_spec, evaluator, numbers, provenance["seed"])
    run.lineage, run.training_data = Lineage.read(folder), TrainingData(folder, trust)
    return run


def _stored_design(model: Mapping[str, Any], trust: bool) -> Design:
    """Build the `model` section of a stored config. A user's judge is left to `judge.pt`, which names it."""
    parts: dict[str, Any] = {}
    with seeded(0):  # the caller's random state stays as it was
        for name, base in PARTS.items():
            spec = model[name]
            if "class_path" not in spec:
                spec = {"class_path": DEFAULT_CLASSES[name], "init_args": spec}
            parts[name] = instantiate(spec, base, trust=trust)
    stored = model["evaluation"]
    metrics = [instantiate(spec, Metric, trust=trust) for spec in stored.get("metrics") or ()]
    evaluation = Evaluation(final_samples=stored["final_samples"], metrics=metrics)
    return Design(parts, Sampling(**model["sampling"]), evaluation)


def _generator_provenance(folder: RunFolder) -> dict[str, Any]:
    require(
        not (folder / "study.json").exists(),
        f"{folder.path} is a study. Name one of its runs, which lie at {folder / 'runs'}/<arm>/seed<k>.",
    )
    provenance = folder.provenance()
    require(
        "outside" not in provenance,
        f"{folder.path} holds the scores of a model from outside vislab, but not that model. "
        "To probe it, wrap it in vislab.probes.Adapter.",
    )
    require(
        folder.is_generator or "trainer.max_steps" in provenance["settings"],
        f"{folder.path} is a run of a task, which draws no images.",
    )
    require(
        folder.is_generator,
        f"{folder.path} is a tokenizer's run, which cannot draw. Give it to a generator as tokenizer.config.",
    )
    return provenance


def _checkpoint(folder: RunFolder, file: Path, step: int | None) -> dict[str, Any]:
    mend = "Restore it, or remove the run and train again." if folder.finished else "Let its training go on."
    if isinstance(folder, Export):
        mend = f"Get its {file.name} again."
    require(file.exists(), f"{folder.path} has no checkpoint. {mend}")
    checkpoint = folder.load_checkpoint(file)
    last = checkpoint["global_step"]
    if step is None or step in (0, last):
        return checkpoint
    if step not in folder.kept_steps():
        raise unknown("step", step, map(str, sorted({0, *folder.kept_steps(), last})))
    return folder.load_checkpoint(folder.kept(step))


def _note_edited_code(folder: RunFolder, settings: Mapping[str, Any]) -> None:
    current = code_settings([settings[key] for key in settings if is_under(key, "model", "tokenizer.model")])
    stored = {key: settings[key] for key in current if key in settings}
    if edited := differences(stored, current):
        note(f"{folder.path} was trained with other code: {explain(edited, second='now')}.")
