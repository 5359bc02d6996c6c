"""All that scores on a dataset depend on: its split, judges, ceilings and floors. It is also one file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from vislab.datasets.registry import Data
from vislab.errors import VislabError, one_line, require
from vislab.io.cache import cached
from vislab.io.digests import fingerprint
from vislab.io.json_files import read_json, write_json
from vislab.metrics.evaluator import Evaluator, real_ceiling
from vislab.metrics.features.encoders import Encoder
from vislab.metrics.gallery import Gallery
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.shapes.detector import Detector
from vislab.metrics.judges.store import jury_from
from vislab.metrics.judges.zero_shot.judge import ZeroShotJudge
from vislab.metrics.requests import Requests, fitted_value_bank, value_bank
from vislab.metrics.sample_checks import RealImages
from vislab.metrics.scores import Judged, Score, batch_size
from vislab.models.conditioning import Conditioning
from vislab.runtime import load_tensors, save_tensors, weights_fingerprint
from vislab.splits import FactorSpace, Split

RULER_FORMAT = 2
NOISE_IMAGES = 512  # for the floors, shared among the cells


@dataclass(repr=False, eq=False, kw_only=True)
class Ruler(Evaluator):
    """The evaluator of a dataset, with what it takes to ask any model for samples and to check them."""

    dataset: str
    data_fingerprint: str
    item_shape: tuple[int, ...]
    """Of one image or clip."""
    resize: str
    """How samples that are not square become so."""
    stored_judges: dict[str, Any]
    bank: Conditioning
    exact_names: list[str]
    real_images: RealImages
    faults: Sequence[str] = ()
    """Those that all scores by this ruler have."""

    @property
    def zero_shot_judge(self) -> ZeroShotJudge | None:
        """It sees images at their own size, and `item_shape` is then only that of the report's samples."""
        return self.jury.main if isinstance(self.jury.main, ZeroShotJudge) else None

    @property
    def fingerprints(self) -> dict[str, Any]:
        """As a run's provenance has them."""
        judges = self.jury.fingerprints
        return {"data": self.data_fingerprint, "split": self.split.fingerprint, "judges": judges}

    @property
    def fingerprint(self) -> str:
        """Of all that a score depends on."""
        parts: list[Any] = [
            self.fingerprints,
            self.ceilings,
            self.exact_names,
            weights_fingerprint(self.bank.state_dict()),
        ]
        if self.gallery:
            parts += [self.gallery.encoder.record, self.gallery.per_cell, self.gallery.fingerprint]
        return fingerprint(*parts)

    @property
    def batch_size(self) -> int:
        return batch_size(self.item_shape[-1], self.item_shape[0] if len(self.item_shape) == 4 else 1)

    @property
    def requests(self) -> Requests:
        detector = self.jury.judges.get("detector")
        return Requests(self.split, self.bank, detector if isinstance(detector, Detector) else None)

    @classmethod
    def build(
        cls,
        dataset: str,
        data: Data,
        stored_judges: dict[str, Any],
        jury: Jury,
        encoder: Encoder | None,
        gallery_size: int | None,
    ) -> "Ruler":
        source = data.source
        frames = (source.frames,) if source.frames > 1 else ()
        ruler = cls(
            dataset=dataset,
            data_fingerprint=source.fingerprint,
            split=data.split,
            item_shape=(*frames, 3, source.image_size, source.image_size),
            resize="stretch" if frames else source.resize,
            stored_judges=stored_judges,
            jury=jury,
            bank=fitted_value_bank(data),
            exact_names=source.table.exact_names,
            ceilings=real_ceiling(jury, data),
            real_images=RealImages.describe(source),
            gallery=Gallery.build(encoder, data, gallery_size) if encoder else None,
            warnings=data.warnings(),
        )
        ruler.ceilings += ruler._floors()
        return ruler

    def _floors(self) -> list[Score]:
        """The scores of uniform noise, which stands for an untrained model."""

        def noise_batches() -> Iterator[Judged]:
            stream = torch.Generator().manual_seed(0)
            per_cell = max(NOISE_IMAGES // len(self.split.space), 1)
            for _, targets in self.requests.draw(per_cell, 0, self.batch_size):
                yield (torch.rand(len(targets[0]), *self.item_shape, generator=stream), *targets)

        def build(folder: Path) -> None:
            write_json(folder / "noise.json", self.jury.ceiling("untrained", self.split, noise_batches()))

        return read_json(cached("ceilings", fingerprint(self.fingerprints, "noise"), build) / "noise.json")

    def save(self, path: Path) -> None:
        split = self.split
        content = {
            "ruler_version": RULER_FORMAT,
            "dataset": self.dataset,
            "fingerprint": self.fingerprint,
            "fingerprints": self.fingerprints,
            "split": {
                "factors": split.space.factors,
                "seen": torch.from_numpy(split.levels == 0),
                "counts": split.counts,
                "weights": None if split.weights is None else torch.from_numpy(split.weights),
                "examples": split.examples,
            },
            "item_shape": list(self.item_shape),
            "resize": self.resize,
            "judges": self.stored_judges,
            "exact": {
                "names": self.exact_names,
                "numbers": self.bank.numbers,
                "bank": self.bank.state_dict(),
            },
            "ceilings": self.ceilings,
            "real_images": self.real_images.state_dict(),
            "gallery": self.gallery.state_dict() if self.gallery else None,
            "warnings": self.warnings,
            "faults": list(self.faults),
        }
        if path.exists():
            earlier = _read(path, f"{path} exists, and is no ruler. Name a new file.")
            require(
                earlier.get("fingerprint") == self.fingerprint,
                f"{path} holds another ruler. Name a new file.",
            )
        save_tensors(path, content)

    @classmethod
    def load(cls, path: Path, trust: bool) -> "Ruler":
        stored = _read(path, f"{path} is not a whole ruler file. Get it again, or run `vislab data ruler`.")
        try:
            ruler = cls._from_stored(stored, trust)
            unchanged = ruler.fingerprint == stored["fingerprint"]
        except (KeyError, TypeError, RuntimeError) as error:
            raise VislabError(f"{path} is not as vislab wrote it: {one_line(repr(error))[:200]}") from None
        require(unchanged, f"The contents of {path} are not those that it names. Get it again.")
        return ruler

    @classmethod
    def _from_stored(cls, stored: dict[str, Any], trust: bool) -> "Ruler":
        cells = stored["split"]
        split = Split(
            FactorSpace(cells["factors"]), cells["seen"].numpy(), cells["counts"], whole_values=True
        )
        split.weights = None if cells["weights"] is None else cells["weights"].numpy()
        split.examples = cells["examples"]
        bank = value_bank(split, stored["exact"]["numbers"])
        bank.load_state_dict(stored["exact"]["bank"])
        return cls(
            dataset=stored["dataset"],
            data_fingerprint=stored["fingerprints"]["data"],
            split=split,
            item_shape=tuple(stored["item_shape"]),
            resize=stored.get("resize", "crop" if len(stored["item_shape"]) == 3 else "stretch"),
            stored_judges=stored["judges"],
            jury=jury_from(stored["judges"], trust=trust),
            bank=bank,
            exact_names=stored["exact"]["names"],
            ceilings=stored["ceilings"],
            real_images=RealImages.from_state_dict(stored["real_images"]),
            gallery=Gallery.from_state_dict(stored["gallery"]) if stored["gallery"] else None,
            warnings=stored["warnings"],
            faults=stored.get("faults", ()),
        )


def _read(path: Path, problem: str) -> dict[str, Any]:
    require(path.exists(), f"{path} does not exist.")
    try:
        stored = load_tensors(path)
    except VislabError:
        raise VislabError(problem) from None
    require(isinstance(stored.get("ruler_version"), int), problem)
    require(stored["ruler_version"] <= RULER_FORMAT, f"{path} is from a later vislab. Upgrade vislab.")
    return stored
