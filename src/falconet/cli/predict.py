"""`falconet predict`."""

from typing import TYPE_CHECKING, Any

import click

from falconet.cli import options
from falconet.cli.output import Failures, print_json, progress_bar, say

if TYPE_CHECKING:
    from falconet.vision.results import Classification


@click.command(epilog=f"{options.MODEL_HELP} SOURCE is an image file, a folder or a glob.")
@options.model
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "--top",
    type=int,
    metavar="K",
    help="How many classes to give. By default five, and any other labels that apply.",
)
@click.option("--conf", default=0.0, metavar="C", help="Leave out classes below this probability.")
@click.option("--save", metavar="DIR", help="Save copies with the answer drawn on.")
@options.loading
@options.as_json
def predict(
    model: str,
    sources: tuple[str, ...],
    top: int | None,
    conf: float,
    save: str | None,
    as_json: bool,
    **loading: Any,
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
            on_result=(lambda result: print_json(result.to_dict())) if as_json else _print_result,
            on_error=failures,
            progress=progress,
            **loading,
        )
    return failures.exit_status


def _print_result(result: "Classification") -> None:
    answers = zip(result.confidence.tolist(), result.label, strict=True)
    say(result.source, *(f"{confidence:8.1%}  {label}" for confidence, label in answers))
