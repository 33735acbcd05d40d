"""`falconet predict`."""

from typing import TYPE_CHECKING, Any

import click

from falconet.cli import options
from falconet.cli.output import Failures, print_json, progress_bar, say

if TYPE_CHECKING:
    from falconet.vision.results import Result


_SOURCE_HELP = (
    "SOURCE is an image or video file, a folder, a glob, a camera's number such as 0, or a "
    "stream's address such as rtsp://HOST/PATH."
)


def _pairs(_context: object, _option: object, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in text for text in given):
        raise click.BadParameter("expected KEY=VALUE, such as video_size=1280x720")
    return dict(text.split("=", 1) for text in given)


@click.command(epilog=f"{options.MODEL_HELP} {_SOURCE_HELP}")
@options.model
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "--top",
    type=int,
    metavar="K",
    help="How many classes or boxes to give. By default five classes, and any other labels "
    "that apply, or every box.",
)
@click.option(
    "--conf",
    type=float,
    metavar="C",
    help="Leave out answers below this probability. By default 0.25 for boxes, and 0 for classes.",
)
@click.option("--save", metavar="DIR", help="Save copies with the answer drawn on.")
@click.option(
    "--video-option",
    "video_options",
    multiple=True,
    callback=_pairs,
    metavar="KEY=VALUE",
    help="An FFmpeg option for opening video, such as video_size=1280x720 for a camera.",
)
@options.loading
@options.as_json
def predict(
    model: str,
    sources: tuple[str, ...],
    top: int | None,
    conf: float | None,
    save: str | None,
    video_options: dict[str, str],
    as_json: bool,
    **loading: Any,
) -> int:
    """Say what each picture or video frame shows."""
    from falconet.api.predict import predict

    failures = Failures()
    with progress_bar("Predicting") as progress:
        predict(
            model,
            sources,
            top=top,
            conf=conf,
            save=save,
            video_options=video_options,
            on_result=(lambda result: print_json(result.to_dict())) if as_json else _print_result,
            on_error=failures,
            progress=progress,
            **loading,
        )
    return failures.exit_status


def _print_result(result: "Result") -> None:
    from falconet.vision.results import Detections

    answers = zip(result.confidence.tolist(), result.label, strict=True)
    lines = [f"{confidence:8.1%}  {label}" for confidence, label in answers]
    if isinstance(result, Detections):
        width = max(map(len, lines), default=0)
        boxes = ("({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(*box) for box in result.xyxy)
        lines = [f"{line:{width}}  {box}" for line, box in zip(lines, boxes, strict=True)]
        lines = lines or ["  nothing found"]
    moment = "" if result.frame is None else f"  frame {result.frame}, {result.time:.3f} s"
    say(f"{result.source}{moment}", *lines)
