"""Sample again, composed and with contrast guidance, the runs of `binding` that saw half of the cells.

Usage: python benchmarks/results/scene_guidance.py STUDY, which writes docs/results/scenes/binding-guided.csv.
"""

import sys
from pathlib import Path

import pandas as pd
from leak_free_tables import OBJECTIVES
from scene_tables import HALF, arm, write_rows

from vislab import load_run
from vislab.studies.results import run_folders

WAYS = {"composed": {"compose": "seen"}, "contrast": {"contrast": 0.25}}

if __name__ == "__main__":
    rows = []
    for objective in OBJECTIVES:
        for _, seed, folder in run_folders(Path(sys.argv[1]), arm(objective, HALF)):
            run = load_run(folder.path)
            for way, sampling in WAYS.items():
                name = arm(f"{objective}-{way}", HALF)
                levels = run.evaluate(**sampling)["levels"]
                rows += [{"arm": name, "seed": seed, "level": level, **levels[level]} for level in levels]
    write_rows(pd.DataFrame(rows), "binding-guided")
