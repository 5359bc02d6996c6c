import json
import runpy
import shutil
from datetime import UTC, datetime

import av
import numpy as np
import pytest
import torch
from conftest import ROOT, call, kill_once
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vislab.datasets import Table, load_dataset
from vislab.datasets.inspect.counts import LEAKING
from vislab.datasets.registry import open_data
from vislab.datasets.render.collisions import arrange, simulate
from vislab.datasets.video.covla import sun_elevation
from vislab.datasets.video.files import count_frames, read_clip, write_clip
from vislab.errors import VislabError
from vislab.splits import FactorSpace, Split, load_split

toy = runpy.run_path(str(ROOT / "examples" / "toy_drives.py"))
SEEN, HELD = ("sphere", "red", "large"), ("cube", "blue", "small")


def grey(value, size=(16, 16)):
    return Image.new("RGB", size, (value,) * 3)


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def inspect(vislab, *args):
    return json.loads(vislab("data", "inspect", *args, "--json"))


# Kubric


def instance(looks, speed=0.0, visible=range(16), length=16):
    return dict(zip(("shape", "color_label", "size_label"), looks, strict=True)) | {
        "image_positions": [[0.5 + speed * frame, 0.5] for frame in range(length)],
        "visibility": [9 * (frame in visible) for frame in range(length)],
    }


def write_scene(root, number, instances, length=16):
    """Each frame's grey is 16 * number + frame."""
    folder = root / "split a" / f"{number}"
    folder.mkdir(parents=True)
    for frame in range(length):
        grey(16 * number + frame).convert("RGBA").save(folder / f"rgba_{frame:05d}.png")
    (folder / "metadata.json").write_text(
        json.dumps({"metadata": {"num_frames": length}, "instances": instances})
    )
    return folder


@pytest.fixture
def scenes(tmp_path):
    return [write_scene(tmp_path, number, [instance(SEEN, 0.01)]) for number in range(4)]


def test_a_clip_is_of_the_fastest_object_and_spans_its_scene(tmp_path):
    write_scene(tmp_path, 0, [instance(SEEN, 0.01), instance(HELD, -0.02)])
    write_scene(tmp_path, 1, [instance(("cube", "red", "large"), 0.01)])
    clips = load_dataset("kubric", root=tmp_path, image_size=8)
    assert [clips[at][1].tolist() for at in range(2)] == [[1, 1, 1, 0], [1, 0, 0, 1]]
    assert clips[1][0].shape == (8, 3, 8, 8)
    assert (clips[1][0][:, 0, 0, 0] * 255).round().tolist() == list(range(16, 32, 2))
    assert load_dataset("kubric", root=tmp_path, transform=len)[0][0] == 8


def test_the_partner_is_the_only_other_object_and_can_be_erased(tmp_path):
    for number, color in enumerate(["yellow", "green"]):
        partner = instance(("cylinder", color, "small"), speed=1 / 64)
        write_scene(tmp_path, number, [partner, instance(SEEN, -0.02)])
    partners = open_data("kubric", tmp_path).source.partners
    assert (partners.kinds, partners.labels.tolist()) == (["green cylinder", "yellow cylinder"], [1, 0])
    clips = torch.arange(256.0).view(16, 16).expand(2, 8, 3, 16, 16)
    expected = clips[0, 4].clone()
    expected[:, 6:10, 8:12] = 127  # 9 pixels, whose centre has moved from (8, 8) to (10, 8)
    assert torch.equal(partners.erased(clips, np.arange(2))[0, 4], expected)


@pytest.mark.parametrize("others", [[], [range(16), range(16)], [range(8)]])
def test_no_partner_is_asked_for_if_clips_often_lack_one(others, tmp_path):
    looks = ("cylinder", "green", "small")
    write_scene(tmp_path, 0, [instance(SEEN, 0.01), instance(looks)])
    write_scene(tmp_path, 1, [instance(SEEN, 0.01), *(instance(looks, visible=frames) for frames in others)])
    source = open_data("kubric", tmp_path).source
    assert source.partners is None and "Only 1 of 2 clips show one partner" in source.caveats[-1]


def test_no_training_clip_shows_a_held_out_combination_on_any_object_in_any_frame(tmp_path, vislab):
    bystanders = [
        instance(HELD, visible=[14]),  # in the last frame alone
        instance(("cube", "green", "small")),  # no small cube of any colour is seen
        instance(HELD, visible=[]),
        instance(HELD, visible=[3]),  # between two frames of the clip
        instance(("cylinder", "green", "small")),
    ]
    for number, other in enumerate(bystanders):
        write_scene(tmp_path, number, [instance(SEEN, 0.01), other])
    assert load_dataset("kubric", root=tmp_path, levels=[0]).ids == [f"split a/{n}#0" for n in (2, 3, 4)]
    assert inspect(vislab, "kubric", "--root", tmp_path)["dropped"] == {LEAKING: 2}
    call("data", "export", "kubric", "--root", tmp_path, "--per-cell", 9, "--out", tmp_path / "export")
    assert len(list((tmp_path / "export").glob("*.png"))) == 3


@given(st.data())
def test_leaks_agree_with_a_search_of_all_cells(data):
    space = FactorSpace({"a": range(3), "b": range(2), "c": range(2)})
    split = Split.random(space, 0.5, data.draw(st.integers(0, 50)))
    code = st.tuples(*(st.integers(-1, size - 1) for size in space.shape))
    others, seen = data.draw(st.lists(code, min_size=1, max_size=3)), np.argwhere(split.levels == 0)
    table = Table(space, ["x"], seen[:1], others=np.array([others]))
    fits = [any(all(a in (-1, b) for a, b in zip(of, cell, strict=True)) for cell in seen) for of in others]
    assert len(split.rows(table, levels=[0])) == all(fits)


FAULTS = {
    "has no metadata.json": lambda at: (at / "metadata.json").unlink(),
    "lacks the field 'size_label'": lambda at: edit_json(
        at / "metadata.json", lambda c: c["instances"][0].pop("size_label")
    ),
    "visibility must hold 16": lambda at: edit_json(
        at / "metadata.json", lambda c: c["instances"][0]["visibility"].pop()
    ),
    "wrong form": lambda at: edit_json(at / "metadata.json", lambda c: c.update(instances=3)),
    "rgba_00005.png is missing": lambda at: (at / "rgba_00005.png").unlink(),
    "rgba_00002.png cannot be read": lambda at: (at / "rgba_00002.png").write_bytes(
        (at / "rgba_00002.png").read_bytes()[:60]
    ),
    "has 12 frames, and most have 16": lambda at: (
        shutil.rmtree(at),
        write_scene(at.parents[1], 2, [instance(SEEN, 0.01, length=12)], 12),
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_damaged_scene_is_named_and_skipped_only_on_request(message, scenes, tmp_path, vislab, refused):
    inspect(vislab, "kubric", "--root", tmp_path)  # what was remembered must not hide the damage
    FAULTS[message](scenes[2])
    told = refused("data", "inspect", "kubric", "--root", tmp_path)
    assert message in told and "split a/2" in told and "skip_damaged=true" in told
    about = inspect(vislab, "kubric", "--root", tmp_path, "--option", "skip_damaged=true")
    assert sum(cell["count"] for cell in about["cells"]) == 3
    assert about["dropped"] == {"a damaged scene": 1} and "split a/2" in about["warnings"][0]


@pytest.mark.parametrize("clue", ["positions", "resolution", "camera"])
def test_positions_in_pixels_give_what_fractions_give(tmp_path, clue):
    def read(side):
        falling = [[0.5 - frame * 0.05 / 256, 0.1 + 0.04 * frame] for frame in range(16)]
        scenes = [instance(SEEN) | {"image_positions": falling}, instance(SEEN, -0.01), instance(SEEN, 1e-4)]
        for number, scene in enumerate(scenes):
            scene["image_positions"] = (side * np.array(scene["image_positions"])).tolist()
            path = write_scene(tmp_path / str(side), number, [scene]) / "metadata.json"
            if clue != "positions":
                edit_json(path, lambda content: content["metadata"].update(resolution=[256, 256]))
            if clue == "camera":
                camera = {"K": [[side, 0, -side / 2], [0, -side, -side / 2], [0, 0, -1]]}
                edit_json(path, lambda content, camera=camera: content.update(camera=camera))
        table = open_data("kubric", tmp_path / str(side)).source.table
        return table.ids, table.space.cell(table.labels[0])["direction"], table.dropped

    dropped = {"the moving object sets off neither left nor right": 1, "no visible object moves": 1}
    assert read(16 if clue == "positions" else 256) == read(1) == (["split a/1#0"], "left", dropped)


def test_clips_are_decoded_once_and_mapped(scenes, tmp_path, monkeypatch):
    first = load_dataset("kubric", root=tmp_path)[3][0]
    monkeypatch.setattr(Image, "open", None)
    again = load_dataset("kubric", root=tmp_path)
    assert torch.equal(again[3][0], first) and isinstance(again.source.pixels.base, np.memmap)


# The renderer


@pytest.mark.parametrize("number", range(16))
def test_every_cell_slides_its_way_and_collides(number):
    space = load_split("kubric").space
    striker, partner = bodies = arrange(space, number, np.random.RandomState(number))
    first, *_ = simulate(bodies, 8)
    assert {name: striker.labels[name] for name in space.names} == space.cells()[number]
    sign, before = 1 if striker.labels["direction"] == "right" else -1, int(first["frame"])
    assert (sign * np.diff(striker.path[: before + 1, 0, 0]) > 0).all()
    assert not partner.path[: before + 1, 1].any() and sign * partner.path[-1, 1, 0] > 0.3


@pytest.mark.slow
def test_rendering_survives_a_kill_with_any_number_of_workers(tmp_path):
    whole, killed, flags = tmp_path / "whole", tmp_path / "killed", ["data", "render", "kubric", "-n", 16]
    call(*flags, "--out", whole, "--workers", 2)
    kill_once(killed / "scene_000001", *flags, "--out", killed, "--workers", 1)
    assert not (killed / "scene_000015").exists()
    call(*flags, "--out", killed, "--workers", 1)
    for path in whole.glob("scene_*/*"):
        assert path.read_bytes() == (killed / path.relative_to(whole)).read_bytes()


def test_rendering_goes_on_where_it_stopped_and_gives_what_the_reader_expects(tmp_path, vislab, refused):
    whole, flags = tmp_path / "whole", ["data", "render", "kubric", "-n", 16, "--workers", 1]
    call(*flags, "--out", whole)
    frame, kept = whole / "scene_000003" / "rgba_00001.png", whole / "scene_000004" / "kept"
    first_rendering = frame.read_bytes()
    shutil.rmtree(frame.parent)
    kept.touch()
    call(*flags, "--out", whole)
    assert frame.read_bytes() == first_rendering and kept.exists()
    assert "other seed" in refused(*flags, "--out", whole, "--seed", 1)

    about = inspect(vislab, "kubric", "--root", whole)
    assert [cell["count"] for cell in about["cells"]] == [1] * 16 and not about["dropped"]
    assert "not by Kubric" in about["warnings"][0]
    assert open_data("kubric", whole).source.table.cells.tolist() == list(range(16))
    for scene in whole.glob("scene_*"):
        rgb, ids = (np.array(Image.open(scene / f"{kind}_00001.png")) for kind in ("rgba", "segmentation"))
        instances = json.loads((scene / "metadata.json").read_text())["instances"]
        assert sum(instances[0]["visibility"]) >= sum(instances[1]["visibility"])
        for at, of in enumerate(instances, 1):
            x, y = (int(32 * share) for share in of["image_positions"][1])
            assert ids[y, x] == at and (ids == at).sum() == of["visibility"][1]
            assert np.corrcoef(rgb[ids == at, :3].mean(0), of["color"])[0, 1] > 0.9


# CLEVRER


def write_clevrer(root, number, late=("cube", "gray", "rubber"), enters=127, video=True):
    """A blue rubber cube strikes a cylinder in frame 40. Each frame's grey is twice its number."""
    looks = [("cylinder", "green", "rubber"), ("cube", "blue", "rubber"), late]
    content = {
        "scene_index": number,
        "object_property": [
            {"object_id": at, **dict(zip(("shape", "color", "material"), of, strict=True))}
            for at, of in enumerate(looks)
        ],
        "motion_trajectory": [
            {
                "frame_id": frame,
                "objects": [
                    {
                        "object_id": at,
                        "velocity": [2.0 * (at == (frame < 40)), 0, 0],
                        "inside_camera_view": at < 2 or frame >= enters,
                    }
                    for at in range(3)
                ],
            }
            for frame in range(128)
        ],
        "collision": [{"object_ids": [0, 1], "frame_id": 40}],
    }
    for folder in ("my notes/annotation_00000-01000", "films"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    (root / "my notes/annotation_00000-01000" / f"annotation_{number:05d}.json").write_text(
        json.dumps(content)
    )
    if video:
        write_clip(
            root / "films" / f"video_{number:05d}.mp4", [grey(2 * at, (24, 16)) for at in range(128)], "mp4"
        )
    return root / "films" / f"video_{number:05d}.mp4"


def test_a_clevrer_clip_shows_a_collision_and_no_late_held_out_object(tmp_path):
    held = ("sphere", "red", "metal")
    for number, enters in ((0, 54), (1, 100), (10_000, 100)):
        write_clevrer(tmp_path, number, held, enters)
    clips = load_dataset("clevrer", root=tmp_path, levels=[0], part="train", image_size=8)
    assert clips.ids == ["00001#26"]
    assert clips.split.space.cell(clips[0][1]) == {"shape": "cube", "color": "blue", "material": "rubber"}
    assert (clips[0][0].mean((1, 2, 3)) * 255 / 2).tolist() == pytest.approx(range(26, 58, 4), abs=1)
    assert load_dataset("clevrer", root=tmp_path, part="test").ids == ["10000#26"]


def test_annotations_alone_can_be_counted_but_not_trained_on(tmp_path, vislab, refused):
    write_clevrer(tmp_path / "data", 3, video=False)
    about = inspect(vislab, "clevrer", "--root", tmp_path / "data")
    assert sum(cell["count"] for cell in about["cells"]) == 1 and "videos are missing" in about["warnings"][0]
    flags = [
        "--config=dit",
        "--config=clevrer",
        f"--data.root={tmp_path / 'data'}",
        "--out",
        tmp_path / "run",
    ]
    assert "video_00003.mp4 is missing" in refused("fit", *flags)


def streamable(path):
    """With its index first, so that it still opens when its end is lost."""
    with (
        av.open(path) as old,
        av.open(copy := path.with_name("copy"), "w", "mp4", {"movflags": "faststart"}) as new,
    ):
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in (of for of in old.demux() if of.size):
            packet.stream = stream
            new.mux(packet)
    return copy.read_bytes()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:2000]), "truncated"),
        (lambda path: path.write_bytes(streamable(path)[:-300]), "truncated: it holds"),
        (lambda path: path.write_bytes(streamable(path)[:-2]), "truncated: it holds 127"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: write_clip(path, [grey(0)] * 100, "mp4"), "has 100 frames"),
        (lambda path: path.unlink(), "is missing"),
    ],
)
def test_a_damaged_video_is_named(damage, message, tmp_path):
    write_clevrer(tmp_path, 0)
    damage(write_clevrer(tmp_path, 1))
    with pytest.raises(VislabError, match=f"video_00001.mp4.*{message}"):
        load_dataset("clevrer", root=tmp_path)
    assert load_dataset("clevrer", root=tmp_path, skip_damaged=True).ids == ["00000#26"]


# CoVLA


@pytest.mark.parametrize(
    ("when", "degrees"),
    [
        ((2022, 6, 21, 2, 43), 77.8),
        ((2022, 12, 22, 2, 39), 30.9),
        ((2022, 6, 21, 14, 43), -30.9),
        ((2022, 6, 21, 10, 0), -0.8),
    ],
)
def test_the_sun_over_tokyo_at_noon_midnight_and_sunset(when, degrees):
    milliseconds = np.array([datetime(*when, tzinfo=UTC).timestamp() * 1000])
    assert sun_elevation(milliseconds, np.array([toy["TOKYO"]]))[0] == pytest.approx(degrees, abs=0.35)


@pytest.mark.parametrize("mini", [True, False])
def test_both_schemas_give_the_planted_labels_and_split_by_drive(mini, tmp_path):
    turns, wanted = ["right"] * 10 + ["straight", "left"], {}  # so that the heading wraps around
    for number, time in enumerate(["day", "night"] * 2):
        name = toy["write_drive"](tmp_path, number, time, turns, mini)
        wanted |= {f"{name}#{40 * at}": {"time": time, "turn": turn} for at, turn in enumerate(turns)}
    clips = load_dataset("covla", root=tmp_path, image_size=16)
    assert {
        name: clips.split.space.cell(labels) for name, (_, labels) in zip(clips.ids, clips, strict=True)
    } == wanted
    assert all((clip.mean() > 0.3) == (labels[0] == 0) for clip, labels in clips)
    assert all(
        (clip[1:] - clip[:-1]).abs().amax((1, 2, 3)).min() > 0.05 for clip, _ in clips
    )  # none is frozen
    assert clips.split.cells(1) == [{"time": "day", "turn": "right"}, {"time": "night", "turn": "left"}]
    train, test = (
        {at.partition("#")[0] for at in load_dataset("covla", root=tmp_path, part=part).ids}
        for part in ("train", "test")
    )
    assert len(train) == len(test) == 2 and not train & test


@pytest.mark.parametrize(
    ("kind", "old", "new", "reason"),
    [
        ("captions", "false", "true", "a tunnel"),
        ("states", '"vEgo": 8.0', '"vEgo": 0.0', "the car stands"),
        ("states", '"timestamp": 16567308', '"timestamp": 16567560', "twilight"),
    ],
)
def test_doubtful_windows_are_dropped_with_their_reason(kind, old, new, reason, tmp_path):
    names = [toy["write_drive"](tmp_path, number, "day", ["left"]) for number in range(2)]
    path = tmp_path / kind / f"{names[1]}.jsonl"
    path.write_text(path.read_text().replace(old, new))
    assert open_data("covla", tmp_path).source.table.dropped == {reason: 1}


def test_a_scene_without_its_states_is_named(tmp_path):
    names = [toy["write_drive"](tmp_path, number, "day", ["left"], mini=True) for number in range(2)]
    (tmp_path / "states" / f"{names[1]}.jsonl").unlink()
    with pytest.raises(VislabError, match=f"{names[1]}.jsonl is missing"):
        open_data("covla", tmp_path)


def test_records_that_are_cut_short_or_lack_a_signal_are_named(tmp_path):
    names = [toy["write_drive"](tmp_path, number, "day", ["left"]) for number in range(3)]
    for name, change in zip(
        names[1:], (lambda text: text[:-9], lambda text: text.replace("vEgo", "v")), strict=True
    ):
        path = tmp_path / "states" / f"{name}.jsonl"
        path.write_text(change(path.read_text()))
    with pytest.raises(
        VislabError, match=rf"(?s){names[1]}.jsonl is not valid.*{names[2]}.jsonl lacks.*vEgo"
    ):
        open_data("covla", tmp_path)


# Files


@pytest.mark.parametrize(("kind", "tolerance"), [("png", 0), ("gif", 0), ("mp4", 3)])
@pytest.mark.parametrize("greys", [[10, 10, 90, 200], [50] * 4])
def test_a_written_clip_keeps_all_frames_even_equal_ones(kind, tolerance, greys, tmp_path):
    write_clip(path := tmp_path / f"clip.{kind}", [grey(value, (15, 15)) for value in greys], kind)
    assert read_clip(path, 8, 4).mean((1, 2, 3)).tolist() == pytest.approx(greys, abs=tolerance)
    assert kind == "gif" or count_frames(path) == 4
    with pytest.raises(VislabError, match="a clip here has 8"):
        read_clip(path, 8, 8)
