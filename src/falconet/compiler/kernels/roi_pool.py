"""RoI pooling. A region's bins are clipped to the map, whatever numbers describe the region."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from falconet.compiler.code import F32, I8, I32, I64, Value
from falconet.compiler.kernels.kernel import Kernel, Machine, Part
from falconet.compiler.memory import Access, View
from falconet.graph.ops import RoiPool
from falconet.graph.sampling import FARTHEST_CELL, LOWEST, NEARLY_HALF

# So many vectors of channels stay in registers while a bin is read.
_VECTORS = 8


def roi_pool(machine: Machine, op: RoiPool, features: View, regions: View, output: View) -> Part:
    """`regions` are float32, and `output` stores each channel as `features` does."""
    code = _RoiKernel(Machine(machine.target, fused=False), op, features)
    pitch, pixel_bytes = regions.strides[0], features.channels * features.item_bytes
    rows = code.walk(code.rows, (code.other, pitch), (code.destination, output.buffer.row_bytes))
    with rows as (region, pixel):
        destination = code.variable(pixel)
        down, across = (code.span(region, axis) for axis in range(2))
        with code.each_bin(0, *down) as bin_rows, code.each_bin(1, *across) as bin_columns:
            code.pool_bin(bin_rows, bin_columns, destination.get())
            destination.add(pixel_bytes)
    return code.part(
        output.access(),
        Access(features.buffer, features.offset),
        Access(regions.buffer, regions.offset, pitch),
    )


class _RoiKernel(Kernel):
    def __init__(self, machine: Machine, op: RoiPool, features: View) -> None:
        super().__init__(machine)
        self.op, self.features = op, features

    def span(self, region: Value, axis: int) -> tuple[Value, Value]:
        """The region's first cell down (axis 0) or across, and the cells in one of its bins."""

        def cell(offset: int) -> Value:
            edge = self.load(F32, region + offset) * self.op.scale
            edge = self.clamp(edge, -FARTHEST_CELL, FARTHEST_CELL)
            return (edge + self.select(edge < 0.0, edge.like(-NEARLY_HALF), NEARLY_HALF)).to(I32)

        first, last = cell(4 - 4 * axis), cell(12 - 4 * axis)
        return first, self.maximum(last - first + 1, 1).to(F32) / self.op.size[axis]

    @contextmanager
    def each_bin(self, axis: int, first: Value, step: Value) -> Iterator[tuple[Value, Value]]:
        """Loop over the bins of an axis, giving each one's first cell and its number of cells."""
        with self.loop(self.op.size[axis]) as index:
            low, high = ((index.to(I32) + side).to(F32) * step for side in range(2))
            ceiling = self.select(high.to(I32).to(F32) < high, high.to(I32) + 1, high.to(I32))
            start, stop = (
                self.clamp(edge + first, 0, self.features.shape[axis + 1]).to(I64)
                for edge in (low.to(I32), ceiling)
            )
            yield start, stop - start

    def pool_bin(
        self, rows: tuple[Value, Value], columns: tuple[Value, Value], destination: Value
    ) -> None:
        features, buffer, stored = self.features, self.features.buffer, self.features.quantization
        channels, size = features.channels, features.item_bytes
        lanes = min(_VECTORS * self.target.vector_bytes // size, 1 << channels.bit_length() - 1)
        vector = (F32 if stored is None else I8).times(lanes)
        lowest = self.constant(vector, LOWEST if stored is None else -self.target.byte_offset)
        zeros = (
            np.zeros(channels, np.float32)
            if stored is None
            else stored.zero_point ^ self.target.byte_offset
        )
        blank = self.record + self.records.add_array(zeros[None])
        (top, height), (left, width) = rows, columns
        corner = self.source + (top * buffer.row_bytes + left * buffer.pitch)
        has_cells = (height > 0) & (width > 0)
        # The last block of channels steps back to overlap the one before.
        with self.loop(-(-channels // lanes)) as block:
            offset = self.minimum(block * lanes, channels - lanes) * size
            with self.when(has_cells ^ 1):
                self.store(self.load(vector, blank + offset), destination + offset)
            with self.when(has_cells):
                highest = self.variable(lowest)
                with (
                    self.walk(height, (corner + offset, buffer.row_bytes)) as (row,),
                    self.walk(width, (row, buffer.pitch)) as (cell,),
                ):
                    highest.set(self._greater(self.load(vector, cell), highest.get()))
                self.store(highest.get(), destination + offset)

    def _greater(self, a: Value, b: Value) -> Value:
        if a.type.is_float or self.target.byte_offset:
            return self.maximum(a, b)
        return self.lanewise("umax", a, b)
