"""Judges on disk: trained once into the cache, and copied into each run."""

import copy
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypeGuard
from uuid import uuid4

from vislab.config.classes import instantiate
from vislab.config.old_values import with_old_bounds
from vislab.config.specs import spec_of
from vislab.datasets.builtin.scenes import TASKS, SceneTask
from vislab.datasets.builtin.shapes2d import MEMBERS, Shapes2D
from vislab.datasets.source import Source
from vislab.errors import VislabError, one_line, require
from vislab.io.cache import cached
from vislab.io.digests import file_digest, fingerprint
from vislab.io.json_files import read_json
from vislab.metrics.features.encoders import DEFAULT_ENCODER, Encoder
from vislab.metrics.judges.base import Judge
from vislab.metrics.judges.changes import CHANGES
from vislab.metrics.judges.clips import ClipJudge
from vislab.metrics.judges.factorwise import FactorwiseJudge
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.learned import LearnedJudge, train_judge
from vislab.metrics.judges.leave_out import estimate_accuracy, estimated_cells, has_images
from vislab.metrics.judges.linear import LinearJudge, train_linear_judge
from vislab.metrics.judges.shapes.detector import Detector
from vislab.metrics.judges.shapes.free_detector import FreeDetector, has_free_coordinates
from vislab.metrics.judges.shapes.geometric import GeometricJudge
from vislab.metrics.judges.shapes.pixel_probe import PixelProbe, train_pixel_probe
from vislab.metrics.judges.shapes.scene import SceneJudge
from vislab.metrics.judges.zero_shot.judge import ZeroShotJudge
from vislab.metrics.judges.zero_shot.objects import ObjectJudge
from vislab.runtime import load_tensors, save_tensors, seeded
from vislab.user_code import code_of

JUDGE_STEPS = 1500
ZERO_SHOT = "zero-shot"


def encoder_for(source: Source, name: str | None, size: int | None) -> Encoder | None:
    """The encoder that was asked for. Photographs cannot be judged without one."""
    name = name or (DEFAULT_ENCODER if source.photographs else None)
    require(name or not size, "A size for the encoder needs an encoder. Name one.")
    return Encoder.find(name, source.image_size, size) if name else None


def _generated(source: Source) -> TypeGuard[Shapes2D]:
    """Whether it is of the Shapes2D family. A user's subclass may draw anything."""
    return type(source) in MEMBERS.values()


def detector_of(source: Source) -> type[Detector] | None:
    """The judge of a dataset of scenes."""
    if source.layouts is None:
        return None
    return FreeDetector if has_free_coordinates(source) else Detector


def learned_steps(source: Source, steps: int | None) -> int | None:
    """How long the learned judge trains. Beside the geometric judge, it trains only if `steps` is set."""
    return steps or (None if _generated(source) else JUDGE_STEPS)


def judges_key(source: Source, steps: int | None, encoder: Encoder | None) -> str:
    steps = learned_steps(source, steps)
    linear = [encoder.record] if encoder and source.photographs else []
    pixel_probe = ["pixel probe"] if _generated(source) else []
    partners = ["partners"] if source.partners else []
    return fingerprint(source.fingerprint, steps, *linear, *pixel_probe, *partners, *code_of(source))


def cached_judges(source: Source, steps: int | None = None, encoder: Encoder | None = None) -> Path:
    """The file that holds the judges of a dataset."""

    def build(folder: Path) -> None:
        space = source.table.space
        if detector := detector_of(source):
            key = "free_detector" if detector is FreeDetector else "detector"
            return save_tensors(folder / "judge.pt", {key: asdict(detector.for_space(space))})
        if type(source) in TASKS.values() and isinstance(source, SceneTask):
            return save_tensors(folder / "judge.pt", {"scene": asdict(SceneJudge.for_source(source))})
        checkpoint = folder / "checkpoint.pt"
        length = learned_steps(source, steps)
        judge = _train_learned(source, length, checkpoint) if length else None
        content: dict[str, Any] = {
            "learned": judge.arguments if judge else None,
            "state": judge.state_dict() if judge else None,
            "geometric": asdict(GeometricJudge(member=source.member)) if _generated(source) else None,
            "pixel_probe": asdict(train_pixel_probe(source)) if _generated(source) else None,
            "linear": asdict(train_linear_judge(source, encoder)) if encoder and source.photographs else None,
        }
        if length and not _generated(source) and estimated_cells(source.table):

            def main_judge(others: Source, fold: int) -> Judge:
                if encoder and source.photographs:
                    return train_linear_judge(others, encoder)
                return _train_learned(others, max(length // 2, 1), folder / f"checkpoint{fold}.pt")

            content["estimate"] = estimate_accuracy(source, main_judge)
        save_tensors(folder / "judge.pt", content)
        for file in folder.glob("checkpoint*.pt"):
            file.unlink()

    return cached("judges", judges_key(source, steps, encoder), build) / "judge.pt"


def _train_learned(source: Source, steps: int, checkpoint: Path) -> LearnedJudge:
    space = source.table.space
    motion = [name in source.motion for name in space.names]
    partner_kinds = len(source.partners.kinds) if source.partners else 0
    lacks_cells = not has_images(source.table, "train").all()
    make_image_judge = partial(
        FactorwiseJudge if lacks_cells else LearnedJudge, space.shape, source.image_size
    )
    make_clip_judge = partial(ClipJudge, space.shape, source.image_size, motion, partner_kinds)
    make = make_clip_judge if source.frames > 1 else make_image_judge
    return train_judge(source, steps, make, checkpoint=checkpoint)


def with_own_judge(file: Path, judge: Judge | None, source: Source) -> Path:
    """A file of judges in which the user's `judge`, or none, replaces any user's judge in `file`."""
    stored = load_tensors(file)
    if judge is None and "own" not in stored:
        return file
    stored.pop("own", None)

    def build(folder: Path) -> None:
        if judge is not None:
            fitted = copy.deepcopy(judge)
            with seeded(0):
                fitted.fit(source)
            stored["own"] = {"spec": spec_of(judge), "state": fitted.state_dict()}
        save_tensors(folder / "judge.pt", stored)

    # The code of a class in a notebook cannot be read, so nothing says that its last fit still holds.
    identity = [spec_of(judge), code_of(judge) or uuid4().hex] if judge else []
    key = fingerprint(file_digest(file), source.fingerprint, *identity)
    return cached("judges", key, build) / "judge.pt"


def judges_in_study(study: Path) -> list[Path]:
    return sorted(study.glob("runs/*/seed*/judge.pt"))


def judges_of_run(folder: Path, source: Source) -> tuple[Path, dict[str, Any]]:
    """The judges' file and the provenance of this run, or of a run of this study, on this dataset."""
    is_study = (folder / "study.json").exists()
    require(is_study or (folder / "judge.pt").exists(), f"{folder} is neither a study nor a generator's run.")
    files = judges_in_study(folder) if is_study else [folder / "judge.pt"]
    require(files, f"{folder} has no run left whose judges could be taken.")
    for file in files:
        provenance = read_json(file.with_name("provenance.json"))
        if provenance.get("fingerprints", {}).get("data") == source.fingerprint:
            return file, provenance
    raise VislabError(f"{folder} ran on other images. Name the same dataset, with the same options.")


def load_jury(path: Path, *, trust: bool = False, own: Judge | None = None) -> Jury:
    stored = load_tensors(path)
    try:
        jury = jury_from(stored, trust=trust, own=own)
    except (KeyError, TypeError, RuntimeError) as error:
        raise VislabError(
            f"{path} holds judges that this vislab does not know: {one_line(repr(error))[:200]}. "
            "Upgrade vislab, or restore the file."
        ) from None
    jury.file = path
    return jury


def jury_from(stored: dict[str, Any], *, trust: bool = False, own: Judge | None = None) -> Jury:
    """`own` is the user's judge as it was before fitting. By default it is built from its stored spec."""
    judges: dict[str, Judge] = {}
    if "own" in stored:
        judges["own"] = copy.deepcopy(own) if own else instantiate(stored["own"]["spec"], Judge, trust=trust)
        judges["own"].load_state_dict(stored["own"]["state"])
    estimate = None if judges else stored.get("estimate")  # it is of a built-in judge
    return Jury(judges | _built_in_judges(with_old_bounds(stored, len(CHANGES))), estimate)


def _built_in_judges(stored: dict[str, Any]) -> dict[str, Judge]:
    if arguments := stored.get(ZERO_SHOT):
        return {ZERO_SHOT: (ObjectJudge if "detector" in arguments else ZeroShotJudge)(**arguments)}
    if "scene" in stored:
        return {"scene": SceneJudge(**stored["scene"])}
    if "detector" in stored:
        return {"detector": Detector(**stored["detector"])}
    if "free_detector" in stored:
        return {"detector": FreeDetector(**stored["free_detector"])}
    judges: dict[str, Judge] = {}
    if stored["geometric"]:
        judges["geometric"] = GeometricJudge(**stored["geometric"])
    if linear := stored.get("linear"):
        judges["linear"] = LinearJudge(**linear | {"encoder": Encoder(**linear["encoder"])})
    if stored["learned"]:
        image_judge = FactorwiseJudge if "views" in stored["state"] else LearnedJudge
        judge_class = ClipJudge if "motion" in stored["learned"] else image_judge
        with seeded(0):
            judges["learned"] = judge_class(**stored["learned"])
        judges["learned"].load_state_dict(stored["state"])
    if stored.get("pixel_probe"):
        judges["pixel_probe"] = PixelProbe(**stored["pixel_probe"])
    return judges
