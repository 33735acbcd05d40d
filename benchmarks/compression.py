"""`python -m benchmarks.compression [CASE...]` prints a Markdown row for each run of `compress`."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.training.command import DATA, falconet, timed
from falconet.zoo.imagenet import imagenet_classes

BCCD, CLOTHING, IMAGENET = DATA / "bccd", DATA / "clothing", DATA / "imagenet"


def squeezenet(output: Path) -> None:
    source = DATA / "models" / "squeezenet" / "squeezenet1_0_pruned.onnx"
    _, ids = imagenet_classes()
    (names := output.with_suffix(".txt")).write_text("\n".join(ids))
    pixels = ("--mean=104,117,123", "--std=1", "--bgr", "--resize=256")
    falconet("convert", source, "-o", output, *pixels, f"--labels={names}")


def clothing(output: Path) -> None:
    falconet("train", "mobilenet_v2", CLOTHING, "-o", output)


def bccd(output: Path) -> None:
    falconet("train", "ssd", BCCD, "-o", output)


class Case(NamedTuple):
    """`make` writes the original. Only finished models are shown the `test` photos."""

    make: Callable[[Path], None]
    data: Path
    test: tuple[object, ...]
    budgets: tuple[str, ...]
    target: str
    score: str = "top1"


_SQUEEZENET = squeezenet, IMAGENET / "calibration", (IMAGENET / "val",)
_CLOTHING = clothing, CLOTHING, (CLOTHING, "--split=test")
_SMALLER = tuple(f"--max-size={size}kB" for size in (400, 350, 300, 250, 200))
CASES = {
    "squeezenet": Case(*_SQUEEZENET, ("--max-size=470kB",), "within 1 point"),
    "squeezenet-sizes": Case(*_SQUEEZENET, _SMALLER, "within 1 point"),
    "clothing-size": Case(*_CLOTHING, ("--max-size=400kB",), "within 2 points"),
    "clothing-speed": Case(*_CLOTHING, ("--speedup=2",), "within 1.5 points"),
    "bccd-speed": Case(
        bccd, BCCD, (BCCD, "--split=test"), ("--speedup=2",), "within 1.5 points", "map50"
    ),
}


def run_case(name: str, folder: Path, options: list[str]) -> None:
    case = CASES[name]
    if not (original := folder / f"{case.make.__name__}.falconet").exists():
        case.make(original)
    before = falconet("eval", original, *case.test)[case.score]
    for budget in case.budgets:
        output = folder / f"{name}{budget.removeprefix('-')}.falconet"
        try:
            arguments = (original, case.data, "-o", output, budget, "--force", *options)
            report, _, seconds = timed("compress", *arguments)
            cost = f"{seconds:.0f} s"
        except subprocess.CalledProcessError as failure:
            if not failure.output:
                raise
            report = json.loads(failure.output)
            cost = f"refused: {'; '.join(report['shortfalls'])}"
        after = falconet("eval", report["output"], *case.test)[case.score]
        old, new = report["before"], report["after"]
        cells = (
            f"{original.stem} `{' '.join([budget, *options])}`",
            f"{new['file_bytes']:,}",
            f"{report['int8_latency_ms'] or old['latency_ms']:.2f} to {new['latency_ms']:.2f}",
            f"{100 * before:.1f} to {100 * after:.1f}",
            case.target,
            cost,
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.compression",
        description=__doc__,
        epilog="Other options, such as --epochs=0, go to the command.",
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; or all")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the models, which it reuses")
    chosen, options = parser.parse_known_args()
    if unknown := set(chosen.cases).difference(CASES):
        parser.error(f"there is no case {min(unknown)!r}")
    print("| run | bytes | ms | test | target | CPU time |\n" + "| --- " * 6 + "|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := chosen.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in chosen.cases or CASES:
            run_case(name, folder, options)


if __name__ == "__main__":
    main()
