"""Results of a model from outside vislab, as an arm of a study."""

import shutil
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import torch

from vislab.datasets.labelled.folder import write_folder
from vislab.datasets.source import Table
from vislab.errors import listing, require, require_known, require_seed
from vislab.io.digests import fingerprint
from vislab.io.files import exclusive, require_empty, write_text
from vislab.io.json_files import write_json
from vislab.metrics.gallery import Gallery
from vislab.metrics.judges.store import ZERO_SHOT
from vislab.metrics.ruler import Ruler
from vislab.metrics.scorer import Scores
from vislab.metrics.scores import classes_of
from vislab.progress import note
from vislab.runs.store.folder import RUN_FORMAT, RunFolder
from vislab.runs.store.identity import (
    IDENTITY_VERSION,
    differences,
    explain,
    flatten,
    identity_in_study,
)
from vislab.runtime import save_tensors
from vislab.splits import FactorSpace, Split
from vislab.studies.consistency import OUTSIDE, StoredRun, require_alike, require_comparable
from vislab.studies.report.build import write_report
from vislab.studies.results import (
    STUDY_FORMAT,
    collect,
    read_description,
    require_averageable,
    run_folders,
    stored_runs,
)
from vislab.studies.spec import ARM_NAME, read_claim

Provenance = dict[str, Any]
CONDITIONINGS = ("exact", "quantised", "captions", "unknown")
LEAST_SAMPLES = 4  # of each cell


def add_results(
    study: str | Path,
    scores: Scores | Mapping[int, Scores],
    *,
    arm: str,
    seed: int,
    conditioning: Literal["exact", "quantised", "captions", "unknown"] = "unknown",
    setup: Mapping[str, object] | None = None,
    compare: Sequence[str] | None = None,
) -> None:
    """Add one seed of your own model to a study folder, and write the study's tables and report again.

    If another command is writing to the study, this waits for it.

    Args:
        study: A study folder, or a new one.
        scores: What a scorer gave after the last training step or, for a curve, a mapping from steps to that.
        arm: The model's name in the report.
        seed: The seed that it was trained with or, for a pretrained model, that it drew with.
        conditioning: Whether it was given `exact` values, only classes (`quantised`), or `captions`.
            A verdict needs both arms to have the same.
        setup: What the report says of it, such as its size. All seeds of an arm must agree in this.
        compare: Claims such as `dit > unet`. By default, that the study's first like arm is better.
    """
    study = Path(study).expanduser()
    history = _history(scores)
    is_name = isinstance(arm, str) and ARM_NAME.fullmatch(arm)
    require(is_name, f"The arm {arm!r} names a folder: use letters, digits and . + - _")
    require(_is_whole(seed), f"The seed must be a whole number, but is {seed!r}.")
    seed = int(seed)
    require_seed("add_results", seed)
    require(isinstance(setup, Mapping | None), f"`setup` must map names to values, but is {setup!r}.")
    require_known("conditioning", [conditioning], CONDITIONINGS)
    provenance = _provenance(history, seed, conditioning, setup or {})
    if not (study / "study.json").exists():
        require_empty(study)
    with exclusive(study, wait=True):
        about = _description(study)
        runs = stored_runs(study)
        folder = RunFolder(study / "runs" / arm / f"seed{seed}")
        split = history[max(history)].ruler.split
        peers = _peers(study, arm, provenance, split, runs)
        _require_fits(arm, folder, provenance, about, runs)
        _require_same_gallery(study, history[max(history)].ruler, peers)
        if not any(run.arm == arm for run in runs):
            _forget_claims(arm, about)
        holds_out = split.levels.any()
        require(holds_out or not compare, "Claims are judged on held-out cells, and this split has none.")
        claims = _claims(arm, peers, compare, about["outside_claims"]) if holds_out else []
        for first, relation, second in claims:
            other = second if first == arm else first
            if reason := _unfair(provenance, other, peers[other]):
                provenance["caveats"].append(f"There is no verdict on {first} {relation} {second}: {reason}")
            elif [first, relation, second] not in about["outside_claims"]:
                about["outside_claims"].append([first, relation, second])
        about["arms"] = list(dict.fromkeys([*about["arms"], arm]))
        added = StoredRun(arm, seed, identity_in_study(provenance), folder)
        identities = require_averageable([*runs, added], {})
        require_comparable(identities, about.get("sources", {}), about["compare"] + about["outside_claims"])
        write_json(study / "study.json", about)
        _write_run(folder, history, provenance)
        collect(study)
    write_report(study)
    if peers and not any(run.seed == seed and run.arm in peers for run in runs):
        note(f"No other arm has seed {seed}. Verdicts pair the arms by seed, so they leave this run out.")


def _is_whole(number: object) -> bool:
    return isinstance(number, Integral) and not isinstance(number, bool)


def _history(scores: Scores | Mapping[int, Scores]) -> dict[int, Scores]:
    history: Any = {0: scores} if isinstance(scores, Scores) else scores
    is_history = isinstance(history, Mapping) and all(_is_whole(step) and step >= 0 for step in history)
    require(
        is_history and history and all(isinstance(entry, Scores) for entry in history.values()),
        "`scores` must be what a scorer returned, or a mapping from training steps to that.",
    )
    rulers = {entry.ruler.fingerprint for entry in history.values()}
    require(len(rulers) == 1, "The scores of these steps come from different scorers.")
    last = max(history)
    for step, entry in history.items():
        least = LEAST_SAMPLES if step == last else 1
        counts = [row["n"] for row in entry.rows if row["metric"] == "accuracy"]
        require(
            len(counts) == len(entry.ruler.split.space) and min(counts) >= least,
            f"A study needs {least} or more samples of every cell, and those of step {step} fall short.",
        )
    return {int(step): history[step] for step in sorted(history)}


def _provenance(
    history: dict[int, Scores], seed: int, conditioning: str, setup: Mapping[str, object]
) -> Provenance:
    step, final = max(history), history[max(history)]
    ruler = final.ruler
    require(
        ruler.exact_names or conditioning != "exact",
        f"{ruler.dataset} has no exact values, so the conditioning cannot be exact.",
    )
    conditioning = conditioning if ruler.exact_names or conditioning == "captions" else "quantised"
    texts = {str(name): str(value) for name, value in setup.items()}
    settings = {
        "data": {"fingerprint": ruler.data_fingerprint, "split": ruler.split.fingerprint},
        OUTSIDE: {"step": step, "conditioning": conditioning, "setup": texts},
    }
    provenance = {
        "format_version": RUN_FORMAT,
        "identity_version": IDENTITY_VERSION,
        "seed": seed,
        "settings": flatten(settings),
        "fingerprints": ruler.fingerprints,
        "scores": fingerprint({step: entry.rows for step, entry in history.items()}),
        "signature": list(map(str, final.signature)),
        "faults": final.get("faults", []),
        "dataset": ruler.dataset,
        **({ZERO_SHOT: ruler.stored_judges[ZERO_SHOT]} if ruler.zero_shot_judge else {}),
        "conditioning": conditioning,
        OUTSIDE: texts,
        "warnings": final["warnings"],
        "caveats": [warning for warning in final["warnings"] if warning not in ruler.warnings],
    }
    return provenance | {"encoder": ruler.gallery.encoder.record} if ruler.gallery else provenance


def _description(study: Path) -> dict[str, Any]:
    if not (study / "study.json").exists():
        note(f"Starting a new study in {study}.")
        versions = {"format_version": STUDY_FORMAT, "identity_version": IDENTITY_VERSION}
        about = versions | {"name": study.resolve().name, "description": "", "arms": [], "compare": []}
        return about | {"warnings": [], "caveats": {}, "outside_claims": []}
    about = read_description(study)
    require("task" not in about, f"{study} is not a study of image generators.")
    require(not about.get("lengthening"), f"{study} is being lengthened. Let that end first.")
    return {"outside_claims": []} | about


def _require_fits(
    arm: str, folder: RunFolder, provenance: Provenance, about: dict[str, Any], runs: Sequence[StoredRun]
) -> None:
    """Refuse a name that is taken, other results for a stored seed, and a seed unlike the arm's others."""
    own = [run for run in runs if run.arm == arm]
    is_new = arm.lower() not in map(str.lower, about["arms"])
    is_outside = arm in about["arms"] and all(run.is_outside for run in own)
    is_planned = arm in about.get("sources", {})
    require(is_new or (is_outside and not is_planned), f"The study has another arm {arm}. Name yours anew.")
    require(
        not folder.finished or folder.provenance()["scores"] == provenance["scores"],
        f"{folder.path} holds other results. Use another seed or name, or remove that folder.",
    )
    require_alike([*own, StoredRun(arm, provenance["seed"], identity_in_study(provenance), folder)])
    signature = set(provenance["signature"])
    for run in own:
        if run.folder and run.seed != provenance["seed"]:
            shared = signature.intersection(run.folder.provenance().get("signature", ()))
            require(
                len(shared) <= max(len(signature) // 2, 1),
                f"These samples are those of {run.name}. A seed is a model that was trained anew, so "
                "give each its own samples.",
            )


def _split_at(seed: int, peer: Provenance, space: FactorSpace) -> str:
    """The fingerprint of the split that an arm has for this seed."""
    coverage = peer["settings"].get("data.coverage")
    return Split.random(space, 1 - coverage, seed).fingerprint if coverage else peer["fingerprints"]["split"]


def _peers(
    study: Path, arm: str, provenance: Provenance, split: Split, runs: Sequence[StoredRun]
) -> dict[str, Provenance]:
    """The study's other arms on the same data and split, which must have the same judges and encoder.

    If each of their seeds draws its own split, the settings in `provenance` get their coverage.
    """
    order = read_description(study)["arms"] if runs else []
    finished = {name: folder for name, _, folder in run_folders(study) if folder.finished and name != arm}
    others = {name: finished[name].provenance() for name in order if name in finished}
    require(
        others or all(run.arm == arm or not run.counts for run in runs),
        f"{study} has no finished run left, against which the data and the judges could be checked.",
    )
    own = provenance["fingerprints"]
    on_data = {name: other for name, other in others.items() if other["fingerprints"]["data"] == own["data"]}
    require(
        on_data or not others,
        f"The arms of {study} ran on other images than the scorer's. Give it the same dataset and options.",
    )
    seed = provenance["seed"]
    peers = {
        name: other for name, other in on_data.items() if _split_at(seed, other, split.space) == own["split"]
    }
    require(
        peers or not others,
        f"The arms of {study} have another split than the scorer. Train and score with theirs, which is "
        f"runs/<arm>/seed{seed}/split.json.",
    )
    for name, peer in peers.items():
        if coverage := peer["settings"].get("data.coverage"):
            provenance["settings"]["data.coverage"] = coverage
        judges = peer["fingerprints"]["judges"]
        changed = differences(flatten({"judge": judges}), flatten({"judge": own["judges"]}))
        require(
            judges == own["judges"] or ZERO_SHOT not in judges | own["judges"],
            f"{name} has another judge than the scorer. Zero-shot judges are the same only with the same "
            "templates, model and detector, and cannot share a study with trained ones.",
        )
        require(
            not changed and next(iter(judges)) == next(iter(own["judges"])),
            f"{name} has other judges than the scorer ({explain(changed, name, arm) or listing(judges)}). "
            f"Load the scorer with judges_from={str(study)!r}.",
        )
        require(
            "encoder" not in peer or provenance.get("encoder", peer["encoder"]) == peer["encoder"],
            f"{name} has another encoder than the scorer. Name none, and it takes the study's.",
        )
    return peers


def _require_same_gallery(study: Path, ruler: Ruler, peers: Mapping[str, Provenance]) -> None:
    """Retrieval and distances depend on how many real images they compare with."""
    if ruler.gallery is None:
        return
    for name in peers:
        for file in sorted(study.glob(f"runs/{name}/seed*/gallery.pt"))[:1]:
            per_cell = Gallery.load(file).per_cell
            require(
                per_cell == ruler.gallery.per_cell,
                f"{name} has a gallery of {per_cell} images a cell, and the scorer one of "
                f"{ruler.gallery.per_cell}. Load the scorer with judges_from={str(study)!r}.",
            )


def _forget_claims(arm: str, about: dict[str, Any]) -> None:
    """Drop the claims on an earlier arm of this name, whose results are gone."""
    for key in ("compare", "outside_claims"):
        about[key] = [claim for claim in about[key] if arm not in (claim[0], claim[2])]


def _claims(
    arm: str, peers: Mapping[str, Provenance], written: Sequence[str] | None, earlier: list[list[str]]
) -> list[tuple[str, str, str]]:
    if written is None:
        has_claims = any(arm in (first, second) for first, _, second in earlier)
        return [(next(iter(peers)), ">", arm)] if peers and not has_claims else []
    claims = [
        read_claim(text, [*peers, arm]) for text in ([written] if isinstance(written, str) else written)
    ]
    for first, relation, second in claims:
        require(
            (first == arm) != (second == arm),
            f"{first} {relation} {second} must set {arm} beside another arm.",
        )
    return claims


def _unfair(provenance: Provenance, other: str, peer: Provenance) -> str | None:
    """Exact values alone can decide level 2, so a verdict needs the same conditioning on both sides."""
    own, others = provenance["conditioning"], peer["conditioning"]
    if own == others != "unknown":
        return None
    return f"its conditioning is {own}, and that of {other} is {others}."


def _write_run(folder: RunFolder, history: dict[int, Scores], provenance: Provenance) -> None:
    final = history[max(history)]
    split = final.ruler.split
    write_json(folder / "provenance.json", provenance)
    split.save(folder / "split.json")
    write_json(folder / "ceilings.json", final.ruler.ceilings)
    save_tensors(folder / "judge.pt", final.ruler.stored_judges)
    if final.ruler.gallery:
        final.ruler.gallery.save(folder / "gallery.pt")
    rows = pd.DataFrame({"step": step, **row} for step, entry in history.items() for row in entry.rows)
    write_text(folder / "metrics.csv", rows.to_csv(index=False, lineterminator="\n"))

    final.save_sheet(folder / "judged.png")
    cells = sorted(final.samples)
    images = [image for cell in cells for image in final.samples[cell]]
    labels = classes_of(torch.tensor([cell for cell in cells for _ in final.samples[cell]]), split).numpy()
    shutil.rmtree(folder / "samples", ignore_errors=True)
    write_folder(folder / "samples", Table(split.space, list(map(str, range(len(images)))), labels), images)
    folder.finish(final)
