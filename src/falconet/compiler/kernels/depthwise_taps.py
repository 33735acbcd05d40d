"""int8 depthwise convolution for CPUs whose best byte multiply widens each lane to 16 bits.

Nothing is interleaved: a tap is a vector of channels as memory holds it. The taps are sorted into
as few groups as can each be summed in 16 bits.
"""

from collections.abc import Sequence
from functools import cache
from operator import add

import numpy as np

from falconet.compiler.code import I8, I32, Value
from falconet.compiler.kernels.convolution import Convolution
from falconet.compiler.kernels.epilogue import Batch
from falconet.compiler.kernels.kernel import Kernel, Part, channel_blocks
from falconet.compiler.targets.base import fits_shorts
from falconet.graph.graph import Array

# Every tap is written out.
MOST_WIDENED_TAPS = 49
_REGISTERS_PER_PIXEL = 6
_OPERAND_REGISTERS = 8
# What a tile costs whatever its size, in pixels.
_TILE_COST = 0.6

Tap = tuple[int, int]


def depthwise_taps(layer: Convolution) -> list[Part]:
    groups, parts = _groups(layer.to_allow_for(layer.weight[:, 0])), []
    for blocks in channel_blocks(len(layer.weight), layer.target.vector_bytes):
        accesses = layer.accesses((blocks.start, blocks.step), (blocks.start, blocks.step))
        parts.append(layer.part(_TapsKernel(layer, groups, blocks), accesses, blocks.step))
    return parts


def _groups(filters: Array) -> list[list[Tap]]:
    """Taps are taken by pairs of rows, since the quantiser leaves room for those."""

    def fit(taps: Sequence[Tap]) -> bool:
        rows, columns = np.transpose(taps)
        return fits_shorts(filters[:, rows, columns], axis=1)

    groups: list[list[Tap]] = []
    for row, column in sorted(np.ndindex(filters.shape[1:]), key=lambda tap: (tap[0] // 2, tap[1])):
        roomy = (taps for taps in groups if fit([*taps, (row, column)]))
        if (group := next(roomy, None)) is None:
            groups.append(group := [])
        group.append((row, column))
    return [sorted(group) for group in groups]


class _TapsKernel(Kernel):
    def __init__(self, layer: Convolution, groups: Sequence[Sequence[Tap]], blocks: range) -> None:
        super().__init__(layer.machine, blocks)
        self.layer, self.groups, self.channels = layer, groups, blocks.step
        self.slots = np.arange(self.target.vector_bytes).reshape(4, -1)
        self.records.add(self._packed_weights)
        most = min(
            (self.target.registers - _OPERAND_REGISTERS) // _REGISTERS_PER_PIXEL, layer.width
        )
        size = min(range(1, most + 1), key=lambda x: -(-layer.width // x) * (x + _TILE_COST))
        accesses = layer.accesses((0, blocks.step), (0, blocks.step))
        block_steps, row_steps = zip(*((x.block_step, x.row_step) for x in accesses), strict=True)
        with (
            self.each_block(*zip(layer.pointers(self), block_steps, strict=True)) as pointers,
            self.walk(self.rows, *zip(pointers, row_steps, strict=True)) as row,
            self.loop(-(-layer.width // size)) as index,
        ):
            # The last tile steps back to overlap the one before.
            first = self.minimum(self.narrowed(index) * size, layer.width - size)
            steps = layer.pixel_steps
            source, *places = (x + first * step for x, step in zip(row, steps, strict=True))
            sums = self._sums(source, size)
            with self.holding_constants():
                for pixel, vectors in enumerate(sums):
                    place = [x + pixel * step for x, step in zip(places, steps[1:], strict=True)]
                    batch = Batch(vectors, list(self.slots), [place], self.channels)
                    layer.epilogue.finish(self, batch)

    def _packed_weights(self, block: int) -> Array:
        """(taps, channels). Spare lanes repeat the last channel."""
        channels = self.first_channels[block] + np.minimum(self.slots.ravel(), self.channels - 1)
        return self.layer.filters(channels).reshape(len(channels), -1).T

    def _sums(self, source: Value, pixels: int) -> list[list[Value]]:
        starts = [self.layer.epilogue.start(self, slots) for slots in self.slots]
        totals = starts * pixels
        for group in self.groups:
            halves = self._group_sums(source, pixels, group)
            quarters = (quarter for half in halves for quarter in half.split(self.target.lanes))
            totals = [
                self.target.settle(total + quarter.to(I32))
                for total, quarter in zip(totals, quarters, strict=True)
            ]
        return [totals[first : first + len(starts)] for first in range(0, len(totals), len(starts))]

    def _group_sums(self, source: Value, pixels: int, group: Sequence[Tap]) -> list[Value]:
        """Two vectors of int16 for each pixel."""
        layer, size = self.layer, self.target.vector_bytes

        @cache
        def halves(base: Value, offset: int) -> list[Value]:
            return self.load(I8.times(size), base + offset, again=True).split(size // 2)

        sums: list[Value] = []
        for row, column in group:
            weights = halves(self.record, (row * layer.weight.shape[3] + column) * size)
            first = row * layer.tap_row_step + column * layer.tap_step
            products = [
                self.target.multiply_bytes(values, factors)
                for pixel in range(pixels)
                for values, factors in zip(
                    halves(source, first + pixel * layer.pixel_step), weights, strict=True
                )
            ]
            sums = list(map(add, sums, products)) if sums else products
            if pixels == 1 and column == group[-1][1]:
                # With so few sums to overlap, LLVM would start more loads than there are registers.
                sums = list(map(self.target.settle, sums))
        return sums
