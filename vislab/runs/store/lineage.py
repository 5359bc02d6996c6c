"""What a generator's run descends from: its dataset, its tokenizer, and the runs that it inherits from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from vislab.config.specs import spec_of, without_default_classes
from vislab.datasets.registry import SOURCES, Data, open_data
from vislab.errors import VislabError, listing, require
from vislab.faults import Fault
from vislab.io.digests import fingerprint
from vislab.io.files import PathLike
from vislab.io.json_files import read_json
from vislab.models.generator import Generator
from vislab.progress import note
from vislab.runs.store.folder import RunFolder, ema_weights
from vislab.runs.store.identity import Identity, differences, explain, flatten, unseeded
from vislab.runs.store.migrate import current_checkpoint
from vislab.runs.store.packing import open_folder
from vislab.runtime import load_tensors, weights_fingerprint
from vislab.splits import Split, load_split

OPTIONAL_LAYERS = ("backbone.cross.", "objective.jepa.")
"""A new run may do without these layers of its ancestor's."""
LINEAGE_KEYS = (
    "tokenizer",
    "tokenizer_saw_held_out",
    "tokenizer_builds_in",
    "ancestors",
    "selected_on",
    "trained_on_copies",
)


@dataclass
class TrainingData:
    """The dataset that a run trained on. Sampling by class never needs it, so it is opened on demand."""

    folder: RunFolder | None = None
    trust: bool = False
    opened: Data | None = None

    def open(self, root: PathLike | None = None) -> Data:
        """Return the dataset. `root` is where its files lie, if they have moved."""
        if self.opened is not None:
            return self.opened
        if self.folder is None:
            raise VislabError("This run does not know its dataset. Open it with load_run.")
        config = self.folder.config()["data"]
        name, root = config["dataset"], root or config["root"]
        require(
            self.trust or name in SOURCES,
            f"The dataset {name} is code from outside vislab. If you trust it, pass --trust.",
        )
        data = open_data(name, root, load_split(self.folder / "split.json"), options=config["options"])
        require(
            data.source.fingerprint == self.folder.provenance()["fingerprints"]["data"],
            f"{root or name} is not the data that {self.folder.path} trained on. Name that with --root.",
        )
        self.opened = data
        return data

    def exact_names(self) -> dict[str, list[str]]:
        """Return the names of each factor's exact values, in the order in which a generator gets them."""
        stored = self.folder.provenance().get("exact_names") if self.folder else None
        if stored is not None:
            return stored
        try:
            table = self.open().source.table
        except VislabError as error:
            raise VislabError(f"Only its dataset has the names of this run's exact values. {error}") from None
        return {factor: list(table.exact[factor]) for factor in table.space.names if table.exact.get(factor)}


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
        """Return fingerprints that identify the ancestor, wherever it is stored."""
        return {
            "model.init_from": fingerprint(unseeded(self.written["settings"])),
            "model.init_from.weights": weights_fingerprint(ema_weights(self.stored)),
        }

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
        stored.pop("conditioner._extra_state", None)  # the words for each cell, which are the new run's own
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

    def initialise(self, generator: Generator) -> None:
        """Load the weights that fit. The bank of exact values stays that of the new run's seen cells."""
        weights = self.fitting_weights(generator)
        weights = {name: value for name, value in weights.items() if not name.endswith(".bank")}
        generator.load_state_dict(weights, strict=False)
        parameters = dict(generator.named_parameters())
        fresh = dict.fromkeys(".".join(name.split(".")[:2]) for name in parameters if name not in weights)
        if fresh:
            note(f"{self.path} has no weights that fit {listing(fresh)}, which start untrained.")


class Lineage(dict[str, Any]):
    """The keys of `provenance.json` that say what may have leaked into a run. Resuming keeps them."""

    @classmethod
    def read(cls, folder: RunFolder) -> "Lineage":
        provenance = folder.provenance()
        return cls({key: provenance[key] for key in LINEAGE_KEYS if key in provenance})

    @classmethod
    def inherited(cls, tokenizer_run: RunFolder, ancestor: Ancestor | None) -> "Lineage":
        """Return what a new run inherits from its tokenizer's run, which is the ancestor if it has one."""
        if not tokenizer_run.is_generator:
            return cls(tokenizer=read_json(tokenizer_run / "result.json"))
        earlier = cls.read(tokenizer_run)
        if not ancestor:
            return cls(tokenizer=earlier["tokenizer"], ancestors=_tokenizer_ancestors(tokenizer_run))
        parent = {"run": str(ancestor.path), "gave": "weights", "step": ancestor.stored["global_step"]}
        return cls(
            {key: earlier[key] for key in ("tokenizer", "trained_on_copies") if key in earlier},
            ancestors=[*earlier.get("ancestors", []), parent | {"seen": _cells(ancestor.folder, 0)}],
            selected_on=earlier.get("selected_on", []),
        )

    def add_selection(self, metrics: Iterable[str]) -> None:
        """Record that these held-out metrics chose a checkpoint, or when to stop."""
        if selected_on := sorted({*metrics, *self.get("selected_on", ())}):
            self["selected_on"] = selected_on

    def leaked_cells(self, split: Split) -> list[str]:
        """Return the held-out cells on which inherited weights trained."""
        givers = [ancestor for ancestor in self.get("ancestors", []) if ancestor["gave"] == "weights"]
        seen = {cell for ancestor in givers for cell in ancestor["seen"]}
        held_out = [split.space.format(cell) for cell in split.cells() if split.level(cell)]
        return [cell for cell in held_out if cell in seen]

    def faults(self, split: Split) -> list[Fault]:
        """Return what bars a verdict on this run. Its `caveats` give the details."""
        found = {
            Fault.LEAK: self.leaked_cells(split) or self.get("trained_on_copies"),
            Fault.SELECTION: self.get("selected_on"),
        }
        return [fault for fault in found if found[fault]]

    def caveats(self, split: Split) -> list[str]:
        """Say why this run's held-out figures may be too high."""
        caveats = []
        if leaked := self.leaked_cells(split):
            more = f" and {len(leaked) - 3} more" if len(leaked) > 3 else ""
            cells = "; ".join(leaked[:3]) + more
            caveats.append(f"Its weights come from a run that saw these held-out cells: {cells}.")
        for name in self.get("selected_on", ()):
            caveats.append(f"It was selected on held-out cells, by a callback that monitors {name}.")
        return caveats


def held_out_monitors(callbacks: Iterable[object]) -> list[str]:
    """Return the held-out metrics by which these callbacks choose a checkpoint, or when to stop."""
    monitors = (getattr(callback, "monitor", None) for callback in callbacks)
    return [name for name in monitors if isinstance(name, str) and re.match(r"level[1-9]\d*/", name)]


def _tokenizer_ancestors(folder: RunFolder) -> list[dict[str, Any]]:
    """Return who trained this generator's tokenizer. `seen` is None where that is not known."""
    provenance = folder.provenance()
    settings = provenance["settings"]
    seen = None
    if settings["tokenizer.data.fingerprint"] == settings["data.fingerprint"]:
        by_split = {None: _cells(folder, None), settings["data.split"]: _cells(folder, 0)}
        seen = by_split.get(settings["tokenizer.data.split"])
    earlier = [ancestor for ancestor in provenance.get("ancestors", []) if ancestor["gave"] == "tokenizer"]
    return earlier or [{"run": str(folder.path), "gave": "tokenizer", "seen": seen}]


def _cells(folder: RunFolder, level: int | None) -> list[str]:
    split = load_split(folder / "split.json")
    return [split.space.format(cell) for cell in split.cells(None if split.examples else level)]
