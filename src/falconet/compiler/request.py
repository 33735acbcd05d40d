"""What a caller writes into the workspace to describe one photo: a row of 64-bit fields."""

import struct
from enum import IntEnum
from typing import TypeVar

from falconet.compiler.code import F32, I64, POINTER, Code, Value
from falconet.compiler.memory import ALIGNMENT, round_up
from falconet.graph.spec import Letterbox, Preprocessing

# A photo is resized this many output rows at a time, by tables built this many outputs at a time.
ROWS = 4
TABLE_LANES = 8
# A camera's frame needs the scratch of pixels this many bytes wide, in a photo this much wider.
CAMERA_PIXEL_BYTES = 5
CAMERA_MARGIN = 8

Number = TypeVar("Number", int, Value)


class Colours(IntEnum):
    """What a camera frame's numbers mean. Luma runs from 16 to 235, unless the range is full."""

    BT601 = 0
    BT601_FULL = 1
    BT709 = 2
    BT709_FULL = 3


class Request(IntEnum):
    """Strides are in bytes, and RED, GREEN and BLUE are offsets within a pixel.

    TOP is how many classes to rank. CONFIDENCE, a float32, is the least that a box may have.

    Only an exported program reads the fields after that. A CHROMA_STEP, the bytes from one sample
    of U or V to the next, marks a camera's frame. PIXELS is then its luma, and the fields that
    describe a pixel are those of RGB. With a step of two, U and V are neighbours.
    """

    PIXELS = 0
    WIDTH = 1
    HEIGHT = 2
    ROW_STRIDE = 3
    PIXEL_STRIDE = 4
    RED = 5
    GREEN = 6
    BLUE = 7
    SCRATCH = 8
    SCRATCH_PER_BAND = 9
    TOP = 10
    CONFIDENCE = 11
    CHROMA_STEP = 12
    CHROMA_STRIDE = 13
    U = 14
    V = 15
    COLOURS = 16

    def read(self, code: Code, request: Value) -> Value:
        types = dict.fromkeys((Request.PIXELS, Request.SCRATCH, Request.U, Request.V), POINTER)
        return code.load((types | {Request.CONFIDENCE: F32}).get(self, I64), request + 8 * self)

    def write(self, request: Value, value: Value) -> None:
        request.code.store(value, request + 8 * self)


REQUEST = struct.Struct(f"{Request.CONFIDENCE}qf4x{8 * (len(Request) - Request.CHROMA_STEP)}x")


def scratch_bytes(
    input_shape: tuple[int, ...],
    steps: Preprocessing,
    height: Number,
    width: Number,
    pixel_stride: int,
) -> Number:
    """The room that one band needs for a photo: two tables of weights, and the four rows."""
    total = width * pixel_stride * 2 * ROWS + ALIGNMENT
    for size, outputs in zip((height, width), input_shape[1:], strict=True):
        row_bytes = round_up(outputs, TABLE_LANES) * 4
        if steps.interpolation == "linear":
            total += 3 * row_bytes
        elif isinstance(steps.resize, Letterbox):
            # Either side may set the scale, and rounding may shrink the other by a third more.
            total += ((height // input_shape[1] + width // input_shape[2]) * 6 + 8) * row_bytes
        else:
            total += (size * 4 // outputs + 6) * row_bytes
    return (total + (ALIGNMENT - 1)) & -ALIGNMENT
