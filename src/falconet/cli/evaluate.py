"""`falconet eval`."""

from typing import Any

import click

from falconet.cli import options
from falconet.cli.output import Failures, print_json, progress_bar, say


@click.command(
    "eval",
    epilog=f"{options.MODEL_HELP} DATA holds a folder for each class, named by its label or "
    "WordNet id, or splits (train, val, test) that do.",
)
@options.model
@click.argument("data")
@click.option("--split", metavar="NAME", help="By default validation, else test.")
@options.loading
@options.as_json
def evaluate(model: str, data: str, split: str | None, as_json: bool, **loading: Any) -> int:
    """Measure top-1 and top-5 accuracy on labelled photos."""
    from falconet.api.evaluate import evaluate

    failures = Failures()
    with progress_bar("Evaluating") as progress:
        result = evaluate(
            model,
            data,
            split=split,
            on_error=failures,
            progress=progress,
            **loading,
        )
    if as_json:
        print_json(result)
    else:
        where = f"the {result.split} split of {data}" if result.split else data
        say(
            f"{result.model}, {result.precision}, on {result.images:,} images from {where}",
            f"  top-1 {result.top1:6.1%}",
            f"  top-5 {result.top5:6.1%}",
        )
    return failures.exit_status
