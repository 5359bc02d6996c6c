"""Reading what `vislab export` wrote, from a folder or from the hub.

An export may be a stranger's. So only the files named here are read, none of which is a pickle, and no name
inside them is taken for a path on this machine.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from vislab.config.old_values import with_old_values
from vislab.config.specs import Config
from vislab.errors import VislabError, is_out_of_memory, one_line, require
from vislab.io.digests import file_digest
from vislab.io.files import reading
from vislab.io.hub import commit_of, hub_file, is_commit
from vislab.io.json_files import read_json
from vislab.metrics.judges.base import Judge
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.store import jury_from
from vislab.models.text_encoders import RANDOM
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.packing import open_folder
from vislab.tokenizers import Pretrained, Tokenizer
from vislab.tokenizers.store import tokenizer_from

EXPORT_FORMAT = 1
CONFIG, WEIGHTS = "config.json", "model.safetensors"
FILES = (CONFIG, WEIGHTS, "split.json", "ceilings.json")
KEYS = ("step", "model", "exact_numbers", "data", "tokenizer", "judges", "provenance", "weights_sha256")
PROVENANCE_KEYS = (
    *("seed", "settings", "identity_version", "phases", "versions", "commit", "hardware", "fingerprints"),
    *("conditioning", "exact_names", "parameters", "warnings", "faults", "ancestors", "selected_on"),
    *("trained_on_copies", "tokenizer", "tokenizer_saw_held_out", "tokenizer_builds_in"),
)
"""Those that an export keeps. Without `encoder`, it has no gallery."""
TENSOR = "$tensor"
"""Among the judges, `{"$tensor": name}` stands for that tensor of the weights."""
WORD = r"\w[\w.-]*"
HUB_NAME = rf"({WORD}/{WORD})(?:@(.+))?"


@dataclass(frozen=True)
class Export(RunFolder):
    """It answers as a finished run folder does that has one checkpoint, and no snapshots."""

    @property
    def checkpoint(self) -> Path:
        return self / WEIGHTS

    @property
    def finished(self) -> bool:
        return True

    def kept_steps(self) -> list[int]:
        return []

    def snapshot_steps(self) -> list[int]:
        return []

    @cached_property
    def content(self) -> dict[str, Any]:
        return read_json(self / CONFIG, EXPORT_FORMAT, *KEYS)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        with reading(self.checkpoint, "safetensors file", (SafetensorError,)):
            require(
                file_digest(self.checkpoint) == self.content["weights_sha256"],
                f"{self.checkpoint} is damaged, or belongs to another {CONFIG}. Get both again.",
            )
            return load_file(self.checkpoint)

    def _stored_provenance(self) -> dict[str, Any]:
        stored = self.content["provenance"]
        return {key: stored[key] for key in PROVENANCE_KEYS if key in stored}

    def config(self) -> Config:
        data = {key: self.content["data"][key] for key in ("dataset", "options")}
        model = with_old_values(self.content["model"], "model")
        if str(model["conditioning"].get("class_path")).endswith(".Captions"):
            model["conditioning"] = {key: model["conditioning"][key] for key in ("class_path", "init_args")}
            if (encoder := model["conditioning"]["init_args"]["encoder"]) != RANDOM:
                self._require_on_hub(*encoder.split("@", 1))
        return {"data": data | {"root": None}, "model": {"init_args": model}}

    def load_checkpoint(self, file: Path) -> dict[str, Any]:
        return {
            "global_step": self.content["step"],
            "config": self.config(),
            "exact_numbers": self.content["exact_numbers"],
            "state_dict": {f"ema.{name}": value for name, value in self._weights_of("generator").items()},
        }

    def load_tokenizer(self, trust: bool) -> tuple[Tokenizer, Config]:
        stored = self.content["tokenizer"] | {"state": self._weights_of("tokenizer")}
        require(  # without it, the adapter would look for a folder of its `name`
            stored["architecture"] or not stored["spec"]["class_path"].endswith(f".{Pretrained.__name__}"),
            f"{self / CONFIG} lacks the architecture of its autoencoder. Get it again.",
        )
        return tokenizer_from(stored, self.checkpoint, trust=trust)

    def load_jury(self, trust: bool, own: Judge | None) -> Jury:
        stored = self._with_tensors(self.content["judges"])
        if (linear := stored.get("linear")) and linear["encoder"]["name"]:
            self._require_on_hub(linear["encoder"]["name"], linear["encoder"]["revision"])
        jury, expected = jury_from(stored, trust=trust, own=own), self.provenance()["fingerprints"]["judges"]
        require(  # a user's judge is known by its code too, which may have been edited since
            all(name == "own" or found == expected[name] for name, found in jury.fingerprints.items()),
            f"The judges in {self / CONFIG} are not those that its ceilings are of. Get it again.",
        )
        return jury

    def _require_on_hub(self, encoder: str, revision: str | None = None) -> None:
        """Libraries take a name for a folder's if there is one."""
        require(
            re.fullmatch(rf"({WORD}/)?{WORD}", encoder) and is_commit(revision),
            f"{self / CONFIG} names the encoder {encoder!r}. An export may name only one on the hub.",
        )
        require(
            not Path(encoder).exists(),
            f"This export's encoder is {encoder} on the hub, and a folder of that name here would be read in "
            "its place. Run this from another folder.",
        )

    def _weights_of(self, part: str) -> dict[str, Tensor]:
        names = (name for name in self.tensors if name.startswith(f"{part}."))
        return {name.removeprefix(f"{part}."): self.tensors[name] for name in names}

    def _with_tensors(self, content: Any) -> Any:
        if not isinstance(content, dict):
            return content
        if TENSOR in content:
            return self.tensors[content[TENSOR]]
        return {key: self._with_tensors(value) for key, value in content.items()}

    @contextmanager
    def naming_damage(self) -> Iterator[None]:
        """For loading it. Its config is text, which may have been edited in any way."""
        try:
            yield
        except VislabError:
            raise
        except (LookupError, TypeError, AttributeError, ValueError, RuntimeError, ArithmeticError) as error:
            if is_out_of_memory(error):
                raise
            problem = one_line(repr(error))[:200]
            raise VislabError(
                f"{self / CONFIG} is not as vislab wrote it ({problem}). Get it again."
            ) from None


def open_run(path: Path) -> tuple[RunFolder, Path]:
    """As `open_folder`, but the path may also be an export's folder, or its name on the hub."""
    if hub_name := _hub_name(path):
        path = _download(*hub_name.groups())
    elif not (path / CONFIG).is_file() or RunFolder(path).started:
        return open_folder(path)
    export = Export(path)
    return export, export.checkpoint


def _hub_name(path: Path) -> re.Match[str] | None:
    """Match `owner/name` or `owner/name@revision`, unless that is a path here or seems a mistyped one."""
    name = re.fullmatch(HUB_NAME, path.as_posix())
    if not name or path.exists() or path.suffix == ".ckpt":
        return None
    require(
        name[2] or not path.parent.is_dir(),
        f"{path} is not a run folder: {path.parent} holds no {path.name}. "
        f"If you mean an export on the hub, write {name[1]}@main.",
    )
    return name


def _download(repository: str, revision: str | None) -> Path:
    failure = f"{repository} is not a run folder here, nor an export that can be had from the hub."
    config = hub_file(repository, CONFIG, revision, failure)
    read_json(config, EXPORT_FORMAT, *KEYS)  # before the weights of some other kind of model are fetched
    for file in FILES[1:]:
        hub_file(repository, file, commit_of(config), failure)
    return config.parent
