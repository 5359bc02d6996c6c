"""Each arm's share of right answers over the seeds of a `steering` study, by cell and test prompt, as CSV.

Seeds share their test prompts, so the study's own intervals leave out the chance of the prompts.

Usage: python benchmarks/steering_prompts.py runs/steering > docs/results/steering-prompts.csv
"""

import sys
from pathlib import Path

import pandas as pd

study = Path(sys.argv[1])
results = pd.read_csv(study / "results.csv")
runs = results[["arm", "seed"]].drop_duplicates()
answers = pd.concat(
    pd.read_json(study / "runs" / arm / f"seed{seed}" / "answers.json").assign(arm=arm)
    for arm, seed in runs.itertuples(index=False)
)
answers = answers.merge(results[["cell", "level"]].drop_duplicates())
shares = answers.pivot_table("accuracy", index=["arm", "level", "cell"], columns="prompt")
shares.to_csv(sys.stdout, float_format="%.4g")
