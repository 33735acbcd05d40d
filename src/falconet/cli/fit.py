"""`falconet fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from falconet.cli import options
from falconet.cli.output import complain, print_json, print_step, print_table, progress_bar, say

if TYPE_CHECKING:
    from falconet.compression.budget import Costs
    from falconet.report.fit_records import FitReport


@click.command(epilog=f"{options.DATA_HELP} Its test split is never read.")
@click.argument("data")
@options.output
@click.option("--max-latency", metavar="T", help="For the network alone, here, such as 0.2ms.")
@click.option("--max-size", metavar="SIZE", help="For the whole file, such as 1MB.")
@click.option("--max-mult-adds", metavar="N", help="For another device, such as 30M.")
@click.option("--max-memory", metavar="SIZE", help="For the weights and the workspace.")
@click.option("--time", "time_limit", metavar="T", help="For the whole search: 30min.")
@click.option(
    "--max-loss",
    "max_points_lost",
    type=float,
    metavar="POINTS",
    help="Top-1 or mAP that shrinking the trained model may lose: 2.",
)
@click.option("--latency-threads", type=int, metavar="N", help="The threads to time with: 1.")
@click.option("--networks", metavar="LIST", help="The zoo classifiers to try, with commas.")
@click.option("--imgsz", type=options.ImageSize(), metavar="N", help="The largest input to try.")
@click.option(
    "--task",
    type=click.Choice(["classify", "detect"], case_sensitive=False),
    help="By default, detect if DATA has boxes.",
)
@click.option("--no-weights", "--scratch", is_flag=True, help="Train from scratch.")
@options.seed
@click.option("--resume", is_flag=True, help="Continue the search in the folder beside OUT.")
@click.option("--force", is_flag=True, help="Replace OUT and its search.")
@options.device
@options.threads
@options.as_json
def fit(data: str, output: Path, no_weights: bool, as_json: bool, **settings: Any) -> None:
    """Find, train and shrink the most accurate model that meets a budget."""
    from falconet.api.compress import BudgetError
    from falconet.api.fit import fit

    show: Any = print_json if as_json else _print_summary
    given = {name: value for name, value in settings.items() if value is not None}
    given["weights"] = None if no_weights else "pretrained"
    try:
        with progress_bar("Training") as progress:
            report = fit(data, output, on_step=print_step, progress=progress, **given)
    except BudgetError as error:
        show(error.report)
        raise
    except KeyboardInterrupt:
        complain("repeat the command with --resume to continue", "stopped")
        raise
    show(report)


def _print_summary(report: "FitReport") -> None:
    def row(name: str, costs: "Costs", score: float | None) -> list[str]:
        counts = (f"{x:,}" for x in (costs.file_bytes, costs.mult_adds, costs.memory_bytes))
        return [name, f"{costs.latency_ms:.3f}", *counts, "-" if score is None else f"{score:.1%}"]

    rows = [
        row(f"trial: {x.candidate.title}", x.candidate.costs, x.scores[-1] if x.scores else None)
        for x in report.trials
    ]
    rows.append(row("the choice, in float32", report.before, report.float32_accuracy))
    rows.append(row("the saved file", report.after, report.accuracy))
    say(f"{report.output}: {report.chosen.title}, checked on {report.check.photos} held-out photos")
    print_table(["", "ms", "bytes", "mult-adds", "memory", report.accuracy_name], rows)
    say(f"report: {report.report}")
