import runpy

import pytest
from conftest import ROOT


@pytest.mark.parametrize("script", ["tables.py", "language_tables.py"])
def test_the_published_tables_follow_from_the_per_seed_numbers(script):
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    for table in runpy.run_path(str(ROOT / "benchmarks" / script))["tables"]().values():
        assert f"---|\n{table}\n\n" in page
