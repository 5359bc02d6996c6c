import runpy

from conftest import ROOT


def test_the_api_reference_follows_from_the_source():
    script = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run python docs/make_api.py"
