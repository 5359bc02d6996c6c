"""Which rule the models of a `points24` study break in the held-out cell, as shares of its test puzzles.

Usage: python benchmarks/results/points24_errors.py runs/points24 > docs/results/language/points24-errors.csv
"""

import sys
from pathlib import Path

import pandas as pd

from vislab.config.parser import from_arguments
from vislab.studies.spec import read_study
from vislab.text import Points24, Reasoner
from vislab.text.reasoning.points24 import read_formula

study = read_study("points24")
rows = []
for arm, arguments in study.arms.items():
    task = from_arguments(Points24, arguments)
    seen_target = 24 if task.held_out == 12 else 12
    for seed in study.seeds:
        reasoner = Reasoner.load(Path(sys.argv[1], "runs", arm, f"seed{seed}", "model"))
        puzzles = task.test_puzzles(seed, (True, task.held_out))
        answers = reasoner.answer([puzzle.record()["prompt"] for puzzle in puzzles], 40)
        for puzzle, (_, formula) in zip(puzzles, answers, strict=True):
            result, numbers = read_formula(formula)
            marks = {
                "accuracy": puzzle.solved_by(formula),
                "doubled_cards": numbers == sorted(puzzle.values),
                "plain_cards": numbers == sorted(puzzle._replace(double=False).values),
                "asked_target": result == puzzle.target,
                "seen_target": result == seen_target,
            }
            rows.append({"arm": arm, "seed": seed, **marks})
pd.DataFrame(rows).groupby(["arm", "seed"]).mean().to_csv(sys.stdout, float_format="%.4f")
