"""Starting from another run's weights or tokenizer, and the record of what that run saw."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from vislab.config.specs import spec_of, without_default_classes
from vislab.errors import listing, require
from vislab.io.digests import fingerprint
from vislab.models.generator import Generator
from vislab.progress import note
from vislab.runs.loading import ema_weights
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import Identity, differences, explain, flatten, unseeded
from vislab.runs.store.migrate import current_checkpoint
from vislab.runs.store.packing import open_folder
from vislab.runtime import load_tensors, weights_fingerprint
from vislab.splits import Split, load_split

OPTIONAL_LAYERS = ("backbone.cross.", "objective.jepa.")
"""A new run may do without these layers of its ancestor's."""


@dataclass
class Ancestor:
    """The generator whose EMA weights a new run starts from."""

    path: Path
    folder: RunFolder
    checkpoint: Path

    @classmethod
    def open(cls, name: str, seed: int) -> "Ancestor":
        path = Path(name.replace("{seed}", str(seed))).expanduser()
        folder, checkpoint = open_folder(path)
        require(
            folder.started and folder.is_generator and checkpoint.exists(),
            f"model.init_from: {path} is no run or checkpoint of a generator.",
        )
        return cls(path, folder, checkpoint)

    @cached_property
    def written(self) -> dict[str, Any]:
        """The checkpoint as its file has it, whose fingerprint is the same in every release."""
        return load_tensors(self.checkpoint)

    @cached_property
    def stored(self) -> dict[str, Any]:
        return current_checkpoint(self.written, self.checkpoint)

    @property
    def identity(self) -> Identity:
        """In place of its path. A study's seeds may have ancestors that differ in their seed and weights."""
        return {
            "model.init_from": fingerprint(unseeded(self.written["settings"])),
            "model.init_from.weights": weights_fingerprint(ema_weights(self.stored)),
        }

    def lineage(self) -> list[dict[str, Any]]:
        """Its own ancestors and itself, each with the cells that it trained on."""
        own = {"run": str(self.path), "gave": "weights", "step": self.stored["global_step"]}
        return [*self.folder.provenance().get("ancestors", []), own | {"seen": _cells(self.folder, 0)}]

    def require_fits(self, generator: Generator) -> None:
        """Refuse a generator in which these weights would mean something else."""
        space = load_split(self.folder / "split.json").space
        require(
            space == generator.space,
            f"model.init_from: {self.path} has the factors {space}, and this run {generator.space}.",
        )
        stored = self.stored["config"]["model"]["init_args"]["backbone"]
        requested = without_default_classes({"init_args": {"backbone": spec_of(generator.backbone)}})
        changed = differences(flatten(stored), flatten(requested["init_args"]["backbone"]))
        require(not changed, f"model.init_from: {self.path} has another backbone ({explain(changed)}).")
        self.fitting_weights(generator)

    def fitting_weights(self, generator: Generator) -> dict[str, Tensor]:
        """Those that carry over. The backbone must, and each other part does if its layers are the same."""
        stored, current = ema_weights(self.stored), generator.state_dict()
        fitting: dict[str, Tensor] = {}
        for part in dict.fromkeys(name.partition(".")[0] for name in stored):
            weights = {name: value for name, value in stored.items() if name.partition(".")[0] == part}
            misfits = [
                name for name in weights if name not in current or current[name].shape != weights[name].shape
            ]
            misfits = [name for name in misfits if name in current or not name.startswith(OPTIONAL_LAYERS)]
            require(
                part != "backbone" or not misfits,
                f"model.init_from: {self.path} has another backbone. Misfits: {listing(misfits, 3)}.",
            )
            if not misfits:
                fitting |= {name: value for name, value in weights.items() if name in current}
        return fitting

    def initialise(self, *generators: Generator) -> None:
        """Their banks of exact values stay those of the new run's seen cells."""
        weights = self.fitting_weights(generators[0])
        weights = {name: value for name, value in weights.items() if not name.endswith(".bank")}
        for generator in generators:
            generator.load_state_dict(weights, strict=False)
        parameters = dict(generators[0].named_parameters())
        fresh = dict.fromkeys(".".join(name.split(".")[:2]) for name in parameters if name not in weights)
        if fresh:
            note(f"{self.path} has no weights that fit {listing(fresh)}, which start untrained.")


def tokenizer_lineage(folder: RunFolder) -> list[dict[str, Any]]:
    """Of a generator's run whose tokenizer alone is taken. `seen` is None where that is not known."""
    provenance = folder.provenance()
    settings = provenance["settings"]
    seen = None
    if settings["tokenizer.data.fingerprint"] == settings["data.fingerprint"]:
        by_split = {None: _cells(folder, None), settings["data.split"]: _cells(folder, 0)}
        seen = by_split.get(settings["tokenizer.data.split"])
    earlier = [ancestor for ancestor in provenance.get("ancestors", []) if ancestor["gave"] == "tokenizer"]
    return earlier or [{"run": str(folder.path), "gave": "tokenizer", "seen": seen}]


def leak_warnings(split: Split, ancestors: list[Mapping[str, Any]]) -> list[str]:
    """Held-out cells on which the inherited weights trained."""
    seen = {cell for ancestor in ancestors if ancestor["gave"] == "weights" for cell in ancestor["seen"]}
    held_out = [split.space.format(cell) for cell in split.cells() if split.level(cell)]
    leaked = [cell for cell in held_out if cell in seen]
    if not leaked:
        return []
    more = f" and {len(leaked) - 3} more" if len(leaked) > 3 else ""
    return [f"Its weights come from a run that saw these held-out cells: {'; '.join(leaked[:3])}{more}."]


def _cells(folder: RunFolder, level: int | None) -> list[str]:
    split = load_split(folder / "split.json")
    return [split.space.format(cell) for cell in split.cells(None if split.examples else level)]
