"""Run the `falconet` command as a user would, and time it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

DATA = Path(os.environ.get("FALCONET_TEST_DATA", "../shared/data"))


def falconet(*arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "falconet", *map(str, arguments), "--json"]
    result: dict[str, Any] = json.loads(subprocess.check_output(command))
    return result


def timed(*arguments: object) -> tuple[dict[str, Any], float, float]:
    """The whole command's result, its seconds, and its CPU seconds."""
    started, before = time.perf_counter(), os.times()
    result = falconet(*arguments)
    return result, time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4])


def row(
    run: str, seconds: float, cpu_seconds: float, validation: str, test: str, target: str = ""
) -> None:
    times = f"{seconds:.0f} s | {cpu_seconds:.0f} s"
    print(f"| {run} | {times} | {validation} | {test} | {target} |", flush=True)
