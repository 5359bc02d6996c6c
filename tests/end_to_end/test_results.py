import runpy

import pytest
from conftest import ROOT

PAGES = {
    "tables.py": "results.md",
    "language_tables.py": "results.md",
    "all_cells_tables.py": "results-all-cells.md",
}


@pytest.mark.parametrize("script", PAGES)
def test_the_published_tables_follow_from_the_per_seed_numbers(script):
    page = (ROOT / "docs" / PAGES[script]).read_text(encoding="utf-8")
    for table in runpy.run_path(str(ROOT / "benchmarks" / script))["tables"]().values():
        assert f"---|\n{table}\n\n" in page
