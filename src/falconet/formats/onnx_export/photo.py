"""From pixels of any size to the network's input, by ONNX's own Resize."""

from typing import Any

import numpy as np

from falconet.formats.onnx_export.writer import Operand, Writer
from falconet.graph import Letterbox, Preprocessing, ops
from falconet.graph.spec import LUMA

# Pillow's filters, which at an edge spread their weight over the pixels that there are.
_FILTERS: dict[str, dict[str, Any]] = {
    "linear": {"mode": "linear"},
    "bilinear": {"mode": "linear", "antialias": 1, "exclude_outside": 1},
    "bicubic": {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
}


def prepare_photo(
    out: Writer, steps: Preprocessing, shape: ops.Shape, pixels: str, photo: str
) -> tuple[str, tuple[Operand, Operand]]:
    """The input, and the scaled photo's corner and size. `photo` is its (height, width)."""
    channels, frame = shape[0], np.array(shape[1:])
    corner: Operand = [0, 0]
    size: Operand = frame
    if isinstance(steps.resize, Letterbox):
        corner, size = _letterbox(out, photo, frame, steps.resize.centred)
    elif steps.resize is not None:
        size = _covering(out, photo, frame, steps.resize)

    x = out.add("Unsqueeze", out.add("Transpose", pixels, perm=[2, 0, 1]), [0])
    x, settings = out.cast(x, np.float32), _FILTERS[steps.interpolation]
    if steps.interpolation == "bicubic":  # Its overshoot is clipped between the passes too.
        down = out.add("Concat", [1, 3], out.add("Where", [True, False], size, photo), axis=0)
        x = out.add("Clip", out.add("Resize", x, "", "", down, **settings), 0.0, 255.0)
    x = out.add("Resize", x, "", "", out.add("Concat", [1, 3], size, axis=0), **settings)
    if isinstance(steps.resize, int):
        half = out.add("Mul", out.cast(out.add("Sub", size, frame), np.float32), 0.5)
        start = out.cast(out.add("Round", half), np.int64)
        x = out.add("Slice", x, start, out.add("Add", start, frame), [2, 3])
    x = out.add("Round", out.add("Clip", x, 0.0, 255.0))
    if channels == 1:
        x = out.add("Round", out.add("Conv", x, np.reshape(LUMA, (1, 3, 1, 1))))
    elif steps.bgr:
        x = out.add("Gather", x, [2, 1, 0], axis=1)

    mean, std = (np.reshape(each[:channels], (-1, 1, 1)) for each in (steps.mean, steps.std))
    if isinstance(steps.resize, Letterbox):
        fill = np.reshape(steps.resize.fill[:channels], (-1, 1, 1))
        after = out.add("Sub", out.add("Sub", frame, size), corner)
        pads = out.add("Concat", [0, 0], corner, [0, 0], after, axis=0)
        x, mean = out.add("Pad", out.affine(x, shift=-fill), pads), mean - fill
    x = out.affine(out.affine(x, shift=-mean), 1 / std)
    return out.add("Reshape", x, [1, *shape]), (corner, size)  # Engines then know its shape.


def _covering(out: Writer, photo: str, frame: np.typing.NDArray[np.int64], short: int) -> str:
    """The size at which the short side is `short`, or larger if the crop would not fit."""
    size = out.add("Div", out.add("Mul", photo, short), out.add("ReduceMin", photo))
    for axis in range(2):
        side = out.slice(photo, 0, axis, axis + 1)
        size = out.add("Max", size, out.add("Div", out.add("Mul", photo, frame[axis]), side))
    return size


def _letterbox(
    out: Writer, photo: str, frame: np.typing.NDArray[np.int64], centred: bool
) -> tuple[Operand, str]:
    """In float64, as graph/placement.py reckons it."""
    sides, room = (out.cast(out.constant(each), np.float64) for each in (photo, frame))
    gain = out.add("ReduceMin", out.add("Div", room, sides))
    size = out.add("Max", out.cast(out.add("Round", out.add("Mul", sides, gain)), np.int64), 1)
    return out.add("Div", out.add("Sub", frame, size), 2) if centred else [0, 0], size
