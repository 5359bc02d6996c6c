"""CoVLA's full set names its scenes by a hash, so their drives follow from their times."""

import runpy
from datetime import timedelta

from conftest import ROOT

from vislab.datasets.video.covla import Covla

write_drive = runpy.run_path(str(ROOT / "examples" / "toy_drives.py"))["write_drive"]


def test_scenes_without_a_date_stay_with_their_drive(tmp_path, monkeypatch):
    def start_after(days):  # three scenes a day, forty minutes apart
        return timedelta(days=days // 3, minutes=40 * (days % 3))

    monkeypatch.setitem(write_drive.__globals__, "timedelta", start_after)
    for number, hashed in enumerate("afbecd"):
        name = write_drive(tmp_path, number, "day", ["left"])
        for file in list(tmp_path.glob(f"*/{name}.*")):
            file.rename(file.with_stem(hashed))
    table = Covla(tmp_path, image_size=16).table
    tested = {table.ids[row][0] for row in table.rows("test")}
    assert tested in (set("afb"), set("ecd"))
