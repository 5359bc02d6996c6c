"""Writing a run in a form that can be given to anyone.

Only what is named here is written. Pictures, snapshots and the gallery stay behind, and so does every
setting that may name a file.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from vislab.config.specs import Config
from vislab.datasets.registry import SOURCES
from vislab.errors import VislabError, require
from vislab.io.digests import file_digest
from vislab.io.files import require_empty, write_text
from vislab.io.hub import is_commit
from vislab.io.json_files import write_json
from vislab.metrics.scores import CORE, Score
from vislab.progress import note
from vislab.runs.loading import PARTS, load_run
from vislab.runs.model_card import CARD, model_card
from vislab.runs.run import Run
from vislab.runs.store.exported import (
    CONFIG,
    EXPORT_FORMAT,
    FILES,
    PROVENANCE_KEYS,
    TENSOR,
    WEIGHTS,
    Export,
    open_run,
)
from vislab.runs.store.identity import Identity, flatten, is_under, texts_in
from vislab.runtime import load_tensors
from vislab.tokenizers import Pretrained
from vislab.tokenizers.pretrained import COMMIT
from vislab.tokenizers.store import tokenizer_record

SEPARATOR = r"[/\\]"
LOCAL_PATH = rf"~|(\.{{0,2}}|\w:){SEPARATOR}"
"""How a text begins if it is a path, and not a name such as owner/model."""
NAMES_OF_FILES = (
    *("tokenizer.model.tokenizer.name", "tokenizer.model.tokenizer.subfolder"),
    *("tokenizer.source", "model.init_from.source"),
)


def export_run(path: Path, out: Path, *, trust: bool = False) -> None:
    """Write the run or checkpoint at `path` into the new or empty folder `out`."""
    require_empty(out)
    folder, file = open_run(path)
    require(not isinstance(folder, Export), f"{path} is an export already. Copy its files.")
    run = load_run(path, trust=trust, device="cpu")
    checkpoint, provenance = folder.load_checkpoint(file), folder.provenance()

    judges, ceilings = _ruler(run, load_tensors(folder / "judge.pt"))
    tokenizer = _tokenizer(run, provenance["settings"])
    tensors = flatten({"generator": run.generator.state_dict(), "tokenizer": tokenizer.pop("state")})
    content = {
        "format_version": EXPORT_FORMAT,
        "step": run.step,
        "model": _model(checkpoint["config"]["model"]["init_args"]),
        "exact_numbers": checkpoint["exact_numbers"],
        "data": _data(folder.config()["data"]),
        "tokenizer": tokenizer,
        "judges": _without_tensors(judges, "judges", tensors),
        "provenance": _provenance(run, provenance, has_own_judge="own" in judges),
    }
    _refuse_paths([content["model"], tokenizer, judges.get("own", {}).get("spec")])
    copies = {name: value.clone(memory_format=torch.contiguous_format) for name, value in tensors.items()}
    card = model_card(run, content, checkpoint["history"].get(run.step, []))

    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=out) as name:
        scratch = Path(name)
        (scratch / WEIGHTS).write_bytes(save(copies))
        write_json(scratch / CONFIG, content | {"weights_sha256": file_digest(scratch / WEIGHTS)})
        run.split.save(scratch / "split.json")
        write_json(scratch / "ceilings.json", ceilings)
        write_text(scratch / CARD, card)
        load_run(scratch, trust=trust, device="cpu")  # so that nobody is given what does not open
        for written in reversed([*FILES, CARD]):  # the config comes last, and marks the export as whole
            (scratch / written).replace(out / written)


def _model(model: Config) -> Config:
    evaluation = {key: model["evaluation"].get(key) for key in ("final_samples", "metrics")}
    return {key: model[key] for key in (*PARTS, "sampling")} | {"evaluation": evaluation}


def _data(data: Config) -> Config:
    """vislab's own datasets name their files only in `root`. A user's may do so in any option."""
    options = data["options"] or {}
    if data["dataset"] not in SOURCES:
        options = {name: value for name, value in options.items() if not _has_separator(value)}
    return {"dataset": data["dataset"], "options": options}


def _tokenizer(run: Run, settings: Identity) -> dict[str, Any]:
    """A pretrained autoencoder is named if it is on the hub, and else copied without its folder's name."""
    tokenizer, spec = run.tokenizer, run.tokenizer_spec
    if isinstance(tokenizer, Pretrained):
        origin = settings.get("tokenizer.model.tokenizer.origin")
        if is_commit(origin):  # even if the run holds a copy
            tokenizer.architecture = (tokenizer.architecture or {}) | {COMMIT: origin}
        else:
            spec = spec | {"init_args": spec["init_args"] | {"name": "copy", "subfolder": None}}
    return tokenizer_record(tokenizer, spec)


def _ruler(run: Run, judges: dict[str, Any]) -> tuple[dict[str, Any], list[Score]]:
    """The judges that may be shared, and their ceilings."""
    ceilings = run.evaluator.ceilings
    judges = {key: value for key, value in judges.items() if key != "format_version"}
    if judges.get("own", {}).get("state"):
        successor = list(run.jury.judges)[1]
        note(
            "Your own judge is left out, since what it kept of the dataset may hold images. "
            f"The export is judged by the {successor} judge."
        )
        del judges["own"]
        ceilings = _with_first_judge(successor, ceilings)
    if (linear := judges.get("linear")) and not is_commit(linear["encoder"]["revision"]):
        note("The judge's encoder is a folder, so the export is judged only where --encoder names a copy.")
        judges["linear"] = linear | {"encoder": linear["encoder"] | {"name": ""}}
    return judges, ceilings


def _with_first_judge(judge: str, ceilings: list[Score]) -> list[Score]:
    """Drop the first judge's scores, such as `real_accuracy`, and give their names to this judge's."""
    kept: list[Score] = []
    for score in ceilings:
        images, _, metric = score["metric"].partition("_")
        if metric.partition(".")[0] not in CORE:
            kept.append({**score, "metric": f"{images}_{metric.removeprefix(f'{judge}_')}"})
    return kept


def _without_tensors(content: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """Move the tensors of nested mappings into `tensors`, and leave their names in their places."""
    if isinstance(content, Tensor):
        tensors[name] = content
        return {TENSOR: name}
    if isinstance(content, Mapping):
        return {key: _without_tensors(value, f"{name}.{key}", tensors) for key, value in content.items()}
    return content


def _provenance(run: Run, provenance: dict[str, Any], has_own_judge: bool) -> dict[str, Any]:
    kept = {key: provenance[key] for key in PROVENANCE_KEYS if key in provenance}
    judges = {name: value for name, value in run.jury.fingerprints.items() if name != "own" or has_own_judge}
    kept["fingerprints"] = provenance["fingerprints"] | {"judges": judges}
    kept["settings"] = _without_paths(provenance["settings"])
    kept["phases"] = [_without_paths(phase) for phase in provenance["phases"]]
    kept["ancestors"] = [
        {key: value for key, value in ancestor.items() if key != "run"}
        for ancestor in provenance.get("ancestors", [])
    ]
    caveats = run.lineage.caveats(run.split)
    kept["warnings"] = [  # one about the data may go on to list files
        text if text in caveats else re.sub(rf"(?s)\S*{SEPARATOR}.*", "…", text) for text in run.warnings
    ]
    with suppress(VislabError):  # a run that did not record them has them only while its dataset is there
        kept["exact_names"] = (
            run.training_data.exact_names() if any(run.generator.conditioner.numbers) else {}
        )
    return kept


def _without_paths(settings: Identity) -> Identity:
    return {
        key: value
        for key, value in settings.items()
        if not (_has_separator(value) or is_under(key, *NAMES_OF_FILES))
    }


def _has_separator(value: Any) -> bool:
    return any(re.search(SEPARATOR, text) for text in texts_in(value))


def _refuse_paths(specs: list[Any]) -> None:
    """A text encoder or a user's class may need a path to be built, so that cannot be left out."""
    for text in texts_in(specs):
        require(
            not re.match(LOCAL_PATH, text),
            f"This run needs {text!r}, and an export holds no path of this machine. "
            "Train it with a name in that place, such as that of a model on the hub.",
        )
