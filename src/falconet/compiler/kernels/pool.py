"""Max and average pooling. Tables give each window's bounds, so no border is needed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from falconet.compiler.code import F32, I8, I32, I64, Value, join
from falconet.compiler.kernels import convert
from falconet.compiler.kernels.kernel import Kernel, Machine, Part, channel_blocks
from falconet.compiler.memory import Access, Buffer, View
from falconet.graph.graph import Array
from falconet.graph.ops import GlobalAveragePool, Pool
from falconet.graph.sampling import pool_windows

_ENTRY_BYTES = 3 * 8
# A max over this many taps or fewer is written out; where the window is cut short, taps repeat.
_UNROLLED_TAPS = 9


def pool(machine: Machine, op: Pool | GlobalAveragePool, source: View, output: View) -> list[Part]:
    op, rows, columns = pool_windows(op, source.shape)
    copies_bytes = (
        op.kind == "max"
        and source.quantization is not None
        and source.quantization == output.quantization
    )
    width = machine.target.lanes * (16 if copies_bytes else 4)
    table = Access(Buffer.holding(rows.astype(np.int64)), 0, _ENTRY_BYTES)
    parts = []
    for blocks in channel_blocks(source.channels, width):
        code = _PoolKernel(machine, op, source, output, blocks, copies_bytes)
        code.emit_loops(columns)
        reads, writes = (view.access(blocks.start, blocks.step) for view in (source, output))
        parts.append(
            code.part(
                writes, replace(reads, row_step=0), table, share=blocks.step / source.channels
            )
        )
    return parts


class _PoolKernel(Kernel):
    def __init__(
        self,
        machine: Machine,
        op: Pool,
        source: View,
        output: View,
        blocks: range,
        copies_bytes: bool,
    ) -> None:
        super().__init__(machine, blocks)
        self.op, self.reads, self.output = op, source, output
        self.count, self.copies_bytes = blocks.step, copies_bytes
        self.vector = (F32 if source.quantization is None else I8).times(
            self.target.vector_bytes if copies_bytes else self.target.lanes
        )
        self.starts = range(0, self.count, self.vector.lanes)

    def emit_loops(self, columns: Array) -> None:
        table = np.broadcast_to(columns.astype(np.int64), (self.records.blocks, *columns.shape))
        column_table, buffer = self.records.add_array(table), self.output.buffer
        blocks = (
            (self.source, self.count * self.reads.item_bytes),
            (self.destination, self.count * self.output.item_bytes),
        )
        with (
            self.each_block(*blocks) as (source, block),
            self.walk(self.rows, (self.other, _ENTRY_BYTES), (block, buffer.row_bytes)) as (
                row_entry,
                row,
            ),
        ):
            top, bottom, height = (self.load(I64, row_entry + 8 * field) for field in range(3))
            cursors = (self.record + column_table, _ENTRY_BYTES), (row, buffer.pitch)
            with self.walk(buffer.width, *cursors) as (entry, destination):
                left, right, width = (self.load(I64, entry + 8 * field) for field in range(3))
                totals = self._reduce(source, top, bottom, left, right)
                results = (
                    join(totals)
                    if self.copies_bytes
                    else self._convert(totals, bottom - top, right - left, height * width)
                )
                self.store(results.resized(self.count), destination)

    def _each_position(self, start: Value, stop: Value, size: int, step: int) -> Iterator[Value]:
        if self.op.kind == "max" and self.op.kernel[0] * self.op.kernel[1] <= _UNROLLED_TAPS:
            yield from (self.minimum(start + tap, stop - 1) * step for tap in range(size))
        else:
            with self.walk(stop - start, (start * step, step)) as (offset,):
                yield offset

    def _load(self, pixel: Value) -> list[Value]:
        values = [
            self.load(self.vector, pixel + start * self.reads.item_bytes) for start in self.starts
        ]
        if self.reads.quantization is None or self.copies_bytes:
            return values
        return [convert.widen(self.target, value) for value in values]

    def _reduce(
        self, source: Value, top: Value, bottom: Value, left: Value, right: Value
    ) -> list[Value]:
        buffer, is_max = self.reads.buffer, self.op.kind == "max"
        corner = self._load(source + (top * buffer.row_bytes + left * buffer.pitch))
        totals = [self.variable(value if is_max else value.like(0)) for value in corner]
        for row in self._each_position(top, bottom, self.op.kernel[0], buffer.row_bytes):
            for column in self._each_position(left, right, self.op.kernel[1], buffer.pitch):
                for total, value in zip(totals, self._load(source + row + column), strict=True):
                    if not is_max:
                        total.add(value)
                    elif self.copies_bytes and not self.target.byte_offset:
                        total.set(self.lanewise("umax", total.get(), value))
                    else:
                        total.set(self.maximum(total.get(), value))
        return [total.get() for total in totals]

    def _convert(
        self, totals: Sequence[Value], height: Value, width: Value, divisor: Value
    ) -> Value:
        target, results = self.target, []
        for start, value in zip(self.starts, totals, strict=True):
            channels = start + np.arange(target.lanes)
            if (stored := self.reads.quantization) is not None:
                zero = self.per_channel(I32, convert.stored_zero(target, stored), channels)
                if self.op.kind == "average":
                    zero = zero * (height * width).to(I32).splat(target.lanes)
                value = (value - zero).to(F32) * self.per_channel(F32, stored.scale, channels)
            if self.op.kind == "average":
                value = value * (1.0 / divisor.to(F32)).splat(target.lanes)
            if (stored := self.output.quantization) is not None:
                value = convert.channel_steps(self, value, stored, channels)
            results.append(value)
        return (
            join(results) if self.output.quantization is None else convert.to_bytes(target, results)
        )
