"""From a photo of any size to the network's input: antialiased resize, crop and normalisation.

The geometry and the filters are those of Pillow and torchvision, and only the crop is computed.
Sums are 16-bit fixed point, so all targets agree. Four output rows are filtered down the photo and
interleaved, so that one vector holds a pixel of all four for the pass across.
"""

from dataclasses import dataclass

import numpy as np

from falconet.compiler.code import F32, F64, I8, I16, I32, I64, Value, join
from falconet.compiler.kernels.kernel import Kernel, Machine, Part
from falconet.compiler.memory import Access, Buffer, View, round_up
from falconet.compiler.request import ROWS, TABLE_LANES, Request
from falconet.graph.graph import Array
from falconet.graph.spec import Preprocessing

# Weights have 14 fraction bits and samples 7, so a sum has 6.
_WEIGHT_ONE = 2**14
_SAMPLE_SHIFT = 7
_SUM_SHIFT = 6
_SUPPORT = {"bilinear": 1, "bicubic": 2}
_LUMA = (0.299, 0.587, 0.114)


def prepare_photo(
    machine: Machine, preprocessing: Preprocessing, request: Buffer, output: View, bands: int
) -> Part:
    """Each block is one band of rows, with scratch memory of its own."""
    groups = np.array_split(np.arange(0, output.shape[1], ROWS), bands)
    code = _PhotoKernel(
        Machine(machine.target, fused=False), preprocessing, output, [x for x in groups if len(x)]
    )
    return code.part(Access(output.buffer), Access(request), share=1 / code.records.blocks)


@dataclass(frozen=True)
class _Table:
    """A row of each output's first source position, then a row of weights for each tap."""

    start: Value
    taps: Value
    row_bytes: int

    @property
    def end(self) -> Value:
        return self.start + (self.taps + 1) * self.row_bytes

    def first(self, output: Value | int) -> Value:
        return self.start.code.load(I32, self.start + output * 4).to(I64)

    def weights(self, output: Value) -> tuple[Value, int]:
        return self.start + (output * 4 + self.row_bytes), self.row_bytes


class _PhotoKernel(Kernel):
    def __init__(
        self, machine: Machine, preprocessing: Preprocessing, output: View, bands: list[Array]
    ) -> None:
        super().__init__(machine, [0] * len(bands))
        self.preprocessing, self.output = preprocessing, output
        self.request = {field: field.read(self, self.source) for field in Request}
        _, self.height, self.width = output.shape
        self.records.add_array(
            np.array([(index, rows[0], len(rows)) for index, rows in enumerate(bands)], np.int64)
        )
        stride = self.request[Request.PIXEL_STRIDE]
        with self.each_block():
            band, first_row, groups = (
                self.load(I64, self.record + 8 * field) for field in range(3)
            )
            scratch = self.request[Request.SCRATCH] + band * self.request[Request.SCRATCH_PER_BAND]
            scaled_height, scaled_width = self._scaled_size()
            down = self._table(scratch, self.request[Request.HEIGHT], scaled_height, self.height)
            across = self._table(down.end, self.request[Request.WIDTH], scaled_width, self.width)
            left = across.first(0)
            last_colour = self.maximum(self.request[Request.RED], self.request[Request.BLUE])
            length = (
                (across.first(self.width - 1) + across.taps - 1 - left) * stride + last_colour + 1
            )
            pixels = self.request[Request.PIXELS] + left * stride
            with self.walk(groups, (first_row, ROWS)) as (top,):
                rows = [self.minimum(top + row, self.height - 1) for row in range(ROWS)]
                # A photo too narrow for a vector is read byte by byte, never past its end.
                chunk = self.target.vector_bytes
                for size, condition in ((chunk, length > chunk - 1), (1, length < chunk)):
                    with self.when(condition):
                        self._filter_down(pixels, length, size, down, rows, across.end)
                self._filter_across(across.end, across, left, rows)

    def _scaled_size(self) -> list[Value]:
        """The whole photo's height and width after scaling, which always cover the crop."""
        photo = [self.request[Request.HEIGHT], self.request[Request.WIDTH]]
        crop = [photo[0].like(size) for size in (self.height, self.width)]
        if self.preprocessing.resize is None:
            return crop
        over, under = crop[0].like(self.preprocessing.resize), self.minimum(*photo)
        for needed, size in zip(crop, photo, strict=True):
            short = over * size < needed * under
            over, under = self.select(short, needed, over), self.select(short, size, under)
        return [size * over // under for size in photo]

    def _table(self, start: Value, size: Value, scaled: Value, outputs: int) -> _Table:
        margin = scaled - outputs
        # Half the margin, rounded to even as Python rounds it.
        crop = (margin >> 1) + (margin & (margin >> 1) & 1)
        widened = self.maximum(size, scaled)
        reach = _SUPPORT[self.preprocessing.interpolation]
        taps = self.minimum((widened * (2 * reach) + scaled - 1) // scaled, size)
        table = _Table(start, taps, round_up(outputs, TABLE_LANES) * 4)

        def ratio(over: Value, under: Value) -> Value:
            return (over.to(F64) / under.to(F64)).splat(TABLE_LANES)

        step = ratio(scaled, widened).to(F32)
        with self.loop(table.row_bytes // 4 // TABLE_LANES) as chunk:
            lanes = (chunk * TABLE_LANES).to(I32).splat(TABLE_LANES) + self.constants(
                I32, range(TABLE_LANES)
            )
            position = self.minimum(lanes, outputs - 1).to(F64) + (crop.to(F64) + 0.5).splat(
                TABLE_LANES
            )
            centre = position * ratio(size, scaled)
            first = (centre - ratio(widened * reach, scaled) + 0.5).to(I32)
            first = self.clamp(first, 0, (size - taps).to(I32).splat(TABLE_LANES))
            column = start + chunk * (4 * TABLE_LANES)
            self.store(first, column)
            self._store_weights(table, column, (first.to(F64) + 0.5 - centre).to(F32), step)
        return table

    def _store_weights(self, table: _Table, column: Value, distance: Value, step: Value) -> None:
        weights = (column + table.row_bytes, table.row_bytes)
        total = self.variable(distance.like(0))
        with self.walk(table.taps, weights, (distance, distance.like(1))) as (pointer, offset):
            total.add(self._filter(self.lanewise("fabs", offset * step)))
            self.store(total.get(), pointer)
        # Rounding the running total, not each weight, keeps a flat colour exactly as it is.
        scale = float(_WEIGHT_ONE) / total.get()
        so_far = self.variable(self.constant(I32.times(TABLE_LANES), 0))
        with self.walk(table.taps, weights) as (pointer,):
            reached = (self.load(distance.type, pointer) * scale + (_WEIGHT_ONE + 0.5)).to(
                I32
            ) - _WEIGHT_ONE
            weight = (reached - so_far.get()) & 0xFFFF
            self.store(weight | (weight << 16), pointer)
            so_far.set(reached)

    def _filter(self, x: Value) -> Value:
        if self.preprocessing.interpolation == "bilinear":
            return self.maximum(1.0 - x, 0.0)
        near, far = (x * 1.5 - 2.5) * x * x + 1.0, ((x * -0.5 + 2.5) * x - 4.0) * x + 2.0
        return self.select(x < 1.0, near, self.select(x < 2.0, far, 0.0))

    def _weight(self, pointer: Value, lanes: int) -> Value:
        if lanes == 1:
            return self.load(I16.times(1), pointer)
        return self.load(I32, pointer).splat(lanes // 2).view(I16)

    def _filter_down(
        self,
        pixels: Value,
        length: Value,
        size: int,
        table: _Table,
        rows: list[Value],
        result: Value,
    ) -> None:
        stride, half = self.request[Request.ROW_STRIDE], max(size // 2, 1)
        tops = [pixels + table.first(row) * stride for row in rows]
        weights = [table.weights(row) for row in rows]
        with self.loop((length + (size - 1)) // size) as index:
            start = self.minimum(index * size, length - size)
            sums = [
                [self.variable(self.constant(I16.times(half), 0)) for _ in range(size // half)]
                for _ in rows
            ]
            with self.walk(table.taps, (start, stride), (start.like(0), table.row_bytes)) as (
                offset,
                tap,
            ):
                for top, (column, _), row in zip(tops, weights, sums, strict=True):
                    weight = self._weight(column + tap, half)
                    for part, total in enumerate(row):
                        samples = self.load(I8.times(half), top + offset + part * half).to(
                            I16, unsigned=True
                        )
                        total.add(self.target.multiply_high(samples << _SAMPLE_SHIFT, weight))
            for part, totals in enumerate(zip(*sums, strict=True)):
                levels = [
                    self.clamp(total.get(), 0, 255 << _SUM_SHIFT) << _SAMPLE_SHIFT - _SUM_SHIFT
                    for total in totals
                ]
                pairs = [_zip(*levels[row : row + 2]).view(I32) for row in (0, 2)]
                self.store(_zip(*pairs), result + (start + part * half) * (2 * ROWS))

    def _filter_across(self, samples: Value, table: _Table, left: Value, rows: list[Value]) -> None:
        pixel, pixel_bytes = I16.times(4 * ROWS), self.request[Request.PIXEL_STRIDE] * (2 * ROWS)
        plane_bytes, row_bytes, _ = self.output.strides
        destinations = [self.destination + row * row_bytes for row in rows]
        spill = self.stack(pixel)
        with self.loop(self.width) as column:
            total = self.variable(self.constant(pixel, 1 << _SUM_SHIFT - 1))
            source = samples + (table.first(column) - left) * pixel_bytes
            with self.walk(table.taps, (source, pixel_bytes), table.weights(column)) as (
                tap,
                weight,
            ):
                total.add(
                    self.target.multiply_high(
                        self.load(pixel, tap), self._weight(weight, pixel.lanes)
                    )
                )
            self.store(self.clamp(total.get() >> _SUM_SHIFT, 0, 255), spill)
            colours = [
                self.load(I16.times(ROWS), spill + self.request[colour] * (2 * ROWS))
                .to(I32)
                .to(F32)
                for colour in (Request.RED, Request.GREEN, Request.BLUE)
            ]
            for plane, values in enumerate(self._normalise(colours)):
                for row, destination in enumerate(destinations):
                    self.store(values.lane(row), destination + (column * 4 + plane * plane_bytes))

    def _normalise(self, colours: list[Value]) -> list[Value]:
        if self.output.shape[0] == 1:
            red, green, blue = (
                colour * share for colour, share in zip(colours, _LUMA, strict=True)
            )
            colours = [(red + green + blue + 0.5).to(I32).to(F32)]
        elif self.preprocessing.bgr:
            colours = colours[::-1]
        mean, std = self.preprocessing.mean, self.preprocessing.std
        return [(colour - mean[plane]) * (1 / std[plane]) for plane, colour in enumerate(colours)]


def _zip(a: Value, b: Value) -> Value:
    return join([a, b]).pick(np.arange(2 * a.type.lanes).reshape(2, -1).T.ravel().tolist())
