"""The report and its figures show planted results, and are fit for print."""

import base64
import io
import json
import re
import shutil

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from conftest import TINY, call
from made_up import SHAPES, write_study
from PIL import Image

from vislab.plots import Size
from vislab.splits import load_split
from vislab.studies.report import html_page
from vislab.studies.report.benchmarks import benchmarks
from vislab.studies.report.figures import charts, maps
from vislab.studies.report.shown_results import ShownResults
from vislab.studies.report.text_table import TextTable
from vislab.studies.results import LOSSES, collect
from vislab.studies.run import plan_study
from vislab.studies.spec import read_study

LR = "model.optimizer.lr"
RATES = {"dit+lr-0.1": 0.1, "dit+lr-3e-05": 3e-5, "dit+lr-0.001": 1e-3}
HALF_WIDTH = 2.484  # of the 95% t interval of three seeds that are a point apart
CALLERS_STYLE = {"pdf.fonttype": 3, "font.size": 30, "savefig.bbox": "tight", "text.usetex": True}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A sweep, of which one arm recorded its loss, and an outside arm. Tests must leave it as it is."""
    arms = {arm: {"accuracy": accuracy} for arm, accuracy in zip(RATES, (0.2, 0.4, 0.8), strict=True)}
    arms["unet"] = {"accuracy": 0.5, "steps": [0], "outside": {"model": "<b>UNet", "weights": "180,000"}}
    about = {
        "description": "The question.",
        "compare": [["dit+lr-0.001", ">", "unet"], ["dit+lr-0.1", ">", "unet"]],
        "grid": {arm: {"arm": "dit", "values": {LR: rate}} for arm, rate in RATES.items()},
        "datasets": {"dit+lr-0.1": {"dataset": "my shapes", "split": "my corner"}},
    }
    folder = write_study(tmp_path_factory.mktemp("planted"), arms, about=about)
    for seed in range(3):
        rows = f"step,metric,value,n\n25,loss,{2 + seed},25\n50,loss,{1 + seed},25\n"
        (folder / "runs" / "dit+lr-0.1" / f"seed{seed}" / "losses.csv").write_text(rows)
    (folder / "runs" / "dit+lr-0.001" / "seed0" / "losses.csv").write_text("step,met")
    collect(folder)
    with mpl.rc_context(CALLERS_STYLE):
        before = dict(mpl.rcParams.copy())
        call("report", folder)
        assert dict(mpl.rcParams.copy()) == before
    return folder


@pytest.fixture(scope="module")
def shown(study):
    return ShownResults(study, None, {})


def embedded(text, alt):
    urls = re.findall(rf'base64,([^"]+)" alt="{alt}', text)
    return [Image.open(io.BytesIO(base64.b64decode(url))) for url in urls]


def page_width(pdf):
    return float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf.read_bytes())[1]) / 72


def band_at(panel, x, number=0):
    corners = panel.collections[number].get_paths()[0].vertices
    return sorted(set(corners[corners[:, 0] == x, 1]))


def test_the_page_opens_with_doubts_split_verdicts_and_names(study):
    text = (study / "report.html").read_text()
    opening = ["unet: Two samples are copies", "The question.", "Which cells are seen", "with its verdict"]
    opening += ["my shapes <code>da7a", f"my corner <code>{SHAPES.fingerprint}", "geometric (main) <code>9e0"]
    places = [text.index(words) for words in [*opening, "<table"]]
    assert places == sorted(places)
    assert text.count("<dt>Dataset") == 1


def test_an_outside_arm_is_marked_and_shows_its_samples(study, shown):
    text = (study / "report.html").read_text()
    assert "unet (outside)" in text and "model: &lt;b&gt;UNet; weights: 180,000" in text
    assert "unet & reconstructions" not in (study / "figures" / "ceilings.tex").read_text()
    (strip,) = embedded(text, "Samples of triangle, blue, small by unet")
    bordered = np.pad(np.full((4, 4), 7), 1, constant_values=0xAA)
    np.testing.assert_array_equal(strip.convert("L"), np.tile(bordered, 8))
    line = charts.over_training(shown, "accuracy", Size()).axes[1].lines[-1]
    assert line.get_ydata() == pytest.approx([51, 51]) and line.get_xdata()[1] >= 100


def test_every_pdf_is_a_column_wide_and_embeds_truetype(study):
    files = list((study / "figures").glob("*.pdf"))
    names = {"split", "verdicts", "sweep-model-optimizer-lr", "accuracy", "well_formed", "loss", "samples"}
    assert {file.stem for file in files} == names
    for file in files:
        assert b"/FontFile2" in file.read_bytes() and b"/Type3" not in file.read_bytes()
        assert page_width(file) == pytest.approx(3.25)


def test_the_verdicts_show_the_planted_gaps(shown):
    for panel, gap, verdict in zip(
        charts.verdicts(shown, Size()).axes, (30, -30), ("agrees", "disagrees"), strict=True
    ):
        assert [text.get_text() for text in panel.texts] == [verdict] * 2
        assert panel.lines[-1].get_xdata() == pytest.approx([gap])


def test_a_sweep_is_drawn_against_its_values_which_the_summary_holds(study, shown):
    panel = charts.sweep(shown, LR, Size()).axes[2]
    assert panel.lines[0].get_xydata() == pytest.approx(np.array([[3e-5, 41], [1e-3, 81], [0.1, 21]]))
    assert band_at(panel, 1e-3) == pytest.approx([81 - HALF_WIDTH, 81 + HALF_WIDTH], abs=1e-3)
    assert panel.get_xscale() == "log"
    swept = pd.read_csv(study / "summary.csv").groupby("arm")[LR].first()
    assert swept.dropna().to_dict() == RATES and np.isnan(swept["unet"])


def test_a_study_stores_the_values_that_its_arms_run_with(tmp_path):
    grid = {LR: [0.1, "1e-3"], "model.ema": [0.5], "config": ["shapes2d-mirror"]}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"base": TINY, "arms": ["dit"], "grid": grid}))
    spec = read_study(str(tmp_path / "mine.yaml"))
    described = json.loads(
        json.dumps(plan_study(spec, tmp_path / "out", ["--model.ema=0.9"]).description({}))
    )
    assert list(described["grid"].values()) == [
        {"arm": "dit", "values": {LR: rate, "model.ema": 0.9, "config": "shapes2d-mirror"}}
        for rate in (0.1, 1e-3)
    ]
    names = {"dataset": "shapes2d", "split": "shapes2d-small-red-triangle"}
    assert described["datasets"] == dict.fromkeys(spec.arms, names)


def test_the_loss_is_drawn_for_the_arms_that_have_one(study, shown):
    figure = charts.loss(shown, shown.table("losses.csv", LOSSES), Size())
    assert [line.get_xydata().tolist() for line in figure.axes[0].lines] == [[[25, 3], [50, 2]]]
    assert band_at(figure.axes[0], 25) == pytest.approx([3 - HALF_WIDTH, 3 + HALF_WIDTH], abs=1e-3)
    assert "loss" not in set(shown.results.metric)


def test_arms_labels_and_size_act_on_all_but_the_summary(study, tmp_path, capsys):
    out = shutil.copytree(study, tmp_path / "out")
    labels = ["dit=DiT", "unet=$\\theirs$"]
    call("report", out, "--arms", "unet,dit+lr-0.001", "--labels", *labels, "--size", "5.5x2")
    assert "loss.pdf, loss.png, sweep-model-optimizer-lr.pdf" in capsys.readouterr().err
    rows = re.findall(r"(?m)^(.*) & 3 &", (out / "figures" / "accuracy.tex").read_text())
    assert rows == [r"\$\textbackslash{}theirs\$", "DiT+lr-0.001"]
    text = (out / "report.html").read_text()
    assert "DiT+lr-0.001 &gt; $\\theirs$" in text and text.count("dit+lr-0.1") == 1  # as left out
    assert page_width(out / "figures" / "accuracy.pdf") == pytest.approx(5.5)
    assert (out / "summary.csv").read_text() == (study / "summary.csv").read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--arms", "unte"], "Did you mean 'unet'"),
        (["--arms", "unet", "--labels", "dit=DiT"], "Unknown name in --labels 'dit'"),
        (["--labels", "unet=dit+lr-0.1"], "the same label: dit+lr-0.1, unet"),
        (["--labels", "unet= "], "empty label"),
        (["--size", "8cm"], "inches such as 5.5"),
        (["--size", "1"], "from 2.5 to 20 inches"),
        (["--size", "pagex0"], "the height"),
    ],
)
def test_a_bad_option_is_refused(study, flags, words, refused):
    assert words in refused("report", study, *flags)


def test_the_split_and_its_fingerprints_outlast_the_runs(study, tmp_path):
    out = shutil.copytree(study, tmp_path / "out", ignore=shutil.ignore_patterns("runs"))
    without_runs = ShownResults(out, None, {})
    (benchmark,) = benchmarks(without_runs)
    assert benchmark.fingerprints == benchmarks(ShownResults(study, None, {}))[0].fingerprints
    assert all(benchmark.split.level(cell) == SHAPES.level(cell) for cell in SHAPES.cells())
    assert without_runs.outside == ["unet"]


def test_the_picture_of_240_cells_has_each_in_its_place():
    split = load_split("shapes3d")
    panel = maps.split_picture(split, Size()).axes[0]
    hues, scales = (
        [label.get_text() for label in axis.get_ticklabels()] for axis in (panel.yaxis, panel.xaxis)
    )
    shapes = [label.get_text() for label in panel.child_axes[0].get_xticklabels()]
    drawn = panel.collections[0].get_array()
    assert drawn.size == 240
    for (row, column), level in np.ndenumerate(drawn):
        assert level == split.level(
            {"object_hue": hues[row], "shape": shapes[column // 8], "scale": scales[column]}
        )


def test_clips_are_compressed_until_the_page_fits_and_still_play(tmp_path, monkeypatch, drawn_marks):
    noise = torch.rand(8, 3, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(html_page, "MOST_BYTES", 700_000)  # without loss, the clips alone take 3 MB
    call("report", write_study(tmp_path, {"dit": {"accuracy": 0.5}}, seeds=1, samples=lambda _: noise))
    text = (tmp_path / "report.html").read_text()
    assert len(text.encode()) < 700_000 and "were compressed" in text
    assert [clip.n_frames for clip in embedded(text, "Samples of")] == [3] * 8


def test_latex_takes_no_label_for_a_command():
    latex = TextTable("", "", "", ["Arm"], [["[a] β|"], ["*b\n\nc"]]).latex()
    assert "{}[a] $\\beta$\\textbar{} \\\\\n{}*b c \\\\" in latex


@pytest.mark.parametrize("hold_out", ["color=blue,size=small", ["color=blue,size=small"]])
def test_a_held_out_cell_names_the_split_with_or_without_a_list(hold_out, tmp_path):
    file = tmp_path / "study.yaml"
    file.write_text(yaml.safe_dump({"base": {"data.hold_out": hold_out}, "arms": ["dit"], "seeds": [0]}))
    spec = read_study(str(file))
    described = plan_study(spec, tmp_path / "out", []).description({})
    assert described["datasets"]["dit"]["split"] == "without color=blue,size=small"
