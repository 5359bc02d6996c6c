"""CoVLA, mini or full. It has no labels for time of day or turns, so they are derived from its signals."""

import json
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vislab.datasets.source import Table
from vislab.datasets.video.clips import Clip, Clips, Scene, field, numbers
from vislab.datasets.video.files import Footage, count_frames
from vislab.errors import VislabError, require
from vislab.io.cache import remembered
from vislab.io.digests import fingerprint
from vislab.io.files import PathLike
from vislab.io.text_files import read_text
from vislab.progress import track
from vislab.splits import FactorSpace
from vislab.splits.builtin.videos import COVLA
from vislab.splits.table import TEST_SHARE

TWILIGHT = 6  # degrees of the sun above or below the horizon
STRAIGHT, TURN = 3, 15  # degrees of heading over a clip: at most when straight, and at least in a turn
STANDING = 1  # metres a second
PAUSE = 3_600_000  # milliseconds between the starts of two scenes, past which they are of two drives
DATED_NAME = re.compile(r"(\d{4}-\d\d-\d\d--\d\d-\d\d-\d\d)--")
PLACES = ("states/*.jsonl", "captions/*.jsonl", "videos/*.mp4", "video_samples/*.mp4", "images/*/")
SIGNALS = {"timestamp": (), "vEgo": (), "positions_ecef": (3,), "orientations_ned": (3,)}


class Covla(Clips):
    """Each scene is cut into clips that do not overlap.

    Args:
        root: The folder that holds `states` and `captions`.
        image_size: Frames are resized to this side.
        frames: Frames of a clip.
        stride: From one frame of a clip to the next, in the video's frames, of which a second has 20.
        skip_damaged: Leave out the scenes that cannot be used, and do not refuse them.
        space: The factors and values to keep.
    """

    default_split = "covla"
    known = tuple(COVLA.names)
    motion = ("turn",)

    def __init__(
        self,
        root: PathLike,
        image_size: int = 64,
        frames: int = 8,
        stride: int = 5,
        skip_damaged: bool = False,
        space: FactorSpace | None = None,
    ) -> None:
        super().__init__(root, image_size, frames, stride, COVLA.names, space or COVLA)
        matches = [path for pattern in PLACES for path in self.root.glob(pattern)]
        names = sorted({path.stem for path in matches if not path.name.startswith(".")})
        require(names, f"{self.root} holds no states/*.jsonl. Name the folder with states and captions.")
        files = {}
        for name in names:
            footage = self.footage(name)
            scene_files = [*self.records(name), *(footage if isinstance(footage, list) else [footage])]
            files[name] = [path for path in scene_files if path.is_file()]
        self.index(files, skip_damaged)

    def records(self, name: str) -> list[Path]:
        return [self.root / kind / f"{name}.jsonl" for kind in ("states", "captions")]

    def footage(self, name: str) -> Footage:
        images = self.root / "images" / name
        if frames := [int(path.stem) for path in images.glob("*.png") if re.fullmatch(r"\d{4}", path.stem)]:
            return [images / f"{frame:04d}.png" for frame in range(max(frames) + 1)]
        sample = self.root / "video_samples" / f"{name}.mp4"
        return sample if sample.exists() else self.root / "videos" / f"{name}.mp4"

    def drives(self, scenes: list[str]) -> dict[str, str]:
        """The name of each scene's drive: the date in its own name, or else that drive's first scene."""
        drive_of = {name: dated[1] for name in scenes if (dated := DATED_NAME.match(name))}
        undated = [name for name in scenes if name not in drive_of]
        drive, previous_start = "", -math.inf
        for start, name in sorted(zip(self.start_times(undated), undated, strict=True)):
            if start - previous_start > PAUSE:
                drive = name
            drive_of[name], previous_start = drive, start
        return drive_of

    def start_times(self, scenes: list[str]) -> list[float]:
        """In Unix milliseconds. They are read again only if a file was touched."""
        files = [self.records(name)[0] for name in scenes]

        def read_times() -> list[float]:
            return [float(read_records(file)[0]["timestamp"]) for file in track(files, "Finding drives")]

        return remembered(files, "start times", read_times) if files else []

    def parts(self, scenes: list[str], table: Table) -> NDArray[np.int64]:
        """A fifth of the drives is for testing, by day and by night. A drive's scenes stay together."""
        drive_of = self.drives(sorted(set(scenes)))
        drives = [drive_of[name] for name in scenes]
        times = table.labels[:, self.names.index("time")] if "time" in self.names else [0] * len(drives)
        time_of = dict(zip(drives, times, strict=True))
        tested = set()
        for time, count in Counter(time_of.values()).items():
            candidates = sorted((drive for drive in time_of if time_of[drive] == time), key=fingerprint)
            test_count = min(math.ceil(count * TEST_SHARE), count - 1)
            tested.update(candidates[:test_count])
        return np.array([2 * (drive in tested) for drive in drives])

    def read(self, name: str) -> Scene:
        states_file, captions_file = self.records(name)
        states, captions = read_records(states_file), read_records(captions_file)
        length = count_frames(self.footage(name))
        require(
            len(states) == len(captions) == length,
            f"The scene {name} has {length} frames, {len(states)} states and {len(captions)} captions.",
        )
        signals = {}
        for key, shape in SIGNALS.items():
            series = [field(state, key, states_file) for state in states]
            signals[key] = numbers(series, (length, *shape), key, states_file)
        require(signals["timestamp"].min() > 1e11, f"{states_file}: timestamp must be in Unix milliseconds.")
        on_earth = np.abs(np.linalg.norm(signals["positions_ecef"], axis=1) - 6.37e6) < 1e5
        require(on_earth.all(), f"{states_file}: positions_ecef must lie on the Earth, in metres.")
        tunnel = np.array([field(caption, "is_tunnel", captions_file) for caption in captions], dtype=bool)
        sun = sun_elevation(signals["timestamp"], signals["positions_ecef"])
        heading = np.degrees(np.unwrap(signals["orientations_ned"][:, 2]))  # from north, clockwise
        window = self.window(length, name)
        clips: list[Clip | str] = []
        for start in range(0, length - window[-1], window[-1] + window[1]):
            span = slice(start, start + window[-1] + 1)
            elevation = float(sun[span].mean())
            turn = float(heading[span][-1] - heading[span][0])
            faults = {
                "a tunnel": tunnel[span].any(),
                "twilight": abs(elevation) < TWILIGHT,
                "the car stands": signals["vEgo"][span].mean() < STANDING,
                "neither straight nor a turn": abs(turn) < TURN and np.ptp(heading[span]) > STRAIGHT,
            }
            values = {
                "time": "day" if elevation > 0 else "night",
                "turn": "straight" if abs(turn) < TURN else "right" if turn > 0 else "left",
            }
            exact = {"time": {"sun": elevation}, "turn": {"heading": turn}}
            clip = Clip(frames=[start + frame for frame in window], values=values, exact=exact, others=[])
            clips.append(next((reason for reason, holds in faults.items() if holds), clip))
        return Scene(length=length, clips=clips, note=None)


def read_records(path: Path) -> list[dict[str, Any]]:
    """JSON objects, with or without line breaks between them. Both schemas come out flat."""
    require(path.is_file(), f"{path} is missing.")
    text = read_text(path)
    decoder = json.JSONDecoder()
    gap = re.compile(r"\s*")
    records: list[Any] = []
    offset = len(text) - len(text.lstrip())
    while offset < len(text):
        try:
            record, offset = decoder.raw_decode(text, offset)
        except (ValueError, RecursionError) as error:
            raise VislabError(f"{path} is not valid JSON in record {len(records)}: {error}.") from None
        offset += len(gap.match(text, offset)[0])  # type: ignore[index]
        frame = None
        if isinstance(record, dict) and len(record) == 1 and (key := next(iter(record))).isdecimal():
            frame, record = int(key), record[key]
        valid = isinstance(record, dict) and isinstance(record.get("ego_state", {}), dict)
        require(valid, f"{path}: record {len(records)} is no object of signals.")
        frame = record.get("frame_id", frame)
        require(frame in (None, len(records)), f"{path}: record {len(records)} is that of frame {frame}.")
        records.append(record | record.get("ego_state", {}))
    return records


def sun_elevation(milliseconds: NDArray[np.float64], ecef: NDArray[np.float64]) -> NDArray[np.float64]:
    """In degrees, good to about a quarter of one, by the Astronomical Almanac's short formula."""
    days = milliseconds / 86_400_000 - 10_957.5  # since noon on 1 January 2000
    anomaly = np.radians(357.529 + 0.98560028 * days)
    longitude = np.radians(280.459 + 0.98564736 * days + 1.915 * np.sin(anomaly) + 0.02 * np.sin(2 * anomaly))
    tilt = math.radians(23.437)
    rotation = np.radians(280.46062 + 360.98564737 * days)
    equatorial = (np.cos(longitude) + 1j * math.cos(tilt) * np.sin(longitude)) * np.exp(-1j * rotation)
    sun = np.stack([equatorial.real, equatorial.imag, math.sin(tilt) * np.sin(longitude)], axis=-1)
    return np.degrees(np.arcsin((sun * ecef).sum(-1) / np.linalg.norm(ecef, axis=-1)))
