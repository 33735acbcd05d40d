"""`falconet compress`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from falconet.cli import options
from falconet.cli.output import print_json, print_step, print_table, progress_bar, say

if TYPE_CHECKING:
    from falconet.api.compress import CompressReport


@click.command(
    epilog=f"{options.MODEL_HELP} DATA is photos like those that the model will see, with or "
    "without labels or boxes. Its test split is never read."
)
@options.model
@click.argument("data")
@options.output
@click.option("--speedup", type=float, metavar="X", help="How many times as fast as plain int8.")
@click.option("--max-size", metavar="SIZE", help="The most for the whole file, such as 470kB.")
@click.option(
    "--max-loss",
    "max_points_lost",
    type=float,
    metavar="POINTS",
    help="Top-1 or mAP that labelled photos may lose: 2.",
)
@click.option("--epochs", type=int, metavar="N", help="For each round of training; 0 for none.")
@options.seed
@click.option("--force", is_flag=True, help="Replace OUT.")
@options.imgsz
@options.device
@options.threads
@options.as_json
def compress(model: str, data: str, output: Path, as_json: bool, **settings: Any) -> None:
    """Make a model faster or smaller, to a budget, and check its accuracy."""
    from falconet.api.compress import BudgetError, compress

    show: Any = print_json if as_json else _print_summary
    given = {name: value for name, value in settings.items() if value is not None}
    try:
        with progress_bar("Training") as progress:
            report = compress(model, data, output, on_step=print_step, progress=progress, **given)
    except BudgetError as error:
        show(error.report)
        raise
    show(report)


def _print_summary(report: "CompressReport") -> None:
    both, check = (report.before, report.after), report.check
    rows = [
        ["bytes", *(f"{x.file_bytes:,}" for x in both)],
        ["mult-adds", *(f"{x.mult_adds:,}" for x in both)],
        ["ms, one thread", *(f"{x.latency_ms:.3f}" for x in both)],
    ]
    if report.accuracy_name:
        rows.append([report.accuracy_name, *(f"{x.accuracy:.1%}" for x in both)])
    say(f"{report.output}: int8, checked on {check.photos} held-out photos")
    print_table(["", "before", "after"], rows)
    if report.speedup:
        say(f"{report.speedup:.2f} times as fast as plain int8, at {report.int8_latency_ms:.3f} ms")
    kept = "" if check.answers_kept is None else f"{check.answers_kept:.1%} of its answers kept, "
    say(f"against the original: {kept}similarity {check.similarity:.3f}")
