import runpy

from conftest import ROOT


def test_the_published_tables_follow_from_the_per_seed_numbers():
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    for table in runpy.run_path(ROOT / "benchmarks" / "tables.py")["tables"]().values():
        assert f"---|\n{table}\n\n" in page
