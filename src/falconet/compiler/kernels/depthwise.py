"""Depthwise convolution, with any kernel, stride and dilation.

For bytes, a band of four rows of one channel is interleaved into a word, so that a column of the
band is one dot product. Where few channels are left, a vector holds them for two or four stretches
of a row.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from falconet.compiler.code import I8, Value, Variable, join
from falconet.compiler.kernels import convert
from falconet.compiler.kernels.bands import Band, Bands, choose_bands
from falconet.compiler.kernels.convolution import Convolution
from falconet.compiler.kernels.epilogue import Batch
from falconet.compiler.kernels.kernel import Kernel, Part, channel_blocks
from falconet.compiler.memory import ALIGNMENT, round_up
from falconet.compiler.targets.base import Pieces
from falconet.graph.graph import Array

# One column of input words, prepared for each vector of sums.
Column = list[Pieces]
# Filters with more words than this loop over their bands instead of writing them out.
_UNROLLED_WORDS = 12
# Interleaved columns wait on the stack, for this many outputs at a time if they fit in so much.
_STAGED_PIXELS = 28
_STAGED_BYTES = 24 * 1024
_MOST_PIXELS = 14


def depthwise(layer: Convolution) -> list[Part]:
    bands = choose_bands(layer)
    # Where loads come early, those of more than one vector and two pixels would spill.
    floats = layer.target.lanes if layer.target.loads_early else ALIGNMENT // 4
    width = layer.target.vector_bytes if layer.node.is_integer else floats
    parts = []
    for blocks in channel_blocks(len(layer.weight), width):
        accesses = layer.accesses((blocks.start, blocks.step), (blocks.start, blocks.step))
        parts.append(layer.part(_DepthwiseKernel(layer, bands, blocks), accesses, blocks.step))
    return parts


class _DepthwiseKernel(Kernel):
    def __init__(self, layer: Convolution, bands: Bands, blocks: range) -> None:
        super().__init__(layer.machine, blocks)
        self.layer, self.channels, dot = layer, blocks.step, bands.dot
        self.bands, self.runs, self.dot = bands.bands, bands.runs, dot
        self.taps: int = layer.weight.shape[3]
        self.stride, self.dilation = layer.op.stride[1], layer.op.dilation[1]
        target, folds = self.target, 1
        if layer.node.is_integer:
            folds = max(fold for fold in (1, 2, 4) if fold * self.channels <= target.vector_bytes)
            self.slots = convert.packing_order(target)
        else:
            self.slots = np.arange(round_up(self.channels, target.lanes)).reshape(-1, target.lanes)
        self.span = self.slots.size // folds
        self.length = -(-layer.width // folds)
        self.stretches = [
            min(fold * self.length, layer.width - self.length) for fold in range(folds)
        ]
        self.column_bytes = len(self.slots) * dot.pieces * target.vector_bytes
        self.records.add(self._packed_weights)

        accesses = layer.accesses((0, blocks.step), (0, blocks.step))
        window = self.taps * len(self.slots) * dot.pieces
        slides = len(self.bands) == 1 and self.bands[0].columns == tuple(range(self.taps))
        slides &= window <= target.registers * 3 // 4
        block_steps, row_steps = zip(*((x.block_step, x.row_step) for x in accesses), strict=True)
        with self.each_block(*zip(layer.pointers(self), block_steps, strict=True)) as pointers:
            holds = slides and 2 * window + 6 <= target.registers
            held = [dot.load(self.record, index) for index in range(window // dot.pieces * holds)]
            with self.walk(self.rows, *zip(pointers, row_steps, strict=True)) as row:
                if slides:
                    self._slide(row, held)
                elif layer.node.is_integer and self._staged_bytes(1) <= _STAGED_BYTES:
                    self._stage(row)
                else:
                    self._tiles(row, self.length, self.layer.pixel_step, self._direct_bands)

    def _packed_weights(self, block: int) -> Array:
        """(bands, columns, vectors, lanes, word)."""
        channels = self.first_channels[block] + np.minimum(
            self.slots % self.span, self.channels - 1
        )
        return self.dot.pack(self.runs[channels].transpose(2, 3, 0, 1, 4))

    def _slide(self, row: Sequence[Value], held: Sequence[Pieces]) -> None:
        """One pixel at a time, keeping in registers the columns that the next pixel shares."""
        shared = max(self.taps - self.stride, 0)
        first = [self._column(row[0], self.bands[0], column) for column in range(shared)]
        kept = [self.variable(piece) for column in first for vector in column for piece in vector]

        def compute(pixels: int, source: Value, *places: Value) -> None:
            pieces = (variable.get() for variable in kept)
            columns = [
                [tuple(next(pieces) for _ in vector) for vector in column] for column in first
            ]
            for pixel in range(pixels):
                start = source + pixel * self.layer.pixel_step
                columns += [self._column(start, self.bands[0], x) for x in range(shared, self.taps)]
                sums = []
                for vector, slots in enumerate(self.slots):
                    weights = partial(self._weights, self.record, held, vector)
                    words = [column[vector] for column in columns]
                    sums.append(self._add_words(self._start(slots), words, weights))
                self._finish(sums, places, pixel)
                columns = columns[self.stride :]
            moved = (piece for column in columns for vector in column for piece in vector)
            for variable, piece in zip(kept, moved, strict=True):
                variable.set(piece)

        # After as many pixels as taps, each kept column is back in its own registers.
        size = min(self.taps, self.length) if self.target.issues_in_order else 1
        turns, rest = divmod(self.length, size)
        cursors = list(zip(row, self.layer.pixel_steps, strict=True))
        with self.walk(turns, *((start, size * step) for start, step in cursors)) as pointers:
            compute(size, *pointers)
        if rest:
            compute(rest, *(start + turns * size * step for start, step in cursors))

    def _columns_read(self, pixels: int) -> int:
        return (pixels - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def _staged_bytes(self, pixels: int) -> int:
        return self._columns_read(pixels) * len(self.bands) * self.column_bytes

    def _stage(self, row: Sequence[Value]) -> None:
        """Interleave each column once, onto the stack, and compute from there."""
        most = max(
            x for x in range(1, _STAGED_PIXELS + 1) if self._staged_bytes(x) <= _STAGED_BYTES
        )
        count = -(-self.length // most)
        size, step = -(-self.length // count), len(self.bands) * self.column_bytes
        staged = self.stack(I8, self._staged_bytes(size))

        def staged_bands(sums: Sequence[Sequence[Variable]], columns: Value) -> None:
            def add(pointer: Value, band: Band, weights: Value) -> None:
                def read(column: int, vector: int) -> Pieces:
                    return self.dot.load(pointer + column * step, vector, again=True)

                self._multiply(sums, band, read, weights)

            self._each_band(columns, self.column_bytes, add)

        with self.loop(count) as index:
            source, *places = self._moved(row, self.layer.pixel_step, index, size, self.length)
            for number, band in enumerate(self.bands):
                cursors = (
                    (source + number * self._band_step, self.layer.source.buffer.pitch),
                    (staged + number * self.column_bytes, step),
                )
                with self.walk(self._columns_read(size) - band.reach, *cursors) as (column, slot):
                    pieces = (piece for vector in self._column(column, band, 0) for piece in vector)
                    for place, piece in enumerate(pieces):
                        self.store(piece, slot + place * self.target.vector_bytes)
            self._tiles([staged, *places], size, self.stride * step, staged_bands)

    def _moved(
        self, row: Sequence[Value], source_step: int, index: Value, size: int, length: int
    ) -> list[Value]:
        """The pointers for a run of `size` pixels. The last run steps back to overlap."""
        first = self.minimum(self.narrowed(index) * size, length - size)
        steps = [source_step, *self.layer.pixel_steps[1:]]
        return [pointer + first * step for pointer, step in zip(row, steps, strict=True)]

    def _tiles(
        self,
        row: Sequence[Value],
        length: int,
        source_step: int,
        add_bands: Callable[[Sequence[Sequence[Variable]], Value], None],
    ) -> None:
        """Several pixels at a time: as many as fit the registers and load the fewest columns."""
        most = min(length, max(self.target.registers * 5 // 8 // len(self.slots), 1), _MOST_PIXELS)
        most = min(most, 2) if self.target.loads_early else most
        size = min(
            range(1, most + 1),
            key=lambda size: -(-length // size) * (size * self.taps * 2 + self._columns_read(size)),
        )
        with self.loop(-(-length // size)) as index:
            source, *places = self._moved(row, source_step, index, size, length)
            sums = [[self.variable(self._start(x)) for x in self.slots] for _ in range(size)]
            add_bands(sums, source)
            with self.holding_constants():
                for pixel in range(size):
                    self._finish([total.get() for total in sums[pixel]], places, pixel)

    @property
    def _band_step(self) -> int:
        return self.layer.word * self.layer.tap_row_step

    def _direct_bands(self, sums: Sequence[Sequence[Variable]], source: Value) -> None:
        def add(rows: Value, band: Band, weights: Value) -> None:
            if self.layer.node.is_integer:
                column = cache(partial(self._column, rows, band))
                self._multiply(sums, band, lambda x, vector: column(x)[vector], weights)
            else:
                pitch = self.layer.source.buffer.pitch
                self._multiply(
                    sums, band, lambda x, vector: self.dot.load(rows + x * pitch, vector), weights
                )

        self._each_band(source, self._band_step, add)

    def _each_band(
        self, source: Value, step: int, emit: Callable[[Value, Band, Value], None]
    ) -> None:
        """Call emit(source, band, weights), in a loop where there are many whole bands."""
        weight_bytes, looped = self.taps * self.column_bytes, 0
        if len(self.bands) * self.taps > _UNROLLED_WORDS:
            looped = self.layer.weight.shape[2] // self.layer.word
        if looped:
            with self.walk(looped, (source, step), (self.record, weight_bytes)) as (rows, weights):
                emit(rows, self.bands[0], weights)
        for band in range(looped, len(self.bands)):
            emit(source + band * step, self.bands[band], self.record + band * weight_bytes)

    def _column(self, source: Value, band: Band, column: int) -> Column:
        layer = self.layer
        source = source + column * layer.source.buffer.pitch
        if not layer.node.is_integer:
            return [self.dot.load(source, vector) for vector in range(len(self.slots))]
        rows = []
        for row, across in band.word:
            place = row * layer.tap_row_step + across * layer.source.buffer.pitch
            offsets = (place + start * layer.pixel_step for start in self.stretches)
            rows.append(
                join([self.load(I8.times(self.span), source + offset) for offset in offsets])
            )
        return [self.dot.prepare(words) for words in self.target.interleave(rows)]

    def _start(self, slots: Array) -> Value:
        return self.layer.epilogue.start(self, slots % self.span)

    def _weights(self, packed: Value, held: Sequence[Pieces], vector: int, tap: int) -> Pieces:
        index = tap * len(self.slots) + vector
        return held[index] if held else self.dot.load(packed, index, again=True)

    def _add_words(
        self, total: Value, words: Sequence[Pieces], weights: Callable[[int], Pieces]
    ) -> Value:
        for first in range(0, len(words), self.dot.chain):
            chain = words[first : first + self.dot.chain]
            total = self.dot.accumulate(
                total, chain, [weights(first + tap) for tap in range(len(chain))]
            )
        return total

    def _multiply(
        self,
        sums: Sequence[Sequence[Variable]],
        band: Band,
        read: Callable[[int, int], Pieces],
        packed: Value,
    ) -> None:
        """Add one band to some pixels' sums. read(column, vector) gives prepared input words."""
        read, has_room = cache(read), self.dot.chain == 1 or self.target.registers > 16
        for vector in range(len(self.slots)):
            weights = partial(self._weights, packed, (), vector)
            shared = cache(weights) if has_room else weights
            for pixel, totals in enumerate(sums):
                words = [read(pixel * self.stride + column, vector) for column in band.columns]
                totals[vector].set(self._add_words(totals[vector].get(), words, shared))
            if self.target.issues_in_order:
                # To hide latency, LLVM would start more loads than there are registers.
                for totals in sums:
                    totals[vector].set(self.target.settle(totals[vector].get()))

    def _finish(self, sums: Sequence[Value], pointers: Sequence[Value], pixel: int) -> None:
        steps = self.layer.pixel_steps[1:]
        places = [
            [
                pointer + (start + pixel) * step
                for pointer, step in zip(pointers, steps, strict=True)
            ]
            for start in self.stretches
        ]
        batch = Batch(sums, list(self.slots), places, self.channels)
        self.layer.epilogue.finish(self, batch)
