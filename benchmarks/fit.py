"""`python -m benchmarks.fit PEER_MS` prints a Markdown row for `fit` on the clothing photos."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.training.command import DATA, falconet, timed

CLOTHING = DATA / "clothing"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.fit",
        description=__doc__,
        epilog="Other options, such as --time=5min, go to the command.",
    )
    parser.add_argument("peer_ms", type=float, help="the fastest peer's time for MobileNetV2, here")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the model and its report")
    chosen, options = parser.parse_known_args()
    limits = [f"--max-latency={chosen.peer_ms / 6:.3f}ms", "--max-size=1MB", *options]
    with tempfile.TemporaryDirectory() as scratch:
        output = (chosen.keep or Path(scratch)) / "fitted.falconet"
        report, seconds, cpu_seconds = timed("fit", CLOTHING, "-o", output, "--force", *limits)
        test = falconet("eval", output, CLOTHING, "--split=test")["top1"]
    choice, after = report["chosen"], report["after"]
    cells = (
        f"`{' '.join(limits)}`",
        f"{choice['network']}, width {choice['width']:g}, {choice['imgsz'][0]} pixels",
        f"{after['file_bytes']:,}",
        f"{after['latency_ms']:.2f}",
        f"{100 * test:.1f}",
        "90, in about 30 minutes",
        f"{seconds:.0f} s, {cpu_seconds:.0f} s of CPU",
    )
    print("| run | choice | bytes | ms | test | target | time |\n" + "| --- " * 7 + "|")
    print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
