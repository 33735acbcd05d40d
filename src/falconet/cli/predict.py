"""`falconet predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from falconet.cli import options
from falconet.cli.output import Failures, print_json, progress_bar, say

if TYPE_CHECKING:
    from falconet.vision.results import Classification


def predict(
    model: options.ModelArgument,
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE", help="Image files, folders or globs.")
    ],
    precision: options.PrecisionOption = None,
    top: Annotated[int, typer.Option(metavar="K", min=1, help="How many classes to give.")] = 5,
    conf: Annotated[
        float, typer.Option(metavar="C", help="Leave out classes below this probability.")
    ] = 0.0,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save copies with the answer drawn on.")
    ] = None,
    imgsz: options.ImgszOption = None,
    width: options.WidthOption = None,
    no_weights: options.UnusableNoWeightsOption = False,
    threads: options.ThreadsOption = None,
    target: options.TargetOption = None,
    json: options.JsonOption = False,
) -> int:
    """Say what each picture shows."""
    from falconet.api.predict import predict

    failures = Failures()
    with progress_bar("Predicting") as progress:
        predict(
            model,
            sources,
            top=top,
            conf=conf,
            save=save,
            on_result=(lambda result: print_json(result.to_dict())) if json else _print_result,
            on_error=failures,
            progress=progress,
            **options.load_options(precision, no_weights, width, imgsz, threads, target),
        )
    return failures.exit_status


def _print_result(result: "Classification") -> None:
    answers = zip(result.confidence.tolist(), result.label, strict=True)
    say(result.source, *(f"{confidence:8.1%}  {label}" for confidence, label in answers))
