"""The arguments and options that several commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from falconet.api.model_argument import LoadOptions

ModelArgument = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A zoo name, or a .falconet, .onnx or .tflite file."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OutputOption = Annotated[
    Path, typer.Option("-o", "--output", metavar="OUT", help="The .falconet file to write.")
]
PrecisionOption = Annotated[
    Literal["float32", "int8"] | None,
    typer.Option("--precision", help="By default, the model's own."),
]
ImgszOption = Annotated[
    str | None, typer.Option("--imgsz", metavar="N", help="The input size: N, or HEIGHTxWIDTH.")
]
WidthOption = Annotated[
    float | None, typer.Option("--width", metavar="W", help="A zoo network's width multiplier.")
]
ThreadsOption = Annotated[
    int | None,
    typer.Option("--threads", metavar="N", min=1, help="By default, one for each usable core."),
]
TargetOption = Annotated[
    str | None,
    typer.Option(
        "--target",
        metavar="NAME",
        help="The instruction set, such as avx2 or neon. By default, the best that this CPU has.",
    ),
]
NoWeightsOption = Annotated[
    bool, typer.Option("--no-weights", help="Use seeded random weights, and download nothing.")
]
# Commands that answer take it only to say why random weights will not do.
UnusableNoWeightsOption = Annotated[bool, typer.Option("--no-weights", hidden=True)]


def load_options(
    precision: Literal["float32", "int8"] | None,
    no_weights: bool,
    width: float | None,
    imgsz: str | None,
    threads: int | None,
    target: str | None,
) -> "LoadOptions":
    return {
        "precision": precision,
        "weights": None if no_weights else "pretrained",
        "width": width,
        "imgsz": parse_imgsz(imgsz),
        "threads": threads,
        "target": target,
    }


def parse_imgsz(text: str | None) -> int | tuple[int, int] | None:
    """A size such as 224 or 240x320, in the form that the Python functions take."""
    if text is None:
        return None
    if not (sides := re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX,\u00d7]\s*(\d{1,9})\s*)?", text)):
        raise typer.BadParameter(
            f"expected N or HEIGHTxWIDTH, such as 224 or 240x320, but got {text!r}",
            param_hint="'--imgsz'",
        )
    return (int(sides[1]), int(sides[2])) if sides[2] else int(sides[1])
