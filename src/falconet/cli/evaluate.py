"""`falconet eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from falconet.cli import options
from falconet.cli.output import Failures, print_json, print_table, progress_bar, say

if TYPE_CHECKING:
    from falconet.evaluation.records import BoxEvaluation, Evaluation

_MOST_CLASSES = 40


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
    help="Write a page with each class's scores, the worst mistakes, and the confusion matrix or "
    "the precision-recall curves.",
)
@click.option(
    "--results",
    type=click.Path(path_type=Path),
    metavar="FILE.json",
    help="Write a detector's boxes as COCO results, with the data set's own ids.",
)
@click.option("--voc07", is_flag=True, help="Add VOC 2007's 11-point AP to a detector's scores.")
@click.option(
    "--conf", type=float, metavar="C", help="A detector's least confidence. By default 0.001."
)
@options.loading
@options.as_json
def evaluate(model: str, data: str, as_json: bool, **rest: Any) -> int:
    """Measure accuracy, or a detector's mAP, on labelled photos."""
    from falconet.api.evaluate import evaluate
    from falconet.evaluation.records import BoxEvaluation

    failures = Failures()
    with progress_bar("Evaluating") as progress:
        result = evaluate(model, data, on_error=failures, progress=progress, **rest)
    if as_json:
        print_json(result)
        return failures.exit_status
    where = f"the {result.split} split of {data}" if result.split else data
    say(f"{result.model}, {result.precision}, on {result.images:,} images from {where}")
    say(*score_lines(result))
    if isinstance(result, BoxEvaluation) and len(result.classes) > 1:
        _print_classes(result)
    if result.split is None:
        say("If the model was trained on these photos, add --split val for those held out.")
    say(*(f"Wrote {rest[name]}" for name in ("report", "results") if rest[name]))
    return failures.exit_status


def score_lines(result: "Evaluation | BoxEvaluation") -> list[str]:
    from falconet.evaluation.records import BoxEvaluation

    if isinstance(result, BoxEvaluation):
        scores = {"mAP": result.map, "mAP50": result.map50, "VOC07": result.voc07}
    elif result.map is None:
        scores = {"top-1": result.top1, "top-5": result.top5}
    else:
        scores = {"mAP": result.map, "top-1": result.top1}
    return [f"  {name:<5} {value:6.1%}" for name, value in scores.items() if value is not None]


def _print_classes(result: "BoxEvaluation") -> None:
    classes = list(result.classes)
    if len(classes) > _MOST_CLASSES:
        classes.sort(key=lambda each: each.ap)
    rows = [
        [x.label, f"{x.boxes:,}", *(f"{y:.1%}" for y in (x.ap, x.ap50, x.voc07) if y is not None)]
        for x in classes[:_MOST_CLASSES]
    ]
    say("")
    print_table(["class", "boxes", "AP", "AP50", "VOC07"][: len(rows[0])], rows)
    if len(classes) > _MOST_CLASSES:
        say(f"These are the weakest of {len(classes):,} classes: all are in --json.")
