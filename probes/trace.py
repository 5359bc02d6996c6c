"""Which factor does a run lose in held-out cells, and at which site does a repair bring it back?

Usage: python probes/trace.py OUT RUN [RUN ...]
"""

import sys

import pandas as pd

from vislab.probes import Trace


def main(out: str, *runs: str) -> None:
    for result in Trace(n=32).run(runs, out)["runs"]:
        level = max(result["intact"], key=int)
        rows = {"intact": result["intact"][level]}
        for site, repair in result["repairs"].items():
            rows[site] = repair["repaired"][level] | {"control": repair["control"][level]["accuracy"]}

        # A late repair can bypass an earlier fault, so the first one that beats its control names the site.
        print(f"{result['run']}, level {level}")
        print(pd.DataFrame(rows).T.to_string(float_format="{:.0%}".format, na_rep=""))


if __name__ == "__main__":
    main(*sys.argv[1:])
