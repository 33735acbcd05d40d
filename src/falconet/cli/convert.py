"""`falconet convert`."""

from pathlib import Path
from typing import Any

import click

from falconet.cli import options
from falconet.cli.output import format_bytes, print_json, say


class Numbers(click.ParamType[tuple[float, ...]]):
    """One number or three, also as they are pasted from a script: [123.7, 116.3, 103.5]."""

    name = "numbers"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[float, ...]:
        try:
            numbers = tuple(map(float, str(value).strip(" []()").replace(",", " ").split()))
        except ValueError:
            numbers = ()
        if len(numbers) not in (1, 3):
            self.fail(f"expected one number, or three with commas, but got {value!r}", param, ctx)
        return numbers


@click.command()
@click.argument("file")
@options.output
@click.option(
    "--mean",
    type=Numbers(),
    metavar="M",
    help="Subtracted from each pixel: one number or three, on the 0-255 scale.",
)
@click.option("--std", type=Numbers(), metavar="S", help="Then divides it: one number or three.")
@click.option("--bgr/--rgb", default=None, help="The network's channel order. By default, RGB.")
@click.option(
    "--resize",
    type=int,
    metavar="N",
    help="Scale the short side to N, then crop the centre. By default, stretch the whole photo.",
)
@click.option(
    "--interpolation",
    type=click.Choice(["bilinear", "bicubic", "linear"], case_sensitive=False),
    help="By default, bilinear. linear is that without antialiasing, as in OpenCV.",
)
@click.option("--labels", metavar="FILE", help="Class names: one a line, or JSON.")
@options.imgsz
@click.option(
    "--task", type=click.Choice(["classify", "detect"], case_sensitive=False), help="What it does."
)
@click.option(
    "--letterbox/--stretch",
    default=None,
    help="Whether a detector's photos keep their shape. By default, for YOLO's layout only.",
)
@click.option("--iou", type=float, metavar="X", help="The overlap at which NMS drops a box: 0.45.")
@click.option(
    "--scores",
    type=click.Choice(["softmax", "sigmoid", "probabilities"], case_sensitive=False),
    help="What a detector's scores still need, if they are logits.",
)
@click.option(
    "--background/--no-background",
    default=None,
    help="Whether the first column of scores is no class.",
)
@click.option(
    "--boxes",
    type=click.Choice(["corners", "centres"], case_sensitive=False),
    help="Whether a box is x1, y1, x2, y2, or x, y, width, height.",
)
@click.option(
    "--box-units",
    type=click.Choice(["pixels", "fractions"], case_sensitive=False),
    help="Whether boxes are in the input's pixels, or from 0 to 1.",
)
@options.as_json
def convert(file: str, output: Path, as_json: bool, **settings: Any) -> None:
    """Save a model with its preprocessing and labels.

    FILE is an .onnx, .tflite or .falconet file, or a zoo name. What you leave out stays as FILE
    has it.
    """
    from falconet.api.convert import convert

    result = convert(file, output, **settings)
    if as_json:
        print_json(result)
        return
    source, *outputs = ("x".join(map(str, x)) for x in (result.input_shape, *result.output_shapes))
    say(
        f"Wrote {result.output} ({format_bytes(result.file_bytes)}): {result.precision}, "
        f"{source} in, {', '.join(outputs)} out, {result.labels or 'no'} labels"
    )
    if detector := result.detector:
        classes = result.output_shapes[0][1] - detector.background
        say(
            f"A detector of {classes} {'class' if classes == 1 else 'classes'}"
            f"{' and a background' * detector.background}, with boxes as {detector.boxes}"
        )
    if result.preprocessing is None:
        say("It serves run, bench and inspect. To answer photos, it needs --mean and --std.")
