"""Resizing inside a network, nearest or linear, from tables of source positions."""

from contextlib import ExitStack

import numpy as np

from falconet.compiler.code import F32, I8, I32, I64, Value
from falconet.compiler.kernels.kernel import Kernel, Machine, Part
from falconet.compiler.memory import Access, Buffer, View
from falconet.graph.graph import Array
from falconet.graph.ops import Resize
from falconet.graph.sampling import resize_taps

_ENTRY_BYTES = 3 * 4


def _table(op: Resize, source: View, axis: int) -> Array:
    """For each output position: two byte offsets, and the second one's share as float32 bits."""
    first, second, blend = resize_taps(op, axis, source.shape[axis + 1])
    step = source.strides[axis + 1]
    return np.stack([first * step, second * step, blend.view(np.int32)], axis=1).astype(np.int32)


def resize(machine: Machine, op: Resize, source: View, output: View) -> Part:
    """Both tensors are stored alike, and for "linear" as float32."""
    code, buffer = Kernel(machine), output.buffer
    columns = code.record + code.records.add_array(_table(op, source, 1)[None])
    element, size = (F32, 4) if source.quantization is None else (I8, 1)
    step = min(machine.target.vector_bytes // size, source.channels)

    def entry(pointer: Value) -> tuple[list[Value], Value]:
        offsets = [code.load(I32, pointer + field).to(I64) for field in (0, 4)]
        return offsets, code.load(F32, pointer + 8).splat(step)

    with ExitStack() as loops:
        rows = code.walk(
            code.rows, (code.other, _ENTRY_BYTES), (code.destination, buffer.row_bytes)
        )
        row_entry, row = loops.enter_context(rows)
        ys, down = entry(row_entry)
        pixels = code.walk(buffer.width, (columns, _ENTRY_BYTES), (row, buffer.pitch))
        column_entry, pixel = loops.enter_context(pixels)
        xs, across = entry(column_entry)
        index = loops.enter_context(code.loop(-(-source.channels // step)))
        offset = code.minimum(index * step, source.channels - step) * size
        corners = [
            [code.load(element.times(step), code.source + y + x + offset) for x in xs] for y in ys
        ]
        value = corners[0][0]
        if op.mode == "linear":
            upper, lower = (left + (right - left) * across for left, right in corners)
            value = upper + (lower - upper) * down
        code.store(value, pixel + offset)
    table = Access(Buffer.holding(_table(op, source, 0)), 0, _ENTRY_BYTES)
    return code.part(output.access(), Access(source.buffer, source.offset), table)
