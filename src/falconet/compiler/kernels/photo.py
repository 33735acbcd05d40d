"""From a photo of any size to the network's input: resize, crop or letterbox, and normalisation.

The geometry and the filters are those of Pillow and torchvision, and only the crop is computed;
"linear" is OpenCV's two taps, and a letterbox is a crop that reaches past the photo's edges.
Sums are 16-bit fixed point, so all targets agree. Four output rows are filtered down the photo and
interleaved, so that one vector holds a pixel of all four for the pass across.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from falconet.compiler.code import F32, F64, I8, I16, I32, I64, Value, join
from falconet.compiler.kernels import convert
from falconet.compiler.kernels.camera import SAMPLE_BYTES, convert_colours
from falconet.compiler.kernels.kernel import Kernel, Machine, Part
from falconet.compiler.kernels.photo_tables import Table, filter_table, lanes_from
from falconet.compiler.memory import Access, Buffer, View
from falconet.compiler.request import CAMERA_MARGIN, ROWS, Request
from falconet.compiler.targets.base import unpack
from falconet.graph.graph import Array
from falconet.graph.placement import Placement, letterbox
from falconet.graph.spec import LUMA, Letterbox, Preprocessing

# Weights have 14 fraction bits and samples 7, so a sum has 6.
_SAMPLE_SHIFT = 7
_SUM_SHIFT = 6
# So many columns are finished together, as one vector for each row of each colour.
_COLUMNS = 8


def prepare_photo(
    machine: Machine,
    preprocessing: Preprocessing,
    request: Buffer,
    output: View,
    bands: int,
    takes_frames: bool = False,
) -> Part:
    """Each block is one band of rows, with scratch memory of its own.

    `output` is float32 planes, or the pixels that the first layer reads. A kernel that
    `takes_frames` also reads a camera's luma and chroma.
    """
    groups = [x for x in np.array_split(np.arange(0, output.shape[1], ROWS), bands) if len(x)]
    code = _PhotoKernel(replace(machine, fused=False), preprocessing, output, groups, takes_frames)
    return code.part(Access(output.buffer), Access(request), share=1 / code.records.blocks)


@dataclass(frozen=True)
class _Plane:
    """`length` bytes of each row are read. A `halved` plane has a row for two of the photo's."""

    start: Value
    stride: Value
    length: Value
    halved: bool = False


class _PhotoKernel(Kernel):
    def __init__(
        self,
        machine: Machine,
        preprocessing: Preprocessing,
        output: View,
        bands: list[Array],
        takes_frames: bool,
    ) -> None:
        super().__init__(machine, [0] * len(bands))
        self.preprocessing, self.output = preprocessing, output
        self.request = {field: field.read(self, self.source) for field in Request}
        _, self.height, self.width = output.shape
        self.padding = resize if isinstance(resize := preprocessing.resize, Letterbox) else None
        self.is_linear = preprocessing.interpolation == "linear"
        self.records.add_array(
            np.array([(index, rows[0], len(rows)) for index, rows in enumerate(bands)], np.int64)
        )
        with self.each_block():
            band, first_row, groups = (
                self.load(I64, self.record + 8 * field) for field in range(3)
            )
            scratch = self.request[Request.SCRATCH] + band * self.request[Request.SCRATCH_PER_BAND]
            self.place = place = self._placement()
            height, width = self.request[Request.HEIGHT], self.request[Request.WIDTH]
            kind = preprocessing.interpolation
            down = filter_table(self, kind, scratch, height, place.top, place.height, self.height)
            across = filter_table(self, kind, down.end, width, place.left, place.width, self.width)
            # Chroma is shared by pairs of columns.
            left = across.first(0) & (-2 if takes_frames else -1)
            columns = across.first(self.width - 1) + across.span - left
            with self.walk(groups, (first_row, ROWS)) as (top,):
                rows = [self.minimum(top + row, self.height - 1) for row in range(ROWS)]
                shown = (rows[-1] + 1 > place.top) & (top < place.top + place.height)
                with self.when(shown):
                    read = self._read_photo_or_frame if takes_frames else self._read_photo
                    read(left, columns, down, rows, across.end)
                self._filter_across(across.end, across, left, rows, shown)

    def _read_photo(
        self, left: Value, columns: Value, table: Table, rows: list[Value], result: Value
    ) -> None:
        self._read_plane(self._pixel_plane(left, columns), table, rows, result)

    def _pixel_plane(self, left: Value, columns: Value) -> _Plane:
        request, step = self.request, self.request[Request.PIXEL_STRIDE]
        last_colour = self.maximum(request[Request.RED], request[Request.BLUE])
        length = (columns - 1) * step + last_colour + 1
        return _Plane(request[Request.PIXELS] + left * step, request[Request.ROW_STRIDE], length)

    def _read_photo_or_frame(
        self, left: Value, columns: Value, table: Table, rows: list[Value], result: Value
    ) -> None:
        """A frame's planes are filtered into the room beyond `result`, and converted from there."""
        request, step = self.request, self.request[Request.CHROMA_STEP]
        is_frame, plane = step > 0, self._pixel_plane(left, columns)
        y = result + (columns + (CAMERA_MARGIN - 1)) * (3 * SAMPLE_BYTES)
        start = self.select(is_frame, request[Request.PIXELS] + left, plane.start)
        plane = replace(plane, start=start, length=self.select(is_frame, columns, plane.length))
        self._read_plane(plane, table, rows, self.select(is_frame, y, result))
        with self.when(is_frame):
            length, first = ((columns + 1) >> 1) * step, y + columns * SAMPLE_BYTES
            is_paired = step.equals(2)
            second = first + self.select(is_paired, step.like(1), length) * SAMPLE_BYTES
            v_first = is_paired & (request[Request.V] + 1).equals(request[Request.U])
            with self.loop(3 - step) as index:
                is_first = index.equals(0)
                source = self.select(is_first ^ v_first, request[Request.U], request[Request.V])
                chroma = _Plane(
                    source + (left >> 1) * step, request[Request.CHROMA_STRIDE], length, True
                )
                self._read_plane(chroma, table, rows, self.select(is_first, first, second))
            u, v = self.select(v_first, second, first), self.select(v_first, first, second)
            convert_colours(self, request, columns, (y, u, v), result)

    def _read_plane(self, plane: _Plane, table: Table, rows: list[Value], result: Value) -> None:
        # A photo too narrow for a vector is read byte by byte, never past its end.
        chunk = self.target.vector_bytes
        for size, condition in ((chunk, plane.length > chunk - 1), (1, plane.length < chunk)):
            with self.when(condition):
                self._filter_down(plane, size, table, rows, result)

    def _placement(self) -> Placement[Value]:
        """Where the whole scaled photo lies. A crop's corner is above and left of the input's."""
        photo = [self.request[Request.HEIGHT], self.request[Request.WIDTH]]
        crop = [photo[0].like(size) for size in (self.height, self.width)]
        resize = self.preprocessing.resize
        if resize is None:
            return Placement(crop[0].like(0), crop[0].like(0), *crop)
        if isinstance(resize, Letterbox):
            height, width = (size.to(I32).to(F64) for size in photo)
            place = letterbox(self, (height, width), (self.height, self.width), resize.centred)
            return Placement(*(number.to(I32).to(I64) for number in place))
        over, under = crop[0].like(resize), self.minimum(*photo)
        for needed, size in zip(crop, photo, strict=True):
            short = over * size < needed * under
            over, under = self.select(short, needed, over), self.select(short, size, under)
        height, width = (size * over // under for size in photo)
        # Half the margin, rounded to even as Python rounds it.
        top, left = (
            0 - ((margin >> 1) + (margin & (margin >> 1) & 1))
            for margin in (height - self.height, width - self.width)
        )
        return Placement(top, left, height, width)

    def _weight(self, pointer: Value, lanes: int) -> Value:
        if lanes == 1:
            return self.load(I16.times(1), pointer)
        return self.load(I32, pointer).splat(lanes // 2).view(I16)

    def _each_tap(
        self, table: Table, source: Value, step: Value, weight: Value
    ) -> Iterator[list[Value]]:
        """Emit a pass over the taps, in which `source` moves by `step` and `weight` by a row."""
        if self.is_linear:
            yield [source, weight]
            yield [source + step * (table.span - 1), weight + table.row_bytes]
        else:
            with self.walk(table.taps, (source, step), (weight, table.row_bytes)) as cursors:
                yield cursors

    def _in_range(self, levels: Value, highest: int) -> Value:
        """Two taps never overshoot."""
        return levels if self.is_linear else self.clamp(levels, 0, highest)

    def _filter_down(
        self, plane: _Plane, size: int, table: Table, rows: list[Value], result: Value
    ) -> None:
        stride, length, half = plane.stride, plane.length, max(size // 2, 1)
        tops = [table.first(row) for row in rows]
        if not plane.halved:
            tops = [plane.start + top * stride for top in tops]
        weights = [table.weights(row) for row in rows]
        with self.loop((length + (size - 1)) // size) as index:
            start = self.minimum(index * size, length - size)
            sums = [
                [self.variable(self.constant(I16.times(half), 0)) for _ in range(size // half)]
                for _ in rows
            ]
            # The cursor counts a halved plane's rows, and any other's bytes.
            cursor = (start.like(0), start.like(1)) if plane.halved else (start, stride)
            for offset, tap in self._each_tap(table, *cursor, start.like(0)):
                for top, column, row in zip(tops, weights, sums, strict=True):
                    source = top + offset
                    if plane.halved:
                        source = plane.start + ((source >> 1) * stride + start)
                    weight = self._weight(column + tap, half)
                    for part, total in enumerate(row):
                        samples = self.load(I8.times(half), source + part * half).to(
                            I16, unsigned=True
                        )
                        total.add(self.target.multiply_high(samples << _SAMPLE_SHIFT, weight))
            for part, totals in enumerate(zip(*sums, strict=True)):
                levels = [
                    self._in_range(total.get(), 255 << _SUM_SHIFT) << _SAMPLE_SHIFT - _SUM_SHIFT
                    for total in totals
                ]
                pairs = [_zip(*levels[row : row + 2]).view(I32) for row in (0, 2)]
                self.store(_zip(*pairs), result + (start + part * half) * (2 * ROWS))

    def _filter_across(
        self, samples: Value, table: Table, left: Value, rows: list[Value], shown: Value
    ) -> None:
        pixel_bytes = self.request[Request.PIXEL_STRIDE] * (2 * ROWS)
        samples += (0 - left) * pixel_bytes
        _, row_bytes, column_bytes = self.output.strides
        destinations = [self.destination + row * row_bytes for row in rows]
        # For each byte of a pixel and each row, the levels of all the columns.
        line, count = I16.times(_COLUMNS), min(_COLUMNS, self.width)
        lines, line_bytes = self.stack(line, 4 * ROWS), 2 * _COLUMNS
        colours = [
            lines + self.request[colour] * (ROWS * line_bytes)
            for colour in (Request.RED, Request.GREEN, Request.BLUE)
        ]
        # The last columns step back to overlap those before.
        with self.loop(-(-self.width // count)) as index:
            first = self.minimum(index * count, self.width - count)
            with self.when(shown) if self.padding else nullcontext():
                pixels = [self._pixel(samples, pixel_bytes, table, first + x) for x in range(count)]
                for number, pair in enumerate(_transposed(pixels)):
                    for half, part in enumerate(pair.split(_COLUMNS)):
                        self.store(part, lines + (number + half * _COLUMNS) * line_bytes)
            for number, (row, destination) in enumerate(zip(rows, destinations, strict=True)):
                levels = [self.load(line, colour + number * line_bytes) for colour in colours]
                planes = self._planes(
                    [x.to(I32, unsigned=True).to(F32) for x in levels], row, first
                )
                self._store_input(planes, count, destination + first * column_bytes)

    def _store_input(self, planes: list[Value], count: int, destination: Value) -> None:
        output, lanes = self.output, self.target.lanes
        if output.planar:
            for plane, values in enumerate(planes):
                self.store(values.resized(count), destination + plane * output.strides[0])
        elif (stored := output.quantization) is None:
            order = np.arange(len(planes) * _COLUMNS).reshape(-1, _COLUMNS).T[:count]
            self.store(join(planes).pick(order.ravel().tolist()), destination)
        else:
            # A pixel is a whole word, of a byte for each plane.
            words = self.constant(I32.times(_COLUMNS), 0)
            for plane, values in enumerate(planes):
                pieces = values.resized(max(_COLUMNS, lanes)).split(lanes)
                steps = [
                    convert.channel_steps(self, x, stored, np.full(lanes, plane)) for x in pieces
                ]
                levels = self.maximum(join(steps).resized(_COLUMNS), 0)
                words |= (levels ^ self.target.byte_offset) << 8 * plane
            self.store(words.resized(count), destination)

    def _pixel(self, samples: Value, pixel_bytes: Value, table: Table, column: Value) -> Value:
        """One output column's levels, for four bytes of a pixel by four rows."""
        pixel = I16.times(4 * ROWS)
        total = self.variable(self.constant(pixel, 1 << _SUM_SHIFT - 1))
        source = samples + table.first(column) * pixel_bytes
        for tap, weight in self._each_tap(table, source, pixel_bytes, table.weights(column)):
            share = self._weight(weight, pixel.lanes)
            total.add(self.target.multiply_high(self.load(pixel, tap), share))
        return self._in_range(total.get() >> _SUM_SHIFT, 255)

    def _planes(self, colours: list[Value], row: Value, first: Value) -> list[Value]:
        """The network's input for some columns of a row, from their red, green and blue."""
        if self.output.shape[0] == 1:
            red, green, blue = (colour * share for colour, share in zip(colours, LUMA, strict=True))
            colours = [(red + green + blue + 0.5).to(I32).to(F32)]
        elif self.preprocessing.bgr:
            colours = colours[::-1]
        if self.padding is not None:
            top, left, height, width = self.place
            width = self.select((row + 1 > top) & (row < top + height), width, 0)
            column = lanes_from(first - left, _COLUMNS)
            inside = (column > -1) & (column < width.to(I32).splat(_COLUMNS))
            colours = [
                self.select(inside, colour, level)
                for colour, level in zip(colours, self.padding.fill, strict=False)
            ]
        mean, std = self.preprocessing.mean, self.preprocessing.std
        return [(colour - mean[plane]) * (1 / std[plane]) for plane, colour in enumerate(colours)]


def _transposed(vectors: list[Value]) -> list[Value]:
    """Eight vectors in which each half's lane k comes from vector k. Missing ones repeat."""
    vectors = (vectors * _COLUMNS)[:_COLUMNS]
    for _ in range(3):
        vectors = [x for pair in zip(vectors[:4], vectors[4:], strict=True) for x in unpack(*pair)]
    return vectors


def _zip(a: Value, b: Value) -> Value:
    return join([a, b]).pick(np.arange(2 * a.type.lanes).reshape(2, -1).T.ravel().tolist())
