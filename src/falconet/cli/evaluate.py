"""`falconet eval`."""

from typing import Annotated

import typer

from falconet.cli import options
from falconet.cli.output import Failures, print_json, progress_bar, say


def evaluate(
    model: options.ModelArgument,
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="Class folders, with or without splits.")
    ],
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default validation, else test.")
    ] = None,
    precision: options.PrecisionOption = None,
    imgsz: options.ImgszOption = None,
    width: options.WidthOption = None,
    no_weights: options.UnusableNoWeightsOption = False,
    threads: options.ThreadsOption = None,
    target: options.TargetOption = None,
    json: options.JsonOption = False,
) -> int:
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
            **options.load_options(precision, no_weights, width, imgsz, threads, target),
        )
    if json:
        print_json(result)
    else:
        where = f"the {result.split} split of {data}" if result.split else data
        say(
            f"{result.model}, {result.precision}, on {result.images:,} images from {where}",
            f"  top-1 {result.top1:6.1%}",
            f"  top-5 {result.top5:6.1%}",
        )
    return failures.exit_status
