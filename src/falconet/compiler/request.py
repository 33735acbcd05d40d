"""What a caller writes into the workspace to describe one photo: a row of 64-bit fields."""

import struct
from enum import IntEnum

from falconet.compiler.code import F32, I64, POINTER, Code, Value
from falconet.compiler.memory import ALIGNMENT, round_up
from falconet.graph.spec import Letterbox, Preprocessing

# A photo is resized this many output rows at a time, by tables built this many outputs at a time.
ROWS = 4
TABLE_LANES = 8


class Request(IntEnum):
    """Strides are in bytes, and RED, GREEN and BLUE are offsets within a pixel.

    TOP is how many classes to rank. CONFIDENCE, a float32, is the least that a box may have.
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

    def read(self, code: Code, request: Value) -> Value:
        types = {Request.PIXELS: POINTER, Request.SCRATCH: POINTER, Request.CONFIDENCE: F32}
        return code.load(types.get(self, I64), request + 8 * self)


REQUEST = struct.Struct(f"{len(Request) - 1}qf4x")


def scratch_bytes(
    input_shape: tuple[int, ...], steps: Preprocessing, height: int, width: int, pixel_stride: int
) -> int:
    """The room that one band needs for a photo: two tables of weights, and the four rows."""
    total = width * pixel_stride * 2 * ROWS + ALIGNMENT
    for size, outputs in zip((height, width), input_shape[1:], strict=True):
        if steps.interpolation == "linear":
            table_rows = 3
        elif isinstance(steps.resize, Letterbox):
            # Either side may set the scale, and rounding may shrink the other by a third more.
            table_rows = (height // input_shape[1] + width // input_shape[2]) * 6 + 8
        else:
            table_rows = size * 4 // outputs + 6
        total += table_rows * (round_up(outputs, TABLE_LANES) * 4)
    return round_up(total)
