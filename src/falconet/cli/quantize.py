"""`falconet quantize`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from falconet.cli import options
from falconet.cli.output import Failures, format_bytes, print_json, progress_bar, say

if TYPE_CHECKING:
    from falconet.api.quantize import QuantizeReport


@click.command(
    epilog=f"{options.MODEL_HELP} DATA is a folder of photos like those that the model will see, "
    "with or without labels or boxes. Its test split is never read."
)
@options.model
@click.argument("data")
@options.output
@click.option("--no-guard", is_flag=True, help="Plain int8, with no check of its accuracy.")
@click.option(
    "--max-loss", type=float, metavar="POINTS", help="Top-1 or mAP that labelled photos may lose."
)
@options.imgsz
@options.threads
@options.as_json
def quantize(
    model: str,
    data: str,
    output: Path,
    no_guard: bool,
    max_loss: float | None,
    imgsz: int | tuple[int, int] | None,
    threads: int | None,
    as_json: bool,
) -> int:
    """Make an int8 model from photos, and check its accuracy."""
    from falconet.api.quantize import quantize
    from falconet.quantization.comparison import MAX_POINTS_LOST

    failures = Failures()
    with progress_bar("Quantising") as progress:
        report = quantize(
            model,
            data,
            output,
            guard=not no_guard,
            max_points_lost=MAX_POINTS_LOST if max_loss is None else max_loss,
            imgsz=imgsz,
            threads=threads,
            on_error=failures,
            progress=progress,
        )
    if as_json:
        print_json(report)
    else:
        say(*_summary(report))
    return failures.exit_status


def _summary(report: "QuantizeReport") -> Iterator[str]:
    size = format_bytes(report.file_bytes)
    yield f"{report.output}: int8, {size}, calibrated on {report.calibration_photos} photos"
    if (check := report.check) is None:
        yield "  accuracy not checked"
        return
    yield f"  against float32 on {check.photos} other photos: similarity {check.similarity:.3f}"
    if check.agreement is not None:
        yield f"  the same answer on {check.agreement:.1%}"
    if check.boxes and check.answers_kept is not None:
        yield f"  {check.answers_kept:.1%} of the boxes kept"
    if check.int8_map is not None:
        yield f"  mAP {check.int8_map:.1%}, from {check.float32_map:.1%} in float32"
    elif check.labelled:
        yield f"  top-1 {check.int8_top1:.1%}, from {check.float32_top1:.1%} in float32"
    if report.raised_layers:
        yield f"  given more precision: {', '.join(report.raised_layers)}"
    if report.float_layers:
        layers = ", ".join(report.float_layers)
        yield f"  left in float32, with {report.float_share:.0%} of the mult-adds: {layers}"
