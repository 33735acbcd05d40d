"""One kernel for arithmetic and for moving data: a formula over strided operands.

Slices, transposes, shuffles and broadcasts are all just strides, which NumPy works out on views of
memory that is never touched.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from falconet.compiler.code import F32, I8, Type, Value, join
from falconet.compiler.kernels import convert
from falconet.compiler.kernels.kernel import Kernel, Machine, Part
from falconet.compiler.memory import Access, Buffer, ChangeableQuantization, View, element_type
from falconet.graph.graph import Array, Quantization, channel_axis

Formula = Callable[..., Value]
# An innermost axis this short shares a vector with the axis outside it.
_SHORT_AXIS = 6
# Shorter rows are better run together than divided.
_LEAST_ROW = 256


@dataclass(frozen=True, eq=False)
class Operand:
    """`layout` stands in for the memory, and `origin` is the buffer's origin in its addresses."""

    buffer: Buffer
    origin: int
    layout: Array
    # Scale and zero point at every position, as broadcast views.
    stored: tuple[Array, ...]

    @staticmethod
    def of(view: View) -> "Operand":
        memory = np.empty(view.buffer.size, np.uint8)
        start = view.buffer.origin + view.offset
        layout = np.ndarray(
            view.shape, element_type(view.quantization), memory.data, start, view.strides
        )
        stored = []
        if view.quantization is not None:
            for values in (view.quantization.scale, view.quantization.zero_point):
                if not isinstance(view.quantization, ChangeableQuantization):
                    values = values[:1] if (values == values[0]).all() else values
                values = values.reshape(-1, *[1] * (len(view.shape) - 1 - channel_axis(view.shape)))
                stored.append(np.broadcast_to(values, view.shape))
        return Operand(view.buffer, memory.ctypes.data + view.buffer.origin, layout, tuple(stored))

    @staticmethod
    def constant(values: Array) -> "Operand":
        values = np.asarray(values, np.float32)
        return Operand.of(View(Buffer.holding(values), values.shape, planar=True))

    def viewed(self, change: Callable[[Array], Array]) -> "Operand":
        """`change` must give a view, never a copy."""
        return replace(self, layout=change(self.layout), stored=tuple(map(change, self.stored)))

    def along(self, axis: int, part: slice) -> "Operand":
        return self.viewed(lambda x: x[(slice(None),) * axis + (part,)])

    def reshaped(self, shape: Sequence[int]) -> "Operand":
        """Raises ValueError where no strides can express it."""
        return self.viewed(lambda x: np.reshape(x, shape, copy=False))

    def is_stored_like(self, other: "Operand") -> bool:
        return len(self.stored) == len(other.stored) and all(
            map(np.array_equal, self.stored, other.stored)
        )

    def coincides(self, other: "Operand") -> bool:
        """Whether the two are the same memory, as a view and its home are."""
        return self.buffer is other.buffer and self.offset == other.offset

    @property
    def offset(self) -> int:
        return self.layout.ctypes.data - self.origin


def elementwise(
    machine: Machine,
    destination: Operand,
    sources: Sequence[Operand],
    formula: Formula | None = None,
) -> tuple[Part, int]:
    """destination = formula(code, *sources) in float32, or a copy where there is no formula.

    The sources lie in two buffers at most. Also gives the number of rows that the work divides
    into.
    """
    shape = destination.layout.shape
    operands = [destination, *(x.viewed(lambda x: np.broadcast_to(x, shape)) for x in sources)]
    if formula is None and destination.is_stored_like(operands[1]):
        operands = [replace(x, stored=()) for x in operands]
    axes = sorted(
        range(len(shape)), key=lambda axis: (shape[axis] > 1, -destination.layout.strides[axis])
    )
    operands = [x.viewed(lambda x: x.transpose(axes)) for x in operands]
    height, *inner = operands[0].layout.shape
    constants_vary = any(values.strides[0] for operand in operands for values in operand.stored)
    by_rows = math.prod(inner) >= _LEAST_ROW and not constants_vary
    accesses: list[Access] = []
    code = Kernel(machine)
    streams = []
    for index, operand in enumerate(operands):
        access = Access(operand.buffer, 0, operand.layout.strides[0] * by_rows)
        if access not in accesses[1:] or not index:
            accesses.append(access)
        base = (code.destination, code.source, code.other)[accesses.index(access, index > 0)]
        element = I8 if operand.layout.itemsize == 1 else F32
        streams.append([_Stream(base + operand.offset, element, list(operand.layout.strides))])
        if operand.stored:
            stored = Quantization(*map(_compact, operand.stored))
            constants: tuple[Array, Array]
            if index:
                constants = convert.stored_zero(code.target, stored), stored.scale
            else:
                constants = 1 / stored.scale, stored.zero_point
            streams[-1] += [_constant_stream(code, values) for values in constants]
    _Loops(code, streams, formula, list(operands[0].layout.shape), by_rows).emit()
    return code.part(*accesses), height if by_rows else 1


@dataclass
class _Stream:
    pointer: Value
    element: Type
    strides: list[int]


def _compact(values: Array) -> Array:
    return values[tuple(slice(None if stride else 1) for stride in values.strides)]


def _constant_stream(code: Kernel, values: Array) -> _Stream:
    values = np.ascontiguousarray(values, np.float32)
    strides = [
        stride * (size > 1) for size, stride in zip(values.shape, values.strides, strict=True)
    ]
    return _Stream(code.record + code.records.add_array(values[None]), F32, strides)


class _Loops:
    """`operands` has, for the destination and then each source, its data and any two constants."""

    def __init__(
        self,
        code: Kernel,
        operands: list[list[_Stream]],
        formula: Formula | None,
        shape: list[int],
        by_rows: bool,
    ) -> None:
        self.code, self.operands, self.formula = code, operands, formula
        self.streams = [stream for operand in operands for stream in operand]
        self.shape, self.by_rows = shape, by_rows
        self._merge_axes()

    def _merge_axes(self) -> None:
        """Drop each axis that the one inside it continues, in every stream."""
        for axis in reversed(range(self.by_rows, len(self.shape) - 1)):
            inner = self.shape[axis + 1]
            if inner == 1:
                gone = axis + 1
            elif self.shape[axis] == 1 or all(
                x.strides[axis] == inner * x.strides[axis + 1] for x in self.streams
            ):
                gone = axis
            else:
                continue
            self.shape[axis : axis + 2] = [self.shape[axis] * inner]
            for stream in self.streams:
                del stream.strides[gone]

    def _walk(self, loops: ExitStack, count: Value | int, axis: int, step: int = 1) -> None:
        cursors = ((stream.pointer, stream.strides[axis] * step) for stream in self.streams)
        for stream, pointer in zip(
            self.streams, loops.enter_context(self.code.walk(count, *cursors)), strict=True
        ):
            stream.pointer = pointer

    def emit(self) -> None:
        shape, lanes = self.shape, self.code.target.lanes
        paired = len(shape) - self.by_rows > 1 and shape[-1] <= _SHORT_AXIS
        axis, inner = len(shape) - 1 - paired, shape[-1] if paired else 1
        contiguous = all(x.strides[-1] in (0, x.element.bits // 8) or paired for x in self.streams)
        uses_bytes = any(stream.element == I8 for stream in self.streams)
        step = lanes * (max(4 // inner, 1) if contiguous and uses_bytes else 1)
        whole, rest = divmod(shape[axis], step)
        with ExitStack() as outer:
            for index in range(axis):
                self._walk(
                    outer, self.code.rows if self.by_rows and not index else shape[index], index
                )
            ends = [x.pointer + whole * step * x.strides[axis] for x in self.streams]
            if whole:
                with ExitStack() as loop:
                    self._walk(loop, whole, axis, step)
                    self._chunk(axis, step, inner)
            if rest:
                for stream, end in zip(self.streams, ends, strict=True):
                    stream.pointer = end
                self._chunk(axis, rest, inner)

    def _chunk(self, axis: int, count: int, inner: int) -> None:
        code, target = self.code, self.code.target
        outer_index, inner_index = np.divmod(np.arange(count * inner), inner)

        def offsets(stream: _Stream) -> Array:
            return np.asarray(outer_index * stream.strides[axis] + inner_index * stream.strides[-1])

        def load(stream: _Stream, lanes: Array) -> Value:
            return gather(
                code, stream.element, stream.pointer, offsets(stream).take(lanes, mode="clip")
            )

        (destination, *rounding), *sources = self.operands
        if self.formula is None and len(self.streams) == 2:
            scatter(
                code,
                load(sources[0][0], np.arange(count * inner)),
                destination.pointer,
                offsets(destination),
            )
            return
        results = []
        for first in range(0, count * inner, target.lanes):
            lanes = first + np.arange(target.lanes)
            loaded = [[load(stream, lanes) for stream in source] for source in sources]
            values = [convert.dequantize(target, *x) if len(x) > 1 else x[0] for x in loaded]
            value = values[0] if self.formula is None else self.formula(code, *values)
            if rounding:
                value = convert.to_steps(
                    target, value, *(load(stream, lanes) for stream in rounding)
                )
            results.append(value)
        stored = convert.to_bytes(target, results) if rounding else join(results)
        scatter(code, stored, destination.pointer, offsets(destination))


def _runs(offsets: Array, size: int) -> list[Array]:
    """The distinct offsets in order, cut wherever the next value does not follow at once."""
    distinct = np.unique(offsets)
    return np.split(distinct, np.flatnonzero(np.diff(distinct) != size) + 1)


def gather(code: Kernel, element: Type, pointer: Value, offsets: Array) -> Value:
    """The values at these byte offsets, reading nothing else."""
    runs = _runs(offsets, element.bits // 8)
    values = join([code.load(element.times(len(run)), pointer + int(run[0])) for run in runs])
    return values.pick(convert.positions(np.concatenate(runs), offsets))


def scatter(code: Kernel, values: Value, pointer: Value, offsets: Array) -> None:
    for run in _runs(offsets, values.type.bits // 8):
        code.store(values.pick(convert.positions(offsets, run)), pointer + int(run[0]))


def fold_axis(
    machine: Machine, destination: Operand, source: Operand, axis: int, formula: Formula
) -> Part:
    """Reduce one axis of a float32 source by formula(code, total, value), from first to last."""
    code = Kernel(machine)
    pointers = [code.destination + destination.offset, code.source + source.offset]
    with ExitStack() as loops:
        for other in (other for other in range(source.layout.ndim) if other != axis):
            steps = (x.layout.strides[other] for x in (destination, source))
            walk = code.walk(source.layout.shape[other], *zip(pointers, steps, strict=True))
            pointers = loops.enter_context(walk)
        total, step = code.variable(code.load(F32, pointers[1])), source.layout.strides[axis]
        if remaining := source.layout.shape[axis] - 1:
            with code.walk(remaining, (pointers[1] + step, step)) as (pointer,):
                total.set(formula(code, total.get(), code.load(F32, pointer)))
        code.store(total.get(), pointers[0])
    return code.part(Access(destination.buffer), Access(source.buffer))
