"""`python -m benchmarks.training [CASE...]` prints a Markdown row for each run."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

DATA = Path(os.environ.get("FALCONET_TEST_DATA", "../shared/data"), "clothing")
SHORT_EPOCHS = 5
TEACHER = ("--imgsz=128", "--epochs=4")
STUDENT = ("--width=0.35", "--imgsz=64", "--epochs=3")


def falconet(*arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "falconet", *map(str, arguments), "--json"]
    result: dict[str, Any] = json.loads(subprocess.check_output(command))
    return result


def row(
    run: str, seconds: float, cpu_seconds: float, validation: str, top1: float, target: str = ""
) -> None:
    times = f"{seconds:.0f} s | {cpu_seconds:.0f} s"
    print(f"| {run} | {times} | {validation} | {top1:.1%} | {target} |", flush=True)


def trained(output: Path, *options: str, target: str = "") -> float:
    """The time is the whole command's. Only then is the saved file shown the test split."""
    started = time.perf_counter()
    before = os.times()
    result = falconet("train", "mobilenet_v2", DATA, "-o", output, "--force", *options)
    seconds = time.perf_counter() - started
    cpu_seconds = sum(os.times()[2:4]) - sum(before[2:4])
    top1: float = falconet("eval", output, DATA, "--split=test")["top1"]
    shown = " ".join(option.replace(f"{output.parent}/", "") for option in options)
    validation = f"{result['validation']['top1']:.1%} at epoch {result['best_epoch']}"
    row(f"`falconet train` {shown}", seconds, cpu_seconds, validation, top1, target)
    return top1


def plain(epochs: int) -> None:
    from benchmarks.training.plain_loop import plain_loop

    run = plain_loop(DATA, epochs)
    each = ", ".join(f"{seconds:.0f}" for seconds in run.epoch_seconds)
    row(
        f"the plain loop, epochs of {each} s", sum(run.epoch_seconds), run.cpu_seconds, "", run.top1
    )


def distil(folder: Path, seeds: list[int]) -> None:
    teacher = folder / "teacher.falconet"
    trained(teacher, *TEACHER)
    means = []
    for options in ([], [f"--teacher={teacher}"]):
        student = folder / "student.falconet"
        scores = [trained(student, *STUDENT, *options, f"--seed={seed}") for seed in seeds]
        means.append(statistics.mean(scores))
    print(
        f"| the students' mean: alone, distilled | | | | {means[0]:.1%}, {means[1]:.1%} | a gain |"
    )


def main() -> None:
    cases = ["default", "short", "plain", "distil"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(cases)}; or all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], metavar="N")
    parser.add_argument("--plain-epochs", type=int, default=4, metavar="N")
    chosen = parser.parse_args()
    if unknown := set(chosen.cases).difference(cases):
        parser.error(f"there is no case {min(unknown)!r}")
    print(
        "| run | time | CPU time | validation | test | target |\n" + "| --- " * 6 + "|", flush=True
    )
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "clothing.falconet")
        for case in chosen.cases or cases:
            for seed in (f"--seed={seed}" for seed in chosen.seeds):
                if case == "default":
                    trained(output, seed, target="92% in the plain loop's time")
                elif case == "short":
                    epochs = f"--epochs={SHORT_EPOCHS}"
                    trained(output, epochs, seed, target="90% in a quarter of that time")
            if case == "plain":
                plain(chosen.plain_epochs)
            elif case == "distil":
                distil(Path(scratch), chosen.seeds)


if __name__ == "__main__":
    main()
