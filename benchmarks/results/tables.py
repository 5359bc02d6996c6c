"""Fill the tables of the results from the per-seed numbers in docs/results/, and draw their pictures.

Usage: python benchmarks/results/tables.py

A table is found by the comment above it, such as <!-- table: effects -->. Its header is left as it is.
"""

import re
from pathlib import Path

import all_cells_tables
import caption_tables
import face_tables
import jepa_tables
import language_tables
import leak_free_tables
import probe_tables
import retrieval_tables
import scene_tables
import time_tables
import zero_shot_tables

DOCS = Path(__file__).parents[2] / "docs"
PAGES = {
    DOCS / "results.md": leak_free_tables,
    DOCS / "results" / "README.md": leak_free_tables,
    DOCS / "results" / "all-cells" / "README.md": all_cells_tables,
    DOCS / "results" / "language" / "README.md": language_tables,
    DOCS / "results" / "retrieval" / "README.md": retrieval_tables,
    DOCS / "results" / "probes" / "README.md": probe_tables,
    DOCS / "results" / "faces" / "README.md": face_tables,
    DOCS / "results" / "jepa" / "README.md": jepa_tables,
    DOCS / "results" / "zero-shot" / "README.md": zero_shot_tables,
    DOCS / "results" / "scenes" / "README.md": scene_tables,
    DOCS / "results" / "time" / "README.md": time_tables,
    DOCS / "results" / "captions" / "README.md": caption_tables,
}
TABLE = re.compile(r"(?P<head><!-- table: (?P<name>.+) -->\n\n\|.*\n\|.*\n)(?:\|.*\n)*")


def filled(page: Path) -> str:
    """The page's text, with the rows of its tables computed anew."""
    tables = PAGES[page].tables()

    def with_rows(table: re.Match[str]) -> str:
        return table["head"] + "".join(f"| {' | '.join(row)} |\n" for row in tables[table["name"]])

    return TABLE.sub(with_rows, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    import pictures

    for page in PAGES:
        page.write_text(filled(page), encoding="utf-8")
    pictures.draw_all(DOCS / "results")
