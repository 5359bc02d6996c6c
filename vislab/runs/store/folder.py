"""The layout of a run folder, and its record of where it came from."""

import platform
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from vislab import __version__
from vislab.config.specs import Config
from vislab.errors import VislabError, require
from vislab.io.files import atomic, require_empty, write_text
from vislab.io.json_files import read_json, write_json
from vislab.io.yaml_files import dump_yaml, read_yaml
from vislab.metrics.judges.base import Judge
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.store import load_jury
from vislab.metrics.scores import Score
from vislab.runs.store.identity import (
    IDENTITY_VERSION,
    Identity,
    Phase,
    differences,
    explain,
    is_under,
)
from vislab.runs.store.migrate import current_config, current_provenance, load_checkpoint
from vislab.runtime import load_tensors
from vislab.tokenizers import Tokenizer
from vislab.tokenizers.store import load_tokenizer

RUN_FORMAT = 1
LIBRARIES = ("torch", "lightning", "diffusers", "vector-quantize-pytorch", "numpy")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    def kept(self, step: int) -> Path:
        return self.checkpoint.with_name(f"step{step}.ckpt")

    def kept_steps(self) -> list[int]:
        return _steps(self.checkpoint.parent.glob("*.ckpt"))

    def snapshot(self, step: int) -> Path:
        """A few of the samples that were judged at that step."""
        return self.path / "snapshots" / f"step{step}.npz"

    def snapshot_steps(self) -> list[int]:
        return _steps(self.path.glob("snapshots/*.npz"))

    @property
    def explanation(self) -> Path:
        """The folder of `vislab explain`."""
        return self.path / "explain"

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def started(self) -> bool:
        return (self / "provenance.json").exists()

    @property
    def is_generator(self) -> bool:
        return "model.objective.class_path" in self.provenance()["settings"]

    @property
    def finished(self) -> bool:
        """Damaged results do not count, so the run's command writes them again from its checkpoint."""
        try:
            read_json(self / "result.json")
            return self._lines() >= self.provenance().get("lines_of_metrics", 1)
        except (VislabError, FileNotFoundError, NotADirectoryError):
            return False

    def _lines(self) -> int:
        return (self / "metrics.csv").read_bytes().count(b"\n")

    def finish(self, result: Mapping[str, Any]) -> None:
        self.record(lines_of_metrics=self._lines())
        write_json(self / "result.json", result)

    def provenance(self) -> dict[str, Any]:
        return current_provenance(self._stored_provenance(), self.path)

    def config(self) -> Config:
        return current_config(read_yaml(self / "config.yaml"), self._stored_provenance(), self.path)

    def _stored_provenance(self) -> dict[str, Any]:
        require(self.started, f"{self.path} is not a run folder: it has no provenance.json.")
        return read_json(self / "provenance.json", RUN_FORMAT, "seed", "settings")

    def identity(self) -> Identity:
        """The stored settings. Until a run has trained, its code may be mended, so that is left out."""
        identity = self.provenance()["settings"]
        if self.checkpoint.exists() or self.finished:
            return identity
        return {key: value for key, value in identity.items() if not is_under(key, "code")}

    def phases(self) -> list[Phase]:
        """How its training differed from one straight run with its settings."""
        return self.provenance().get("phases", [])

    def measured_steps(self) -> list[int]:
        if not (self / "metrics.csv").exists():
            return []
        return sorted(set(map(int, re.findall(rb"(?m)^(\d+),", (self / "metrics.csv").read_bytes()))))

    def ceilings(self) -> list[Score]:
        rows, keys = read_json(path := self / "ceilings.json"), Score.__required_keys__
        whole = isinstance(rows, list) and all(isinstance(row, dict) and keys <= set(row) for row in rows)
        require(whole, f"{path} is not a list of scores. Restore the file.")
        return rows

    def load_checkpoint(self, file: Path) -> dict[str, Any]:
        return load_checkpoint(file)

    def load_tokenizer(self, trust: bool) -> tuple[Tokenizer, Config]:
        return load_tokenizer(self / "tokenizer.pt", trust=trust)

    def load_jury(self, trust: bool, own: Judge | None) -> Jury:
        return load_jury(self / "judge.pt", trust=trust, own=own)

    def check_weights(self) -> None:
        """Refuse damaged ones. A user may have removed them, to keep the results alone."""
        for path in (self.checkpoint, self / "tokenizer.pt", self / "judge.pt", self / "gallery.pt"):
            if path.exists():
                load_tensors(path)

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuse a folder that holds anything but a run with these settings."""
        if not self.started:
            return require_empty(self.path)
        changed = differences(self.identity(), settings)
        require(
            not changed,
            f"{self.path} holds another run ({explain(changed)}). Name a new folder with --out, or go on "
            f"with that run's own settings: vislab fit --config {self / 'config.yaml'}",
        )

    def start(self, config: Mapping[str, Any], settings: Identity, phases: Sequence[Phase] = ()) -> None:
        """Mark the folder as this run's, before anything else is written to it."""
        started, text = self.started, dump_yaml(dict(config))
        known = self._stored_provenance() if started else {"format_version": RUN_FORMAT}
        known |= {"seed": config["seed_everything"], "settings": settings}
        if started:  # a kill must not leave a config that is of an earlier version than its provenance says
            write_text(self / "config.yaml", text)
        write_json(self / "provenance.json", known | {"identity_version": IDENTITY_VERSION, "phases": phases})
        (self / "result.json").unlink(missing_ok=True)  # a damaged one
        if not started:
            write_text(self / "config.yaml", text)

    def reopen(self) -> None:
        """Let a finished run train on, and keep the checkpoint that it ended with."""
        with atomic(self.kept(load_tensors(self.checkpoint)["global_step"])) as scratch:
            shutil.copyfile(self.checkpoint, scratch)
        shutil.rmtree(self / "probes", ignore_errors=True)  # a study's, which are of the last checkpoint
        shutil.rmtree(self.explanation, ignore_errors=True)
        (self / "result.json").unlink()

    def record(self, **facts: Any) -> None:
        write_json(self / "provenance.json", self._stored_provenance() | facts)


def ema_weights(checkpoint: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    state = checkpoint["state_dict"]
    return {name.removeprefix("ema."): value for name, value in state.items() if name.startswith("ema.")}


def _steps(files: Iterable[Path]) -> list[int]:
    names = (re.fullmatch(r"step(\d+)", path.stem) for path in files)
    return sorted(int(name[1]) for name in names if name)


def environment(device: torch.device, precision: str, ranks: int) -> dict[str, Any]:
    cpu = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpu.read_text()) if cpu.exists() else None
    return {
        "versions": {"vislab": __version__, "python": platform.python_version()}
        | {name: version(name) for name in LIBRARIES},
        "commit": _commit(),
        "hardware": {
            "processor": named[1] if named else platform.processor() or platform.machine(),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "threads": torch.get_num_threads(),
            "ranks": ranks,
            "precision": precision,
        },
    }


def _commit() -> str | None:
    """vislab's own commit, if it runs from a clone."""
    root = Path(__file__).parents[3]
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    if not (root / ".git").exists():
        return None
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
