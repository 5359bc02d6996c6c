"""Time a study from an empty cache, and say as CSV where the time goes. Linux only.

Usage: python benchmarks/cold_start.py demo [flags of `vislab study`] > docs/results/time/demo.csv

Stages run side by side, so each counts with its seconds divided by the workers, and the parts add up to the
time on the clock. The last line has the peak memory of all the study's processes together.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vislab.studies.workers.slots import MOST_WORKERS

ENDED_STAGE = re.compile(r"\[\d+/\d+\] (?:(?P<kind>\w+)(?: of \S+)?|\S+): done in (?P<seconds>\d+) s")


def memory_gb(session: int, kind: str = "Pss") -> float:
    """Proportional set size, in which a page that several processes share counts once."""
    kilobytes = 0
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.getsid(int(process.name)) == session:
                kilobytes += sum(
                    map(int, re.findall(rf"^{kind}: +(\d+)", (process / "smaps_rollup").read_text(), re.M))
                )
        except OSError:
            continue  # it ended meanwhile
    return kilobytes * 1024 / 1e9


def peak_memory_gb(study: subprocess.Popen) -> float:
    peak = 0.0
    while study.poll() is None:
        peak = max(peak, memory_gb(study.pid))
        time.sleep(2)
    return peak


def follow(study: subprocess.Popen, workers: int) -> dict[str, float]:
    """Pass on what the study says until it ends, and return the seconds of each of its parts."""
    began = planned = last_stage_ended = time.monotonic()
    stages = Counter()
    for line in study.stderr:
        sys.stderr.write(line)
        if line.startswith("Study "):
            planned = time.monotonic()
        elif ended := ENDED_STAGE.match(line):
            stages[ended["kind"] or "run"] += int(ended["seconds"]) / workers
            last_stage_ended = time.monotonic()
    idle = last_stage_ended - planned - stages.total()
    return {"start": planned - began, **stages, "idle": idle, "report": time.monotonic() - last_stage_ended}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--workers", type=int, default=min(len(os.sched_getaffinity(0)), MOST_WORKERS))
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as pool:
        own_flags = [f"--out={scratch}/study", f"--workers={args.workers}"]
        study = subprocess.Popen(
            [sys.executable, "-m", "vislab", "study", *own_flags, *flags],
            env=os.environ | {"VISLAB_CACHE": scratch},
            stdout=sys.stderr,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        peak = pool.submit(peak_memory_gb, study)
        try:
            seconds = follow(study, args.workers)
            status = study.wait()
        finally:
            study.kill()
    print("part,value", *(f"{part},{taken:.1f}" for part, taken in seconds.items()), sep="\n")
    print(f"memory,{peak.result():.2f}")
    sys.exit(status)


if __name__ == "__main__":
    main()
