"""Depthwise convolution, with any kernel, stride and dilation.

For bytes, four rows of one channel are interleaved into a word, so that a column of the filter is
one dot product. Where few channels are left, a vector holds them for two or four stretches of a
row.
"""

from collections.abc import Sequence

import numpy as np

from falconet.compiler.code import I8, I32, Value, Variable, join
from falconet.compiler.kernels import convert
from falconet.compiler.kernels.convolution import Convolution
from falconet.compiler.kernels.epilogue import Batch
from falconet.compiler.kernels.kernel import Kernel, Part, channel_blocks
from falconet.compiler.memory import ALIGNMENT
from falconet.compiler.targets.base import Dot, Pieces
from falconet.graph.graph import Array
from falconet.graph.headroom import in_words

# One column of input words, prepared for each vector of sums.
Column = list[Pieces]
# Filters with more words than this loop over their rows instead of writing them out.
_UNROLLED_WORDS = 12


def depthwise(layer: Convolution) -> list[Part]:
    runs = in_words(layer.weight[:, 0], layer.word, axis=1).transpose(0, 1, 3, 2)
    dot = layer.choose_dot(lambda: runs)
    width = layer.target.vector_bytes if layer.node.is_integer else ALIGNMENT // 4
    parts = []
    for blocks in channel_blocks(len(runs), width):
        accesses = layer.accesses((blocks.start, blocks.step), (blocks.start, blocks.step))
        parts.append(layer.part(_DepthwiseKernel(layer, dot, runs, blocks), accesses, blocks.step))
    return parts


class _DepthwiseKernel(Kernel):
    """`runs` is the weight as (channels, bands of rows, columns, word)."""

    def __init__(self, layer: Convolution, dot: Dot, runs: Array, blocks: range) -> None:
        super().__init__(layer.machine, blocks)
        self.layer, self.dot, self.runs, self.channels = layer, dot, runs, blocks.step
        self.bands, self.taps = map(int, runs.shape[1:3])
        self.stride, self.dilation = layer.op.stride[1], layer.op.dilation[1]
        target = self.target
        if layer.node.is_integer:
            folds = max(fold for fold in (1, 2, 4) if fold * blocks.step <= target.vector_bytes)
            lanes = np.arange(target.vector_bytes).reshape(4, -1)
            self.slots = np.argsort(convert.byte_order(target, list(lanes))).reshape(4, -1)
        else:
            folds = 1
            self.slots = np.arange(-(-blocks.step // target.lanes) * target.lanes).reshape(
                -1, target.lanes
            )
        self.span = self.slots.size // folds
        self.length = -(-layer.width // folds)
        self.stretches = [
            min(fold * self.length, layer.width - self.length) for fold in range(folds)
        ]
        self.records.add(self._packed_weights)

        accesses = layer.accesses((0, blocks.step), (0, blocks.step))
        window = self.taps * len(self.slots) * dot.pieces
        slides = self.bands == 1 and self.dilation == 1 and window <= target.registers * 3 // 4
        block_steps = (access.block_step for access in accesses)
        with self.each_block(*zip(layer.pointers(self), block_steps, strict=True)) as pointers:
            self.held: list[Pieces] = []
            if slides and 2 * window + 6 <= target.registers:
                self.held = [dot.load(self.record, index) for index in range(window // dot.pieces)]
            row_steps = (access.row_step for access in accesses)
            with self.walk(self.rows, *zip(pointers, row_steps, strict=True)) as row:
                (self._slide if slides else self._tile)(row)

    def _packed_weights(self, block: int) -> Array:
        """(bands, columns, vectors, lanes, word)."""
        channels = self.first_channels[block] + np.minimum(
            self.slots % self.span, self.channels - 1
        )
        return self.dot.pack(self.runs[channels].transpose(2, 3, 0, 1, 4))

    def _slide(self, row: Sequence[Value]) -> None:
        """One pixel at a time, keeping the columns that the next pixel shares."""
        shared = max(self.taps - self.stride, 0)
        first = [self._column(row[0], 0, column) for column in range(shared)]
        kept = [
            [[self.variable(piece) for piece in vector] for vector in column] for column in first
        ]
        with self.walk(self.length, *zip(row, self.layer.pixel_steps, strict=True)) as (
            source,
            *places,
        ):
            columns = [
                [tuple(piece.get() for piece in vector) for vector in column] for column in kept
            ]
            columns += [self._column(source, 0, column) for column in range(shared, self.taps)]
            sums = self._start()
            self._multiply(sums, columns, self.record)
            self._finish(sums, places, 0)
            for variables, column in zip(kept, columns[self.stride :], strict=True):
                for pieces, values in zip(variables, column, strict=True):
                    for variable, value in zip(pieces, values, strict=True):
                        variable.set(value)

    def _tile(self, row: Sequence[Value]) -> None:
        """Several pixels at a time, one band of the filter after another."""
        size = self._tile_pixels()
        band_bytes = self.taps * len(self.slots) * self.dot.pieces * self.target.vector_bytes
        with self.loop(-(-self.length // size)) as index:
            first = self.minimum(index * size, self.length - size)
            source, *places = (
                p + first * step for p, step in zip(row, self.layer.pixel_steps, strict=True)
            )
            sums = [self._start() for _ in range(size)]
            band_step = self.layer.word * self.layer.tap_row_step
            looped = 0
            if self.bands * self.taps > _UNROLLED_WORDS:
                looped = self.layer.weight.shape[2] // self.layer.word
            if looped:
                with self.walk(looped, (source, band_step), (self.record, band_bytes)) as (
                    rows,
                    weights,
                ):
                    self._band(sums, rows, 0, weights)
            for band in range(looped, self.bands):
                self._band(sums, source + band * band_step, band, self.record + band * band_bytes)
            with self.holding_constants():
                for pixel in range(size):
                    self._finish(sums[pixel], places, pixel)

    def _tile_pixels(self) -> int:
        """The size that fits the registers and loads the fewest columns for a whole row."""
        most = min(self.length, max(self.target.registers * 5 // 8 // len(self.slots), 1), 14)

        def cost(size: int) -> int:
            return -(-self.length // size) * (size * (self.taps + self.stride) + self.taps)

        return min(range(1, most + 1), key=cost)

    def _band(
        self, sums: Sequence[Sequence[Variable]], source: Value, band: int, weights: Value
    ) -> None:
        columns: dict[int, Column] = {}
        for pixel, totals in enumerate(sums):
            wanted = [pixel * self.stride + tap * self.dilation for tap in range(self.taps)]
            for column in wanted:
                if column not in columns:
                    columns[column] = self._column(source, band, column)
            self._multiply(totals, [columns[column] for column in wanted], weights)

    def _column(self, source: Value, band: int, column: int) -> Column:
        layer, target = self.layer, self.target
        source = source + column * layer.source.buffer.pitch
        if not layer.node.is_integer:
            starts = range(0, 4 * self.span, target.vector_bytes)
            return [(self.load(I32.times(target.lanes), source + start),) for start in starts]
        rows = []
        for row in range(min(layer.word, layer.weight.shape[2] - band * layer.word)):
            offsets = (
                row * layer.tap_row_step + start * layer.pixel_step for start in self.stretches
            )
            rows.append(
                join([self.load(I8.times(self.span), source + offset) for offset in offsets])
            )
        return [self.dot.prepare(words) for words in target.interleave(rows)]

    def _start(self) -> list[Variable]:
        return [
            self.variable(self.layer.epilogue.start(self, slots % self.span))
            for slots in self.slots
        ]

    def _multiply(self, sums: Sequence[Variable], columns: Sequence[Column], packed: Value) -> None:
        for vector, total in enumerate(sums):
            for first in range(0, self.taps, self.dot.chain):
                taps = range(first, min(first + self.dot.chain, self.taps))
                indices = [tap * len(sums) + vector for tap in taps]
                weights = [
                    self.held[index] if self.held else self.dot.load(packed, index, again=True)
                    for index in indices
                ]
                total.set(
                    self.dot.accumulate(
                        total.get(), [columns[tap][vector] for tap in taps], weights
                    )
                )

    def _finish(self, sums: Sequence[Variable], pointers: Sequence[Value], pixel: int) -> None:
        steps = self.layer.pixel_steps[1:]
        places = [
            [
                pointer + (start + pixel) * step
                for pointer, step in zip(pointers, steps, strict=True)
            ]
            for start in self.stretches
        ]
        batch = Batch([total.get() for total in sums], list(self.slots), places, self.channels)
        self.layer.epilogue.finish(self, batch)
