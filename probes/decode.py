"""Does a linear readout, fitted on seen cells, find each factor in images of held-out ones?

Usage: python probes/decode.py OUT RUN [RUN ...]
"""

import sys
from pathlib import Path

import pandas as pd

from vislab.probes import Decode


def main(out: str, *runs: str) -> None:
    rows = [
        {
            "run": result["run"],
            "noise": noise,
            "level": level,
            "factor": factor,
            "layer": layer,
            "right": right,
        }
        for noise in (0.0, 0.5)
        for result in Decode(noise=noise).run(runs, Path(out, f"noise-{noise}"))["runs"]
        for level, by_factor in result["accuracy"].items()
        for factor, by_layer in by_factor.items()
        for layer, right in zip(result["layers"], by_layer, strict=True)
    ]
    table = pd.DataFrame(rows).pivot(
        index=["run", "noise", "level", "factor"], columns="layer", values="right"
    )
    print(table.to_string(float_format="{:.0%}".format))


if __name__ == "__main__":
    main(*sys.argv[1:])
