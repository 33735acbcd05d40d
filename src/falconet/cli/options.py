"""The arguments and options that several commands share, as decorators."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

MODEL_HELP = "MODEL is a zoo name (see 'falconet models'), or a .falconet, .onnx or .tflite file."
DATA_HELP = (
    "DATA is a folder with a folder for each class, or with splits (train, val, test) that have "
    "them, or a CSV file of file names and labels. For a detector it is a folder or file of Pascal "
    "VOC, COCO, YOLO or TensorFlow CSV labels."
)


class ImageSize(click.ParamType[int | tuple[int, int]]):
    """A size such as 224 or 240x320, in the form that the Python functions take."""

    name = "size"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> int | tuple[int, int]:
        sides = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX,\u00d7]\s*(\d{1,9})\s*)?", str(value))
        if not sides:
            self.fail(f"expected N or HEIGHTxWIDTH, such as 240x320, but got {value!r}", param, ctx)
        return (int(sides[1]), int(sides[2])) if sides[2] else int(sides[1])


model = click.argument("model")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
output = click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    required=True,
    metavar="OUT",
    help="The .falconet file to write.",
)
precision = click.option(
    "--precision",
    type=click.Choice(["float32", "int8"], case_sensitive=False),
    help="By default, the model's own.",
)
imgsz = click.option(
    "--imgsz", type=ImageSize(), metavar="N", help="The input size: N, or HEIGHTxWIDTH."
)
width = click.option("--width", type=float, metavar="W", help="A zoo network's width multiplier.")
backbone = click.option(
    "--backbone",
    metavar="B",
    help="The classifier that a zoo detector is built on: a name or a file.",
)
threads = click.option(
    "--threads", type=int, metavar="N", help="By default, one for each usable core."
)
device = click.option(
    "--device", metavar="NAME", help="cpu, cuda, cuda:N or mps. By default, the fastest."
)
seed = click.option(
    "--seed", type=int, metavar="N", help="For the order and the views in training."
)
target = click.option(
    "--target",
    metavar="NAME",
    help="The instruction set, such as avx2 or neon. By default, the best that this CPU has.",
)
no_weights = click.option(
    "--no-weights",
    "weights",
    is_flag=True,
    callback=lambda _context, _option, given: None if given else "pretrained",
    help="Use seeded random weights, which can be timed but give no answers.",
)


def loading(command: Command) -> Command:
    """Every option of `falconet.load`, under its keyword there."""
    for option in (no_weights, target, threads, backbone, width, imgsz, precision):
        command = option(command)
    return command
