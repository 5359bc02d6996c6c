"""Which answers of a `steering` study are right, as CSV with a column for each test prompt.

Seeds share their test prompts, so the study's own intervals leave out the chance of the prompts.

Usage: python benchmarks/results/steering_prompts.py runs/steering > prompts.csv
"""

import sys
from pathlib import Path

import pandas as pd

study = Path(sys.argv[1])
results = pd.read_csv(study / "results.csv")
runs = results[["arm", "seed"]].drop_duplicates()
answers = pd.concat(
    pd.read_json(study / "runs" / arm / f"seed{seed}" / "answers.json").assign(arm=arm, seed=seed)
    for arm, seed in runs.itertuples(index=False)
)
answers = answers.merge(results[["cell", "level"]].drop_duplicates())
shares = answers.pivot_table("accuracy", index=["arm", "seed", "level", "cell"], columns="prompt")
shares.to_csv(sys.stdout, float_format="%.4g")
