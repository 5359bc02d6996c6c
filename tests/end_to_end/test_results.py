import re
from importlib import import_module

import pytest
from conftest import ROOT

PAGES = [ROOT / "docs" / "results.md", *sorted((ROOT / "docs" / "results").rglob("README.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_published_tables_follow_from_the_per_seed_numbers(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "results")
    tables, text = import_module("tables"), page.read_text(encoding="utf-8")
    assert len(tables.TABLE.findall(text)) == len(re.findall("<!-- table", text)) > 0
    assert tables.filled(page) == text
