"""A camera's luma and chroma to red, green and blue, once the photo kernel has filtered them down.

Filtering the planes as they are reads half the bytes that RGB would, and leaves few to convert.
A chroma sample serves two rows and two columns, as in OpenCV and libyuv.
"""

import numpy as np

from falconet.compiler.code import I16, I64, Value, join
from falconet.compiler.kernels.kernel import Kernel
from falconet.compiler.request import ROWS, Colours, Request

# The bytes of one filtered sample of all the rows, in which a level counts this many steps.
SAMPLE_BYTES = 2 * ROWS
_LEVEL = 128
# Coefficients reach past 2, so they are stored at a quarter of their size.
_HEADROOM = 2


def _coefficients(colours: Colours) -> list[int]:
    """Black; then luma's share of all, V's of red, U's and V's of green, and U's of blue."""
    red, blue = (0.2126, 0.0722) if "709" in colours.name else (0.299, 0.114)
    black, luma, chroma = (0, 1.0, 1.0) if "FULL" in colours.name else (16, 255 / 219, 255 / 224)
    to_red, to_blue, green = 2 * (1 - red) * chroma, 2 * (1 - blue) * chroma, 1 - red - blue
    shares = (luma, to_red, -to_blue * blue / green, -to_red * red / green, to_blue)
    return [black * _LEVEL, *(round(share * 2 ** (15 - _HEADROOM)) for share in shares)]


def convert_colours(
    code: Kernel,
    request: dict[Request, Value],
    columns: Value,
    planes: tuple[Value, Value, Value],
    result: Value,
) -> None:
    """From filtered Y, U and V, which start on an even column. Up to seven more are converted."""
    lanes = code.target.vector_bytes // 2
    count, high = lanes // ROWS, code.target.multiply_high
    table = np.array([[_coefficients(x) for x in Colours]] * code.records.blocks, np.int16)
    row = (
        code.record + code.records.add_array(table) + request[Request.COLOURS] * table[0, 0].nbytes
    )
    black, of_luma, red_v, green_u, green_v, blue_u = (
        code.load(I16, row + offset).splat(lanes) for offset in range(0, table[0, 0].nbytes, 2)
    )
    step = request[Request.CHROMA_STEP] * SAMPLE_BYTES
    cursors: list[tuple[Value, Value | int]] = [
        (planes[0], count * SAMPLE_BYTES),
        *((plane, step * (count // 2)) for plane in planes[1:]),
        (result, 3 * count * SAMPLE_BYTES),
    ]

    def chroma(pointer: Value) -> Value:
        samples = [code.load(I16.times(ROWS), pointer + step * x) for x in range(count // 2)]
        return join([sample for sample in samples for _ in range(2)]) - 128 * _LEVEL

    with code.walk((columns + (count - 1)) // count, *cursors) as (y, u, v, destination):
        luma = high(code.maximum(code.load(I16.times(lanes), y) - black, 0), of_luma)
        u, v = chroma(u), chroma(v)
        colours = [
            (code.clamp(luma + share, 0, 255 * _LEVEL >> _HEADROOM) << _HEADROOM).view(I64)
            for share in (high(v, red_v), high(u, green_u) + high(v, green_v), high(u, blue_u))
        ]
        order = np.arange(3 * count).reshape(3, count).T.ravel().tolist()
        code.store(join(colours).pick(order), destination)
