"""Full, grouped and pointwise convolution, and fully connected layers.

A tile of pixels by vectors of output channels stays in registers, while each pixel's input words
are broadcast in turn against the packed weights, or the target's Sweep takes them.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext

import numpy as np

from falconet.compiler.code import I32, Value, Variable
from falconet.compiler.kernels import convert
from falconet.compiler.kernels.convolution import Convolution
from falconet.compiler.kernels.epilogue import Batch
from falconet.compiler.kernels.kernel import Kernel, Part, channel_blocks
from falconet.compiler.kernels.sweeping import Sweeper
from falconet.compiler.kernels.tiles import SweepChooser, Tile, TileChooser
from falconet.compiler.memory import ALIGNMENT, Access, round_up
from falconet.compiler.targets.sweep import Sweep
from falconet.graph.graph import Array
from falconet.graph.headroom import in_words

# A filter of this many words or fewer is written out, with no loop.
_UNROLLED_WORDS = 9


def dense(layer: Convolution, row_counts: Sequence[int]) -> list[Part]:
    """The layer's kernels, tiled for calls that each compute one of `row_counts` rows."""
    reduction = Reduction(layer)
    groups, lanes = layer.op.groups, layer.target.lanes
    outputs, (source_step, output_step) = len(layer.weight) // groups, layer.group_steps
    steps = zip(layer.accesses(), layer.pixel_steps, strict=True)
    gaps = [access.row_step != layer.width * step for access, step in steps]
    sweep = reduction.sweep(layer, min(row_counts) * layer.width)
    shape = reduction.dot, reduction.words, layer.width, row_counts, gaps[0], any(gaps)
    chooser = TileChooser(*shape) if sweep is None else SweepChooser(*shape, sweep)
    cuts = channel_blocks(outputs, chooser.best_columns(-(-outputs // lanes)) * lanes)
    parts = []
    for blocks in cuts:
        if outputs == blocks.step:
            # A block is a whole group, so one call steps through them all.
            calls = [layer.accesses((0, source_step), (0, output_step))]
        else:
            starts = (
                (group * source_step, group * output_step + blocks.start) for group in range(groups)
            )
            calls = [layer.accesses((reads, 0), (writes, blocks.step)) for reads, writes in starts]
        tile = chooser.best_tile(-(-blocks.step // lanes))
        firsts = [group * outputs + first for group in range(groups) for first in blocks]
        code = _DenseKernel(layer, reduction, firsts, blocks.step, tile, sweep)
        count = len(firsts) // len(calls)
        code.emit_loops(calls[0], chooser.tiles(tile) // len(row_counts))
        for call, accesses in enumerate(calls):
            parts.append(
                layer.part(code, accesses, blocks.step, range(call * count, (call + 1) * count))
            )
    # Finish with one group's source before starting on the next.
    return sorted(parts, key=lambda part: part.sources[0].offset)


class Reduction:
    """The input words that one output pixel sums over, as runs that lie together in memory."""

    def __init__(self, layer: Convolution) -> None:
        self.word = layer.word
        _, depth, height, width = layer.weight.shape
        tap_words = -(-depth // self.word)
        joined = layer.tap_step == 4 * tap_words
        # (count, step in bytes) of the loops around a run.
        self.loops = [(height, layer.tap_row_step), (1 if joined else width, layer.tap_step)]
        self.words = height * width * tap_words
        self.run_words = width * tap_words if joined else tap_words
        self.dot = layer.choose_dot(lambda: self.runs(layer.weight))

    def sweep(self, layer: Convolution, pixels: int) -> Sweep | None:
        if layer.node.is_integer:
            return layer.target.byte_sweep(
                lambda: layer.to_allow_for(self.runs(layer.weight)), pixels
            )
        return layer.target.float_sweep() if layer.machine.fused else None

    def runs(self, filters: Array) -> Array:
        """(filters, runs, words, word)."""
        taps = in_words(filters.transpose(0, 2, 3, 1), self.word)
        return taps.reshape(len(filters), -1, self.run_words, self.word)


class _DenseKernel(Kernel):
    def __init__(
        self,
        layer: Convolution,
        reduction: Reduction,
        firsts: Sequence[int],
        channels: int,
        tile: Tile,
        sweep: Sweep | None,
    ) -> None:
        super().__init__(layer.machine, firsts)
        self.layer, self.reduction, self.dot = layer, reduction, reduction.dot
        self.tile, self.channels, self.sweep = tile, channels, sweep
        self.run_words = round_up(reduction.run_words, sweep.word_group if sweep else 1)
        self.all_words = reduction.words // reduction.run_words * self.run_words
        self.lane_channels = self._lane_channels()
        self.records.add(self._packed_weights)
        self.word_bytes = self.records.record_bytes // self.all_words
        self.row_steps = [access.row_step for access in layer.accesses()]
        self.ahead: Variable | None = None
        self.ahead_step = 0

    def emit_loops(self, accesses: Sequence[Access], tiles: int) -> None:
        """For calls of about so many tiles."""
        steps = (access.block_step for access in accesses)
        with self.each_block(*zip(self.layer.pointers(self), steps, strict=True)) as pointers:
            # While this block's weights serve every tile, the next block's are fetched.
            if tiles > 1:
                self.ahead_step = -(-self.word_bytes // tiles)
                self.ahead = self.variable(self.record + self.records.record_bytes)
            with self._each_tile(pointers) as pixels:
                self._compute(pixels)

    def _lane_channels(self) -> Array:
        """The channel in each lane of each column, ordered so that packing needs no shuffle."""
        channels = np.arange(self.tile.columns * self.target.lanes).reshape(self.tile.columns, -1)
        if self.layer.epilogue.only_packs:
            order = convert.packing_order(self.target)
            for first in range(0, self.tile.columns - 3, 4):
                channels[first : first + 4] = channels[first, 0] + order
        return channels

    def _packed_weights(self, block: int) -> Array:
        """(words, columns, lanes, word). Spare lanes repeat the last channel."""
        outputs = self.first_channels[block] + np.minimum(self.lane_channels, self.channels - 1)
        weights = self.reduction.runs(self.layer.filters(outputs.ravel()))
        if self.sweep is not None:
            padded = in_words(weights, self.run_words, axis=2)
            runs = padded.reshape(*outputs.shape, -1, self.run_words, self.layer.word)
            packed = self.sweep.pack(runs.transpose(2, 3, 0, 1, 4))
            # Sweeps differ only within a row, so an export's kernel sets can share its columns.
            row_words = math.gcd(self.run_words, self.layer.word)
            return packed.reshape(-1, row_words * outputs.size, self.layer.word)
        weights = weights.reshape(*outputs.shape, -1, self.layer.word)
        return self.dot.pack(weights.transpose(2, 0, 1, 3))

    @contextmanager
    def _each_tile(self, pointers: Sequence[Value]) -> Iterator[list[list[Value]]]:
        """For each pixel of each tile: its pointers into the source, destination and residual.

        The last tile steps back to overlap the one before, so no code is spent on a remainder.
        """
        width, size = self.layer.width, self.tile.pixels
        with ExitStack() as loops:
            length = self.narrowed(self.rows) * width
            if not self.tile.crosses_rows:
                rows = self.walk(self.rows, *zip(pointers, self.row_steps, strict=True))
                pointers, length = loops.enter_context(rows), length.like(width)
            index = loops.enter_context(self.loop((length + (size - 1)) // size))
            first = self.minimum(self.narrowed(index) * size, length - size)
            columns = []
            for pointer, step, row_step in zip(
                pointers, self.layer.pixel_steps, self.row_steps, strict=True
            ):
                start = pointer + first * step
                places = [start + pixel * step for pixel in range(size)]
                if self.tile.crosses_rows and (gap := row_step - width * step):
                    rows_down = [
                        ((first + pixel).to(I32) // width).to(first.type, True)
                        for pixel in range(size)
                    ]
                    places = [
                        place + row * gap for place, row in zip(places, rows_down, strict=True)
                    ]
                columns.append(places)
            yield [list(pixel) for pixel in zip(*columns, strict=True)]

    def _compute(self, pixels: Sequence[Sequence[Value]]) -> None:
        starts = [self.layer.epilogue.start(self, channels) for channels in self.lane_channels]
        if self.sweep is None:
            sums = self._broadcast(starts, [source for source, *_ in pixels])
        else:
            sums = self._sweep(self.sweep, starts, [source for source, *_ in pixels])
        # Beside a Sweep's many sums, there is room only for the few constants that packing needs.
        holds = (
            self.sweep is None or self.layer.epilogue.only_packs or len(pixels) * len(starts) <= 12
        )
        with self.holding_constants() if holds else nullcontext():
            self._finish(sums, [places for _, *places in pixels])
        if self.sweep is not None:
            # A Sweep reads one more group of words than there are, which must be inside the record.
            words = self.all_words + self.sweep.word_group
            self.records.record_bytes = max(self.records.record_bytes, words * self.word_bytes)

    def _broadcast(self, starts: Sequence[Value], sources: Sequence[Value]) -> list[list[Variable]]:
        sums = [[self.variable(start) for start in starts] for _ in sources]
        weights = self.variable(self.record)
        for offset, count in self._each_step():
            moved = [source + offset for source in sources]
            self._multiply(sums, moved, self.dialect.cursor(weights.get()), count)
            weights.add(count * self.word_bytes)
            self._fetch_ahead(count)
        return sums

    def _sweep(
        self, sweep: Sweep, starts: Sequence[Value], sources: Sequence[Value]
    ) -> list[list[Variable]]:
        sums = [[self.variable(x) for x in row] for row in sweep.start(starts, len(sources))]
        sweeper = Sweeper(self, sweep, self.tile, sums, self._fetch_ahead)
        weights, words = self.variable(self.record), self.run_words
        for offset in self._each_run():
            sweeper.run([source + offset for source in sources], weights.get(), words)
            weights.add(words * self.word_bytes)
        finished = sweep.finish([[total.get() for total in row] for row in sums])
        return [[self.variable(total) for total in row] for row in finished]

    def _fetch_ahead(self, words: int) -> None:
        if self.ahead is not None:
            for line in range(0, words * self.ahead_step, ALIGNMENT):
                self.prefetch(self.ahead.get() + line)
            self.ahead.add(words * self.ahead_step)

    def _each_run(self) -> Iterator[Value | int]:
        """Emit the loops over the filter, giving each run's offset in the source."""
        (rows, row_step), (taps, tap_step) = self.reduction.loops
        if self.reduction.words <= _UNROLLED_WORDS:
            yield from (row * row_step + tap * tap_step for row, tap in np.ndindex(rows, taps))
            return
        with (
            self.walk(rows, (self.constant(self.dialect.index, 0), row_step)) as (row_start,),
            self.walk(taps, (row_start, tap_step)) as (run,),
        ):
            yield run

    def _each_step(self) -> Iterator[tuple[Value | int, int]]:
        """Emit the loops over the runs, giving (offset in the source, words) for each body."""
        size = min(self.tile.step, self.reduction.run_words)
        whole, rest = divmod(self.reduction.run_words, size)
        for run in self._each_run():
            if isinstance(run, int):
                yield run, self.reduction.run_words
                continue
            with self.walk(whole, (run, 4 * size)) as (offset,):
                yield offset, size
            if rest:
                yield run + 4 * size * whole, rest

    def _multiply(
        self,
        sums: Sequence[Sequence[Variable]],
        sources: Sequence[Value],
        packed: Value,
        count: int,
    ) -> None:
        dot, tile = self.dot, self.tile
        for first in range(0, count, dot.chain):
            words = range(first, min(first + dot.chain, count))
            held: dict[int, list[tuple[Value, ...]]] = {}
            for source, row in zip(sources, sums, strict=True):
                broadcasts = (self.load(I32, source + 4 * word, again=True) for word in words)
                pixels = [dot.prepare(word.splat(self.target.lanes)) for word in broadcasts]
                for column, total in enumerate(row):
                    if column not in held or not tile.holds_weights:
                        indices = (word * tile.columns + column for word in words)
                        held[column] = [dot.load(packed, i, again=True) for i in indices]
                    total.set(dot.accumulate(total.get(), pixels, held[column]))

    def _finish(
        self, sums: Sequence[Sequence[Variable]], places: Sequence[Sequence[Value]]
    ) -> None:
        """Finish four vectors at a time: of one pixel, or where the tile is narrow, of several."""
        lanes = self.target.lanes
        for column in range(0, self.tile.columns, 4):
            channels = self.lane_channels[column : column + 4] - column * lanes
            together = 4 // len(channels) if self.layer.output.quantization is not None else 1
            count = min(channels.size, self.channels - column * lanes)
            for first in range(0, len(places), together):
                rows = sums[first : first + together]
                vectors = [total.get() for row in rows for total in row[column : column + 4]]
                slots = [
                    pixel * channels.size + lane for pixel in range(len(rows)) for lane in channels
                ]
                batch = Batch(
                    vectors, slots, places[first : first + together], count, column * lanes
                )
                self.layer.epilogue.finish(self, batch)
