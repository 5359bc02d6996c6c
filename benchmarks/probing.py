"""Time the probes `heads` and `circuits` from a cold start, and their memory at four times the images.

Usage: python benchmarks/probing.py RUN
"""

import os
import subprocess
import sys
import tempfile
import time

for probe, sizes in (("heads", (64, 250)), ("circuits", (32, 128))):
    for n in sizes:
        with tempfile.TemporaryDirectory() as out:
            command = [
                sys.executable,
                "-m",
                "vislab",
                "probe",
                probe,
                sys.argv[1],
                "-n",
                str(n),
                "--out",
                out,
            ]
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"This failed: {' '.join(command)}")
        print(f"{probe} -n {n}: {time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 2**20:.2f} GiB")
