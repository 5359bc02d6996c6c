"""What the video datasets share: scenes that are checked once, cut into clips, and decoded once."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.images import require_size
from vislab.datasets.partners import Partner, Partners
from vislab.datasets.source import Stored, Table
from vislab.datasets.video.files import Footage, read_frames
from vislab.errors import VislabError, listing, require, require_known
from vislab.extras import MissingExtra
from vislab.io.cache import remembered
from vislab.io.digests import file_digest, fingerprint
from vislab.io.files import PathLike
from vislab.progress import track
from vislab.splits import FactorSpace

MAX_FRAMES = 256


class Clip(TypedDict):
    frames: list[int]
    values: dict[str, str]
    exact: dict[str, dict[str, float]]
    others: list[dict[str, str]]
    """The labels of every object in the clip. A factor that is left out could have any value."""
    partner: NotRequired[Partner | None]


class Scene(TypedDict):
    length: int
    clips: list[Clip | str]
    """A string stands for a dropped clip, and gives the reason."""
    note: str | None
    """A caveat to report with any result."""


class Clips(Stored):
    """A subclass finds its scenes' files, reads one scene, and calls `index`."""

    known: Sequence[str]
    """The factors that it can give."""

    def __init__(
        self,
        root: PathLike,
        image_size: int,
        frames: int,
        stride: int | None,
        factors: Sequence[str],
        space: FactorSpace | None,
    ) -> None:
        self.name = type(self).__name__.lower()
        self.root = Path(root).expanduser()
        require_size(self.name, image_size)
        require(2 <= frames <= MAX_FRAMES, f"{self.name}: frames must be 2 to {MAX_FRAMES}, but is {frames}.")
        valid = stride is None or (type(stride) is int and stride > 0)
        require(valid, f"{self.name}: stride must be a whole number above 0, but is {stride!r}.")
        require(self.root.is_dir(), f"{self.root} is not a folder.")
        self.image_size = self.stored_size = image_size
        self.frames, self.stride, self.space = frames, stride, space
        self.names = space.names if space else [name.lower() for name in factors]
        require_known(f"factor of {self.name}", self.names, self.known)

    @abstractmethod
    def read(self, name: str) -> Scene:
        """Parse one scene. A damaged one raises VislabError."""

    @abstractmethod
    def footage(self, name: str) -> Footage: ...

    def parts(self, scenes: list[str], table: Table) -> NDArray[np.int64] | None:
        """The partition, from each clip's scene."""
        return None

    def window(self, length: int, where: object) -> list[int]:
        """The frames of a scene's first clip. Without a stride, they are spread evenly over the scene."""
        span = self.frames * self.stride if self.stride else max(length, self.frames)
        window = [index * span // self.frames for index in range(self.frames)]
        require(window[-1] < length, f"{where} has {length} frames, and a clip spans {window[-1] + 1}.")
        return window

    def index(self, files: Mapping[str, list[Path]], skip_damaged: bool) -> None:
        """`files` are those of each scene. They are read again only if one of them was touched."""
        question = [self.name, list(files), self.frames, self.stride, self.names]
        all_files = [path for paths in files.values() for path in paths]
        parsed = remembered(all_files, question, lambda: self._read_all(files))
        lengths = Counter(scene["length"] for scene in parsed.values() if "length" in scene)
        usual = max(lengths, key=lambda length: (lengths[length], length), default=0)
        faults = {
            name: scene.get("fault")
            or f"The scene {name} has {scene['length']} frames, and most have {usual}."
            for name, scene in parsed.items()
            if scene.get("length") != usual
        }
        some_usable = len(faults) < len(parsed)
        if faults and not (skip_damaged and some_usable):
            message = f"{len(faults)} of the {len(parsed)} scenes in {self.root} cannot be used:\n"
            message += "".join(f"  {fault}\n" for fault in list(faults.values())[:20])
            if len(faults) > 20:
                message += f"  Also: {listing(list(faults)[20:], 30)}.\n"
            if some_usable:
                message += "Mend them, or leave them out with the dataset option skip_damaged=true."
            raise VislabError(message)
        scenes = {name: scene for name, scene in parsed.items() if name not in faults}
        self.caveats: list[str] = sorted({scene["note"] for scene in scenes.values() if scene["note"]})
        self._tabulate(scenes)
        if faults:
            self.table.dropped["a damaged scene"] = len(faults)
            self.caveats.append(f"Damaged scenes were left out: {listing(faults, 5)}.")
        kept = [(scenes[name]["digest"], frames) for name, frames in self.cuts]
        self.content = fingerprint(kept, self.image_size)
        self.fingerprint = fingerprint(self.content, self.table.digest)

    def _read_all(self, files: Mapping[str, list[Path]]) -> dict[str, Any]:
        parsed: dict[str, Any] = {}
        for name in track(list(files), "Checking scenes"):
            try:
                parsed[name] = {**self.read(name), "digest": fingerprint(*map(file_digest, files[name]))}
            except MissingExtra:
                raise
            except VislabError as error:
                parsed[name] = {"fault": str(error)}
            except (TypeError, ValueError, LookupError, AttributeError) as error:
                parsed[name] = {"fault": f"The scene {name} has a field of the wrong form ({error})."}
        return parsed

    def _tabulate(self, scenes: Mapping[str, Scene]) -> None:
        candidates = [(name, clip) for name, scene in scenes.items() for clip in scene["clips"]]
        dropped = Counter(clip for _, clip in candidates if isinstance(clip, str))
        clips = [(name, clip) for name, clip in candidates if not isinstance(clip, str)]
        require(clips, f"{self.root} gives no clip. Dropped: {dict(dropped)}.")
        labels = {name: [clip["values"][name] for _, clip in clips] for name in self.names}
        space = self.space or FactorSpace({name: sorted(set(values)) for name, values in labels.items()})
        columns = {}
        for name, values in labels.items():
            known = sorted({*values, *space.factors[name]})
            columns[name] = (known, np.searchsorted(known, values))
        exact = {}
        for factor, keys in clips[0][1]["exact"].items():
            if all(factor in clip["exact"] for _, clip in clips):
                records = [clip["exact"][factor] for _, clip in clips]
                exact[factor] = {
                    key: np.array([record[key] for record in records], np.float32) for key in keys
                }
        ids = [f"{name}#{clip['frames'][0]}" for name, clip in clips]
        self.table, rows = Table.of_columns(space, ids, columns, exact)
        self.table.dropped |= dropped
        require(len(rows), f"{self.root} has no clip of any cell of {space}. Dropped: {self.table.dropped}.")
        clips = [clips[row] for row in rows]
        self.cuts = [(name, clip["frames"]) for name, clip in clips]
        partners = [clip.get("partner") for _, clip in clips]
        self.partners = Partners.collect(partners, self.frames)
        if self.partners is None and any(partners):
            self.caveats.append(
                f"Only {sum(map(bool, partners))} of {len(clips)} clips show one partner throughout, "
                "so the judge does not check partners."
            )
        most_objects = max(len(clip["others"]) for _, clip in clips)
        self.table.others = np.full((len(clips), most_objects, len(self.names)), -1)
        for row, (_, clip) in enumerate(clips):
            for slot, other in enumerate(clip["others"]):
                self.table.others[row, slot] = [
                    values.index(other[name]) if other.get(name) in values else -1
                    for name, values in space.factors.items()
                ]
        self.table.partition = self.parts([name for name, _ in clips], self.table)

    def decode(self, pixels: NDArray[np.uint8]) -> None:
        by_scene = groupby(range(len(pixels)), lambda row: self.cuts[row][0])
        groups = [(name, list(rows)) for name, rows in by_scene]
        for name, rows in track(groups, "Decoding clips"):
            wanted = sorted({frame for row in rows for frame in self.cuts[row][1]})
            frames = read_frames(self.footage(name), wanted, self.image_size)
            for row in rows:
                pixels[row] = [frames[frame] for frame in self.cuts[row][1]]


def field(record: Any, name: str, where: object) -> Any:
    require(isinstance(record, dict) and record.get(name) is not None, f"{where} lacks the field {name!r}.")
    return record[name]


def numbers(value: Any, shape: tuple[int, ...], name: str, where: object) -> NDArray[np.float64]:
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        array = np.array(np.nan)
    form = " × ".join(map(str, shape)) + " finite numbers" if shape else "a finite number"
    require(array.shape == shape and np.isfinite(array).all(), f"{where}: {name} must hold {form}.")
    return array
