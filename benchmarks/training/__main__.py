"""`python -m benchmarks.training [CASE...]` prints a Markdown row for each run."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.training import command, detectors
from benchmarks.training.command import falconet, row, timed

DATA = command.DATA / "clothing"
SHORT_EPOCHS = 5
TEACHER = ("--imgsz=128", "--epochs=4")
STUDENT = ("--width=0.35", "--imgsz=64", "--epochs=3")


def trained(output: Path, *options: str, target: str = "") -> float:
    """The time is the whole command's. Only then is the saved file shown the test split."""
    result, seconds, cpu_seconds = timed(
        "train", "mobilenet_v2", DATA, "-o", output, "--force", *options
    )
    top1: float = falconet("eval", output, DATA, "--split=test")["top1"]
    shown = " ".join(option.replace(f"{output.parent}/", "") for option in options)
    validation = f"{result['validation']['top1']:.1%} at epoch {result['best_epoch']}"
    row(f"`falconet train` {shown}", seconds, cpu_seconds, validation, f"{top1:.1%}", target)
    return top1


def plain(epochs: int) -> None:
    from benchmarks.training.plain_loop import plain_loop

    run = plain_loop(DATA, epochs)
    each = ", ".join(f"{seconds:.0f}" for seconds in run.epoch_seconds)
    row(
        f"the plain loop, epochs of {each} s",
        sum(run.epoch_seconds),
        run.cpu_seconds,
        "",
        f"{run.top1:.1%}",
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
    cases = ["default", "short", "plain", "distil", *detectors.CASES, "overfit"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(cases)}; or all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], metavar="N")
    parser.add_argument("--plain-epochs", type=int, default=4, metavar="N")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a folder for the detectors")
    parser.add_argument("--threads", type=int, metavar="N", help="for training the detectors")
    chosen = parser.parse_args()
    if unknown := set(chosen.cases).difference(cases):
        parser.error(f"there is no case {min(unknown)!r}")
    print(
        "| run | time | CPU time | validation | test | target |\n" + "| --- " * 6 + "|", flush=True
    )
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "clothing.falconet")
        folder = chosen.keep or Path(scratch)
        threads = [f"--threads={chosen.threads}"] if chosen.threads else []
        for case in chosen.cases or cases:
            for seed in (f"--seed={seed}" for seed in chosen.seeds):
                if case == "default":
                    trained(output, seed, target="92% in the plain loop's time")
                elif case == "short":
                    epochs = f"--epochs={SHORT_EPOCHS}"
                    trained(output, epochs, seed, target="90% in a quarter of that time")
                elif case in detectors.CASES:
                    detectors.run_case(case, folder, seed, *threads)
            if case == "overfit":
                detectors.overfit(Path(scratch), *threads)
            elif case == "plain":
                plain(chosen.plain_epochs)
            elif case == "distil":
                distil(Path(scratch), chosen.seeds)


if __name__ == "__main__":
    main()
