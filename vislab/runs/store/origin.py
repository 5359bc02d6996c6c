"""The dataset behind a run. Sampling by class never needs it, so it is opened only on demand."""

from dataclasses import dataclass

from vislab.datasets.registry import SOURCES, Data, open_data
from vislab.datasets.source import Table
from vislab.errors import VislabError, require
from vislab.io.files import PathLike
from vislab.runs.store.folder import RunFolder
from vislab.splits import load_split


def exact_names(table: Table) -> dict[str, list[str]]:
    """The names of each factor's exact values, in the order in which a generator gets them."""
    return {factor: list(table.exact[factor]) for factor in table.space.names if table.exact.get(factor)}


@dataclass
class Origin:
    """Either the `folder` of a stored run, or the `opened` data of a run in training."""

    folder: RunFolder | None = None
    trust: bool = False
    root: PathLike | None = None
    """Where the dataset's files lie, if they have moved."""
    opened: Data | None = None

    def data(self) -> Data:
        if self.opened is None:
            self.opened = self._open()
        return self.opened

    def _open(self) -> Data:
        if self.folder is None:
            raise VislabError("This run does not know its dataset. Open it with load_run.")
        config = self.folder.config()["data"]
        name, root = config["dataset"], self.root or config["root"]
        require(
            self.trust or name in SOURCES,
            f"The dataset {name} is code from outside vislab. If you trust it, pass --trust.",
        )
        data = open_data(name, root, load_split(self.folder / "split.json"), options=config["options"])
        require(
            data.source.fingerprint == self.folder.provenance()["fingerprints"]["data"],
            f"{root or name} is not the data that {self.folder.path} trained on.",
        )
        return data

    def exact_names(self) -> dict[str, list[str]]:
        """From the run's provenance if that has them, and otherwise from the dataset."""
        stored = self.folder.provenance().get("exact_names") if self.folder else None
        if stored is not None:
            return stored
        try:
            return exact_names(self.data().source.table)
        except VislabError as error:
            raise VislabError(f"Only its dataset has the names of this run's exact values. {error}") from None
