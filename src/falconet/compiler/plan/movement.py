"""The operations that only move values, each as strided copies."""

from collections.abc import Iterator, Sequence

import numpy as np

from falconet.compiler.kernels.elementwise import Operand
from falconet.compiler.memory import View
from falconet.graph import ops

Copy = tuple[Operand, Operand]


def copies(op: ops.Op, sources: Sequence[Operand], result: Operand) -> Iterator[Copy]:
    """(destination, source) pairs, in the order that they must run."""
    source = sources[0]
    match op:
        case ops.Dropout():
            yield result, source
        case ops.Concat():
            start = 0
            for part in sources:
                stop = start + part.layout.shape[op.axis]
                yield result.along(op.axis, slice(start, stop)), part
                start = stop
        case ops.Rows():
            start = 0
            for part in sources:
                stop = start + part.layout.size // op.width
                if part.buffer.within is None:
                    shape = (*part.layout.shape[1:], -1, op.width)
                    pixels = part.viewed(lambda x: x.transpose(1, 2, 0)).reshaped(shape)
                    yield result.along(0, slice(start, stop)).reshaped(shape), pixels
                start = stop
        case ops.Slice():
            yield result, source.along(op.axis, slice(op.start, op.stop, op.step))
        case ops.Transpose():
            yield result, source.viewed(lambda x: x.transpose(op.order))
        case ops.ChannelShuffle():
            size = source.layout.shape[1:]
            dealt = source.reshaped((op.groups, -1, *size)).viewed(lambda x: x.swapaxes(0, 1))
            yield result.reshaped((-1, op.groups, *size)), dealt
        case ops.Pad():
            yield result, Operand.constant(np.array([op.value]))
            for axis, (before, length) in enumerate(
                zip(op.before, source.layout.shape, strict=True)
            ):
                result = result.along(axis, slice(before, before + length))
            yield result, source
        case ops.Reshape():
            yield from _reshape(source, result)
        case _:
            raise AssertionError(op)


def _reshape(source: Operand, result: Operand) -> list[Copy]:
    """One copy if either side's strides can take the other's shape; else two, via a vector."""
    for shape in (result.layout.shape, source.layout.shape):
        try:
            return [(result.reshaped(shape), source.reshaped(shape))]
        except ValueError:
            continue
    flat = Operand.of(View.row_major((source.layout.size,)))
    return [
        (flat.reshaped(source.layout.shape), source),
        (result, flat.reshaped(result.layout.shape)),
    ]
