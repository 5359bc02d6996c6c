"""Set the dry run's estimate beside what shipped studies take from an empty cache, as CSV. Linux only.

Usage: python benchmarks/estimate.py [--workers N] [STUDY...] > docs/results/time/estimate.csv

With one worker, compare the estimate with `cpu_s`, which is the CPU time of all the study's processes, and to
which other programs on the machine add little. With more workers, compare it with `wall_s` on idle cores.
"""

import argparse
import ctypes
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

STUDIES = {
    "demo": "--seeds 0",
    "rescue": "--seeds 10",
    "folder": "--seeds 0 --arms dit,maskgit --root images --hold-out shape=triangle,color=blue",
}
UNITS = {"h": 3600, "min": 60, "s": 1, "GB": 1000, "MB": 1}
SET_CHILD_SUBREAPER = 36


def timed(folder: Path, words: str) -> tuple[str, float, float]:
    """Run a command of vislab, and return its standard error, its wall time and its CPU time."""
    environment = os.environ | {"VISLAB_CACHE": str(folder / "cache")}
    began, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "vislab", *words.split()]
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    wall = time.monotonic() - began
    with suppress(ChildProcessError):
        while True:  # the fork server outlives the command, and holds the times of its workers
            os.wait()
    if ended.returncode:
        sys.exit(ended.stderr)
    return ended.stderr, wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def amount(output: str, heading: str) -> float:
    """The seconds or megabytes in the line that begins with the heading."""
    line = re.search(rf"(?m)^{heading}: .*", output)[0]
    return sum(float(count) * UNITS[unit] for count, unit in re.findall(r"([\d.]+) (h|min|s|GB|MB)\b", line))


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1)
    print("study,workers,estimate_s,cpu_s,wall_s,estimate_mb,mb,dry_run_cpu_s", flush=True)
    for name in args.studies:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            if name == "folder":
                timed(folder, "data export shapes2d --per-cell 400 --out images")
            study = f"study {name} {STUDIES.get(name, '')} --workers {args.workers} --out study"
            estimate, _, dry_run = timed(folder, f"{study} --dry-run")
            before = megabytes(folder)
            _, wall, cpu = timed(folder, study)
            times = f"{amount(estimate, 'Time'):.0f},{cpu:.0f},{wall:.0f}"
            sizes = f"{amount(estimate, 'Disk'):.0f},{megabytes(folder) - before:.0f}"
            print(f"{name},{args.workers},{times},{sizes},{dry_run:.0f}", flush=True)


if __name__ == "__main__":
    main()
