"""What a caller writes into the workspace to describe one photo: a row of 64-bit fields."""

import struct
from enum import IntEnum

from falconet.compiler.code import I64, POINTER, Code, Value
from falconet.compiler.memory import ALIGNMENT, round_up

# A photo is resized this many output rows at a time, by tables built this many outputs at a time.
ROWS = 4
TABLE_LANES = 8


class Request(IntEnum):
    """Strides are in bytes, and RED, GREEN and BLUE are offsets within a pixel."""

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

    def read(self, code: Code, request: Value) -> Value:
        return code.load(
            POINTER if self in (Request.PIXELS, Request.SCRATCH) else I64, request + 8 * self
        )


REQUEST = struct.Struct(f"{len(Request)}q")


def scratch_bytes(input_shape: tuple[int, ...], height: int, width: int, pixel_stride: int) -> int:
    """The room that one band needs for a photo: two tables of weights, and the four rows."""
    total = width * pixel_stride * 2 * ROWS + ALIGNMENT
    for size, outputs in zip((height, width), input_shape[1:], strict=True):
        total += (4 * size // outputs + 6) * round_up(outputs, TABLE_LANES) * 4
    return round_up(total)
