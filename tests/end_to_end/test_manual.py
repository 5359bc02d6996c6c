import re
import shlex

import pytest
from conftest import ROOT, TINY, TINY_SETTINGS, call

from vislab.cli.arguments import LIGHTNING, make_parser
from vislab.cli.devices import take_device
from vislab.training.command import parse_command

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *(page for at in ("docs", "datasets", "models") for page in sorted((ROOT / at).rglob("*.md"))),
]


def blocks(page, kind=r"\w+"):
    return re.findall(rf"```({kind})\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(text):
    lines = (
        shlex.split(line.partition(" > ")[0], comments=True) for line in text.replace("\\\n", "").splitlines()
    )
    return [words[words.index("vislab") + 1 :] for words in lines if "vislab" in words]


def test_the_tutorial_and_the_examples_on_its_demo_run(
    tmp_path, monkeypatch, trained, drawn_marks, in_process
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vislab.metrics.scorer.cached_judges", lambda *_, **__: trained / "judge.pt")
    for kind, text in blocks(ROOT / "docs" / "tutorial.md"):
        if kind == "yaml":
            (tmp_path / "reading.yaml").write_text(text)
        for words in commands(text) if kind == "sh" else ():
            tiny = TINY_SETTINGS["folder" in words :]
            words += ["--arms", "dit,maskgit"] * (words == ["demo"])
            call(*words, *["--seeds", 0, "--set", *tiny] * (words[0] in ("demo", "study")))
    assert "vectors &gt; ids" in (tmp_path / "runs" / "reading" / "report.html").read_text()
    examples = [text for page in PAGES for _, text in blocks(page, "python") if 'load_run("runs/demo' in text]
    assert len(examples) >= 4
    for text in examples:
        exec(text, {})

    guide = "".join(text for _, text in blocks(ROOT / "docs" / "guides" / "own-model.md", "python"))
    guide = guide.replace('"shapes2d", ', f'"shapes2d", per_cell={TINY["data.options.per_cell"]}, ')
    exec(guide, variables := {})
    assert len(variables["rows"]) == 180 * 1200
    assert "dit &gt; mine" in (tmp_path / "runs" / "demo" / "report.html").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_command_parses_and_every_link_leads_somewhere(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    for words in (words for _, text in blocks(page, "sh") for words in commands(text)):
        if words[0] not in LIGHTNING:
            make_parser().parse_args(words)
        elif "--ckpt_path" not in words:
            parse_command(take_device(words)[1])
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
