"""int8 convolutions and fully connected layers, for a target that multiplies only 16-bit values.

A batch of pixels is widened once, onto the stack, and serves every block of channels. Each word
then takes one multiply of pairs, not two, by Winograd's inner product:

    (x0 + w1) * (x1 + w0) = x0 * w0 + x1 * w1 + x0 * x1 + w0 * w1

The last two terms belong to the pixel alone and to the filter alone, so the sums start less those.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from falconet.compiler.code import I8, I16, I32, POINTER, Value, Variable
from falconet.compiler.kernels.convolution import Convolution
from falconet.compiler.kernels.dense import Reduction
from falconet.compiler.kernels.epilogue import Batch
from falconet.compiler.kernels.kernel import Kernel, Part, channel_blocks
from falconet.compiler.memory import round_up
from falconet.graph.graph import Array

# Deeper filters would outgrow the stack.
DEEPEST_FILTER = 2**15
# The sums of a larger tile would not fit in registers beside all the loads of one word.
_PIXELS, _COLUMNS = 2, 2
# A batch should share the first-level cache with one block's weights, and use them a few times.
_BATCH_BYTES = 16 * 1024
_LEAST_TILES = 4


def short_dense(layer: Convolution) -> list[Part]:
    reduction, groups = Reduction(layer), layer.op.groups
    source_step, outputs = layer.group_steps
    parts = []
    for blocks in channel_blocks(outputs, _COLUMNS * layer.target.lanes):
        firsts = [group * outputs + first for group in range(groups) for first in blocks]
        code = _ShortDenseKernel(layer, reduction, firsts, blocks.step)
        for group in range(groups):
            writes = group * outputs + blocks.start, blocks.step
            accesses = layer.accesses((group * source_step, 0), writes)
            own = range(group * len(blocks), (group + 1) * len(blocks))
            parts.append(layer.part(code, accesses, blocks.step, own))
    return sorted(parts, key=lambda part: part.sources[0].offset)


class _ShortDenseKernel(Kernel):
    """A widened pixel holds its even bytes, its odd bytes, its own term, and its places."""

    def __init__(
        self, layer: Convolution, reduction: Reduction, firsts: Sequence[int], channels: int
    ) -> None:
        super().__init__(layer.machine, firsts)
        self.layer, self.reduction, self.channels = layer, reduction, channels
        lanes, vector = self.target.lanes, self.target.vector_bytes
        self.lane_channels = np.arange(round_up(channels, lanes)).reshape(-1, lanes)
        self.records.add(self._packed_weights)
        self.weight_bytes = self.records.record_bytes
        self.pixels = min(_PIXELS, layer.width * layer.output.buffer.height)
        last_run = 4 * (reduction.words - reduction.run_words)
        self.odd = round_up(last_run + round_up(4 * reduction.run_words, vector), vector)
        self.term, self.places = 2 * self.odd, 2 * self.odd + vector
        self.pixel_bytes = self.places + vector
        self._emit_loops()

    def _packed_weights(self, block: int) -> Array:
        """(words, columns, odd then even, lanes, pair). Spare lanes repeat the last channel."""
        outputs = self.first_channels[block] + np.minimum(self.lane_channels, self.channels - 1)
        weights = self.reduction.runs(self.layer.filters(outputs.ravel()))
        return weights.reshape(*outputs.shape, -1, 2, 2)[..., ::-1].transpose(2, 0, 4, 1, 3)

    def _emit_loops(self) -> None:
        layer, tile_bytes = self.layer, self.pixels * self.pixel_bytes
        most = max(_BATCH_BYTES // tile_bytes, _LEAST_TILES)
        batch = self.stack(I8, most * tile_bytes)
        last = self.narrowed(self.rows) * layer.width - 1
        all_tiles = last // self.pixels + 1
        pairs = self.reduction.runs(layer.weight).reshape(len(layer.weight), -1, 2)
        filter_terms = np.einsum("fp,fp->f", pairs[..., 0], pairs[..., 1], dtype=np.int64)
        steps = [self.channels * view.item_bytes for view in layer.epilogue.views]
        with self.walk((all_tiles + (most - 1)) // most, (last.like(0), most)) as (first,):
            tiles = self.minimum(all_tiles - first, most)
            cursors = (first * self.pixels, 1), (batch, self.pixel_bytes)
            with self.walk(tiles * self.pixels, *cursors) as (pixel, widened):
                self._widen(self.minimum(pixel, last), widened)
            with self.each_block(*((last.like(0), step) for step in steps)) as offsets:
                starts = [
                    layer.epilogue.start(self, x) - self.per_channel(I32, filter_terms, x)
                    for x in self.lane_channels
                ]
                with self.walk(tiles, (batch, tile_bytes)) as (tile,):
                    self._compute(tile, starts, offsets)

    def _widen(self, pixel: Value, widened: Value) -> None:
        layer, target = self.layer, self.target
        row = pixel // layer.width
        source, *places = (
            pointer + (pixel * step + row * (access.row_step - layer.width * step))
            for pointer, access, step in zip(
                layer.pointers(self), layer.accesses(), layer.pixel_steps, strict=True
            )
        )
        for index, place in enumerate(places):
            self.store(place, widened + (self.places + 8 * index))
        term = self.variable(self.constant(I32.times(target.lanes), 0))
        for read, write, words in self._each_vector(source, widened):
            pairs = self.load(I16.times(2 * target.lanes), read)
            if words < target.lanes:
                pairs = pairs & self.constants(I16, np.repeat([-1, 0], [2 * words, 8 - 2 * words]))
            even, odd = pairs & 255, pairs.shift_in_zeros(8)
            self.store(even, write)
            self.store(odd, write + self.odd)
            term.add(target.multiply_pairs(even, odd))
        total = term.get()
        for distance in (2, 1):
            total = total + total.pick(lane ^ distance for lane in range(target.lanes))
        self.store(total, widened + self.term)

    def _each_vector(self, source: Value, widened: Value) -> Iterator[tuple[Value, Value, int]]:
        """Emit the loops over the filter, giving where to read and write, and how many words."""
        (rows, row_step), (taps, tap_step) = self.reduction.loops
        size, run_bytes = self.target.vector_bytes, 4 * self.reduction.run_words
        whole, rest = divmod(run_bytes, size)
        with (
            self.walk(rows, (source, row_step), (widened, taps * run_bytes)) as (row, wide_row),
            self.walk(taps, (row, tap_step), (wide_row, run_bytes)) as (run, wide_run),
        ):
            if whole:
                with self.walk(whole, (run, size), (wide_run, size)) as (read, write):
                    yield read, write, self.target.lanes
            if rest:
                yield run + whole * size, wide_run + whole * size, rest // 4

    def _compute(self, tile: Value, starts: Sequence[Value], offsets: Sequence[Value]) -> None:
        pixels = range(0, self.pixels * self.pixel_bytes, self.pixel_bytes)
        terms = [self.load(starts[0].type, tile + (pixel + self.term)) for pixel in pixels]
        sums = [[self.variable(start - term) for start in starts] for term in terms]
        words, weights = self.variable(tile), self.variable(self.record)
        end = self.record + self.weight_bytes
        with self.forever() as done:
            word, packed = (self.dialect.cursor(x.get()) for x in (words, weights))
            self._multiply(sums, [word + pixel for pixel in pixels], packed)
            words.set(word + 4)
            weights.set(packed + self.weight_bytes // self.reduction.words)
            self.leave(done, weights.get().equals(end))
        places = [
            [
                self.load(POINTER, tile + (pixel + self.places + 8 * index)) + offset
                for index, offset in enumerate(offsets)
            ]
            for pixel in pixels
        ]
        span = self.lane_channels.size
        slots = [pixel * span + x for pixel in range(self.pixels) for x in self.lane_channels]
        vectors = [total.get() for row in sums for total in row]
        with self.holding_constants():
            self.layer.epilogue.finish(self, Batch(vectors, slots, places, self.channels))

    def _multiply(
        self, sums: Sequence[Sequence[Variable]], words: Sequence[Value], packed: Value
    ) -> None:
        lanes = self.target.lanes
        weights = [
            self.load(I8.times(2 * lanes), packed + index * 2 * lanes, again=True).to(I16)
            for index in range(2 * len(self.lane_channels))
        ]
        for word, row in zip(words, sums, strict=True):
            even, odd = (
                self.load(I32, word + plane, again=True).splat(lanes).view(I16)
                for plane in (0, self.odd)
            )
            for total, for_even, for_odd in zip(row, weights[::2], weights[1::2], strict=True):
                total.add(self.target.multiply_pairs(even + for_even, odd + for_odd))
