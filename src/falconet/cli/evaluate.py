"""`falconet eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from falconet.cli import options
from falconet.cli.output import Failures, print_json, progress_bar, say

if TYPE_CHECKING:
    from falconet.evaluation.records import Evaluation


@click.command("eval", epilog=f"{options.MODEL_HELP} {options.DATA_HELP}")
@options.model
@click.argument("data")
@click.option(
    "--split",
    metavar="NAME",
    help="By default validation, else test, else all. Where there is no validation split, "
    "val is the photos that train holds out.",
)
@click.option(
    "--report",
    type=click.Path(path_type=Path),
    metavar="FILE.html",
    help="Write a page with the confusion matrix, each class's scores and the worst mistakes.",
)
@options.loading
@options.as_json
def evaluate(model: str, data: str, report: Path | None, as_json: bool, **rest: Any) -> int:
    """Measure accuracy on labelled photos."""
    from falconet.api.evaluate import evaluate

    failures = Failures()
    with progress_bar("Evaluating") as progress:
        result = evaluate(model, data, report=report, on_error=failures, progress=progress, **rest)
    if as_json:
        print_json(result)
    else:
        where = f"the {result.split} split of {data}" if result.split else data
        say(f"{result.model}, {result.precision}, on {result.images:,} images from {where}")
        say(*score_lines(result))
        if result.split is None:
            say("If the model was trained on these photos, add --split val for those held out.")
        if report:
            say(f"Wrote {report}")
    return failures.exit_status


def score_lines(result: "Evaluation") -> list[str]:
    scores = {"mAP": result.map, "top-1": result.top1}
    if result.map is None:
        scores = {"top-1": result.top1, "top-5": result.top5}
    return [f"  {name:<5} {value:6.1%}" for name, value in scores.items()]
