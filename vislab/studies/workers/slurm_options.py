"""From the text of `--slurm KEY=VALUE` to the parameters of submitit's `SlurmExecutor`."""

import json
import math
import re
import shlex
from collections.abc import Iterable
from typing import Any

from vislab.errors import VislabError, require

WHOLE_NUMBERS = ("nodes", "ntasks_per_node", "cpus_per_task", "signal_delay_s", "array_parallelism")
SWITCHES = ("use_srun", "stderr_to_stdout")
SHELL_LINES = ("setup", "teardown")
TIME_FORMS = (
    r"(?P<minutes>\d+)(:(?P<seconds>\d+))?",
    r"(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>\d+)",
    r"(?P<days>\d+)-(?P<hours>\d+)(:(?P<minutes>\d+)(:(?P<seconds>\d+))?)?",
)
SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


def read_options(typed: Iterable[Iterable[str]]) -> dict[str, Any]:
    """Read pairs of a key and its text. A repeated `setup`, `teardown` or `srun_args` adds to the earlier."""
    options: dict[str, Any] = {}
    for written_key, text in typed:
        key = written_key.replace("-", "_")
        try:
            value = _read(key, text)
        except ValueError as error:
            raise VislabError(f"--slurm {written_key}={text}: {error}") from None
        options[key] = options.get(key, []) + value if isinstance(value, list) else value
    return options


def _read(key: str, text: str) -> Any:
    require(text.strip(), "The value is missing.")
    if key == "time":
        return minutes_of(text)
    if key in WHOLE_NUMBERS:
        require(text.isdecimal() and int(text) > 0, "It takes a whole number above 0.")
        return int(text)
    if key in SWITCHES:
        require(text.lower() in ("true", "false"), "It takes true or false.")
        return text.lower() == "true"
    if key == "exclusive":
        return {"true": True, "false": None}.get(text.lower(), text)
    if key in SHELL_LINES:
        return _json_list(text) or [text]
    if key == "srun_args":
        return _json_list(text) or shlex.split(text)
    if key == "additional_parameters":
        require(isinstance(_json(text), dict), 'It takes a JSON object, such as {"nice": 100}.')
        return _json(text)
    require(text.isprintable(), "It takes one line of text.")
    return text


def minutes_of(text: str) -> int:
    """Read a time limit as sbatch does. It is rounded up to whole minutes, and 0 stands for none."""
    if text.lower() in ("infinite", "unlimited"):
        return 0
    for form in TIME_FORMS:
        if match := re.fullmatch(form, text):
            seconds = sum(int(count) * SECONDS[unit] for unit, count in match.groupdict("0").items())
            return math.ceil(seconds / 60)
    raise VislabError(
        "Write it as minutes, hours:minutes:seconds or days-hours, as in 600, 10:00:00 or 1-12."
    )


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _json_list(text: str) -> list[str]:
    content = _json(text)
    return list(map(str, content)) if isinstance(content, list) else []
