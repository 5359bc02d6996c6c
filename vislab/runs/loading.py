"""Opening a stored run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from vislab.config.classes import instantiate
from vislab.config.specs import DEFAULT_CLASSES
from vislab.errors import require, unknown
from vislab.io.files import PathLike
from vislab.metrics import Metric
from vislab.metrics.features.gallery import Gallery
from vislab.metrics.judges.store import load_jury
from vislab.models import Backbone, Conditioning, Objective, Sampling
from vislab.models.generator import Generator
from vislab.progress import note
from vislab.runs.prompts import prompts_for
from vislab.runs.run import Run
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import code_settings, differences, explain, is_under
from vislab.runs.store.migrate import load_checkpoint
from vislab.runs.store.origin import Origin
from vislab.runs.store.packing import open_folder
from vislab.runtime import best_device, derive_seed, has_bf16, restore, seeded
from vislab.splits import load_split
from vislab.tokenizers.store import load_tokenizer

PARTS: dict[str, type] = {"objective": Objective, "backbone": Backbone, "conditioning": Conditioning}


def load_run(
    path: PathLike, *, trust: bool = False, device: torch.device | str | None = None, step: int | None = None
) -> Run:
    """Open a generator's run folder, with the EMA weights of its last checkpoint.

    `path` may also be a checkpoint file, such as one that Lightning's ModelCheckpoint wrote.
    `step` names a kept checkpoint instead, or with 0 the weights of the untrained model.
    A run that names classes from outside vislab runs their code, and so needs `trust=True`.
    """
    folder, file = open_folder(Path(path).expanduser())
    provenance = _generator_provenance(folder)
    checkpoint = _checkpoint(folder, file, step)
    if not folder.finished and step is None and file == folder.checkpoint and Path(path).is_dir():
        note(f"{folder.path} is unfinished. Using step {checkpoint['global_step']}.")
    if trust:
        _note_edited_code(folder, provenance["settings"])

    model = checkpoint["config"]["model"]["init_args"]
    split = load_split(folder / "split.json")
    tokenizer, _ = load_tokenizer(folder / "tokenizer.pt", trust=trust)
    with seeded(derive_seed("generator", provenance["seed"])):
        objective, backbone, conditioning = (build_part(name, model[name], trust=trust) for name in PARTS)
        numbers = checkpoint["exact_numbers"]
        generator = Generator(objective, backbone, conditioning, tokenizer.space(), split.space, numbers)
    weights = ema_weights(checkpoint)
    if step == 0:
        weights |= dict(generator.named_parameters())
    restore(generator, weights, file)

    device = torch.device(device or best_device())
    jury = load_jury(folder / "judge.pt", trust=trust)
    return Run(
        generator=generator.to(device).eval(),
        tokenizer=tokenizer.to(device),
        prompts=prompts_for(split, jury.scenes),
        sampling=Sampling(**model["sampling"]),
        bf16=has_bf16(device) and "bf16" in provenance["hardware"]["precision"],
        jury=jury,
        seed=provenance["seed"],
        final_samples=model["evaluation"]["final_samples"],
        ceilings=folder.ceilings(),
        metrics=[instantiate(spec, Metric, trust=trust) for spec in model["evaluation"].get("metrics") or ()],
        gallery=Gallery.load(folder / "gallery.pt") if "encoder" in provenance else None,
        warnings=provenance.get("warnings", ()),
        tokenizer_saw_held_out=provenance.get("tokenizer_saw_held_out"),
        step=checkpoint["global_step"] if step is None else step,
        origin=Origin(folder, trust),
    )


def build_part(name: str, stored: Mapping[str, Any], *, trust: bool) -> Any:
    """The objective, backbone or conditioning of a stored config, without its layers."""
    spec = stored if "class_path" in stored else {"class_path": DEFAULT_CLASSES[name], "init_args": stored}
    return instantiate(spec, PARTS[name], trust=trust)


def ema_weights(checkpoint: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    state = checkpoint["state_dict"]
    return {name.removeprefix("ema."): value for name, value in state.items() if name.startswith("ema.")}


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
    require(file.exists(), f"{folder.path} has no checkpoint. {mend}")
    checkpoint = load_checkpoint(file)
    last = checkpoint["global_step"]
    if step is None or step in (0, last):
        return checkpoint
    if step not in folder.kept_steps():
        raise unknown("step", step, map(str, sorted({0, *folder.kept_steps(), last})))
    return load_checkpoint(folder.kept(step))


def _note_edited_code(folder: RunFolder, settings: Mapping[str, Any]) -> None:
    current = code_settings([settings[key] for key in settings if is_under(key, "model", "tokenizer.model")])
    stored = {key: settings[key] for key in current if key in settings}
    if edited := differences(stored, current):
        note(f"{folder.path} was trained with other code: {explain(edited, second='now')}.")
