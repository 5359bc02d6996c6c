"""`vislab doctor`."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vislab.cli.devices import variable_setting
from vislab.cli.flags import Commands, add_command
from vislab.cli.tables import print_table


def add_commands(commands: Commands) -> None:
    about = "train and sample each objective on this machine's device, and compare with the CPU"
    add_command(commands, doctor, about).add_argument("--json", action="store_true")


def doctor(args: Namespace) -> None:
    from vislab.doctor import examine

    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        variable_setting("VISLAB_CACHE", str(Path(scratch, "cache"))),  # so that everything is computed now
    ):
        report = examine(Path(scratch))
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)
    if not report["passed"]:
        sys.exit(1)


def _show(report: dict[str, Any]) -> None:
    for facts in (report["versions"] | {"commit": report["commit"]}, report["hardware"]):
        print(", ".join(f"{name} {value}" for name, value in facts.items() if value is not None))
    rows = []
    for check in report["checks"]:
        speeds = [
            f"{speed:.0f}" if (speed := check[f"{of}_per_second"]) else "" for of in ("steps", "samples")
        ]
        rows.append([check["name"], "FAILED" if check["failures"] else "passed", *speeds])
    print_table(["Check", "Result", "Steps a second", "Samples a second"], rows)
    for check in report["checks"]:
        for failure in check["failures"]:
            print(f"{check['name']}: {failure}")
        for frame in check["traceback"]:
            print(f"    {frame}")
    for warning in report["warnings"]:
        print(f"Warning: {warning}")
    outcome = "All checks passed" if report["passed"] else "Some checks failed"
    print(f"{outcome} on {report['device']}, in {report['seconds']:.0f} s.")
    if report["device"] == "cpu":
        print("No GPU was used, so nothing was compared.")
