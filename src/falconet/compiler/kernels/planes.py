"""The network's input: from up to four planes of float32 to pixels."""

import numpy as np

from falconet.compiler.code import F32, I32, join
from falconet.compiler.kernels import convert
from falconet.compiler.kernels.kernel import Kernel, Machine, Part
from falconet.compiler.memory import Access, View

MOST_PLANES = 4


def interleave_planes(machine: Machine, source: View, output: View) -> Part:
    """The row must be at least one vector wide, and `output` must have its buffer to itself."""
    code, target = Kernel(machine), machine.target
    channels, _, width = source.shape
    plane_bytes, row_bytes, _ = source.strides
    lanes, stored = target.lanes, output.quantization
    rows = code.walk(
        code.rows, (code.source, row_bytes), (code.destination, output.buffer.row_bytes)
    )
    with rows as (row, destination), code.loop(-(-width // lanes)) as index:
        first = code.minimum(index * lanes, width - lanes)
        start = row + first * 4
        planes = [
            code.load(F32.times(lanes), start + plane * plane_bytes) for plane in range(channels)
        ]
        labels = np.arange(channels * lanes).reshape(channels, lanes)
        if stored is None:
            pixels = join(planes).pick(labels.T.ravel().tolist())
        else:
            steps = [
                convert.to_steps(target, plane, float(inverse), float(zero))
                for plane, inverse, zero in zip(
                    planes, 1 / stored.scale, stored.zero_point, strict=True
                )
            ]
            packed = convert.halves_to_bytes(target, convert.in_pairs(target.narrow, steps))
            # A pixel is a whole word; its spare bytes repeat the last channel.
            wanted = labels.take(range(MOST_PLANES), axis=0, mode="clip").T.ravel()
            pixels = packed.pick(
                convert.positions(convert.byte_order(target, list(labels)), wanted)
            ).view(I32)
        code.store(pixels, destination + first * output.buffer.pitch)
    return code.part(output.access(), Access(source.buffer, 0, row_bytes))
