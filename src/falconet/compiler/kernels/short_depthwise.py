"""int8 depthwise convolution, for a target that multiplies only pairs of 16-bit values.

Taps are paired down the filter, where neighbouring pixels share them, and across a last lone row.
"""

from collections.abc import Sequence
from functools import cache
from itertools import zip_longest

import numpy as np

from falconet.compiler.code import I8, I16, Value
from falconet.compiler.kernels.convolution import Convolution
from falconet.compiler.kernels.epilogue import Batch
from falconet.compiler.kernels.kernel import Kernel, Part, channel_blocks
from falconet.graph.graph import Array

# Every tap is written out.
MOST_TAPS = 49
_PIXELS = 2

# A row and a column of the filter.
Tap = tuple[int, int]


def short_depthwise(layer: Convolution) -> list[Part]:
    parts = []
    for blocks in channel_blocks(len(layer.weight), 2 * layer.target.lanes):
        accesses = layer.accesses((blocks.start, blocks.step), (blocks.start, blocks.step))
        parts.append(layer.part(_ShortDepthwiseKernel(layer, blocks), accesses, blocks.step))
    return parts


def _pair_taps(height: int, width: int) -> list[tuple[Tap, Tap | None]]:
    down = [((y, x), (y + 1, x)) for y in range(0, height - 1, 2) for x in range(width)]
    lone = [(height - 1, x) for x in range(width * (height % 2))]
    return [*down, *zip_longest(lone[::2], lone[1::2])]


class _ShortDepthwiseKernel(Kernel):
    def __init__(self, layer: Convolution, blocks: range) -> None:
        super().__init__(layer.machine, blocks)
        self.layer, self.channels = layer, blocks.step
        self.pairs = _pair_taps(*layer.weight.shape[2:])
        self.lane_channels = np.arange(2 * self.target.lanes).reshape(2, -1)
        self.records.add(self._packed_weights)
        self.pixels = min(_PIXELS, layer.width)
        accesses = layer.accesses((0, blocks.step), (0, blocks.step))
        block_steps, row_steps = zip(*((x.block_step, x.row_step) for x in accesses), strict=True)
        with self.each_block(*zip(layer.pointers(self), block_steps, strict=True)) as pointers:
            # Those that find no register are read back just as they are needed, as loads are not.
            vector, size = I16.times(self.lane_channels.size), self.target.vector_bytes
            self.weights = [
                [self.load(vector, self.record + (2 * pair + half) * size) for half in range(2)]
                for pair in range(len(self.pairs))
            ]
            self.starts = [layer.epilogue.start(self, channels) for channels in self.lane_channels]
            with self.walk(self.rows, *zip(pointers, row_steps, strict=True)) as row:
                self._each_tile(row)

    def _packed_weights(self, block: int) -> Array:
        """(pairs, channels, 2), already widened: they are few."""
        channels = np.minimum(self.lane_channels.ravel(), self.channels - 1)
        filters = self.layer.filters(self.first_channels[block] + channels)[:, 0]
        packed = np.zeros((len(self.pairs), len(channels), 2), np.int16)
        for index, pair in enumerate(self.pairs):
            for side, tap in enumerate(pair):
                if tap is not None:
                    packed[index, :, side] = filters[:, *tap]
        return packed

    def _each_tile(self, row: Sequence[Value]) -> None:
        """The last tile steps back to overlap the one before."""
        width, size = self.layer.width, self.pixels
        with self.walk(-(-width // size), (self.constant(self.dialect.index, 0), size)) as (first,):
            first = self.minimum(first, width - size) if width % size else first
            steps = zip(row, self.layer.pixel_steps, strict=True)
            self._compute(*(pointer + first * step for pointer, step in steps))

    def _compute(self, source: Value, *pointers: Value) -> None:
        layer, size, span = self.layer, self.pixels, self.lane_channels.size

        @cache
        def widened(offset: int) -> Value:
            return self.load(I8.times(span), source + offset, again=True).to(I16, unsigned=True)

        @cache
        def paired(first: int, second: int) -> list[Value]:
            lanes = (np.add.outer(half, [0, span]).flat for half in self.lane_channels)
            return [widened(first).pick(half, widened(second)) for half in lanes]

        def offset(pixel: int, tap: Tap) -> int:
            return pixel * layer.pixel_step + tap[0] * layer.tap_row_step + tap[1] * layer.tap_step

        sums = [list(self.starts) for _ in range(size)]
        for (tap, partner), weights in zip(self.pairs, self.weights, strict=True):
            for pixel, row in enumerate(sums):
                inputs = paired(offset(pixel, tap), offset(pixel, partner or tap))
                for half in range(2):
                    row[half] += self.target.multiply_pairs(inputs[half], weights[half])
        places = [
            [x + pixel * step for x, step in zip(pointers, layer.pixel_steps[1:], strict=True)]
            for pixel in range(size)
        ]
        slots = [pixel * span + x for pixel in range(size) for x in self.lane_channels]
        vectors = [total for row in sums for total in row]
        with self.holding_constants():
            layer.epilogue.finish(self, Batch(vectors, slots, places, self.channels))
